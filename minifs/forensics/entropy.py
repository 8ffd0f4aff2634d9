"""The forensics paper's Eqs. 1-8: the histogram of a face's grey levels, and its entropy in bits."""

import torch
from torch import Tensor

LEVELS = 256


def grey_levels(images: Tensor) -> Tensor:
    """Pictures (N, 3, H, W) in [0, 1] as whole numbers (N, H, W) from 0 to 255."""
    luma = torch.einsum("c,nchw->nhw", images.new_tensor([0.299, 0.587, 0.114]), images)
    return (luma.clamp(0, 1) * (LEVELS - 1)).round().long()


def histogram(images: Tensor, masks: Tensor | None = None, width: int = 1) -> Tensor:
    """Eqs. 1 and 2: the share of the pixels under each mask that fall in each bin of `width` levels."""
    bins = grey_levels(images).flatten(1) // width
    weights = torch.ones_like(bins) if masks is None else (masks > 0.5).flatten(1).long()
    counts = bins.new_zeros(len(bins), -(-LEVELS // width)).scatter_add_(1, bins, weights)
    return counts / counts.sum(1, keepdim=True).clamp(min=1)


def entropy_bits(images: Tensor, masks: Tensor | None = None, width: int = 1) -> Tensor:
    """Eq. 8, -Σ p·log p + log w, which is Eq. 7 for equal bins. The last term makes up for wide ones."""
    p = histogram(images, masks, width)
    return (torch.special.entr(p).sum(1) + torch.tensor(width).log()) / torch.tensor(2.0).log()
