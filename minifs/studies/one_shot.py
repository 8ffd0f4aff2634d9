"""What the studies of one-shot swappers share: three seeds, the fixed test pairs, and a figure of means."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from textwrap import fill
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from torch import Tensor

from minifs.data.avatars import RENDERER_VERSION
from minifs.evaluation import Trial, summarise, unseen_pairs
from minifs.evaluation.measure import CONTROLS, NO_SWAP, SWAP, TRUE_SWAP
from minifs.experts import Experts
from minifs.studies.labels import label
from minifs.studies.records import keep_strip
from minifs.studies.runner import Cell
from minifs.viz import save_figure
from minifs.viz.comparisons import dot_plot

SEEDS = (0, 1, 2)
SHOWN = ["identity_retrieval", "true_swap_psnr_db", "gaze_error_deg", "expression_distance"]


def pairs_for(preset: str) -> int:
    return 4 if preset == "smoke" else 100


def fingerprint(*others: object) -> str:
    """What every cell of a study depends on: the experts, the renderer, and any others that it names."""
    return "-".join(map(str, [Experts().fingerprint, RENDERER_VERSION, *others]))


def control_cells(settings: Mapping[str, Any], seeds: Sequence[int] = SEEDS) -> list[Cell]:
    return [Cell(name, seed, settings=settings) for name in CONTROLS for seed in seeds]


def training_rows(**values: float) -> pd.DataFrame:
    """Rows that describe a cell's training, such as its `steps`."""
    return pd.DataFrame({"judge": "training", "metric": list(values), "value": list(values.values())})


@lru_cache(len(SEEDS))
def unseen(count: int, size: int, batch: int = 0) -> Trial:
    """The fixed test pairs. Later batches are the pairs that follow them on the list."""
    return Trial.of(unseen_pairs(count * (batch + 1))[-count:], size=size)


def grade(trial: Trial, images: Tensor, folder: Path) -> pd.DataFrame:
    """The mean of every metric, and FID and KID against the targets. The cell keeps a strip of the images."""
    keep_strip(folder, images, trial.portraits.images if images is trial.target.images else None)
    distances = trial.distances({SWAP: images, NO_SWAP: trial.target.images})
    rows = pd.concat([summarise(trial.measure({SWAP: images})), distances[distances["condition"] == SWAP]])
    return rows[["judge", "metric", "value"]]


def figure(table: pd.DataFrame, conditions: Sequence[str] | None = None, metrics: Sequence[str] = SHOWN) -> Any:
    """A panel for each metric: each condition's mean over the seeds, between no swap and the true swap."""

    done = table[table["metric"].isin(metrics)]["condition"].unique()
    order = [name for name in conditions or done if name in done and name not in CONTROLS]
    shape = 2.0 + 2.2 * len(metrics), 1.3 + 0.27 * len(order)
    figure, axes = plt.subplots(1, len(metrics), figsize=shape, sharey=True, squeeze=False, layout="constrained")
    for ax, metric in zip(axes[0], metrics, strict=True) if order else ():
        rows = table[table["metric"] == metric]
        levels = rows[rows["condition"].isin([NO_SWAP, TRUE_SWAP])].groupby("condition")["value"].mean()
        if metric.startswith("true_swap"):  # the true swap's score against itself is far off the scale
            levels = levels.drop(TRUE_SWAP, errors="ignore")
        dot_plot(rows, order=order, controls=levels.to_dict(), unit="seed", ax=ax)
        ax.set_xlabel(fill(label(metric), 28), fontsize=9)
        if legend := ax.get_legend():
            legend.set_visible(False)
    handles = {line.get_label(): line for ax in axes[0] for line in ax.lines if line.get_label() in CONTROLS}
    title = "Means over seeds, with 95% intervals"
    figure.legend(handles=list(handles.values()), loc="outside upper center", ncols=2, frameon=False, title=title)
    return figure


def report(table: pd.DataFrame, out: Path, metrics: Sequence[str] = SHOWN) -> None:

    save_figure(figure(table, metrics=metrics), out / "means.png")
