"""The ablations, and the one table format that all of them give. `runner.py` runs them."""

import csv
import re
from collections.abc import Collection
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

from minifs import ASSETS, UserError
from minifs.settings import check_name

# Each is a module with `study` and `report`.
STUDIES = ["gaze", "ghost", "pipeline", "amazingft", "forensics", "detector"]
RECORDED = ASSETS / "results"
COLUMNS = {"condition": str, "seed": int, "pair": str, "judge": str, "metric": str, "value": float}
COLUMNS |= {"command": str, "preset": str, "commit": str, "hardware": str, "seconds": float, "cell": str}

# A spreadsheet runs text that starts with = + - or @, even after a space. An apostrophe keeps it text.
FORMULA = re.compile(r"[\s=+\-@']")


def to_csv(table: pd.DataFrame) -> bytes:
    """A table of results as a file in which nothing can be taken for a formula."""

    def guard(value: object) -> object:
        is_text = isinstance(value, str) or value == float("-inf")
        return f"'{value}" if is_text and FORMULA.match(str(value)) else value

    return table.map(guard).to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").encode()


def read_results(path: str | Path) -> pd.DataFrame:
    """A study's CSV, as it was before `to_csv`. A pair called 007 or NA stays text."""
    try:
        text = pd.read_csv(path, dtype=str, keep_default_na=False)[list(COLUMNS)]
        text = text.map(lambda value: value.removeprefix("'"))
        return text.assign(value=text["value"].replace("", "nan")).astype(COLUMNS)
    except (OSError, ValueError, KeyError) as error:
        raise UserError(f"Cannot read {path} as the results of a study: {error}") from error


def recorded(name: str) -> pd.DataFrame:
    """The results of a study that ship with minifs."""
    known = sorted(path.stem for path in RECORDED.glob("*.csv"))
    if name not in known:
        raise UserError(f"There is no recorded study {name!r}. Recorded: {', '.join(known) or 'none'}.")
    return read_results(RECORDED / f"{name}.csv")


def ablate(
    name: str,
    out: str | Path,
    /,
    preset: str = "laptop",
    conditions: Collection[str] | None = None,
    pairs: Collection[str] | None = None,
    seeds: Collection[int] | None = None,
    workers: int | None = None,
    slurm: dict[str, Any] | None = None,
    changes: dict[str, Any] | None = None,
) -> pd.DataFrame:
    """Run or resume a study, or a slice of it with its controls. `changes` apply to every training alike."""
    from minifs.evaluation.measure import CONTROLS
    from minifs.studies import runner

    check_name("study", name, STUDIES)
    module, changes = import_module(f"minifs.studies.{name}"), changes or {}
    command = " ".join([f"minifs ablate {name} --preset {preset}", *(f"--set {k}={v}" for k, v in changes.items())])
    grid = module.study(preset, changes)
    for condition in conditions or []:
        grid.select(condition=[condition], pair=pairs)  # refuses a variant on a pair that it does not have
    controls = {cell.condition for cell in grid.cells} & set(CONTROLS)
    conditions = [*controls, *conditions] if conditions else None
    chosen = {"conditions": conditions, "pairs": pairs, "seeds": seeds, "workers": workers, "slurm": slurm}
    table = runner.run(grid, out, command=command, **chosen)  # type: ignore[arg-type]
    module.report(table, Path(out).expanduser())
    return table
