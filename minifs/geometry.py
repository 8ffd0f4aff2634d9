"""Where a face is: its landmarks, the one aligned crop, warps, masks and gaze angles.

Positions are (x, y) from the top left corner, so the centre of the first pixel is (0.5, 0.5). In a frame
they count pixels. In a crop they run from 0 to 1, whatever its size. A matrix is an affine map, (..., 2, 3).
"""

from dataclasses import dataclass
from functools import cache, reduce
from typing import Self

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minifs.losses.gaze import gaze_error, gaze_vector

# The usual 68 points, then both pupils. Left and right are the image's.
POINTS = 70
JAW, BROWS = slice(0, 17), slice(17, 27)
LEFT_EYE, RIGHT_EYE, EYES = slice(36, 42), slice(42, 48), slice(36, 48)
LIPS, INNER_LIPS, PUPILS = slice(48, 60), slice(60, 68), slice(68, 70)
KEYPOINTS = [68, 69, 30, 48, 54]  # pupils, nose tip, mouth corners
# The number that each point has in the mirror image.
MIRROR = [*range(16, -1, -1), *range(26, 16, -1), 27, 28, 29, 30, 35, 34, 33, 32, 31, 45, 44, 43, 42, 47, 46]
MIRROR += [39, 38, 37, 36, 41, 40, *range(54, 47, -1), *range(59, 54, -1), 64, 63, 62, 61, 60, 67, 66, 65, 69, 68]
FLIP = torch.tensor([[-1.0, 0, 1], [0, 1, 0]])  # the matrix that mirrors a crop

# The crop is aligned on the eye corners, the base of the nose and the mouth corners. Aligned on the pupils, it
# would move with the gaze, and hide the very thing that we measure.
ANCHORS = [36, 39, 42, 45, 33, 48, 54]
TEMPLATE = torch.tensor(
    [[0.265, 0.32], [0.41, 0.325], [0.59, 0.325], [0.735, 0.32], [0.5, 0.575], [0.37, 0.69], [0.63, 0.69]]
)

# The classes of a part mask, by value.
PARTS = ("background", "skin", "brows", "eyes", "nose", "lips", "mouth", "hair", "occluder")
FACE_PARTS = torch.tensor([PARTS.index(part) for part in ("skin", "brows", "eyes", "nose", "lips", "mouth")])


@dataclass(frozen=True)
class Faces:
    """A batch of aligned crops, with all that real footage can tell about them."""

    images: Tensor  # (N, 3, S, S) in [0, 1]
    landmarks: Tensor  # (N, 70, 2) in the crop
    matrices: Tensor  # (N, 2, 3) from the crop to the frame's pixels
    person: Tensor  # (N,) a number that is equal for faces of one person

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: slice | list[int] | Tensor) -> Self:
        return type(self)(*(field[index] for field in vars(self).values()))

    def to(self, device: torch.device | str) -> Self:
        return type(self)(*(field.to(device) for field in vars(self).values()))

    @classmethod
    def cat(cls, batches: list[Self]) -> Self:
        return cls(*map(torch.cat, zip(*(vars(batch).values() for batch in batches), strict=True)))

    @classmethod
    def cut(cls, frames: list[np.ndarray], landmarks: Tensor, size: int, margin: float = 1.0) -> Self:
        """Align one face from each frame, given its landmarks (N, 70, 2) in that frame's pixels."""
        matrices = compose(align(landmarks), zoom(margin))
        crops = np.stack([crop(frame, matrix, size) for frame, matrix in zip(frames, matrices, strict=True)])
        person = torch.zeros(len(frames), dtype=torch.long)
        return cls(to_tensor(crops), transform(landmarks, invert(matrices)), matrices, person)


@cache
@torch.inference_mode(False)
def constant(values: Tensor | tuple, device: torch.device) -> Tensor:
    """A fixed tensor or tuple on the device, uploaded once. A GPU would wait for the host at each later upload."""
    return torch.as_tensor(values).to(device)


def pick(x: Tensor, places: tuple[int, ...], dim: int = 1) -> Tensor:
    """`x[:, places]`, without an upload of the places."""
    return x.index_select(dim, constant(places, x.device))


def to_tensor(images: np.ndarray | Tensor) -> Tensor:
    """uint8 (..., H, W, 3) to float (..., 3, H, W) in [0, 1]."""
    return (images if isinstance(images, Tensor) else torch.tensor(images)).float().div_(255).movedim(-1, -3)


def to_uint8(images: Tensor) -> np.ndarray:
    """float (..., 3, H, W) in [0, 1] to uint8 (..., H, W, 3)."""
    return (images.detach().float().clamp(0, 1) * 255).round().byte().movedim(-3, -1).contiguous().cpu().numpy()


