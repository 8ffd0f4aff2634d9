"""Paint a person's skin: pigment, lips, brows and beard, on a flat chart of the head measured in cm."""

from functools import cache, lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minifs.avatars.people import Person, person
from minifs.avatars.raster import ramp
from minifs.geometry import PARTS, pixel_centres

SIZE = 320
# Red, green and blue absorbed by a unit of each pigment.
MELANIN, BLOOD = torch.tensor([0.75, 1.0, 1.15]), torch.tensor([0.12, 0.8, 0.66])


def unroll(rest: Tensor) -> Tensor:
    """Vertices (3, V) to the chart (2, V): the sides of the head and the underside of the chin are spread out."""
    x, y, z = rest
    return torch.stack([x * (1 + 0.11 * (-z).clamp(min=0)), y - 0.45 * (1 - z).clamp(min=0) * ramp(y, -9, -11.5)])


def to_texture(chart: Tensor) -> Tensor:
    """Chart (2, ...) to texture positions from 0 to 1. The middle of the face gets most of the texels."""
    return 0.5 + torch.stack([(chart[0] / 6).asinh() / 3.2, -((chart[1] + 3) / 8).asinh() / 2.7])


@cache
def texels() -> Tensor:
    """The inverse of `to_texture`: where each texel lies on the chart, (2, SIZE, SIZE)."""
    u, v = (pixel_centres(SIZE, SIZE) - 0.5).unbind(-1)
    return torch.stack([6 * (3.2 * u).sinh(), -8 * (2.7 * v).sinh() - 3])


def noise(seed: int, rows: int, columns: int, size: int = SIZE) -> Tensor:
    """Smooth noise of about unit variance, with rows × columns bumps."""
    coarse = torch.from_numpy(np.random.default_rng(seed).standard_normal((1, 1, rows, columns), np.float32))
    return 1.4 * F.interpolate(coarse, size, mode="bilinear")[0, 0]


@cache
def zones() -> dict[str, Tensor]:
    """The regions that all faces share, each (SIZE, SIZE)."""
    side, y = texels()
    x = side.abs()

    def spot(at_x: float, at_y: float, width: float, height: float) -> Tensor:
        return (-((x - at_x) / width).square() - ((y - at_y) / height).square()).clamp(min=-20).exp()

    def line(offset: Tensor, width: float) -> Tensor:
        return (-(offset / width).square()).clamp(min=-20).exp()

    lens = (1 - (x / 2.6).square()).clamp(min=0)
    outside_lips = torch.maximum(y + 6.72 - 0.88 * lens**0.8 + 0.12 * line(x, 0.3), -6.78 - 1.15 * lens**0.65 - y)
    outside_lips += (x - 2.5).clamp(min=0)
    lips = ramp(outside_lips, 0.08, -0.1)
    eye = ((x - 3.1) / 1.33).square() + (y / 0.52).square()  # 1 at the lids' edge
    rough = noise(1, 40, 60)
    cheek_line = -6.2 + 2.2 * ramp(x, 2.5, 9) + 3.5 * ramp(x, 8, 10.5)
    jaw = ramp(y + 0.2 * rough, cheek_line + 0.9, cheek_line - 0.9) * ramp(x - 0.35 * y.clamp(max=-4), 13.2, 12)
    moustache = ramp(y + 0.1 * x.square(), -4.75, -5.2) * ramp(x, 3.7, 2.9)
    bare = ramp(outside_lips, 0.02, 0.25) * (1 - 0.8 * spot(1.5, -8.2, 0.9, 0.55)) * ramp(y, -14.5, -12.3)
    wrinkles = line((y + 0.03 * x.square() + 0.06 * rough) % 0.9 - 0.45, 0.09) * spot(0, 4.4, 4.5, 1.4)
    wrinkles += line((y / (x - 3.8).clamp(min=0.3) * 2.5) % 1 - 0.5, 0.17) * spot(5.1, -0.2, 0.5, 0.7)
    wrinkles += line(y + 1.35 - 0.3 * (x - 3.3).square(), 0.16) * spot(2.9, -1.2, 1.2, 1)
    wrinkles += line(x - 3.5 + 0.16 * (y + 7).square(), 0.17) * spot(2.7, -5.4, 3, 1.4)
    return {
        "flush": spot(4.2, -3.4, 2.2, 1.8)
        + 0.8 * spot(0, -3.6, 1.6, 1.3)
        + spot(12.5, -2, 2, 3)
        + spot(0, -9.7, 2, 1) / 2,
        "sockets": spot(2.9, -0.8, 1.6, 0.7) + spot(3.1, 0.7, 1.7, 0.6) + spot(1.6, 0, 0.5, 0.9) / 2,
        "lash line": ramp(eye, 1.5, 0.9) * (0.35 + 0.65 * ramp(y, -0.2, 0.2)) * ramp(x, 1.8, 2.5),
        "wrinkles": wrinkles,
        "lips": lips,
        "upper lip": lips * ramp(y, -6.95, -6.6),
        "lip lines": lips * noise(2, 30, 220),
        "pores": noise(3, 260, 260),
        "freckles": ramp(noise(4, 150, 150), 1.2, 2.2) * spot(1.5, -2.2, 5, 2.8),
        "shine": 0.55
        + 0.5 * spot(0, -2.8, 1.2, 2.2)
        + 0.3 * spot(0, 4, 4, 2.5)
        + 0.3 * spot(4, -2, 2, 1.2)
        + 0.6 * lips,
        "beard": torch.maximum(jaw, moustache) * bare,
        "goatee": moustache * bare,
        "whiskers": noise(5, 90, 300),
        "brow hairs": (side.abs() * 26 - y * (14 + 9 * x) + 2.5 * noise(6, 110, 110)).sin(),
        "nose": (y < 0.5) & (y > -4.75) & (x < 0.65 + 1.2 * ramp(y, -0.3, -4.2)),
    }


