"""The built-in experts: small networks that find faces and read them.

Each looks at its own `window` of the aligned crop (left, top, width, height) at its own `shape` in pixels,
takes RGB in [0, 1], and returns named outputs. A loss network ("teacher") gives gradients in training.
An evaluation network ("judge") only computes metrics, and has another architecture.
"""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Outputs = dict[str, Tensor]


def conv(inputs: int, outputs: int, stride: int = 1, kernel: int = 3, padding: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(conv(channels, channels), conv(channels, channels)[:2])

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x + self.branch(x), inplace=True)


def resnet(stem: int, *widths: int) -> nn.Sequential:
    """Each stage halves the picture with a strided convolution, then refines it with a residual block."""
    pairs = zip((stem, *widths), widths, strict=False)
    return nn.Sequential(conv(3, stem, 2, 4), *(nn.Sequential(conv(a, b, 2), Residual(b)) for a, b in pairs))


def vgg(stem: int, *widths: int) -> nn.Sequential:
    """Each stage halves the picture by pooling, then has two plain convolutions. There are no shortcuts."""
    pairs = zip((stem, *widths), widths, strict=False)
    stages = (nn.Sequential(nn.MaxPool2d(2), conv(a, b), conv(b, b)) for a, b in pairs)
    return nn.Sequential(conv(3, stem, 2, 4), *stages)


def dense(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs))


def standardise(images: Tensor) -> Tensor:
    """Take out each picture's exposure, so that dark skin or a dim room gives as strong a signal as any."""
    images = images - images.mean((1, 2, 3), keepdim=True)
    return images * (images.square().mean((1, 2, 3), keepdim=True) + 1e-3).rsqrt()


