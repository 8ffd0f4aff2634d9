"""Our changes to `papers/ghost.py`, which let it train in minutes; the paper's ablations; and the swapper."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from minifs import UserError, devices, geometry
from minifs.data.faceset import FaceSet
from minifs.data.jitter import grid_warp
from minifs.experts import Experts
from minifs.faces.blend import bare_skin
from minifs.faces.pose import mean_nose
from minifs.geometry import INNER_LIPS, LEFT_EYE, RIGHT_EYE, Faces
from minifs.losses import weighted
from minifs.losses.adversarial import hinge
from minifs.losses.reconstruction import eye_mouth_loss, mse, perceptual_loss
from minifs.methods import one_source
from minifs.methods.shared import SharedChanges, SharedSettings, examples, train_on_people, trained_with
from minifs.models.discriminators import PatchGAN
from minifs.papers.ghost import GHOSTPaper, GHOSTPaperSettings
from minifs.runs import Run
from minifs.settings import between
from minifs.training import Batch, strip

EYE_BAND = torch.tensor([[0.625, 0, 0.1875], [0, 0.25, 0.195]])  # what the eye discriminator sees of a crop


@dataclass(frozen=True, kw_only=True)
class GHOSTSettings(SharedSettings, GHOSTPaperSettings):
    """The defaults leave the paper's method as it is."""

    veil: bool = False  # mask the target's identity: the encoder sees only the eyes, the mouth and the lighting
    average_scales: bool = False  # the adversarial loss is a mean over the discriminator's scales, not a sum
    real_targets: bool = False  # the discriminator's real pictures are the targets, not the sources
    perceptual: float = between(0.0, 0)  # the weight of AmazingFT's Eq. 5, for pairs of one person
    # The paper's ablations: the weights of the three eye losses that it dropped, and distillation
    eye_gaze: float = between(0.0, 0)
    eye_pixels: float = between(0.0, 0)
    eye_critic: float = between(0.0, 0)
    teacher: str = ""  # a run whose swaps this one learns to match
    distillation: float = between(200.0, 0)

    FORMERLY = {
        "crop_jitter": True, "average_scales": True, "real_targets": True,
        "hue": 0.0, "pose_hint": False, "critic_shift": False, "perceptual": 0.0,
    }  # fmt: skip

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.eye_critic and not self.adversarial:
            raise UserError("eye_critic weights an eye discriminator, so adversarial must be over 0.")


LAPTOP = GHOSTSettings(
    size=64, blocks=1, width=8, widest=96, critic=8, optimiser="muon", batch=8, rate=3e-3, final_rate=0.1,
    steps=1500, warmup_steps=50, decay_steps=1500, second_stage=1000,
    veil=True, pose_hint=True, crop_jitter=True, average_scales=True, real_targets=True, warp=0.08,
    face=100, hue=300, same=0.6, attribute=1, identity=25, late_identity=25, eye_heatmaps=400, eye_gaze=0.5,
)  # fmt: skip
PRESETS = {
    "smoke": replace(LAPTOP, size=32, width=4, widest=16, critic=4, batch=2, steps=3, second_stage=1, people=4, each=2),
    "laptop": LAPTOP,
    "gpu": replace(
        LAPTOP, size=128, blocks=2, width=24, widest=256, critic=32, batch=16, rate=1e-3,
        steps=10_000, decay_steps=10_000, second_stage=6000, people=6000, save_seconds=60,
    ),
    "paper": GHOSTSettings(people=9000, each=20, save_seconds=600),
}  # fmt: skip


def composite(generated: Tensor, target: Faces, veil: bool) -> Tensor:
    """With `veil`, only the generated face is kept, so the network spends no capacity on hair and background."""
    if not veil:
        return generated
    landmarks, size = target.landmarks, target.images.shape[-1]
    face = torch.maximum(geometry.soft_hull(landmarks, size, 0.06, 0.01), geometry.feature_mask(landmarks, size, 0.01))
    return target.images.lerp(generated, face)


def veiled(target: Faces, veil: bool = True) -> Tensor:
    """The targets with most of their identity masked out. Their eyes and open mouths stay, and a blur of the light.

    Shown the whole face, a small network copies it, and fools the recogniser with blotches on top. With the
    target masked, only the source can say whom to draw, and pairs of one person supervise every pixel.
    """
    if not veil:
        return target.images
    images, landmarks, size = target.images, target.landmarks, target.images.shape[-1]
    skin = bare_skin(landmarks, size) + 1e-6
    tone = (images * skin).sum((2, 3), keepdim=True) / skin.sum((2, 3), keepdim=True)
    blur = F.interpolate(F.adaptive_avg_pool2d(images, 8), size, mode="bilinear")
    beard = geometry.soft_hull(geometry.pick(landmarks, (*range(1, 16), 30)), size, 0.04, 0.03)
    kept = [geometry.soft_hull(landmarks[:, part], size, 0.012, 0.008) for part in (LEFT_EYE, RIGHT_EYE, INNER_LIPS)]
    return images.lerp(
        blur.lerp(tone, beard), geometry.face_mask(landmarks, size) * (1 - torch.stack(kept).sum(0)).clamp(min=0)
    )


def hinted(inputs: Tensor, target: Faces, hint: bool = True) -> Tensor:
    """The veil hides where a turned head's nose is. With `hint`, an average one is drawn there, in white."""
    return inputs + 0.7 * mean_nose(target.landmarks, inputs.shape[-1]) * (1 - inputs) if hint else inputs


