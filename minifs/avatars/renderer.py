"""Render scenes to pictures, with the truth about each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from minifs.avatars import shading
from minifs.avatars.head import EYEBALL, head_model
from minifs.avatars.overlays import atlas
from minifs.avatars.pose import FIELD_CM, Posed, pose, to_portrait
from minifs.avatars.raster import depth_buffer, rasterise, split_quads
from minifs.avatars.scenes import EMOTIONS, Scene
from minifs.avatars.skin import paint
from minifs.geometry import PARTS, Faces, align, compose, gaze_angles, invert, sample, transform, turn_gaze, warp, zoom

PIXELS_AT_ONCE = 1 << 18  # small enough to stay in the processor's cache


@dataclass(frozen=True)
class Truth:
    """What only the renderer knows. Angles are (pitch, yaw), as they appear in the rendered picture."""

    gaze_deg: Tensor  # (N, 2)
    head_deg: Tensor  # (N, 2)
    parts: Tensor  # (N, S, S) uint8, into PARTS
    actions: Tensor  # (N, A), in the order of head_model().action_names
    emotion: Tensor  # (N,) into EMOTIONS
    tone: Tensor  # (N,) from 0, the lightest skin, to 1
    shape: Tensor  # (N, 3, 68) the person's landmarks at rest, in cm


@torch.no_grad()
def render(
    scenes: Sequence[Scene],
    size: int = 64,
    margin: float | None = 1.0,
    *,
    supersample: int = 2,
    texture: Callable[[int], Tensor] = paint,
) -> tuple[Faces, Truth]:
    """Aligned crops of the scenes, `margin` times as wide as usual; with None, head-and-shoulders portraits.

    The faces' matrices lead to the portrait of the same size. `texture` gives a person's skin.
    """
    step, faces, truths = max(PIXELS_AT_ONCE // (size * supersample) ** 2, 1), [], []
    for batch in (list(scenes[start : start + step]) for start in range(0, len(scenes), step)):
        posed = pose(batch)
        landmarks = to_portrait(posed.landmarks)
        view = zoom(1.0).expand(len(batch), 2, 3) if margin is None else compose(align(landmarks), zoom(margin))
        images, parts = _draw(posed, view, size, supersample, texture)
        inward = invert(view)
        faces.append(Faces(images, transform(landmarks, inward), size * view, torch.tensor([s.person for s in batch])))
        angles = [turn_gaze(gaze_angles(direction), inward) for direction in (posed.gaze, posed.turn[..., 2])]
        emotions = torch.tensor([list(EMOTIONS).index(scene.emotion) for scene in batch])
        tones = torch.tensor([who.tone for who in posed.people])
        shapes = head_model().points(shading.stacked(posed.people, "shape"))
        truths.append((*angles, parts, posed.actions, emotions, tones, shapes))
    return Faces.cat(faces), Truth(*map(torch.cat, zip(*truths, strict=True)))


def portraits(scenes: Sequence[Scene], size: int = 256) -> tuple[Faces, Truth]:
    """Head-and-shoulders pictures, as a camera would take them."""
    return render(scenes, size, None)


def _draw(posed: Posed, view: Tensor, size: int, fine: int, texture: Callable[[int], Tensor]) -> tuple[Tensor, Tensor]:
    """Draw at `fine` times the size: the room, the head, the overlays. Then average down and encode as sRGB."""
    room = warp(shading.stacked(posed.places, "room"), view, size)
    colour, parts, depth = _draw_head(posed, view, size * fine, texture)
    colour, parts = _draw_overlays(posed, view, size * fine, colour, parts, depth)
    colour = F.avg_pool2d(colour.view(4, len(view), size * fine, size * fine), fine).transpose(0, 1)
    light = colour[:, :3] + (1 - colour[:, 3:]) * room
    light = light - 0.3 * (light - 0.6).clamp(0, 1.67).square()  # highlights roll off, as on film
    parts = parts.view(len(view), size * fine, size * fine)[:, fine // 2 :: fine, fine // 2 :: fine]
    return light.clamp(1e-6, 1).log().div(2.2).exp(), parts.byte()


def _project(vertices: Tensor, view: Tensor) -> Tensor:
    return torch.cat([transform(to_portrait(vertices), invert(view)).mT, vertices[:, 2:]], 1)


def _draw_head(
    posed: Posed, view: Tensor, size: int, texture: Callable[[int], Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """Colour with opacity (4, P), parts (P,) and depth (P,), over the P pixels of all the pictures."""
    head, n = head_model(), len(view)
    depth, nearest = depth_buffer(rasterise(_project(posed.vertices, view), split_quads(head.quads), size), n * size**2)
    values = nearest.interpolate(shading.head_values(posed)).T
    values = torch.zeros(n * size**2, values.shape[1]).index_copy_(0, nearest.pixel, values).T.contiguous()
    light, highlight, chart, (under_collar, y, x) = values[:3], values[3], values[4:6], values[6:]
    covered = depth > -1e3

    places = chart.T.reshape(n, 1, size, size, 2)
    skins = [texture(who.number)[None] for who in posed.people]
    skin = torch.cat([sample(skin[:, :4], at) for skin, at in zip(skins, places, strict=True)], 2).view(4, -1)
    parts = [
        F.grid_sample(s[:, 4:], 2 * at - 1, "nearest", "border", False) for s, at in zip(skins, places, strict=True)
    ]
    part = torch.cat(parts).view(-1) * covered
    colour = torch.cat([skin[:3] * light + skin[3] * highlight, covered[None]])

    clothed = (under_collar > 0).nonzero()[:, 0]
    fabric = shading.cloth(posed, clothed // size**2, under_collar[clothed], y[clothed])
    colour[:3, clothed], part[clothed] = fabric * light[:, clothed], PARTS.index("background")

    materials = head.material.repeat(n).take(nearest.corners[:, 0])
    inside = (materials > EYEBALL).nonzero()[:, 0]
    pixel = nearest.pixel[inside]
    colour[:3, pixel] = shading.mouth(materials[inside], x[pixel]) * light[:, pixel]
    part[pixel] = PARTS.index("mouth")

    eyeballs = nearest.take((materials == EYEBALL).nonzero()[:, 0])
    pixel, scene = eyeballs.pixel, eyeballs.pixel // size**2
    blur = 0.5 * FIELD_CM * view[:, :, 0].norm(dim=1)[scene] / size
    colour[:3, pixel] = shading.eyes(posed, scene, eyeballs.interpolate(posed.vertices).T, light[:, pixel], blur)
    part[pixel] = PARTS.index("eyes")
    return colour, part, depth


def _draw_overlays(
    posed: Posed, view: Tensor, size: int, colour: Tensor, parts: Tensor, depth: Tensor
) -> tuple[Tensor, Tensor]:
    """Lay each overlay over the picture. Where an overlay lies on itself, the nearer layer decides the colour."""
    for overlay in posed.overlays:
        layers = rasterise(_project(overlay.vertices, view), split_quads(overlay.quads), size, two_sided=True)
        layers = layers.take((layers.depth > depth.take(layers.pixel)).nonzero()[:, 0])
        if len(layers.pixel) == 0:
            continue
        values = layers.interpolate(shading.overlay_values(posed, overlay))
        opacity, brightness = sample(atlas()[None], values[3:5].T[None, None])[0, :, 0]
        opacity = (opacity + values[5]).clamp(0, 0.999)
        weight = opacity * (0.7 * layers.depth).exp() + 1e-20
        terms = torch.cat([values[:3] * (brightness * weight), weight[None], (1 - opacity).log()[None]])
        pixel, slot = layers.pixel.unique(return_inverse=True)
        sums = torch.zeros(5, len(pixel)).index_add_(1, slot, terms)
        cover = 1 - sums[4].exp()
        colour[:, pixel] = colour[:, pixel].lerp(sums[:4] / sums[3], cover)
        if overlay.part != "skin":
            parts[pixel[cover > 0.5]] = PARTS.index(overlay.part)
            depth.scatter_reduce_(0, layers.pixel, layers.depth.where(opacity > 0.5, -1e4), "amax")
    return colour, parts
