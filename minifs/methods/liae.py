"""Our changes to `papers/liae.py`: the condition `best`, controls on Eq. 7, small presets, and the swapper."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call

from minifs import UserError, devices, geometry
from minifs.checkpoints import settings_for
from minifs.data.avatars import TEST_PEOPLE, TRAIN_PEOPLE, avatar_set
from minifs.data.faceset import FaceSet
from minifs.data.footage import Footage, Tracks, fingerprint, open_pair, open_people, origin, refuse_choice
from minifs.experts import Experts
from minifs.faces.cast import Paths
from minifs.geometry import Faces
from minifs.losses import weighted
from minifs.losses.gaze import gaze_error, literal_gaze_error
from minifs.losses.ghost import identity_loss
from minifs.models.liae import LIAE
from minifs.optimisers import Muon
from minifs.papers.liae import CONDITIONS, LIAEPaper, LIAEPaperSettings
from minifs.runs import Run
from minifs.settings import between, one_of, parse
from minifs.training import Batch, Progress, fit

# Eq. 7's θ, from the two gazes. The first is the paper's meaning, and the rest are controls.
THETAS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "degrees": gaze_error,
    "radians": lambda a, b: gaze_error(a, b).deg2rad(),
    "literal": literal_gaze_error,
    "constant": lambda a, b: torch.full_like(a[:, 0], 5.0),
}


@dataclass(frozen=True, kw_only=True)
class LIAESettings(LIAEPaperSettings):
    """The defaults leave the paper's method as it is."""

    condition: str = one_of("gaze", [*CONDITIONS, "best"])
    optimiser: str = one_of("adabelief", ["muon", "adam", "adabelief"])
    colour: float = between(0.0, 0, 1)  # the standard deviation of each channel's log gain
    # The condition `best` is `em` with these five changes. It pretrains as `em`.
    best_gaze_input: bool = True  # the latent AB is given the estimated gaze
    best_swap_gaze: float = between(0.05, 0)  # the weights of two losses on the swap itself
    best_swap_identity: float = between(0.3, 0)
    best_em_factor: float = between(2.0, 0)  # on the weight of Eq. 5
    best_warp_factor: float = between(0.5, 0, 1)  # on the warp, which the identity loss makes less needed
    # Controls on Eq. 7
    theta: str = one_of("degrees", THETAS)
    through_estimator: float = between(0.0, 0)  # the weight of a loss on θ, with gradients through the gaze network
    # Pretraining
    dfl_pretraining: bool = True  # with no warp, and with AB frozen
    fresh_inters: bool = True  # on leaving it, keep only the encoder and the decoders
    # The avatars that stand in for footage
    source_person: int = between(6, 0)  # indices into TEST_PEOPLE
    target_person: int = between(36, 0)
    people: int = between(1000, 1)  # of TRAIN_PEOPLE, for pretraining
    each: int = between(1000, 1)  # pictures of each person

    FORMERLY = {
        "flip_target": 0.0, "eye_margin": 1 / 32, "best_gaze_input": True,
        "best_swap_gaze": 0.05, "best_swap_identity": 0.3, "best_em_factor": 2.0, "best_warp_factor": 0.5,
    }  # fmt: skip

    @property
    def best(self) -> bool:
        return self.condition == "best" and not self.pretrain

    @property
    def terms(self) -> tuple[str, ...]:
        return ("em",) if self.condition == "best" else super().terms

    @property
    def needs_experts(self) -> bool:
        return self.best or "gaze" in self.terms or self.through_estimator > 0

    def network(self, **options: bool) -> LIAE:
        return super().network(gaze_input=self.best and self.best_gaze_input, **options)


# Crops are aligned in use, so DeepFaceLab's wide turns and shifts would only leave a small network's faces blurred.
SMALL = LIAESettings(
    condition="best", optimiser="muon", rate=1e-3, dfl_pretraining=False, eye_margin=1 / 32,
    flip_target=0, rotate_deg=2, scale=1.03, shift=0.01, colour=0.1, warp=0.04,
)  # fmt: skip
PRESETS = {
    "smoke": replace(SMALL, size=32, latent=16, code=8, encoder=4, decoder=4, mask=2, batch=2, steps=4, each=8),
    "laptop": replace(
        SMALL, size=64, latent=96, code=32, encoder=16, decoder=16, mask=4,
        batch=4, steps=3000, rate=1.3e-3, warmup_steps=50, decay_steps=3000, init="liae-start",
    ),
    "gpu": replace(
        SMALL, latent=192, code=96, encoder=32, decoder=32, mask=8,
        steps=15_000, warmup_steps=200, decay_steps=15_000, save_seconds=60,
    ),
    "paper": LIAESettings(save_seconds=300),
}  # fmt: skip
# With pretrain=True a preset starts from nothing and runs five times as long, as in the paper.
PRETRAINING = {
    name: replace(s, init="", flip=True, steps=5 * s.steps, decay_steps=5 * s.decay_steps, each=min(s.each, 20))
    for name, s in PRESETS.items()
}
PRETRAINING["smoke"] = replace(PRETRAINING["smoke"], people=4)


