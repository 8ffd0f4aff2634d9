"""See gaze and its error: arrows on faces, a field of errors, and error over time."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import matplotlib.pyplot as plt
import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from minifs.geometry import angle_between, gaze_vector

TRUE, READ = "#21e6a1", "#ff5fa2"  # the gaze that should be there, and the gaze that a judge reads


def _shafts(pupils: Tensor, gaze_deg: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The start and the tip of each eye's arrow: the gaze, foreshortened as the picture would show it.

    An arrow starts clear of its own iris, and is left out if it would touch the other. A gaze at the camera has none.
    """
    apart = (pupils[0] - pupils[1]).norm()
    reach = 1.2 * apart * gaze_vector(gaze_deg)[:2] * torch.tensor([1, -1])
    if not reach.any():
        return []
    way, shafts = reach / reach.norm(), []
    for pupil, other in zip(pupils, pupils.flip(0), strict=True):
        start = pupil + 0.2 * apart * way
        nearest = start + way * ((other - start) * way).sum().clamp(0, float(reach.norm()))
        if (other - nearest).norm() > 0.15 * apart:  # an iris's radius is about 0.1
            shafts.append((start, start + reach))
    return shafts


def arrows(axes: Sequence[Axes], pupils: Tensor, gaze_deg: Tensor, colour: str = TRUE) -> None:
    """Draw each face's gaze (N, 2) beside its pupils (N, 2, 2), on axes from `show`."""
    style = {"arrowstyle": "-|>", "color": colour, "lw": 1.3, "shrinkA": 0, "shrinkB": 0, "mutation_scale": 7}
    for ax, both, gaze in zip(axes, pupils, gaze_deg, strict=False):
        for start, tip in _shafts(both, gaze):
            (x, y), (tip_x, tip_y) = start.tolist(), tip.clamp(0, 1).tolist()
            ax.annotate("", (tip_x, tip_y), (x, y), arrowprops=style).set_in_layout(False)


def draw_gaze(frame: np.ndarray, pupils: Tensor, gaze_deg: Tensor, colour: str = TRUE) -> np.ndarray:
    """A copy of a uint8 frame with arrows beside the pupils (2, 2), which are in its pixels."""
    frame, thickness = frame.copy(), max(round(float((pupils[0] - pupils[1]).norm()) / 40), 1)
    for shaft in _shafts(pupils, gaze_deg):
        ends = [(16 * (point - 0.5)).int().tolist() for point in shaft]
        cv2.arrowedLine(frame, ends[0], ends[1], tuple(bytes.fromhex(colour[1:])), thickness, cv2.LINE_AA, 4, 0.2)
    return frame


def error_field(true_deg: Tensor, read_deg: Tensor, ax: Axes) -> None:
    """An arrow from each true gaze to the gaze that was read. Eyes that move too little point inwards."""
    (pitch, yaw), (up, right) = true_deg.T, (read_deg - true_deg).T
    ax.scatter(yaw, pitch, s=6, color="0.4")
    ax.quiver(yaw, pitch, right, up, color="C3", angles="xy", scale_units="xy", scale=1, width=0.006)
    ax.set(xlabel="yaw (°)", ylabel="pitch (°)", aspect="equal")


def over_time(seconds: Tensor, gazes: Mapping[str, Tensor], shut: Tensor | None = None) -> Figure:
    """Yaw, pitch and error through a clip. The first gaze is the reference. Grey bands are shut eyes."""
    figure, (yaw, pitch, error) = plt.subplots(3, figsize=(8, 4.6), sharex=True, layout="constrained")
    times, reference = seconds.tolist(), next(iter(gazes.values()))
    for n, (name, gaze) in enumerate(gazes.items()):
        style: dict[str, Any] = {"color": f"C{n - 1}", "lw": 1.2} if n else {"color": "0.2", "lw": 2}
        yaw.plot(times, gaze[:, 1].tolist(), label=name, **style)
        pitch.plot(times, gaze[:, 0].tolist(), **style)
        if n:
            error.plot(times, angle_between(gaze, reference).tolist(), **style)
    for ax, label in ((yaw, "yaw (°)"), (pitch, "pitch (°)"), (error, "error (°)")):
        ax.set_ylabel(label)
        if shut is not None:
            ax.fill_between(times, 0, 1, shut.tolist(), color="0.88", step="mid", transform=ax.get_xaxis_transform())
    error.set(xlabel="seconds", ylim=(0, None))
    figure.legend(loc="outside upper center", ncols=len(gazes), frameon=False)
    return figure
