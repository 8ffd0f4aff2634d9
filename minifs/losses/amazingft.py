"""AmazingFT's contextual loss (Eq. 6), and ways to read and teach its attention. Losses give one value a sample."""

import torch
import torch.nn.functional as F
from torch import Tensor

from minifs.geometry import pixel_centres, sample

MOST_SIDE = 65  # the cost grows with the fourth power of a map's side


def contextual_loss(maps: Tensor, reference: Tensor, bandwidth: float = 0.5) -> Tensor:
    """-log CX of Mechrez et al.: low when each feature of the reference has a close match anywhere in `maps`."""
    if maps.shape[-1] > MOST_SIDE:
        maps, reference = (F.adaptive_avg_pool2d(x, MOST_SIDE) for x in (maps, reference))
    centre = reference.mean((2, 3), keepdim=True)
    x, y = (F.normalize((features - centre).flatten(2), dim=1) for features in (maps, reference))
    distance = ((1 - x.mT @ y) / 2).clamp(min=0)  # (N, i of maps, j of the reference)
    relative = distance / (distance.amin(2, keepdim=True) + 1e-5)
    affinity = ((1 - relative) / bandwidth).softmax(2)
    return -affinity.amax(1).mean(1).log()


def hue_loss(images: Tensor, reference: Tensor, masks: Tensor) -> Tensor:
    """Not in the paper: a face may be darker or lighter than the target's anywhere, but not of another colour."""
    shares, wanted = ((x + 0.03) / (x + 0.03).sum(1, keepdim=True) for x in (images, reference))
    return ((shares - wanted).abs() * masks).mean((1, 2, 3))


def attended(matrix: Tensor, points: Tensor) -> Tensor:
    """Where on the source the target's points (N, P, 2) look, on average, under a correspondence (N, L, L)."""
    grid = round(matrix.shape[-1] ** 0.5)
    places = matrix @ pixel_centres(grid, grid, matrix.device).flatten(0, 1)
    return sample(places.mT.unflatten(2, (grid, grid)), points[:, None])[:, :, 0].mT


def correspondence_loss(matrix: Tensor, landmarks: Tensor, source_landmarks: Tensor) -> Tensor:
    """Not in the paper: each landmark of the target should look at the same landmark of the source."""
    return torch.linalg.vector_norm(attended(matrix, landmarks) - source_landmarks, dim=-1).mean(1)
