"""Augmentation for training swappers: jitter, grid warps and colours. It draws from torch's generator."""

import torch
import torch.nn.functional as F
from torch import Tensor

from minifs import geometry


def uniform(low: float, high: float, *shape: int) -> Tensor:
    return low + (high - low) * torch.rand(shape)


def random_jitter(count: int, rotate_deg: float, scale: float, shift: float, flip: bool | Tensor = False) -> Tensor:
    """Matrices (count, 2, 3) that turn, scale and shift a crop by up to these amounts.

    With `flip`, half of them also mirror it. As a tensor (count,), it gives each its own chance.
    """
    factor, angle = scale ** uniform(-1, 1, count), uniform(-rotate_deg, rotate_deg, count)
    matrices = geometry.zoom(factor, angle, uniform(-shift, shift, count, 2))
    flipped = geometry.compose(matrices, geometry.FLIP)
    chance = flip if isinstance(flip, Tensor) else flip / 2
    return torch.where((torch.rand(count) < chance).view(-1, 1, 1), flipped, matrices)


def random_nodes(count: int, strength: float) -> Tensor:
    """Moves (count, 2, 9, 9) for a grid of 2, 4 or 8 cells a side, whose border stays still."""
    grids = [F.pad(torch.randn(count, 2, n - 1, n - 1) * strength / n, (1, 1, 1, 1)) for n in (2, 4, 8)]
    fine = torch.stack([F.interpolate(grid, 9, mode="bilinear", align_corners=True) for grid in grids])
    return fine[torch.randint(3, (count,)), torch.arange(count)]


def grid_warp(images: Tensor, nodes: Tensor) -> Tensor:
    """Warp the pictures. A decoder that has to undo this must learn each face's shape, and cannot copy it."""
    size = images.shape[-1]
    moves = F.interpolate(nodes, size, mode="bilinear", align_corners=True).permute(0, 2, 3, 1)
    return geometry.sample(images, geometry.pixel_centres(size, size, images.device) + moves)


def random_colours(count: int, strength: float) -> Tensor:
    """Factors (count, 3) on brightness, contrast and saturation."""
    return uniform(1 - strength, 1 + strength, count, 3)


def recolour(images: Tensor, factors: Tensor) -> Tensor:
    brightness, contrast, saturation = factors.T[..., None, None, None]
    images = images.mean(1, keepdim=True).lerp(images, saturation)
    return (brightness * images.mean((1, 2, 3), keepdim=True).lerp(images, contrast)).clamp(0, 1)
