"""Score many pairs at once: a list of swaps that another tool made, or named swappers on the fixed test pairs."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from minifs import UserError
from minifs.avatars import portraits, true_swap
from minifs.evaluation import measure
from minifs.evaluation.avatars import Pair, score, source_scene, target_scene, unseen_pairs
from minifs.evaluation.compare import CONDITIONS, Comparison, compare
from minifs.evaluation.measure import SWAP
from minifs.experts import Experts
from minifs.files import BadFile, check_input, progress_bar, say, user_path
from minifs.geometry import to_uint8
from minifs.media.images import write_image
from minifs.media.outputs import output_folder
from minifs.media.tables import find_table, to_csv
from minifs.methods import load_swapper

MOST_PAIRS_BYTES = 50_000_000


class Row(NamedTuple):
    line: int
    files: dict[str, Path]  # by column
    person: str  # who the source is, where several source files may show one person


def write_test_pairs(out: str | Path, count: int = 100, size: int = 256, overwrite: bool = False) -> Path:
    """Write `original/`, `source/` and `true_swap/`, and a `pairs.csv` that expects a tool's work in `swapped/`."""
    with output_folder(out, (), overwrite, ["pairs.csv"], supersede=True) as draft:
        for n, (source, target) in enumerate(progress_bar(unseen_pairs(count), count, out)):
            scene = target_scene(target, 0)
            scenes = {"original": scene, "source": source_scene(source), "true_swap": true_swap(scene, source)}
            for name, image in zip(scenes, to_uint8(portraits(list(scenes.values()), size)[0].images), strict=True):
                write_image(draft / name / f"{n}.png", image, synthetic=name == "true_swap")
        columns = {name: [f"{name}/{n}.png" for n in range(count)] for name in (*scenes, "swapped")}
        pd.DataFrame(columns).to_csv(draft / "pairs.csv", index=False)
    return user_path(out) / "pairs.csv"


def read_pairs(path: Path) -> list[Row]:
    """A table with the columns `original` and `swapped`, and perhaps `source`, `source_person` and `true_swap`."""
    if check_input(path).stat().st_size > MOST_PAIRS_BYTES:
        raise UserError(f"{path} is over the limit of {MOST_PAIRS_BYTES // 10**6} MB for a list of pairs.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    if not (found := find_table(text, path, lambda cells: {"original", "swapped"} <= set(map(str.lower, cells)))):
        needed = "a header with the columns original and swapped; source and true_swap are optional"
        raise UserError(f"{path} needs {needed}.")
    header = [name.lower().replace(" ", "_") for name in found[0]]
    columns: list[str] = [name for name in ("original", "swapped", "source", "true_swap") if name in header]
    rows = []
    if twice := [name for name in columns if header.count(name) > 1]:
        raise UserError(f"{path} has two columns named {twice[0]}.")
    for line, cells in found[1]:
        row = dict(zip(header, (cell.replace("\\", "/") for cell in cells), strict=False))
        if any(row.values()):
            for name in columns:
                if not row.get(name) or not os.path.isfile(path.parent / user_path(row[name])):
                    raise UserError(f"{path}, line {line}: the {name} {row.get(name, '')[:200]!r} is not a file.")
            rows.append(
                Row(line, {name: path.parent / user_path(row[name]) for name in columns}, row.get("source_person", ""))
            )
    if not rows:
        raise UserError(f"{path} lists no pairs.")
    return rows


def evaluate_pairs(
    path: str | Path, out: str | Path | None = None, experts: Experts | None = None, overwrite: bool = False
) -> pd.DataFrame:
    """Score the files that a table lists, as `score` does a swapper. Its paths count from its own folder.

    `out` is a folder for the result, as `scores.csv`.
    """
    return _saved(lambda: _score_table(user_path(path), experts or Experts()), out, [path], overwrite)


def evaluate_models(
    models: Sequence[str],
    out: str | Path | None = None,
    count: int = 100,
    pair: Pair | None = None,
    experts: Experts | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """`score` for swappers by the names that `load_swapper` takes. `out` is a folder for `scores.csv`.

    It uses the first `count` of the fixed test pairs, or `count` pictures of one `pair` of avatars.
    """
    swappers = {model: load_swapper(model, experts) for model in models}
    for model in (model for model, swapper in swappers.items() if not swapper.one_shot and not pair):
        say(f"{model} takes no source, so it cannot show each test pair's. If it has learnt one pair, give --pair.")
    pairs, each = ([pair], count) if pair else (unseen_pairs(count), 1)
    return _saved(lambda: score(swappers, pairs, each, experts), out, [], overwrite)


def _saved(
    work: Callable[[], pd.DataFrame], out: str | Path | None, inputs: list[str | Path], overwrite: bool
) -> pd.DataFrame:
    """Do the work, and write its table. An output that cannot be written is refused first."""
    if not out:
        return work()
    with output_folder(out, inputs, overwrite, ["scores.csv"]) as draft:
        (draft / "scores.csv").write_bytes(to_csv(table := work()))
    return table


def _score_table(path: Path, experts: Experts) -> pd.DataFrame:
    rows, done = read_pairs(path), []
    for row in progress_bar(rows, len(rows), path):
        try:
            done.append(compare(**row.files, experts=experts))
        except BadFile as error:
            raise BadFile(f"{path}, line {row.line}: {error}") from error
    features = torch.cat([one.readings.features for one in done]).unbind(1)
    conditions = CONDITIONS[: len(features)]
    _add_retrieval(rows, done, conditions)
    summary = measure.summarise(pd.concat([one.faces.assign(pair=n) for n, one in enumerate(done)], ignore_index=True))
    distances = measure.distribution_rows(dict(zip(conditions, features, strict=True)), experts)
    return pd.concat([summary, distances], ignore_index=True)


def _add_retrieval(rows: list[Row], done: list[Comparison], conditions: list[str]) -> None:
    """Add to each comparison whether, of all the table's source files, the nearest shows the right person."""
    sources = [row.files["source"].resolve() for row in rows if "source" in row.files]
    people = {source: row.person or str(source) for source, row in zip(sources, rows, strict=False)}
    if len(set(people.values())) < 2:
        return
    embeddings = {source: one.source_identity for source, one in zip(sources, done, strict=True)}
    gallery, names = torch.cat([x for x in embeddings.values() if x is not None]), np.array(list(people.values()))
    for source, (faces, readings, _) in zip(sources, done, strict=True):
        hits = names[(readings.identity @ gallery.T).argmax(-1).numpy()] == people[source]  # (frames, conditions)
        hits[:, conditions.index(SWAP)] &= readings.found.numpy()
        for name, column in zip(conditions, hits.T, strict=True):
            faces.loc[faces["condition"] == name, "identity_retrieval"] = column.astype(float)
