"""The gaze paper's Eqs. 6 and 7. A gaze is (pitch, yaw) in degrees. Each gives one value a sample."""

import torch
from torch import Tensor

from minifs.losses.reconstruction import dssim, mse


def gaze_vector(angles_deg: Tensor) -> Tensor:
    """(pitch, yaw) to a unit vector: x towards the image's right, y up, z towards the camera."""
    pitch, yaw = angles_deg.deg2rad().unbind(-1)
    return torch.stack([pitch.cos() * yaw.sin(), pitch.sin(), pitch.cos() * yaw.cos()], -1)


def gaze_error(gaze_deg: Tensor, gaze_hat_deg: Tensor) -> Tensor:
    """Eq. 6 as it is meant: θ, the angle between two directions, in degrees. Unlike acos, atan2 is exact near 0."""
    a, b = torch.broadcast_tensors(gaze_vector(gaze_deg), gaze_vector(gaze_hat_deg))
    return torch.linalg.cross(a, b).norm(dim=-1).atan2((a * b).sum(-1)).rad2deg()


def literal_gaze_error(gaze_deg: Tensor, gaze_hat_deg: Tensor) -> Tensor:
    """Eq. 6 as it is printed. It takes yaw for a polar angle, so at zero yaw it is blind to pitch."""
    pitch, yaw = torch.stack([gaze_deg, gaze_hat_deg]).deg2rad().unbind(-1)
    a, b = torch.stack([yaw.sin() * pitch.cos(), yaw.sin() * pitch.sin(), yaw.cos()], -1)
    return (a * b).sum(-1).clamp(-1, 1).acos().rad2deg()


def gaze_loss(y: Tensor, y_hat: Tensor, mask: Tensor, theta: Tensor, alpha: float = 3, beta: float = 30) -> Tensor:
    """Eq. 7: the error in the eyes, weighted by each sample's θ. No gradient flows through θ."""
    eyes, eyes_hat = y * mask, y_hat * mask
    return theta.detach() * (alpha * dssim(eyes, eyes_hat) + beta * mse(eyes, eyes_hat))
