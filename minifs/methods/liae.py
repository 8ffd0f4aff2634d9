"""The gaze paper's method: DeepFaceLab's LIAE learns one pair of people, with losses on their eyes."""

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
from minifs.data.footage import Footage, fingerprint, open_faces
from minifs.data.jitter import grid_warp, random_jitter, random_nodes
from minifs.experts import Experts
from minifs.geometry import Faces
from minifs.losses.gaze import gaze_error, gaze_loss, literal_gaze_error
from minifs.losses.ghost import identity_loss
from minifs.losses.reconstruction import eye_mouth_loss, reconstruction_loss
from minifs.models.liae import LIAE
from minifs.optimisers import AdaBelief, Muon
from minifs.runs import Run
from minifs.settings import Settings, between, one_of, parse
from minifs.training import Batch, Progress, Recipe, fit, seeded

# What each condition adds to the reconstruction loss. `gaze-finetune` pretrains as `dfl`, and `best` as `em`.
CONDITIONS = {
    "dfl": (),
    "em": ("em",),
    "gaze": ("gaze",),
    "gaze-finetune": ("gaze",),
    "em-gaze": ("em", "gaze"),
    "best": ("em", "told", "swap"),  # ours: the decoder is told the gaze, and the swap itself has losses
}
# `best` doubles Eq. 5, and halves the warp, since a recogniser now sees to it that the swap is the source.
BEST_EM, BEST_WARP, SWAP_GAZE, SWAP_IDENTITY = 2.0, 0.5, 0.05, 0.3
# Eq. 7's θ, from the two gazes. The first is the paper's meaning, and the rest are controls.
THETAS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "degrees": gaze_error,
    "radians": lambda a, b: gaze_error(a, b).deg2rad(),
    "literal": literal_gaze_error,
    "constant": lambda a, b: torch.full_like(a[:, 0], 5.0),
}


@dataclass(frozen=True, kw_only=True)
class LIAESettings(Settings):
    """`batch` counts the faces of each person."""

    condition: str = one_of("best", CONDITIONS)
    optimiser: str = one_of("muon", ["muon", "adam", "adabelief"])
    # The network
    size: int = between(64, 32, 1024)
    latent: int = between(96, 1, 2048)
    code: int = between(32, 1, 2048)
    encoder: int = between(16, 1, 256)
    decoder: int = between(16, 1, 256)
    mask: int = between(4, 1, 256)
    # Augmentation. The input and the picture to be drawn share all but the warp. Crops are aligned in use, so
    # a small network is wasted on DeepFaceLab's wide turns and shifts: they leave its faces blurred.
    flip: bool = False
    rotate_deg: float = between(2.0, 0, 180)
    scale: float = between(1.03, 1, 2)  # up to this factor, in or out
    shift: float = between(0.01, 0, 0.5)
    colour: float = between(0.1, 0, 1)  # the spread of each channel's gain
    warp: float = between(0.04, 0, 0.5)  # how far a node of the grid moves, in cells
    # The losses
    em_weight: float = between(300.0, 0)
    alpha: float = between(3.0, 0)
    beta: float = between(30.0, 0)
    theta: str = one_of("degrees", THETAS)
    through_estimator: float = between(0.0, 0)  # a loss on θ itself, with gradients through the gaze network
    # Pretraining
    pretrain: bool = False  # both sides show many people
    dfl_pretraining: bool = False  # pretrain with no warp, and with AB frozen
    fresh_inters: bool = True  # on leaving pretraining, keep only the encoder and the decoders
    # The avatars that stand in for footage
    source_person: int = between(6, 0)  # places in TEST_PEOPLE
    target_person: int = between(36, 0)
    people: int = between(1000, 1)  # of TRAIN_PEOPLE, for pretraining
    each: int = between(1000, 1)  # pictures of each person

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size % 32:
            raise UserError(f"The setting size must be a multiple of 32, not {self.size}.")

    @property
    def terms(self) -> tuple[str, ...]:
        early = {"gaze-finetune": (), "best": ("em",)} if self.pretrain else {}
        return (CONDITIONS | early)[self.condition]

    @property
    def needs_experts(self) -> bool:
        return bool(set(self.terms) - {"em"}) or self.through_estimator > 0

    def network(self) -> LIAE:
        with seeded(self.seed):
            return LIAE(self.size, self.latent, self.code, self.encoder, self.decoder, self.mask, "told" in self.terms)


