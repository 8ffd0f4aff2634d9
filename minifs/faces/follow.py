"""Follow faces from frame to frame by their places, without asking yet whose they are.

Searching a whole frame is dear, so faces are followed by their own landmarks, and the frame is searched only now
and then. The result is a tracklet for each followed face. One can slip to another person, at a cut, a dissolve or a
crossing: `handovers.py` finds where, from the embeddings that are kept here.
"""

from __future__ import annotations

import itertools
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np
import torch
from torch import Tensor

from minifs.faces import find, recognise
from minifs.geometry import ANCHORS, POINTS, align, compose, crop, crop_side, pixel_centres, to_tensor, zoom

if TYPE_CHECKING:
    from minifs.experts import Experts

KEY_FRAME = 12  # frames between searches for new faces, and at most between two embeddings of a face
PATIENCE = 25  # frames for which a lost face is searched for in every frame
# A look is a tiny picture of the head, inside an oval that leaves out the background.
OVAL = np.hypot(*((pixel_centres(16, 16).numpy() - (0.5, 0.42)) / (0.25, 0.46)).transpose(2, 0, 1)) < 1
PATCH = 48  # pixels a side of the grey picture of the head that is kept with each embedding
NEW_LOOK = 0.002  # a face is embedded again once its look has changed by this much (1 - correlation)


def patch_of(landmarks: Tensor) -> Tensor:
    """The matrix of a crop that is wide enough for the whole head."""
    return compose(align(landmarks), zoom(1.5))


@dataclass
class Sighting:
    """One face in one frame."""

    landmarks: Tensor  # (70, 2)
    centre: np.ndarray  # (2,)
    size: float  # of the aligned crop, in pixels
    look: np.ndarray  # of mean 0 and length 1, so that exposure does not count
    crowded: bool = False  # another head may cover this one

    @classmethod
    def of(cls, frame: np.ndarray, landmarks: Tensor) -> Sighting:
        look = crop(frame, patch_of(landmarks), 16)[OVAL].astype(np.float32).ravel()
        look -= look.mean()
        centre, size = landmarks[ANCHORS].mean(0).numpy(), float(crop_side(align(landmarks)))
        return cls(landmarks, centre, size, look / max(float(np.linalg.norm(look)), 1e-6))


class Tracklet:
    """A followed face: a row for each frame, and a sample of its embedding whenever its look changes.

    The columns are flat arrays, because many small tensors that stay would splinter the heap of a long clip.
    """

    def __init__(self, face: Sighting) -> None:
        self.last, self.sampled, self.velocity = face, face, np.zeros(2, np.float32)  # in pixels a frame
        self.frames, self.landmarks = array("q"), array("f")
        self.jumps = array("b")  # whether the row comes after a cut, a loss or a leap
        self.crowded = array("b")
        self.rows, self.embeddings, self.patches = array("q"), array("f"), bytearray()  # of the samples

    def cost(self, face: Sighting, now: int) -> float:
        """How badly the face fits here; infinite if it is too far away."""
        gap = now - self.frames[-1]
        places = self.last.centre + np.outer([0, gap], self.velocity)  # it stopped, or it went on
        away = float(np.linalg.norm(places - face.centre, axis=1).min()) / self.last.size
        unlike = 1 - float(self.last.look @ face.look)
        return unlike + 0.05 * away + 0.001 * gap if away < min(0.6 + 0.1 * gap, 1.5) else np.inf

    def add(self, frame: np.ndarray, face: Sighting, now: int, cut: bool) -> bool:
        """Add a row, and say whether it is a sample, which then awaits its embedding."""
        step = face.centre - self.last.centre
        jump = cut or not self.frames or self.frames[-1] < now - 1 or bool(np.linalg.norm(step) > 0.6 * face.size)
        self.last, self.velocity = face, np.zeros_like(step) if jump else (self.velocity + step) / 2
        changed = face.look @ self.sampled.look < 1 - NEW_LOOK
        if is_sample := jump or changed or len(self.frames) - self.rows[-1] >= KEY_FRAME:
            self.sampled = face
            self.rows.append(len(self.frames))
            self.patches += cv2.cvtColor(crop(frame, patch_of(face.landmarks), PATCH), cv2.COLOR_RGB2GRAY).tobytes()
        self.frames.append(now)
        self.jumps.append(jump)
        self.crowded.append(face.crowded)
        self.landmarks.frombytes(face.landmarks.float().numpy().tobytes())
        return is_sample

    def points(self) -> Tensor:
        return torch.frombuffer(self.landmarks, dtype=torch.float32).view(-1, POINTS, 2)

    def embedded(self) -> Tensor:
        return torch.frombuffer(self.embeddings, dtype=torch.float32).view(len(self.rows), -1)


