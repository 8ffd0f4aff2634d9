"""The restorer: a degraded face goes in, and a sharper one of the same size comes out."""

import torch.nn.functional as F
from torch import Tensor, nn


class Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(nn.Conv2d(width, width, 3, 1, 1), nn.ReLU(inplace=True), nn.Conv2d(width, width, 3, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Restorer(nn.Module):
    """It draws only what is missing. It works at half the size, and at a quarter for a wider view."""

    def __init__(self, width: int = 32, blocks: int = 3) -> None:
        super().__init__()
        self.fine = nn.Sequential(nn.Conv2d(3, width, 6, 2, 2), Residual(width))
        middle = (Residual(2 * width) for _ in range(blocks))
        self.coarse = nn.Sequential(nn.Conv2d(width, 2 * width, 3, 2, 1), *middle, nn.Conv2d(2 * width, width, 1))
        self.finish, self.detail = Residual(width), nn.Conv2d(width, 3 * 4, 3, 1, 1)
        nn.init.zeros_(self.detail.weight)

    def forward(self, images: Tensor) -> Tensor:
        x = self.fine(4 * (images - 0.5))
        x = self.finish(x + F.interpolate(self.coarse(x), scale_factor=2, mode="bilinear"))
        return images + 0.1 * F.pixel_shuffle(self.detail(x), 2).float()
