"""Find faces: a detector proposes places, and the landmark network confirms and refines them."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from minifs.experts import Experts
from minifs.experts.scan import distinct
from minifs.geometry import FLIP, MIRROR, POINTS, align, compose, crop, crop_side, to_tensor, transform
from minifs.models.experts import Landmarker

SURE, STILL_THERE = 0.9, 0.3  # how likely a face must be to be found, and to be followed


def _refine(
    frames: list[np.ndarray], matrices: Tensor, experts: Experts, mirror: bool = False
) -> tuple[Tensor, Tensor]:
    """Landmarks in the frames' pixels from rough crops, and how likely each is to be a face."""
    if not frames:
        return torch.zeros(0, POINTS, 2), torch.zeros(0)
    windows = compose(matrices, Landmarker.view())
    images = to_tensor(np.stack([crop(*both, Landmarker.shape[0]) for both in zip(frames, windows, strict=True)]))
    points, likely = experts.locate(images)
    if mirror:  # average with the prediction for the mirror image
        mirrored, also_likely = experts.locate(images.flip(-1))
        mirrored = transform(mirrored[:, MIRROR], FLIP)
        points, likely = (points + mirrored) / 2, (likely + also_likely) / 2
    return transform(points, windows), likely


def find_faces(frame: np.ndarray, experts: Experts, known: Iterable[Tensor] = ()) -> Tensor:
    """The landmarks (K, 70, 2) of each face in a uint8 frame, in its pixels, the largest face first.

    No time is spent on the places of faces whose landmarks are `known`.
    """
    matrices = experts.detect(frame)
    for place in map(align, known):
        apart = transform(torch.full((1, 2), 0.5), matrices - place)[:, 0].norm(dim=1)  # their centres
        matrices = matrices[apart > 0.15 * crop_side(place)]
    sure = SURE if experts.name == "builtin" else STILL_THERE  # a stronger detector has already vouched for it
    for least, last in ((0.1, False), (STILL_THERE, False), (sure, True)):  # each pass crops the face better
        landmarks, likely = _refine([frame] * len(matrices), matrices, experts, mirror=last)
        order = likely.argsort(descending=True)
        landmarks = landmarks[order[likely[order] > least]]
        landmarks = landmarks[distinct(landmarks.mean(1), _sizes(landmarks), 0.3)]
        matrices = align(landmarks)
    return landmarks[_sizes(landmarks).argsort(descending=True)]


def follow(frames: list[np.ndarray], landmarks: Tensor, experts: Experts) -> tuple[Tensor, Tensor]:
    """Update each face's last landmarks (N, 70, 2) to its new frame, and say whether the face is still there."""
    landmarks, likely = _refine(frames, align(landmarks), experts)
    return landmarks, likely > STILL_THERE


def _sizes(landmarks: Tensor) -> Tensor:
    return crop_side(align(landmarks))
