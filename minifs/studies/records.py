"""What ships of a study: its table, and for each cell a thinned learning curve and a strip of swaps.

results/NAME.csv            the rows of every recorded cell
results/NAME/curves.csv     condition, seed, pair, step, and the mean of each logged value since the row before
results/NAME/<cell>.webp    the cell's swaps of the first unseen pictures, side by side
"""

import re
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from minifs import UserError, studies
from minifs.files import user_path, write_file
from minifs.geometry import to_uint8
from minifs.media.images import write_image
from minifs.media.tables import to_csv
from minifs.runs import LOG, Run
from minifs.studies.runner import collect, read_header

STRIP, FACES, POINTS = "swaps.webp", 6, 30
CELL = ["condition", "seed", "pair"]


def keep_strip(folder: Path, images: Tensor) -> None:
    """Keep a cell's first swaps beside its `folder`."""
    write_image(folder.with_name(STRIP), to_uint8(torch.cat(list(images[:FACES]), -1)))


def thinned(log: pd.DataFrame) -> pd.DataFrame:
    """The log's means over `POINTS` equal spans, each under its last step."""
    spans = log.drop(columns="seconds").groupby((log["step"] - 1) * POINTS // len(log))
    return spans.mean().round(5).assign(step=spans["step"].max())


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
    table, curves = collect(folder), []
    for row in table.drop_duplicates("cell").to_dict("records"):
        cell = folder / "cells" / row["cell"]
        if (cell / STRIP).exists():
            write_file(extras / f"{cell.name}.webp", (cell / STRIP).read_bytes())
        if (cell / "work" / LOG).exists():
            curves.append(thinned(Run(cell / "work").log()).assign(**{key: row[key] for key in CELL}))
    if not whole and path.exists():
        table = pd.concat([_others(studies.recorded(name), table), table])
        if curves and (extras / "curves.csv").exists():
            earlier = pd.read_csv(extras / "curves.csv", dtype={"pair": str}).fillna({"pair": ""})
            curves.insert(0, _others(earlier, pd.concat(curves)))
    write_file(path, to_csv(table))
    if curves:
        write_file(extras / "curves.csv", to_csv(pd.concat(curves).set_index(CELL).reset_index()))
    for strip in set(extras.glob("*.webp")) - {extras / f"{cell}.webp" for cell in table["cell"]}:
        strip.unlink()
    return path


def _others(earlier: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    return earlier[~earlier.set_index(CELL).index.isin(new.set_index(CELL).index)]
