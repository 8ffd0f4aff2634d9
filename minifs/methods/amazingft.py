"""AmazingFT: cut out both faces, match them by attention, and paint the source's into the target's place."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from minifs import UserError, devices, geometry
from minifs.data.faceset import FaceSet
from minifs.data.jitter import grid_warp, random_colours, random_jitter, random_nodes, recolour
from minifs.experts import Experts
from minifs.faces.masks import COVERS
from minifs.geometry import Faces
from minifs.losses.adversarial import critic_loss, logistic
from minifs.losses.amazingft import contextual_loss, correspondence_loss, hue_loss
from minifs.losses.ghost import identity_loss
from minifs.losses.reconstruction import face_loss, perceptual_loss
from minifs.methods.crowd import CrowdRecipe, CrowdSettings, gan_optimisers, one_source, trained_with
from minifs.models.amazingft import AmazingFT, resize
from minifs.models.discriminators import PatchGAN
from minifs.runs import Run
from minifs.settings import between, one_of
from minifs.training import Batch, seeded, strip


@dataclass(frozen=True, kw_only=True)
class AmazingFTSettings(CrowdSettings):
    optimiser: str = one_of("muon", ["muon", "adam"])
    # The networks
    grid: int = between(16, 2, 64)  # tokens a side
    tokens: int = between(64, 8, 1024)  # their width
    width: int = between(16, 2, 256)
    critic: int = between(12, 1, 256)
    scales: int = between(4, 1, 6)  # how many have a picture and a discriminator
    attend: bool = True
    temperature: float = between(0.02, 1e-3)
    # Eq. 7
    l1: float = between(1.2, 0)
    adversarial: float = between(0.2, 0)
    perceptual: float = between(0.02, 0)
    contextual: float = between(0.01, 0)
    same: float = between(0.5, 0, 1)  # the share of pairs that show one person
    colour: float = between(0.15, 0, 1)  # how far brightness, contrast and saturation stray
    growth_steps: int = between(0, 0)  # the scales join one by one, and all have by this step
    # Not in the paper
    face: float = between(0.0, 0)  # DSSIM and L1 in the face, for pairs of one person
    identity: float = between(0.0, 0)  # GHOST's Eq. 3
    hue: float = between(0.0, 0)  # without it, that loss paints purple and green blotches
    correspondence: float = between(0.0, 0)  # landmarks teach the attention
    warp: float = between(0.0, 0, 0.5)  # the target's face is bent before it is described, as in LIAE

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size % self.grid or self.grid == self.size or self.tokens % 8 or self.size >> (self.scales - 1) < 1:
            raise UserError("size must be a multiple of 2·grid and of 2^(scales - 1), and tokens a multiple of 8.")

    def network(self, experts: Experts) -> AmazingFT:
        with torch.no_grad():
            channels = [maps.shape[1] for maps in experts.features(torch.zeros(1, 3, 32, 32))]
        with seeded(self.seed):
            shape = self.size, self.grid, self.tokens, self.width, self.scales
            return AmazingFT(channels, *shape, self.temperature, self.attend)


LAPTOP = AmazingFTSettings(
    batch=8, steps=1400, rate=2e-3, warmup_steps=50, decay_steps=1400, growth_steps=60,
    same=0.75, adversarial=0.03, face=3, identity=0.3, hue=20, correspondence=2, warp=0.06,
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
    "paper": AmazingFTSettings(
        size=256, grid=32, tokens=256, width=64, critic=64, optimiser="adam", rate=5e-4, batch=4,
        steps=200_000, growth_steps=60_000, people=9000, each=4, save_seconds=600,
    ),
}  # fmt: skip


class Parsed(NamedTuple):
    """The face parsing module's answer."""

    inner: Tensor  # (N, 3, S, S) the face alone
    semantics: Tensor  # (N, 9, S, S) the probability of each part, within the face
    background: Tensor  # (N, 3, S, S) all but the face, and whatever covers it
    hole: Tensor  # (N, 1, S, S) where the face was


