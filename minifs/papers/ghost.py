"""GHOST: one network for any pair of people, told whom to draw by a face recogniser's embedding.

The generator is in `models/ghost.py`, and Eqs. 1-5 are in `losses/ghost.py`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from minifs.data.faceset import FaceSet
from minifs.experts import Experts
from minifs.geometry import Faces
from minifs.losses import weighted
from minifs.losses.adversarial import discriminator_loss, hinge
from minifs.losses.ghost import attribute_loss, eye_loss, identity_loss, same_person_loss
from minifs.models.discriminators import MultiScale
from minifs.models.ghost import ENCODERS, AEINet
from minifs.papers.pairs import PairRecipe, PairSettings
from minifs.settings import between, one_of
from minifs.training import Batch, seeded


@dataclass(frozen=True, kw_only=True)
class GHOSTPaperSettings(PairSettings):
    """The paper's numbers (§IV-D), and its code's widths."""

    steps: int = between(600_000, 1)
    batch: int = between(16, 1, 65536)
    rate: float = between(4e-4, 1e-12)
    # The networks
    encoder: str = one_of("unet", ENCODERS)
    blocks: int = between(2, 1, 3)
    width: int = between(32, 1, 256)
    widest: int = between(1024, 1, 4096)
    critic: int = between(64, 1, 256)  # the discriminator's width
    # The weights of Eq. 6
    adversarial: float = between(1.0, 0)
    attribute: float = between(10.0, 0)
    reconstruction: float = between(10.0, 0)
    identity: float = between(15.0, 0)
    second_stage: int = between(300_000, 0)  # from this step on,
    late_identity: float = between(70.0, 0)  # the identity has this weight,
    eye_heatmaps: float = between(1200.0, 0)  # and the eye loss counts
    same: float = between(0.2, 0, 1)  # the share of pairs that show one person (Eq. 4),
    same_picture: bool = False  # or one picture (Eq. 1)

    def network(self, experts: Experts) -> AEINet:
        with seeded(self.seed), torch.no_grad():
            embedding = experts.identity(torch.zeros(1, 3, 64, 64)).shape[1]
            return AEINet(self.size, embedding, self.width, self.widest, self.encoder, self.blocks)


class GHOSTPaper(PairRecipe):
    method = "ghost"
    settings: GHOSTPaperSettings
    network: AEINet
    critics: nn.ModuleDict

    def __init__(self, settings: GHOSTPaperSettings, faces: FaceSet, experts: Experts) -> None:
        super().__init__(settings, faces, experts)
        self.inputs, self.network = {"identity": experts.names["identity"]}, settings.network(experts)
        with seeded(settings.seed):
            self.critics = self.discriminators()

    def discriminators(self) -> nn.ModuleDict:
        return nn.ModuleDict({"face": MultiScale(self.settings.critic, self.settings.size.bit_length() - 4)})

    def optimisers(self) -> dict[str, torch.optim.Optimizer]:
        return self.adam(betas=(0.0, 0.999), weight_decay=1e-4)

    def batch(self, step: int) -> Batch:
        return self.pairs(self.settings.same, self.settings.same_picture)

    def prepare(self, batch: Batch) -> Batch:
        target, x_s = self.targets(batch), self.crops(batch["source"]).images
        z_id = self.fast(self.experts.identity, x_s)
        return batch | {"target": target, "inputs": target.images, "real": x_s, "z_id": z_id}

    def generator_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Eq. 6."""
        s, target, z_id = self.settings, batch["target"], batch["z_id"]
        x_t, late = target.images, self.step >= s.second_stage
        z_att = self.fast(self.network.attributes, batch["inputs"])
        y = batch["swaps"] = self.generate(z_att, z_id, target)
        return weighted(
            adversarial=(s.adversarial, lambda: self.adversarial(self.face_scores(y), True)),
            attribute=(s.attribute, lambda: attribute_loss(self.attributes(y, target), z_att)),
            # Dividing by their share makes this a mean over the pairs of one person.
            reconstruction=(s.reconstruction / max(s.same, 0.01), lambda: same_person_loss(y, x_t, batch["same"])),
            identity=(s.late_identity if late else s.identity, lambda: identity_loss(self.embed(y, batch), z_id)),
            eyes=(s.eye_heatmaps if late else 0, lambda: eye_loss(self.heatmaps(y), self.heatmaps(x_t))),
        )

    def discriminator_losses(self, batch: Batch) -> dict[str, Tensor]:
        scores = self.scores(torch.cat([batch["real"], batch["swaps"].detach()]))
        return {"discriminator": discriminator_loss(self.adversarial, scores)}

    def generate(self, z_att: list[Tensor], z_id: Tensor, target: Faces) -> Tensor:
        return self.fast(self.network.generator, z_att, z_id)

    def attributes(self, y: Tensor, target: Faces) -> list[Tensor]:
        return self.fast(self.network.attributes, y)

    def embed(self, y: Tensor, batch: Batch) -> Tensor:
        return self.fast(self.experts.identity, y)

    def heatmaps(self, images: Tensor) -> Tensor:
        return self.fast(self.experts.landmarks, images)[1]

    def face_scores(self, images: Tensor) -> list[Tensor]:
        return self.fast(self.critics["face"], images)

    def scores(self, images: Tensor) -> list[Tensor]:
        """Those of every discriminator. The paper has only the face's."""
        return self.face_scores(images)

    def adversarial(self, scores: list[Tensor], real: bool) -> Tensor:
        """L_adv: the hinge loss, summed over the discriminator's three scales."""
        return len(scores) * hinge(scores, real)
