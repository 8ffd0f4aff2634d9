"""Light and colour. Light is worked out at the vertices; texture, highlights and the eyes at the pixels."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from minifs.avatars.head import EYEBALL, MOUTH, SKIN, head_model
from minifs.avatars.overlays import Overlay, column, hairline
from minifs.avatars.pose import PUPIL_CM, Posed
from minifs.avatars.raster import ramp, unit, vertex_normals
from minifs.avatars.skin import to_texture, unroll

CAMERA = torch.tensor([0.0, 0, 1])
SCATTER = torch.tensor([[0.11], [0.03], [0.015]])  # red travels farthest under the skin, into the shadows


def stacked(items: list, field: str) -> Tensor:
    return torch.stack([getattr(item, field) for item in items])


def _light(posed: Posed, normals: Tensor, lit: Tensor | float, sky: Tensor | float) -> tuple[Tensor, Tensor]:
    """Diffuse light (N, 3, V), and the cosine (N, lamps, V) of each normal to each lamp's mirror direction."""
    directions, colours = stacked(posed.places, "directions"), stacked(posed.places, "colours")
    lambert = (directions @ normals + 0.12).clamp_(min=0).mul_(lit / 1.12)
    ambient = stacked(posed.places, "sky")[..., None] * (sky * (0.85 + 0.2 * normals[:, 1:2]))
    return ambient.baddbmm_(colours.mT, lambert), unit(directions + CAMERA, 2) @ normals


@cache
def _chart() -> Tensor:
    return to_texture(unroll(head_model().rest))


def head_values(posed: Posed) -> Tensor:
    """What the pixels need from each vertex, (N, 9, V): diffuse light, highlight, chart, clothing."""
    head, n = head_model(), len(posed.people)
    x, y, z = head.rest
    normals = vertex_normals(posed.vertices, head.quads)
    nearest_lamps = (25 * stacked(posed.places, "directions") @ posed.turn @ head.lamps.T).softmax(-1)
    gap = (posed.landmarks[..., 62] - posed.landmarks[..., 66]).norm(dim=1)[:, None, None]  # between the lips
    near_lips = torch.where(head.material == MOUTH, ramp(z, -4.5, 2.6), ramp(z, -0.5, 2.2)) ** 1.5
    in_mouth = (head.material > EYEBALL) * near_lips * (0.1 + 0.85 * ramp(gap, 0.15, 0.8))

    # The hair shades the skin just under its edge.
    around = (x.atan2(z + 6.7).rad2deg() / 5).round().long() + 36
    below_hair = hairline(posed.styles, torch.linspace(-180, 180, 73))[:, around] - y
    thick = column(posed.styles, "volume").clamp(max=1)
    shade = (1 - 0.5 * thick * ramp(below_hair, 1.2, -1.5) * ramp(y, -17, -12))[:, None]
    lit = (nearest_lamps @ head.lit).where(head.material == SKIN, in_mouth + 0.8 * (head.material == EYEBALL))
    sky = head.open_sky.where(head.material == SKIN, in_mouth + 0.8 * (head.material == EYEBALL))
    diffuse, mirror = _light(posed, normals, lit * shade, sky * shade)
    diffuse += SCATTER * (head.material == SKIN) * sky.sqrt() * (1 - diffuse).clamp(min=0)

    mirror = mirror.clamp_(min=0.3).square_().square_().square_()  # the eighth power: a broad sheen
    gloss = (0.035 * mirror + 0.09 * mirror.square().square_()) * lit * shade
    highlight = stacked(posed.places, "colours").mean(2)[:, None] @ gloss + 0.03 * sky * (1 - normals[:, 2:]).square()
    scoop = column(posed.styles, "neckline")
    under_collar = (
        -14.2 - (2.2 + 4.5 * scoop) * ramp(z, -13, -3) * ramp(x.abs(), 9, 1) - y + 0.8 * (x.abs() - 7.5).clamp(min=0)
    )
    under_collar = under_collar - 9 * ramp(y, -13, -11)
    extras = [_chart().expand(n, -1, -1), under_collar[:, None], y.expand(n, 1, -1), x.expand(n, 1, -1)]
    return torch.cat([diffuse, highlight, *extras], 1)


def overlay_values(posed: Posed, overlay: Overlay) -> Tensor:
    """An overlay's paint (N, 6, V), lit."""
    normals = vertex_normals(overlay.vertices, overlay.quads)
    normals = normals * normals[:, 2:].sign()  # a sheet is lit on the side that we see
    diffuse, mirror = _light(posed, normals, 1.0, 1.0)
    colour = overlay.paint[:, :3] * diffuse
    if overlay.part == "hair":
        sheen = stacked(posed.places, "colours").mT @ mirror.clamp(min=0.3) ** 20
        colour = 0.8 * colour + sheen * (0.022 + 0.3 * overlay.paint[:, :3])
    return torch.cat([colour, overlay.paint[:, 3:]], 1)


