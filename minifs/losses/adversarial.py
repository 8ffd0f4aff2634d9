"""GAN losses, on the scores that a discriminator gives at each of its scales. Each is a mean over the scales."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def hinge(scores: list[Tensor], real: bool) -> Tensor:
    """GHOST's loss: zero once a score is past 1 for pictures taken as real, or -1 for those taken as fake."""
    return torch.stack([F.relu(1 - score if real else 1 + score).mean() for score in scores]).mean()


def logistic(scores: list[Tensor], real: bool) -> Tensor:
    """AmazingFT's Eq. 4: -log D for pictures taken as real, and -log(1 - D) for fake, with D = sigmoid(score)."""
    return torch.stack([F.softplus(-score if real else score).mean() for score in scores]).mean()


def discriminator_loss(loss: Callable[[list[Tensor], bool], Tensor], scores: list[Tensor]) -> Tensor:
    """The discriminator's side of either loss. Its batch holds real pictures, and then as many fakes."""
    real, fake = ([score.chunk(2)[half] for score in scores] for half in (0, 1))
    return (loss(real, True) + loss(fake, False)) / 2
