"""AmazingFT: each place on the target's face looks up the same place on the source's, and draws what it finds.

The transformation module describes both faces as grids of tokens, and matches them by attention. The generation
module paints the matched features into the hole that the target's face left in its background, scale by scale.

The paper gives no widths. The shapes in the comments are for 256 pixels and a grid of 32.
"Ours" marks what we add to its description.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def conv(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.LeakyReLU(0.2, inplace=True))


def resize(x: Tensor, side: int) -> Tensor:
    if x.shape[-1] >= side:
        return F.avg_pool2d(x, x.shape[-1] // side) if x.shape[-1] > side else x
    return F.interpolate(x, side, mode="bilinear")


def correspondence(queries: Tensor, keys: Tensor, temperature: float) -> Tensor:
    """Eq. 2: for each query (N, L, D), weights over the keys that sum to 1. The temperature is ours."""
    with torch.autocast(queries.device.type, enabled=False):
        return (F.normalize(queries.float(), dim=-1) / temperature @ F.normalize(keys.float(), dim=-1).mT).softmax(-1)


class CosineAttention(nn.Module):
    """Eq. 1 among the tokens of one face, with the values and the temperature that it omits: those are ours."""

    def __init__(self, width: int, temperature: float, heads: int = 4) -> None:
        super().__init__()
        self.heads, self.temperature = heads, temperature
        self.project, self.join = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        q, k, v = self.project(tokens).float().unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        with torch.autocast(tokens.device.type, enabled=False):
            q, k = F.normalize(q, dim=-1), F.normalize(k, dim=-1)  # (N, heads, L, d)
            mixed = F.scaled_dot_product_attention(q, k, v, scale=1 / self.temperature)
        return self.join(mixed.transpose(1, 2).flatten(2))


class Transformation(nn.Module):
    def __init__(
        self, size: int, grid: int, width: int, perceptual: list[int], temperature: float, attend: bool
    ) -> None:
        super().__init__()
        self.grid, self.temperature, self.attend = grid, temperature, attend
        halvings = (size // grid).bit_length() - 1
        widths = [3 + 9, *(width >> level for level in reversed(range(halvings)))]
        self.semantic = nn.Sequential(*(conv(a, b, 2) for a, b in pairwise(widths)), conv(width, width))
        self.perceptual = nn.ModuleList(nn.Conv2d(channels, width, 1) for channels in perceptual)
        self.place = nn.Parameter(F.interpolate(torch.randn(1, width, 5, 5), grid, mode="bicubic") / 2)  # ours
        self.norm, self.attention = nn.LayerNorm(width), CosineAttention(width, 4 * temperature)
        self.query, self.value = nn.Linear(width, width // 2), nn.Linear(width, width)
        self.pose = nn.Linear(width, 6)  # ours: all that the generator is told of the target's own face

    def describe(self, inner: Tensor, semantics: Tensor, maps: list[Tensor]) -> Tensor:
        """Tokens (N, 32·32, D), from the inner face, its parts' probabilities and a frozen network's maps of it."""
        x = self.semantic(torch.cat([2 * inner - 1, semantics], 1)) + self.place
        for layer, features in zip(self.perceptual, maps, strict=True):
            x = x + resize(layer(resize(features, min(features.shape[-1], self.grid))), self.grid)
        tokens = self.norm(x.flatten(2).mT)
        return tokens + self.attention(tokens) if self.attend else tokens

    def forward(self, target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
        """The source's features in the target's layout (N, D + 6, 32, 32), and C (N, target's place, source's)."""
        if self.attend:
            matrix = correspondence(self.query(target), self.query(source), self.temperature)
        else:  # each place takes what lies at the same place
            matrix = torch.eye(self.grid**2, device=target.device).expand(len(target), -1, -1)
        features = torch.cat([matrix @ self.value(source), self.pose(target)], -1)
        return features.unflatten(1, (self.grid, self.grid)).permute(0, 3, 1, 2), matrix


class Stage(nn.Module):
    """One scale of the generator: a transfer block that joins what it is given, a residual block, and a picture."""

    def __init__(self, coarser: int, background: int, features: int, width: int) -> None:
        super().__init__()
        self.narrow = nn.Conv2d(features, width, 1)
        self.lift = nn.Conv2d(coarser, width, 1) if coarser else None
        self.transfer = conv(width + background, width)
        self.residual = nn.Sequential(conv(width, width), nn.Conv2d(width, width, 3, 1, 1))
        self.picture = nn.Conv2d(width, 3, 3, 1, 1)

    def forward(self, x: Tensor | None, background: Tensor, features: Tensor) -> Tensor:
        side = background.shape[-1]
        given = resize(self.narrow(features), side)
        if self.lift:
            given = given + resize(self.lift(x), side)
        x = self.transfer(torch.cat([given, background], 1))
        return F.leaky_relu(x + self.residual(x), 0.2)


class Generation(nn.Module):
    def __init__(self, features: int, width: int, scales: int) -> None:
        super().__init__()
        self.scales = scales
        widths = [width * min(2**level, 8) for level in range(max(scales, 4))]  # from the finest scale
        halves = [4, *(width // 2 for width in widths)]
        self.background = nn.ModuleList(conv(a, b, 1 + (n > 0)) for n, (a, b) in enumerate(pairwise(halves)))
        self.stages = nn.ModuleList(Stage(a, b // 2, features, b) for a, b in pairwise([0, *widths[::-1]]))

    def forward(self, features: Tensor, background: Tensor, hole: Tensor, grown: int | None = None) -> list[Tensor]:
        """A picture at each scale, 32² to 256². Early in training only the first `grown` are drawn."""
        maps = torch.cat([2 * background - 1, hole], 1)
        backgrounds = [maps := layer(maps) for layer in self.background]  # B4 to B1
        x, pictures = None, []
        for left, stage in zip(range(len(self.stages), 0, -1), self.stages, strict=True):
            x = stage(x, backgrounds.pop(), features)
            if left <= self.scales:
                pictures.append(stage.picture(x).float().sigmoid())  # type: ignore[operator]
            if len(pictures) == grown:
                break
        return pictures


class AmazingFT(nn.Module):
    def __init__(
        self,
        perceptual: list[int],
        size: int = 256,
        grid: int = 32,
        tokens: int = 256,
        width: int = 64,
        scales: int = 4,
        temperature: float = 0.02,
        attend: bool = True,
        uniform_init: bool = False,
    ) -> None:
        """`perceptual` is the number of channels in each of the frozen network's maps."""
        super().__init__()
        self.transformation = Transformation(size, grid, tokens, perceptual, temperature, attend)
        self.generation = Generation(tokens + 6, width, scales)
        initialise = nn.init.xavier_uniform_ if uniform_init else nn.init.xavier_normal_  # uniform is ours
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                initialise(layer.weight)

    def forward(
        self, target: Tensor, source: Tensor, background: Tensor, hole: Tensor, grown: int | None = None
    ) -> tuple[list[Tensor], Tensor]:
        """From both faces' tokens and the target's background: the pictures, and the correspondence matrix."""
        features, matrix = self.transformation(target, source)
        return self.generation(features, background, hole, grown), matrix
