"""Check the emotion classifier against the truth."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from minifs.avatars import Scene, random_scene, render
from minifs.data.avatars import TEST_PEOPLE
from minifs.experts import Experts
from minifs.forensics.emotion import NAMES, emotions


def posed(people: Sequence[int]) -> list[Scene]:
    """Each person shows each emotion at 60% to 100%, in any light, pose and gaze, without speaking or blinking."""
    scenes = [(random_scene(person, n, 3, turn=0.7), name) for person in people for n, name in enumerate(NAMES)]
    return [
        replace(s, emotion=name, intensity=(1 + 2 * s.intensity) / 3, actions={}, holding=None) for s, name in scenes
    ]


def confusion(people: int = 100, experts: Experts | None = None) -> pd.DataFrame:
    """For unseen avatars, how often each true emotion (rows) is read as each (columns)."""
    faces, truth = render(posed(TEST_PEOPLE[3000 : 3000 + people]), 128)
    sides = truth.emotion.numpy(), emotions(faces.images, experts or Experts())
    return pd.crosstab(*(pd.Categorical.from_codes(side, NAMES) for side in sides), dropna=False).rename_axis(
        index="true", columns="read"
    )
