"""Find where a followed face becomes another person's: at a cut, a dissolve, a wipe or a crossing.

The embeddings alone cannot say. One person's drift as they talk, turn or walk into other light, about as far as the
most alike strangers' lie apart. So a doubtful change counts only if the picture, too, shows an edit or a crossing.
"""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minifs.faces import recognise
from minifs.faces.follow import KEY_FRAME, PATCH, Tracklet, patch_of
from minifs.faces.recognise import SAME_PERSON, match, pose_of, turned
from minifs.geometry import compose, invert, pixel_centres, warp, zoom

LAGS = sorted({round(1.5**n) for n in range(17)})  # each sample is compared with those this many before it
DOUBTFUL = SAME_PERSON + 0.02  # a lower match may be a handover,
CERTAIN = 0.45  # and is one, whatever the picture shows, if the means on both sides match less than this
LOOKALIKE = 0.72  # a match up to this is one too, if the picture shows a gradual edit
PASSING = 0.8  # unless those means match better than this: then two grimaces were unlike, and not two people
STILL_THEM = 0.7  # on a scale from 1 for the person before to -1 for the person after
SAME_POSE = 0.065  # the most that `turned` gives for it: about 13°
SAME_HEAD = 0.66  # the least correlation between the edges of two pictures of one head in one pose
GHOSTED = 0.8  # halfway through a dissolve, the outline has under this share of its strength
OUT = np.hypot(*((pixel_centres(PATCH, PATCH).numpy() - (0.5, 0.45)) / (0.36, 0.46)).transpose(2, 0, 1))  # 1: outline


class Edges(NamedTuple):
    """The fine structure of an aligned head. All faces have much the same, but hair and outlines differ."""

    pattern: np.ndarray  # of length 1, and the same in any light
    strength: float  # the energy along the outline

    @classmethod
    def of(cls, patch: np.ndarray) -> "Edges":
        grey = patch.astype(np.float32)
        plain, relative = (
            cv2.GaussianBlur(x, (0, 0), 0.7) - cv2.GaussianBlur(x, (0, 0), 2) for x in (grey, np.log(grey + 8))
        )
        pattern = (relative / np.sqrt(cv2.GaussianBlur(relative**2, (0, 0), 4) + 1e-4))[OUT < 1]
        return cls(pattern / (np.linalg.norm(pattern) + 1e-6), float(np.mean(plain[(OUT > 0.55) & (OUT < 1.1)] ** 2)))


