"""What is asked, who sees which stimulus, and the codebook that says what each stimulus is."""

import math
import tomllib
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError, field_validator

from minifs import UserError
from minifs.files import check_input
from minifs.settings import check_name

MOST_BYTES, MOST_VIEWERS, MOST_STIMULI, MOST_CONDITIONS = 20_000_000, 10_000, 1_000, 30
REAL = "real"  # the control: the condition that is no swap
IDLE_SECONDS = 120  # after so long without input, someone else may be at the computer

ATTRIBUTES = {"hair": "Forehead/hair", "eyes": "Eyes", "eyebrows": "Eyebrows", "nose": "Nose", "mouth": "Mouth"}
ATTRIBUTES |= {"cheeks": "Cheeks", "jaw": "Chin/jaw", "other": "Other", "none": "None"}
ADJECTIVES = {"synthetic": "real", "repulsive": "agreeable", "unusual": "unremarkable", "weird": "plain"}
ADJECTIVES |= {"uncanny": "ordinary"}  # each is named after its end at 7
OPINIONS = {
    "naturalness": "How natural does the face look?",
    "consistency": "How well do the source's features fit the target's face?",
    "detail": "How well are skin, hair and wrinkles kept?",
    "expression": "How well is the expression carried over?",
    "lighting": "How well does the light on the face match the scene?",
}
RANGES = {"fake": (0, 100)} | dict.fromkeys(ADJECTIVES, (1, 7)) | dict.fromkeys(OPINIONS, (1, 5))
STUDIES = {"uncanniness": [*ADJECTIVES], "detection": ["fake", "attributes", *ADJECTIVES], "opinion": [*OPINIONS]}

# The words that the page and the widget show.
QUESTIONS: dict[str, dict[str, Any]] = {
    "fake": {"text": "How likely is it that this is a face swap?", "ends": ["0: surely real", "100: surely a swap"]},
    "attributes": {"text": "Which parts of the face helped you to decide? Tick all that did.", "parts": ATTRIBUTES},
    **{high: {"text": "", "ends": [low.title(), high.title()], "points": 7} for high, low in ADJECTIVES.items()},
    **{name: {"text": text, "ends": ["Poor", "Excellent"], "points": 5} for name, text in OPINIONS.items()},
}
QUESTIONS["synthetic"]["text"] = "Where between each pair of words does this face lie?"
CONSENT = (
    "A face swap puts one person's face on another's head. You will see faces, some of which may be swaps, and say "
    "how they look to you. Some may be unsettling. Your answers are kept under a random code, without your name, "
    "and reported only for the whole group. Taking part is up to you, and has no effect on any mark. You may stop "
    "at any time, and your answers will then not be used."
)
DEBRIEF = (
    "Thank you. This survey asks how face swaps look to people, and which parts of a face give them away. To keep "
    "your judgement free, we did not say which faces were swapped, or how. Real faces may have been made less sharp, "
    "to match the swaps. The organiser can tell you which were which. Please do not discuss them until all are done."
)

# Names are the only text of the user's that reaches a table or a figure. None can be read as a formula.
Name = Annotated[str, Field(pattern=r"^[^\W_][\w +\-.>/()']*$", max_length=100)]


class Strict(BaseModel, extra="forbid", strict=True):
    """A stored format: a misspelt key or a wrong type is refused."""


class Stimulus(Strict):
    scene: Name  # what its versions share, such as a face-body pair
    condition: Name
    columns: dict[str, str] = {}  # its own, where the codebook's pattern does not fit

    @field_validator("condition")
    @classmethod
    def _real_in_any_case(cls, condition: str) -> str:
        return REAL if condition.strip().casefold() == REAL else condition


