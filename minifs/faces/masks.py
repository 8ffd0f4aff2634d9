"""Where a generated face may be laid on its target: within its own outline, and behind any occlusion."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from minifs.faces.blend import FEATHER
from minifs.geometry import PARTS, feature_mask, hull_distance, pick

# GHOST's adaptive blending, in pixels of its 224: by how much narrower the generated jaw is, how far the mask is
# eroded and blurred. Its four cases are joined by straight lines here, so that no mask jumps in a video.
NARROWER_PX, ERODE_PX, BLUR_PX = [-4.5, 0, 4.5, 7.5], [-5, 5, 10, 15], [7, 5, 9, 12]
LEFT_JAW, RIGHT_JAW = (2, 4, 6), (14, 12, 10)
COVERS = slice(PARTS.index("hair"), PARTS.index("occluder") + 1)


def narrower_px(drawn: Tensor, target: Tensor) -> Tensor:
    """How far the generated jaw lies inside the target's, summed over three points of the worse side: (N,)."""
    inwards = 224 * (drawn - target)[..., 0]
    return torch.maximum(pick(inwards, LEFT_JAW).sum(1), -pick(inwards, RIGHT_JAW).sum(1))


def _interpolated(offsets: Tensor, values: list[int]) -> Tensor:
    """`np.interp(offsets, NARROWER_PX, values)` on the offsets' device, as a sum of ramps."""
    pieces = zip(pairwise(NARROWER_PX), pairwise(values), strict=True)
    return values[0] + torch.stack([(d - c) * ((offsets - a) / (b - a)).clamp(0, 1) for (a, b), (c, d) in pieces]).sum(
        0
    )


def outline_mask(drawn: Tensor, target: Tensor, size: int, adaptive: bool = True) -> Tensor:
    """The hull of the generated face's landmarks (N, 70, 2), to be feathered.

    A wider face hides the target's, so its mask grows, and the head takes its shape. A narrower one would leave
    a second jaw beside it, so only its middle is used. The static mask treats all as of the target's width.
    """
    offsets = narrower_px(drawn, target) if adaptive else drawn.new_zeros(len(drawn))
    erode, blur = (_interpolated(offsets, px).view(-1, 1, 1, 1) / 224 for px in (ERODE_PX, BLUR_PX))
    inside = FEATHER / 2 - erode - hull_distance(drawn, size)  # feathering erodes FEATHER / 2
    return torch.maximum(torch.special.ndtr(inside / blur), feature_mask(target, size))


def uncovered_mask(parts: Tensor) -> Tensor:
    """From a segmentation (N, 9, S, S), a mask that is 0 on occlusions such as hair and glasses, with a soft rim."""
    covered = (4 * parts[:, COVERS].sum(1, keepdim=True) - 1).clamp(0, 1)
    return 1 - torch.maximum(covered, F.avg_pool2d(covered, 3, 1, 1))
