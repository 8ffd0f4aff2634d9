"""The changes that we make to both GHOST and AmazingFT, and the training that the restorer shares with them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from minifs import UserError, geometry
from minifs.checkpoints import settings_for
from minifs.data.avatars import TRAIN_PEOPLE, avatar_set
from minifs.data.footage import Footage, Tracks, open_people, origin, refuse_choice
from minifs.data.jitter import random_jitter, random_nodes
from minifs.experts import Experts
from minifs.faces.cast import Paths
from minifs.geometry import Faces, angle_between
from minifs.losses import weighted
from minifs.losses.ours import face_loss, hue_loss
from minifs.optimisers import Muon
from minifs.papers.pairs import PairRecipe
from minifs.runs import Run
from minifs.settings import between, one_of
from minifs.training import Batch, Progress, fit


@dataclass(frozen=True, kw_only=True)
class SharedSettings:
    """Each default leaves the paper's method as it is."""

    optimiser: str = one_of("adam", ["muon", "adam"])  # the generator's
    crop_jitter: bool = False  # jitter the target's crop, and the crop of the swap that the recogniser sees
    warp: float = between(0.0, 0, 0.5)  # grid-warp the target that the network sees, as in LIAE
    face: float = between(0.0, 0)  # the weight of DSSIM and L1 in the face, for pairs of one person,
    hue: float = between(0.0, 0)  # and of a loss on chromaticity, without which an identity loss paints blotches
    pose_hint: bool = False  # show the generator where an average nose would be
    critic_shift: bool = False  # shift what the discriminators see, so that their strides draw no grid


class SharedChanges(PairRecipe):
    def optimisers(self) -> dict[str, Optimizer]:
        """With Muon for the generator, the discriminators keep Adam at a quarter of the learning rate."""
        optimisers = super().optimisers()
        if self.settings.optimiser == "muon":
            for adam in optimisers.values():
                adam.param_groups[0]["lr"] /= 4
            optimisers["network"] = Muon(self.network, self.settings.rate)
        return optimisers

    def pairs(self, same_share: float, same_picture: bool = False) -> Batch:
        s, n, draws = self.settings, self.settings.batch, {}
        if s.crop_jitter or s.warp:
            draws = {"swap_jitter": random_jitter(n, 4, 1.06, 0.02), "nodes": random_nodes(n, s.warp)}
        draws |= super().pairs(same_share, same_picture)
        return draws | {"jitter": random_jitter(n, 2, 1.03, 0.01)} if s.crop_jitter else draws

    def targets(self, batch: Batch) -> Faces:
        return self.crops(batch["target"], batch.get("jitter"))

    def embed(self, y: Tensor, batch: Batch) -> Tensor:
        """The recogniser gets a slightly different crop each time, so that no fixed pattern can fool it."""
        seen = geometry.warp(y, batch["swap_jitter"], self.settings.size) if self.settings.crop_jitter else y
        return self.fast(self.experts.identity, seen)

    def shifted(self, images: Tensor) -> Tensor:
        """Each picture moved by up to four whole pixels."""
        if not self.settings.critic_shift or (size := images.shape[-1]) < 64:
            return images
        moves = torch.randint(-4, 4, (len(images), 1, 1, 2), device=images.device)
        return geometry.sample(images, geometry.pixel_centres(size, size, images.device) + moves / size)

    def gaze_error(self, y: Tensor, x_t: Tensor) -> Tensor:
        return angle_between(self.fast(self.experts.gaze, y), self.fast(self.experts.gaze, x_t))

    def shared_losses(self, batch: Batch, face: Tensor) -> dict[str, Tensor]:
        """`face` is the swap, laid on the target."""
        s, target = self.settings, batch["target"]
        x_t, mask = target.images, partial(geometry.eye_mouth_mask, target.landmarks, s.size)
        return weighted(
            face=(s.face, lambda: batch["same"] * face_loss(x_t, face, mask())),
            hue=(s.hue, lambda: hue_loss(batch["swaps"], x_t, batch.get("hole", 1))),
        )


def examples(recipe: PairRecipe) -> tuple[Faces, Faces]:
    """Six sources and six targets from all over the set, for a preview."""
    index = torch.linspace(0, len(recipe.faces) - 1, 12).long()
    faces = recipe.faces.faces(torch.cat([index[::2], index[1::2].flip(0)]), recipe.settings.size).to(recipe.device)
    return faces[:6], faces[6:]


def train_on_people(
    kind: type[PairRecipe],
    presets: Mapping[str, Any],
    /,
    out: str | Path,
    data: Footage = None,
    preset: str | None = None,
    on_step: Callable[[Progress], None] | None = None,
    experts: Experts | None = None,
    person: Paths = (),
    track: Tracks = (),
    **changes: Any,
) -> Run:
    """Train, resume or extend the run in `out`, with any settings changed by keyword.

    `data` is a face set, or a folder with a subfolder for each person. Without it, avatars stand in.
    In each file, a picture of the `person` or a `track` number chooses among several people.
    """
    settings = settings_for(out, kind.method, presets, preset, changes)
    experts = experts or Experts(device=settings.device)
    if data is None:
        refuse_choice(person, track)
        faces = avatar_set(TRAIN_PEOPLE[: settings.people], settings.each, settings.size, margin=1.125, restyle=True)
    else:
        faces = open_people(data, settings.size, experts, person, track)
    recipe = kind(settings, faces, experts)
    recipe.inputs |= {"faces": origin(faces, data), "experts": experts.fingerprint}
    return fit(recipe, out, on_step)


def trained_with(run: Run, role: str, experts: Experts | None) -> Experts:
    """Experts whose network in this role is the one that the run was trained with. Another's outputs mean nothing."""
    needed = run.inputs[role]
    if experts and experts.names[role] == needed:
        return experts
    if needed == "builtin":
        return Experts()
    raise UserError(f"{run.folder} was trained with {needed} for its {role}. Choose the same experts to use it.")
