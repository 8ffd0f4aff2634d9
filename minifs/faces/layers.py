"""Check what a swapper returns, so that a mistake in it is named, and never blended or scored."""

from typing import Any

from torch import Tensor

from minifs import UserError

SLACK = 0.15  # beyond [0, 1], for the overshoot of bicubic resizing


def checked_layers(output: Any, targets: Tensor) -> tuple[Tensor, Tensor]:
    """A swapper's images and masks for the target crops (N, 3, S, S), on their device and within [0, 1]."""
    parts = output if isinstance(output, tuple | list) else [output]
    if len(parts) != 2 or not all(isinstance(part, Tensor) for part in parts):
        given = ", ".join(type(part).__name__ for part in parts)
        raise UserError(f"A swapper must return two torch tensors, its images and their masks, but it gave: {given}.")

    def check(name: str, layer: Tensor, channels: int) -> Tensor:
        if layer.shape != (shape := (len(targets), channels, *targets.shape[2:])):
            wanted = f"(N, {channels}, size, size), which is {shape} here"
            raise UserError(f"The swapper's {name} have the shape {tuple(layer.shape)}. They must be {wanted}.")
        layer = layer.to(targets)
        if not layer.isfinite().all():
            raise UserError(f"The swapper's {name} hold NaN or infinity. Did its training diverge?")
        low, high = map(float, layer.aminmax())
        if low < -SLACK or high > 1 + SLACK:
            advice = " For values in [-1, 1], return (x + 1) / 2." if low >= -1 and high <= 1 else ""
            advice += " For values up to 255, return x / 255." if low >= 0 and 20 < high <= 255 else ""
            raise UserError(f"The swapper's {name} run from {low:.3g} to {high:.3g}. They must lie in [0, 1].{advice}")
        return layer.clamp(0, 1)

    return check("images", parts[0], 3), check("masks", parts[1], 1)
