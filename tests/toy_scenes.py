"""Scenes of toy heads, and a stand-in for the face finder that reads them by the colour of their noses."""

from collections import Counter
from types import SimpleNamespace

import cv2
import numpy as np
import torch

from minifs.faces import find, recognise
from minifs.geometry import ANCHORS, TEMPLATE

SIZES = {"ann": 56, "bob": 44}
NOSES = {"ann": (255, 0, 0), "bob": (0, 0, 255)}
HEADS = {name: np.random.default_rng(seed).integers(70, 190, (4, 4, 3), np.uint8) for seed, name in enumerate(SIZES)}


def arc(centre, radii, start, stop, count):
    angles = torch.linspace(start, stop, count) * torch.pi
    return torch.tensor(centre) + torch.tensor(radii) * torch.stack([-angles.cos(), angles.sin()], 1)


SHAPE = torch.cat(  # 70 landmarks in the crop
    [
        arc((0.5, 0.35), (0.38, 0.58), 0, 1, 17),
        arc((0.5, 0.25), (0.3, -0.04), 0, 1, 10),
        arc((0.5, 0.33), (0.0, 0.24), 0, 0.5, 9),
        *(arc((x, 0.32), (0.07, -0.03), 0, 10 / 6, 6) for x in (0.34, 0.66)),
        arc((0.5, 0.69), (0.13, -0.05), 0, 22 / 12, 12),
        arc((0.5, 0.69), (0.09, -0.02), 0, 14 / 8, 8),
        torch.tensor([[0.34, 0.32], [0.66, 0.32]]),
    ]
)
SHAPE[ANCHORS] = TEMPLATE


def landmarks_of(name, place):
    return (SHAPE - 0.5) * SIZES[name] + torch.tensor(place, dtype=torch.float32)


def scene(background=128, **places):
    """A frame with each head centred on its (x, y). Later ones are in front."""
    frame = np.full((120, 240, 3), background, np.uint8)
    for name, (x, y) in places.items():
        across, down = SIZES[name] // 2 + 2, round(0.8 * SIZES[name])  # from the centre to the edge
        picture = cv2.resize(HEADS[name], (2 * across, 2 * down))
        picture[down - 3 : down + 3, across - 3 : across + 3] = NOSES[name]
        shift = np.array([[1.0, 0, x - across], [0, 1, y - down]])
        head = cv2.warpAffine(picture, shift, (240, 120), flags=cv2.INTER_NEAREST)
        frame = np.where(head.any(-1, keepdims=True), head, frame)
    return frame


def toy_experts(monkeypatch, noise=0.0):
    """Put the stand-in in place. The result serves as `experts`, and counts the searches."""
    calls, generator = Counter(), torch.Generator().manual_seed(0)

    def visible(frame):
        faces = []
        for name, colour in NOSES.items():
            ys, xs = np.nonzero(np.abs(frame.astype(int) - colour).max(-1) < 65)
            if len(xs) >= 12:
                jitter = noise * torch.randn(2, generator=generator)
                faces.append(landmarks_of(name, (xs.mean() + 0.5, ys.mean() + 0.5)) + jitter)
        return torch.stack(faces) if faces else torch.zeros(0, 70, 2)

    def find_faces(frame, experts, known=()):
        calls["search"] += 1
        return visible(frame)

    def follow(frames, landmarks, experts):
        better, present = landmarks.clone(), torch.zeros(len(frames), dtype=torch.bool)
        for n, frame in enumerate(frames):
            faces = visible(frame)
            away = (faces - landmarks[n]).mean(1).norm(dim=1)
            if (away < 12).any():
                better[n], present[n] = faces[away.argmin()], True
        return better, present

    def judge(images):
        angles = torch.tensor([10.0, -20.0]).expand(len(images), 2)
        return SimpleNamespace(gaze_deg=angles, head_deg=angles / 2)

    def landmarks(images):
        return SHAPE.expand(len(images), 70, 2), None

    def embed(images, experts):
        """How much of each nose's colour the middle of a crop holds."""
        apart = (255 * images[:, None] - torch.tensor([*NOSES.values()])[..., None, None]).abs().amax(2)
        return torch.nn.functional.normalize((apart < 65)[..., 42:70, 42:70].sum((2, 3)) + 0.1)

    def parse(images):
        return torch.eye(9)[1, :, None, None].expand(len(images), 9, *images.shape[2:])  # all skin

    monkeypatch.setattr(find, "find_faces", find_faces)
    monkeypatch.setattr(find, "follow", follow)
    monkeypatch.setattr(recognise, "embed", embed)
    monkeypatch.setattr(recognise, "commonness", lambda embeddings: torch.zeros(len(embeddings)))
    return SimpleNamespace(
        calls=calls, judge=judge, landmarks=landmarks, names={"identity": "builtin"}, parse=parse, fingerprint="toy"
    )