class Codebook(Strict):
    format: Literal[1] = 1
    stimuli: dict[Name, Stimulus] = Field(min_length=1, max_length=MOST_STIMULI)
    # For our own page and widget
    survey: str = ""  # a random code, which each file of answers repeats
    study: Literal["uncanniness", "detection", "opinion"] = "detection"
    consent: str = CONSENT
    debrief: str = DEBRIEF
    # For Qualtrics
    columns: dict[str, str] = {}  # question → column, with {} for the stimulus
    choices: dict[str, dict[str, int | str]] = {}  # question → what a cell may hold → its meaning
    missing: list[str] = []  # cells that mean no answer, such as "-99"
    simulated: bool = False

    @field_validator("stimuli")
    @classmethod
    def _few_conditions(cls, stimuli: dict[str, Stimulus]) -> dict[str, Stimulus]:
        if len({stimulus.condition for stimulus in stimuli.values()}) > MOST_CONDITIONS:
            raise ValueError(f"the limit is {MOST_CONDITIONS} conditions, since every two are compared")
        return stimuli

    def groups(self) -> list[list[str]]:
        """The stimuli that each group of viewers sees: a Latin square, so each scene once, and each version in turn.

        A scene with one version is seen by all, and the copies of a version take turns. For opinions, everyone sees
        everything.
        """
        if self.study == "opinion":
            return [list(self.stimuli)]
        turns, copies = {}, Counter[tuple[str, str]]()
        for name, stimulus in self.stimuli.items():
            copies[stimulus.scene, stimulus.condition] += 1
            turns[name] = copies[stimulus.scene, stimulus.condition], stimulus.condition
        scenes: dict[str, list[str]] = {}
        for name in sorted(turns, key=turns.__getitem__):
            scenes.setdefault(self.stimuli[name].scene, []).append(name)
        rows, alike = [], Counter[tuple[str, ...]]()
        for scene in dict.fromkeys(stimulus.scene for stimulus in self.stimuli.values()):
            kind = tuple(self.stimuli[name].condition for name in scenes[scene])
            rows.append((scenes[scene], alike[kind]))  # each starts one version on from the last of its kind
            alike[kind] += 1
        count = math.lcm(*map(len, scenes.values()))
        if count > MOST_VIEWERS:
            raise UserError(f"Balance would take {count:,} groups. Give the scenes the same conditions.")
        return [[names[(start + group) % len(names)] for names, start in rows] for group in range(count)]


Model = TypeVar("Model", bound=BaseModel)


def read_small(path: str | Path) -> bytes:
    if (path := check_input(path)).stat().st_size > MOST_BYTES:
        raise UserError(f"{path} is over the limit of {MOST_BYTES // 10**6} MB for a survey.")
    return path.read_bytes()


def checked(model: type[Model], what: str, load: Callable[[], Any]) -> Model:
    """What `load` gives, as a `model`, or else one message that starts with `what`."""
    try:
        return model.model_validate(load())
    except ValidationError as error:
        first = error.errors()[0]
        place, why = ".".join(map(str, first["loc"])) or "its content", first["msg"].removeprefix("Value error, ")
        if place == "format" and first["type"] == "literal_error":
            why = f"it is {first['input']!r:.40}, but must be the number 1, without quotes"
            if isinstance(first["input"], int) and first["input"] > 1:
                why = "this minifs reads only format 1. A later format needs a later minifs"
        elif first["type"] == "string_pattern_mismatch" and place != "viewer":
            why = "a name starts with a letter or a digit, and may also hold spaces and _ + - . > / ( ) '"
        raise UserError(f"{what}: {place[:200]}: {why}.") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{what}: {error}.") from error


def read_codebook(path: str | Path) -> Codebook:
    book = checked(Codebook, f"{path} is not a codebook", lambda: tomllib.loads(read_small(path).decode("utf-8-sig")))
    for question in [*book.columns, *(name for stimulus in book.stimuli.values() for name in stimulus.columns)]:
        check_name("question", question, QUESTIONS)
    for question in book.choices:
        check_name("question", question, [*QUESTIONS, "adjectives", "opinions"])
    return book
