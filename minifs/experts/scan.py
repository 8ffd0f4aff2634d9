"""Slide the face proposal network (the "scout") over a frame at many scales, and keep its best proposals."""

import cv2
import numpy as np
import torch
from torch import Tensor

from minifs import devices
from minifs.files import say
from minifs.geometry import to_tensor, zoom
from minifs.models.experts import Expert, Scout

SMALLEST = 1 / 16  # the smallest face looked for, as a share of the frame's shorter side; never under 32 pixels
MOST_FACES = 1000  # in one frame, where about 450 of the smallest would fill 16:9
PADDING = 12  # so that a face which fills the frame, or is cut by its edge, still fits a window


def distinct(centres: Tensor, sizes: Tensor, apart: float) -> list[int]:
    """Non-maximum suppression of faces, given best first. It drops those of like size within `apart` crops of one."""
    kept, left = list[int](), torch.arange(len(centres))
    while len(left) and len(kept) < MOST_FACES:
        best = int(left[0])
        near = (centres[left] - centres[best]).norm(dim=1) < apart * sizes[left].clamp(min=sizes[best])
        left = left[~(near & ((sizes[left] / sizes[best]).log().abs() < 0.7))]
        kept.append(best)
    return kept


@torch.no_grad()
def propose(scout: Expert, frame: np.ndarray) -> Tensor:
    """Matrices (K, 2, 3) from rough crops to the frame's pixels, the likeliest first."""
    (height, width), window = frame.shape[:2], Scout.shape[0]
    device = next(scout.parameters()).device
    size = max(SMALLEST * min(height, width), window, max(height, width) / 64)
    found, level = [torch.zeros(0, 5)], frame
    while size < 1.5 * min(height, width):  # the side of a window, in the frame's pixels
        level = cv2.resize(
            level, (round(width * window / size), round(height * window / size)), interpolation=cv2.INTER_AREA
        )
        padded = cv2.copyMakeBorder(level, PADDING, PADDING, PADDING, PADDING, cv2.BORDER_REPLICATE)
        out = devices.mixed(scout, to_tensor(padded[None]).to(device), device=device)
        scores, boxes = out["face"][0].cpu(), out["box"][0].cpu()
        rows, columns = (scores > 0).nonzero().T
        x, y, scale, roll = boxes[:, rows, columns]
        x, y = (size * ((at * Scout.stride - PADDING) / window + 0.5 + by) for at, by in ((columns, x), (rows, y)))
        found.append(torch.stack([scores[rows, columns], x, y, size * scale.exp(), roll.rad2deg()], 1))
        size *= 2**0.5
    faces = torch.cat(found)
    faces = faces[faces[:, 0].argsort(descending=True)]
    faces = faces[distinct(faces[:, 1:3], faces[:, 3], 0.3)]
    if len(faces) == MOST_FACES:
        say(f"A frame has more than {MOST_FACES} places that look like faces. Only the likeliest are used.")
    return zoom(faces[:, 3], faces[:, 4], faces[:, 1:3] - 0.5)
