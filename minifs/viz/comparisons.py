"""Compare conditions, from a study's table of one judge and one metric. Each figure gives back its axes."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes

from minifs.stats import by_condition, summarise

BLUE, PALE_BLUE, GREY = "#0b5394", "#d6e6f5", "#555555"
CONTROL_COLOURS = ("#d55e00", "#009e73", "#cc79a7", "#e69f00")  # colour-blind readers can tell these apart
CONTROL_DASHES = ("--", ":", "-.")


def connected_boxes(
    table: pd.DataFrame,
    *,
    order: Sequence[str] | None = None,
    controls: Mapping[str, float] | None = None,
    unit: str = "pair",
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The gaze paper's Fig. 6: a box for each condition, and a thin line through each pair's values.

    The boxes hide that a hard pair is hard in every condition; the lines show it. `controls` are levels to
    draw across the plot, by name.
    """
    wide = by_condition(table, unit, order)
    ax = ax or plt.subplots(figsize=(2.5 + 0.95 * wide.shape[1], 3.6), layout="constrained")[1]
    places = range(wide.shape[1])
    ax.boxplot(
        [wide[condition].dropna() for condition in wide],
        positions=places,
        widths=0.5,
        showfliers=False,  # every value is drawn below
        patch_artist=True,
        boxprops={"facecolor": PALE_BLUE, "edgecolor": BLUE},
        medianprops={"color": BLUE, "linewidth": 2},
        whiskerprops={"color": BLUE},
        capprops={"color": BLUE},
    )
    for name, values in wide.iterrows():
        ax.plot(places, values, "o-", color=GREY, alpha=0.55, lw=0.6, ms=2.5, zorder=3, gid=str(name))
    ax.set_xticks(places, wide.columns, rotation=20, ha="right", rotation_mode="anchor")
    ax.set_ylabel(_label(table, label))
    _finish(ax, "y", controls)
    return ax


def dot_plot(
    table: pd.DataFrame,
    *,
    order: Sequence[str] | None = None,
    controls: Mapping[str, float] | None = None,
    unit: str = "pair",
    label: str | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Each condition's mean over pairs or seeds, with its interval. A single value is a hollow dot."""
    summary = summarise(table, unit, order, level)
    ax = ax or plt.subplots(figsize=(6.5, 1.1 + 0.35 * len(summary)), layout="constrained")[1]
    places = range(len(summary))
    ax.hlines(places, summary["low"], summary["high"], color=BLUE, linewidth=1.6)
    fills = [BLUE if count > 1 else "white" for count in summary["count"]]
    ax.scatter(summary["mean"], places, facecolors=fills, edgecolors=BLUE, zorder=3)
    ax.set_yticks(places, [f"{name} (n = {count})" for name, count in summary["count"].items()])
    ax.set_ylim(len(summary) - 0.5, -0.5)  # the first condition on top
    ax.set_xlabel(f"{_label(table, label)}\nmean over {unit}s, with {100 * level:g}% interval")
    _finish(ax, "x", controls)
    return ax


def _label(table: pd.DataFrame, label: str | None) -> str:
    if label is not None:
        return label
    metrics = table["metric"].unique() if "metric" in table else []
    return str(metrics[0]) if len(metrics) == 1 else "value"


def _finish(ax: Axes, axis: str, controls: Mapping[str, float] | None) -> None:
    """Rule the axis of values, "x" or "y", and mark the controls on it."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    (ax.xaxis if axis == "x" else ax.yaxis).grid(color="0.92")
    if controls:
        rule = ax.axvline if axis == "x" else ax.axhline
        styles = zip(controls.items(), cycle(CONTROL_COLOURS), cycle(CONTROL_DASHES), strict=False)
        lines = [rule(value, color=c, linestyle=d, lw=1.3, label=name) for (name, value), c, d in styles]
        ax.autoscale(axis="x" if axis == "x" else "y")
        ax.legend(handles=lines, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
