"""Labelled, augmented batches for an expert: what its window sees of a face, and the right answers there."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minifs import geometry as g
from minifs.data import augment
from minifs.data.faceset import FaceSet
from minifs.data.jitter import uniform
from minifs.data.london import UNKNOWN
from minifs.faces.blend import blend_layers

OUTSIDE = 254  # in a part mask: beyond the stored picture


@dataclass(frozen=True)
class Augmentation:
    """How far the crop is jittered, and how strongly the picture is degraded."""

    shift: float = 0.02  # of the crop
    scale: float = 0.05  # in logarithms
    roll_deg: float = 4
    stretch: float = 0.0
    mirror: float = 0.5  # this and the next five are shares of the pictures
    misses: float = 0.0  # crops that hold no face
    backgrounds: float = 0.4
    occluded: float = 0.15
    grafted: float = 0.0  # faces laid on someone else's head, as a swap would be
    degraded: float = 0.8  # pictures that are relit and degraded
    light: float = 1.0
    coarsest: float = 0.35  # the least resolution, as a share of the window's


def _jitter(ranges: Augmentation, face: Tensor) -> Tensor:
    """Matrices (N, 2, 3) from a jittered crop to the aligned one. Where `face` is false, they miss the face."""
    n = len(face)
    amount = torch.rand(n).sqrt()  # many crops are nearly right, as they are in use
    scale, shift = (amount * uniform(-1, 1, n) * ranges.scale, amount[:, None] * uniform(-1, 1, n, 2) * ranges.shift)
    roll = ranges.roll_deg * (0.5 * torch.randn(n)).clamp(-1.3, 1.3)
    kind = torch.randint(5, (n,)).masked_fill(face, -1)  # too near, too far, beside, upside down, nowhere near
    scale = torch.where(kind == 0, uniform(-1.6, -0.75, n), torch.where(kind == 1, uniform(0.8, 1.3, n), scale))
    reach = torch.where(kind == 2, uniform(0.42, 0.8, n), 0.45 * torch.rand(n) * (kind == 0) + 3 * (kind == 4))
    shift = torch.where((reach > 0)[:, None], F.normalize(torch.randn(n, 2)) * reach[:, None], shift)
    matrices = g.zoom(scale.exp(), roll + (kind == 3) * uniform(110, 250, n), shift)
    stretch = ranges.stretch * uniform(-1, 1, n, 2, 2)
    return g.compose(matrices, torch.cat([torch.eye(2) + stretch, -0.5 * stretch.sum(-1, True)], -1))


def _picture(
    rng: np.random.Generator,
    image: np.ndarray,
    parts: np.ndarray,
    window: np.ndarray,
    shape: tuple[int, int],
    ranges: Augmentation,
) -> tuple[np.ndarray, np.ndarray]:
    """Cut one window from a stored picture and its part mask, fill it with clutter, and mostly degrade it."""
    flags = cv2.WARP_INVERSE_MAP
    parts = cv2.warpAffine(
        parts, g.to_opencv(window * len(parts), shape), shape[::-1], flags=flags, borderValue=[OUTSIDE]
    )
    while np.hypot(*window[:, 0]) * len(image) > 1.6 * shape[1]:  # halve it, or it would alias
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    matrix = g.to_opencv(window * len(image), shape)
    image = cv2.warpAffine(image, matrix, shape[::-1], flags=flags | cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    outside = parts == OUTSIDE
    replaced = outside & (rng.uniform() < 0.6 or outside.all()) | (parts == 0) & (rng.uniform() < ranges.backgrounds)
    if rng.uniform() < ranges.occluded:
        occluded = augment.blob(rng, *shape)
        replaced |= occluded
        parts[occluded] = np.where(parts[occluded] == 0, UNKNOWN, g.PARTS.index("occluder"))
    parts[outside] = UNKNOWN
    if replaced.any():
        image = cv2.copyTo(augment.clutter(rng, *shape), replaced.view(np.uint8), image)
    if rng.uniform() < ranges.degraded:
        image = augment.degrade(rng, augment.relight(rng, image, ranges.light), ranges.coarsest)
    return image, parts


def _graft(images: Tensor, landmarks: Tensor, yaw: Tensor, share: float) -> Tensor:
    """Lay some faces on the heads of others that turn alike, in their colours. Only the face tells who it is."""
    order = yaw.argsort()
    chosen = torch.rand(len(order) - 1) < share
    givers, takers = order[:-1][chosen], order[1:][chosen]
    if len(givers):
        heads = g.Faces(images[takers], landmarks[givers], g.zoom(torch.ones(len(givers))), takers)
        masks = g.face_mask(heads.landmarks, images.shape[-1])
        images[givers] = heads.images.lerp(*blend_layers(images[givers], masks, heads))
    return images


def draw(
    faces: FaceSet, count: int, view: Tensor, shape: tuple[int, int], ranges: Augmentation, darker: bool = False
) -> dict[str, Tensor]:
    """Random faces seen through `view`, a window of the aligned crop. Positions are given in that window.

    With `darker`, each is the darker of two avatars.
    """
    index, rng = torch.randint(len(faces), (count,)), np.random.default_rng(int(torch.randint(1 << 62, ())))
    if darker and "truth.tone" in faces.arrays:
        other, tone = torch.randint(len(faces), (count,)), faces.arrays["truth.tone"]
        index = index.where(torch.tensor(tone[index.numpy()] > tone[other.numpy()]), other)
    truth, landmarks = faces.truth(index), torch.tensor(faces.arrays["landmarks"][index.numpy()])
    face, mirrored = torch.rand(count) >= ranges.misses, (torch.rand(count) < ranges.mirror)[:, None, None]
    jitter = _jitter(ranges, face)
    to_stored = g.compose(g.compose(g.align(landmarks), torch.where(mirrored, g.FLIP, g.zoom(1.0))), jitter)
    window = g.compose(to_stored, view)
    stored = zip(index.tolist(), truth["parts"].numpy(), window.double().numpy(), strict=True)
    cut = [_picture(rng, faces.arrays["images"][i], parts, matrix, shape, ranges) for i, parts, matrix in stored]
    images, parts = map(np.stack, zip(*cut, strict=True))

    landmarks = g.transform(landmarks, g.invert(window))
    landmarks = torch.where(mirrored, landmarks[:, g.MIRROR], landmarks)
    back = g.invert(jitter)  # where the aligned crop lies in the jittered one
    box = [*(g.transform(torch.full((1, 2), 0.5), back)[:, 0] - 0.5).T, g.crop_side(back).log()]
    angles = {name: g.turn_gaze(truth[name], g.invert(to_stored)) for name in ("gaze_deg", "head_deg")}
    return {
        **truth,
        **angles,
        "images": _graft(g.to_tensor(images), landmarks, angles["head_deg"][:, 1], ranges.grafted),
        "landmarks": landmarks,
        "parts": torch.tensor(parts),
        "person": torch.tensor(faces.arrays["person"][index.numpy()]),
        "face": face,
        "box": torch.stack([*box, back[:, 1, 0].atan2(back[:, 0, 0])], 1),
    }
