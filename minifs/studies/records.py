"""What ships of a study: its table, each cell's thinned learning curve, and a strip of swaps for each condition.

results/NAME.csv            the rows of every recorded cell
results/NAME/curves.csv     condition, seed, pair, step, and the mean of each logged value since the row before
results/NAME/<cell>.webp    the cell's swaps of the first unseen pictures, side by side

The readers and the figures take the name of a recorded study, or the `Path` of a study's folder.
"""

import re
from collections.abc import Sequence
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from minifs import UserError, studies, viz
from minifs.evaluation.measure import CONSTANT_GAZE, NO_SWAP, TRUE_SWAP
from minifs.files import user_path, write_file
from minifs.geometry import to_uint8
from minifs.media.images import read_image, write_image
from minifs.media.tables import to_csv
from minifs.runs import LOG, Run
from minifs.settings import check_name
from minifs.studies.runner import collect, read_header
from minifs.training import strip

STRIP, CURVES, FACES, POINTS = "swaps.webp", "curves.csv", 6, 30
CELL = ["condition", "seed", "pair"]


def keep_strip(folder: Path, images: Tensor, sources: Tensor | None = None) -> None:
    """Keep a cell's first swaps beside its `folder`. The cell "no swap" keeps the sources above its targets."""
    rows = [images] if sources is None else [sources.expand_as(images), images]
    write_image(folder.with_name(STRIP), to_uint8(strip(*(row[:FACES] for row in rows))))


