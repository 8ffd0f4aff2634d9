"""One viewer's answers as a file, and a folder of such files as one table."""

import json
import secrets
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
from pydantic import Field, create_model

from minifs import UserError
from minifs.files import user_path, write_file
from minifs.perception.design import ATTRIBUTES, RANGES, Codebook, Strict, checked
from minifs.perception.hand_ins import hand_ins

FIELDS: dict[str, Any] = {
    name: (Annotated[int, Field(ge=low, le=high)] | None, None) for name, (low, high) in RANGES.items()
}
FIELDS["attributes"] = (list[Literal[*ATTRIBUTES]] | None, None)  # type: ignore[valid-type]
Rating: Any = create_model("Rating", __base__=Strict, **FIELDS)


class Answers(Strict):
    """The stored format, which page.html writes too. It holds no name, seat, time or address."""

    format: Literal[1] = 1
    survey: str
    viewer: str = Field(default_factory=lambda: secrets.token_hex(8), pattern="^[0-9a-f]{16}$")
    group: int = 0
    finished: bool = False
    simulated: bool = False
    ratings: dict[str, Rating] = {}  # by stimulus, in the order seen

    def file(self, folder: str | Path) -> Path:
        return user_path(folder) / f"answers-{self.viewer}.json"

    def save(self, folder: str | Path) -> None:
        write_file(self.file(folder), self.model_dump_json(exclude_none=True, indent=1).encode())


def read_answers(path: Path) -> tuple[list[Answers], dict[str, Any]]:
    """The finished answers in a file, a zip or a folder, and an account of the rest.

    In that account, `dropped` counts the answers left out, by reason, and `skipped` names the files that hold none.
    """
    skipped: list[str] = []
    files: list[str] = []
    latest: dict[str, Answers] = {}
    for file, data in hand_ins(path, skipped):
        files.append(file)
        new = checked(Answers, f"{file} is not a file of answers", lambda: json.loads(data))  # noqa: B023
        if not {"format", "viewer"} <= new.model_fields_set:
            raise UserError(f"{file} is not a file of answers: it lacks the format or the viewer.")
        first = next(iter(latest.values()), new)
        if new.survey != first.survey:
            raise UserError(f"{file} and {files[0]} answer different surveys. Give each survey its own folder.")
        if new.simulated != first.simulated:
            raise UserError(f"One of {file} and {files[0]} is simulated. Keep such answers apart from real ones.")
        old = latest.get(new.viewer, new)
        if any(old.ratings.get(name, rating) != rating for name, rating in new.ratings.items()):
            raise UserError(f"{file} disagrees with another file of viewer {new.viewer}. Remove the edited one.")
        latest[new.viewer] = max(old, new, key=lambda answers: (answers.finished, len(answers.ratings)))
    if not files:
        hint = " If it is a Qualtrics export, give the CSV file in it." * bool(skipped)
        raise UserError(f"{path} holds no answers, which are files named answers-<code>.json.{hint}")
    finished = [answers for _, answers in sorted(latest.items()) if answers.finished]
    dropped = +Counter(repeated=len(files) - len(latest), unfinished=len(latest) - len(finished))
    return finished, {"dropped": dict(dropped), "skipped": skipped}


def pool(viewers: Iterable[Answers], book: Codebook) -> pd.DataFrame:
    """The table of ratings, from files of answers. Viewers are numbered afresh."""
    rows = []
    for number, answers in enumerate(viewers, 1):
        if answers.survey != book.survey or not answers.ratings.keys() <= book.stimuli.keys():
            raise UserError(f"Viewer {answers.viewer} answered another survey, or stimuli that the codebook lacks.")
        who = {"viewer": number, "simulated": answers.simulated or book.simulated}
        rows += [who | {"stimulus": name} | vars(rating) for name, rating in answers.ratings.items()]
    return tabulate(rows, book)


def tabulate(rows: list[dict[str, Any]], book: Codebook) -> pd.DataFrame:
    """A row for each viewer and stimulus, and a column for each answer. An attribute is 1 or 0, and a gap is NaN."""
    table = pd.DataFrame(rows, columns=["viewer", "stimulus", "simulated", "attributes", *RANGES])
    ticked = table.pop("attributes")
    for part in ATTRIBUTES:
        table[part] = [float(part in parts) if isinstance(parts, list) and parts else None for parts in ticked]
    table = table.astype(dict.fromkeys([*RANGES, *ATTRIBUTES], float))
    conditions = list(dict.fromkeys(stimulus.condition for stimulus in book.stimuli.values()))
    stimuli = [book.stimuli[name] for name in table["stimulus"]]
    table.insert(2, "scene", [stimulus.scene for stimulus in stimuli])
    table.insert(3, "condition", pd.Categorical([stimulus.condition for stimulus in stimuli], conditions))
    return table
