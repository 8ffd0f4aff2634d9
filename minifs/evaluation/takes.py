"""Check that a swapped file shows the same take as its original, and read the two in step.

    require_same_take(original, swapped, experts)    refuses another take, with a message that says why
    in_step(original, swapped)                       gives each frame that both have, on the original's pixels

A swap may replace a whole head, however badly, and the file may then be graded, rescaled or recompressed. So no
difference is enough to refuse a file, unless the face has also moved, the whole scene has changed, or the file
fits its original better when mirrored or at other moments.
"""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from minifs import geometry
from minifs.experts import Experts
from minifs.faces import find
from minifs.files import BadFile, say
from minifs.geometry import ANCHORS, BROWS, align, compose, crop, crop_side, invert, transform, zoom
from minifs.media.marks import is_marked, made_by_minifs
from minifs.media.video import read_frames

SAMPLES = 9  # frames that are checked, from the first to the last that both files have
REACH = 25  # frames on each side of a sample that are searched for a better fit
VIEW = 64  # pixels across the view of a head, which is twice as wide as the aligned crop
MOST_CROPPED = 0.1  # the share of its width or height that a file may have lost
HARDLY_MOVED, MOST_MOVED = 0.035, 0.05  # how far a swap moves a face, as a share of the aligned crop's side
# The first two are the correlations of edges that show a region to be unchanged. A difference under NOISE is noise.
KEPT_AROUND_FACE, KEPT_ANYWHERE, NOISE = 0.55, 0.9, 0.005


class Head:
    """The largest face in a frame of the original, and what the swapped frame shows in its place."""

    def __init__(self, face: Tensor, swapped: np.ndarray) -> None:
        self.view = compose(align(face), zoom(2.0))
        self.swapped = self.detail(swapped)
        points = transform(face, invert(self.view))
        forehead = points[BROWS] + (points[27] - points[33]) / 2
        outside = geometry.hull_distance(torch.cat([points, forehead])[None], VIEW)[0, 0] > 0.05
        places = transform(geometry.pixel_centres(VIEW, VIEW), self.view)
        self.around = (outside & ((places > 0) & (places < torch.tensor(swapped.shape[1::-1]))).all(-1)).numpy()

    def detail(self, frame: np.ndarray) -> np.ndarray:
        """The edges in this view, at even contrast, so that a caption or one strong edge cannot outweigh the rest."""
        edges = _edges(crop(frame, self.view, VIEW))
        return edges / np.sqrt(cv2.GaussianBlur(edges**2, (0, 0), 3) + 4)

    def fit(self, frame: np.ndarray) -> np.ndarray:
        """The correlation with a frame of the original: in the whole view, and around the face."""
        a, b = self.detail(frame), self.swapped
        parts = (a, b), (a[self.around], b[self.around])
        return np.array([np.vdot(x, y) / np.sqrt(np.vdot(x, x) * np.vdot(y, y) + 1e-9) for x, y in parts])


def in_step(original: Path, *others: Path) -> Iterator[list[np.ndarray]]:
    """The same frame of every file, each on the original's pixels, until the shortest file ends."""
    for first, *rest in zip(*(read_frames(path)[0] for path in (original, *others)), strict=False):
        yield [first, *(match_size(image, first, path) for image, path in zip(rest, others, strict=True))]


def require_same_take(original: Path, swapped: Path, experts: Experts) -> None:
    """Raise `BadFile` unless the files start together and show the same take. They may differ in length."""
    if made_by_minifs(original) and not is_marked(swapped):
        raise BadFile(f"The original, {original}, is marked as a swap, and {swapped} is not. Are they reversed?")
    counts = [read_frames(path)[1] for path in (original, swapped)]
    if min(counts) == 1 < max(counts):
        raise BadFile(f"{original} and {swapped} must match frame for frame, but one is a picture and one a video.")
    wanted = set(np.linspace(0, min(counts) - 1, SAMPLES).round().tolist())
    faults, heads = [], {}
    for n, (before, after) in enumerate(in_step(original, swapped)):
        if n in wanted and min(_edges(_thumbnail(image)).std() for image in (before, after)) > 0.1:  # not blank
            faces = find.find_faces(before, experts)
            if len(faces):
                heads[n] = Head(faces[0], after)
            faults.append(_frame_fault(before, after, faces, experts))
    reasons = [fault for fault in faults if fault]
    reason = max(reasons, key=reasons.count) if 2 * len(reasons) > len(faults) else None
    if reason := reason or _timing_fault(original, heads, counts[0] - counts[1]):
        raise BadFile(f"{swapped} does not show the same take as {original}: {reason}.")
    if counts[0] != counts[1]:
        say(f"{original} has {counts[0]} frames and {swapped} has {counts[1]}. Comparing the first {min(counts)}.")