class LIAERecipe(LIAEPaper):
    settings: LIAESettings
    preview_columns = ("source", "reconstruction", "target", "reconstruction", "swap")

    def __init__(
        self, settings: LIAESettings, source: FaceSet, target: FaceSet, experts: Experts | None = None
    ) -> None:
        super().__init__(settings, source, target, experts or Experts(device=settings.device))
        self.inputs = {"source faces": fingerprint(source), "target faces": fingerprint(target)}
        if not settings.dfl_pretraining:
            self.warp = settings.warp
            self.network.inter_ab.requires_grad_(True)
        if settings.best:
            self.warp *= settings.best_warp_factor
            self.em_weight *= settings.best_em_factor
            with torch.no_grad():
                sample = source.faces(torch.linspace(0, len(source) - 1, 64).long(), settings.size)
                embeddings = self.experts.identity(sample.images)
            self.who = torch.nn.Buffer(embeddings.mean(0), persistent=False)
            self.near_enough = float(identity_loss(embeddings, self.who).quantile(0.9))

    def optimisers(self) -> dict[str, torch.optim.Optimizer]:
        s = self.settings
        if s.optimiser == "adam":
            return {"network": torch.optim.Adam(self.network.parameters(), s.rate, fused=True)}
        return {"network": Muon(self.network, s.rate)} if s.optimiser == "muon" else super().optimisers()

    def fresh_layers(self, start: Run) -> tuple[str, ...]:
        """A run of any condition will do. The gaze input's layer is kept only if both networks have it."""
        fresh = super().fresh_layers(start) if self.settings.fresh_inters else ()
        return fresh if self.network.hint and "hint.weight" in start.weights() else (*fresh, "hint")

    def stage(self) -> int | None:
        return 0 if self.experts.all_builtin else None

    def batch(self, step: int) -> Batch:
        s = self.settings
        return super().batch(step) | {"gain": (s.colour * torch.randn(s.batch, 2, 3, 1, 1)).exp()}

    def crops(self, batch: Batch) -> Faces:
        faces = super().crops(batch)
        return replace(faces, images=(faces.images * torch.cat(batch["gain"].unbind(1))).clamp(max=1))

    def prepare(self, batch: Batch) -> Batch:
        ready = super().prepare(batch)
        if self.settings.needs_experts and "gaze" not in ready:
            ready["gaze"] = self.fast(self.experts.gaze, ready["images"])
        return ready

    def reconstruct(self, batch: Batch) -> tuple[Tensor, Tensor]:
        batch["y_hat"], face_hat, batch["ab"] = self.fast(self.network, *batch["inputs"].chunk(2), batch.get("gaze"))
        return batch["y_hat"], face_hat

    def theta(self, gaze: Tensor, gaze_hat: Tensor) -> Tensor:
        return THETAS[self.settings.theta](gaze, gaze_hat)

    def losses(self, batch: Batch, optimiser: str) -> dict[str, Tensor]:
        s, losses = self.settings, super().losses(batch, optimiser)
        if s.best:
            losses |= self.swap_losses(*(batch[name].chunk(2)[1] for name in ("ab", "images", "face", "gaze")))
        if s.through_estimator:
            gaze_hat = self.fast(self.experts.gaze, batch["images"].lerp(batch["y_hat"], batch["scored"]))
            error = gaze_error(batch["gaze"], gaze_hat).mean()
            losses |= {"through_estimator": s.through_estimator * error, "gaze_error_deg": error.detach()}
        return losses

    def swap(self, ab: Tensor, target: Tensor, face: Tensor, trains_decoder: bool = False) -> Tensor:
        """The targets' latent AB decoded as the source, and laid on their faces."""
        decoder = self.network.image_decoder
        frozen = {} if trains_decoder else {name: w.detach() for name, w in decoder.named_parameters()}
        drawn = self.fast(functional_call, decoder, frozen, torch.cat([ab, ab], 1))
        # Match the target's colours, as blending will. If the gain were detached, the colours would drift for ever.
        gain = (target * face).sum((2, 3), keepdim=True) / (drawn * face + 1e-6).sum((2, 3), keepdim=True)
        return target.lerp(gain * drawn, face)

    def swap_losses(self, ab: Tensor, target: Tensor, face: Tensor, gaze: Tensor) -> dict[str, Tensor]:
        """The swap should look where the target does, and look like the source.

        These losses train the encoder and AB, but not the decoder. That learns from real pictures alone, so it
        cannot learn adversarial patterns that fool the loss networks.
        """
        s, swap = self.settings, self.swap(ab, target, face)
        # The loss stops at the distance of the source's own pictures. Any nearer, the swap would lose its expression.
        too_far = identity_loss(self.fast(self.experts.identity, swap), self.who) - self.near_enough
        return weighted(
            swap_gaze=(s.best_swap_gaze, lambda: gaze_error(gaze, self.fast(self.experts.gaze, swap))),
            swap_identity=(s.best_swap_identity, lambda: too_far.clamp(min=0)),
        )

    def preview(self) -> Tensor:
        """Three rows of: source, its reconstruction, target, its reconstruction, swap."""
        source, target = (
            faces.faces(torch.linspace(0, len(faces) - 1, 3).long(), self.settings.size).images.to(self.device)
            for faces in self.sets
        )
        gaze = self.experts.gaze(torch.cat([source, target]))
        images, masks, _ = self.fast(self.network, source, target, gaze)
        source_hat, target_hat = torch.cat([source, target]).lerp(images, masks).chunk(2)
        swap = target.lerp(*self.fast(self.network.swap, target, gaze[3:]))
        return torch.cat(list(torch.cat([source, source_hat, target, target_hat, swap], -1)), -2).cpu()


