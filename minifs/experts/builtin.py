"""Load the shipped experts, frozen, and show each the window of the crop that it was trained on."""

from functools import cache
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from minifs import ASSETS, UserError, devices
from minifs.geometry import constant, crop_side, warp
from minifs.models.experts import NETWORKS, Expert, Outputs
from minifs.runs import Run

FOLDER = ASSETS / "experts"


def freeze(run: Run) -> Expert:
    """A run's network, fixed for use. Each BatchNorm is folded into the convolution before it."""
    with torch.random.fork_rng(devices=[]):
        network = NETWORKS[run.settings["expert"]]()
    run.load(network)
    for block in network.eval().modules():
        if isinstance(block, nn.Sequential) and len(block) > 1 and isinstance(block[1], nn.BatchNorm2d):
            block[0], block[1] = fuse_conv_bn_eval(cast(nn.Conv2d, block[0]), block[1]), nn.Identity()
    return network.requires_grad_(False)


@cache
def shipped(name: str, device: torch.device) -> Expert:
    try:
        with torch.inference_mode(False):  # a loss may need gradients through it later
            return devices.place(freeze(Run.open(FOLDER / name, "expert")), device)
    except UserError as error:
        raise UserError(
            f"The built-in expert {name} is missing or damaged. It comes with minifs: install minifs again, "
            f"or copy minifs/assets/experts/{name} from its source to {FOLDER / name}."
        ) from error


def look(images: Tensor, view: Tensor, shape: tuple[int, int]) -> Tensor:
    """Cut a fixed window from aligned crops of any size, differentiably and without aliasing."""
    with torch.autocast(images.device.type, enabled=False):
        needed = round(shape[1] / float(crop_side(view)))
        if images.shape[-1] > 1.4 * needed:
            images = F.interpolate(images.float(), needed, mode="bilinear", antialias=True)
        return warp(images.float(), constant(view, images.device), shape).contiguous(memory_format=torch.channels_last)


def read(network: Expert, images: Tensor) -> Outputs:
    """What a network makes of aligned crops (N, 3, S, S)."""
    return network(look(images, network.view(), network.shape))
