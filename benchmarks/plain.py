"""The plain baseline: the package's own modules in eager fp32 and NCHW, with unfused Adam.

It switches the tuning off from outside, and keeps every saving that lies in the arithmetic.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import nn

from minifs import devices
from minifs.experts import builtin
from minifs.models import ghost
from minifs.models.liae import Shuffle

# Plain experts are loaded apart, so that the package's own stay tuned.
expert = cache(builtin.shipped.__wrapped__)


class PlainShuffle(nn.Module):
    """`Shuffle`, but it gives NCHW, as nn.PixelShuffle does."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        n, _, h, w = x.shape
        return x.reshape(n, 2, 2, -1, h, w).permute(0, 3, 4, 1, 5, 2).reshape(n, -1, 2 * h, 2 * w)


def nchw(network: Any, device: torch.device) -> Any:
    """In place of `devices.place`."""
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, Shuffle):
                setattr(parent, name, PlainShuffle())
            if isinstance(child, nn.Conv2d | nn.ConvTranspose2d):
                child.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    return network.to(device, memory_format=torch.contiguous_format)


class UnfusedAdam(torch.optim.Adam):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"fused": False})


SWITCHES = [
    (devices, "place", nchw),
    (devices, "fast_dtype", lambda device: torch.float32),
    (builtin, "shipped", expert),
    (ghost, "instance_norm", F.instance_norm),
    (torch.optim, "Adam", UnfusedAdam),
]


@contextmanager
def plain() -> Iterator[None]:
    """Whatever is built and run in here is plain. It also serves as a decorator."""
    with ExitStack() as stack:
        for switch in SWITCHES:
            stack.enter_context(mock.patch.object(*switch))
        yield
