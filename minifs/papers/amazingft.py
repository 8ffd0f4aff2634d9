"""AmazingFT: segment both faces, match them by attention, and paint the source's into the target's place.

The network, with Eqs. 1 and 2, is in `models/amazingft.py`. Eqs. 3 and 6 are in `losses/amazingft.py`.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from minifs import UserError, geometry
from minifs.data.faceset import FaceSet
from minifs.data.jitter import random_colours, recolour
from minifs.experts import Experts
from minifs.faces.masks import COVERS
from minifs.geometry import Faces
from minifs.losses import weighted
from minifs.losses.adversarial import discriminator_loss, logistic
from minifs.losses.amazingft import contextual_loss, l1_loss
from minifs.losses.reconstruction import perceptual_loss
from minifs.models.amazingft import AmazingFT, resize
from minifs.models.discriminators import PatchGAN
from minifs.papers.pairs import PairRecipe, PairSettings
from minifs.settings import between
from minifs.training import Batch, seeded


@dataclass(frozen=True, kw_only=True)
class AmazingFTPaperSettings(PairSettings):
    """The paper's numbers (§3.4 and §4.2). It gives none for those marked as our choice."""

    steps: int = between(200_000, 1)
    batch: int = between(4, 1, 65536)
    rate: float = between(5e-4, 1e-12)
    scales: int = between(4, 1, 6)  # how many have a picture and a discriminator
    attend: bool = True  # Table 3 turns the attention off
    # The weights of Eq. 7
    l1: float = between(1.2, 0)
    adversarial: float = between(0.2, 0)
    perceptual: float = between(0.02, 0)
    contextual: float = between(0.01, 0)
    # Our choice
    grid: int = between(32, 2, 64)  # tokens a side,
    tokens: int = between(256, 8, 1024)  # and their width
    width: int = between(64, 2, 256)
    critic: int = between(64, 1, 256)  # the discriminators' width
    temperature: float = between(0.02, 1e-3)
    same: float = between(0.5, 0, 1)  # the share of pairs that show one person
    colour: float = between(0.15, 0, 1)  # how far brightness, contrast and saturation are jittered
    growth_steps: int = between(60_000, 0)  # the scales join one by one, and all have by this step

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size % self.grid or self.grid == self.size or self.tokens % 8 or self.size >> (self.scales - 1) < 1:
            raise UserError("size must be a multiple of 2·grid and of 2^(scales - 1), and tokens a multiple of 8.")

    def network(self, experts: Experts, **options: bool) -> AmazingFT:
        with seeded(self.seed), torch.no_grad():
            channels = [maps.shape[1] for maps in experts.features(torch.zeros(1, 3, 32, 32))]
            shape = self.size, self.grid, self.tokens, self.width, self.scales
            return AmazingFT(channels, *shape, self.temperature, self.attend, **options)


class Parsed(NamedTuple):
    """The output of the face parsing module."""

    inner: Tensor  # (N, 3, S, S) the face alone
    semantics: Tensor  # (N, 9, S, S) the probability of each part, within the face
    background: Tensor  # (N, 3, S, S) all but the face, and whatever occludes it
    hole: Tensor  # (N, 1, S, S) where the face was


def parse(faces: Faces, parts: Tensor) -> Parsed:
    """Split faces by their segmentation. Its skin includes the neck, so the landmarks bound it."""
    hole = geometry.face_mask(faces.landmarks, parts.shape[-1]) * (1 - parts[:, COVERS].sum(1, keepdim=True))
    hole = (4 * hole - 1).clamp(0, 1)
    return Parsed(faces.images * hole, parts * hole, faces.images * (1 - hole), hole)


def describe(network: AmazingFT, experts: Experts, inner: Tensor, semantics: Tensor) -> Tensor:
    return network.transformation.describe(inner, semantics, experts.features(inner))


