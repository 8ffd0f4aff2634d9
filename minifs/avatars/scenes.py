"""Scenes: everything that decides a picture, as plain values. Change one with `dataclasses.replace`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d

from minifs.avatars.overlays import THINGS
from minifs.geometry import gaze_angles, gaze_vector, rotation

# The seven basic emotions as facial actions, after the Facial Action Coding System's prototypes.
EMOTIONS: dict[str, dict[str, float]] = {
    "neutral": {},
    "happiness": {"mouthSmile": 1.0, "cheekSquint": 0.5, "eyeSquint": 0.2, "mouthUpperUp": 0.3, "jawOpen": 0.14},
    "sadness": {"browInnerUp": 0.9, "browDown": 0.3, "mouthFrown": 0.45, "mouthShrugLower": 0.25, "eyeBlink": 0.1},
    "surprise": {"browInnerUp": 0.8, "browOuterUp": 0.9, "eyeWide": 0.7, "jawOpen": 0.45},
    "fear": {
        "browInnerUp": 0.9,
        "browDown": 0.4,
        "eyeWide": 0.9,
        "mouthStretch": 0.5,
        "mouthUpperUp": 0.2,
        "jawOpen": 0.24,
    },
    "anger": {"browDown": 1.0, "eyeSquint": 0.5, "eyeWide": 0.25, "mouthPress": 0.7, "noseSneer": 0.2},
    "disgust": {"noseSneer": 0.9, "mouthUpperUp": 0.6, "browDown": 0.5, "cheekSquint": 0.4, "mouthFrown": 0.2},
}
# Shapes that the mouth makes in speech: ah, ee, oh, oo, m, f, s.
VISEMES: list[dict[str, float]] = [
    {"jawOpen": 0.38, "mouthLowerDown": 0.2, "mouthUpperUp": 0.15},
    {"jawOpen": 0.12, "mouthStretch": 0.35, "mouthSmile": 0.2, "mouthLowerDown": 0.35, "mouthUpperUp": 0.25},
    {"jawOpen": 0.25, "mouthFunnel": 0.55},
    {"jawOpen": 0.08, "mouthPucker": 0.6, "mouthFunnel": 0.25},
    {"mouthPress": 0.45, "mouthRollLower": 0.15, "mouthRollUpper": 0.15},
    {"jawOpen": 0.06, "mouthRollLower": 0.45, "mouthUpperUp": 0.3},
    {"jawOpen": 0.05, "mouthLowerDown": 0.45, "mouthUpperUp": 0.3},
]
TICS = ("browDown", "browInnerUp", "browOuterUp", "eyeSquint", "eyeWide", "mouthSmile", "mouthLeft", "mouthRight")


@dataclass(frozen=True)
class Scene:
    person: int
    gaze_deg: tuple[float, float] = (0.0, 0.0)  # pitch and yaw, in the camera's frame
    head_deg: tuple[float, float, float] = (0.0, 0.0, 0.0)  # pitch, yaw and roll
    emotion: str = "neutral"
    intensity: float = 1.0  # of the emotion
    actions: Mapping[str, float] = field(default_factory=dict)  # added to the emotion's, such as {"jawOpen": 0.3}
    style: int | None = None  # whose hair, glasses and clothes to wear; None is the person's own
    place: int = 0  # the light and the room
    holding: str | None = None  # one of THINGS
    held_at: tuple[float, float, float] = (0.0, -7.0, 0.0)  # its top's x and y in cm from the eyes, and its tilt
    shift_cm: tuple[float, float] = (0.0, 0.0)  # of the head in the picture

    @property
    def wears(self) -> int:
        return self.person if self.style is None else self.style


def true_swap(target: Scene, source: int) -> Scene:
    """The swap that no real data set has: the source's face, and everything else from the target."""
    return replace(target, person=source, style=target.wears)


def _look(head_deg: np.ndarray, eye_in_head_deg: np.ndarray) -> list[tuple[float, float]]:
    """Gaze in the camera's frame, from head angles (N, 3) and the turn of the eyes in their sockets (N, 2)."""
    head, eyes = torch.tensor(head_deg).float(), torch.tensor(eye_in_head_deg).float()
    angles = gaze_angles((rotation(head) @ gaze_vector(eyes)[..., None])[..., 0])
    return [(pitch, yaw) for pitch, yaw in angles.tolist()]


