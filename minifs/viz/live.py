"""Watch a training in a notebook: `train(..., on_step=Live())`."""

import io
import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure  # not pyplot, whose figures a notebook would show a second time

if TYPE_CHECKING:
    from minifs.training import Progress


class Live:
    """The curves of the log beside the recipe's preview. One picture is redrawn in place, every few seconds
    and at the last step, so a saved notebook holds only the final one. It uses no widgets."""

    def __init__(self, every_seconds: float = 8.0) -> None:
        self.every_seconds, self.drawn_at = every_seconds, -math.inf
        self.rows: list[dict[str, float]] = []
        self.run: object = None
        self.handle: Any = None

    def __call__(self, progress: "Progress") -> None:
        if progress.run is not self.run:  # a new training, or a resumed one whose curves begin in its log
            earlier = progress.run.log()[: progress.step - 1].to_dict("records") if progress.step > 1 else []
            self.run, self.rows, self.handle, self.drawn_at = progress.run, earlier, None, -math.inf
        self.rows.append(progress.row)
        last = progress.step == progress.recipe.settings.steps
        if last or time.monotonic() - self.drawn_at >= self.every_seconds:
            self.show(progress)

    def finished(self, progress: "Progress") -> None:
        """Show a run that has no step left to take, from its log."""
        self.run, self.rows, self.handle = progress.run, progress.run.log().to_dict("records"), None
        self.show(progress)

    def show(self, progress: "Progress") -> None:
        from IPython.display import Image, display

        progress.wait()
        preview = progress.preview()
        pixels = None if preview is None else preview.float().clamp(0, 1).permute(1, 2, 0).cpu().numpy()
        labels = progress.recipe.preview_rows, progress.recipe.preview_columns
        image = Image(draw(self.rows, pixels, *labels), format="jpeg")
        if self.handle is None:
            self.handle = display(image, display_id=True)
        else:
            self.handle.update(image)
        self.drawn_at = time.monotonic()


def draw(*contents: Any) -> bytes:
    """A `chart` as a JPEG."""
    chart(*contents).savefig(file := io.BytesIO(), format="jpeg", pil_kwargs={"quality": 90})
    return file.getvalue()


def chart(
    rows: list[dict[str, float]],
    preview: np.ndarray | None = None,
    down: Sequence[str] = (),
    across: Sequence[str] = (),
) -> Figure:
    """The log's curves, each averaged down to at most 150 points, and a picture (H, W, 3) with labels on its sides."""
    widths = [1] if preview is None else [1, 1.3]
    figure = Figure(figsize=(6 if preview is None else 10.5, 3.2), dpi=90, layout="constrained")
    curves, *others = figure.subplots(1, len(widths), squeeze=False, width_ratios=widths)[0]
    means = pd.DataFrame(rows).groupby(np.arange(len(rows)) * 150 // len(rows)).mean()
    columns = dict(means.items())
    steps, _ = columns.pop("step"), columns.pop("seconds")
    if len(columns) == 2:  # the sum of one loss is that loss
        del columns["loss"]
    for n, (name, values) in enumerate(columns.items()):  # there are ten colours
        curves.plot(steps, values, "-" if n < 10 else "--", label=name, marker="." if len(rows) < 20 else None)
    positive = not any((values <= 0).any() for values in columns.values())
    title = f"step {rows[-1]['step']:,.0f}, {rows[-1]['seconds']:,.0f} s"
    curves.set(xlabel="step", yscale="log" if positive else "linear", title=title)
    curves.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    if preview is not None:
        (axes,) = others
        axes.imshow(preview, extent=(0, len(across) or 1, len(down) or 1, 0), interpolation="lanczos")
        axes.set(aspect="auto", box_aspect=preview.shape[0] / preview.shape[1], frame_on=False)
        axes.set_xticks(np.arange(len(across)) + 0.5, across)
        axes.set_yticks(np.arange(len(down)) + 0.5, down, rotation=90, va="center")
        axes.tick_params(length=0, labelsize=8, labeltop=True, labelbottom=False)
    return figure