def soft_argmax(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Heatmaps (N, P, H, W) that each sum to 1, and their centres of mass (N, P, 2) from 0 to 1."""
    heatmaps = logits.float().flatten(2).softmax(-1).view(logits.shape)
    ys, xs = ((torch.arange(n, device=logits.device) + 0.5) / n for n in logits.shape[2:])
    return heatmaps, torch.stack([(heatmaps.sum(2) * xs).sum(-1), (heatmaps.sum(3) * ys).sum(-1)], -1)


def in_fp32(layer: nn.Module, x: Tensor) -> Tensor:
    """Run a layer outside mixed precision: 16 bits cannot hold a tenth of a degree."""
    with torch.autocast(x.device.type, enabled=False):
        return layer(x.float())


def symmetric(layer: nn.Module, features: Tensor) -> Tensor:
    """(pitch, yaw) pairs in degrees, from features of a face and of its mirror image. A mirror flips only yaw."""
    seen, mirrored = in_fp32(layer, features)
    return 20 * torch.stack([(seen + mirrored)[:, ::2], (seen - mirrored)[:, 1::2]], -1).flatten(1)


class Expert(nn.Module):
    window = (0.0, 0.0, 1.0, 1.0)
    shape = (64, 64)

    @classmethod
    @cache
    @torch.inference_mode(False)
    def view(cls) -> Tensor:
        """The matrix from the window to the aligned crop."""
        left, top, width, height = cls.window
        return torch.tensor([[width, 0, left], [0, height, top]])


class Scout(Expert):
    """The face proposal network scores a window. It has no padding, so it slides over a frame, 8 pixels a step."""

    shape, stride = (32, 32), 8

    def __init__(self) -> None:
        super().__init__()
        layers = [(3, 16, 2, 4), (16, 32, 2, 3), (32, 48, 1, 3), (48, 64, 2, 3), (64, 96, 1, 2)]
        self.layers = nn.Sequential(*(conv(*layer, padding=0) for layer in layers), nn.Conv2d(96, 5, 1))

    def forward(self, images: Tensor) -> Outputs:
        grey = images.mean(1, keepdim=True)
        out = self.layers((images + 0.05).log() + grey)  # in logarithms, contrast does not depend on exposure
        return {"face": out[:, 0], "box": out[:, 1:]}  # the face's shift in x and y, log size, and roll


class UNet(Expert):
    shape = (96, 96)

    def __init__(self) -> None:
        super().__init__()
        self.stem = conv(3, 16, 2, 4)  # 48²
        self.down1 = nn.Sequential(conv(16, 48, 2), conv(48, 48))  # 24²
        self.down2 = nn.Sequential(conv(48, 80, 2), conv(80, 80))  # 12²
        self.down3 = nn.Sequential(conv(80, 128, 2), Residual(128))  # 6²
        self.whole = nn.Sequential(conv(128, 32, 1, 1, 0), dense(32 * 36, 80), nn.ReLU())
        self.lift2, self.up2 = conv(128, 80, 1, 1, 0), conv(80, 80)
        self.lift1, self.up1 = conv(80, 48, 1, 1, 0), conv(48, 64)

    def features(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Maps at a half and a quarter of the input's size, and one embedding of the whole picture."""
        half = self.stem(standardise(images))
        quarter = self.down1(half)
        eighth = self.down2(quarter)
        coarse = self.down3(eighth)
        whole = self.whole(coarse)
        x = self.up2(eighth + F.interpolate(self.lift2(coarse), scale_factor=2) + whole[..., None, None])
        return half, self.up1(quarter + F.interpolate(self.lift1(x), scale_factor=2)), whole


class Landmarker(UNet):
    """A heatmap for each of the 68 points and both pupils, and whether there is a face at all."""

    window = (-0.1, -0.06, 1.2, 1.2)

    def __init__(self) -> None:
        super().__init__()
        self.points, self.face = nn.Conv2d(64, 70, 1), nn.Linear(80, 1)

    def forward(self, images: Tensor) -> Outputs:
        _, quarter, whole = self.features(images)
        heatmaps, landmarks = soft_argmax(self.points(quarter).contiguous())
        return {"heatmaps": heatmaps, "landmarks": landmarks, "face": self.face(whole)[:, 0]}


class Parser(UNet):
    """Face segmentation: scores for the nine parts of `geometry.PARTS`, at each pixel."""

    def __init__(self) -> None:
        super().__init__()
        self.lift0, self.up0, self.parts = conv(64, 16, 1, 1, 0), conv(32, 32), nn.Conv2d(32, 9 * 4, 1)

    def forward(self, images: Tensor) -> Outputs:
        half, quarter, _ = self.features(images)
        x = self.up0(torch.cat([half, F.interpolate(self.lift0(quarter), scale_factor=2, mode="bilinear")], 1))
        return {"parts": F.pixel_shuffle(self.parts(x), 2)}


class EyeExpert(Expert):
    """Gaze is the head's turn plus the eyes'. So it sees the whole face coarsely, and the eyes in full detail.

    The same towers read both halves of the face, the right one mirrored, which doubles what they learn from.
    """

    window, shape = (0.0625, 0.0625, 0.875, 0.875), (112, 112)
    rows, columns = slice(21, 45), slice(16, 96)  # the band that holds the eyes
    face: nn.Module
    fine: nn.Module
    eye: nn.Module

    def __init__(self, fine: int) -> None:
        super().__init__()
        self.pupil = nn.Conv2d(fine, 1, 3, padding=1)
        self.mix = nn.Sequential(nn.SiLU(), nn.Linear(2 * 224, 256), nn.SiLU(), nn.Linear(256, 128), nn.SiLU())

    def read(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Features (2, N, 128) of the face and of its mirror image, and the pupils (N, 2, 2) in the window."""
        views = standardise(F.avg_pool2d(images, 2)), standardise(images[..., self.rows, self.columns])
        face, eyes = (torch.cat([view.chunk(2, -1)[0], view.chunk(2, -1)[1].flip(-1)]) for view in views)
        fine = self.fine(eyes)  # (2N, C, 12, 20)
        (height, width), (x, y) = eyes.shape[2:], soft_argmax(self.pupil(fine))[1].unbind(-1)
        left, right = (torch.stack([self.columns.start + width * x, self.rows.start + height * y], -1) / 112).chunk(2)
        pupils = torch.cat([left, torch.cat([1 - right[..., :1], right[..., 1:]], -1)], 1)
        left, right = torch.cat([self.face(face), self.eye(fine)], 1).chunk(2)
        orders = torch.stack([torch.cat([left, right], 1), torch.cat([right, left], 1)])
        return in_fp32(self.mix, orders), pupils


class GazeNet(EyeExpert):
    """The gaze teacher, after L2CS-Net: ResNets score 90 bins of 4° for each angle, and it takes their mean."""

    def __init__(self) -> None:
        super().__init__(32)
        self.face = nn.Sequential(resnet(16, 32, 64), dense(64 * 28, 96))
        self.fine = nn.Sequential(conv(3, 32, 2, 4), Residual(32))
        self.eye = nn.Sequential(conv(32, 64, 2), Residual(64), conv(64, 96, 2), dense(96 * 15, 128))
        self.bins, self.head = nn.Linear(128, 2 * 90), nn.Linear(128, 2)

    def forward(self, images: Tensor) -> Outputs:
        features, pupils = self.read(images)
        seen, mirrored = in_fp32(self.bins, features).unflatten(2, (2, 90))
        bins = seen + torch.stack([mirrored[:, 0], mirrored[:, 1].flip(-1).roll(1, -1)], 1)  # yaw changes sign
        gaze_deg = (bins.softmax(-1) * (4 * torch.arange(90, device=bins.device) - 180)).sum(-1)
        return {"bins": bins, "gaze_deg": gaze_deg, "head_deg": symmetric(self.head, features), "pupils": pupils}


class GazeJudge(EyeExpert):
    """The gaze judge: plain towers without shortcuts, and angles that are regressed, not binned."""

    def __init__(self) -> None:
        super().__init__(48)
        layers = conv(3, 16, 2, 4), conv(16, 32, 2), conv(32, 48), conv(48, 64, 2), conv(64, 64)
        self.face = nn.Sequential(*layers, dense(64 * 28, 96))
        self.fine = nn.Sequential(conv(3, 32, 2, 4), conv(32, 48))
        self.eye = nn.Sequential(conv(48, 64, 2), conv(64, 64), conv(64, 96, 2), dense(96 * 15, 128))
        self.angles = nn.Linear(128, 4)

    def forward(self, images: Tensor) -> Outputs:
        features, pupils = self.read(images)
        gaze_deg, head_deg = symmetric(self.angles, features).chunk(2, 1)
        return {"gaze_deg": gaze_deg, "head_deg": head_deg, "pupils": pupils}


class IdentityExpert(Expert):
    window = (0.06, 0.08, 0.88, 0.88)  # it leaves out most of the hair, which a swap does not change
    layers: nn.Module

    def forward(self, images: Tensor) -> Outputs:
        return {"identity": F.normalize(self.layers(standardise(images)).float())}


class Recogniser(IdentityExpert):
    """The identity teacher: a ResNet, trained with ArcFace's angular margin."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(resnet(32, 48, 96), conv(96, 160, 2), dense(160 * 16, 128))


class IdentityJudge(IdentityExpert):
    """The identity judge: a plain network, trained with CosFace's cosine margin."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(vgg(32, 48, 96, 128), dense(128 * 16, 128))


class AttributeExpert(Expert):
    """Reads the head's pose, the facial actions and the face's shape at rest. Its maps are perceptual features."""

    def __init__(self, stages: nn.Sequential, width: int) -> None:
        super().__init__()
        self.stages, self.summary = stages, nn.Sequential(dense(width * 16, 128), nn.SiLU())
        self.head, self.actions, self.rest = nn.Linear(128, 2), nn.Linear(128, 34), nn.Linear(128, 3 * 68)

    def maps(self, images: Tensor) -> list[Tensor]:
        """Features at a half, a quarter, an eighth and a sixteenth of the size, for pictures of any size."""
        maps = [4 * (images - 0.45)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]

    def forward(self, images: Tensor) -> Outputs:
        summary = self.summary(self.maps(images)[-1])
        return {
            "features": summary,
            "head_deg": 30 * self.head(summary).float(),
            "actions": 0.25 * self.actions(summary),
            "shape": 0.25 * self.rest(summary).view(-1, 3, 68),  # cm from the head model's own landmarks
        }


class FeatureNet(AttributeExpert):
    """The perceptual teacher, in VGG's manner."""

    def __init__(self) -> None:
        super().__init__(vgg(16, 32, 64, 96), 96)


class FaceJudge(AttributeExpert):
    """The judge of pose, expression and shape, and the source of features for FID and KID."""

    def __init__(self) -> None:
        super().__init__(resnet(16, 32, 64, 96), 96)


NETWORKS: dict[str, type[Expert]] = {
    "scout": Scout,
    "landmarks": Landmarker,
    "parser": Parser,
    "gaze": GazeNet,
    "gaze-judge": GazeJudge,
    "identity": Recogniser,
    "identity-judge": IdentityJudge,
    "features": FeatureNet,
    "face-judge": FaceJudge,
}