def follow_faces(frames: Iterable[np.ndarray], experts: Experts) -> list[Tracklet]:
    """The tracklets in the order of their first faces, the larger first."""
    tracklets, recent, waiting = list[Tracklet](), list[Tracklet](), list[tuple[Tracklet, np.ndarray]]()

    def embed_waiting() -> None:
        embeddings = recognise.embed(to_tensor(np.stack([image for _, image in waiting])), experts)
        for (tracklet, _), embedding in zip(waiting, embeddings.numpy(), strict=True):
            tracklet.embeddings.frombytes(embedding.tobytes())
        waiting.clear()

    for now, (frame, cut) in enumerate(_with_cuts(frames)):
        recent = [t for t in recent if now - t.frames[-1] <= PATIENCE]
        faces = [] if cut else _distinct(_follow(frame, [t for t in recent if t.frames[-1] == now - 1], experts))
        if not faces or len(faces) < len(recent) or now % KEY_FRAME == 0:
            found = find.find_faces(frame, experts, [face.landmarks for face in faces]).cpu()
            faces = _distinct(faces + [Sighting.of(frame, landmarks) for landmarks in found])

        # Where two people cross, one's landmarks can slide to the other. So pair them afresh, the best fit first.
        fits = [(t.cost(face, now), n, k) for n, t in enumerate(recent) for k, face in enumerate(faces)]
        homes: dict[int, Tracklet] = {}
        for cost, n, k in sorted(fits):
            if cost < np.inf and k not in homes and recent[n] not in homes.values():
                homes[k] = recent[n]
        for k, face in enumerate(faces):
            if k not in homes:
                homes[k] = Tracklet(face)
                tracklets.append(homes[k])
                recent.append(homes[k])
            if homes[k].add(frame, face, now, cut):
                waiting.append((homes[k], crop(frame, align(face.landmarks), recognise.SIZE)))
        if len(waiting) >= 16:
            embed_waiting()
    if waiting:
        embed_waiting()
    return tracklets


def _with_cuts(frames: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, bool]]:
    """Each frame, and whether it starts a shot: its thumbnail changes far more than those before did."""
    last, changes = None, deque([0.0], maxlen=5)
    for frame in frames:
        step = max(min(frame.shape[:2]) // 128, 1)
        thumbnail = cv2.resize(frame[::step, ::step], (32, 32), interpolation=cv2.INTER_AREA).astype(np.float32)
        change = 0.0 if last is None else float(np.abs(thumbnail - last).mean())  # in grey levels
        yield frame, change > 6 + 3 * float(np.median(changes))
        last = thumbnail
        changes.append(change)


def _follow(frame: np.ndarray, tracklets: list[Tracklet], experts: Experts) -> list[Sighting]:
    """Look for each face where it is heading."""
    if not tracklets:
        return []
    guess = torch.stack([t.last.landmarks + torch.from_numpy(t.velocity) for t in tracklets])
    for _ in range(2):  # a face that was far from the guess is measured again, on a better crop
        landmarks, present = (result.cpu() for result in find.follow([frame] * len(guess), guess, experts))
        moved, guess = distance(landmarks, guess)[present], landmarks[present]
        if not (moved > 0.05).any():
            break
    return [Sighting.of(frame, landmarks) for landmarks in guess]


def _distinct(faces: list[Sighting]) -> list[Sighting]:
    """Of sightings of one face, keep the first. Note which faces touch."""
    kept: list[Sighting] = []
    for face in faces:
        if all(np.linalg.norm(face.centre - other.centre) > 0.3 * other.size for other in kept):
            kept.append(face)
    for a, b in itertools.combinations(kept, 2):
        if np.linalg.norm(a.centre - b.centre) < 0.6 * (a.size + b.size):
            a.crowded = b.crowded = True
    return kept


def distance(a: Tensor, b: Tensor) -> Tensor:
    """How far apart two sets of landmarks (..., 70, 2) put the crop, as a share of its size."""
    return (a - b)[..., ANCHORS, :].norm(dim=-1).mean(-1) / crop_side(align(b))