def thinned(log: pd.DataFrame) -> pd.DataFrame:
    """The log's means over `POINTS` equal spans, to four figures, each under its last step."""
    spans = log.drop(columns="seconds").groupby((log["step"] - 1) * POINTS // len(log))
    return spans.mean().map(lambda value: float(f"{value:.4g}")).assign(step=spans["step"].max())


def curves(study: str | Path) -> pd.DataFrame:
    """The thinned log of every cell that trained. It has no rows if there is none."""
    found = []
    if isinstance(study, Path):
        for row in collect(study).drop_duplicates("cell").to_dict("records"):
            if ((work := study / "cells" / row["cell"] / "work") / LOG).exists() and Run(work).step:
                found.append(thinned(Run(work).log()).assign(**{key: row[key] for key in CELL}))
    elif len(studies.recorded(study)) and (path := studies.RECORDED / study / CURVES).exists():
        found.append(pd.read_csv(path, dtype={"condition": str, "pair": str}).fillna({"pair": ""}))
    return pd.concat(found).set_index(CELL).reset_index() if found else pd.DataFrame(columns=[*CELL, "step"])


def strip_files(study: str | Path) -> dict[str, Path]:
    """One cell's strip for each condition. All are of the pair, and if possible the seed, that most conditions have."""
    own = isinstance(study, Path)
    cells = (collect(Path(study)) if own else studies.recorded(str(study))).drop_duplicates("cell")
    files = [Path(study, "cells", c, STRIP) if own else studies.RECORDED / study / f"{c}.webp" for c in cells["cell"]]
    cells = cells.assign(file=files).loc[[file.exists() for file in files]]
    cells["shared"] = -cells.groupby(["seed", "pair"])["cell"].transform("size")
    best = cells.sort_values(["shared", "seed", "pair"])
    best = best[best["pair"].isin(best["pair"][:1])].drop_duplicates("condition").sort_index()
    return dict(zip(best["condition"], best["file"], strict=True))


def strips(study: str | Path) -> dict[str, Tensor]:
    """Pictures (N, 3, S, S) of the same unseen pairs: "source", "target", and each condition's swaps."""
    rows = {}
    for condition, file in strip_files(study).items():
        picture = torch.tensor(read_image(file)).permute(2, 0, 1) / 255
        names = ["source", "target"] if condition == NO_SWAP else [condition]
        for name, row in zip(names, picture.chunk(len(names), 1), strict=True):
            rows[name] = torch.stack(row.split(row.shape[1], 2))
    return rows


def show_strips(study: str | Path, conditions: Sequence[str] | None = None, part: str = "") -> Figure:
    """A column for each condition, between the inputs and the true swap. A `part`, "eyes" or "mouth", zooms in."""
    rows = strips(study)
    if not rows:
        raise UserError(f"The study {study} has kept no strips of swaps.")
    middle = [name for name in conditions or rows if name != TRUE_SWAP and (conditions or name != CONSTANT_GAZE)]
    names = [name for name in dict.fromkeys(["source", "target", *middle, TRUE_SWAP]) if name in rows]
    faces = torch.stack([viz.close_up(rows[name], part) if part else rows[name] for name in names], 1)
    titles = [name if len(name) < 14 else re.sub(r"(.{4,}?[-_])", "\\1\n", name, count=1) for name in names]
    return viz.show({str(n + 1): row for n, row in enumerate(faces)}, titles, inches=1.1)


def plot_curves(study: str | Path, conditions: Sequence[str] | None = None, values: Sequence[str] = ()) -> Figure:
    """A panel for each logged value, or for those in `values`: each condition's mean over its seeds and pairs."""
    table = curves(study)
    table = table[table["condition"].isin(conditions or table["condition"])].dropna(axis=1, how="all")
    if table.empty:
        raise UserError(f"The study {study} has kept no learning curves" + (" of these." if conditions else "."))
    logged = list(table.columns.drop([*CELL, "step"]))
    for value in values:
        check_name("logged value", value, logged)
    across = min(len(values := values or logged), 4)
    down = -(-len(values) // across)
    figure = plt.figure(figsize=(2.0 + 2.6 * across, max(2.3 * down, 3.2)), layout="constrained")
    for n, value in enumerate(values):
        ax = figure.add_subplot(down, across, n + 1, title=value, xlabel="step")
        for k, (name, rows) in enumerate(table.groupby("condition", sort=False)):
            ax.plot(rows.groupby("step")[value].mean(), "-" if k < 10 else "--", color=f"C{k}", lw=1.2, label=name)
    figure.legend(handles=list(figure.axes[0].lines), loc="outside right upper", frameon=False, fontsize="small")
    return figure


def draw(folder: Path) -> None:
    """Write a study's strips and curves as figures, if it has any."""
    if strip_files(folder):
        viz.save_figure(show_strips(folder), folder / "swaps.png")
    if len(curves(folder)):
        viz.save_figure(plot_curves(folder), folder / "curves.png")


def record(name: str, folder: str | Path, *, whole: bool = True) -> Path:
    """Ship the study in `folder` as `recorded(name)`, in place of what was recorded.

    With whole=False its finished cells are added instead, and replace only their namesakes. So a long study can be
    recorded slice by slice.
    """
    folder, path, extras = user_path(folder), studies.RECORDED / f"{name}.csv", studies.RECORDED / name
    if not re.fullmatch(r"[\w-]+", name):
        raise UserError(f"A recorded study's name takes letters, digits, - and _, not {name!r}.")
    if whole and (missing := [result.parent.name for result in read_header(folder)[2] if not result.exists()]):
        raise UserError(f"{folder} has {len(missing)} unfinished cells, such as {missing[0]}. Run it again.")
    table, logs = collect(folder), curves(folder)
    for cell in table["cell"].unique():
        if (file := folder / "cells" / cell / STRIP).exists():
            write_file(extras / f"{cell}.webp", file.read_bytes())
    if not whole and path.exists():
        logs = pd.concat([_others(curves(name), table), logs])
        table = pd.concat([_others(studies.recorded(name), table), table])
    write_file(path, to_csv(table))
    if len(logs):
        write_file(extras / CURVES, to_csv(logs))
    for file in set(extras.glob("*")) - {*strip_files(name).values(), *([extras / CURVES] if len(logs) else [])}:
        file.unlink()
    return path


def _others(earlier: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    return earlier[~earlier.set_index(CELL).index.isin(new.set_index(CELL).index)]
