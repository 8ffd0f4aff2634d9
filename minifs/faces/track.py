"""Who is where in each frame of a file, without jitter.

A file is read twice. The first reading follows its faces, cuts each tracklet wherever it passes to another person,
and joins the pieces that show one person into a track. The second hands out the frames with their faces. Tracks are
numbered from 0 as they appear, the larger face first.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minifs.faces import recognise
from minifs.faces.follow import Tracklet, distance, follow_faces
from minifs.faces.handovers import DOUBTFUL, LOOKALIKE, handovers
from minifs.files import BadFile, progress_bar, user_path
from minifs.geometry import BROWS, KEYPOINTS, Faces, align, compose, crop_side, invert, transform, turn_gaze
from minifs.media.video import read_frames

if TYPE_CHECKING:
    from minifs.experts import Experts

Tracked = tuple[np.ndarray, dict[int, Tensor]]  # a frame, and the (70, 2) landmarks of each track in it
Item = TypeVar("Item")

RADIUS = 3  # frames on each side that smoothing looks at
JITTER = 0.025  # a move of much more than this share of the crop is real
LIMITS = "A face must be at least 32 pixels wide and 1/16 of the shorter side, tilted under 45°, and not in profile."


@dataclass(eq=False)
class Track:
    """One person's faces in one file, with a row for each frame that shows them."""

    frames: np.ndarray  # (N,), rising
    landmarks: Tensor  # (N, 70, 2), as found
    jumps: np.ndarray  # (N,) whether the row comes after a cut, a loss or a leap, where smoothing starts again
    total: Tensor  # the sum of its embeddings
    number: int = 0
    file: Path = Path()

    @property
    def embedding(self) -> Tensor:
        return F.normalize(self.total, dim=0)

    @cached_property
    def sizes(self) -> Tensor:
        return crop_side(align(self.landmarks))

    @cached_property
    def area(self) -> float:
        return float(self.sizes.square().sum())

    @property
    def pose(self) -> Tensor:
        return recognise.pose_of(self.landmarks).mean(0)

    def meets(self, other: Track) -> bool:
        """Whether the two are ever in one frame, which one person cannot be."""
        places = np.searchsorted(self.frames, other.frames).clip(max=len(self.frames) - 1)
        return bool((self.frames[places] == other.frames).any())

    def __add__(self, other: Track) -> Track:
        frames, jumps = np.append(self.frames, other.frames), np.append(self.jumps, other.jumps)
        order, landmarks = frames.argsort(), torch.cat([self.landmarks, other.landmarks])
        return Track(frames[order], landmarks[order], jumps[order], self.total + other.total, self.number)

    def __str__(self) -> str:
        (x, y), first = self.landmarks[0].mean(0).tolist(), self.frames[0]
        seen = f" in {len(self.frames)} frames from frame {first}" if self.frames[-1] else ""
        return f"track {self.number}, {self.sizes.mean():.0f} pixels wide{seen} at ({x:.0f}, {y:.0f})"

    def steady(self, row: int) -> Tensor:
        """The row's landmarks, smoothed with those of its unbroken neighbours."""
        near = {
            other - row: self.landmarks[other]
            for other in range(max(row - RADIUS, 0), min(row + RADIUS + 1, len(self.frames)))
            if not self.jumps[min(row, other) + 1 : max(row, other) + 1].any()
        }
        return _smooth(near) if len(near) > 2 else self.landmarks[row]


def tracks_of(frames: Iterable[np.ndarray], experts: Experts) -> list[Track]:
    """The people in the frames, by number. Only one frame is held at a time."""
    families = [_pieces(tracklet) for tracklet in follow_faces(frames, experts)]
    # The two sides of a dissolve each hold a little of the other, and so need a better match to be one person.
    neighbours = [(a, b) for family in families for a, b in pairwise(family) if b.frames[0] > a.frames[-1] + 1]
    parted = [(a, b) for a, b in neighbours if recognise.match(a.embedding[None], b.embedding[None]) < LOOKALIKE]
    pieces = [piece for family in families for piece in family]

    tracks, homes = list[Track](), dict[Track, int]()
    embeddings = torch.stack([piece.embedding for piece in pieces]) if pieces else torch.empty(0)  # rows for tracks
    for piece in sorted(pieces, key=lambda piece: -len(piece.frames)):  # a long piece's embedding is the surer
        barred = {homes.get(b if a is piece else a) for a, b in parted if piece in (a, b)}
        scores = recognise.match(piece.embedding[None], embeddings[: len(tracks)])[0]
        alike = scores.argsort(descending=True)[: int((scores > DOUBTFUL).sum())].tolist()
        homes[piece] = n = next((n for n in alike if n not in barred and not tracks[n].meets(piece)), len(tracks))
        tracks[n : n + 1] = [tracks[n] + piece if n < len(tracks) else piece]
        embeddings[n] = tracks[n].embedding
    tracks.sort(key=lambda track: (track.frames[0], -track.sizes[0]))
    for number, one in enumerate(tracks):
        one.number = number
    return tracks


