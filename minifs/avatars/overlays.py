"""What hangs before the head and lets light through at its edges: hair, lashes, glasses and held things.

Each is a sheet of vertices with a picture from one atlas on it. They are built in the head's own frame.
"""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from minifs.avatars.head import head_model
from minifs.avatars.people import Style
from minifs.avatars.raster import grid_quads, ramp, unit
from minifs.avatars.skin import noise
from minifs.geometry import pixel_centres, sample

TILE = 256
THINGS = ("hand", "microphone", "cup", "card")
TILES = ("strands", "curls", "lashes", "glasses 1", "glasses 2", "glasses 3", *THINGS)
ROWS, COLUMNS = 13, 49  # of the sheet of hair


class Overlay(NamedTuple):
    vertices: Tensor  # (N, 3, V)
    quads: Tensor  # (Q, 4)
    paint: Tensor  # (N, 6, V): red, green, blue, position in the atlas, and opacity added to the atlas's
    part: str


def _stroke(points: Tensor, start: tuple[float, float], end: tuple[float, float], radius: float) -> Tensor:
    """Height above the picture of a rod with round ends: 1 on its axis, 0 at its edge, negative outside."""
    a, along = torch.tensor(start), torch.tensor(end) - torch.tensor(start)
    t = ((points - a) @ along / along.square().sum().clamp(min=1e-9)).clamp(0, 1)
    return 1 - (points - a - t[..., None] * along).norm(dim=-1) / radius


@cache
def atlas() -> Tensor:
    """(2, tiles × TILE, TILE): opacity and brightness."""
    points = pixel_centres(TILE, TILE)
    u, v = points.unbind(-1)
    strands = 0.6 * noise(1, 5, 230, TILE) + 0.6 * noise(2, 7, 70, TILE) + 0.45 * noise(3, 4, 24, TILE)
    curls = 0.7 * noise(4, 90, 230, TILE) + 0.6 * noise(5, 36, 90, TILE)
    tiles = [(0.42 * strands, (0.42 * strands).exp()), (0.45 * curls, (0.5 * curls).exp())]
    tiles += [((1 - v) ** 0.7 * (0.75 + 0.5 * noise(6, 2, 50, TILE) * v.sqrt()), 1 + 0 * u)]

    x, y = (u - 0.5).abs() * 15, (0.5 - v) * 6  # cm
    for power, height, rim in ((4, 1.6, 0.17), (2.2, 2.05, 0.1), (3, 1.85, 0.06)):
        lens = (((x - 3.4) / 2.6).abs() ** power + ((y + 0.3) / height).abs() ** power) ** (1 / power)
        bar = (y - 0.65).abs() + 9 * (lens < 1)
        frame = ramp(torch.minimum((lens - 1).abs() * 2, bar), rim + 0.04, rim - 0.04)
        glint = (lens < 1) * (0.015 + 0.05 * ramp((u * 15 % 6.8 + 0.6 * y - 2).abs(), 0.8, 0.2))
        tiles += [(torch.maximum(frame, glint), (1 + 0.25 * y).clamp(min=0.5) + 4 * (1 - frame) * (lens < 1))]

    fingers = [((0.37 + 0.085 * i, 0.5), (0.3 + 0.125 * i, 0.1 + 0.035 * abs(i - 1.2) ** 1.6), 0.046) for i in range(4)]
    hand = [*fingers, ((0.4, 0.72), (0.17, 0.48), 0.052), ((0.5, 0.58), (0.5, 0.7), 0.18), ((0.5, 0.7), (0.5, 1), 0.13)]
    microphone = [((0.5, 0.2), (0.5, 0.24), 0.13), ((0.5, 0.3), (0.5, 1), 0.065)]
    heights = [torch.stack([_stroke(points, *rod) for rod in rods]).amax(0) for rods in (hand, microphone)]
    heights += [torch.minimum(1 - (u - 0.5).abs() / (0.24 - 0.07 * v), 12 * (0.33 - (v - 0.42).abs()))]
    heights += [40 * torch.minimum(0.2 - (u - 0.5).abs(), 0.42 - (v - 0.5).abs())]
    patterns = [0.03 * curls, 0.4 * curls * (v < 0.33), -0.6 * ((v - 0.42).abs() < 0.1), 0.25 * noise(7, 16, 4, TILE)]
    for relief, pattern in zip(heights, patterns, strict=True):
        facing = (1 - (1 - relief.clamp(0, 1)).square()).sqrt()
        tiles += [(ramp(relief, 0, 0.06) * ramp(v, 0.99, 0.95), (0.35 + 0.65 * facing) * (1 + pattern).abs())]
    return torch.cat([torch.stack(tile) for tile in tiles], 1)