class LIAESwapper:
    """A trained run as a Swapper. It needs only the run's folder."""

    one_shot, any_device = False, True

    def __init__(self, run: str | Path | Run = "liae", experts: Experts | None = None) -> None:
        run, self.experts = Run.open(run, "liae"), experts or Experts()
        settings = LIAESettings.restore(run.settings)
        if settings.pretrain:
            raise UserError(f"{run.folder} is only a pretrained start. Train a pair with init={run.folder} first.")
        self.size, self.device = settings.size, devices.best_device()
        self.network = run.trained(settings.network(), self.device)

    def encode(self, source: Faces | None) -> None:
        if source is not None:
            raise UserError(
                "LIAE learns its pair in training, and takes no source picture. "
                "Leave the source out, or train a run on that person."
            )

    @torch.no_grad()
    def __call__(self, target: Faces, code: Tensor | None = None) -> tuple[Tensor, Tensor]:
        inputs = target.images.to(self.device)
        gaze = self.experts.gaze(inputs) if self.network.hint else None
        images, masks = devices.mixed(self.network.swap, inputs, gaze, device=self.device)
        return images.to(target.images), masks.to(target.images) * geometry.face_mask(target.landmarks, self.size)


def face_sets(
    settings: LIAESettings, source: Footage, target: Footage, experts: Experts, person: Paths = (), track: Tracks = ()
) -> tuple[FaceSet, FaceSet]:
    """The faces of the two sides. Pretraining needs only one set, and with no footage avatars stand in."""
    given = [side for side in (source, target) if side is not None]
    pair = settings.source_person, settings.target_person
    if given and settings.pretrain:
        sets = [open_people(footage, settings.size, experts, person, track) for footage in given]
    elif len(given) == 2:
        sets = open_pair(given[0], given[1], settings.size, experts, person, track)
    elif given:
        raise UserError("LIAE learns a pair: give both a source and a target, or neither to train on avatars.")
    elif max(pair) >= len(TEST_PEOPLE):
        raise UserError(f"source_person and target_person must be under {len(TEST_PEOPLE)}.")
    else:
        refuse_choice(person, track)
        sides = [TRAIN_PEOPLE[: settings.people]] if settings.pretrain else [[TEST_PEOPLE[place]] for place in pair]
        sets = [avatar_set(people, settings.each, settings.size) for people in sides]
    return sets[0], sets[-1]


def train(
    out: str | Path,
    source: Footage = None,
    target: Footage = None,
    preset: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    on_step: Callable[[Progress], None] | None = None,
    experts: Experts | None = None,
    person: Paths = (),
    track: Tracks = (),
    **overrides: Any,
) -> Run:
    """Train, resume or extend the run in `out`. Footage is a video, a picture, a folder or a face set.

    Where it shows several people, a picture of the `person` or a `track` number chooses, as `open_pair` describes.
    """
    changes = {"steps": steps, "seed": seed} | overrides
    pretrain = parse("pretrain", overrides.get("pretrain") or False, bool)
    settings = settings_for(out, "liae", PRETRAINING if pretrain else PRESETS, preset, changes)
    experts = experts or Experts(device=settings.device)
    sets = face_sets(settings, source, target, experts, person, track)
    given: list[Footage] = [side for side in (source, target) if side is not None] or [None]
    recipe = LIAERecipe(settings, *sets, experts)
    recipe.inputs = {"source faces": origin(sets[0], given[0]), "target faces": origin(sets[1], given[-1])}
    if settings.needs_experts:
        recipe.inputs["experts"] = experts.fingerprint
    return fit(recipe, out, on_step)
