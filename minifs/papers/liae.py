"""The gaze paper: DeepFaceLab's LIAE learns one pair of people, with losses on their eyes.

"Towards mitigating uncann(eye)ness in face swaps via gaze-centric loss terms". The network is in
`models/liae.py`, Eqs. 1-5 are in `losses/reconstruction.py`, and Eqs. 6 and 7 in `losses/gaze.py`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from minifs import UserError, geometry
from minifs.data.faceset import FaceSet
from minifs.data.jitter import grid_warp, random_jitter, random_nodes
from minifs.experts import Experts
from minifs.geometry import Faces
from minifs.losses.gaze import gaze_error, gaze_loss
from minifs.losses.reconstruction import eye_mouth_loss, reconstruction_loss
from minifs.models.liae import LIAE
from minifs.optimisers import AdaBelief
from minifs.runs import Run
from minifs.settings import Settings, between, one_of
from minifs.training import Batch, Recipe, seeded

# §4.3: what each condition adds to Eq. 4. "em" is Eq. 5, and "gaze" is Eq. 7.
CONDITIONS = {"dfl": (), "em": ("em",), "gaze": ("gaze",), "gaze-finetune": ("gaze",), "em-gaze": ("em", "gaze")}


@dataclass(frozen=True, kw_only=True)
class LIAEPaperSettings(Settings):
    """The paper's numbers, and DeepFaceLab's defaults where it gives none."""

    condition: str = one_of("gaze", CONDITIONS)
    pretrain: bool = False  # both sides show many people
    steps: int = between(20_000, 1)
    batch: int = between(8, 1, 65536)  # faces of each person
    rate: float = between(5e-5, 1e-12)
    # The crop's side, and the network's widths
    size: int = between(128, 32, 1024)
    latent: int = between(256, 1, 2048)
    code: int = between(512, 1, 2048)
    encoder: int = between(64, 1, 256)
    decoder: int = between(64, 1, 256)
    mask: int = between(22, 1, 256)
    # Augmentation. The input and the picture to be drawn share all but the warp.
    flip_target: float = between(0.4, 0, 1)  # the chance of mirroring a target. Sources keep their asymmetry,
    flip: bool = False  # unless half of both sides are mirrored, as in pretraining
    rotate_deg: float = between(10.0, 0, 180)
    scale: float = between(1.15, 1, 2)  # up to this factor, in or out
    shift: float = between(0.05, 0, 0.5)
    warp: float = between(0.09, 0, 0.5)  # how far a node of the grid moves, in cells
    # The losses
    em_weight: float = between(300.0, 0)  # Eq. 5
    alpha: float = between(3.0, 0)  # Eq. 7
    beta: float = between(30.0, 0)
    eye_margin: float = between(1 / 64, 0, 0.5)  # how far the masks of eyes and mouth are dilated, in crops

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size % 32:
            raise UserError(f"The setting size must be a multiple of 32, not {self.size}.")

    @property
    def terms(self) -> tuple[str, ...]:
        return () if self.pretrain and self.condition == "gaze-finetune" else CONDITIONS[self.condition]

    def network(self, **options: bool) -> LIAE:
        with seeded(self.seed):
            return LIAE(self.size, self.latent, self.code, self.encoder, self.decoder, self.mask, **options)


class LIAEPaper(Recipe):
    method = "liae"
    settings: LIAEPaperSettings
    network: LIAE

    def __init__(self, settings: LIAEPaperSettings, source: FaceSet, target: FaceSet, experts: Experts) -> None:
        super().__init__(settings)
        self.sets, self.experts, self.network = (source, target), experts, settings.network()
        self.warp, self.em_weight = settings.warp, settings.em_weight
        if settings.pretrain:  # DeepFaceLab pretrains with no warp, and with AB frozen
            self.warp = 0.0
            self.network.inter_ab.requires_grad_(False)

    def optimisers(self) -> dict[str, torch.optim.Optimizer]:
        return {"network": AdaBelief(self.network.parameters(), self.settings.rate)}

    def start_from(self, run: Run) -> None:
        run.load(self.network, without=self.fresh_layers(run))

    def fresh_layers(self, start: Run) -> tuple[str, ...]:
        """On leaving pretraining, both Inters start afresh. The encoder and the decoders are kept."""
        return ("inter",) if start.settings["pretrain"] and not self.settings.pretrain else ()

    def batch(self, step: int) -> Batch:
        """Each row holds the draws for one source and one target: (N, 2, ...)."""
        s, n = self.settings, self.settings.batch
        flips = torch.tensor([0.5, 0.5] if s.flip else [0, s.flip_target]).repeat(n)
        return {
            "index": torch.stack([torch.randint(len(faces), (n,)) for faces in self.sets], 1),
            "jitter": random_jitter(2 * n, s.rotate_deg, s.scale, s.shift, flips).unflatten(0, (n, 2)),
            "nodes": random_nodes(2 * n, self.warp).unflatten(0, (n, 2)),
        }

    def fetch(self, batch: Batch) -> Batch:
        source, target = (one.rows(index, self.device) for one, index in zip(self.sets, batch["index"].T, strict=True))
        return batch | {"source": source, "target": target}

    def crops(self, batch: Batch) -> Faces:
        """All the sources first, and then all the targets."""
        sides = zip(self.sets, (batch["source"], batch["target"]), batch["jitter"].unbind(1), strict=True)
        return Faces.cat([one.crop(rows, self.settings.size, jitter) for one, rows, jitter in sides])

    def prepare(self, batch: Batch) -> Batch:
        s, faces = self.settings, self.crops(batch)
        soft = geometry.face_mask(faces.landmarks, s.size, blur=1 / 32)  # 0.5 on the face's outline
        ready = {
            "images": faces.images,
            "inputs": grid_warp(faces.images, torch.cat(batch["nodes"].unbind(1))),
            "face": ((soft - 0.5) * s.size / 16 + 0.5).clamp(0, 1),  # M_face, with a sharp edge
            "scored": (2 * soft).clamp(max=1),  # all of the face, fading outside it
        }
        if "em" in s.terms:
            ready["eyes_mouth"] = geometry.eye_mouth_mask(faces.landmarks, s.size, s.eye_margin)
        if "gaze" in s.terms:
            ready["eyes"] = geometry.eye_mask(faces.landmarks, s.size, s.eye_margin)
            ready["gaze"] = self.fast(self.experts.gaze, faces.images)
        return ready

    def reconstruct(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Ŷ and its mask: each person's pictures, drawn from their warped copies."""
        return self.fast(self.network, *batch["inputs"].chunk(2))[:2]

    def theta(self, gaze: Tensor, gaze_hat: Tensor) -> Tensor:
        return gaze_error(gaze, gaze_hat)  # Eq. 6

    def losses(self, batch: Batch, optimiser: str) -> dict[str, Tensor]:
        s, y, scored = self.settings, batch["images"], batch["scored"]
        y_hat, face_hat = self.reconstruct(batch)
        losses = {"reconstruction": reconstruction_loss(y * scored, y_hat * scored, batch["face"], face_hat)}  # Eq. 4
        if "em" in s.terms:
            losses["eyes_mouth"] = eye_mouth_loss(y, y_hat, batch["eyes_mouth"], self.em_weight)  # Eq. 5
        if "gaze" in s.terms:
            with torch.no_grad():  # The decoder learns nothing outside the face, so the estimator sees Y there.
                gazes = batch["gaze"], self.fast(self.experts.gaze, y.lerp(y_hat, scored))
            losses["gaze"] = gaze_loss(y, y_hat, batch["eyes"], self.theta(*gazes), s.alpha, s.beta)  # Eq. 7
            losses["gaze_error_deg"] = gaze_error(*gazes)  # it has no gradient, so it is only logged
        return {name: values.mean() for name, values in losses.items()}