def handovers(tracklet: Tracklet) -> list[tuple[int, int]]:
    """For each handover, the last sample of one person and the first of the next. Those between are nobody's."""
    rows, embeddings, points = tracklet.rows, tracklet.embedded(), tracklet.points()[list(tracklet.rows)]
    poses, common, samples = pose_of(points), recognise.commonness(embeddings), torch.arange(len(points))
    patches = torch.frombuffer(tracklet.patches, dtype=torch.uint8).view(-1, 1, PATCH, PATCH)
    found: list[tuple[int, int]] = []
    free = np.ones(len(rows), bool)  # whether no handover lies between each sample and the next

    def widened(i: int, j: int) -> tuple[int, int]:
        """A dissolve goes on for as long as its two ends keep moving apart."""
        for _ in range(min(j - i - 1, 8)):
            i -= int(i > 0 and free[i - 1] and embeddings[j] @ (embeddings[i] - embeddings[i - 1]) > 0)
            j += int(j + 1 < len(rows) and free[j] and embeddings[i] @ (embeddings[j] - embeddings[j + 1]) > 0)
        return i, j

    @lru_cache(256)
    def edges(sample: int) -> Edges:
        return Edges.of(patches[sample, 0].numpy())

    def is_handover(i: int, j: int, score: float) -> bool:
        a, b = _passage(embeddings, i, j)
        lasting, _ = _compare_sides(embeddings, poses, slice(max(i - 7, 0), i + 1), slice(j, j + 8))
        if score < DOUBTFUL and lasting < CERTAIN:
            return True
        if score > DOUBTFUL - 0.07 and lasting > PASSING and not any(tracklet.jumps[rows[i] + 1 : rows[j] + 1]):
            return False
        if edges(i).pattern @ edges(j).pattern > SAME_HEAD:  # a blink, a fade, a lamp, or a hand over the face
            return False
        if b - a > 1 and turned(poses[i], poses[j]) < SAME_POSE:
            middle = np.mean([edges(round(a + share * (b - a))).strength for share in (0.4, 0.5, 0.6)])
            if middle < GHOSTED * min(edges(i).strength, edges(j).strength):
                return True
        elif score > DOUBTFUL:
            return False
        between = slice(rows[a] + 1, rows[b] + 1)
        broken = any(tracklet.jumps[between]) or any(tracklet.crowded[between])
        return (broken and score < DOUBTFUL) or _is_edit(patches, points, a, b)

    for lag in (lag for lag in LAGS if lag < 2 * len(rows)):  # the shortest first, so that none takes in two handovers
        earlier = (samples - lag).clamp(min=0)
        scores = (embeddings[earlier] * embeddings).sum(1) - (common[earlier] + common) / 2
        scores += turned(poses[earlier], poses)
        for j in scores.argsort()[: int((scores < LOOKALIKE).sum())].tolist():
            if (
                (i := int(earlier[j])) < j
                and free[i:j].all()
                and is_handover(*(ends := widened(i, j)), float(scores[j]))
            ):
                found.append(_passage(embeddings, *ends))
                free[slice(*found[-1])] = False

    merged: list[tuple[int, int]] = []  # one dissolve can be found in parts, with a few mixed faces between them
    for a, b in sorted(found):
        start, end = merged[-1] if merged else (0, 0)
        is_shot = tracklet.jumps[rows[end]] and tracklet.jumps[rows[a + 1]] and end - start == b - a == 1
        if merged and not is_shot and rows[a] - rows[end] < max(KEY_FRAME, rows[b] - rows[a], rows[end] - rows[start]):
            a = merged.pop()[0]
        merged.append((a, b))
    bounds = [(0, 0), *merged, (len(rows) - 1, 0)]
    around = zip(bounds, merged, bounds[2:], strict=False)
    return [(a, b) for (_, first), (a, b), (last, _) in around if not _one_person(embeddings, poses, first, a, b, last)]


def _one_person(embeddings: Tensor, poses: Tensor, first: int, a: int, b: int, last: int) -> bool:
    """Whether all that comes before sample a, all that comes after b, and each sample between them is one person.

    A turn of the head can look like a wipe, and a grimace like a dissolve. The whole of each side is better evidence.
    """
    score, both = _compare_sides(embeddings, poses, slice(first, a + 1), slice(b, last + 1))
    return bool(score > LOOKALIKE and match(embeddings[a : b + 1], both).min() > SAME_PERSON)


def _compare_sides(embeddings: Tensor, poses: Tensor, *sides: slice) -> tuple[Tensor, Tensor]:
    """How well the means of two runs of samples match, allowing for their poses; and the embedding midway."""
    before, after = (F.normalize(embeddings[side].mean(0, keepdim=True)) for side in sides)
    return match(before, after) + turned(*(poses[side].mean(0) for side in sides)), F.normalize(before + after)


def _passage(embeddings: Tensor, i: int, j: int) -> tuple[int, int]:
    """Between samples i and j: the first that is like j, and the last before it that is like i."""
    side = embeddings[i : j + 1] @ (embeddings[i] - embeddings[j]) / (1 - embeddings[i] @ embeddings[j])
    first = int((side < -STILL_THEM).nonzero()[0])
    return i + int((side[:first] > STILL_THEM).nonzero()[-1]), i + first


def _is_edit(patches: Tensor, points: Tensor, a: int, b: int) -> bool:
    """Whether the pictures from sample a to sample b are made of those two, where a moving head would draw new ones.

    In a dissolve each is a weighted sum of the two. In a wipe, or at a cut, each of its pixels is one or the other.
    """
    index = torch.linspace(a, b, min(b - a + 1, 9)).round().long()
    places = patch_of(points[index])
    views = compose(invert(places), compose(places[len(index) // 2], zoom(0.9)))  # all of one part of the frame
    images = warp(patches[index].float(), views, PATCH - 4).flatten(1)
    moved, change = images - images[0], images[-1] - images[0]
    weights = moved @ change / change.square().sum().clamp(min=1e-6)
    not_a_sum = (moved - weights[:, None] * change).abs().mean(1).max()
    not_either = torch.minimum(moved.abs(), (moved - change).abs()).mean(1).max()
    return bool(not_a_sum < 0.28 * change.abs().mean() or not_either < 0.25 * change.abs().mean())
