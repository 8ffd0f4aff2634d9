"""Figures, from arrays and tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from minifs.media.images import write_image
from minifs.viz.clips import play

if TYPE_CHECKING:
    from torch import Tensor

__all__ = ["close_up", "play", "save_figure", "show"]


def show(rows: Mapping[str, "Tensor"], titles: Sequence[str] = (), inches: float = 1.35) -> Figure:
    """Labelled rows of pictures (N, 3 or 1, H, W). `figure.axes` runs row by row, in positions from 0 to 1."""

    columns, (height, width) = max(map(len, rows.values())), next(iter(rows.values())).shape[-2:]
    size = columns * inches + 0.3, len(rows) * inches * height / width + 0.1 + 0.25 * bool(len(titles))
    figure, grid = plt.subplots(len(rows), columns, figsize=size, squeeze=False, layout="compressed")
    figure.set_layout_engine("compressed", w_pad=0.01, h_pad=0.01, wspace=0.01, hspace=0.01)
    for axes, (label, images) in zip(grid, rows.items(), strict=True):
        for ax, image in zip(axes, images.detach().float().clamp(0, 1).cpu(), strict=False):
            ax.imshow(image.expand(3, -1, -1).permute(1, 2, 0).numpy(), extent=(0, 1, 1, 0), interpolation="lanczos")
        for ax in axes:
            ax.set(xticks=[], yticks=[], frame_on=False, xlim=(0, 1), ylim=(1, 0), aspect=height / width)
        axes[0].set_ylabel(label, fontsize=9)
        if height < width:  # a strip is too low for a label on its side
            axes[0].yaxis.label.set(rotation=0, ha="right", va="center")
    for ax, title in zip(grid[0], titles, strict=False):
        ax.set_title(title, fontsize=9)
    return figure


def close_up(images: "Tensor", part: str = "eyes") -> "Tensor":
    """The "eyes" or the "mouth" of aligned crops, as wide strips for `show`."""
    top, bottom, side = {"eyes": (0.22, 0.42, 0.2), "mouth": (0.6, 0.84, 0.25)}[part]
    size = images.shape[-1]
    return images[..., round(top * size) : round(bottom * size), round(side * size) : size - round(side * size)]


def save_figure(figure: Figure, path: str | Path) -> None:
    """Write a figure and close it. It is marked as synthetic, since it may show swaps."""
    figure.set_dpi(110)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    write_image(path, np.asarray(canvas.buffer_rgba())[..., :3])
    plt.close(figure)
