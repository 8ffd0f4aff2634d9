"""Whether two faces are one person's, from both built-in recognisers and two standard corrections.

Within-class whitening discounts the directions in which one person's embeddings vary, such as pose and expression.
Cohort normalisation discounts a face that resembles many people. `data_scripts/fit_matcher.py` fits both.
"""

from functools import cache

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from minifs import ASSETS
from minifs.devices import mixed
from minifs.experts import Experts
from minifs.geometry import align, invert, transform

SIZE = 112  # of the crops that are recognised
MATCHER = ASSETS / "matcher.safetensors"
SAME_PERSON = 0.6  # the least match. GHOST takes a cosine of 0.15, which strangers often reach
NEIGHBOURS, USUAL = 30, 0.4  # a face's mean cosine with this many of its nearest in the cohort is usually no higher


@cache
def _matcher() -> dict[str, Tensor]:
    return {name: value.float() for name, value in load_file(MATCHER).items()}


@torch.no_grad()
def raw_embeddings(images: Tensor, experts: Experts) -> Tensor:
    """Both recognisers' embeddings of aligned crops and their mirror images, side by side: (N, 256)."""
    seen, mirrored = mixed(experts.builtin_identity, torch.cat([images, images.flip(-1)]), device=experts.device).chunk(
        2
    )
    return torch.cat([F.normalize(seen + mirrored), mixed(experts.identity_judge, images, device=experts.device)], 1)


def embed(images: Tensor, experts: Experts) -> Tensor:
    """Whitened unit embeddings (N, 256) of aligned crops."""
    return F.normalize(raw_embeddings(images, experts) @ _matcher()["whitening"])


def commonness(embeddings: Tensor) -> Tensor:
    """How much more each face resembles the cohort than is usual, (N,)."""
    return ((embeddings @ _matcher()["cohort"].T).topk(NEIGHBOURS).values.mean(1) - USUAL).clamp(min=0)


def match(a: Tensor, b: Tensor) -> Tensor:
    """The cosines (N, M) between two sets of unit embeddings, less the two faces' mean commonness."""
    return a @ b.T - (commonness(a)[:, None] + commonness(b)) / 2


def pose_of(landmarks: Tensor) -> Tensor:
    """Where the tip of the nose lies between the cheeks, in the aligned crop: (..., 2). It moves 0.01 for a degree."""
    aligned = transform(landmarks, invert(align(landmarks)))
    return aligned[..., 30, :] - (aligned[..., 1, :] + aligned[..., 15, :]) / 2


def turned(pose: Tensor, other: Tensor) -> Tensor:
    """How much lower one person's match is expected to be, between these two poses."""
    return 0.5 * (pose - other).norm(dim=-1)
