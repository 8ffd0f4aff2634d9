"""What the four papers measure, as functions of tensors. Most give one value a face.

They take what networks have read from the pictures, so the caller chooses the evaluation network.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from minifs.geometry import angle_between, gaze_angles, gaze_vector, rotation
from minifs.losses.reconstruction import ssim_map


def eye_in_head(gaze_deg: Tensor, head_deg: Tensor) -> Tensor:
    """How the eyes are turned in their sockets: (pitch, yaw) of the gaze in the head's own frame."""
    return gaze_angles((gaze_vector(gaze_deg)[:, None] @ rotation(F.pad(head_deg, (0, 1))))[:, 0])


def eye_in_head_error(gaze_deg: Tensor, head_deg: Tensor, true_gaze_deg: Tensor, true_head_deg: Tensor) -> Tensor:
    """Gaze error in degrees, with the head's turn taken out. Copying the pose alone cannot lower it."""
    return angle_between(eye_in_head(gaze_deg, head_deg), eye_in_head(true_gaze_deg, true_head_deg))


def eye_landmark_distance(pupils: Tensor, true_pupils: Tensor) -> Tensor:
    """GHOST's eye metric: how far the pupils (N, 2, 2) have moved, in per cent of the distance between them."""
    return 100 * (pupils - true_pupils).norm(dim=-1).mean(-1) / (true_pupils[:, 0] - true_pupils[:, 1]).norm(dim=-1)


def identity_similarity(a: Tensor, b: Tensor) -> Tensor:
    """The cosine between identity embeddings: 1 for the same picture, about 0 for strangers."""
    return F.cosine_similarity(a, b, dim=-1)


def identity_retrieval(embeddings: Tensor, gallery: Tensor, right: Tensor) -> Tensor:
    """Whether the nearest of the gallery's embeddings (G, D) is the `right` one."""
    return (embeddings @ gallery.T).argmax(1) == right


def expression_distance(actions: Tensor, true_actions: Tensor) -> Tensor:
    """The length of the difference in facial actions (N, A). One action, from absent to full, counts 1."""
    return (actions - true_actions).norm(dim=-1)


def shape_distance_mm(shape: Tensor, true_shape: Tensor) -> Tensor:
    """The mean distance between the landmarks (N, 3, 68), in cm, of two faces at rest."""
    return 10 * (shape - true_shape).norm(dim=1).mean(-1)


def _masked_mean(values: Tensor, masks: Tensor) -> Tensor:
    return (values.mean(1, keepdim=True) * masks).sum((1, 2, 3)) / masks.sum((1, 2, 3))


def psnr_db(images: Tensor, reference: Tensor, masks: Tensor) -> Tensor:
    """Peak signal-to-noise ratio inside masks (N, 1, S, S). It stops at 60 dB, about where 8 bits do."""
    return -10 * _masked_mean((images - reference).square(), masks).clamp(min=1e-6).log10()


def masked_ssim(images: Tensor, reference: Tensor, masks: Tensor) -> Tensor:
    """Structural similarity, over the windows of 11 pixels whose centres lie inside the masks."""
    return _masked_mean(ssim_map(images, reference), masks[..., 5:-5, 5:-5])


def fid(a: Tensor, b: Tensor) -> float:
    """The Fréchet distance between Gaussians fitted to two sets of features (N, D).

    It is biased upwards in small sets, so compare only equal N, and only features of the same network.
    """
    a, b = a.double(), b.double()
    # With covariances AᵀA and BᵀB, the trace of the root of their product sums the singular values of ABᵀ.
    root_a, root_b = (torch.linalg.qr((x - x.mean(0)) / (len(x) - 1) ** 0.5).R for x in (a, b))
    covariances = root_a.square().sum() + root_b.square().sum() - 2 * torch.linalg.svdvals(root_a @ root_b.T).sum()
    return max(float((a.mean(0) - b.mean(0)).square().sum() + covariances), 0.0)


def kid(a: Tensor, b: Tensor, block: int = 1000) -> float:
    """The kernel distance: squared MMD under (x·y / D + 1)³, averaged over blocks of up to `block` faces.

    It is unbiased, so it scatters around 0 for two samples of one source. A swap and its own target are not
    independent samples, so the kernel between them is left out, as that of a picture with itself is.
    """

    def mean_kernel(x: Tensor, y: Tensor) -> Tensor:
        kernel = (x.double() @ y.double().T / x.shape[1] + 1) ** 3
        return (kernel.sum() - kernel.trace()) / (kernel.numel() - min(kernel.shape))

    count = math.ceil(max(len(a), len(b)) / block)
    blocks = zip(a.tensor_split(count), b.tensor_split(count), strict=True)
    return sum(float(mean_kernel(x, x) + mean_kernel(y, y) - 2 * mean_kernel(x, y)) for x, y in blocks) / count


def jitter(points: Tensor) -> Tensor:
    """How far points (T, P, 2) lie from midway between the frames around them, (T - 2,). Steady motion has none."""
    return (points[1:-1] - (points[:-2] + points[2:]) / 2).norm(dim=-1).mean(-1)
