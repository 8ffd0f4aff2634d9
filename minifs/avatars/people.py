"""Who an avatar is. A person is a number: it seeds their face, and the style that they wear by default."""

from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
import torch
from torch import Tensor

from minifs.avatars.head import head_model
from minifs.avatars.raster import ramp
from minifs.geometry import ANCHORS

# Colours are written in sRGB, and mixed and lit in linear light.
SKIN_TONES = [(230, 196, 180), (220, 180, 158), (204, 161, 133), (182, 136, 106), (150, 107, 80), (112, 78, 59)]
SKIN_TONES += [(76, 53, 43)]
HAIR_COLOURS = [(200, 168, 118), (150, 112, 72), (128, 72, 42), (86, 60, 42), (54, 40, 32), (30, 26, 26)]
IRIS_COLOURS = [(112, 142, 168), (118, 134, 136), (104, 120, 80), (122, 92, 52), (80, 50, 30), (44, 29, 22)]
CUTS = ("shaved", "short", "fringe", "parted", "curls")
# How far a feature varies between people, where 1 is the most that MakeHuman allows.
DEVIATIONS = {"forehead-nubian": 0.08, "neck-scale-vert": 0.06, "forehead-scale": 0.15, "ear-trans": 0.15, "asym": 0.2}
DEVIATIONS |= {"head-scale": 0.18, "mouth-trans": 0.2, "nose-trans": 0.22, "chin-height": 0.22, "eye-trans": 0.28}
# MakeHuman's average face is slighter than the average of photographed adults.
FULLER = {"mouth-scale-horiz-incr": 0.45, "chin-height-incr": 0.3, "chin-width-incr": 0.2, "eye-scale-incr": 0.15}


@dataclass(frozen=True)
class Person:
    """What a swap should carry over: the shape of the face, its skin, brows, beard and irises."""

    number: int
    shape: Tensor  # (3, V) vertices at rest
    tone: float  # 0 is the lightest skin, 1 the darkest
    age: float  # 0 is about 25 years, 1 about 70
    male: bool
    skin: Tensor  # (3,) and so are the other colours
    hair: Tensor
    iris: Tensor
    beard: float  # 0 is none, 0.3 stubble, 1 a full beard


@dataclass(frozen=True)
class Style:
    """What a swap should leave alone: hair, glasses and clothes."""

    cut: str
    hair: Tensor
    length: float  # cm below the eyes, for parted hair
    volume: float  # cm
    hairline: float  # cm above the eyes
    parting: float  # degrees from the middle
    glasses: int  # 0 is none, then three frames
    frame: Tensor
    cloth: Tensor
    neckline: float
    stripes: float


def linear(srgb: Tensor | np.ndarray | list[float]) -> Tensor:
    return (torch.as_tensor(srgb, dtype=torch.float32) / 255) ** 2.2


def _pick(palette: list[tuple[int, int, int]], place: float) -> np.ndarray:
    """The colour at a place from 0 to 1 along a palette."""
    return np.array([np.interp(place, np.linspace(0, 1, len(palette)), channel) for channel in np.array(palette).T])


@cache
def _deviations() -> np.ndarray:
    names = head_model().morph_names
    return np.array([next((sd for key, sd in DEVIATIONS.items() if name.startswith(key)), 0.32) for name in names])


def _shape(rng: np.random.Generator, tone: float, age: float, male: bool) -> Tensor:
    head = head_model()
    weights = rng.normal(size=len(head.morphs)).clip(-2, 2) * _deviations()
    for name, amount in FULLER.items():
        weights[head.morph_names.index(name)] += amount
    ancestry = rng.dirichlet([0.15 + 2.5 * tone**2, 0.6, 0.15 + 2 * (1 - tone) ** 2])
    masculine = rng.uniform(0.75, 1) if male else rng.uniform(0, 0.2)
    sex, weight = np.array([1 - masculine, masculine]), rng.normal(0, 0.4)
    weights[:12] = np.einsum("a,r,s->ars", [1 - 0.7 * age, 0.7 * age], ancestry, sex).ravel()
    weights[12:16] = np.outer(sex, [max(weight, 0), max(-weight, 0)]).ravel()
    shape = head.rest + torch.tensordot(torch.tensor(weights, dtype=torch.float32), head.morphs, 1)
    shape[0] *= 1 + 0.06 * ramp(head.rest[0].abs(), 3.5, 6.5)

    # Every face is scaled and moved onto the same anchors, so that one can stand in for another.
    own, common = head.points(shape)[:, ANCHORS], head.points(head.rest)[:, ANCHORS]
    return (shape - own.mean(1, True)) * (common.var(1).sum() / own.var(1).sum()).sqrt() + common.mean(1, True)


@lru_cache(maxsize=256)
def person(number: int) -> Person:
    rng = np.random.default_rng([number, 0])
    tone, age, male = rng.uniform(), rng.beta(0.9, 1.8), bool(rng.integers(2))
    darkness = rng.uniform(min(1.5 * tone, 0.8), 1, 2)
    grey = float(np.clip(2.2 * age + rng.normal(-1.35, 0.2), 0, 0.85))
    return Person(
        number=number,
        shape=_shape(rng, tone, age, male),
        tone=tone,
        age=age,
        male=male,
        skin=linear(_pick(SKIN_TONES, tone) * (1 + rng.normal(0, [0.012, 0.01, 0.025]))),
        hair=linear(_pick(HAIR_COLOURS, darkness[0]) * (1 - grey) + 170 * grey),
        iris=linear(_pick(IRIS_COLOURS, darkness[1])),
        beard=float(rng.choice([0.08, rng.uniform(0.15, 0.4), rng.uniform(0.6, 1)], p=[0.4, 0.3, 0.3])) * male,
    )


@lru_cache(maxsize=256)
def style(number: int) -> Style:
    rng, owner = np.random.default_rng([number, 1]), person(number)
    odds = np.array([0.12, 0.5, 0.2, 0.06, 0.02] if owner.male else [0.01, 0.15, 0.2, 0.6, 0.02])
    odds[-1] += 0.5 * owner.tone**2
    cut = str(rng.choice(CUTS, p=odds / odds.sum()))
    long = cut == "parted" or (cut == "fringe" and not owner.male)
    return Style(
        cut=cut,
        hair=owner.hair,
        length=rng.uniform(8, 13 if owner.male else 24) * long,
        volume={"shaved": 0.1, "curls": rng.uniform(1, 3.6)}.get(cut, rng.uniform(0.9, 1.9)),
        hairline=rng.uniform(2.8, 4.2) if cut == "fringe" else rng.uniform(5.9, 7) + 1.5 * owner.age * owner.male,
        parting=rng.choice([0, rng.uniform(-24, 24)], p=[0.3, 0.7]),
        glasses=int(rng.integers(1, 4)) * (rng.uniform() < 0.16),
        frame=linear(rng.uniform(15, 150) * rng.uniform([0.9, 0.6, 0.5], [1.2, 1, 1])),
        cloth=linear(rng.uniform(25, 220) * rng.uniform(0.55, 1.15, 3)),
        neckline=rng.uniform(0, 1),
        stripes=rng.uniform(0.2, 0.7) * (rng.uniform() < 0.3),
    )
