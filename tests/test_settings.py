from dataclasses import dataclass
from pathlib import Path

import pytest

from minifs import UserError
from minifs.settings import Settings, assignments, change, choose


@dataclass(frozen=True, kw_only=True)
class Flipping(Settings):
    flip: bool = True


def test_text_is_parsed_by_the_type_of_its_field():
    texts = ["flip=False", "steps = 20_000", "rate=1e-4", "init=a=b"]
    assert change(Flipping(), **assignments(texts)) == Flipping(flip=False, steps=20000, rate=1e-4, init="a=b")
    assert change(Flipping(), flip="false").flip is False
    assert change(Flipping(), init=Path("run"), steps=None) == Flipping(init="run")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stpes=2", "Did you mean 'steps'"),
        ("settings=2", "no setting 'settings'"),
        ("flip=maybe", "true or false"),
        ("steps=2.5", "whole number"),
        ("steps=0", "at least 1"),
        ("seed=-1", "at least 0"),
        ("rate=nan", "must be a number"),
        ("rate=0", "at least"),
        ("final_rate=2", "from 0 to 1"),
        ("device=cdua", "Did you mean 'cuda'"),
        ("steps", "key=value"),
    ],
)
def test_mistakes_are_refused(text, message):
    with pytest.raises(UserError, match=message):
        change(Flipping(), **assignments([text]))


def test_python_values_and_presets_are_checked_too():
    with pytest.raises(UserError, match="whole number"):
        Settings(steps=2.5)
    with pytest.raises(UserError, match="Did you mean 'laptop'"):
        choose({"laptop": Settings()}, "lapotp")
