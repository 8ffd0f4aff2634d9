"""Published networks that can stand in for built-in ones: L2CS-Net, VGG-19 and Inception v3.

Each takes aligned crops in [0, 1] and makes its own input from them, so gradients reach the crop.
"""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from minifs import UserError, devices
from minifs.experts.builtin import look
from minifs.files import check_input
from minifs.runs import checksum


@contextmanager
def loading(what: str, advice: str) -> Iterator[None]:
    """Around another library's loading: fail with one message, and leave stdout and random state alone."""
    try:
        with redirect_stdout(sys.stderr), torch.random.fork_rng(devices=[]), torch.inference_mode(False):
            yield
    except Exception as error:  # downloaders and parsers share no narrower kind
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise UserError(f"Cannot load {what}: {cause}. {advice}") from error


def read_weights(path: str | Path) -> dict[str, Tensor]:
    """The tensors of a safetensors file or a PyTorch checkpoint. No code in the file is run."""
    path = check_input(path)
    try:
        safe = path.suffix == ".safetensors"
        weights = load_file(path) if safe else torch.load(path, "cpu", weights_only=True)
        return {name.removeprefix("module."): tensor.detach() for name, tensor in weights.items()}
    except Exception as error:  # PyTorch's own message would advise loading it unsafely
        raise UserError("the file is damaged, or holds something other than named tensors") from error


def fill(network: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Give weights to a network that was built on the meta device. Those it has no use for are left out."""
    state = {}
    for name, needed in network.state_dict().items():
        if name.endswith("num_batches_tracked"):  # old checkpoints lack it, and only training reads it
            state[name] = torch.tensor(0)
        elif name not in weights or weights[name].shape != needed.shape:
            raise UserError(f"the file is of another network, with no {name} of shape {tuple(needed.shape)}")
        else:
            state[name] = weights[name].float().contiguous()
    network.load_state_dict(state, assign=True)


def imagenet(images: Tensor) -> Tensor:
    """Standardise RGB by ImageNet's mean and deviation."""
    mean, deviation = images.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (images - mean) / deviation


class Outside(nn.Module):
    name: str  # for results to record
    digest: str  # changes with the weights

    def freeze(self, name: str) -> None:
        self.name, self.digest = name, f"{name} {checksum(self.state_dict())}"
        self.eval().requires_grad_(False)

    def read(self, images: Tensor, device: torch.device) -> list[Tensor]:
        """Run on the device, a few crops at a time, and answer where the crops are."""
        with torch.inference_mode(False):  # a loss may need gradients through it later
            devices.place(self, device)
        parts = [self(part.to(device)) for part in images.split(8)]
        return [torch.cat(outputs).to(images.device) for outputs in zip(*parts, strict=True)]


class L2CS(Outside):
    """L2CS-Net: a ResNet-50 scores bins for each angle, and the gaze is their mean."""

    BINS = {90: (4, -180), 28: (3, -42)}  # Gaze360's and MPIIGaze's: a bin's width, and the first's angle
    BOX = torch.tensor([[0.76, 0, 0.12], [0, 1.04, -0.09]])  # where a detector's box lies in our crop

    def __init__(self, path: str | Path) -> None:
        from torchvision.models import resnet50

        super().__init__()
        with loading(
            f"L2CS-Net from {path}",
            "Fetch a Gaze360 or MPIIGaze checkpoint, such as L2CSNet_gaze360.pkl, by the link at "
            "https://github.com/Ahmednull/L2CS-Net, put it in any folder, and give its path as l2cs.",
        ):
            weights = read_weights(path)
            bins = 28 if len(weights.get("fc_yaw_gaze.bias", ())) == 28 else 90
            with torch.device("meta"):
                self.net = resnet50()
                self.net.fc = nn.Identity()
                self.net.fc_yaw_gaze, self.net.fc_pitch_gaze = nn.Linear(2048, bins), nn.Linear(2048, bins)
            fill(self.net, weights)
        self.freeze(f"l2cs-net ({bins} bins)")

    def forward(self, images: Tensor) -> list[Tensor]:
        summary = self.net(imagenet(look(images, self.BOX, (448, 448))))
        scores = torch.stack([self.net.fc_pitch_gaze(summary), self.net.fc_yaw_gaze(summary)], 1).float()
        width, first = self.BINS[scores.shape[-1]]
        mean = (scores.softmax(-1) * torch.arange(scores.shape[-1], device=scores.device)).sum(-1)
        return [(width * mean + first) * mean.new_tensor([1, -1])]  # its yaw is positive to the image's left


class VGG19(Outside):
    """relu2_2, relu3_2, relu4_2 and relu5_2: a half to a sixteenth of the size, like the built-in maps."""

    TAPS = (8, 13, 22, 31)

    def __init__(self, path: str | Path | None = None) -> None:
        from torchvision.models import VGG19_Weights, vgg19

        super().__init__()
        published = VGG19_Weights.IMAGENET1K_V1
        with loading(
            f"VGG-19 from {'torchvision' if path is None else path}",
            f"Fetch {published.url}, put it in any folder, and give its path as vgg.",
        ):
            if path is None:
                weights = published.get_state_dict(check_hash=True, weights_only=True)
            else:
                weights = read_weights(path)
            with torch.device("meta"):
                self.features = vgg19().features[: self.TAPS[-1] + 1]
            fill(self, weights)
        self.freeze("vgg-19")

    def forward(self, images: Tensor) -> list[Tensor]:
        x, maps = imagenet(images), []
        for number, layer in enumerate(self.features):
            x = layer(x)
            if number in self.TAPS:
                maps.append(x)
        return maps


class Inception(Outside):
    """The 2,048 pooled features of Inception v3, with torchvision's ImageNet weights."""

    MODEL = "inception_v3.tv_in1k"

    def __init__(self) -> None:
        super().__init__()
        with loading("the timm library", "Install it with: pip install timm"):
            import timm
        with loading(
            "Inception v3",
            f"On a machine that is online, run `hf download timm/{self.MODEL} --force-download`, and copy "
            f"models--timm--{self.MODEL} from its cache (~/.cache/huggingface/hub) to this machine's.",
        ):
            self.net = timm.create_model(self.MODEL, pretrained=True, num_classes=0)
        self.freeze("inception-v3")

    def forward(self, images: Tensor) -> list[Tensor]:
        return [self.net(2 * F.interpolate(images, (299, 299), mode="bilinear", antialias=True) - 1)]
