"""The ablations, and the one table format that all of them give. `runner.py` runs them."""

import csv
import re
from pathlib import Path

import pandas as pd

from minifs import ASSETS, UserError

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
