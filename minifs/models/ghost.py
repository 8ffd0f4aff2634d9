"""AEI-Net, the generator that GHOST takes from FaceShifter.

An attribute encoder describes the target at every scale. The generator starts from the source's identity
embedding and doubles the picture block by block. In each AAD layer a learnt mask decides, pixel by pixel,
whether to listen to the attributes or to the identity.

The default widths are the paper's, and so are the shapes in the comments. "Ours" marks what its code lacks.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def normalised(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels), nn.LeakyReLU(0.1, inplace=True))


def double(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2, mode="bilinear")


class UNet(nn.Module):
    """It downsamples to 2×2 and upsamples again. The U-Net concatenates each skip connection; LinkNet adds it."""

    def __init__(self, widths: list[int], add: bool = False) -> None:
        super().__init__()
        self.add, deepest, skips = add, widths[-1], widths[-2::-1]
        self.channels = [deepest, *(width if add else 2 * width for width in skips)]
        self.down = nn.ModuleList(normalised(nn.Conv2d(a, b, 4, 2, 1, bias=False)) for a, b in pairwise([3, *widths]))
        ups = zip(self.channels, skips, strict=False)
        self.up = nn.ModuleList(normalised(nn.ConvTranspose2d(a, b, 4, 2, 1, bias=False)) for a, b in ups)
        self.channels.append(self.channels[-1])

    def forward(self, x: Tensor) -> list[Tensor]:
        skips = [x := layer(x) for layer in self.down]  # 32×128², 64×64², ... 1024×2²
        maps = [skips.pop()]
        for layer in self.up:
            x, skip = layer(maps[-1]), skips.pop()
            maps.append(x + skip if self.add else torch.cat([x, skip], 1))
        return [*maps, double(maps[-1])]  # 1024×2², 2048×4², ... 64×256²


class ResNet(nn.Module):
    """An encoder with no decoder. Its maps are the attributes, so the fine ones have a small receptive field."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        widths = [widths[0], *widths]
        self.channels, self.stem = widths[::-1], normalised(nn.Conv2d(3, widths[0], 3, 1, 1, bias=False))
        self.down = nn.ModuleList(normalised(nn.Conv2d(a, b, 3, 2, 1, bias=False)) for a, b in pairwise(widths))
        self.branches = nn.ModuleList(normalised(nn.Conv2d(b, b, 3, 1, 1, bias=False)) for b in widths[1:])

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = [self.stem(x)]
        for down, branch in zip(self.down, self.branches, strict=True):
            x = down(maps[-1])
            maps.append(x + branch(x))
        return maps[::-1]


ENCODERS = ("unet", "linknet", "resnet")


class AAD(nn.Module):
    """Adaptive attentional denormalisation of h: (1 - M)·(γ_att·h + β_att) + M·(γ_id·h + β_id)."""

    def __init__(self, width: int, attributes: int, identity: int) -> None:
        super().__init__()
        self.attribute_scale, self.attribute_shift = (nn.Conv2d(attributes, width, 1) for _ in range(2))
        self.identity = nn.Linear(identity, 2 * width)
        nn.init.zeros_(self.identity.weight)  # ours: random weights would teach the mask to shut the identity out
        self.mask = nn.Sequential(nn.Conv2d(width, 1, 1), nn.Sigmoid())

    def forward(self, h: Tensor, attributes: Tensor, identity: Tensor) -> Tensor:
        scale, shift = self.identity(identity)[..., None, None].chunk(2, 1)  # one value for each channel
        from_target = self.attribute_shift(attributes).addcmul(self.attribute_scale(attributes), h)
        from_source = shift.addcmul(scale, h)
        return from_target.addcmul(self.mask(h), from_source - from_target)  # a lerp, but quicker in bf16


class Unit(nn.Module):
    def __init__(self, inputs: int, outputs: int, attributes: int, identity: int) -> None:
        super().__init__()
        self.aad, self.conv = AAD(inputs, attributes, identity), nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)

    def forward(self, h: Tensor, attributes: Tensor, identity: Tensor) -> Tensor:
        return self.conv(self.aad(h, attributes, identity).relu_())


def instance_norm(x: Tensor) -> Tensor:
    """Each channel of each picture to mean 0 and variance 1."""
    if x.is_cpu:  # a batch norm of each picture is the same, and on a CPU it is faster with channels last
        return torch.cat([F.batch_norm(one, None, None, training=True) for one in x.split(1)])
    return F.instance_norm(x)


class Block(nn.Module):
    """A residual block of `units` AAD layers, which the paper calls blocks. Only the last changes the width."""

    def __init__(self, inputs: int, outputs: int, attributes: int, identity: int, units: int) -> None:
        super().__init__()
        widths = [inputs] * (units - 1) + [outputs]
        self.units = nn.ModuleList(Unit(inputs, width, attributes, identity) for width in widths)
        self.shortcut = Unit(inputs, outputs, attributes, identity) if inputs != outputs else None

    def forward(self, x: Tensor, attributes: Tensor, identity: Tensor) -> Tensor:
        h, (first, *rest) = instance_norm(x), self.units
        y = first(h, attributes, identity)
        for unit in rest:
            y = unit(instance_norm(y), attributes, identity)
        return y + (self.shortcut(h, attributes, identity) if self.shortcut else x)


class Generator(nn.Module):
    def __init__(self, identity: int, attributes: list[int], outputs: list[int], units: int) -> None:
        super().__init__()
        self.start = nn.ConvTranspose2d(identity, outputs[0], 2)
        nn.init.normal_(self.start.weight, std=1e-3)  # ours
        shapes = zip([outputs[0], *outputs], outputs, attributes, strict=False)
        self.blocks = nn.ModuleList(Block(*shape, identity, units) for shape in shapes)

    def forward(self, attributes: list[Tensor], identity: Tensor) -> Tensor:
        identity = identity * identity.shape[1] ** 0.5  # ours: each number is then about 1, as the attributes are
        x = self.start(identity[..., None, None])  # (N, 1024, 2, 2)
        for level, (block, maps) in enumerate(zip(self.blocks, attributes, strict=True)):
            x = block(double(x) if level else x, maps, identity)
        return (x.float().tanh() + 1) / 2  # (N, 3, 256, 256)


class AEINet(nn.Module):
    def __init__(
        self,
        size: int = 256,
        identity: int = 512,
        width: int = 32,
        widest: int = 1024,
        encoder: str = "unet",
        blocks: int = 2,
    ) -> None:
        super().__init__()
        widths = [min(width * 2**level, widest) for level in range(size.bit_length() - 2)]
        self.encoder: UNet | ResNet = ResNet(widths) if encoder == "resnet" else UNet(widths, add=encoder == "linknet")
        outputs = [min(2 * width, widest) for width in widths[::-1]] + [3]
        self.generator = Generator(identity, self.encoder.channels, outputs, blocks)

    def attributes(self, images: Tensor) -> list[Tensor]:
        """z_att: a map for each block, from 2×2 to the picture's own size."""
        return self.encoder(2 * images - 1)

    def forward(self, targets: Tensor, identity: Tensor) -> Tensor:
        """The targets, as the people whose unit embeddings are `identity`."""
        return self.generator(self.attributes(targets), identity)
