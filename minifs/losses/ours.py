"""Losses that none of the papers has. The small presets need them. Each gives one value a sample."""

import torch
import torch.nn.functional as F
from torch import Tensor

from minifs.losses.reconstruction import dssim, eye_mouth_loss


def face_loss(y: Tensor, y_hat: Tensor, eyes_mouth: Tensor) -> Tensor:
    """DSSIM and L1, with the eyes and mouth counting five times."""
    return dssim(y, y_hat) + eye_mouth_loss(y, y_hat, 1 + 4 * eyes_mouth, 2)


def hue_loss(images: Tensor, reference: Tensor, masks: Tensor | float) -> Tensor:
    """L1 on chromaticity: a face may be darker or lighter than the target's anywhere, but not of another colour."""
    shares, wanted = ((x + 0.03) / (x + 0.03).sum(1, keepdim=True) for x in (images, reference))
    return ((shares - wanted).abs() * masks).mean((1, 2, 3))


def attended(matrix: Tensor, points: Tensor) -> Tensor:
    """The mean position on the source that the target's points (N, P, 2) attend to, under a matrix (N, L, L)."""
    grid = round(matrix.shape[-1] ** 0.5)
    centres = (torch.arange(grid, device=matrix.device) + 0.5) / grid
    places = (matrix @ torch.cartesian_prod(centres, centres).flip(1)).mT.unflatten(2, (grid, grid))  # (N, 2, G, G)
    return F.grid_sample(places, 2 * points[:, None] - 1, padding_mode="border", align_corners=False)[:, :, 0].mT


def correspondence_loss(matrix: Tensor, landmarks: Tensor, source_landmarks: Tensor) -> Tensor:
    """Each landmark of the target should attend to the same landmark of the source."""
    return torch.linalg.vector_norm(attended(matrix, landmarks) - source_landmarks, dim=-1).mean(1)