class GHOSTRecipe(SharedChanges, GHOSTPaper):
    settings: GHOSTSettings
    preview_rows = ("source", "target", "swap")

    def __init__(self, settings: GHOSTSettings, faces: FaceSet, experts: Experts) -> None:
        super().__init__(settings, faces, experts)
        if settings.teacher:
            run = Run.open(settings.teacher, "ghost")
            its = GHOSTSettings.restore(run.settings)
            if (its.size, its.veil) != (settings.size, settings.veil):
                raise UserError(f"The teacher has size={its.size} and veil={its.veil}, and so must its student.")
            network = its.network(trained_with(run, "identity", experts))
            self.teacher, self.teacher_hint = run.trained(network, self.device).requires_grad_(False), its.pose_hint

    def discriminators(self) -> nn.ModuleDict:
        discriminators = super().discriminators()
        if self.settings.eye_critic:
            discriminators["eyes"] = PatchGAN(self.settings.critic, 2)
        return discriminators

    def stage(self) -> bool | None:
        return self.step >= self.settings.second_stage if self.experts.all_builtin else None

    def prepare(self, batch: Batch) -> Batch:
        s, batch = self.settings, super().prepare(batch)
        inputs = veiled(batch["target"], s.veil)
        inputs = grid_warp(inputs, batch["nodes"]) if s.warp else inputs
        batch |= {"unhinted": inputs, "inputs": hinted(inputs, batch["target"], s.pose_hint)}
        return batch | {"real": batch["target"].images} if s.real_targets else batch

    def generate(self, z_att: list[Tensor], z_id: Tensor, target: Faces) -> Tensor:
        return composite(super().generate(z_att, z_id, target), target, self.settings.veil)

    def attributes(self, y: Tensor, target: Faces) -> list[Tensor]:
        s = self.settings
        return super().attributes(hinted(veiled(replace(target, images=y), s.veil), target, s.pose_hint), target)

    def adversarial(self, scores: list[Tensor], real: bool) -> Tensor:
        return hinge(scores, real) if self.settings.average_scales else super().adversarial(scores, real)

    def face_scores(self, images: Tensor) -> list[Tensor]:
        return super().face_scores(self.shifted(images))

    def scores(self, images: Tensor) -> list[Tensor]:
        return super().scores(images) + (self.eye_scores(images) if self.settings.eye_critic else [])

    def eye_scores(self, images: Tensor) -> list[Tensor]:
        shape = self.settings.size // 4, self.settings.size * 5 // 8
        return [self.fast(self.critics["eyes"], geometry.warp(images, geometry.constant(EYE_BAND, self.device), shape))]

    def generator_losses(self, batch: Batch) -> dict[str, Tensor]:
        s, losses = self.settings, super().generator_losses(batch)
        y, target = batch["swaps"], batch["target"]
        others = self.eye_losses(y, target).values() if self.step >= s.second_stage else []
        losses["eyes"] = sum(others, losses.get("eyes", y.new_zeros(())))
        losses |= weighted(
            perceptual=(s.perceptual, lambda: batch["same"] * self.perceptual(y, target.images)),
            distillation=(s.distillation if s.teacher else 0, lambda: self.distillation(batch)),
        )
        return losses | self.shared_losses(batch, y)

    def eye_losses(self, y: Tensor, target: Faces) -> dict[str, Tensor]:
        s, x_t = self.settings, target.images
        return weighted(
            gaze=(s.eye_gaze, lambda: self.gaze_error(y, x_t)),
            pixels=(s.eye_pixels, lambda: eye_mouth_loss(x_t, y, geometry.eye_mask(target.landmarks, s.size), 1)),
            adversarial=(s.eye_critic, lambda: hinge(self.eye_scores(y), True)),
        )

    def distillation(self, batch: Batch) -> Tensor:
        inputs = hinted(batch["unhinted"], batch["target"], self.teacher_hint)
        taught = composite(self.fast(self.teacher, inputs, batch["z_id"]), batch["target"], self.settings.veil)
        return mse(batch["swaps"], taught) + 0.05 * self.perceptual(batch["swaps"], taught)

    def perceptual(self, y: Tensor, wanted: Tensor) -> Tensor:
        return perceptual_loss(self.fast(self.experts.features, y), self.fast(self.experts.features, wanted))

    def preview(self) -> Tensor:
        """Three rows: sources, targets, swaps."""
        (source, target), veil = examples(self), self.settings.veil
        inputs = hinted(veiled(target, veil), target, self.settings.pose_hint)
        generated = self.fast(self.network, inputs, self.experts.identity(source.images))
        return strip(source.images, target.images, composite(generated, target, veil))


class GHOSTSwapper:
    """A trained run as a Swapper. It needs the recogniser that the run was trained with."""

    one_shot = any_device = True

    def __init__(self, run: str | Path | Run = "ghost", experts: Experts | None = None) -> None:
        run = Run.open(run, "ghost")
        self.experts, settings = trained_with(run, "identity", experts), GHOSTSettings.restore(run.settings)
        self.size, self.veil, self.hint = settings.size, settings.veil, settings.pose_hint
        self.device = devices.best_device()
        self.network = run.trained(settings.network(self.experts), self.device)
        devices.round_weights(self.network, self.device)

    @torch.no_grad()
    def encode(self, source: Faces | None) -> Tensor:
        return self.experts.identity(one_source(source).images).to(self.device)

    @torch.no_grad()
    def __call__(self, target: Faces, code: Tensor) -> tuple[Tensor, Tensor]:
        home, target = target.images.device, target.to(self.device)
        inputs = hinted(veiled(target, self.veil), target, self.hint), code.expand(len(target), -1)
        images = composite(devices.mixed(self.network, *inputs, device=self.device), target, self.veil).to(home)
        return images, torch.ones_like(images[:, :1])


train = partial(train_on_people, GHOSTRecipe, PRESETS)
