"""Check what a swapper returns, so that a mistake in it is named, and never pasted or scored."""

import math
from typing import Any

import torch
from torch import Tensor

from minifs import UserError

SLACK = 0.15  # beyond [0, 1], for the overshoot of bicubic resizing


def checked_layers(output: Any, targets: Tensor) -> tuple[Tensor, Tensor]:
    """A swapper's images and masks for the target crops (N, 3, S, S), on their device. Their values are not read."""
    parts = output if isinstance(output, tuple | list) else [output]
    if len(parts) != 2 or not all(isinstance(part, Tensor) for part in parts):
        given = ", ".join(type(part).__name__ for part in parts)
        raise UserError(f"A swapper must return two torch tensors, its images and their masks, but it gave: {given}.")
    for name, layer, channels in zip(("images", "masks"), parts, (3, 1), strict=True):
        if layer.shape != (shape := (len(targets), channels, *targets.shape[2:])):
            wanted = f"(N, {channels}, size, size), which is {shape} here"
            raise UserError(f"The swapper's {name} have the shape {tuple(layer.shape)}. They must be {wanted}.")
    return parts[0].to(targets), parts[1].to(targets)


def value_ranges(images: Tensor, masks: Tensor) -> Tensor:
    """The least and the greatest value of each, (4,). They stay on the device until the faces are downloaded."""
    return torch.stack([images.amin(), images.amax(), masks.amin(), masks.amax()])


def check_ranges(ranges: Tensor) -> None:
    for name, (low, high) in zip(("images", "masks"), ranges.view(2, 2).tolist(), strict=True):
        if not math.isfinite(high - low):
            raise UserError(f"The swapper's {name} hold NaN or infinity. Did its training diverge?")
        if low < -SLACK or high > 1 + SLACK:
            advice = " For values in [-1, 1], return (x + 1) / 2." if low >= -1 and high <= 1 else ""
            advice += " For values up to 255, return x / 255." if low >= 0 and 20 < high <= 255 else ""
            raise UserError(f"The swapper's {name} run from {low:.3g} to {high:.3g}. They must lie in [0, 1].{advice}")
