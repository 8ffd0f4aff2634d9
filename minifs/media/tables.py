"""Write a table that holds users' text, such as the names of their models."""

import csv
import re

import pandas as pd

# A spreadsheet runs text that starts with = + - or @, even after a space. An apostrophe keeps it text.
FORMULA = re.compile(r"[\s=+\-@']")


def to_csv(table: pd.DataFrame) -> bytes:
    """A table of results as a file in which nothing can be taken for a formula."""

    def guard(value: object) -> object:
        is_text = isinstance(value, str) or value == float("-inf")
        return f"'{value}" if is_text and FORMULA.match(str(value)) else value

    return table.map(guard).to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").encode()
