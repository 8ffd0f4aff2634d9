"""Where a generated face may be laid on its target: over its face and jaw, but not its background or occlusions."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from minifs.faces.blend import FEATHER, feather
from minifs.geometry import BROWS, PARTS, feature_mask, hull_distance, pick, soft_hull

# GHOST's adaptive blending, in pixels of its 224: by how much narrower the generated jaw is, how far the mask is
# eroded and blurred. Its four cases are joined by straight lines here, so that no mask jumps in a video.
NARROWER_PX, ERODE_PX, BLUR_PX = [-4.5, 0, 4.5, 7.5], [-5, 5, 10, 15], [7, 5, 9, 12]
LEFT_JAW, RIGHT_JAW = (2, 4, 6), (14, 12, 10)
BACKGROUND, SKIN = (slice(n, n + 1) for n in map(PARTS.index, ("background", "skin")))
COVERS = slice(PARTS.index("hair"), PARTS.index("occluder") + 1)


def narrower_px(drawn: Tensor, target: Tensor) -> Tensor:
    """How far the generated jaw lies inside the target's, summed over three points of the worse side: (N,)."""
    inwards = 224 * (drawn - target)[..., 0]
    return torch.maximum(pick(inwards, LEFT_JAW).sum(1), -pick(inwards, RIGHT_JAW).sum(1))


def _adapted(values_px: list[int], drawn: Tensor, target: Tensor, adaptive: bool) -> Tensor:
    """Each face's value, interpolated along `NARROWER_PX`, as a share of the crop: (N, 1, 1, 1)."""
    offsets = narrower_px(drawn, target) if adaptive else drawn.new_zeros(len(drawn))
    pieces = zip(pairwise(NARROWER_PX), pairwise(values_px), strict=True)
    ramps = torch.stack([(d - c) * ((offsets - a) / (b - a)).clamp(0, 1) for (a, b), (c, d) in pieces])
    return (values_px[0] + ramps.sum(0)).view(-1, 1, 1, 1) / 224


def outline_mask(drawn: Tensor, target: Tensor, size: int, adaptive: bool = True) -> Tensor:
    """The hull of the generated face's landmarks (N, 70, 2), to be feathered.

    A wider face hides the target's, so its mask grows. A narrower one would leave a second jaw beside it, so its
    mask shrinks. The static mask treats all as of the target's width.
    """
    erode, blur = (_adapted(px, drawn, target, adaptive) for px in (ERODE_PX, BLUR_PX))
    inside = FEATHER / 2 - erode - hull_distance(drawn, size)  # feathering erodes FEATHER / 2
    return torch.maximum(torch.special.ndtr(inside / blur), feature_mask(target, size))


def feathered_mask(masks: Tensor, drawn: Tensor, target: Tensor, adaptive: bool = True) -> Tensor:
    """A swapper's masks, faded out over the generated face's outline, and just beyond the target's jaw.

    A wide fade inside the jaw would leave a rim of the target's beard, and cut off the source's.
    """
    size = masks.shape[-1]
    beyond = 0.09 - _adapted(ERODE_PX, drawn, target, adaptive) - hull_distance(target[:, 2:15], size)
    outline, jaw = outline_mask(drawn, target, size, adaptive), torch.special.ndtr(beyond / 0.015)
    return torch.maximum(feather(masks * outline), feather(masks * jaw, 0.04))


def foreground_mask(parts: Tensor, landmarks: Tensor) -> Tensor:
    """From a segmentation, a mask that is 0 on the background and fades in just inside the head's own sharp edge.

    What lies between the features is never background, whatever the segmentation makes of a strange picture.
    """
    middle = soft_hull(landmarks[:, BROWS.start :], parts.shape[-1], -0.04, 0.01)
    outside = F.max_pool2d((4 * parts[:, BACKGROUND] - 1).clamp(0, 1) * (1 - middle), 3, 1, 1)
    return 1 - F.avg_pool2d(outside, 3, 1, 1, count_include_pad=False)


def without_background(images: Tensor, parts: Tensor, landmarks: Tensor) -> Tensor:
    """Generated faces with the nearest skin's colour in place of their background.

    Beside a face that is narrower than the target's, that background would be laid on the target's cheek.
    """
    head, reach = foreground_mask(parts, landmarks), max(images.shape[-1] // 12, 1)
    skin = parts[:, SKIN] * head + 1e-4
    sums = torch.cat([images * skin, skin], 1)
    for padding in (reach, 0), (0, reach):
        sums = F.avg_pool2d(sums, [2 * side + 1 for side in padding], 1, padding)
    return (sums[:, :3] / sums[:, 3:]).lerp(images, head)


def uncovered_mask(parts: Tensor) -> Tensor:
    """From a segmentation (N, 9, S, S), a mask that is 0 on occlusions such as hair and glasses, with a soft rim."""
    covered = (4 * parts[:, COVERS].sum(1, keepdim=True) - 1).clamp(0, 1)
    return 1 - torch.maximum(covered, F.avg_pool2d(covered, 3, 1, 1))
