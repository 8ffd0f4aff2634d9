"""From pictures to a table: the judges read each face, the metrics compare readings, and means get intervals."""

from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from minifs import geometry, metrics, stats
from minifs.experts import Experts
from minifs.faces.blend import blend_layers
from minifs.geometry import Faces, angle_between

# Each metric, and who grades it.
JUDGES = {
    "gaze_error_deg": "gaze-judge",
    "gaze_error_truth_deg": "gaze-judge against truth",
    "gaze_error_teacher_deg": "gaze teacher",
    "eye_in_head_error_deg": "gaze-judge",
    "eye_landmark_percent": "gaze-judge",
    "pose_error_deg": "face-judge",
    "expression_distance": "face-judge",
    "shape_distance_mm": "face-judge",
    "identity_to_source": "identity-judge",
    "identity_to_target": "identity-judge",
    "nearer_source": "identity-judge",
    "identity_retrieval": "identity-judge",
    "ssim_to_target": "pixels",
    "true_swap_psnr_db": "pixels",
    "true_swap_ssim": "pixels",
    "eyes_psnr_db": "pixels",
    "mouth_psnr_db": "pixels",
    "jitter_percent": "landmarks",
    "face_found": "landmarks",
}
RATES = ("nearer_source", "identity_retrieval", "face_found")
CONSTANT_GAZE, NO_SWAP, TRUE_SWAP, SWAP = "constant gaze", "no swap", "true swap", "swap"
CONTROLS = [NO_SWAP, CONSTANT_GAZE, TRUE_SWAP]


@dataclass(frozen=True)
class Seen:
    """All that the experts read from a batch of aligned crops."""

    images: Tensor
    gaze_deg: Tensor
    head_deg: Tensor
    pupils: Tensor
    teacher_gaze_deg: Tensor
    identity: Tensor
    face: dict[str, Tensor]

    @classmethod
    @torch.no_grad()
    def by(cls, experts: Experts, images: Tensor) -> "Seen":
        readings = experts.gaze(images), experts.identity_judge(images), experts.face_judge(images)
        return cls(images, *experts.judge(images), *readings)


def against_target(swap: Seen, target: Seen) -> dict[str, Tensor]:
    """What a swap should keep of its target."""
    return {
        "gaze_error_deg": angle_between(swap.gaze_deg, target.gaze_deg),
        "gaze_error_teacher_deg": angle_between(swap.teacher_gaze_deg, target.teacher_gaze_deg),
        "eye_in_head_error_deg": metrics.eye_in_head_error(
            swap.gaze_deg, swap.head_deg, target.gaze_deg, target.head_deg
        ),
        "eye_landmark_percent": metrics.eye_landmark_distance(swap.pupils, target.pupils),
        "pose_error_deg": angle_between(swap.face["head_deg"], target.face["head_deg"]),
        "expression_distance": metrics.expression_distance(swap.face["actions"], target.face["actions"]),
        "identity_to_target": metrics.identity_similarity(swap.identity, target.identity),
        "ssim_to_target": metrics.masked_ssim(swap.images, target.images, torch.ones_like(swap.images[:, :1])),
    }


def against_source(swap: Seen, source: Seen, target: Seen) -> dict[str, Tensor]:
    """What a swap should take from its source."""
    to_source = metrics.identity_similarity(swap.identity, source.identity)
    return {
        "identity_to_source": to_source,
        "nearer_source": to_source > metrics.identity_similarity(swap.identity, target.identity),
        "shape_distance_mm": metrics.shape_distance_mm(swap.face["shape"], source.face["shape"]),
    }


def blend_true_swap(true_swap: Faces, target: Faces, visible: Tensor) -> tuple[Tensor, Tensor]:
    """The true swap, coloured and blended into its target as any swap is, and the mask that it is scored in."""
    own, other = (geometry.face_mask(faces.landmarks, visible.shape[-1]) for faces in (true_swap, target))
    images, masks = blend_layers(true_swap.images, own * other, target)
    return target.images.lerp(images, masks), (masks > 0.5) * visible


def against_true_swap(swap: Tensor, reference: Tensor, masks: Tensor, landmarks: Tensor) -> dict[str, Tensor]:
    size = swap.shape[-1]
    mouth = geometry.soft_hull(landmarks[:, geometry.LIPS], size, 1 / 32, 1 / 64)
    return {
        "true_swap_psnr_db": metrics.psnr_db(swap, reference, masks),
        "true_swap_ssim": metrics.masked_ssim(swap, reference, masks),
        "eyes_psnr_db": metrics.psnr_db(swap, reference, geometry.eye_mask(landmarks, size)),
        "mouth_psnr_db": metrics.psnr_db(swap, reference, mouth),
    }


def as_table(columns: dict[str, Tensor], **labels: object) -> pd.DataFrame:
    """A row for each face."""
    return pd.DataFrame(labels | {name: values.double().numpy() for name, values in columns.items()})


def summarise(faces: pd.DataFrame) -> pd.DataFrame:
    """A row for each condition and metric: judge, value, its 95% interval from `low` to `high`, and `n`.

    Faces of one pair are not independent, so with several pairs the interval is over the pairs' means.
    """
    rows = []
    for condition, group in faces.groupby("condition", sort=False):
        units = group[[name for name in JUDGES if name in group]]
        if group["pair"].nunique() > 1:
            units = units.groupby(group["pair"]).mean()
        for metric, column in units.items():
            if len(values := column.dropna()):
                hits = metric in RATES and values.isin([0, 1]).all()
                mean, low, high = (stats.rate_interval if hits else stats.mean_interval)(values.to_numpy())
                rows.append((condition, JUDGES[str(metric)], metric, mean, low, high, len(values)))
    return pd.DataFrame(rows, columns=["condition", "judge", "metric", "value", "low", "high", "n"])


def distribution_rows(features: dict[str, Tensor], experts: Experts) -> pd.DataFrame:
    """FID and KID of each condition against the unswapped targets, named by their feature network."""
    network, real = experts.names["distribution"], features[NO_SWAP]
    rows = [
        (condition, network, f"{distance.__name__}_{network}", distance(fake, real), len(fake))
        for condition, fake in features.items()
        for distance in (metrics.fid, metrics.kid)
        if min(len(fake), len(real)) > 1
    ]
    return pd.DataFrame(rows, columns=["condition", "judge", "metric", "value", "n"])


def wide(summary: pd.DataFrame, names: list[str] | None = None) -> pd.DataFrame:
    """A summary for reading: a row for each metric and a column for each condition, as "value [low, high]"."""

    def cell(row: pd.Series) -> str:
        digits = 1 if abs(row["value"]) >= 10 else 2
        interval = "" if pd.isna(row["low"]) else f" [{row['low']:.{digits}f}, {row['high']:.{digits}f}]"
        return f"{row['value']:.{digits}f}{interval}"

    table = summary.assign(text=summary.apply(cell, axis=1)).pivot(index="metric", columns="condition", values="text")
    return table.reindex(index=names or summary["metric"].unique(), columns=summary["condition"].unique()).fillna("")
