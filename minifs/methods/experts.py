"""One supervised recipe trains every built-in expert. Each output of a network brings its own loss."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.utils import make_grid

from minifs import geometry as g
from minifs.avatars.head import head_model
from minifs.checkpoints import settings_for
from minifs.data import expert_batches
from minifs.data.avatars import JUDGE_PEOPLE, TRAIN_PEOPLE, avatar_set
from minifs.data.expert_batches import Augmentation
from minifs.data.faceset import FaceSet
from minifs.data.london import UNKNOWN
from minifs.files import user_path
from minifs.losses.experts import arcface_loss, binned_angle_loss, cosface_loss, heatmap_loss
from minifs.models.experts import NETWORKS, IdentityExpert, Outputs
from minifs.optimisers import Muon
from minifs.runs import Run
from minifs.settings import Settings, between, one_of
from minifs.training import Batch, Progress, Recipe, fit, seeded


@dataclass(frozen=True, kw_only=True)
class ExpertSettings(Settings):
    expert: str = one_of("gaze", NETWORKS)
    batch: int = between(48, 4, 65536)
    rate: float = between(4e-3, 1e-12)
    weight_decay: float = between(0.05, 0)
    people: int = between(300, 2)  # avatars to render, when no data is given
    crowd: float = between(0.0, 0, 1)  # the share of each batch from a larger set of closely cropped avatars
    skins: float = between(0.2, 0, 1)  # the share from avatars that wear skin textures of the London Set
    photos: float = between(0.15, 0, 1)  # the share from the London Set's photographs
    darker: bool = False  # oversample dark skin, on which brows and beards have less contrast


PRESETS = {
    "smoke": ExpertSettings(steps=3, batch=8, people=4),
    "laptop": ExpertSettings(steps=1000, warmup_steps=30, decay_steps=1000, batch=32),
    "gpu": ExpertSettings(steps=8000, warmup_steps=200, decay_steps=8000, people=3000),
    "paper": ExpertSettings(steps=40000, warmup_steps=500, decay_steps=40000, people=10000, batch=128),
}

EYES = Augmentation(
    shift=0.013, scale=0.03, roll_deg=2.5, occluded=0.03, backgrounds=0.15, degraded=0.6, light=0.6, coarsest=0.42
)
IDENTITY = Augmentation(shift=0.03, backgrounds=0.3, occluded=0.05, grafted=0.3, light=0.6, coarsest=0.6)
ATTRIBUTES = Augmentation(shift=0.03, mirror=0, occluded=0.05, light=0.7, coarsest=0.5)  # its labels are asymmetric
AUGMENTATIONS = {
    "scout": Augmentation(shift=0.2, scale=0.3, roll_deg=30, stretch=0.08, misses=0.6, backgrounds=0.7, coarsest=0.6),
    "landmarks": Augmentation(
        shift=0.17, scale=0.25, roll_deg=22, stretch=0.1, misses=0.12, backgrounds=0.6, coarsest=0.3
    ),
    "parser": Augmentation(shift=0.06, scale=0.12, roll_deg=8, stretch=0.06, backgrounds=0.5, coarsest=0.55, light=0.8),
    "gaze": EYES,
    "gaze-judge": EYES,
    "identity": IDENTITY,
    "identity-judge": IDENTITY,
    "features": ATTRIBUTES,
    "face-judge": ATTRIBUTES,
}
# Pupils count most, then the lids and lips, and least the jaw, which no two labellers put in one place.
POINT_WEIGHTS = torch.tensor([0.5] * 17 + [0.8] * 10 + [1] * 9 + [2] * 12 + [1.3] * 20 + [6] * 2)
PART_WEIGHTS = torch.tensor([0.6, 0.8, 2, 3, 1.3, 2, 3, 0.8, 1.5])


def average(errors: Tensor, weights: Tensor) -> Tensor:
    """The mean of errors (N, ...), each sample counting by its weight (N,)."""
    return (errors.reshape(len(errors), -1).mean(1) * weights).sum() / weights.sum().clamp(min=1e-6)


class ExpertRecipe(Recipe):
    method = "expert"
    settings: ExpertSettings
    preview_columns = ("training pictures",)

    def __init__(self, settings: ExpertSettings, data: str | Path | None = None) -> None:
        """`data` is a folder from `data_scripts/expert_data.py`. Without it, fresh avatars are rendered."""
        super().__init__(settings)
        judge = settings.expert.endswith("judge")
        if data is None:
            self.shares = {avatar_set((JUDGE_PEOPLE if judge else TRAIN_PEOPLE)[: settings.people], 6, 96): 1.0}
        else:
            folder = user_path(data) / ("judge" if judge else "teacher")
            shares = {name: getattr(settings, name) for name in ("crowd", "skins", "photos")}
            shares = {"avatars": round(1 - sum(shares.values()), 6)} | shares
            self.shares = {FaceSet(folder / name): share for name, share in shares.items() if share > 0}
        self.inputs = {"data": "+".join(str(len(faces)) for faces in self.shares)}
        self.people = torch.cat([faces.person for faces in self.shares]).unique()
        self.rest = nn.Buffer(head_model().points(head_model().rest), persistent=False)
        with seeded(settings.seed):
            self.network = NETWORKS[settings.expert]()
            if isinstance(self.network, IdentityExpert):
                self.centres = nn.Linear(128, len(self.people), bias=False)  # one direction for each person

    def start_from(self, run: Run) -> None:
        """Take the layers that the two networks share: the parser starts from the landmark network."""
        self.network.load_state_dict(run.weights(), strict=False)
        if isinstance(self.network, IdentityExpert) and run.inputs == self.inputs and any(run.folder.glob("state-*")):
            self.centres.load_state_dict({"weight": run.state()[0]["centres.weight"]})  # the same people

    def optimisers(self) -> dict[str, torch.optim.Optimizer]:
        return {"network": Muon(self, self.settings.rate, self.settings.weight_decay)}

    def batch(self, step: int) -> Batch:
        kind, ranges, size = NETWORKS[self.settings.expert], AUGMENTATIONS[self.settings.expert], self.settings.batch
        ends = (torch.tensor([0, *self.shares.values()]).cumsum(0) * size).round().long()
        counts = zip(self.shares, ends.diff().tolist(), strict=True)
        parts = [
            expert_batches.draw(faces, count, kind.view(), kind.shape, ranges, self.settings.darker)
            for faces, count in counts
            if count
        ]
        for part in parts:  # photos lack the labels that only a renderer has
            count = len(part["images"])
            part["rendered"] = torch.full((count,), float("actions" in part))
            for name in ("actions", "shape", "emotion", "tone"):
                part.setdefault(name, parts[0][name].new_zeros(count, *parts[0][name].shape[1:]))
        batch = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        batch["person"] = torch.searchsorted(self.people, batch["person"])
        return batch

    def stage(self) -> int | None:
        return None if isinstance(self.network, IdentityExpert) else 0  # a recogniser's margin grows at every step

    def preview(self) -> Tensor:
        """Some of what the network learns from."""
        with seeded(0):
            images = self.batch(0)["images"][:12]
        return make_grid(images, 4)

    def losses(self, batch: Batch, optimiser: str) -> dict[str, Tensor]:
        out: Outputs = self.fast(self.network, batch["images"])
        face, rendered, losses = batch["face"].float(), batch["rendered"], {}
        blink = batch["actions"][:, head_model().action_names.index("eyeBlink")]
        guessed = (1 - rendered) * (batch["head_deg"][:, 1].abs() > 20)  # a turned photo's gaze is only a guess
        eyes_open = (1 - 1.3 * blink).clamp(min=0.02) * (1 - 0.8 * guessed)
        if "face" in out:
            losses["face"] = F.binary_cross_entropy_with_logits(out["face"].flatten(), face)
        if "box" in out:
            losses["box"] = 3 * average((out["box"].flatten(1) - batch["box"]).abs(), face)
        if "landmarks" in out:
            importance = g.constant(POINT_WEIGHTS, face.device) * ((batch["landmarks"] - 0.5).abs() < 0.5).all(-1)
            losses["points"] = 30 * average((out["landmarks"] - batch["landmarks"]).norm(dim=-1) * importance, face)
            losses["heatmaps"] = 0.1 * average(heatmap_loss(out["heatmaps"], batch["landmarks"]) * importance, face)
        if "parts" in out:
            losses["parts"] = F.cross_entropy(
                out["parts"], batch["parts"].long(), g.constant(PART_WEIGHTS, face.device), ignore_index=UNKNOWN
            )
        if "bins" in out:
            losses["bins"] = 0.2 * average(binned_angle_loss(out["bins"], batch["gaze_deg"]), eyes_open)
        if "gaze_deg" in out:
            losses["gaze"] = 0.2 * average((out["gaze_deg"] - batch["gaze_deg"]).norm(dim=-1), eyes_open)
            losses["gaze_error_deg"] = average(g.angle_between(out["gaze_deg"], batch["gaze_deg"]), eyes_open).detach()
        if "pupils" in out:
            losses["pupils"] = 20 * average((out["pupils"] - batch["landmarks"][:, g.PUPILS]).abs(), eyes_open)
        if "head_deg" in out:
            losses["head"] = 0.06 * average((out["head_deg"] - batch["head_deg"]).norm(dim=-1), 0.3 + 0.7 * rendered)
        if "actions" in out:
            losses["actions"] = 1.5 * average((out["actions"] - batch["actions"]).norm(dim=-1), rendered)
            losses["shape"] = 2 * average((out["shape"] + self.rest - batch["shape"]).norm(dim=1), rendered)
        if "identity" in out:
            cosines = out["identity"] @ F.normalize(self.centres.weight).T
            grown = 1.0 if self.settings.init else min(self.step / (0.3 * self.settings.decay_steps + 1), 1)
            if self.settings.expert == "identity":
                losses["arcface"] = arcface_loss(cosines, batch["person"], 0.4 * grown, 30)
            else:
                losses["cosface"] = cosface_loss(cosines, batch["person"], 0.3 * grown, 30)
            losses["accuracy"] = (cosines.argmax(1) == batch["person"]).float().mean()
        return losses


def train(
    expert: str,
    out: str | Path,
    data: str | Path | None = None,
    preset: str | None = None,
    on_step: Callable[[Progress], None] | None = None,
    **changes: Any,
) -> Run:
    """Train one of `models.experts.NETWORKS` into the run folder `out`."""
    settings = settings_for(out, "expert", PRESETS, preset, changes | {"expert": expert})
    return fit(ExpertRecipe(settings, data), out, on_step)