def parse(faces: Faces, parts: Tensor) -> Parsed:
    """Split faces by the parser's probabilities. Its skin includes the neck, so the landmarks bound it."""
    hole = geometry.face_mask(faces.landmarks, parts.shape[-1]) * (1 - parts[:, COVERS].sum(1, keepdim=True))
    hole = (4 * hole - 1).clamp(0, 1)
    return Parsed(faces.images * hole, parts * hole, faces.images * (1 - hole), hole)


def describe(network: AmazingFT, experts: Experts, inner: Tensor, semantics: Tensor) -> Tensor:
    return network.transformation.describe(inner, semantics, experts.features(inner))


class AmazingFTRecipe(CrowdRecipe):
    method, presets = "amazingft", PRESETS
    settings: AmazingFTSettings
    network: AmazingFT

    def __init__(self, settings: AmazingFTSettings, faces: FaceSet, experts: Experts) -> None:
        super().__init__(settings, faces, experts)
        self.inputs, self.network = {"features": experts.names["features"]}, settings.network(experts)
        sides = [settings.size >> level for level in reversed(range(settings.scales))]
        with seeded(settings.seed):
            self.critics = torch.nn.ModuleList(PatchGAN(settings.critic, max(s.bit_length() - 4, 1)) for s in sides)

    def optimisers(self) -> dict[str, torch.optim.Optimizer]:
        return gan_optimisers(self.settings, self.network, self.critics, betas=(0.5, 0.999))

    def schedule(self, step: int) -> float:
        return super().schedule(step) * 0.97 ** (step // 100_000)

    def batch(self, step: int) -> Batch:
        s = self.settings
        colours = random_colours(2 * s.batch, s.colour).unflatten(0, (-1, 2))
        extra = {
            "colours": colours,
            "glance": random_jitter(s.batch, 4, 1.06, 0.02),
            "nodes": random_nodes(s.batch, s.warp),
        }
        return self.pairs(s.same) | extra

    def prepare(self, batch: Batch) -> Batch:
        """All the targets first, and then all the sources."""
        n = len(batch["same"])
        faces = Faces.cat([self.crops(batch["target"], batch["jitter"]), self.crops(batch["source"])])
        parts = self.fast(self.experts.parse, faces.images)
        faces = replace(faces, images=recolour(faces.images, torch.cat(batch["colours"].unbind(1))))
        parsed = parse(faces, parts)
        shown = torch.cat([parsed.inner, parsed.semantics], 1)
        if self.settings.warp:
            shown[:n] = grid_warp(shown[:n], batch["nodes"])
        return batch | {"target": faces[:n], "source": faces[n:], "parsed": parsed, "shown": shown}

    def losses(self, batch: Batch, optimiser: str) -> dict[str, Tensor]:
        s, target, source, parsed = self.settings, batch["target"], batch["source"], batch["parsed"]
        if optimiser == "critics":
            both = [torch.cat([resize(target.images, fake.shape[-1]), fake]) for fake in batch["pictures"]]
            return {"discriminator": critic_loss(logistic, self.scores(both))}

        n, same = len(target), batch["same"].float()
        tokens = self.fast(describe, self.network, self.experts, *batch["shown"].split([3, 9], 1))
        grown = min(1 + self.step * (s.scales - 1) // s.growth_steps, s.scales) if s.growth_steps else s.scales
        pictures, matrix = self.fast(self.network, *tokens.chunk(2), parsed.background[:n], parsed.hole[:n], grown)
        batch["pictures"], result = [picture.detach() for picture in pictures], resize(pictures[-1], s.size)

        # Eq. 3, in [-1, 1]. Between two people, only what lies outside the face has a right answer.
        known = 1 - parsed.hole[:n] * (1 - same.view(-1, 1, 1, 1))
        errors = [(p - resize(target.images, p.shape[-1])).abs() * resize(known, p.shape[-1]) for p in pictures]
        losses = {"l1": s.l1 * 2 * torch.stack([error.mean() for error in errors]).sum()}
        maps, target_maps = (self.fast(self.experts.features, x) for x in (result, target.images))
        losses["perceptual"] = s.perceptual * same * perceptual_loss(maps, target_maps)
        inner, source_inner = (
            self.fast(self.experts.features, x) for x in (result * parsed.hole[:n], parsed.inner[n:])
        )
        deep, deepest = (contextual_loss(inner[k], source_inner[k]) for k in (-2, -1))
        losses["contextual"] = s.contextual * (deep + deepest)
        if s.adversarial:
            losses["adversarial"] = s.adversarial * logistic(self.scores(pictures), True)
        if s.face:
            eyes_mouth = geometry.eye_mouth_mask(target.landmarks, s.size)
            losses["face"] = (
                s.face * same * face_loss(target.images, target.images.lerp(result, parsed.hole[:n]), eyes_mouth)
            )
        if s.identity:
            seen = geometry.warp(result, batch["glance"], s.size), source.images
            losses["identity"] = s.identity * identity_loss(*(self.fast(self.experts.identity, x) for x in seen))
        if s.hue:
            losses["hue"] = s.hue * hue_loss(result, target.images, parsed.hole[:n])
        if s.correspondence and s.attend:
            losses["correspondence"] = s.correspondence * correspondence_loss(
                matrix, target.landmarks, source.landmarks
            )
        return {name: values.mean() for name, values in losses.items()}

    def scores(self, pictures: list[Tensor]) -> list[Tensor]:
        return [self.fast(critic, picture) for critic, picture in zip(self.critics, pictures, strict=False)]

    def preview(self) -> Tensor:
        """Three rows: sources, targets, swaps."""
        source, target = self.examples()
        swaps, _ = self.fast(draw, self.network, self.experts, target, encode(self.network, self.experts, source))
        return strip(source.images, target.images, swaps[-1])


def encode(network: AmazingFT, experts: Experts, faces: Faces) -> Tensor:
    return describe(network, experts, *parse(faces, experts.parse(faces.images))[:2])


def draw(network: AmazingFT, experts: Experts, target: Faces, source: Tensor) -> tuple[list[Tensor], Tensor]:
    parsed = parse(target, experts.parse(target.images))
    tokens = describe(network, experts, parsed.inner, parsed.semantics)
    return network(tokens, source.expand_as(tokens), parsed.background, parsed.hole)


class AmazingFTSwapper:
    """A trained run as a Swapper. It needs the perceptual network that the run was trained with."""

    one_shot = True

    def __init__(self, run: str | Path | Run = "amazingft", experts: Experts | None = None) -> None:
        run = Run.open(run, "amazingft")
        self.experts, settings = trained_with(run, "features", experts), AmazingFTSettings.restore(run.settings)
        self.size, self.device = settings.size, devices.best_device()
        self.network = run.trained(settings.network(self.experts), self.device)

    @torch.no_grad()
    def encode(self, source: Faces | None) -> Tensor:
        return encode(self.network, self.experts, one_source(source).to(self.device))

    @torch.no_grad()
    def draw(self, target: Faces, code: Tensor) -> tuple[list[Tensor], Tensor]:
        """The picture at each scale, and the correspondence matrix (N, target's place, source's place)."""
        inputs = self.network, self.experts, target.to(self.device), code
        pictures, matrix = devices.mixed(draw, *inputs, device=self.device)
        return [picture.cpu() for picture in pictures], matrix.cpu()

    def __call__(self, target: Faces, code: Tensor) -> tuple[Tensor, Tensor]:
        images = self.draw(target, code)[0][-1]
        return images, torch.ones_like(images[:, :1])


train = AmazingFTRecipe.run