def transform(points: Tensor, matrices: Tensor) -> Tensor:
    """Apply matrices (..., 2, 3) to points (..., P, 2)."""
    return points @ matrices[..., :2].mT + matrices[..., None, :, 2]


def compose(outer: Tensor, inner: Tensor) -> Tensor:
    """The matrices that apply `inner` first, then `outer`."""
    return outer[..., :2] @ inner.to(outer) + F.pad(outer[..., 2:], (2, 0))


def invert(matrices: Tensor) -> Tensor:
    if matrices.is_cpu:  # the renderer's pictures depend on this rounding
        linear = torch.linalg.inv(matrices[..., :2])
    else:  # where `inv` would wait for the device
        a, b, c, d = matrices[..., :2].flatten(-2).unbind(-1)
        linear = (torch.stack([d, -b, -c, a], -1) / (a * d - b * c)[..., None]).unflatten(-1, (2, 2))
    return torch.cat([linear, -linear @ matrices[..., 2:]], -1)


def zoom(scale: Tensor | float, angle_deg: Tensor | float = 0.0, shift: Tensor | float = 0.0) -> Tensor:
    """Matrices that scale and turn a crop about its centre, then shift it. Over 1, the crop takes in more."""
    angle = torch.as_tensor(angle_deg).deg2rad()
    a, b = scale * angle.cos(), scale * angle.sin()
    linear = torch.stack([a, -b, b, a], -1).unflatten(-1, (2, 2))
    return torch.cat([linear, (0.5 - 0.5 * linear.sum(-1) + shift)[..., None]], -1)


def similarity(start: Tensor, end: Tensor) -> Tensor:
    """The turn, scale and shift that carry points `start` nearest to `end`, by least squares."""
    start_mean, end_mean = start.mean(-2, keepdim=True), end.mean(-2, keepdim=True)
    (x, y), (u, v) = (start - start_mean).unbind(-1), (end - end_mean).unbind(-1)
    energy = (x * x + y * y).sum(-1)
    a, b = (x * u + y * v).sum(-1) / energy, (x * v - y * u).sum(-1) / energy
    linear = torch.stack([a, -b, b, a], -1).unflatten(-1, (2, 2))
    return torch.cat([linear, end_mean.mT - linear @ start_mean.mT], -1)


def align(landmarks: Tensor) -> Tensor:
    """The matrices from the aligned crop to wherever the landmarks (..., 70, 2) are."""
    return similarity(constant(TEMPLATE, landmarks.device).to(landmarks), pick(landmarks, tuple(ANCHORS), -2))


def crop_side(matrices: Tensor) -> Tensor:
    """How long each crop's side is, in the units that its matrix leads to."""
    return matrices[..., 0].norm(dim=-1)


def pixel_centres(height: int, width: int, device: torch.device | None = None) -> Tensor:
    """The position of each pixel of a crop: (height, width, 2)."""
    ys, xs = ((torch.arange(n, device=device) + 0.5) / n for n in (height, width))
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1)


def sample(images: Tensor, positions: Tensor) -> Tensor:
    """Read crops (N, C, H, W) at positions (N, h, w, 2), bilinearly and differentiably."""
    return F.grid_sample(images, 2 * positions - 1, padding_mode="border", align_corners=False)


def warp(images: Tensor, matrices: Tensor, size: int | tuple[int, int]) -> Tensor:
    """Crop again from crops. The matrices, one or N of them, lead from the new crop to the old."""
    height, width = (size, size) if isinstance(size, int) else size
    xs, ys = ((torch.arange(n, device=images.device) + 0.5) / n for n in (width, height))
    across, down, origin = matrices.to(xs).expand(len(images), 2, 3)[..., None, None].unbind(2)  # (N, 2, 1, 1) each
    positions = (origin + across * xs) + down * ys[:, None]
    return sample(images, positions.permute(0, 2, 3, 1))


