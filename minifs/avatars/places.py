"""Where a picture is taken. A place is a number: it seeds the light, the lens and the room behind."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
import torch
from torch import Tensor

from minifs.avatars.people import linear
from minifs.geometry import gaze_vector


@dataclass(frozen=True)
class Place:
    directions: Tensor  # (3, 3): towards the key, fill and rim lamps
    colours: Tensor  # (3, 3): of each lamp
    sky: Tensor  # (3,) light from all around
    distance: float  # cm from the eyes to the lens
    room: Tensor  # (3, H, W)
    thing: Tensor  # (3,) the colour of anything held


def _room(rng: np.random.Generator, size: int = 64) -> Tensor:
    """A wall with a few things on it, out of focus."""
    wall = rng.uniform(60, 215) * rng.uniform([0.92, 0.92, 0.82], [1.08, 1.02, 1.1])
    picture = np.full((size, size, 3), wall, np.float32)
    for _ in range(rng.integers(0, 14)):
        colour = (0.4 * wall + 0.6 * rng.uniform(10, 255) * rng.uniform(0.65, 1.15, 3)).tolist()
        (x, y), (width, height) = rng.integers(-8, size, 2).tolist(), rng.integers(2, size // 2, 2).tolist()
        if rng.uniform() < 0.75:
            cv2.rectangle(picture, (x, y), (x + width, y + 2 * height), colour, -1)
        else:
            cv2.circle(picture, (x, y), width // 3, colour, -1)
    falloff = cv2.resize(
        rng.uniform(0.75, 1.15, (3, 3)).astype(np.float32), (size, size), interpolation=cv2.INTER_CUBIC
    )
    return linear(cv2.GaussianBlur(picture, (0, 0), rng.uniform(0.6, 2.5)) * falloff[..., None]).permute(2, 0, 1)


@lru_cache(maxsize=256)
def place(number: int) -> Place:
    rng = np.random.default_rng([number, 3])
    key = rng.uniform([2, -60], [45, 60])
    side = np.sign(key[1])
    angles = np.array([key, [rng.uniform(-15, 15), -side * rng.uniform(10, 55)], [25, -side * 108]])
    warmth = np.exp(np.outer(rng.normal([0.01, -0.03, -0.05], 0.07), [1, 0, -1.3]))  # from daylight to lamplight
    contrast, exposure = rng.uniform(0.45, 0.9), rng.uniform(0.85, 1.2)
    power = exposure * np.array([1.15 * contrast, 0.45 * (1 - contrast), rng.uniform(0, 0.7)])
    return Place(
        directions=gaze_vector(torch.tensor(angles, dtype=torch.float32)),
        colours=torch.tensor(warmth * power[:, None], dtype=torch.float32),
        sky=torch.tensor(exposure * (0.8 - 0.72 * contrast) * warmth[1], dtype=torch.float32),
        distance=rng.uniform(55, 160),
        room=_room(rng),
        thing=linear(rng.uniform(30, 235) * rng.uniform(0.5, 1.05, 3)),
    )
