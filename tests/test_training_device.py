"""What a GPU needs of a training step, held without one: on torch's meta device, and in fp16 on the CPU."""

from dataclasses import replace

import pytest
import torch
from no_host import no_host, on_meta
from toys import GAN, same

from minifs import devices
from minifs.checkpoints import Checkpoints, Diverged
from minifs.data.avatars import TRAIN_PEOPLE, avatar_set
from minifs.experts import Experts
from minifs.forensics.network import PRESETS as DETECTORS
from minifs.forensics.network import DetectorRecipe, avatar_examples
from minifs.methods import amazingft, experts, ghost, liae, restorer
from minifs.optimisers import AdaBelief, Muon
from minifs.runs import Run
from minifs.training import Trainer, fit

RECIPES = {
    "liae": ("liae", {}),
    "liae, the paper's": ("liae", {"condition": "em-gaze", "optimiser": "adabelief", "through_estimator": 1}),
    "ghost": ("ghost", {"eye_pixels": 1, "eye_critic": 1, "clip": 1}),
    "ghost, the paper's": ("ghost", {"veil": False, "warp": 0, "crop_jitter": False, "optimiser": "adam"}),
    "amazingft": ("amazingft", {}),
    "amazingft, no attention": ("amazingft", {"attend": False}),
    "restorer": ("restorer", {}),
}


def recipe(name, **changes):
    method, own = RECIPES[name]
    module = {"liae": liae, "ghost": ghost, "amazingft": amazingft, "restorer": restorer}[method]
    settings, faces = replace(module.PRESETS["smoke"], **own | changes), avatar_set(TRAIN_PEOPLE[:4], 2, 32)
    if method == "liae":
        return liae.LIAERecipe(settings, faces, faces)
    kinds = {"ghost": ghost.GHOSTRecipe, "amazingft": amazingft.AmazingFTRecipe, "restorer": restorer.RestorerRecipe}
    return kinds[method](settings, faces, Experts())


@pytest.fixture
def meta_optimisers(monkeypatch):
    """torch's fused optimisers refuse meta, and have nothing to do there."""
    monkeypatch.setattr(torch.optim.Adam, "_init_group", lambda *args: False)


def update_twice(made):
    with on_meta():
        trainer = Trainer(made)
        trainer.update(trainer.feed(2))  # which uploads the constants
        fed = trainer.feed(3)
    with no_host():
        names, numbers = trainer.update(fed)
    assert numbers.is_meta and numbers.shape == (len(names),) and len(names) > 1
    assert all(group["lr"].is_meta for group in trainer.groups) and made.stage() is not None


@pytest.mark.parametrize("name", RECIPES)
def test_a_step_needs_nothing_from_the_host(name, meta_optimisers):
    update_twice(recipe(name))


@pytest.mark.parametrize("name", ["landmarks", "parser", "gaze", "features"])
def test_nor_does_an_experts(name, meta_optimisers):
    update_twice(experts.ExpertRecipe(replace(experts.PRESETS["smoke"], expert=name)))


def test_nor_does_the_detectors(meta_optimisers):
    update_twice(DetectorRecipe(DETECTORS["smoke"], avatar_examples(DETECTORS["smoke"].people, Experts())))


@pytest.mark.parametrize("room", [True, False])
def test_a_face_set_is_uploaded_once_if_it_fits_and_else_batch_by_batch(room, monkeypatch):
    monkeypatch.setattr(devices, "has_room", lambda device, size: room)
    faces, index = avatar_set(TRAIN_PEOPLE[:4], 2, 32), torch.tensor([5, 0, 5])
    assert torch.equal(faces.rows(index, torch.device("cpu")).images, torch.tensor(faces.arrays["images"][[5, 0, 5]]))
    with on_meta() as meta:
        faces.rows(index, meta)
    with no_host(transfers := []):
        rows = faces.rows(index, meta)
    assert (rows.images.is_meta, rows.images.dtype, transfers) == (room, torch.uint8, ["upload"] * room)


@pytest.fixture
def seldom(monkeypatch):
    """Read the losses back at every fourth step, as a GPU's are read at every 25th."""
    begin = Checkpoints.begin
    monkeypatch.setattr(Checkpoints, "begin", lambda self: (begin(self), setattr(self, "every", 4)))


def test_losses_that_are_read_late_give_the_same_log(tmp_path, request):
    prompt, seen = fit(GAN(), tmp_path / "prompt"), []
    request.getfixturevalue("seldom")
    late = fit(GAN(), tmp_path / "late", lambda p: seen.append("loss" in (p.values if p.step == 5 else p.row)))
    assert seen == [False, False, False, True, True, True]
    assert late.log().drop(columns="seconds").equals(prompt.log().drop(columns="seconds"))
    assert late.log().seconds.is_monotonic_increasing and same(late.weights(), prompt.weights())


def test_the_guard_names_the_step_that_was_read_late(tmp_path, seldom):
    class Broken(GAN):
        def batch(self, step):
            return {name: rows * (torch.nan if step == 1 else 1) for name, rows in super().batch(step).items()}

    with pytest.raises(Diverged, match="at step 2"):
        fit(Broken(), tmp_path)
    assert Run(tmp_path).step == 0


@pytest.mark.parametrize("name", ["liae", "liae, the paper's", "ghost", "amazingft"])
def test_in_fp16_no_step_is_lost(name, monkeypatch):
    monkeypatch.setattr(devices, "fast_dtype", lambda device: torch.float16)
    trainer = Trainer(recipe(name, device="cpu"))
    for step in range(3):
        before = [weight.clone() for weight in trainer.recipe.network.parameters()]
        trainer.step(step)
        changed = [not torch.equal(*both) for both in zip(before, trainer.recipe.network.parameters(), strict=True)]
        assert sum(changed) > 0.5 * len(changed) and trainer.scaler.state_dict()["_growth_tracker"] == step + 1


@pytest.mark.parametrize("make", [lambda net: Muon(net, 0.1, 0.1), lambda net: AdaBelief(net.parameters(), 0.1)])
def test_an_overflow_changes_no_weight_and_spoils_no_later_step(make):
    network, scaler = torch.nn.Linear(16, 16), torch.GradScaler("cpu")
    optimiser, moved = make(network), []
    for factor in 1, torch.inf, 1:
        before = {name: weight.clone() for name, weight in network.state_dict().items()}
        scaler.scale(factor * network(torch.ones(16)).square().sum()).backward()
        scaler.unscale_(optimiser), scaler.step(optimiser), scaler.update(), optimiser.zero_grad()
        moved.append(not same(before, network.state_dict()))
    assert moved == [True, False, True] and network.weight.isfinite().all()