def match_size(image: np.ndarray, original: np.ndarray, path: Path) -> np.ndarray:
    """A frame on its original's pixels. Encoders pad odd sizes by one; tools rescale, or crop both edges alike."""
    (height, width), (h, w) = original.shape[:2], image.shape[:2]
    if 0 <= h - height <= 1 and 0 <= w - width <= 1:
        return np.ascontiguousarray(image[:height, :width])
    least, most = sorted([width / w, height / h])
    if least < (1 - MOST_CROPPED) * most:
        raise BadFile(f"{path} is {w}×{h} but its original is {width}×{height}. They must show the same view.")
    fits, how = [], cv2.INTER_AREA if least < 1 else cv2.INTER_CUBIC
    for across, down in {(width, height), (round(least * w), round(least * h))}:  # stretched, or cropped
        left, top, filled = (width - across) // 2, (height - down) // 2, original.copy()
        filled[top : top + down, left : left + across] = cv2.resize(image, (across, down), interpolation=how)
        fits.append(filled)
    return min(fits, key=lambda fit: cv2.norm(fit, original))


def _frame_fault(before: np.ndarray, after: np.ndarray, faces: Tensor, experts: Experts) -> str | None:
    """Why a frame cannot be a swap of the original frame, whose faces are given; None if it can."""
    if len(faces):
        face = faces[0]
        (whole, around), (mirrored, _) = (Head(face, image).fit(before) for image in (after, cv2.flip(after, 1)))
        if mirrored > max(whole + 0.05, KEPT_AROUND_FACE):
            return "it is mirrored"
        if around > KEPT_AROUND_FACE:
            return None
        (here, there), found = find.follow([before, after], face.expand(2, -1, -1), experts)
        moved = (there - here)[ANCHORS].norm(dim=1).mean() / crop_side(align(face))
        if moved > MOST_MOVED if found[1] else len(find.find_faces(after, experts, faces)):
            return "its head is in another place"
        old, new = (cv2.cvtColor(_thumbnail(image, 32), cv2.COLOR_RGB2GRAY) for image in (before, after))
        if moved < HARDLY_MOVED and (cv2.absdiff(old, new) <= 2).mean() > 0.36:  # a new figure on the same backdrop
            return None
    return None if _best_kept(before, after) > KEPT_ANYWHERE else "it shows another scene"


def _timing_fault(original: Path, heads: dict[int, Head], missing: int) -> str | None:
    """Why the swapped heads, by frame number, are out of step with an original that has `missing` more frames."""
    if len(heads) < 2:
        return None
    lags: dict[int, dict[int, np.ndarray]] = {n: {} for n in heads}  # each head's fit to earlier and later frames
    for now, frame in zip(range(max(heads) + max(REACH, missing) + 1), read_frames(original)[0], strict=False):
        for n, head in heads.items():
            if abs(now - n) <= REACH or now - n == missing:
                lags[n][now - n] = head.fit(frame)
    summaries = [(fit[0], np.mean([*fit.values()], 0), np.max([*fit.values()], 0)) for fit in lags.values()]
    (own, own_around), (average, _), (best, best_around) = np.mean(summaries, 0)
    # A frame of another take fits its own moment little better than the average one. A stiff swap of a head that
    # holds still does too, but then what lies around the face is in step.
    if best - average > 2 * NOISE and own - average < 0.35 * (best - average) and best_around > own_around + NOISE:
        return "its head does not move in step"
    ends = [fit[missing][0] - fit[0][0] for fit in list(lags.values())[-2:] if missing > 0 and missing in fit]
    if ends and np.mean(ends) > NOISE + 0.05 * (1 - own):  # the two files end together
        return f"it lacks {missing} frames at its start or in its middle"
    return None


def _thumbnail(frame: np.ndarray, size: int = 96) -> np.ndarray:
    return cv2.resize(frame, (size, size), interpolation=cv2.INTER_AREA)


def _edges(image: np.ndarray) -> np.ndarray:
    """A difference of Gaussians, which is blind to exposure and to the finest detail."""
    grey = image.mean(-1, dtype=np.float32)
    return cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 1.6)


def _best_kept(before: np.ndarray, after: np.ndarray) -> float:
    """The local correlation of two frames' edges that the best twentieth of the textured area reaches."""
    a, b = _edges(_thumbnail(before)), _edges(_thumbnail(after))
    aa, bb, ab = (cv2.blur(product, (13, 13)) for product in (a * a, b * b, a * b))
    textured = aa >= min(0.5, aa.max() / 2)
    return float(np.percentile((ab / np.sqrt(np.abs(aa * bb) + 1e-6))[textured], 95))
