"""GHOST: one network for any pair of people, told whom to draw by a recogniser's vector."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from minifs import UserError, devices, geometry
from minifs.data.faceset import FaceSet
from minifs.data.jitter import grid_warp, random_jitter, random_nodes
from minifs.experts import Experts
from minifs.faces.blend import bare_skin
from minifs.geometry import INNER_LIPS, LEFT_EYE, RIGHT_EYE, Faces, angle_between
from minifs.losses.adversarial import critic_loss, hinge
from minifs.losses.ghost import attribute_loss, eye_loss, identity_loss, same_person_loss
from minifs.losses.reconstruction import eye_mouth_loss, face_loss, mse, perceptual_loss
from minifs.methods.crowd import CrowdRecipe, CrowdSettings, gan_optimisers, one_source, trained_with
from minifs.models.discriminators import MultiScale, PatchGAN
from minifs.models.ghost import ENCODERS, AEINet
from minifs.runs import Run
from minifs.settings import between, one_of
from minifs.training import Batch, seeded, strip

EYE_BAND = torch.tensor([[0.625, 0, 0.1875], [0, 0.25, 0.195]])  # what the eye discriminator sees of a crop


@dataclass(frozen=True, kw_only=True)
class GHOSTSettings(CrowdSettings):
    optimiser: str = one_of("muon", ["muon", "adam"])
    # The networks
    encoder: str = one_of("unet", ENCODERS)
    blocks: int = between(2, 1, 3)
    width: int = between(12, 1, 256)
    widest: int = between(96, 1, 4096)
    critic: int = between(16, 1, 256)  # the discriminator's width
    # Eq. 6. The second stage raises the identity's weight, and turns on the losses of the eyes.
    adversarial: float = between(1.0, 0)
    attribute: float = between(10.0, 0)
    reconstruction: float = between(10.0, 0)
    identity: float = between(15.0, 0)
    late_identity: float = between(70.0, 0)
    second_stage: int = between(0, 0)  # the step at which it begins
    same: float = between(0.2, 0, 1)  # the share of pairs that show one person (Eq. 4),
    same_picture: bool = False  # or one picture (Eq. 1)
    # The four eye losses that the paper tried. It kept the first.
    eye_heatmaps: float = between(1200.0, 0)
    eye_gaze: float = between(0.0, 0)
    eye_pixels: float = between(0.0, 0)
    eye_critic: float = between(0.0, 0)
    # Distillation
    teacher: str = ""  # a run whose swaps this one learns to match
    distillation: float = between(200.0, 0)
    # Not in the paper
    veil: bool = False  # the encoder sees only the eyes, the mouth and the light of the target's face
    warp: float = between(0.0, 0, 0.5)  # and in training sees them bent, as in LIAE
    face: float = between(0.0, 0)  # DSSIM and L1 in the face, for pairs of one person

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.eye_critic and not self.adversarial:
            raise UserError("eye_critic needs the discriminators, so adversarial must be over 0.")

    def network(self, identity: int) -> AEINet:
        with seeded(self.seed):
            return AEINet(self.size, identity, self.width, self.widest, self.encoder, self.blocks)


LAPTOP = GHOSTSettings(
    batch=8, steps=1500, rate=2e-3, warmup_steps=50, decay_steps=1500, second_stage=1000, width=8,
    veil=True, warp=0.05, face=100, same=0.7, attribute=1, late_identity=20, eye_heatmaps=400, eye_gaze=0.5,
)  # fmt: skip
PRESETS = {
    "smoke": replace(LAPTOP, size=32, width=4, widest=16, critic=4, batch=2, steps=3, second_stage=1, people=4, each=2),
    "laptop": LAPTOP,
    "gpu": replace(
        LAPTOP, size=128, width=24, widest=256, critic=32, batch=16, rate=1e-3,
        steps=10_000, decay_steps=10_000, second_stage=6000, people=6000, save_seconds=60,
    ),
    "paper": GHOSTSettings(
        size=256, width=32, widest=1024, critic=64, optimiser="adam", rate=4e-4, batch=16,
        steps=600_000, second_stage=300_000, people=9000, each=20, save_seconds=600,
    ),
}  # fmt: skip


def drawn_mask(target: Faces, veil: bool) -> Tensor:
    """Where the generator must draw. Under a veil it spends nothing on the hair and the room."""
    if not veil:
        return torch.ones_like(target.images[:, :1])
    size = target.images.shape[-1]
    return torch.maximum(
        geometry.soft_hull(target.landmarks, size, 0.06, 0.01), geometry.feature_mask(target.landmarks, size, 0.01)
    )


def veiled(target: Faces) -> Tensor:
    """The targets with most of their identity wiped off. Their eyes and open mouths stay, and a blur of the light.

    Shown the whole face, a small network copies it, and pleases the recogniser with blotches on top. Under the
    veil only the source can say what to draw, and pairs of one person check every pixel of the answer.
    """
    images, landmarks, size = target.images, target.landmarks, target.images.shape[-1]
    skin = bare_skin(landmarks, size) + 1e-6
    tone = (images * skin).sum((2, 3), keepdim=True) / skin.sum((2, 3), keepdim=True)
    blur = F.interpolate(F.adaptive_avg_pool2d(images, 8), size, mode="bilinear")
    beard = geometry.soft_hull(landmarks[:, [*range(1, 16), 30]], size, 0.04, 0.03)
    kept = [geometry.soft_hull(landmarks[:, part], size, 0.012, 0.008) for part in (LEFT_EYE, RIGHT_EYE, INNER_LIPS)]
    return images.lerp(
        blur.lerp(tone, beard), geometry.face_mask(landmarks, size) * (1 - torch.stack(kept).sum(0)).clamp(min=0)
    )


class GHOSTRecipe(CrowdRecipe):
    method, presets = "ghost", PRESETS
    settings: GHOSTSettings
    network: AEINet

    def __init__(self, settings: GHOSTSettings, faces: FaceSet, experts: Experts) -> None:
        super().__init__(settings, faces, experts)
        self.inputs = {"identity": experts.names["identity"]}
        self.network = settings.network(identity_size(experts))
        with seeded(settings.seed):
            self.critics = torch.nn.ModuleDict({"face": MultiScale(settings.critic, settings.size.bit_length() - 4)})
            if settings.eye_critic:
                self.critics["eyes"] = PatchGAN(settings.critic, 2)
        if settings.teacher:
            teacher = GHOSTSwapper(settings.teacher, experts)
            if (teacher.size, teacher.veil) != (settings.size, settings.veil):
                raise UserError(
                    f"The teacher has size={teacher.size} and veil={teacher.veil}, and so must its student."
                )
            self.teacher = teacher.network.float().requires_grad_(False)
            Run.open(settings.teacher).load(self.teacher)  # the swapper may have rounded its weights to 16 bits

    def optimisers(self) -> dict[str, torch.optim.Optimizer]:
        return gan_optimisers(self.settings, self.network, self.critics, betas=(0.0, 0.999), weight_decay=1e-4)

    def batch(self, step: int) -> Batch:
        n = self.settings.batch
        extra = {"glance": random_jitter(n, 4, 1.06, 0.02), "nodes": random_nodes(n, self.settings.warp)}
        return self.pairs(self.settings.same, self.settings.same_picture) | extra

    def prepare(self, batch: Batch) -> Batch:
        target = self.crops(batch["target"], batch["jitter"])
        identity = self.fast(self.experts.identity, self.crops(batch["source"]).images)
        inputs = grid_warp(veiled(target) if self.settings.veil else target.images, batch["nodes"])
        return batch | {"target": target, "inputs": inputs, "source_identity": identity}

    def losses(self, batch: Batch, optimiser: str) -> dict[str, Tensor]:
        s, targets = self.settings, batch["target"].images
        if optimiser == "critics":
            face, eyes = self.scores(torch.cat([targets, batch["swaps"]]))
            return {"discriminator": critic_loss(hinge, face + eyes)}

        attributes = self.fast(self.network.attributes, batch["inputs"])
        drawn = drawn_mask(batch["target"], s.veil)
        swaps = targets.lerp(self.fast(self.network.generator, attributes, batch["source_identity"]), drawn)
        batch["swaps"], late = swaps.detach(), self.step >= s.second_stage
        # The recogniser gets a slightly different crop each time, so that no fixed pattern can please it.
        identity = self.fast(self.experts.identity, geometry.warp(swaps, batch["glance"], s.size))
        face_scores, eye_scores = self.scores(swaps) if s.adversarial else ([], [])
        losses = {
            "identity": (s.late_identity if late else s.identity) * identity_loss(identity, batch["source_identity"]),
            "reconstruction": s.reconstruction / max(s.same, 0.01) * same_person_loss(swaps, targets, batch["same"]),
            "eyes": self.eye_losses(swaps, batch["target"], eye_scores) if late else torch.zeros_like(identity),
        }
        if s.adversarial:
            losses["adversarial"] = s.adversarial * hinge(face_scores, True)
        if s.attribute:
            seen = veiled(replace(batch["target"], images=swaps)) if s.veil else swaps
            losses["attribute"] = s.attribute * attribute_loss(self.fast(self.network.attributes, seen), attributes)
        if s.teacher:
            taught = targets.lerp(self.fast(self.teacher, batch["inputs"], batch["source_identity"]), drawn)
            maps = (self.fast(self.experts.features, images) for images in (swaps, taught))
            losses["distillation"] = s.distillation * (mse(swaps, taught) + 0.05 * perceptual_loss(*maps))
        if s.face:
            eyes_mouth = geometry.eye_mouth_mask(batch["target"].landmarks, s.size)
            losses["face"] = s.face * batch["same"] * face_loss(targets, swaps, eyes_mouth)
        return {name: values.mean() for name, values in losses.items()}

    def scores(self, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The discriminator's three scales, and the eye discriminator's score if there is one."""
        face, eyes = self.fast(self.critics["face"], images), []
        if "eyes" in self.critics:
            shape = self.settings.size // 4, self.settings.size * 5 // 8
            eyes.append(self.fast(self.critics["eyes"], geometry.warp(images, EYE_BAND, shape)))
        return face, eyes

    def eye_losses(self, swaps: Tensor, target: Faces, eye_scores: list[Tensor]) -> Tensor:
        s, total = self.settings, torch.zeros_like(swaps[:, 0, 0, 0])
        if s.eye_heatmaps:
            heatmaps = (self.fast(self.experts.landmarks, images)[1] for images in (swaps, target.images))
            total = total + s.eye_heatmaps * eye_loss(*heatmaps)
        if s.eye_gaze:
            gazes = (self.fast(self.experts.gaze, images) for images in (swaps, target.images))
            total = total + s.eye_gaze * angle_between(*gazes)
        if s.eye_pixels:
            eyes = geometry.eye_mask(target.landmarks, s.size)
            total = total + eye_mouth_loss(target.images, swaps, eyes, s.eye_pixels)
        if s.eye_critic:
            total = total + s.eye_critic * hinge(eye_scores, True)
        return total

    def preview(self) -> Tensor:
        """Three rows: sources, targets, swaps."""
        source, target = self.examples()
        inputs = veiled(target) if self.settings.veil else target.images
        swaps = self.fast(self.network, inputs, self.experts.identity(source.images))
        return strip(source.images, target.images, target.images.lerp(swaps, drawn_mask(target, self.settings.veil)))


