"""A picture of a head's pose that says nothing of whose head it is."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from minifs.geometry import constant, pick, soft_hull

RIGID = (*range(5), *range(12, 17), *range(17, 48))  # the landmarks that hardly move with the mouth
NOSE = (30, 27, 31, 33, 35)  # its tip, and its outline


@cache
@torch.inference_mode(False)
def _nose_from_landmarks() -> Tensor:
    """An affine camera, fitted to the rigid landmarks by least squares, is linear in them: (5, 41)."""
    from minifs.avatars.head import head_model

    mean_head = F.pad(head_model().points(head_model().rest).T, (0, 1), value=1)
    return mean_head[list(NOSE)] @ torch.linalg.pinv(mean_head[list(RIGID)])


def mean_nose(landmarks: Tensor, size: int) -> Tensor:
    """The nose of the average head, in the pose of these landmarks: (N, 1, S, S), half as bright as its tip."""
    with torch.autocast(landmarks.device.type, enabled=False):
        nose = constant(_nose_from_landmarks(), landmarks.device) @ pick(landmarks, RIGID)
        return (soft_hull(nose, size, 0.01, 0.008) + soft_hull(nose[:, :1], size, 0.03, 0.008)) / 2
