"""The LIAE training step against the plain baseline: the same modules in eager fp32, NCHW, with unfused Adam.

A step is all that `fit` does for one: the batch, the losses, their gradients and the update. The
plain step already has the savings that lie in the modules. `textbook` gives those up too: like DeepFaceLab,
it runs each side on its own, and blurs for SSIM with a convolution.
"""

import statistics
import tempfile
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from minifs import geometry
from minifs.data.faceset import FaceSet
from minifs.losses import reconstruction
from minifs.methods.liae import PRESETS, LIAERecipe
from minifs.models.liae import Shuffle
from minifs.settings import change
from minifs.training import Batch, Trainer

TARGET = {"cpu": 2.5, "mps": 2.5, "cuda": 3.0}
ROUNDS = {"laptop": 60, "paper": 5}
WARM_UP = 1


class PlainRecipe(LIAERecipe):
    def optimisers(self) -> dict[str, torch.optim.Optimizer]:
        self.network.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        for parent in list(self.network.modules()):
            for name, child in parent.named_children():
                if isinstance(child, Shuffle):  # it would hand channels-last on to the next layer
                    setattr(parent, name, nn.PixelShuffle(2))
                if isinstance(child, nn.Conv2d):
                    child.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
        return {"network": torch.optim.Adam(self.network.parameters(), self.settings.rate, fused=False)}


class TextbookRecipe(PlainRecipe):
    def fast(self, network: Any, *inputs: Any) -> Any:
        source, target = map(network.encoder, inputs[:2])
        ab = network.inter_ab(source)
        codes = torch.cat([ab, ab], 1), torch.cat([network.inter_b(target), network.inter_ab(target)], 1)
        decoders = network.image_decoder, network.mask_decoder
        return *(torch.cat([decode(code) for code in codes]) for decode in decoders), ab

    def losses(self, batch: Batch, optimiser: str) -> dict[str, Tensor]:
        with mock.patch.object(reconstruction, "local_mean", convolved_mean):
            return super().losses(batch, optimiser)


def convolved_mean(images: Tensor, window: int) -> Tensor:
    row = reconstruction.window_matrix(window, window, images.device, images.dtype)
    return F.conv2d(images, (row.T @ row).expand(3, 1, -1, -1), groups=3)


def noise(folder: str, size: int, count: int = 64) -> FaceSet:
    """A step takes as long on any pictures."""
    landmarks = 0.2 + 0.6 * torch.rand(count, geometry.POINTS, 2)
    landmarks[:, geometry.ANCHORS] = geometry.TEMPLATE
    images, matrices = torch.rand(count, 3, size, size), torch.eye(2, 3).expand(count, 2, 3)
    return FaceSet.write(folder, [(geometry.Faces(images, landmarks, matrices, torch.zeros(count).long()), {})])


def measure(preset: str, rounds: int) -> dict[str, Any]:
    """Medians of steps taken in turn, so that a busy machine slows every variant alike."""
    settings = change(PRESETS[preset], condition="dfl", batch=4)
    if settings.optimiser == "muon":  # it buys better steps, not quicker ones, so it is timed on its own
        settings = change(settings, optimiser="adam")
    full = change(settings, precision="fp32")
    with tempfile.TemporaryDirectory() as folder:
        faces = noise(f"{folder}/faces", settings.size * 5 // 4)
        tuned = Trainer(LIAERecipe(settings, faces, faces))
        work = {
            "textbook": Trainer(TextbookRecipe(full, faces, faces)).step,
            "plain": Trainer(PlainRecipe(full, faces, faces)).step,
            "fp32": Trainer(LIAERecipe(full, faces, faces)).step,
            "tuned": tuned.step,
            "preset's optimiser": Trainer(
                LIAERecipe(change(settings, optimiser=PRESETS[preset].optimiser), faces, faces)
            ).step,
            "data": lambda step: tuned.batch(step)["inputs"].cpu(),
        }
        times: dict[str, list[float]] = {name: [] for name in work}
        for step in range(WARM_UP + rounds):
            for name, call in work.items():
                began = time.perf_counter()
                call(step)  # it reads its result back, so a GPU has finished
                times[name].append(1000 * (time.perf_counter() - began))
    ms = {name: statistics.median(values[WARM_UP:]) for name, values in times.items()}
    return {
        "name": f"LIAE training step, {preset}",
        "ratio": round(ms["plain"] / ms["tuned"], 2),
        "target": TARGET[tuned.device.type],
        "fp32_ratio": round(ms["plain"] / ms["fp32"], 2),
        "textbook_ratio": round(ms["textbook"] / ms["tuned"], 2),
        "precision": str(tuned.recipe.dtype).removeprefix("torch."),
        "ms": {name: round(value, 1) for name, value in ms.items()},
    }


def results(only: str = "") -> Iterator[dict[str, Any]]:
    for preset, rounds in ROUNDS.items():
        if only in f"liae training step, {preset}":
            yield measure(preset, rounds)