PRESETS = {
    "smoke": LIAESettings(size=32, latent=16, code=8, encoder=4, decoder=4, mask=2, batch=2, steps=4, each=8),
    "laptop": LIAESettings(batch=4, steps=3000, rate=1.3e-3, warmup_steps=50, decay_steps=3000, init="liae-start"),
    "gpu": LIAESettings(
        size=128, latent=192, code=96, encoder=32, decoder=32, mask=8,
        batch=8, steps=15_000, rate=1e-3, warmup_steps=200, decay_steps=15_000, save_seconds=60,
    ),
    "paper": LIAESettings(
        size=128, latent=256, code=512, encoder=64, decoder=64, mask=22,
        batch=8, steps=20_000, rate=5e-5, optimiser="adabelief", save_seconds=300, dfl_pretraining=True,
        flip=True, rotate_deg=10, scale=1.15, shift=0.05, colour=0, warp=0.09,
    ),
}  # fmt: skip
# With pretrain=True a preset starts from nothing and runs five times as long, as in the paper.
PRETRAINING = {
    name: replace(s, init="", flip=True, steps=5 * s.steps, decay_steps=5 * s.decay_steps, each=min(s.each, 20))
    for name, s in PRESETS.items()
}
PRETRAINING["smoke"] = replace(PRETRAINING["smoke"], people=4)


class LIAERecipe(Recipe):
    method = "liae"
    settings: LIAESettings
    network: LIAE

    def __init__(
        self, settings: LIAESettings, source: FaceSet, target: FaceSet, experts: Experts | None = None
    ) -> None:
        super().__init__(settings)
        self.sets, self.experts, self.network = (source, target), experts or Experts(), settings.network()
        self.inputs = {"source faces": fingerprint(source), "target faces": fingerprint(target)}
        self.warp, self.em_weight = settings.warp, settings.em_weight
        if "swap" in settings.terms:
            self.warp, self.em_weight = BEST_WARP * self.warp, BEST_EM * self.em_weight
            with torch.no_grad():
                sample = source.faces(torch.linspace(0, len(source) - 1, 64).long(), settings.size)
                vectors = self.experts.identity(sample.images)
            self.who = vectors.mean(0)
            self.near_enough = float(identity_loss(vectors, self.who).quantile(0.9))
        if settings.pretrain and settings.dfl_pretraining:
            self.warp = 0.0
            self.network.inter_ab.requires_grad_(False)

    def optimisers(self) -> dict[str, torch.optim.Optimizer]:
        if self.settings.optimiser == "adabelief":
            return {"network": AdaBelief(self.network.parameters(), self.settings.rate)}
        if self.settings.optimiser == "muon":
            return {"network": Muon(self.network, self.settings.rate)}
        return super().optimisers()

    def start_from(self, run: Run) -> None:
        """A run of any condition will do. If it lacks the hint, that starts fresh."""
        start = replace(self.settings, condition=run.settings["condition"], pretrain=run.settings["pretrain"]).network()
        run.load(start)
        fresh = self.settings.fresh_inters and run.settings["pretrain"] and not self.settings.pretrain
        kept = {name: value for name, value in start.state_dict().items() if not (fresh and name.startswith("inter"))}
        self.network.load_state_dict(kept, strict=False)

    def batch(self, step: int) -> Batch:
        """Each row holds the draws for one source and one target: (N, 2, ...)."""
        n, s = self.settings.batch, self.settings
        return {
            "index": torch.stack([torch.randint(len(faces), (n,)) for faces in self.sets], 1),
            "jitter": random_jitter(2 * n, s.rotate_deg, s.scale, s.shift, s.flip).unflatten(0, (n, 2)),
            "nodes": random_nodes(2 * n, self.warp).unflatten(0, (n, 2)),
            "gain": (s.colour * torch.randn(n, 2, 3, 1, 1)).exp(),
        }

    def prepare(self, batch: Batch) -> Batch:
        """The pictures and their masks, all the sources first and then all the targets."""
        size = self.settings.size
        sides = zip(self.sets, batch["index"].cpu().unbind(1), batch["jitter"].cpu().unbind(1), strict=True)
        faces = Faces.cat([faces.faces(index, size, jitter) for faces, index, jitter in sides]).to(self.device)
        nodes, gain = (torch.cat(batch[name].unbind(1)) for name in ("nodes", "gain"))
        soft = geometry.face_mask(faces.landmarks, size, blur=1 / 32)  # 0.5 on the face's outline
        images = (faces.images * gain).clamp(max=1)
        ready = {
            "images": images,
            "inputs": grid_warp(images, nodes),
            "face": ((soft - 0.5) * size / 16 + 0.5).clamp(0, 1),  # sharp again
            "scored": (2 * soft).clamp(max=1),  # all of the face, fading outside it
        }
        if "em" in self.settings.terms:
            ready["eyes_mouth"] = geometry.eye_mouth_mask(faces.landmarks, size)
        if "gaze" in self.settings.terms:
            ready["eyes"] = geometry.eye_mask(faces.landmarks, size)
        if self.settings.needs_experts:
            ready["gaze"] = self.fast(self.experts.gaze, images)
        return ready

    def losses(self, batch: Batch, optimiser: str) -> dict[str, Tensor]:
        settings, y, scored = self.settings, batch["images"], batch["scored"]
        y_hat, face_hat, ab = self.fast(self.network, *batch["inputs"].chunk(2), batch.get("gaze"))
        losses = {"reconstruction": reconstruction_loss(y * scored, y_hat * scored, batch["face"], face_hat)}
        if "em" in settings.terms:
            losses["eyes_mouth"] = eye_mouth_loss(y, y_hat, batch["eyes_mouth"], self.em_weight)
        if "swap" in settings.terms:
            losses |= self.swap_losses(*(x.chunk(2)[1] for x in (ab, y, batch["face"], batch["gaze"])))
        if "gaze" in settings.terms or settings.through_estimator:
            # The decoder never learns what lies outside the face, so the teacher sees the real picture there.
            with torch.set_grad_enabled(settings.through_estimator > 0):
                gaze, gaze_hat = batch["gaze"], self.fast(self.experts.gaze, y.lerp(y_hat, scored))
            error = gaze_error(gaze, gaze_hat)
            if "gaze" in settings.terms:
                theta = THETAS[settings.theta](gaze, gaze_hat)
                losses["gaze"] = gaze_loss(y, y_hat, batch["eyes"], theta, settings.alpha, settings.beta)
            if settings.through_estimator:
                losses["through_estimator"] = settings.through_estimator * error
            losses["gaze_error_deg"] = error.detach()
        return {name: values.mean() for name, values in losses.items()}

    def swap_losses(self, ab: Tensor, target: Tensor, face: Tensor, gaze: Tensor) -> dict[str, Tensor]:
        """The swap should look where the target does, and be the source.

        These losses may change the code, but not the decoder. It learns from real pictures alone, so the only
        way to please the teachers is to ask it for the right face: it cannot paint a pattern to fool them.
        """
        frozen = {name: weight.detach() for name, weight in self.network.image_decoder.named_parameters()}
        swap = self.fast(functional_call, self.network.image_decoder, frozen, torch.cat([ab, ab], 1))
        # In the target's colours, as blending will make it. Were the gain detached, the colours would drift for ever.
        gain = (target * face).sum((2, 3), keepdim=True) / (swap * face + 1e-6).sum((2, 3), keepdim=True)
        swap = target.lerp(gain * swap, face)
        # Pushed nearer the source's mean than their own pictures are, the swap would lose its expression.
        too_far = identity_loss(self.fast(self.experts.identity, swap), self.who.to(swap)) - self.near_enough
        return {
            "swap_gaze": SWAP_GAZE * gaze_error(gaze, self.fast(self.experts.gaze, swap)),
            "swap_identity": SWAP_IDENTITY * too_far.clamp(min=0),
        }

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

    one_shot = False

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
        return images.cpu(), masks.cpu() * geometry.face_mask(target.landmarks.cpu(), self.size)


