"""A small network that looks for the traces of a swap in one aligned crop."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def conv(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Detector(nn.Module):
    """Blur alone is no sign, since real footage is often soft. So it compares each place with the whole crop."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        widths = [width, 2 * width, 3 * width, 4 * width]
        stages = (layer for a, b in pairwise(widths) for layer in (conv(a, b, 2), conv(b, b, 1)))
        self.layers = nn.Sequential(conv(3, width, 2), *stages)
        self.compare = nn.Sequential(conv(8 * width, 4 * width, 1), nn.Conv2d(4 * width, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        """The log-odds that each place was altered: (N, 1, S/16, S/16)."""
        light = (images + 0.1).log()  # so that dark skin shows as much texture as pale
        light = light - light.mean((2, 3), keepdim=True)
        light = light * (light.square().mean((1, 2, 3), keepdim=True) + 1e-3).rsqrt()  # the same for low contrast
        x = self.layers(light + 8 * (light - F.avg_pool2d(light, 3, 1, 1, count_include_pad=False)))
        return self.compare(torch.cat([x, x.mean((2, 3), keepdim=True).expand_as(x)], 1))


def log_odds(maps: Tensor) -> Tensor:
    """One figure for each face: the mean over the middle of its map, which every swap alters."""
    edge = maps.shape[-1] // 4
    return maps[..., edge:-edge, edge:-edge].mean((1, 2, 3))
