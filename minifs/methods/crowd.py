"""What the methods that learn from many people share: their data, their pairs, and the call that trains them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from minifs import UserError
from minifs.checkpoints import settings_for
from minifs.data.avatars import TRAIN_PEOPLE, avatar_set
from minifs.data.faceset import FaceSet
from minifs.data.footage import Footage, fingerprint, open_faces
from minifs.data.jitter import random_jitter
from minifs.experts import Experts
from minifs.geometry import Faces
from minifs.optimisers import Muon
from minifs.runs import Run
from minifs.settings import Settings, between
from minifs.training import Batch, Progress, Recipe, fit


@dataclass(frozen=True, kw_only=True)
class CrowdSettings(Settings):
    size: int = between(64, 32, 1024)
    # The avatars that stand in for data
    people: int = between(1000, 2, len(TRAIN_PEOPLE))
    each: int = between(4, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size & (self.size - 1):
            raise UserError(f"The setting size must be a power of two, such as 64 or 128, not {self.size}.")


class CrowdRecipe(Recipe):
    settings: CrowdSettings
    presets: Mapping[str, Any]

    def __init__(self, settings: Any, faces: FaceSet, experts: Experts) -> None:
        super().__init__(settings)
        self.faces, self.experts = faces, experts
        _, self.person, self.counts = faces.person.unique(return_inverse=True, return_counts=True)
        self.by_person, self.starts = self.person.argsort(stable=True), self.counts.cumsum(0) - self.counts

    def pairs(self, same_share: float, same_picture: bool = False) -> Batch:
        """Targets and sources, as places in the set. A share of the sources show the target's own person."""
        n = self.settings.batch
        target, stranger = torch.randint(len(self.faces), (2, n))
        person = self.person[target]
        twin = (
            target
            if same_picture
            else self.by_person[self.starts[person] + (torch.rand(n) * self.counts[person]).long()]
        )
        source = torch.where(torch.rand(n) < same_share, twin, stranger)
        same = source == target if same_picture else self.person[source] == person
        jitter = random_jitter(n, rotate_deg=2, scale=1.03, shift=0.01)
        return {"target": target, "source": source, "same": same, "jitter": jitter}

    def crops(self, index: Tensor, jitter: Tensor | None = None) -> Faces:
        jitter = None if jitter is None else jitter.cpu()
        return self.faces.faces(index.cpu(), self.settings.size, jitter).to(self.device)

    def examples(self) -> tuple[Faces, Faces]:
        """Six sources and six targets from all over the set, for a preview."""
        index = torch.linspace(0, len(self.faces) - 1, 12).long()
        return self.crops(index[::2]), self.crops(index[1::2].flip(0))

    @classmethod
    def run(
        cls,
        out: str | Path,
        data: Footage = None,
        preset: str | None = None,
        on_step: Callable[[Progress], None] | None = None,
        experts: Experts | None = None,
        **changes: Any,
    ) -> Run:
        """Train, resume or extend the run in `out`, with any settings changed by keyword.

        `data` is a face set, or a folder with a subfolder for each person. Without it, avatars stand in.
        """
        settings, experts = settings_for(out, cls.method, cls.presets, preset, changes), experts or Experts()
        if data is None:
            faces = avatar_set(
                TRAIN_PEOPLE[: settings.people], settings.each, settings.size, margin=1.125, restyle=True
            )
        else:
            faces = open_faces(data, settings.size, experts)
        recipe = cls(settings, faces, experts)
        recipe.inputs |= {"faces": faces.folder.name if data is None else fingerprint(data)}
        recipe.inputs |= {"experts": experts.fingerprint}
        return fit(recipe, out, on_step)


def gan_optimisers(settings: Any, network: nn.Module, critics: nn.Module, **options: Any) -> dict[str, Optimizer]:
    """The paper's Adam for both sides, or Muon for the network and a slower Adam for its discriminators."""
    rate, muon, adam = settings.rate, settings.optimiser == "muon", partial(torch.optim.Adam, fused=True, **options)
    optimisers: dict[str, Optimizer] = {
        "network": Muon(network, rate) if muon else adam(params=network.parameters(), lr=rate)
    }
    if settings.adversarial:
        optimisers["critics"] = adam(params=critics.parameters(), lr=rate / 4 if muon else rate)
    return optimisers


def trained_with(run: Run, role: str, experts: Experts | None) -> Experts:
    """Experts whose network in this role is the one that the run learnt to read. Another's numbers mean nothing."""
    needed = run.inputs[role]
    if experts and experts.names[role] == needed:
        return experts
    if needed == "builtin":
        return Experts()
    raise UserError(f"{run.folder} was trained with {needed} for its {role}. Choose the same experts to use it.")


def one_source(source: Faces | None) -> Faces:
    if source is None:
        raise UserError("This model needs a picture of the person whose face it is to give: add --source IMAGE.")
    return source[:1]
