"""Follow faces through a video: who is where in each frame, without jitter.

Searching a whole frame is dear, so faces are followed by their own landmarks, and the frame is searched only
now and then. Tracks are numbered from 0 as they appear, the larger face first: track 0 is the main face.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
import torch
from torch import Tensor

from minifs.faces import find
from minifs.files import BadFile, progress_bar
from minifs.geometry import (
    ANCHORS,
    BROWS,
    KEYPOINTS,
    Faces,
    align,
    compose,
    crop,
    crop_side,
    invert,
    pixel_centres,
    transform,
    turn_gaze,
    zoom,
)
from minifs.media.video import read_frames

if TYPE_CHECKING:
    from minifs.experts import Experts

Tracked = tuple[np.ndarray, dict[int, Tensor]]  # a frame, and the (70, 2) landmarks of each track in it

KEY_FRAME = 12  # frames between searches for new faces
PATIENCE = 25  # frames for which a lost face is searched for in every frame
MOST_LOST = 64  # lost tracks that are remembered
# A look is a tiny picture of the head, inside an oval that leaves out the background.
OVAL = np.hypot(*((pixel_centres(16, 16).numpy() - (0.5, 0.42)) / (0.25, 0.46)).transpose(2, 0, 1)) < 1
# The most that two looks of one person differ (1 - correlation): in the expected place, and anywhere else.
SAME_NEARBY, SAME_ANYWHERE = 0.25, 0.04
RECOGNISED = 0.65  # the least cosine at which a face that looks new is a lost track's. Few strangers reach it
RADIUS = 3  # frames on each side that smoothing looks at
JITTER = 0.025  # a move of much more than this share of the crop is real


@dataclass
class Sighting:
    """One face in one frame."""

    landmarks: Tensor  # (70, 2)
    centre: np.ndarray  # (2,)
    size: float  # of the aligned crop, in pixels
    look: np.ndarray  # of mean 0 and length 1, so that exposure does not count
    crowded: bool = False  # another head may cover this one, and spoil its look

    @classmethod
    def of(cls, frame: np.ndarray, landmarks: Tensor) -> Sighting:
        matrix = align(landmarks)
        look = crop(frame, compose(matrix, zoom(1.5)), 16)[OVAL].astype(np.float32).ravel()
        look -= look.mean()
        centre, size = landmarks[ANCHORS].mean(0).numpy(), float(crop_side(matrix))
        return cls(landmarks, centre, size, look / max(float(np.linalg.norm(look)), 1e-6))


@dataclass
class Track:
    """One person, as last seen."""

    last: Sighting
    born: int  # in which frame
    seen_at: int
    since: int  # the first frame of this unbroken run
    identity: Tensor  # the sum of the recogniser's vectors, from key frames and each run's first
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(2, np.float32))  # pixels a frame
    looks: deque[np.ndarray] = field(default_factory=lambda: deque(maxlen=16))  # earlier ones, all different

    def cost(self, face: Sighting, now: int, shot_start: int) -> float:
        """How badly the face fits this track; infinite if it is someone else."""
        unlike = 1 - max(float(look @ face.look) for look in [self.last.look, *self.looks])
        gap = min(now - self.seen_at, PATIENCE)
        places = self.last.centre + np.outer([0, gap], self.velocity)  # it stopped, or it went on
        away = float(np.linalg.norm(places - face.centre, axis=1).min()) / self.last.size
        # A face that comes back half hidden may start a new track. The old one can still claim it.
        cost = unlike + (0.15 if self.born > 0 and now - self.born < PATIENCE else 0)
        nearby = self.seen_at >= shot_start and away < min(0.6 + 0.1 * gap, 1.5)
        if nearby and (unlike < SAME_NEARBY or face.crowded):
            return cost + 0.05 * away + 0.001 * gap
        return cost + 0.1 if unlike < SAME_ANYWHERE else np.inf

    def update(self, face: Sighting, now: int, shot_start: int) -> None:
        step = face.centre - self.last.centre
        if shot_start <= self.seen_at == now - 1 and np.linalg.norm(step) < 0.6 * face.size:
            self.velocity = (self.velocity + step) / 2
        else:
            self.since, self.velocity = now, np.zeros_like(step)
        if all(look @ self.last.look < 1 - SAME_ANYWHERE / 2 for look in self.looks):
            self.looks.append(self.last.look)
        self.last, self.seen_at = face, now


def track(frames: Iterable[np.ndarray], experts: Experts, smooth: bool = True) -> Iterator[Tracked]:
    """Each frame with the landmarks of every face in it, by track. Only a few frames are held at a time."""
    window: deque[Any] = deque([None] * RADIUS, maxlen=2 * RADIUS + 1)
    for item in itertools.chain(_link(frames, experts), [None] * RADIUS):
        window.append(item)
        if len(window) == window.maxlen:
            frame, faces = window[RADIUS]
            steady = {}
            for (number, since), landmarks in faces.items():
                run = {n - RADIUS: other[1].get((number, since)) for n, other in enumerate(window) if other}
                near = {offset: points for offset, points in run.items() if points is not None}
                steady[number] = _smooth(near) if smooth and len(near) > 2 else landmarks
            yield frame, steady


def _link(frames: Iterable[np.ndarray], experts: Experts) -> Iterator[tuple[np.ndarray, dict[tuple[int, int], Tensor]]]:
    """Each frame with its raw landmarks, by (track, first frame of its run)."""
    tracks: dict[int, Track] = {}
    numbers, shot_start = itertools.count(), 0
    for now, (frame, cut) in enumerate(_with_cuts(frames)):
        shot_start = now if cut else shot_start
        recent = [t for t in tracks.values() if t.seen_at >= max(shot_start, now - PATIENCE)]
        faces = _distinct(_follow(frame, [t for t in recent if t.seen_at == now - 1], experts))
        if not faces or len(faces) < len(recent) or now % KEY_FRAME == 0:
            found = find.find_faces(frame, experts, [face.landmarks for face in faces]).cpu()
            faces = _distinct(faces + [Sighting.of(frame, landmarks) for landmarks in found])

        # Faces carry no name, since following can slip from one person to another where they cross.
        # Pair them with tracks afresh, the best fit first.
        fits = [(t.cost(face, now, shot_start), n, k) for n, t in tracks.items() for k, face in enumerate(faces)]
        unnamed = dict(enumerate(faces))
        for cost, number, k in sorted(fits):
            if cost < np.inf and k in unnamed and tracks[number].seen_at < now:
                tracks[number].update(unnamed.pop(k), now, shot_start)
        for face in unnamed.values():
            identity = _identity(frame, face, experts)
            if known := _recognise(identity, [t for t in tracks.values() if t.seen_at < now]):
                known.update(face, now, shot_start)
            else:
                tracks[next(numbers)] = Track(face, now, now, now, identity)
        for t in tracks.values():
            if t.born < t.seen_at == now and (t.since == now or now % KEY_FRAME == 0) and not t.last.crowded:
                t.identity = t.identity + _identity(frame, t.last, experts)

        lost = sorted((t.seen_at, n) for n, t in tracks.items() if t.seen_at < now and n != 0)
        for _, number in lost[:-MOST_LOST]:
            del tracks[number]
        yield frame, {(n, t.since): t.last.landmarks for n, t in tracks.items() if t.seen_at == now}


@torch.no_grad()
def _identity(frame: np.ndarray, face: Sighting, experts: Experts) -> Tensor:
    return experts.builtin_identity(Faces.cut([frame], face.landmarks[None], 112).images)[0]


def _recognise(identity: Tensor, lost: list[Track]) -> Track | None:
    """The lost track whose person this is, if any. After a cut they may have turned, and look nothing like before."""
    if not lost:
        return None
    cosines = torch.cosine_similarity(torch.stack([t.identity for t in lost]), identity[None])
    return lost[int(cosines.argmax())] if cosines.max() > RECOGNISED else None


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


def _follow(frame: np.ndarray, tracks: list[Track], experts: Experts) -> list[Sighting]:
    """Look for each face where it is heading."""
    if not tracks:
        return []
    guess = torch.stack([t.last.landmarks + torch.from_numpy(t.velocity) for t in tracks])
    for _ in range(2):  # a face that was far from the guess is measured again, on a better crop
        landmarks, present = (result.cpu() for result in find.follow([frame] * len(guess), guess, experts))
        moved, guess = _distance(landmarks, guess)[present], landmarks[present]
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


def _distance(a: Tensor, b: Tensor) -> Tensor:
    """How far apart two sets of landmarks (..., 70, 2) put the crop, as a share of its size."""
    return (a - b)[..., ANCHORS, :].norm(dim=-1).mean(-1) / crop_side(align(b))


def _smooth(near: dict[int, Tensor]) -> Tensor:
    """Steady the landmarks at offset 0, given those at the offsets around it.

    A straight line is fitted through time, so steady motion has no lag, even at the end of a run. The line
    gives the crop and the outline. Eyes and lips are only carried along with the crop, so they stay quick.
    """
    offsets, raw = torch.tensor(list(near), dtype=torch.float32), near[0]
    closeness = (-((offsets / RADIUS) ** 2)).exp()
    m1, m2 = closeness @ offsets, closeness @ offsets**2
    weights = closeness * (m2 - m1 * offsets)  # weighted least squares, read at offset 0
    line = torch.einsum("t,tpc->pc", weights / weights.sum(), torch.stack(list(near.values())))
    steady = transform(raw, compose(align(line), invert(align(raw))))
    steady[: BROWS.stop] = line[: BROWS.stop]
    return torch.lerp(raw, steady, 1 / (1 + (_distance(line, raw) / JITTER) ** 6))


def track_file(path: str | Path, experts: Experts, progress: bool = True) -> Iterator[Tracked]:
    """`track` for a picture or a video. At its end, a file without any face is an error."""
    frames, count = read_frames(path)
    return require_face(track(progress_bar(frames, count, path, progress), experts), path)


def require_face(tracked: Iterable[Tracked], path: str | Path) -> Iterator[Tracked]:
    any_face = False
    for frame, faces in tracked:
        any_face |= bool(faces)
        yield frame, faces
    if not any_face:
        raise BadFile(f"No face was found in {path}.")


def batches(tracked: Iterable[Tracked], most: int = 16, pixels: int = 40_000_000) -> Iterator[list[Tracked]]:
    """Frames in groups for a network: fewer at a time when they are large."""
    batch = []
    for item in tracked:
        batch.append(item)
        if len(batch) == most or len(batch) * item[0][..., 0].size >= pixels:
            yield batch
            batch = []
    if batch:
        yield batch


def main_faces(path: str | Path, size: int, experts: Experts, margin: float = 1.0) -> Iterator[Faces]:
    """Batches of aligned crops of a file's main face, from every frame that shows it."""
    for batch in batches(track_file(path, experts)):
        if shown := [(frame, faces[0]) for frame, faces in batch if 0 in faces]:
            frames, landmarks = zip(*shown, strict=True)
            yield Faces.cut(list(frames), torch.stack(landmarks), size, margin)


