"""Networks that tell real pictures from generated ones, patch by patch."""

from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn


class PatchGAN(nn.Sequential):
    """A score for each patch of pictures in [0, 1]: high for real. It halves them `halvings` times."""

    def __init__(self, width: int = 64, halvings: int = 5) -> None:
        widths = [width * min(2**level, 8) for level in range(halvings + 1)]
        layers: list[nn.Module] = [nn.Conv2d(3, width, 4, 2, 2), nn.LeakyReLU(0.2)]
        for level, (a, b) in enumerate(pairwise(widths), 1):
            convolution = nn.Conv2d(a, b, 4, 2 if level < halvings else 1, 2, bias=False)
            layers += [convolution, nn.InstanceNorm2d(b), nn.LeakyReLU(0.2)]
        super().__init__(*layers, nn.Conv2d(widths[-1], 1, 4, 1, 2))

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[-1] == 1:  # on a CPU in bf16, a kernel's taps that meet only padding get wild gradients
            images = images.repeat(1, 1, 2, 2)
        return super().forward(2 * images - 1)


class MultiScale(nn.ModuleList):
    """GHOST's discriminator: a PatchGAN for the picture, and one for each of two smaller copies."""

    def __init__(self, width: int = 64, halvings: int = 5) -> None:
        super().__init__(PatchGAN(width, halvings) for _ in range(3))

    def forward(self, images: Tensor) -> list[Tensor]:
        return [network(F.avg_pool2d(images, 2**level)) for level, network in enumerate(self)]
