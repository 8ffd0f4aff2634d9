"""From an export or a folder of answers to the papers' tables and figures."""

import csv
import json
import os
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from minifs import UserError
from minifs.files import user_path
from minifs.media.outputs import output_folder
from minifs.perception import analysis
from minifs.perception.answers import pool, read_answers
from minifs.perception.design import Codebook, read_codebook
from minifs.perception.qualtrics import decode, read_export
from minifs.viz import save_figure
from minifs.viz.comparisons import BLUE, CONTROL_COLOURS, PALE_BLUE

SIMULATED = "SIMULATED ANSWERS: evidence for nothing"
MEASURES = {"judged_fake": "judged to be a swap", "eyes_if_fake": "eyes ticked, when judged a swap"}


def _is_ours(path: Path) -> bool:
    return os.path.isdir(path) or path.suffix.lower() in (".json", ".zip") or path.stem.lower().endswith(".json")


def read_survey(path: str | Path) -> pd.DataFrame:
    """A row for each usable response in a Qualtrics export or a folder of answers, and a column for each question.

    Nothing that Qualtrics records about the person is kept. `.attrs["dropped"]` counts the responses left out.
    Of a folder, `.attrs["skipped"]` names the files that hold no answers.
    """
    if not _is_ours(path := user_path(path)):
        return read_export(path)
    viewers, left_out = read_answers(path)
    table = pd.json_normalize([answers.model_dump(exclude_none=True) for answers in viewers])
    table.attrs = left_out
    return table.rename(columns=lambda name: name.removeprefix("ratings."))


def read_ratings(path: str | Path, book: Codebook) -> pd.DataFrame:
    """A row for each viewer and stimulus, with its condition, its answers and its scores."""
    if _is_ours(path := user_path(path)):
        viewers, left_out = read_answers(path)
        ratings = pool(viewers, book)
    else:
        export = read_export(path)
        left_out = export.attrs | {"skipped": []}
        ratings = decode(export, book, path)
    if ratings.empty:
        counts = ", ".join(f"{count} {reason}" for reason, count in left_out["dropped"].items()) or "none"
        raise UserError(f"{path} holds no usable ratings. Responses left out: {counts}.")
    ratings = analysis.scored(ratings)
    ratings.attrs = left_out
    return ratings


def new_axes(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Axes for a figure of these ratings. If any is simulated, they say so."""

    ax = ax or plt.subplots(figsize=(5.5, 3.4), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    if "simulated" in table and table["simulated"].any():
        ax.set_title(SIMULATED, color="#b00020", fontsize=10, fontweight="bold")
    return ax


def plot_uncanniness(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The gaze paper's Fig. 2: the viewers' mean uncanniness, for real faces and for swaps."""
    ax = new_axes(table, ax)
    for (name, means), colour in zip(analysis.real_and_swap(table).items(), (BLUE, CONTROL_COLOURS[0]), strict=True):
        ax.hist(means, np.linspace(1, 7, 13).tolist(), color=colour, alpha=0.65, edgecolor="white", label=name)
    ax.set(xlabel="a viewer's mean uncanniness", ylabel="viewers")
    ax.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.legend(frameon=False)
    return ax


def plot_shares(table: pd.DataFrame, measure: str = "judged_fake", ax: Axes | None = None) -> Axes:
    """The gaze paper's Fig. 7: a share in each condition, with its 95% interval."""
    ax, rows = new_axes(table, ax), analysis.shares(table, measure)
    names = [f"{name}\n{count}/{of}" for name, count, of in zip(rows.index, rows["count"], rows["of"], strict=True)]
    reach = [rows["percent"] - rows["low"], rows["high"] - rows["percent"]]
    ax.bar(names, rows["percent"], 0.6, yerr=reach, capsize=4, color=PALE_BLUE, edgecolor=BLUE)
    ax.set(ylabel=f"{MEASURES.get(measure, measure)} (%)", ylim=(0, 100))
    return ax


def analyse(export: str | Path, codebook: str | Path, out: str | Path, overwrite: bool = False) -> dict[str, Any]:
    """Write every table and figure that the answers allow. Returns the counts, the tables and the files' names."""
    ratings = read_ratings(export, read_codebook(codebook))
    result: dict[str, Any] = {"viewers": ratings["viewer"].nunique(), "ratings": len(ratings)}
    result |= {name: ratings.attrs.pop(name) for name in ("dropped", "skipped")}
    result["ties"] = int((ratings["fake"] == 50).sum())
    result["simulated"] = simulated = bool(ratings["simulated"].any())
    tables = {"table1": analysis.table1(ratings), "table2": analysis.table2(ratings)}
    tables |= {"table3": analysis.table3(ratings), "opinions": analysis.opinions(ratings)}
    tables |= {measure: analysis.shares(ratings, measure) for measure in MEASURES}
    tables |= {f"tests_{measure}": analysis.compare(ratings, measure) for measure in [*MEASURES, "uncanniness"]}
    possible = [f"{name}.csv" for name in ["ratings", *tables]] + [f"{name}.png" for name in [*MEASURES, "uncanniness"]]
    tables = {name: table.reset_index().assign(simulated=simulated) for name, table in tables.items() if len(table)}
    with output_folder(out, [export, codebook], overwrite, names=possible) as draft:
        for name, table in (tables | {"ratings": ratings.dropna(axis=1, how="all")}).items():
            table.to_csv(draft / f"{name}.csv", index=False, quoting=csv.QUOTE_NONNUMERIC, encoding="utf-8-sig")
        figures: dict[str, Any] = {name: plot_shares(ratings, name).figure for name in MEASURES if name in tables}
        if len(analysis.real_and_swap(ratings)):
            figures["uncanniness"] = plot_uncanniness(ratings).figure
        for name, figure in figures.items():
            save_figure(figure, draft / f"{name}.png")
        result["files"] = sorted(file.name for file in draft.iterdir())
    return result | {name: json.loads(t.to_json(orient="records", double_precision=15)) for name, t in tables.items()}


def describe(result: dict[str, Any]) -> str:
    """The headlines of what `analyse` returns."""
    lines = [SIMULATED] * result["simulated"]
    counts = {name: result[name] for name in ("viewers", "ratings", "ties")}
    counts |= {f"left out as {reason}": count for reason, count in result["dropped"].items()}
    counts |= {"files skipped": len(result["skipped"])} if result["skipped"] else {}
    lines += [", ".join(f"{name}: {count}" for name, count in counts.items())]
    for measure, words in MEASURES.items():
        lines += [f"{row['condition']}: {words}: {row['count']} of {row['of']}" for row in result.get(measure, [])]
    means = [row for row in result.get("table3", []) if row["scale"] == "uncanniness"] + result.get("opinions", [])
    return "\n".join(lines + ["{condition}: mean {scale}: {mean:.2f}".format(**row) for row in means])
