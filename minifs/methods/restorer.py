"""GHOST's super-resolution step: a network that undoes blur, JPEG and downsampling, and wraps any swapper."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minifs import UserError, devices
from minifs.data.augment import recompressed
from minifs.data.faceset import FaceSet
from minifs.data.jitter import random_jitter
from minifs.experts import Experts
from minifs.faces.layers import SLACK, checked_layers
from minifs.geometry import Faces, to_tensor, to_uint8
from minifs.losses.reconstruction import dssim
from minifs.methods.shared import examples, train_on_people
from minifs.models.restorer import Restorer
from minifs.optimisers import Muon
from minifs.papers.pairs import PairRecipe, PairSettings
from minifs.runs import Run
from minifs.settings import between, one_of
from minifs.swap import Swapper
from minifs.training import Batch, seeded, strip


@dataclass(frozen=True, kw_only=True)
class RestorerSettings(PairSettings):
    optimiser: str = one_of("muon", ["muon", "adam"])
    size: int = between(128, 32, 1024)
    width: int = between(32, 2, 512)
    blocks: int = between(2, 0, 32)
    patch: int = between(64, 16, 1024)  # it learns from a piece of each face, this many pixels a side
    chance: float = between(0.5, 0, 1)  # of blur, and of JPEG. Every picture is downsampled,
    kept: int = between(64, 16, 512)  # to between half this many pixels a side and all of them

    FORMERLY = {"optimiser": "muon", "kept": 64}

    def network(self) -> Restorer:
        with seeded(self.seed):
            return Restorer(self.width, self.blocks)


LAPTOP = RestorerSettings(batch=8, steps=3000, rate=2e-3, warmup_steps=50, decay_steps=3000, people=1000, each=2)
PRESETS = {
    "smoke": replace(LAPTOP, size=64, width=4, blocks=1, patch=32, batch=2, steps=3, people=4),
    "laptop": LAPTOP,
    "gpu": replace(LAPTOP, size=256, width=48, blocks=6, patch=128, batch=16, steps=10_000, decay_steps=10_000),
    "paper": replace(
        LAPTOP, size=256, width=64, blocks=12, patch=256, chance=1, batch=16, steps=100_000, decay_steps=100_000,
        optimiser="adam", rate=5e-4, people=9000, save_seconds=600,
    ),
}  # fmt: skip


def _damage(picture: np.ndarray, rng: np.random.Generator, chance: float = 1.0, kept: int = 64) -> np.ndarray:
    """The paper's three degradations of a uint8 face, in random order, then bicubic back to its size.

    The paper gives no strengths. By default this keeps 32 to 64 pixels a side, which is 4 to 8 times fewer at 256.
    """
    size = len(picture)
    for kind in rng.permutation(["downsample", "blur", "jpeg"]):
        if kind == "downsample":
            side = min(round(kept / 2 ** (rng.uniform() ** 2)), size // 2)
            picture = cv2.resize(picture, (side, side), interpolation=cv2.INTER_AREA)
        elif kind == "blur" and rng.uniform() < chance:
            picture = cv2.GaussianBlur(picture, (0, 0), rng.uniform(0.3, 1.2) * len(picture) / kept)
        elif kind == "jpeg" and rng.uniform() < chance:
            picture = recompressed(picture, rng.integers(15, 51))
    return cv2.resize(picture, (size, size), interpolation=cv2.INTER_CUBIC)


def degraded(images: Tensor, seeds: Tensor, chance: float = 1.0, kept: int = 64) -> Tensor:
    pictures = zip(to_uint8(images), seeds.tolist(), strict=True)
    damaged = [_damage(picture, np.random.default_rng(seed), chance, kept) for picture, seed in pictures]
    return to_tensor(np.stack(damaged)).to(images.device)


class RestorerRecipe(PairRecipe):
    method = "restorer"
    settings: RestorerSettings
    preview_rows = ("degraded", "restored", "clean")

    def __init__(self, settings: RestorerSettings, faces: FaceSet, experts: Experts) -> None:
        super().__init__(settings, faces, experts)
        self.network, self.patch = settings.network(), min(settings.patch // 4 * 4, settings.size)

    def optimisers(self) -> dict[str, torch.optim.Optimizer]:
        muon = self.settings.optimiser == "muon"
        return {"network": Muon(self.network, self.settings.rate)} if muon else super().optimisers()

    def batch(self, step: int) -> Batch:
        n, spare = self.settings.batch, self.settings.size - self.patch
        draws = self.pairs(0) | {"jitter": random_jitter(n, 2, 1.03, 0.01)}
        return draws | {"seed": torch.randint(1 << 62, (n,)), "corner": torch.randint(spare + 1, (n, 2))}

    def stage(self) -> int:
        return 0

    def fetch(self, batch: Batch) -> Batch:
        """JPEG needs the host, so the pictures are degraded there, while the device takes the step before."""
        clean = self.faces.faces(batch["target"], self.settings.size, batch["jitter"]).images
        inputs = degraded(clean, batch["seed"], self.settings.chance, self.settings.kept)
        both = zip(clean, inputs, batch["corner"].tolist(), strict=True)
        pieces = [torch.stack([a, b])[..., y : y + self.patch, x : x + self.patch] for a, b, (x, y) in both]
        return dict(zip(("clean", "inputs"), torch.stack(pieces, 1), strict=True))

    def generator_losses(self, batch: Batch) -> dict[str, Tensor]:
        restored = self.fast(self.network, batch["inputs"])
        return {"l1": F.l1_loss(restored, batch["clean"]), "dssim": 0.1 * dssim(batch["clean"], restored).mean()}

    def preview(self) -> Tensor:
        """Three rows: degraded, restored, clean."""
        clean = examples(self)[0].images
        inputs = degraded(clean, torch.arange(len(clean)), self.settings.chance, self.settings.kept)
        return strip(inputs, self.fast(self.network, inputs), clean)


class Restored:
    """A swapper whose faces are enlarged and then sharpened by a trained restorer."""

    def __init__(self, swapper: Swapper, run: str | Path | Run = "restorer") -> None:
        run = Run.open(run, "restorer")
        settings = RestorerSettings.restore(run.settings)
        if settings.size < swapper.size:
            raise UserError(f"{run.folder} draws {settings.size} pixels, fewer than the swapper's {swapper.size}.")
        self.swapper, self.size, self.one_shot = swapper, settings.size, swapper.one_shot
        self.device, self.any_device = devices.best_device(), getattr(swapper, "any_device", False)
        self.network = run.trained(settings.network(), self.device)

    def shrink(self, faces: Faces) -> Faces:
        return replace(faces, images=F.adaptive_avg_pool2d(faces.images, self.swapper.size))

    @torch.no_grad()
    def restore(self, images: Tensor) -> Tensor:
        large = F.interpolate(images.to(self.device), self.size, mode="bicubic").clamp(0, 1)
        return devices.mixed(self.network, large, device=self.device).clamp(0, 1).to(images.device)

    def encode(self, source: Faces | None) -> Any:
        return self.swapper.encode(source and self.shrink(source))

    def __call__(self, target: Faces, code: Any) -> tuple[Tensor, Tensor]:
        small = self.shrink(target)
        images, masks = checked_layers(self.swapper(small, code), small.images)
        sound = (images - 0.5).abs().amax() <= 0.5 + SLACK  # `restore` would clamp a wrong range, and so hide it
        images = self.restore(images.clamp(0, 1)).where(sound, F.interpolate(images, self.size))
        return images, F.interpolate(masks, self.size, mode="bilinear")


train = partial(train_on_people, RestorerRecipe, PRESETS)
