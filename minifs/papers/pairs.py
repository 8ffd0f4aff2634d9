"""What GHOST and AmazingFT share: they learn from random pairs of many people, against discriminators."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from minifs import UserError
from minifs.data.avatars import TRAIN_PEOPLE
from minifs.data.faceset import FaceSet
from minifs.experts import Experts
from minifs.geometry import Faces
from minifs.settings import Settings, between
from minifs.training import Batch, Recipe


@dataclass(frozen=True, kw_only=True)
class PairSettings(Settings):
    size: int = between(256, 32, 1024)
    people: int = between(1000, 2, len(TRAIN_PEOPLE))  # the avatars that stand in when no data is given,
    each: int = between(4, 1)  # and how many pictures of each

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size & (self.size - 1):
            raise UserError(f"The setting size must be a power of two, such as 64 or 128, not {self.size}.")


class PairRecipe(Recipe):
    settings: Any
    critics: nn.Module  # the discriminators, by the name that stored runs have for them

    def __init__(self, settings: PairSettings, faces: FaceSet, experts: Experts) -> None:
        super().__init__(settings)
        self.faces, self.experts = faces, experts
        _, self.person, self.counts = faces.person.unique(return_inverse=True, return_counts=True)
        self.by_person, self.starts = self.person.argsort(stable=True), self.counts.cumsum(0) - self.counts

    def pairs(self, same_share: float, same_picture: bool = False) -> Batch:
        """Targets and sources, as indices into the set. A share of the sources show the target's own person."""
        n = self.settings.batch
        target, stranger = torch.randint(len(self.faces), (2, n))
        twin, person = target, self.person[target]
        if not same_picture:
            twin = self.by_person[self.starts[person] + (torch.rand(n) * self.counts[person]).long()]
        source = torch.where(torch.rand(n) < same_share, twin, stranger)
        same = source == target if same_picture else self.person[source] == person
        return {"target": target, "source": source, "same": same}

    def fetch(self, batch: Batch) -> Batch:
        return batch | {side: self.faces.rows(batch[side], self.device) for side in ("target", "source")}

    def crops(self, rows: Faces, jitter: Tensor | None = None) -> Faces:
        return self.faces.crop(rows, self.settings.size, jitter)

    def targets(self, batch: Batch) -> Faces:
        return self.crops(batch["target"])

    def adam(self, **options: Any) -> dict[str, Optimizer]:
        """The generator takes its turn first, and then the discriminators, if they have any weight."""
        parts = {"network": self.network} | ({"critics": self.critics} if self.settings.adversarial else {})
        rate = self.settings.rate
        return {name: torch.optim.Adam(part.parameters(), rate, fused=True, **options) for name, part in parts.items()}

    def losses(self, batch: Batch, optimiser: str) -> dict[str, Tensor]:
        return self.generator_losses(batch) if optimiser == "network" else self.discriminator_losses(batch)

    def generator_losses(self, batch: Batch) -> dict[str, Tensor]:
        raise NotImplementedError

    def discriminator_losses(self, batch: Batch) -> dict[str, Tensor]:
        raise NotImplementedError
