"""The gaze paper's Eqs. 1-5. Images are (N, C, H, W) in [0, 1], and each loss gives one value a sample.

A mean runs over all pixels, not over a mask's area, so a small mask needs a large weight.
"""

from functools import cache

import torch
from torch import Tensor

C1, C2 = 0.01**2, 0.03**2


@cache
@torch.inference_mode(False)
def window_matrix(length: int, window: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Row i holds a Gaussian (σ = 1.5) over pixels i to i + window - 1: (length - window + 1, length)."""
    offsets = torch.arange(length) - torch.arange(length - window + 1)[:, None] - (window - 1) / 2
    weights = (-offsets.double().square() / (2 * 1.5**2)).exp() * (offsets.abs() < window / 2)
    return (weights / weights.sum(1, keepdim=True)).to(device, dtype)


def local_mean(images: Tensor, window: int) -> Tensor:
    """The mean in each window. A Gaussian blurs rows and columns apart, so this is two matrix products."""
    down, across = (window_matrix(length, window, images.device, images.dtype) for length in images.shape[-2:])
    return down @ (images @ across.T)


def ssim_map(y: Tensor, y_hat: Tensor, window: int = 11) -> Tensor:
    """Eq. 1 for each window that fits in the picture, and each channel."""
    mean, mean_hat = local_mean(y, window), local_mean(y_hat, window)
    product, squares = mean * mean_hat, mean * mean + mean_hat * mean_hat
    covariance = local_mean(y * y_hat, window) - product
    variances = local_mean(y * y + y_hat * y_hat, window) - squares  # σ² + σ̂²
    return (2 * product + C1) * (2 * covariance + C2) / ((squares + C1) * (variances + C2))


def ssim(y: Tensor, y_hat: Tensor, window: int = 11) -> Tensor:
    """Eq. 1: structural similarity, which is 1 for equal pictures."""
    return ssim_map(y, y_hat, window).mean((1, 2, 3))


def dssim(y: Tensor, y_hat: Tensor) -> Tensor:
    """Eq. 2, with DeepFaceLab's window: 11 pixels at 128, and in proportion at other sizes."""
    return (1 - ssim(y, y_hat, max(int(y.shape[-1] / 11.6), 2))) / 2


def mse(y: Tensor, y_hat: Tensor) -> Tensor:
    """Eq. 3: the mean squared error."""
    return (y_hat - y).square().mean((1, 2, 3))


def reconstruction_loss(
    y: Tensor, y_hat: Tensor, mask: Tensor, mask_hat: Tensor, lambdas: tuple[float, float, float] = (10, 10, 10)
) -> Tensor:
    """Eq. 4. DeepFaceLab gives it pictures that are already masked to the face."""
    return lambdas[0] * dssim(y, y_hat) + lambdas[1] * mse(y, y_hat) + lambdas[2] * mse(mask, mask_hat)


def eye_mouth_loss(y: Tensor, y_hat: Tensor, mask: Tensor, weight: float = 300) -> Tensor:
    """Eq. 5: the absolute error in the eyes and mouth."""
    return weight * ((y - y_hat) * mask).abs().mean((1, 2, 3))


def perceptual_loss(maps: list[Tensor], reference_maps: list[Tensor]) -> Tensor:
    """The absolute error in a frozen network's feature maps, summed over its layers. AmazingFT's Eq. 5."""
    return torch.stack([(a - b).abs().mean((1, 2, 3)) for a, b in zip(maps, reference_maps, strict=True)]).sum(0)
