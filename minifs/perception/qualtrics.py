"""Qualtrics exports, current and legacy: first as they stand, then through a codebook."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd

from minifs import UserError
from minifs.media.tables import find_table
from minifs.perception.answers import tabulate
from minifs.perception.design import ADJECTIVES, ATTRIBUTES, MOST_VIEWERS, OPINIONS, RANGES, Codebook, read_small

MOST_CELLS = 10_000_000
# By code or by text: "" keeps a response, and anything else is why it is dropped.
STATUS = dict.fromkeys(["0", "ip address", "4", "imported", "16", "offline"], "")
STATUS |= dict.fromkeys(["1", "survey preview", "17", "offline survey preview"], "preview")
STATUS |= dict.fromkeys(["2", "survey test"], "test")
STATUS |= dict.fromkeys(["8", "spam", "9", "survey preview spam", "12", "imported spam"], "spam")
FINISHED = dict.fromkeys(["1", "true", "wahr", "vrai"], "")  # a spreadsheet translates true and false
FINISHED |= dict.fromkeys(["0", "false", "falsch", "faux"], "unfinished")
FLAGS = [("status", "v7", STATUS), ("finished", "v10", FINISHED)]  # the current tag, the legacy tag, the values
# What Qualtrics records about a person, as `plain` spells it. Then the usual names of embedded data.
NOT_ANSWERS = re.compile(
    r"|v([1-9]|10)|(start|end|recorded)date|status|ipaddress|progress|durationinseconds|finished|response(id|set)"
    r"|(recipient|location).*|external(data)?reference|distributionchannel|userlanguage"
    r"|(first|last|full)?name|e?mail(address)?|address|phone"
)


def plain(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())


def code(cell: str) -> str:
    """A cell as it is looked up: Eyes is eyes, and a spreadsheet's 2.0 or 2,00 is 2."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", cell.strip().casefold())


def read_export(path: Path) -> pd.DataFrame:
    """A row for each finished, ordinary response: its `row` in the file, and each question's cell as text."""
    data = read_small(path)
    text = data.decode(json.detect_encoding(data), "replace")  # UTF-8, or the UTF-16 of a TSV export
    if not (found := find_table(text, path, _is_header, strict=True)):
        raise UserError(f"{path} is not a Qualtrics export as CSV or TSV: it has no columns Status and Finished.")
    header, records = found
    tags = [plain(name) for name in header]
    flags = [(tags.index(a if a in tags else b), known) for a, b, known in FLAGS]
    keep = [n for n, tag in enumerate(tags) if not NOT_ANSWERS.fullmatch(tag)]
    rows: list[list[Any]] = []
    dropped, heading, short = Counter[str](), True, False
    for count, (row, cells) in enumerate(records, 1):
        if count > MOST_VIEWERS + 2 or count * len(header) > MOST_CELLS:
            raise UserError(f"{path} is over the limit of {MOST_VIEWERS:,} responses, or of {MOST_CELLS:,} cells.")
        if any(cells[len(header) :]):
            raise UserError(f"{path}, row {row}: there are more cells than the header has columns.")
        short = len(cells) <= max(keep, default=0)
        cells += [""] * (len(header) - len(cells))  # some spreadsheets leave off a row's last blank cells
        if heading := heading and count <= 2 and not any(code(cells[n]) in known for n, known in flags):
            if any("ImportId" in cell for cell in cells):  # embedded data, which may be personal, has no QID
                keep = [n for n in keep if re.search(r"Q(ID)?\d", f"{cells[n]} {header[n]}")]
            continue
        for n, known in flags:
            if code(cells[n]) not in known:
                problem = f"{cells[n][:60]!r} is not known. Export with numeric values."
                if rows or dropped or not cells[n]:  # other rows were understood, so the export's form is right
                    start = next(filter(None, cells))[:60]
                    problem = f"this row, which starts with {start!r}, is not a response. Delete it, or export again."
                raise UserError(f"{path}, row {row}, column {header[n]}: {problem}")
        if reasons := [reason for n, known in flags if (reason := known[code(cells[n])])]:
            dropped[reasons[0]] += 1
        elif garbled := [header[n] for n in keep if "\ufffd" in cells[n]]:
            raise UserError(f"{path}, row {row}, column {garbled[0]}: this is not UTF-8. Save it as 'CSV UTF-8'.")
        else:
            rows.append([row, *(cells[n] for n in keep)])
    if short and not text.endswith(("\n", "\r")):
        raise UserError(f"{path}, row {row}: it is cut short. Export it again.")
    table = pd.DataFrame(rows, columns=["row", *(header[n] for n in keep)])
    table.attrs["dropped"] = dict(dropped)
    return table


