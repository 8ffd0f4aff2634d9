"""The gaze paper's method: DeepFaceLab's LIAE learns one pair of people, with losses on their eyes."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from minifs import UserError, devices, geometry
from minifs.data.avatars import TEST_PEOPLE, TRAIN_PEOPLE, avatar_set
from minifs.data.faceset import FaceSet
from minifs.data.footage import digest, footage_set
from minifs.experts import Experts
from minifs.geometry import Faces
from minifs.losses.gaze import gaze_error, gaze_loss, literal_gaze_error
from minifs.losses.reconstruction import eye_mouth_loss, reconstruction_loss
from minifs.media.files import list_media
from minifs.models.liae import LIAE
from minifs.optimisers import AdaBelief, Muon
from minifs.runs import Run, check_folder
from minifs.settings import Settings, between, change, choose, one_of
from minifs.training import Batch, Progress, Recipe, fit, seeded

# What each condition adds to the reconstruction loss. `gaze-finetune` is `dfl` while it pretrains.
CONDITIONS = {
    "dfl": (),
    "em": ("em",),
    "gaze": ("gaze",),
    "gaze-finetune": ("gaze",),
    "em-gaze": ("em", "gaze"),
    "best": ("em", "gaze"),
}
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
        return () if self.condition == "gaze-finetune" and self.pretrain else CONDITIONS[self.condition]

    @property
    def needs_gaze(self) -> bool:
        return "gaze" in self.terms or self.through_estimator > 0

    def network(self) -> LIAE:
        with seeded(self.seed):
            return LIAE(self.size, self.latent, self.code, self.encoder, self.decoder, self.mask)


PRESETS = {
    "smoke": LIAESettings(size=32, latent=16, code=8, encoder=4, decoder=4, mask=2, batch=2, steps=4, each=8),
    "laptop": LIAESettings(batch=4, steps=3000, rate=3e-3, warmup_steps=50, decay_steps=3000, init="liae-start"),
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


def uniform(*shape: int) -> Tensor:
    return 2 * torch.rand(shape) - 1


def random_jitter(count: int, settings: LIAESettings) -> Tensor:
    """Matrices (count, 2, 3) that flip, turn, scale and shift a crop."""
    scale, angle = settings.scale ** uniform(count), settings.rotate_deg * uniform(count)
    matrices = geometry.zoom(scale, angle, settings.shift * uniform(count, 2))
    flipped = geometry.compose(matrices, geometry.FLIP)
    return torch.where((torch.rand(count, 1, 1) < 0.5) & settings.flip, flipped, matrices)


def random_nodes(count: int, strength: float) -> Tensor:
    """Moves (count, 2, 9, 9) for a grid of 2, 4 or 8 cells a side, whose border stays still."""
    grids = [F.pad(torch.randn(count, 2, n - 1, n - 1) * strength / n, (1, 1, 1, 1)) for n in (2, 4, 8)]
    fine = torch.stack([F.interpolate(grid, 9, mode="bilinear", align_corners=True) for grid in grids])
    return fine[torch.randint(3, (count,)), torch.arange(count)]


def grid_warp(images: Tensor, nodes: Tensor) -> Tensor:
    """Bend the pictures. Made to undo this, the decoder must learn each face's shape, and not copy it."""
    size = images.shape[-1]
    moves = F.interpolate(nodes, size, mode="bilinear", align_corners=True).permute(0, 2, 3, 1)
    return geometry.sample(images, geometry.pixel_centres(size, size, images.device) + moves)


