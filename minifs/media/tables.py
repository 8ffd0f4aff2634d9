"""Read a table as a spreadsheet saves it, and write one that holds users' text, such as their models' names."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pandas as pd

from minifs import UserError

Rows = Iterator[tuple[int, list[str]]]  # the cells of each row that is not blank, with its number in a spreadsheet

# A spreadsheet runs text that starts with = + - or @, even after a space. An apostrophe keeps it text.
FORMULA = re.compile(r"[\s=+\-@']")


def find_table(
    text: str, path: Path, is_header: Callable[[list[str]], bool], strict: bool = False
) -> tuple[list[str], Rows] | None:
    """A CSV's header and its later rows, whichever its delimiter. With `strict`, a stray quotation mark is an error."""

    def rows(delimiter: str, strict: bool) -> Rows:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)
        try:
            for row, cells in enumerate(reader, 1):
                if any(cells := [cell.strip() for cell in cells]):
                    yield row, cells
        except csv.Error as error:
            advice = "Is it cut short, or a quotation mark left open?"
            raise UserError(f"{path}, line {reader.line_num}: {error}. {advice}") from None

    for delimiter in ",;\t|":
        with suppress(UserError):  # the wrong delimiter can make one cell too long
            for top, (_, header) in enumerate(islice(rows(delimiter, False), 20), 1):  # a title may stand above it
                if is_header(header):
                    return header, islice(rows(delimiter, strict), top, None)
    return None


def to_csv(table: pd.DataFrame) -> bytes:
    """A table of results as a file in which nothing can be taken for a formula."""

    def guard(value: object) -> object:
        is_text = isinstance(value, str) or value == float("-inf")
        return f"'{value}" if is_text and FORMULA.match(str(value)) else value

    return table.map(guard).to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").encode()