class AmazingFTPaper(PairRecipe):
    method = "amazingft"
    settings: AmazingFTPaperSettings
    network: AmazingFT
    critics: nn.ModuleList

    def __init__(self, settings: AmazingFTPaperSettings, faces: FaceSet, experts: Experts) -> None:
        super().__init__(settings, faces, experts)
        self.inputs, self.network = {"features": experts.names["features"]}, settings.network(experts)
        sides = [settings.size >> level for level in reversed(range(settings.scales))]
        with seeded(settings.seed):
            self.critics = nn.ModuleList(PatchGAN(settings.critic, max(side.bit_length() - 4, 1)) for side in sides)

    def optimisers(self) -> dict[str, torch.optim.Optimizer]:
        return self.adam(betas=(0.5, 0.999))

    def schedule(self, step: int) -> float:
        return super().schedule(step) * 0.97 ** (step // 100_000)

    def batch(self, step: int) -> Batch:
        s = self.settings
        return {"colours": random_colours(2 * s.batch, s.colour).unflatten(0, (-1, 2))} | self.pairs(s.same)

    def prepare(self, batch: Batch) -> Batch:
        """Parse all the targets first, and then all the sources."""
        n, faces = len(batch["same"]), Faces.cat([self.targets(batch), self.crops(batch["source"])])
        parts = self.fast(self.experts.parse, faces.images)
        faces = replace(faces, images=recolour(faces.images, torch.cat(batch["colours"].unbind(1))))
        parsed = parse(faces, parts)
        return batch | {
            "target": faces[:n],
            "source": faces[n:],
            "inputs": torch.cat([parsed.inner, parsed.semantics], 1),
            "source_inner": parsed.inner[n:],
            "background": parsed.background[:n],
            "hole": parsed.hole[:n],
        }

    def generator_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Eq. 7. Between two people the face has no right answer, so Eqs. 3 and 5 leave it out."""
        s, x_t, hole, same = self.settings, batch["target"].images, batch["hole"], batch["same"]
        tokens = self.fast(describe, self.network, self.experts, *batch["inputs"].split([3, 9], 1))
        pictures, matrix = self.fast(self.network, *tokens.chunk(2), batch["background"], hole, self.grown())
        y = resize(pictures[-1], s.size)
        batch |= {"pictures": pictures, "matrix": matrix, "swaps": y}
        return weighted(
            l1=(s.l1, lambda: self.l1(batch)),  # Eq. 3
            adversarial=(s.adversarial, lambda: logistic(self.scores(pictures), True)),  # Eq. 4
            perceptual=(s.perceptual, lambda: same * perceptual_loss(self.features(y), self.features(x_t))),  # Eq. 5
            contextual=(s.contextual, lambda: self.contextual(y * hole, batch["source_inner"])),  # Eq. 6
        )

    def discriminator_losses(self, batch: Batch) -> dict[str, Tensor]:
        x_t = batch["target"].images
        both = [torch.cat([resize(x_t, fake.shape[-1]), fake.detach()]) for fake in batch["pictures"]]
        return {"discriminator": discriminator_loss(logistic, self.scores(both))}

    def grown(self) -> int:
        """How many scales are drawn at this step."""
        s = self.settings
        return min(1 + self.step * (s.scales - 1) // s.growth_steps, s.scales) if s.growth_steps else s.scales

    def l1(self, batch: Batch) -> Tensor:
        return l1_loss(batch["swaps"], batch["target"].images, batch["hole"], batch["same"])

    def contextual(self, face: Tensor, source_face: Tensor) -> Tensor:
        maps, source_maps = self.features(face), self.features(source_face)
        return contextual_loss(maps[-2], source_maps[-2]) + contextual_loss(maps[-1], source_maps[-1])

    def features(self, images: Tensor) -> list[Tensor]:
        return self.fast(self.experts.features, images)

    def scores(self, pictures: list[Tensor]) -> list[Tensor]:
        return [self.fast(network, picture) for network, picture in zip(self.critics, pictures, strict=False)]