class LIAERecipe(Recipe):
    method = "liae"
    settings: LIAESettings
    network: LIAE

    def __init__(
        self, settings: LIAESettings, source: FaceSet, target: FaceSet, gaze: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        """`gaze` is the teacher, from images to (pitch, yaw) in degrees. Only the gaze losses need it."""
        super().__init__(settings)
        if settings.needs_gaze and gaze is None:
            raise UserError(f"The condition {settings.condition} needs a gaze estimator, such as Experts().gaze.")
        self.sets, self.gaze, self.network = (source, target), gaze, settings.network()
        self.inputs = {"source faces": fingerprint(source), "target faces": fingerprint(target)}
        self.warp = settings.warp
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
        run.load(self.network)
        if self.settings.fresh_inters and run.settings["pretrain"] and not self.settings.pretrain:
            fresh = self.settings.network()
            self.network.inter_ab.load_state_dict(fresh.inter_ab.state_dict())
            self.network.inter_b.load_state_dict(fresh.inter_b.state_dict())

    def batch(self, step: int) -> Batch:
        """Each row holds the draws for one source and one target: (N, 2, ...)."""
        n = self.settings.batch
        return {
            "index": torch.stack([torch.randint(len(faces), (n,)) for faces in self.sets], 1),
            "jitter": random_jitter(2 * n, self.settings).unflatten(0, (n, 2)),
            "nodes": random_nodes(2 * n, self.warp).unflatten(0, (n, 2)),
            "gain": (self.settings.colour * torch.randn(n, 2, 3, 1, 1)).exp(),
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
        return ready

    def losses(self, batch: Batch, optimiser: str) -> dict[str, Tensor]:
        settings, y, scored = self.settings, batch["images"], batch["scored"]
        y_hat, face_hat = self.fast(self.network, *batch["inputs"].chunk(2))
        losses = {"reconstruction": reconstruction_loss(y * scored, y_hat * scored, batch["face"], face_hat)}
        if "em" in settings.terms:
            losses["eyes_mouth"] = eye_mouth_loss(y, y_hat, batch["eyes_mouth"], settings.em_weight)
        if settings.needs_gaze and self.gaze:
            # The decoder never learns what lies outside the face, so the teacher sees the real picture there.
            with torch.set_grad_enabled(settings.through_estimator > 0):
                gaze, gaze_hat = self.fast(self.gaze, torch.cat([y, y.lerp(y_hat, scored)])).chunk(2)
            error = gaze_error(gaze.detach(), gaze_hat)
            if "gaze" in settings.terms:
                theta = THETAS[settings.theta](gaze, gaze_hat)
                losses["gaze"] = gaze_loss(y, y_hat, batch["eyes"], theta, settings.alpha, settings.beta)
            if settings.through_estimator:
                losses["through_estimator"] = settings.through_estimator * error
            losses["gaze_error_deg"] = error.detach()
        return {name: values.mean() for name, values in losses.items()}

    def preview(self) -> Tensor:
        """Three rows of: source, its reconstruction, target, its reconstruction, swap."""
        source, target = (
            faces.faces(torch.linspace(0, len(faces) - 1, 3).long(), self.settings.size).images.to(self.device)
            for faces in self.sets
        )
        images, masks = self.fast(self.network, source, target)
        source_hat, target_hat = torch.cat([source, target]).lerp(images, masks).chunk(2)
        swap = target.lerp(*self.fast(self.network.swap, target))
        return torch.cat(list(torch.cat([source, source_hat, target, target_hat, swap], -1)), -2).cpu()


class LIAESwapper:
    """A trained run as a Swapper. It needs only the run's folder."""

    one_shot = False

    def __init__(self, run: str | Path | Run = "liae", device: str = "auto") -> None:
        run = Run.open(run, "liae")
        settings = change(LIAESettings(), **run.settings)
        if settings.pretrain:
            raise UserError(f"{run.folder} is only a pretrained start. Train a pair with init={run.folder} first.")
        self.size, self.device, network = settings.size, devices.best_device(device), settings.network()
        run.load(network)
        self.network = devices.place(network, self.device).eval()

    def encode(self, source: Faces | None) -> None:
        if source is not None:
            raise UserError(
                "LIAE learns its pair in training, and takes no source picture. "
                "Leave the source out, or train a run on that person."
            )

    @torch.no_grad()
    def __call__(self, target: Faces, code: Tensor | None = None) -> tuple[Tensor, Tensor]:
        inputs, dtype = target.images.to(self.device), devices.fast_dtype(self.device)
        images, masks = devices.mixed(self.network.swap, inputs, device=self.device, dtype=dtype)
        return images.cpu(), masks.cpu()


Footage = str | Path | FaceSet | None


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


def fingerprint(footage: str | Path | FaceSet) -> str:
    """A hash of content, not of names. Footage counts by its bytes, which are the same on every machine; a
    face set by all its landmarks and the pixels of about 256 faces."""
    if not isinstance(footage, FaceSet) and not (Path(footage) / "faceset.json").exists():
        content = " ".join(filter(None, map(digest, list_media(Path(footage))))).encode()
    else:
        arrays = (footage if isinstance(footage, FaceSet) else FaceSet(footage)).arrays
        images = arrays["images"]
        content = arrays["landmarks"].tobytes() + images[:: len(images) // 256 + 1].tobytes()
    return hashlib.sha256(content).hexdigest()[:16]


def open_faces(footage: str | Path | FaceSet, size: int, experts: Experts) -> FaceSet:
    return footage if isinstance(footage, FaceSet) else footage_set(footage, size, experts)


def train(
    out: str | Path,
    source: Footage = None,
    target: Footage = None,
    preset: str = "laptop",
    steps: int | None = None,
    seed: int = 0,
    on_step: Callable[[Progress], None] | None = None,
    experts: Experts | None = None,
    **overrides: Any,
) -> Run:
    """Train, resume or extend the run in `out`. Footage is a video, a picture, a folder or a face set."""
    changes = {"steps": steps, "seed": seed} | overrides
    pretrain = choose(PRESETS, preset, **changes).pretrain
    settings = choose(PRETRAINING if pretrain else PRESETS, preset, **changes)
    if not check_folder(Path(out).expanduser(), "liae", settings) and settings.init:
        Run.open(settings.init, "liae")  # both may refuse, and should before the slow search for faces
    experts = experts or Experts()
    sets = face_sets(settings, source, target, experts)
    recipe = LIAERecipe(settings, *sets, gaze=experts.gaze)
    if source is None and target is None:  # avatars are cached under a hash of all that shapes them
        recipe.inputs = {"source faces": sets[0].folder.name, "target faces": sets[1].folder.name}
    else:
        given = [fingerprint(footage) for footage in (source, target) if footage is not None]
        recipe.inputs = {"source faces": given[0], "target faces": given[-1]}
    if settings.needs_gaze:
        recipe.inputs["experts"] = experts.fingerprint
    return fit(recipe, out, on_step)