def to_opencv(matrix: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """A matrix from a crop to a frame as OpenCV wants it: from pixels to pixels, with centres on whole numbers."""
    linear = matrix[:, :2] / shape[::-1]
    return np.column_stack([linear, matrix[:, 2] + 0.5 * linear.sum(1) - 0.5])


def crop(frame: np.ndarray, matrix: Tensor, size: int) -> np.ndarray:
    """Cut a crop from a uint8 frame. A large face is read finely and averaged down, so it does not alias."""
    fine = size * min(max(round(float(crop_side(matrix)) / size + 0.2), 1), 8)
    to_frame, flags = (to_opencv(matrix.cpu().double().numpy(), (fine, fine)), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    picture = cv2.warpAffine(frame, to_frame, (fine, fine), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return cv2.resize(picture, (size, size), interpolation=cv2.INTER_AREA)


def hull_distance(points: Tensor, size: int, directions: int = 24) -> Tensor:
    """How far each pixel lies outside the convex hull of points (N, P, 2); negative inside. (N, 1, S, S).

    A pixel is outside the hull if, along some direction, it lies beyond every point.
    """
    angles = torch.arange(directions, device=points.device) * (2 * torch.pi / directions)
    normals = torch.stack([angles.cos(), angles.sin()])  # (2, D)
    reach = (points @ normals).amax(1)  # (N, D)
    across, down = normals[..., None] * (torch.arange(size, device=points.device) + 0.5) / size  # (D, S) each
    groups = zip((across - reach[..., None]).split(6, 1), down.split(6), strict=True)  # small enough for a cache
    return reduce(torch.maximum, ((x[:, :, None] + y[..., None]).amax(1, keepdim=True) for x, y in groups))


def soft_hull(points: Tensor, size: int, grow: float = 0.0, blur: float = 0.0) -> Tensor:
    """A mask of the hull, dilated by `grow` and blurred with σ = `blur`, both as fractions of the crop."""
    samples = min(size, max(round(0.5 / blur), 32)) if blur else size  # a blurred edge needs few samples
    distance = F.interpolate(hull_distance(points, samples), size, mode="bilinear")
    return torch.special.ndtr((grow - distance) / max(blur, 0.4 / size))


def feature_mask(landmarks: Tensor, size: int, blur: float = 0.0) -> Tensor:
    """The brows, eyes, nose and lips, with room around them.

    A swap's edge is feathered inwards, and without that room the target's own would show through it.
    """
    raised = landmarks[:, BROWS] + 0.15 * (landmarks[:, 27:28] - landmarks[:, 33:34])  # up along the nose
    return soft_hull(torch.cat([raised, landmarks[:, BROWS.start :]], 1), size, 0.085, blur)


def face_mask(landmarks: Tensor, size: int, blur: float = 0.0) -> Tensor:
    """M_face: the hull of the face, with room around its features."""
    return torch.maximum(soft_hull(landmarks, size, 0.01, blur), feature_mask(landmarks, size, blur))


def eye_mask(landmarks: Tensor, size: int, grow: float = 1 / 32) -> Tensor:
    """M_eyes: both eye openings, dilated by `grow` of the crop and softened."""
    left, right = (soft_hull(landmarks[:, eye], size, grow, 1 / 64) for eye in (LEFT_EYE, RIGHT_EYE))
    return torch.maximum(left, right)


def eye_mouth_mask(landmarks: Tensor, size: int, grow: float = 1 / 32) -> Tensor:
    """M_em: the eyes and the inside of the lips."""
    return torch.maximum(eye_mask(landmarks, size, grow), soft_hull(landmarks[:, INNER_LIPS], size, grow, 1 / 64))


def gaze_angles(vectors: Tensor) -> Tensor:
    """A direction back to (pitch, yaw) in degrees."""
    x, y, z = vectors.unbind(-1)
    return torch.stack([y.atan2(x.hypot(z)), x.atan2(z)], -1).rad2deg()


def rotation(angles_deg: Tensor) -> Tensor:
    """Matrices (N, 3, 3) from (pitch, yaw, roll). The nose then points along `gaze_vector((pitch, yaw))`."""
    (cp, cy, cr), (sp, sy, sr) = angles_deg.deg2rad().cos().T, angles_deg.deg2rad().sin().T
    one, zero = torch.ones_like(cp), torch.zeros_like(cp)
    pitch = torch.stack([one, zero, zero, zero, cp, sp, zero, -sp, cp], 1).view(-1, 3, 3)
    yaw = torch.stack([cy, zero, sy, zero, one, zero, -sy, zero, cy], 1).view(-1, 3, 3)
    roll = torch.stack([cr, -sr, zero, sr, cr, zero, zero, zero, one], 1).view(-1, 3, 3)
    return yaw @ pitch @ roll


def turn_gaze(angles_deg: Tensor, matrices: Tensor) -> Tensor:
    """Carry (pitch, yaw), (N, 2), through matrices that turn or mirror the picture: from a crop to its frame."""
    vectors = gaze_vector(angles_deg)
    flip = vectors.new_tensor([1, -1])  # pictures have y down
    turn = F.normalize(matrices[..., :2].to(vectors), dim=-2)
    across = (turn @ (vectors[..., :2] * flip)[..., None])[..., 0] * flip
    return gaze_angles(torch.cat([across, vectors[..., 2:]], -1))


angle_between = gaze_error  # in degrees, between any two (pitch, yaw) directions