def cloth(posed: Posed, scene: Tensor, under_collar: Tensor, height: Tensor) -> Tensor:
    """The colour (3, P) of clothes, for P pixels of these scenes."""
    stripes = 1 - column(posed.styles, "stripes")[scene, 0] * ramp((3 * height).sin(), 0, 0.5)
    hem = 1 - 0.3 * ramp(under_collar, 1.1, 0.8)
    return stacked(posed.styles, "cloth").T[:, scene] * stripes * hem


def mouth(material: Tensor, x: Tensor) -> Tensor:
    """The colour (3, P) of teeth, tongue and throat."""
    gaps = ramp((torch.pi * (x.abs() / 0.82) ** 1.2).sin().abs(), 0, 0.25)
    teeth = torch.tensor([[0.8], [0.74], [0.62]]) * (0.6 + 0.4 * gaps)
    return torch.where(material == MOUTH, torch.tensor([[0.36], [0.08], [0.08]]), teeth)


def eyes(posed: Posed, scene: Tensor, points: Tensor, light: Tensor, blur: Tensor) -> Tensor:
    """The colour (3, P) of pixels that lie on the eyeballs at `points` (P, 3). `blur` is a pixel's width in cm."""
    offsets = points[..., None] - posed.eyes[scene]  # (P, 3, 2)
    which = offsets.square().sum(1).argmin(1)
    offset, gaze = offsets[torch.arange(len(scene)), :, which], posed.gaze[scene]

    # The iris is a flat disc, square to the gaze. Follow each pixel's ray to its plane.
    across = offset[:, :2] - PUPIL_CM * gaze[:, :2]
    depth = (across * gaze[:, :2]).sum(1) / gaze[:, 2].clamp(min=0.2)
    radius, angle = (across.square().sum(1) + depth.square()).sqrt(), across[:, 1].atan2(across[:, 0])
    number = torch.tensor([who.number % 97 for who in posed.people])[scene]
    size, pupil = (0.555 + 0.0007 * number, 0.27 - 0.07 * stacked(posed.places, "colours").sum((1, 2))[scene] / 3)
    fibres = 1 + 0.22 * (23 * angle + number + 2 * (9 * angle).sin()).sin() * ramp(blur, 0.15, 0.04)
    iris = stacked(posed.people, "iris").T[:, scene] * fibres * (1.15 - 0.85 * ramp(radius, 0.72 * size, size))
    iris = iris * (1 + torch.tensor([[0.5], [0.15], [-0.3]]) * ramp(radius, 0.42, 0.22))
    iris = (iris * ramp(radius, pupil - blur, pupil + blur)).clamp(min=0.003)

    # In the head's frame, the upper lid is a parabola between the corners. It shades what lies under it.
    local = (offset[:, None] @ posed.turn[scene])[:, 0]
    lids = posed.turn.mT @ (posed.landmarks[..., 36:48].unflatten(2, (2, 6)) - posed.eyes[..., None]).flatten(2)
    lid = lids.unflatten(2, (2, 6))[scene, :, which]  # (P, 3, 6)
    sideways = ((2 * local[:, 0] - lid[:, 0, 0] - lid[:, 0, 3]) / (lid[:, 0, 3] - lid[:, 0, 0])).square()
    under_lid = lid[:, 1, 1:3].mean(1).lerp(lid[:, 1, [0, 3]].mean(1), 1.1 * sideways - 0.1) - local[:, 1]
    shade = (0.3 + 0.7 * ramp(under_lid, -0.08, 0.42)) * (1 - 0.3 * sideways.clamp(max=1))
    white = torch.tensor([[0.74], [0.69], [0.65]]).lerp(torch.tensor([[0.62], [0.3], [0.27]]), ramp(sideways, 0.4, 1.1))
    white = white * (1 - 0.3 * torch.tensor([who.tone for who in posed.people])[scene])
    colour = iris.lerp(white, ramp(radius, size - blur - 0.02, size + blur + 0.02)) * light * shade

    # The key lamp's reflection in the cornea, a sphere of 0.78 cm that sits 0.55 cm along the gaze.
    mirror = F.normalize(stacked(posed.places, "directions")[:, 0] + CAMERA)[scene]
    glint = (offset - 0.55 * gaze - 0.78 * mirror)[:, :2].square().sum(1) / (0.003 + blur.square())
    return colour + (-glint).clamp(min=-20).exp() * 0.005 / (0.003 + blur.square()) * ramp(under_lid, 0, 0.15)