def _brows(rng: np.random.Generator, who: Person) -> Tensor:
    """How far inside the brows each texel lies, in cm. Their middle line is fixed, under the landmarks."""
    x, y = texels()[0, :1].abs(), texels()[1, :, :1]
    start, end = rng.uniform(0.7, 1.3), rng.uniform(5.2, 5.8)
    middle = 1.92 + rng.uniform(0, 0.12) - torch.where(x < 3.7, rng.uniform(0.03, 0.075), 0.2) * (x - 3.7).square()
    half = (rng.uniform(0.22, 0.38) + 0.1 * who.male) * (1 - rng.uniform(0.45, 0.75) * ramp(x, 3.2, end))
    return half - 0.6 * ramp(x, start + 0.6, start - 0.6) - 0.4 * ramp(x, end - 0.4, end + 0.5) - (y - middle).abs()


@lru_cache(maxsize=32)
def paint(number: int) -> Tensor:
    """A person's texture (5, SIZE, SIZE): linear red, green and blue, shine, and the class in `PARTS`."""
    who, rng, zone = person(number), np.random.default_rng([number, 2]), zones()
    fair, make_up = 1 - who.tone, rng.uniform() ** 2 * (not who.male)
    melanin = {
        "sockets": rng.uniform(0.08, 0.35) + 0.25 * make_up,
        "lash line": 1.1 + 1.6 * make_up,
        "wrinkles": 0.01 + 0.26 * who.age,
        "lips": rng.uniform(0.05, 0.25) * fair,
        "upper lip": 0.1 + 0.3 * who.tone,
        "lip lines": 0.05,
        "pores": 0.022 + 0.02 * who.age,
        "freckles": 0.04 + 0.4 * fair * (rng.uniform() < 0.25),
    }
    blood = {"flush": rng.uniform(0.08, 0.4) * (0.3 + 0.7 * fair), "lips": (0.35 + 0.35 * fair) * (1 + make_up)}
    seeds = rng.integers(1 << 30, size=2).tolist()
    pigments = torch.stack([0.035 * noise(seeds[0], 14, 14), 0.03 * noise(seeds[1], 36, 36)])
    for pigment, amounts in zip(pigments, (melanin, blood), strict=True):
        for name, amount in amounts.items():
            pigment.add_(zone[name], alpha=amount)
    for row, column in rng.integers(50, SIZE - 50, (rng.poisson(1.5), 2)):  # moles
        pigments[0, row : row + 3, column : column + 3] += 0.8 * torch.outer(*[torch.tensor([0.5, 1, 0.5])] * 2)
    colour = torch.tensordot(-torch.stack([MELANIN, BLOOD], 1), pigments, 1).exp_().mul_(who.skin[:, None, None])

    brows = _brows(rng, who)
    hair = ramp(brows + 0.06 * zone["brow hairs"], -0.16, 0.24) * rng.uniform(0.82, 0.98)
    if who.beard:
        region = zone["goatee" if who.beard > 0.3 and rng.uniform() < 0.25 else "beard"]
        hair += (region * (1.25 * who.beard + 0.08 + 0.14 * who.beard**0.5 * zone["whiskers"])).clamp(0, 0.97)
    colour.lerp_(0.55 * who.hair[:, None, None] * (1 + 0.3 * zone["whiskers"]).abs(), hair.clamp(max=1))

    parts = torch.full((SIZE, SIZE), float(PARTS.index("skin")))
    for name, inside in {"nose": zone["nose"], "lips": zone["lips"] > 0.5, "brows": brows > -0.03}.items():
        parts.masked_fill_(inside, PARTS.index(name))
    shine = zone["shine"] * (1 + 0.14 * zone["pores"]) * (1 - hair).clamp(min=0) * rng.uniform(0.7, 1.3)
    return torch.cat([colour, shine[None], parts[None]])
