"""Settings are frozen dataclasses. This file has the ones that every training shares, and their checks."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from difflib import get_close_matches
from functools import cache
from os import PathLike, fspath
from typing import Any, ClassVar, Self, TypeVar

from pydantic import TypeAdapter, ValidationError

from minifs import UserError

KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def between(default: Any, low: float, high: float = math.inf) -> Any:
    """A field that must lie in [low, high]."""
    return field(default=default, metadata={"range": (low, high)})


def one_of(default: str, choices: Iterable[str]) -> Any:
    """A field that must be one of the choices."""
    return field(default=default, metadata={"choices": tuple(choices)})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A method's settings extend these. Fields are bool, int, float or str; text is parsed into them."""

    steps: int = between(1000, 1)
    seed: int = between(0, 0)
    batch: int = between(8, 1, 65536)  # over all processes together
    rate: float = between(1e-3, 1e-12)  # the learning rate,
    warmup_steps: int = between(0, 0)  # which rises linearly for this long,
    decay_steps: int = between(0, 0)  # and has fallen to `final_rate` of itself by this step (0: it never falls)
    final_rate: float = between(0.05, 0, 1)
    clip: float = between(0.0, 0)  # the largest norm that a gradient keeps (0: any)
    init: str = ""  # start from the weights of this run: a shipped name or a folder
    device: str = one_of("auto", ["auto", "cpu", "cuda", "mps"])
    precision: str = one_of("auto", ["auto", "fp32"])
    graph: bool = False  # on CUDA, replay the step as a graph
    save_seconds: float = between(20.0, 0)

    # These may differ when a run is resumed, perhaps on another machine.
    FREE: ClassVar = ("steps", "device", "precision", "graph", "save_seconds")
    # Settings added since a release, each with the value that gives the behaviour from before it existed.
    FORMERLY: ClassVar[dict[str, Any]] = {}

    def __post_init__(self) -> None:
        for entry in fields(self):
            value = parse(entry.name, getattr(self, entry.name), entry.type)
            if "choices" in entry.metadata:
                check_name(entry.name, value, entry.metadata["choices"])
            if "range" in entry.metadata:
                low, high = entry.metadata["range"]
                if not low <= value <= high:
                    allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                    raise UserError(f"The setting {entry.name} must be {allowed}, not {value}.")
            object.__setattr__(self, entry.name, value)

    def stored(self) -> dict[str, Any]:
        """For a study's cell. It leaves out what `restore` fills in, so a new setting does not rename old cells."""
        implied = {"graph": False, **self.FORMERLY}
        return {name: value for name, value in asdict(self).items() if (name, value) not in implied.items()}

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> Self:
        """The settings of a run or a cell, which may have been written before some of them existed."""
        for name in stored:
            check_name("setting", name, (entry.name for entry in fields(cls)))
        return cls(**{**cls.FORMERLY, **stored})


AnySettings = TypeVar("AnySettings", bound=Settings)


@cache
def parser(kind: type) -> TypeAdapter:
    return TypeAdapter(kind, config={"allow_inf_nan": False})


def parse(name: str, value: Any, kind: Any) -> Any:
    """The value as a `kind`, whether it came from Python or as text from the command line."""
    try:
        return parser(kind).validate_python(fspath(value) if isinstance(value, PathLike) else value)
    except ValidationError:
        raise UserError(f"The setting {name} must be {KINDS[kind]}, not {value!r}.") from None


def check_name(what: str, name: str, known: Iterable[str]) -> None:
    """Refuse a name that is not known, and offer the nearest."""
    known = list(known)
    if name not in known:
        hint = "".join(f" Did you mean {near!r}?" for near in get_close_matches(str(name), known, 1))
        raise UserError(f"There is no {what} {name!r}.{hint} Choose from: {', '.join(known)}.")


def assignments(texts: Iterable[str]) -> dict[str, str]:
    """Split the `key=value` texts of `--set`."""
    pairs = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals:
            raise UserError(f"--set takes key=value, such as rate=0.001, not {text!r}.")
        pairs[key.strip()] = value.strip()
    return pairs


def change(settings: AnySettings, /, **changes: Any) -> AnySettings:
    """A copy with some fields changed. A change to None leaves its field as it is."""
    for name in changes:
        check_name("setting", name, (entry.name for entry in fields(settings)))
    return replace(settings, **{name: value for name, value in changes.items() if value is not None})


def choose(presets: Mapping[str, AnySettings], preset: str | None, /, **changes: Any) -> AnySettings:
    """The named preset, or else `laptop`, with changes."""
    check_name("preset", preset := preset or "laptop", presets)
    return change(presets[preset], **changes)
