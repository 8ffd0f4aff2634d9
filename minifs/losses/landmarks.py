"""Ours: where a swap's landmarks belong. They move as the target's do, on a face of the source's shape."""

import torch
from torch import Tensor

from minifs.geometry import BROWS, MIRROR, invert

# A direction in which the 140 coordinates spread by more than this, in sides of a crop, counts mostly as motion.
SHAPE_SPREAD = 0.085


def shape_gap(source: Tensor, target: Tensor) -> Tensor:
    """The move (70, 2) from the target's face to the source's, given aligned landmarks (N, 70, 2) of each.

    Their means also differ if one of them mostly looks aside, or mostly smiles. So the difference is discounted
    along the directions in which the two faces move: by (I + covariance / SHAPE_SPREAD²)⁻¹.
    """
    source, target = source.flatten(1), target.flatten(1)
    moving = (source.T.cov(correction=0) + target.T.cov(correction=0)) / 2
    discount = torch.eye(len(moving)) + moving / SHAPE_SPREAD**2
    return torch.linalg.solve(discount, source.mean(0) - target.mean(0)).view(-1, 2)


def wanted_landmarks(target: Tensor, gap: Tensor, jitter: Tensor) -> Tensor:
    """The target's landmarks plus the gap, in crops that `jitter` (N, 2, 3) has turned, scaled and perhaps flipped."""
    linear = invert(jitter)[..., :2]
    points = target + gap @ linear.mT
    return torch.where(linear.det()[:, None, None] < 0, points[:, MIRROR], points)  # a mirror swaps left and right


def landmark_loss(found: Tensor, wanted: Tensor) -> Tensor:
    """The mean distance, in sides of a crop. The jaw's line is left out, since the swap keeps the target's."""
    return (found - wanted)[:, BROWS.start :].norm(dim=-1).mean(1)
