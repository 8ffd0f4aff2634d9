"""LIAE, DeepFaceLab's "lightly improved auto-encoder", in its `liae-ud` form.

One encoder and one decoder serve both people. Between them stand two Inters: AB sees both people, and B
only the target. The decoder learns to draw the source from the latent [AB, AB] and the target from [B, AB].
Nothing is ever swapped in training. The swap is what [AB, AB] draws when the encoder is shown the target.

The default widths are the gaze paper's, and so are the shapes in the comments. "Ours" marks what it lacks.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Shuffle(nn.Module):
    """Spread each pixel's channels over a 2×2 block: (N, 4C, H, W) to (N, C, 2H, 2W).

    In this order, unlike nn.PixelShuffle's, the C channels stay together, so whole runs of memory are copied.
    """

    def forward(self, x: Tensor) -> Tensor:
        n, _, h, w = x.shape
        blocks = x.permute(0, 2, 3, 1).reshape(n, h, w, 2, -1).transpose(2, 3)  # (N, H, 2, W, 2C)
        return blocks.reshape(n, 2 * h, 2 * w, -1).permute(0, 3, 1, 2)


def down(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 5, stride=2, padding=2), nn.LeakyReLU(0.1, inplace=True))


def up(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, 4 * outputs, 3, padding=1), nn.LeakyReLU(0.1, inplace=True), Shuffle())


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return F.leaky_relu_(self.second(F.leaky_relu_(self.first(x), 0.2)).add_(x), 0.2)


class Encoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        w = width
        self.layers = nn.Sequential(down(3, w), down(w, 2 * w), down(2 * w, 4 * w), down(4 * w, 8 * w))

    def forward(self, images: Tensor) -> Tensor:
        x = self.layers(images).flatten(1).float()  # (N, 512·8·8)
        return x * (x.square().mean(1, keepdim=True) + 1e-6).rsqrt()


class Inter(nn.Module):
    """The bottleneck: all that the decoder is told about a face passes through `latent` numbers.

    They are then expanded to a map of `code` channels.
    """

    def __init__(self, features: int, latent: int, code: int, side: int) -> None:
        super().__init__()
        self.squeeze, self.expand = nn.Linear(features, latent), nn.Linear(latent, side * side * code)
        self.up, self.shape = up(code, code), (side, side, code)

    def forward(self, features: Tensor) -> Tensor:
        x = self.expand(self.squeeze(features)).unflatten(1, self.shape).permute(0, 3, 1, 2)  # (N, 512, 4, 4)
        return self.up(x)  # (N, 512, 8, 8)


class ImageDecoder(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        w = width
        stages = [(inputs, 8 * w), (8 * w, 4 * w), (4 * w, 2 * w)]
        self.layers = nn.Sequential(*(layer for a, b in stages for layer in (up(a, b), Residual(b))))
        # Four RGB heads, one for each pixel of a 2×2 block. The first is 1×1, and the other three 3×3.
        self.first_head, self.other_heads = nn.Conv2d(2 * w, 3, 1), nn.Conv2d(2 * w, 9, 3, padding=1)
        self.shuffle = Shuffle()

    def forward(self, latent: Tensor) -> Tensor:
        x = self.layers(latent)  # (N, 128, 64, 64)
        x = self.shuffle(torch.cat([self.first_head(x), self.other_heads(x)], 1))  # (N, 3, 128, 128)
        return x.contiguous().float().sigmoid()


class MaskDecoder(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        w = width
        self.layers = nn.Sequential(up(inputs, 8 * w), up(8 * w, 4 * w), up(4 * w, 2 * w), up(2 * w, w))
        self.head = nn.Conv2d(w, 1, 1)

    def forward(self, latent: Tensor) -> Tensor:
        return self.head(self.layers(latent)).float().sigmoid()  # (N, 1, 128, 128)


class LIAE(nn.Module):
    def __init__(
        self,
        size: int = 128,
        latent: int = 256,
        code: int = 512,
        encoder: int = 64,
        decoder: int = 64,
        mask: int = 22,
        gaze_input: bool = False,
    ) -> None:
        super().__init__()
        features = 8 * encoder * (size // 16) ** 2
        self.encoder = Encoder(encoder)
        self.inter_ab, self.inter_b = (Inter(features, latent, code, size // 32) for _ in range(2))
        self.image_decoder, self.mask_decoder = ImageDecoder(2 * code, decoder), MaskDecoder(2 * code, mask)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
        # Ours, for `best` alone: a gaze estimator's two angles are added to AB, alike for both people.
        self.hint = nn.Linear(2, code * (size // 16) ** 2, bias=False) if gaze_input else None
        if self.hint:
            nn.init.normal_(self.hint.weight, std=0.1)

    def ab(self, features: Tensor, gaze_deg: Tensor | None = None) -> Tensor:
        ab = self.inter_ab(features)
        return ab + self.hint(gaze_deg / 15).view_as(ab) if self.hint and gaze_deg is not None else ab  # ours: the hint

    def forward(
        self, sources: Tensor, targets: Tensor, gaze_deg: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Reconstruct both people in one batch, sources first: images (N, 3, S, S), masks (N, 1, S, S), and AB."""
        features, n = self.encoder(torch.cat([sources, targets])), len(sources)
        ab = self.ab(features, gaze_deg)
        who = torch.cat([ab[:n], self.inter_b(features[n:])])
        latent = torch.cat([who, ab], 1)  # [AB, AB] for the sources, and [B, AB] for the targets
        return self.image_decoder(latent), self.mask_decoder(latent), ab

    def swap(self, targets: Tensor, gaze_deg: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The source's face under the targets' pose and expression, and where both faces' masks agree."""
        features = self.encoder(targets)
        ab, b = self.ab(features, gaze_deg), self.inter_b(features)
        as_source, as_target = torch.cat([ab, ab], 1), torch.cat([b, ab], 1)
        return self.image_decoder(as_source), self.mask_decoder(as_source) * self.mask_decoder(as_target)