def face_batches(path: str | Path, experts: Experts) -> Iterator[tuple[int, list[tuple[int, int, np.ndarray, Tensor]]]]:
    """How many frames have been read, and (frame number, track, frame, landmarks) of each face in the latest few."""
    count = 0
    for batch in batches(track_file(path, experts)):
        numbered = enumerate(batch, count)
        count += len(batch)
        yield count, [(n, number, frame, points) for n, (frame, faces) in numbered for number, points in faces.items()]


@torch.no_grad()
def list_faces(path: str | Path, experts: Experts) -> list[dict[str, Any]]:
    """A row for each face in each frame: its place, in pixels of the upright picture, and its gaze."""
    rows = []
    for _, seen in face_batches(path, experts):
        if seen:
            frames, landmarks = [frame for *_, frame, _ in seen], torch.stack([points for *_, points in seen])
            crops = Faces.cut(frames, landmarks, 128)
            judged = experts.judge(crops.images)
            gaze, head = (turn_gaze(a.float().cpu(), crops.matrices) for a in (judged.gaze_deg, judged.head_deg))
            limits = torch.tensor(frames[0].shape[1::-1] * 2)
            columns = {
                "box": torch.cat([landmarks.amin(1), landmarks.amax(1)], 1).clamp(min=0).minimum(limits),
                "keypoints": landmarks[:, KEYPOINTS],
                "gaze_pitch_deg": gaze[:, 0],
                "gaze_yaw_deg": gaze[:, 1],
                "head_pitch_deg": head[:, 0],
                "head_yaw_deg": head[:, 1],
            }
            for k, (frame, number, *_) in enumerate(seen):
                values = {name: column[k].double().round(decimals=2).tolist() for name, column in columns.items()}
                rows.append({"frame": frame, "track": number, **values})
    return rows