def _paint(colours: Tensor, tiles: list[str], u: Tensor, v: Tensor, opacity: Tensor | float = 0.0) -> Tensor:
    """Pack an overlay's values. `colours` is (N, 3); the rest broadcast to (N, V)."""
    first = torch.tensor([TILES.index(tile) for tile in tiles])[:, None]
    rows = torch.broadcast_tensors(
        *colours.T[..., None], u, (first + v.clamp(0.02, 0.98)) / len(TILES), u * 0 + opacity
    )
    return torch.stack(rows, 1)


def column(styles: list[Style], field: str) -> Tensor:
    """One number from each style, (N, 1)."""
    return torch.tensor([[float(getattr(style, field))] for style in styles])


def hairline(styles: list[Style], around: Tensor) -> Tensor:
    """The height in cm at which the hair ends, at angles (K,) around the head from the nose. Gives (N, K)."""
    side, top, length = around.abs(), column(styles, "hairline"), column(styles, "length")
    short = top - (top - 3.2) * ramp(side, 30, 58) - 5.2 * ramp(side, 56, 74) + 3.4 * ramp(side, 78, 90)
    short = short - 8 * ramp(side, 102, 135)
    parted = torch.tensor([[style.cut == "parted"] for style in styles])
    curtain = parted * (0.075 * (around - column(styles, "parting")).abs() - 0.9)
    long = top - curtain.clamp(max=top - 1.5) - 3 * ramp(side, 40, 62) - length * ramp(side, 54, 84)
    return torch.where(length > 0, long, short)