def random_scene(person: int, number: int, seed: int = 0, turn: float = 1.0) -> Scene:
    """A person's `number`th picture. The head turns up to 40° times `turn`, and the eyes up to 28° more."""
    rng = np.random.default_rng([person, number, seed, 4])
    head = turn * rng.normal(0, [8, 18, 5]).clip([-20, -40, -15], [20, 40, 15])
    eyes = rng.uniform([-18, -28], [16, 28])
    actions = {tic: rng.exponential(0.12) for tic in TICS if rng.uniform() < 0.3}
    if rng.uniform() < 0.45:
        loudness = rng.uniform(0.2, 1.1)
        actions |= {name: loudness * value for name, value in VISEMES[rng.integers(len(VISEMES))].items()}
    if rng.uniform() < 0.06:
        actions["eyeBlink"] = rng.uniform(0.1, 1)
    thing = str(rng.choice(THINGS)) if rng.uniform() < 0.07 else None
    side = rng.uniform(-1, 1)
    return Scene(
        person=person,
        gaze_deg=_look(head[None], eyes[None])[0],
        head_deg=tuple(head.tolist()),
        emotion=str(rng.choice(list(EMOTIONS), p=[0.42, 0.23, 0.07, 0.07, 0.07, 0.07, 0.07])),
        intensity=rng.uniform(0.4, 1),
        actions=actions,
        place=int(rng.integers(1 << 30)),
        holding=thing,
        held_at=(7 * side, rng.uniform(-8.5, -5.5) + 3 * abs(side), 25 * side + rng.normal(0, 10)),
    )


def talking_clip(person: int, seconds: float, fps: float = 25, seed: int = 0, emotion: str = "neutral") -> list[Scene]:
    """A scene for each frame of someone talking: the head drifts, the eyes jump and blink, the mouth speaks."""
    rng = np.random.default_rng([person, seed, 5])
    rate = 200  # motion is drawn at 200 Hz, so it is the same at any frame rate
    times = np.arange(round(rate * seconds) + 1) / rate

    def held_values(draw: np.ndarray, shortest: float, longest: float, blur: float) -> np.ndarray:
        """Hold one random row of `draw` after another for random times, and move between them in about 4 blur."""
        ends = np.cumsum(rng.uniform(shortest, longest, int(seconds / shortest) + 2))
        rows = rng.integers(len(draw), size=len(ends))[np.searchsorted(ends, times)]
        return gaussian_filter1d(draw[rows], blur * rate, axis=0)

    head = held_values(rng.normal(0, [6, 14, 3.5], (256, 3)).clip(-28, 28), 0.6, 1.8, 0.3)
    shift = held_values(rng.normal(0, [1.2, 0.5], (256, 2)), 0.8, 2, 0.45)
    fixations = held_values(rng.uniform([-14, -24], [12, 24], (256, 2)), 0.3, 1.1, 0.012)  # saccades of 50 ms
    eyes = (fixations - 0.4 * head[:, :2]).clip([-18, -28], [16, 28])
    names = sorted({name for viseme in VISEMES for name in viseme})
    visemes = np.array([[viseme.get(name, 0.0) for name in names] for viseme in VISEMES])
    speaking = held_values(np.array([0.0, 0.8, 1, 1, 1.1]), 0.4, 1.2, 0.06)
    tracks = dict(zip(names, held_values(visemes, 0.07, 0.2, 0.03).T * speaking, strict=True))
    tracks["browInnerUp"] = tracks["browOuterUp"] = held_values(np.array([0, 0, 0.15, 0.5]), 0.3, 1.2, 0.08)
    blinks = np.cumsum(rng.uniform(1, 4, int(seconds) + 1)) - 0.5
    since = times - blinks[np.searchsorted((blinks[:-1] + blinks[1:]) / 2, times)]
    tracks["eyeBlink"] = np.exp(-np.square(since / np.where(since < 0, 0.055, 0.11)))  # lids fall fast, rise slowly

    frames = (np.arange(max(round(seconds * fps), 1)) * rate / fps).astype(int)
    start = Scene(person, emotion=emotion, intensity=0.7, place=int(rng.integers(1 << 30)))
    return [
        replace(
            start,
            gaze_deg=gaze,
            head_deg=tuple(head[i].tolist()),
            shift_cm=tuple(shift[i].tolist()),
            actions={name: float(track[i]) for name, track in tracks.items()},
        )
        for i, gaze in zip(frames, _look(head[frames], eyes[frames]), strict=True)
    ]