def _pieces(tracklet: Tracklet) -> list[Track]:
    """The tracklet without its handovers. The rows after a sample look like it, and go with it."""
    found, rows, jumps = handovers(tracklet), tracklet.rows, np.array(tracklet.jumps, bool)
    firsts, lasts = [0, *(b for _, b in found)], [*(a for a, _ in found), len(rows) - 1]
    ends = [*(rows[a + 1] for a, _ in found), len(jumps)]
    jumps[[rows[first] for first in firsts]] = True
    columns = np.asarray(tracklet.frames), tracklet.points(), jumps
    return [
        Track(*(column[rows[first] : end] for column in columns), tracklet.embedded()[first : last + 1].sum(0))  # type: ignore[call-arg,arg-type]
        for first, last, end in zip(firsts, lasts, ends, strict=True)
    ]


def with_faces(frames: Iterable[np.ndarray], tracks: Sequence[Track], smooth: bool = True) -> Iterator[Tracked]:
    """Each frame with the landmarks of those of the tracks that are in it, by number."""
    for now, frame in enumerate(frames):
        rows = ((one, int(one.frames.searchsorted(now))) for one in tracks if one.frames[0] <= now <= one.frames[-1])
        shown = [(one, row) for one, row in rows if one.frames[row] == now]
        yield frame, {one.number: one.steady(row) if smooth else one.landmarks[row] for one, row in shown}


def track(frames: Iterable[np.ndarray], experts: Experts, smooth: bool = True) -> Iterator[Tracked]:
    """Each frame with the landmarks of every face in it, by track. It holds them all: `track_file` does not."""
    frames = list(frames)
    return with_faces(frames, tracks_of(frames, experts), smooth)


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
    return torch.lerp(raw, steady, 1 / (1 + (distance(line, raw) / JITTER) ** 6))


def ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The same frames, or groups of them. Another thread decodes the next while the caller works on this one."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


def find_tracks(path: str | Path, experts: Experts, progress: bool = True) -> list[Track]:
    """The people in a picture or a video. A file without any face is an error."""
    frames, count = read_frames(path)
    frames = progress_bar(ahead(frames), count, f"Finding faces in {Path(path).name}", progress)
    if not (tracks := tracks_of(frames, experts)):
        raise BadFile(f"No face was found in {path}. {LIMITS}")
    for one in tracks:
        one.file = user_path(path)
    return tracks


def track_file(path: str | Path, experts: Experts, progress: bool = True) -> Iterator[Tracked]:
    """`track` for a picture or a video of any length."""
    tracks, (frames, count) = find_tracks(path, experts, progress), read_frames(path)
    return with_faces(progress_bar(frames, count, path, progress), tracks)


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


def face_batches(path: str | Path, experts: Experts) -> Iterator[tuple[list[int], list[int], list[np.ndarray], Tensor]]:
    """Every face of a file, a few at a time: their frames' numbers, their tracks, their frames and their landmarks."""
    count = 0
    for batch in batches(track_file(path, experts)):
        seen = [(n, k, frame, points) for n, (frame, faces) in enumerate(batch, count) for k, points in faces.items()]
        count += len(batch)
        if seen:
            numbers, tracks, frames, landmarks = zip(*seen, strict=True)
            yield list(numbers), list(tracks), list(frames), torch.stack(landmarks)


@torch.no_grad()
def list_faces(path: str | Path, experts: Experts) -> list[dict[str, Any]]:
    """A row for each face in each frame: its place, in pixels of the upright picture, and its gaze."""
    rows = []
    for numbers, tracks, frames, landmarks in face_batches(path, experts):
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
        for k, (frame, number) in enumerate(zip(numbers, tracks, strict=True)):
            values = {name: column[k].double().round(decimals=2).tolist() for name, column in columns.items()}
            rows.append({"frame": frame, "track": number, **values})
    return rows
