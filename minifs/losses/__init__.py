"""Losses: small functions of tensors that name their equations. They need only torch."""

from collections.abc import Callable

from torch import Tensor


def weighted(**terms: tuple[float, Callable[[], Tensor]]) -> dict[str, Tensor]:
    """Each named term's weight times its mean over the batch. A term whose weight is 0 is never computed."""
    return {name: (weight * term()).mean() for name, (weight, term) in terms.items() if weight}