def _is_header(cells: list[str]) -> bool:
    return all({current, legacy} & set(map(plain, cells)) for current, legacy, _ in FLAGS)


def decode(export: pd.DataFrame, book: Codebook, path: Path) -> pd.DataFrame:
    """The table of ratings, from an export. Only the codebook's columns are read, and only as its answers."""
    places: dict[str, list[int]] = {}
    for n, name in enumerate(export.columns[1:], 1):
        places.setdefault(name.casefold(), []).append(n)
        if split := re.fullmatch(r"(.+)_\d+", name.casefold()):  # one column for each choice
            places.setdefault(f"{split[1]}_*", []).append(n)
    cells, missing = export.to_numpy(object), {"", *map(code, book.missing)}
    ratings: dict[tuple[int, str], dict[str, Any]] = {}
    used: set[int] = set()
    for name, stimulus in book.stimuli.items():
        if not (book.columns or stimulus.columns):
            raise UserError(f"The codebook does not say which columns of {path} hold stimulus {name}. Add [columns].")
        for question, pattern in (book.columns | stimulus.columns).items():
            column = pattern.replace("{}", name)
            whole = places.get(column.casefold(), [])
            found = whole or (places.get(f"{column.casefold()}_*", []) if question == "attributes" else [])
            if not found or len(whole) > 1:
                raise UserError(f"The codebook names a question {column!r}, but {path} has {len(whole)} such columns.")
            if used.intersection(found):
                raise UserError(f"The codebook uses column {column!r} twice. Put {{}} where the stimulus is named.")
            used.update(found)
            choices = _choices(book, question)
            for n in found:
                tag = export.columns[n]
                for viewer, cell in enumerate(cells[:, n]):
                    if code(cell) in missing or (not whole and code(cell) == "0"):
                        continue
                    meaning = _meaning(tag.rpartition("_")[2] if not whole and code(cell) == "1" else cell, *choices)
                    if meaning is None:
                        where = f"{path}, row {cells[viewer, 0]}, column {tag}"
                        raise UserError(f"{where}: the codebook has no answer {cell[:60]!r} to {question}.")
                    rating = ratings.setdefault((viewer + 1, name), {})
                    rating[question] = rating[question] + meaning if question in rating else meaning
    rows = [{"viewer": v, "stimulus": s, "simulated": book.simulated} | ratings[v, s] for v, s in sorted(ratings)]
    return tabulate(rows, book)


def _choices(book: Codebook, question: str) -> tuple[str, dict[str, Any]]:
    """What a question's cells may hold. A list in the codebook replaces the plain answers: Qualtrics recodes freely."""
    if question == "attributes":
        usual: dict[str, Any] = {text: part for part, label in ATTRIBUTES.items() for text in (part, label)}
    else:
        usual = {str(value): value for value in range(RANGES[question][0], RANGES[question][1] + 1)}
    family = "adjectives" if question in ADJECTIVES else "opinions" if question in OPINIONS else question
    choices = book.choices.get(question, book.choices.get(family, usual))
    if wrong := [value for value in choices.values() if value not in usual.values()]:
        allowed = ", ".join(ATTRIBUTES) if question == "attributes" else "{} to {}".format(*RANGES[question])
        raise UserError(f"The codebook gives {wrong[0]!r} as an answer to {question}, which takes {allowed}.")
    return question, {code(text): value for text, value in choices.items()}


def _meaning(cell: str, question: str, choices: dict[str, Any]) -> Any:
    """A number, or a list of attributes, or None if the cell is no answer to this question."""
    if question == "attributes":  # 1,2,3 is three choices, but a choice's own text may hold a comma
        with_commas = [rf"{re.escape(text)}(?=\s*(?:,|$))" for text in sorted(choices, reverse=True) if "," in text]
        parts = [choices.get(code(text)) for text in re.findall("|".join([*with_commas, r"[^,\s][^,]*"]), code(cell))]
        return parts if parts and None not in parts else None
    if question == "fake" and len(choices) == 101 and re.fullmatch(r"\d\d?[.,]\d+", cell):  # a finer slider
        return float(cell.replace(",", "."))
    return choices.get(code(cell))
