"""From pictures to a table: networks read each face, the metrics compare readings, and means get intervals."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from minifs import geometry, metrics, stats
from minifs.experts import Experts
from minifs.faces.blend import blend_layers
from minifs.geometry import Faces, angle_between

# Each metric, and what measures it. A "judge" is an evaluation network, and a "teacher" a loss network.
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


class TrueSwap(NamedTuple):
    """The right answer, coloured and blended into its target as any swap is."""

    images: Tensor
    masks: Tensor  # where a swap is compared with it
    landmarks: Tensor  # the target's

    @classmethod
    def blend(cls, faces: Faces, target: Faces, visible: Tensor) -> "TrueSwap":
        own, other = (geometry.face_mask(side.landmarks, visible.shape[-1]) for side in (faces, target))
        images, masks = blend_layers(faces.images, own * other, target)
        return cls(target.images.lerp(images, masks), (masks > 0.5) * visible, target.landmarks)

    def compare(self, images: Tensor) -> dict[str, Tensor]:
        """How close the swaps' pixels come to it."""
        size = images.shape[-1]
        mouth = geometry.soft_hull(self.landmarks[:, geometry.LIPS], size, 1 / 32, 1 / 64)
        return {
            "true_swap_psnr_db": metrics.psnr_db(images, self.images, self.masks),
            "true_swap_ssim": metrics.masked_ssim(images, self.images, self.masks),
            "eyes_psnr_db": metrics.psnr_db(images, self.images, geometry.eye_mask(self.landmarks, size)),
            "mouth_psnr_db": metrics.psnr_db(images, self.images, mouth),
        }


def compare_readings(swap: Seen, target: Seen, source: Seen | None) -> dict[str, Tensor]:
    """What each swap has kept of its target and, if the source is known, what it has taken from the source."""
    to_target = metrics.identity_similarity(swap.identity, target.identity)
    columns = {
        "gaze_error_deg": angle_between(swap.gaze_deg, target.gaze_deg),
        "gaze_error_teacher_deg": angle_between(swap.teacher_gaze_deg, target.teacher_gaze_deg),
        "eye_in_head_error_deg": metrics.eye_in_head_error(
            swap.gaze_deg, swap.head_deg, target.gaze_deg, target.head_deg
        ),
        "eye_landmark_percent": metrics.eye_landmark_distance(swap.pupils, target.pupils),
        "pose_error_deg": angle_between(swap.face["head_deg"], target.face["head_deg"]),
        "expression_distance": metrics.expression_distance(swap.face["actions"], target.face["actions"]),
        "identity_to_target": to_target,
        "ssim_to_target": metrics.masked_ssim(swap.images, target.images, torch.ones_like(swap.images[:, :1])),
    }
    if source:
        columns["identity_to_source"] = metrics.identity_similarity(swap.identity, source.identity)
        columns["nearer_source"] = columns["identity_to_source"] > to_target
        columns["shape_distance_mm"] = metrics.shape_distance_mm(swap.face["shape"], source.face["shape"])
    return columns


def as_table(columns: dict[str, Tensor], **labels: object) -> pd.DataFrame:
    """A row for each face."""
    return pd.DataFrame(labels | {name: values.double().numpy() for name, values in columns.items()})


def summarise(faces: pd.DataFrame, rates: Collection[str] = RATES) -> pd.DataFrame:
    """A row for each condition and metric: judge, value, its 95% interval from `low` to `high`, and `n`.

    Faces of one pair are not independent, so with several pairs the interval is over the pairs' means.
    It takes a row for each face, as `Trial.measure` gives. `stats.summarise` takes one metric of a study's results.
    """
    rows = []
    for condition, group in faces.groupby("condition", sort=False):
        units = group[[name for name in JUDGES if name in group]]
        if group["pair"].nunique() > 1:
            units = units.groupby(group["pair"]).mean()
        for metric, column in units.items():
            if len(values := column.dropna()):
                hits = metric in rates and values.isin([0, 1]).all()
                mean, low, high = (stats.rate_interval if hits else stats.mean_interval)(values.to_numpy())
                rows.append((condition, JUDGES[str(metric)], metric, mean, low, high, len(values)))
    return pd.DataFrame(rows, columns=["condition", "judge", "metric", "value", "low", "high", "n"])


def difference(faces: pd.DataFrame, condition: str, baseline: str) -> pd.DataFrame:
    """One condition minus another on the same faces, as `summarise` gives it. The intervals are paired t intervals."""
    ours, theirs = (faces[faces["condition"] == name].reset_index(drop=True) for name in (condition, baseline))
    names = [name for name in JUDGES if name in faces]
    changes = (ours[names] - theirs[names]).assign(condition=f"{condition} minus {baseline}", pair=ours["pair"])
    return summarise(changes, rates=())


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
