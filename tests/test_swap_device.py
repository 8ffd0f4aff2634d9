"""A swap uploads each batch once and downloads it once."""

import numpy as np
import pytest
import torch
from no_host import META, no_host

from minifs.avatars import Scene, portraits
from minifs.experts import Experts
from minifs.geometry import Faces, to_uint8
from minifs.methods import load_swapper
from minifs.methods.restorer import Restored
from minifs.swap import NoSwap, swap_faces, swap_frames

UPLOAD = ["upload"] * 4  # the fields of one `Faces`


@pytest.fixture(scope="module")
def tracked():
    faces, _ = portraits([Scene(20), Scene(6)], 96)
    return [(frame, {0: 96 * points}) for frame, points in zip(to_uint8(faces.images), faces.landmarks, strict=True)]


def cut(tracked, size):
    return Faces.cut([frame for frame, _ in tracked], torch.stack([faces[0] for _, faces in tracked]), size)


@pytest.mark.parametrize(
    ("name", "restorer"), [("ghost", None), ("amazingft", None), ("liae", None), ("warp", None), ("ghost", "restorer")]
)
def test_a_batch_goes_up_once_and_comes_down_once(tracked, name, restorer):
    with no_host([]):  # this uploads the weights and the constants
        swapper, experts = load_swapper(name, restorer=restorer), Experts()
        target = cut(tracked, swapper.size)
        code = swapper.encode(target[:1] if swapper.one_shot else None)
        assert all(layer.is_cpu for layer in (*swapper(target, code), *swap_faces(swapper, target, code, experts)))
    with no_host(transfers := []):
        swaps = list(swap_frames(swapper, tracked, [code], experts))
    assert transfers == [*UPLOAD, "download"] and len(swaps) == len(tracked)


class OnTheHost(NoSwap):
    def __call__(self, target, code):
        return torch.from_numpy(np.flip(target.images.numpy(), 1).copy()), torch.ones(len(target), 1, 64, 64)


@pytest.mark.parametrize("wrap", [lambda swapper: swapper, Restored])
def test_a_swapper_that_knows_only_the_cpu_is_still_blended_on_the_device(tracked, wrap):
    with no_host(transfers := []):
        swapper = wrap(OnTheHost())
        images, _ = swap_faces(swapper, cut(tracked, swapper.size))
    assert images.is_cpu and transfers[-1] == "download"


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x.cpu(),
        lambda x: torch.ones(2).to(x),
        lambda x: x.new_tensor([1.0]),
        lambda x: torch.tensor(1.0, device=x.device),
        lambda x: torch.cat([x, torch.eye(2)]),
        lambda x: x.copy_(torch.tensor(1.0)),
        lambda x: x[:, [0]],
        lambda x: x[torch.arange(2)],
        lambda x: x[x > 0],
        lambda x: float(x.sum()),
        lambda x: x.inverse(),
        lambda x: torch.linalg.solve(x, x),
    ],
)
def test_the_guard_sees_each_use_of_the_host(fault):
    x = torch.eye(2, device=META)
    with no_host():
        assert (torch.as_tensor(x)[:, 0].to(META, torch.half) * torch.tensor(2.0)).is_meta
        with pytest.raises(AssertionError):
            fault(x)