def hair(styles: list[Style], shapes: Tensor) -> Overlay:
    """A sheet that runs from the crown to the hairline, lifted off the scalp. Long hair hangs from the temples."""
    head, n = head_model(), len(styles)
    evenly = torch.linspace(-1, 1, COLUMNS)
    around = 125 * evenly + 55 * evenly**5
    ends, along = hairline(styles, around), torch.linspace(0, 1, ROWS)[:, None]
    length, volume, parting = (column(styles, field)[..., None] for field in ("length", "volume", "parting"))
    # Distance down each strand in cm, on a skull of about 9 cm radius whose middle is 3 cm above the eyes.
    reach = 9 * torch.pi / 2 - 9 * ((ends - 3) / 9.6).clamp(0, 1).asin() + (3 - ends).clamp(min=0) + 0.5
    distance = reach[:, None] * along  # (N, ROWS, COLUMNS)
    on_scalp = distance.clamp(max=torch.where(length > 0, 15.0, 21.0))

    scalp = head.scalp + (shapes - head.rest)[..., head.scalp_vertices]
    down = (on_scalp / 9).rad2deg() / 135
    place = torch.stack([((around + 180) / 10 + 0.5).expand_as(down) / 37, (18 * down + 0.5) / 19], -1)
    points = sample(scalp, place)
    outward = unit(points - torch.tensor([0, 3.0, -6.7])[:, None, None])
    steepness = (1 + (torch.gradient(reach, dim=1)[0] / torch.gradient(around)[0] / 0.14).square()).sqrt()
    to_edge = (reach[:, None] - distance) / steepness[:, None]
    lumps = torch.stack([noise(int(1e4 * style.volume), 5, 16, COLUMNS)[:: COLUMNS // (ROWS - 1)] for style in styles])
    curly = torch.tensor([style.cut == "curls" for style in styles])[:, None, None]
    trimmed = torch.where(length > 0, 1, 1 - torch.where(curly, 0.5, 0.75) * ramp(distance, 8, 17))
    lift = volume * (1 + 0.13 * lumps * ramp(distance, 0, 4)) * trimmed * (1 - (-to_edge / 1.6).exp())
    hanging = distance - on_scalp
    lift = lift + 0.25 + 1.2 * ramp(distance, 12, 17) * ramp(around.abs(), 58, 80) * (length > 0)
    points = points + outward * lift[:, None]
    points[:, 1] -= hanging

    # Strands fall from the crown. In parted hair they also sweep away from the parting.
    parted = torch.tensor([style.cut == "parted" for style in styles])[:, None, None]
    off_parting = around - parting
    sweep = parted * off_parting.clamp(-25, 25) / 25 * (distance.clamp(max=15) - 15) * -5.5
    u = 0.5 + (around + sweep + 3 * lumps + ~parted * 0.1 * parting * (distance - 9)) / 330
    shaved = torch.tensor([style.cut == "shaved" for style in styles])[:, None, None]
    opacity = (1.25 * to_edge - 0.2).clamp(max=torch.where(shaved, 1.4, 3))
    tiles = ["curls" if style.cut in ("curls", "shaved") else "strands" for style in styles]
    colours = torch.stack([style.hair for style in styles])
    paint = _paint(colours, tiles, u.flatten(1), (distance / 34).flatten(1), opacity.flatten(1))
    inside = 1 - 0.55 * ramp(hanging, 0, 5) * ramp(around.abs(), 85, 115)  # behind the neck
    paint[:, :3] *= (inside * (1 - 0.5 * parted * ramp(off_parting.abs(), 7, 0))).view(n, 1, -1)
    return Overlay(points.flatten(2), grid_quads(ROWS, COLUMNS), paint, "hair")


def lashes(vertices: Tensor, lengths: Tensor) -> Overlay:
    """A strip along each lid. `lengths` (N,) is 1 for long lashes."""
    root, tip = vertices[..., head_model().lashes].unbind(-2)  # (N, 3, 4, L)
    n, count = len(root), root.shape[-1]
    tip = root.lerp(tip, lengths.view(n, 1, 1, 1) * torch.tensor([1, 1, 0.5, 0.5])[:, None])
    u, v = torch.linspace(0, 1, count).repeat(8), torch.arange(2.0).repeat_interleave(count).repeat(4)
    sparse = torch.tensor([0, 0, -0.4, -0.4]).repeat_interleave(2 * count) - 0.6 * ramp(u, 0.3, 0)
    quads = torch.cat([grid_quads(2, count) + 2 * count * lid for lid in range(4)])
    paint = _paint(torch.full((n, 3), 0.008), ["lashes"] * n, u, v, sparse)
    return Overlay(torch.stack([root, tip], -2).flatten(2), quads, paint, "skin")


def glasses(styles: list[Style], shapes: Tensor) -> Overlay:
    """A band around the face: the frame in front, and its last column stretched back to the ears as arms."""
    points = head_model().points(shapes)
    width = (points[:, 0, 16] - points[:, 0, 0])[:, None] / 2 + 0.35
    x = torch.tensor([-1.1, -1, -0.5, 0, 0.5, 1, 1.1]) * width
    z = points[:, 2, 27, None] + 0.75 - torch.tensor([10.5, 1.1, 0.25, 0, 0.25, 1.1, 10.5])
    y = points[:, 1, 36:48].mean(1, True) + 0 * x
    vertices = torch.cat([torch.stack([x, y + 3, z], 1), torch.stack([x, y - 3, z], 1)], 2)
    u = torch.tensor([0.01, 0.05, 0.275, 0.5, 0.725, 0.95, 0.99]).repeat(2)
    tiles = [f"glasses {max(style.glasses, 1)}" for style in styles]
    paint = _paint(torch.stack([style.frame for style in styles]), tiles, u, torch.arange(2.0).repeat_interleave(7))
    return Overlay(vertices * (column(styles, "glasses") > 0)[..., None], grid_quads(2, 7), paint, "occluder")


def held(things: list[str | None], places: Tensor, colours: Tensor) -> Overlay:
    """A card 20 cm high in front of the nose. `places` (N, 3) is its top's x and y in cm, and its tilt in degrees."""
    u, v = torch.tensor([0.0, 1, 0, 1]), torch.tensor([0.0, 0, 1, 1])
    x, y, tilt = places.T[..., None]
    across, up, cos, sin = 20 * (u - 0.5), 2 - 20 * v, tilt.deg2rad().cos(), tilt.deg2rad().sin()
    vertices = torch.stack([x + cos * across - sin * up, y + sin * across + cos * up, 0 * x + 0 * u + 8], 1)
    present = torch.tensor([thing is not None for thing in things])[:, None, None]
    paint = _paint(colours, [thing or THINGS[0] for thing in things], u, v)
    return Overlay(vertices * present, grid_quads(2, 2), paint, "occluder")