def identity_size(experts: Experts) -> int:
    with torch.no_grad():
        return experts.identity(torch.zeros(1, 3, 64, 64)).shape[1]


class GHOSTSwapper:
    """A trained run as a Swapper. It needs the recogniser that the run was trained with."""

    one_shot = True

    def __init__(self, run: str | Path | Run = "ghost", experts: Experts | None = None) -> None:
        run = Run.open(run, "ghost")
        self.experts, settings = trained_with(run, "identity", experts), GHOSTSettings.restore(run.settings)
        self.size, self.veil, self.device = settings.size, settings.veil, devices.best_device()
        self.network = run.trained(settings.network(identity_size(self.experts)), self.device)
        devices.freeze(self.network, self.device)

    @torch.no_grad()
    def encode(self, source: Faces | None) -> Tensor:
        return self.experts.identity(one_source(source).images).to(self.device)

    @torch.no_grad()
    def __call__(self, target: Faces, code: Tensor) -> tuple[Tensor, Tensor]:
        target = target.to(self.device)
        inputs = veiled(target) if self.veil else target.images, code.expand(len(target), -1)
        images = devices.mixed(self.network, *inputs, device=self.device)
        return target.images.lerp(images, drawn_mask(target, self.veil)).cpu(), torch.ones_like(images[:, :1]).cpu()


train = GHOSTRecipe.run
