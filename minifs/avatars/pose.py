"""From scenes to meshes in front of the camera: shape, expression, the turn of the neck, perspective."""

from dataclasses import dataclass

import torch
from torch import Tensor

from minifs import UserError
from minifs.avatars import overlays
from minifs.avatars.head import head_model
from minifs.avatars.people import Person, Style, person, style
from minifs.avatars.places import Place, place
from minifs.avatars.raster import ramp
from minifs.avatars.scenes import EMOTIONS, Scene
from minifs.geometry import gaze_angles, gaze_vector, rotation

NECK = torch.tensor([[0.0], [-7], [-8]])  # the point that the head turns about
FIELD_CM, EYE_LEVEL = 37.0, 0.46  # a portrait's width, and how far down it the eyes are
# The eyes turn about points this far from midway between their corners, so that looking ahead centres the iris.
BEHIND_CORNERS = torch.tensor([[-0.05, 0.05], [0.18, 0.18], [-1.13, -1.13]])
PUPIL_CM = 1.1  # from the eyeball's centre to the pupil, as it appears through the cornea


@dataclass(frozen=True)
class Posed:
    people: list[Person]
    styles: list[Style]
    places: list[Place]
    turn: Tensor  # (N, 3, 3) from the head's frame to the camera's
    gaze: Tensor  # (N, 3)
    actions: Tensor  # (N, A)
    vertices: Tensor  # (N, 3, V) in the camera's frame, in cm, with perspective applied
    overlays: list[overlays.Overlay]  # likewise
    eyes: Tensor  # (N, 3, 2) centres of the eyeballs
    landmarks: Tensor  # (N, 3, 70)


def _actions(scenes: list[Scene], eye_in_head_deg: Tensor) -> Tensor:
    """Each scene's facial actions (N, A). The lids follow the gaze, as real ones do."""
    names, rows = head_model().action_names, []
    for scene, (pitch, yaw) in zip(scenes, eye_in_head_deg.tolist(), strict=True):
        for given, known in ((scene.emotion, EMOTIONS), (scene.holding or "hand", overlays.THINGS)):
            if given not in known:
                raise UserError(f"A scene cannot have '{given}'. Choose from: {', '.join(known)}.")
        if unknown := set(scene.actions) - set(names):
            raise UserError(f"There is no facial action '{unknown.pop()}'. Choose from: {', '.join(names)}.")
        emotion = EMOTIONS[scene.emotion]
        row = {name: scene.intensity * emotion.get(name, 0) + scene.actions.get(name, 0) for name in names}
        row |= {"eyeLookUp": pitch / 22, "eyeLookDown": -pitch / 30, "eyeLookLeft": -yaw / 45, "eyeLookRight": yaw / 45}
        for name in ("eyeLookUp", "eyeLookDown", "eyeWide", "eyeSquint"):
            row[name] *= 1 - min(row["eyeBlink"], 1)
        rows.append(list(row.values()))
    return torch.tensor(rows).clamp(0, 1)


def pose(scenes: list[Scene]) -> Posed:
    head = head_model()
    people, styles = [person(s.person) for s in scenes], [style(s.wears) for s in scenes]
    places = [place(s.place) for s in scenes]
    angles = torch.tensor([s.head_deg for s in scenes]).float()
    turn, shoulders = rotation(angles), rotation(angles * torch.tensor([0, 0.4, 0.15]))
    gaze = gaze_vector(torch.tensor([s.gaze_deg for s in scenes]).float())
    actions = _actions(scenes, gaze_angles((gaze[:, None] @ turn)[:, 0]))
    shapes = torch.stack([who.shape for who in people])
    vertices = shapes + torch.tensordot(actions, head.actions, 1)

    distance = torch.tensor([where.distance for where in places]).view(-1, 1, 1)
    shift = torch.tensor([[*s.shift_cm, 0.0] for s in scenes])[..., None]
    eye_level = -turn @ NECK  # the camera aims between the eyes

    def to_camera(points: Tensor, with_head: Tensor | float = 1.0) -> Tensor:
        points = (shoulders @ (points - NECK)).lerp_(turn @ (points - NECK), with_head) - eye_level
        points[:, :2] *= distance / (distance - points[:, 2:])
        return points + shift + 0.5 * (eye_level + NECK)

    hair = overlays.hair(styles, shapes)
    lash_lengths = torch.tensor([0.6 if who.male else 0.95 for who in people])
    # A hand belongs to whoever wears the clothes, so a true swap keeps it.
    colours = [person(s.wears).skin if s.holding == "hand" else place(s.place).thing for s in scenes]
    held = overlays.held(
        [s.holding for s in scenes], torch.tensor([s.held_at for s in scenes]).float(), torch.stack(colours)
    )
    sheets = [hair._replace(vertices=to_camera(hair.vertices, ramp(hair.vertices[:, 1:2], -26, -6)))]
    for overlay in (overlays.lashes(vertices, lash_lengths), overlays.glasses(styles, shapes), held):
        sheets.append(overlay._replace(vertices=to_camera(overlay.vertices)))

    _, y, z = head.rest
    vertices = to_camera(vertices, ramp(y + 0.55 * z, -21.5, -13.5))
    eyes = to_camera(head.points(shapes)[..., [[36, 39], [42, 45]]].mean(-1) + BEHIND_CORNERS)
    landmarks = torch.cat([head.points(vertices), eyes + PUPIL_CM * gaze[..., None]], 2)
    return Posed(people, styles, places, turn, gaze, actions, vertices, sheets, eyes, landmarks)


def to_portrait(points: Tensor) -> Tensor:
    """Points (N, 3, P) in cm to positions (N, P, 2) in a head-and-shoulders picture, from 0 to 1."""
    return torch.stack([0.5 + points[:, 0] / FIELD_CM, EYE_LEVEL - points[:, 1] / FIELD_CM], -1)