def face_sets(settings: LIAESettings, source: Footage, target: Footage, experts: Experts) -> tuple[FaceSet, FaceSet]:
    """The faces of the two sides. Pretraining needs only one set, and with no footage avatars stand in."""
    if source is None and target is None:
        if settings.pretrain:
            crowd = avatar_set(TRAIN_PEOPLE[: settings.people], settings.each, settings.size)
            return crowd, crowd
        pair = settings.source_person, settings.target_person
        if max(pair) >= len(TEST_PEOPLE):
            raise UserError(f"source_person and target_person must be under {len(TEST_PEOPLE)}.")
        sets = [avatar_set([TEST_PEOPLE[place]], settings.each, settings.size) for place in pair]
    elif (source is None or target is None) and not settings.pretrain:
        raise UserError("LIAE learns a pair: give both a source and a target, or neither to train on avatars.")
    else:
        sets = [open_faces(footage, settings.size, experts) for footage in (source, target) if footage is not None]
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
    **overrides: Any,
) -> Run:
    """Train, resume or extend the run in `out`. Footage is a video, a picture, a folder or a face set."""
    changes = {"steps": steps, "seed": seed} | overrides
    pretrain = parse("pretrain", overrides.get("pretrain") or False, bool)
    settings = settings_for(out, "liae", PRETRAINING if pretrain else PRESETS, preset, changes)
    experts = experts or Experts()
    sets = face_sets(settings, source, target, experts)
    recipe = LIAERecipe(settings, *sets, experts)
    if source is None and target is None:  # avatars are cached under a hash of all that shapes them
        recipe.inputs = {"source faces": sets[0].folder.name, "target faces": sets[1].folder.name}
    else:
        given = [fingerprint(footage) for footage in (source, target) if footage is not None]
        recipe.inputs = {"source faces": given[0], "target faces": given[-1]}
    if settings.needs_experts:
        recipe.inputs["experts"] = experts.fingerprint
    return fit(recipe, out, on_step)
