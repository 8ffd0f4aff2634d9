"""GHOST's Eqs. 1-5. Each gives one value a sample. They are means, as in its code, where the paper prints sums."""

import torch
import torch.nn.functional as F
from torch import Tensor

from minifs.losses.reconstruction import mse

PEAK = 0.4  # of our heatmaps, which sum to 1. The paper's weight is for heatmaps that peak at 1


def same_person_loss(swaps: Tensor, targets: Tensor, same: Tensor) -> Tensor:
    """Eqs. 1 and 4: where `same` is true, the swap should be the target. Half the MSE of pictures in [-1, 1]."""
    return same * mse(2 * swaps, 2 * targets) / 2


def attribute_loss(maps: list[Tensor], target_maps: list[Tensor]) -> Tensor:
    """Eq. 2: the swap has the target's attributes, at every scale."""
    return torch.stack([mse(a, b) for a, b in zip(maps, target_maps, strict=True)]).sum(0) / 2


def identity_loss(identity: Tensor, source_identity: Tensor) -> Tensor:
    """Eq. 3: the swap has the source's identity."""
    return 1 - F.cosine_similarity(identity, source_identity, dim=-1)


def eye_loss(heatmaps: Tensor, target_heatmaps: Tensor) -> Tensor:
    """Eq. 5, from heatmaps (N, 70, H, W): each pupil, the last two points, lies where the target's does."""
    return 2 * mse(heatmaps[:, -2:] / PEAK, target_heatmaps[:, -2:] / PEAK)  # one MSE for each eye
