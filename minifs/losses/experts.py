"""The losses that train the experts: heatmaps, binned angles and margins on the sphere."""

import torch
import torch.nn.functional as F
from torch import Tensor


def heatmap_loss(heatmaps: Tensor, points: Tensor) -> Tensor:
    """Cross-entropy of heatmaps (N, P, H, W) at points (N, P, 2), each shared by its four nearest cells. (N, P)."""
    places = (2 * points - 1).reshape(-1, 1, 1, 2)
    logs = (heatmaps + 1e-6).log().flatten(0, 1)[:, None]
    return -F.grid_sample(logs, places, padding_mode="border", align_corners=False).view(points.shape[:2])


def binned_angle_loss(bins: Tensor, angles_deg: Tensor, width_deg: float = 4) -> Tensor:
    """L2CS-Net's classification term for scores (N, 2, B) over bins from -180°. (N, 2).

    The label is a bell one bin wide, whose mean is the angle itself. One hard bin would round it to 4°.
    """
    centres = torch.arange(bins.shape[-1], device=bins.device) * width_deg - 180
    label = (-0.5 * ((centres - angles_deg[..., None]) / width_deg).square()).softmax(-1)
    return -(label * bins.log_softmax(-1)).sum(-1)


def arcface_loss(cosines: Tensor, person: Tensor, margin: float = 0.5, scale: float = 64) -> Tensor:
    """ArcFace: the right person's score, of cosines (N, people), is cos(θ + margin)."""
    own = cosines.gather(1, person[:, None]).clamp(-1 + 1e-6, 1 - 1e-6)
    harder = (own.acos() + margin).clamp(max=torch.pi).cos()
    return F.cross_entropy(scale * cosines.scatter(1, person[:, None], harder), person)


def cosface_loss(cosines: Tensor, person: Tensor, margin: float = 0.35, scale: float = 64) -> Tensor:
    """CosFace: the right person's score is cos θ - margin."""
    harder = cosines.gather(1, person[:, None]) - margin
    return F.cross_entropy(scale * cosines.scatter(1, person[:, None], harder), person)
