"""AmazingFT's Eqs. 3 and 6. Each gives one value a sample."""

import math

import torch.nn.functional as F
from torch import Tensor

MOST_SIDE = 65  # the cost grows with the fourth power of a map's side


def l1_loss(swaps: Tensor, targets: Tensor, hole: Tensor, same: Tensor) -> Tensor:
    """Eq. 3: the absolute error in the whole picture where `same` is true, and else only outside the face."""
    return ((swaps - targets).abs() * (1 - hole * ~same.view(-1, 1, 1, 1))).mean((1, 2, 3))


def contextual_loss(maps: Tensor, reference: Tensor, bandwidth: float = 0.5) -> Tensor:
    """Eq. 6, -log CX of Mechrez et al.: low when each feature of the reference has a close match anywhere in `maps`."""
    if maps.shape[-1] > MOST_SIDE:
        maps, reference = (F.avg_pool2d(x, math.ceil(x.shape[-1] / MOST_SIDE)) for x in (maps, reference))
    centre = reference.mean((2, 3), keepdim=True)
    x, y = (F.normalize((features - centre).flatten(2), dim=1) for features in (maps, reference))
    distance = ((1 - x.mT @ y) / 2).clamp(min=0)  # (N, i of maps, j of the reference)
    relative = distance / (distance.amin(2, keepdim=True) + 1e-5)
    affinity = ((1 - relative) / bandwidth).softmax(2)
    return -affinity.amax(1).mean(1).log()
