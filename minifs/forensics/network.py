"""Train the detector's image network on pictures and their swaps, and use it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minifs import devices
from minifs.avatars import random_scene
from minifs.checkpoints import settings_for
from minifs.data.avatars import RENDERER_VERSION, TRAIN_PEOPLE
from minifs.data.cache import cache_folder
from minifs.data.faceset import FaceSet
from minifs.data.footage import fingerprint
from minifs.data.jitter import random_jitter
from minifs.experts import Experts
from minifs.files import progress_bar
from minifs.forensics import fakes
from minifs.geometry import face_mask
from minifs.models.detector import Detector, log_odds
from minifs.optimisers import Muon
from minifs.runs import Run, checksum
from minifs.settings import Settings, between, one_of
from minifs.training import Batch, Progress, Recipe, fit, seeded, strip

# Half of its training pictures are fake, but most pictures in use are real. This prior lowers false positives.
PRIOR = -2.0


@dataclass(frozen=True, kw_only=True)
class DetectorSettings(Settings):
    """`batch` counts the real pictures. Each brings one of its swaps."""

    width: int = between(16, 2, 256)
    without: str = one_of("", ["", "ghost", "amazingft", "warp"])  # a method that it never sees
    people: int = between(400, 2, len(TRAIN_PEOPLE))  # the avatars that stand in for data


LAPTOP = DetectorSettings(batch=8, steps=600, rate=3e-3, warmup_steps=30, decay_steps=600)
PRESETS = {
    "smoke": replace(LAPTOP, width=2, batch=2, steps=3, people=4),
    "laptop": LAPTOP,
    "gpu": replace(LAPTOP, width=32, batch=32, steps=5000, decay_steps=5000, people=4000),
    "paper": replace(LAPTOP, width=32, batch=32, steps=20_000, decay_steps=20_000, people=20_000),
}


class DetectorRecipe(Recipe):
    method = "detector"
    settings: DetectorSettings
    preview_rows, preview_columns = ("real", "swapped"), ("red is where the network suspects a change",)

    def __init__(self, settings: DetectorSettings, examples: FaceSet) -> None:
        super().__init__(settings)
        self.examples, self.inputs, methods = examples, {"examples": fingerprint(examples)}, examples.info["methods"]
        unseen = {settings.without, "restored"} if settings.without == "ghost" else {settings.without}
        self.stride = 1 + len(methods)
        self.offsets = torch.tensor([1 + n for n, name in enumerate(methods) if name not in unseen])
        with seeded(settings.seed):
            self.network = Detector(settings.width)

    def optimisers(self) -> dict[str, torch.optim.Optimizer]:
        return {"network": Muon(self.network, self.settings.rate, 0.05)}

    def batch(self, step: int) -> Batch:
        n = self.settings.batch
        real = self.stride * torch.randint(len(self.examples) // self.stride, (n,))
        index = torch.stack([real, real + self.offsets[torch.randint(len(self.offsets), (n,))]], 1)
        return {"index": index, "jitter": random_jitter(n, 4, 1.06, 0.02, True), "seed": torch.randint(1 << 62, (n,))}

    def stage(self) -> int:
        return 0

    def fetch(self, batch: Batch) -> Batch:
        """A picture and its swap are degraded alike, on the host, so that only the swap tells them apart."""
        sides = [self.examples.faces(index, fakes.SIZE, batch["jitter"]) for index in batch["index"].T]
        twins = zip(sides, (np.random.default_rng(batch["seed"].tolist()) for _ in sides), strict=True)
        images = torch.cat([fakes.as_streamed(fakes.as_filmed(s.images, rng, 0.45), rng, 0.35) for s, rng in twins])
        altered = F.avg_pool2d(face_mask(sides[1].landmarks, fakes.SIZE // 4), 4)
        return {"images": images, "altered": torch.cat([0 * altered, altered])}

    def losses(self, batch: Batch, optimiser: str) -> dict[str, Tensor]:
        maps = self.fast(self.network, batch["images"])
        fake = (torch.arange(len(maps), device=self.device) >= len(maps) // 2).float()
        return {
            "face": F.binary_cross_entropy_with_logits(log_odds(maps), fake),
            "places": F.binary_cross_entropy_with_logits(maps, batch["altered"]),
        }

    def preview(self) -> Tensor:
        """Real pictures and their swaps. Red is where the network suspects a change."""
        with seeded(0):
            images = self.fetch({name: rows[:5] for name, rows in self.batch(0).items()})["images"].to(self.device)
        suspicion = F.interpolate(self.fast(self.network, images).sigmoid(), fakes.SIZE, mode="bilinear")
        return strip(*images.lerp(images.new_tensor([1, 0, 0]).view(3, 1, 1), 0.4 * suspicion).chunk(2))


def swappers_fingerprint() -> str:
    return "-".join(f"{checksum(Run.open(name).weights()):x}" for name in ("ghost", "restorer", "amazingft", "liae"))


def avatar_examples(people: int, experts: Experts) -> FaceSet:
    """One picture of each of so many training avatars, with its swaps. Made once, then cached."""
    folder = cache_folder() / f"fakes-{people}-{RENDERER_VERSION}-{experts.fingerprint}-{swappers_fingerprint()}"
    if folder.exists():
        return FaceSet(folder)
    groups = [TRAIN_PEOPLE[:people][start : start + 8] for start in range(0, people, 8)]
    originals = (
        fakes.pictures([random_scene(p, 0, 2) for p in group]) for group in progress_bar(groups, len(groups), "fakes")
    )
    return fakes.write_examples(folder, originals, experts)


def train(
    out: str | Path,
    examples: FaceSet | None = None,
    preset: str | None = None,
    on_step: Callable[[Progress], None] | None = None,
    **changes: Any,
) -> Run:
    """Train into `out`, from a set that `fakes.write_examples` made, or else from avatars."""
    settings = settings_for(out, "detector", PRESETS, preset, changes)
    return fit(DetectorRecipe(settings, examples or avatar_examples(settings.people, Experts())), out, on_step)


class ImageScorer:
    """A trained run: aligned crops of 128 pixels in, and the log-odds of a swap out."""

    def __init__(self, run: str | Path | Run = "detector") -> None:
        run, self.device = Run.open(run, "detector"), devices.best_device()
        with seeded(0):
            self.network = run.trained(Detector(run.settings["width"]), self.device)

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        return PRIOR + torch.cat([log_odds(self.network(part.to(self.device))).cpu() for part in images.split(32)])
