"""Our changes to `papers/amazingft.py`, which let it train in minutes, and its swapper."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from minifs import devices
from minifs.data.jitter import grid_warp
from minifs.experts import Experts
from minifs.faces.pose import mean_nose
from minifs.geometry import Faces
from minifs.losses import weighted
from minifs.losses.amazingft import l1_loss
from minifs.losses.ghost import identity_loss
from minifs.losses.ours import correspondence_loss
from minifs.methods import one_source
from minifs.methods.shared import SharedChanges, SharedSettings, examples, train_on_people, trained_with
from minifs.models.amazingft import AmazingFT, resize
from minifs.papers.amazingft import AmazingFTPaper, AmazingFTPaperSettings, describe, parse
from minifs.runs import Run
from minifs.settings import between
from minifs.training import Batch, strip


@dataclass(frozen=True, kw_only=True)
class AmazingFTSettings(SharedSettings, AmazingFTPaperSettings):
    """The defaults leave the paper's method as it is."""

    identity: float = between(0.0, 0)  # the weight of GHOST's Eq. 3,
    eye_gaze: float = between(0.0, 0)  # of the angle between the swap's gaze and the target's,
    correspondence: float = between(0.0, 0)  # and of landmark supervision of the attention
    l1_every_scale: bool = False  # Eq. 3 is summed over the pictures of all scales, taken in [-1, 1]
    uniform_init: bool = False  # the weights start from a uniform distribution, not a normal one

    FORMERLY = {
        "crop_jitter": True, "l1_every_scale": True, "uniform_init": True,
        "pose_hint": False, "critic_shift": False, "eye_gaze": 0.0,
    }  # fmt: skip

    def network(self, experts: Experts, **options: bool) -> AmazingFT:
        return super().network(experts, uniform_init=self.uniform_init, **options)


LAPTOP = AmazingFTSettings(
    size=64, grid=16, tokens=64, width=16, critic=12, optimiser="muon", uniform_init=True, batch=8, rate=2e-3,
    steps=1400, warmup_steps=50, decay_steps=1400, growth_steps=60, crop_jitter=True, pose_hint=True, warp=0.1,
    same=0.75, l1_every_scale=True, adversarial=0.03, face=3, identity=0.5, hue=20, correspondence=2,
)  # fmt: skip
PRESETS = {
    "smoke": replace(
        LAPTOP, size=32, grid=8, tokens=16, width=4, critic=4, batch=2, steps=3, growth_steps=2, people=4, each=2
    ),
    "laptop": LAPTOP,
    "gpu": replace(
        LAPTOP, size=128, grid=32, tokens=128, width=32, critic=32, batch=16, rate=1e-3,
        steps=8000, decay_steps=8000, growth_steps=600, people=6000, save_seconds=60,
    ),
    "paper": AmazingFTSettings(people=9000, save_seconds=600),
}  # fmt: skip


def hinted(background: Tensor, hole: Tensor, target: Faces, hint: bool) -> Tensor:
    """With `hint`, an average nose is drawn in the hole, in the target's pose."""
    return background + hole * mean_nose(target.landmarks, hole.shape[-1]) if hint else background


class AmazingFTRecipe(SharedChanges, AmazingFTPaper):
    settings: AmazingFTSettings
    preview_rows = ("source", "target", "swap")

    def stage(self) -> int | None:
        return self.grown() if self.experts.all_builtin else None

    def prepare(self, batch: Batch) -> Batch:
        batch, n = super().prepare(batch), len(batch["same"])
        if self.settings.warp:
            batch["inputs"][:n] = grid_warp(batch["inputs"][:n], batch["nodes"])
        batch["background"] = hinted(batch["background"], batch["hole"], batch["target"], self.settings.pose_hint)
        return batch

    def scores(self, pictures: list[Tensor]) -> list[Tensor]:
        return super().scores([self.shifted(picture) for picture in pictures])

    def l1(self, batch: Batch) -> Tensor:
        if not self.settings.l1_every_scale:
            return super().l1(batch)
        x_t, hole, same = batch["target"].images, batch["hole"], batch["same"]
        errors = [l1_loss(y, resize(x_t, y.shape[-1]), resize(hole, y.shape[-1]), same) for y in batch["pictures"]]
        return 2 * torch.stack(errors).sum(0)

    def generator_losses(self, batch: Batch) -> dict[str, Tensor]:
        s, losses = self.settings, super().generator_losses(batch)
        y, target, source, hole = (batch[name] for name in ("swaps", "target", "source", "hole"))
        x_t, points = target.images, (target.landmarks, source.landmarks)
        z_id = partial(self.fast, self.experts.identity)
        losses |= self.shared_losses(batch, x_t.lerp(y, hole))
        return losses | weighted(
            identity=(s.identity, lambda: identity_loss(self.embed(y, batch), z_id(source.images))),
            eyes=(s.eye_gaze, lambda: self.gaze_error(y, x_t)),
            correspondence=(s.correspondence if s.attend else 0, lambda: correspondence_loss(batch["matrix"], *points)),
        )

    def preview(self) -> Tensor:
        """Three rows: sources, targets, swaps."""
        source, target = examples(self)
        code = encode(self.network, self.experts, source)
        swaps, _ = self.fast(draw, self.network, self.experts, target, code, self.settings.pose_hint)
        return strip(source.images, target.images, swaps[-1])


def encode(network: AmazingFT, experts: Experts, faces: Faces) -> Tensor:
    return describe(network, experts, *parse(faces, experts.parse(faces.images))[:2])


def draw(
    network: AmazingFT, experts: Experts, target: Faces, source: Tensor, hint: bool = False
) -> tuple[list[Tensor], Tensor]:
    parsed = parse(target, experts.parse(target.images))
    tokens = describe(network, experts, parsed.inner, parsed.semantics)
    return network(tokens, source.expand_as(tokens), hinted(parsed.background, parsed.hole, target, hint), parsed.hole)


class AmazingFTSwapper:
    """A trained run as a Swapper. It needs the perceptual network that the run was trained with."""

    one_shot = any_device = True

    def __init__(self, run: str | Path | Run = "amazingft", experts: Experts | None = None) -> None:
        run = Run.open(run, "amazingft")
        self.experts, settings = trained_with(run, "features", experts), AmazingFTSettings.restore(run.settings)
        self.size, self.hint, self.device = settings.size, settings.pose_hint, devices.best_device()
        self.network = run.trained(settings.network(self.experts), self.device)

    @torch.no_grad()
    def encode(self, source: Faces | None) -> Tensor:
        return encode(self.network, self.experts, one_source(source).to(self.device))

    @torch.no_grad()
    def draw(self, target: Faces, code: Tensor) -> tuple[list[Tensor], Tensor]:
        """The picture at each scale, and the correspondence matrix (N, target's place, source's place)."""
        inputs = self.network, self.experts, target.to(self.device), code, self.hint
        pictures, matrix = devices.mixed(draw, *inputs, device=self.device)
        return [picture.to(target.images.device) for picture in pictures], matrix.to(target.images.device)

    def __call__(self, target: Faces, code: Tensor) -> tuple[Tensor, Tensor]:
        images = self.draw(target, code)[0][-1]
        return images, torch.ones_like(images[:, :1])


train = partial(train_on_people, AmazingFTRecipe, PRESETS)
