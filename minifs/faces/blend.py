"""Make a generated face belong in its picture: match its colour, soften its edge, and paste it back."""

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minifs import geometry
from minifs.geometry import Faces, constant, crop_side, pick, soft_hull, to_opencv, to_uint8, transform

RGB_TO_XYZ = torch.tensor(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
) / torch.tensor([[0.95047], [1.0], [1.08883]])  # relative to the D65 white
XYZ_TO_LAB = torch.tensor([[0.0, 116, 0], [500, -500, 0], [0, 200, -200]])
LAB_TO_XYZ, XYZ_TO_RGB = XYZ_TO_LAB.inverse(), RGB_TO_XYZ.inverse()
LUMA = torch.tensor([[0.299, 0.587, 0.114]])
TONES = 9  # the knots of a tint's curve, from black to white
FEATHER = 0.1  # the share of a crop over which a mask fades
KNEE = 6 / 29  # where Lab's cube root turns into a straight line


def _mix(matrix: Tensor, images: Tensor) -> Tensor:
    return torch.einsum("ij,njhw->nihw", constant(matrix, images.device).to(images), images)


def rgb_to_lab(images: Tensor) -> Tensor:
    """sRGB (N, 3, H, W) in [0, 1] to CIE Lab, with L in [0, 100]."""
    linear = torch.where(images > 0.04045, ((images.clamp(min=0) + 0.055) / 1.055) ** 2.4, images / 12.92)
    xyz = _mix(RGB_TO_XYZ, linear)
    root = torch.where(xyz > KNEE**3, xyz.clamp(min=KNEE**3) ** (1 / 3) - 4 / 29, xyz / (3 * KNEE**2))
    return _mix(XYZ_TO_LAB, root)


def lab_to_rgb(lab: Tensor) -> Tensor:
    root = _mix(LAB_TO_XYZ, lab)
    xyz = torch.where(root + 4 / 29 > KNEE, (root + 4 / 29) ** 3, 3 * KNEE**2 * root)
    linear = _mix(XYZ_TO_RGB, xyz).clamp(0, 1)
    curved = 1.055 * linear.clamp(min=0.0031308) ** (1 / 2.4) - 0.055
    return torch.where(linear > 0.0031308, curved, 12.92 * linear)


def transfer_colour(images: Tensor, reference: Tensor, masks: Tensor, most: float = 2.0) -> Tensor:
    """Give images (N, 3, S, S) the mean and standard deviation in Lab that the reference has under masks (N, 1, S, S).

    Reinhard et al., "Color Transfer between Images". Soft masks make the statistics change smoothly from
    frame to frame. A floor under each standard deviation, and the limit `most` on their ratio, keep a nearly flat
    channel from turning noise into flicker.
    """
    weights = masks / masks.sum((2, 3), keepdim=True).clamp(min=1e-6)

    def moments(lab: Tensor) -> tuple[Tensor, Tensor]:
        mean = (weights * lab).sum((2, 3), keepdim=True)
        variance = (weights * (lab - mean) ** 2).sum((2, 3), keepdim=True)
        return mean, (variance + 1).sqrt()  # one unit of Lab is about the least that can be seen

    lab = rgb_to_lab(images)
    (mean, std), (wanted_mean, wanted_std) = moments(lab), moments(rgb_to_lab(reference))
    return lab_to_rgb((lab - mean) * (wanted_std / std).clamp(1 / most, most) + wanted_mean)


def match_monochrome(images: Tensor, target: Faces) -> Tensor:
    """Give images the tint of targets that are grey, sepia or otherwise toned. For a colour target, change nothing.

    In a monochrome picture, chroma is a function of luma. That curve is fitted to the target's face by least
    squares. In colour, lips and eyes stray far from it.
    """
    knots, box = torch.arange(TONES, device=images.device).view(-1, 1, 1), max(images.shape[-1] // 16, 1)

    def tones(luma: Tensor) -> Tensor:  # each pixel's weights for linear interpolation between the knots
        return (1 - ((TONES - 1) * luma - knots).abs()).clamp(min=0)

    lines = torch.eye(images.shape[-1], dtype=images.dtype, device=images.device)
    blur = F.avg_pool1d(F.avg_pool1d(lines, box, 1), box, max(box // 2, 1))  # two box filters along a row, as a matrix

    def blurred(maps: Tensor) -> Tensor:  # to (N, pixels, channels). Codecs keep only coarse chroma
        return (blur.T @ (maps @ blur)).flatten(2).mT

    luma, face = _mix(LUMA, target.images), geometry.face_mask(target.landmarks, images.shape[-1], 1 / 32)
    basis, chroma, luma, weights = map(blurred, (tones(luma), target.images - luma, luma, face))
    weights = weights / weights.sum(1, keepdim=True).clamp(min=1e-6)
    eye = torch.eye(TONES, dtype=images.dtype, device=images.device)
    prior = 1e-5 * (eye.diff() @ eye.diff().T + 0.01 * eye)  # tones that the face lacks take their neighbours' tint
    curve = torch.linalg.solve_ex(basis.mT @ (weights * basis) + prior, basis.mT @ (weights * chroma)).result

    def rms(values: Tensor) -> Tensor:
        return (weights * values**2).sum((1, 2)).sqrt().view(-1, 1, 1, 1)

    # The residual, in units of what noise and compression leave. The fade keeps a video from flickering.
    stray = rms(chroma - basis @ curve) / (0.0065 * rms(luma) + 0.012 * rms(chroma) + 1e-4)
    own = _mix(LUMA, images)
    tinted = (own + torch.einsum("nkhw,nkc->nchw", tones(own), curve)).clamp(0, 1)
    return images.lerp(tinted, ((1.4 - stray) / 0.4).clamp(0, 1))


def feather(masks: Tensor, share: float = FEATHER) -> Tensor:
    """Fade masks (N, 1, S, S) inwards over this share of the crop, from their own edge and from the crop's.

    They are shrunk as far as they are then blurred, so what was zero stays exactly zero.
    """
    radius = max(round(share * masks.shape[-1] / 2), 2)
    taps = 2 * radius + 1
    bell = torch.hann_window(taps, periodic=False, dtype=masks.dtype, device=masks.device)  # its ends are zero
    masks = F.pad(masks, [2 * radius] * 4)
    for shape in [(taps, 1), (1, taps)]:
        masks = -F.max_pool2d(-masks, shape, stride=1)
    for shape in [(taps, 1), (1, taps)]:
        masks = F.conv2d(masks, (bell / bell.sum()).view(1, 1, *shape))
    return masks.clamp(0, 1)


def bare_skin(landmarks: Tensor, size: int) -> Tensor:
    """The cheeks and the nose. A blink, dark brows or a beard on one of two faces would skew their colours."""
    middle = soft_hull(pick(landmarks, (1, 2, 14, 15, 33, 27)), size, 0.0, 1 / 32)
    return middle * (1 - geometry.eye_mask(landmarks, size))


def match_colours(images: Tensor, masks: Tensor, target: Faces) -> Tensor:
    """Generated faces in the colours that the targets' skin has under the masks."""
    skin = masks * bare_skin(target.landmarks, images.shape[-1])
    weights = (skin + 1e-6) / (skin + 1e-6).sum((2, 3), True)
    own, wanted = ((weights * x).sum((2, 3), True) + 1e-4 for x in (images, target.images))
    # What is darker than the skin is scaled with it, or lips would turn black. What is lighter is shifted.
    images = torch.where(images < own, images * wanted / own, images + wanted - own).clamp(0, 1)
    # Skin varies little, so matching its standard deviations in full would make eyes and lips garish.
    return match_monochrome(transfer_colour(images, target.images, skin, most=1.2), target)


def blend_layers(images: Tensor, masks: Tensor, target: Faces) -> tuple[Tensor, Tensor]:
    """Faces in the targets' colours, and the feathered masks to lay them on with. It needs no network."""
    masks = feather(masks)
    return match_colours(images, masks, target), masks


def paste(frame: np.ndarray, image: Tensor, mask: Tensor, matrix: Tensor) -> None:
    """Blend a crop (3, S, S) into a uint8 frame, in place. Where the mask (1, S, S) is zero, nothing changes.

    The matrix leads from the crop to the frame. Only the box around the crop is read or written.
    """
    matrix = matrix.detach().cpu().double()
    corners = transform(matrix.new_tensor([[0, 0], [0, 1], [1, 0], [1, 1]]), matrix).numpy()
    limits = frame.shape[1::-1]
    x0, y0 = np.floor(corners.min(0)).clip(0, limits).astype(int).tolist()
    x1, y1 = np.ceil(corners.max(0)).clip(0, limits).astype(int).tolist()
    if x0 == x1 or y0 == y1:
        return

    face, alpha = to_uint8(image), mask[0].detach().float().cpu().numpy()
    side, flags = float(crop_side(matrix)), cv2.INTER_CUBIC
    if side > 3 * len(face):  # a cubic resize and a linear warp look like a cubic warp, in a third of its time
        face, flags = cv2.resize(face, None, fx=3, fy=3, interpolation=flags), cv2.INTER_LINEAR
    elif 1.25 * side < len(face):  # it would alias
        face = cv2.resize(face, (max(round(1.25 * side), 1),) * 2, interpolation=cv2.INTER_AREA)

    def to_box(picture: np.ndarray, flags: int, border: int) -> np.ndarray:
        into_box = to_opencv(matrix.numpy() - [[0, 0, x0], [0, 0, y0]], (len(picture), len(picture)))
        return cv2.warpAffine(picture, into_box, (x1 - x0, y1 - y0), flags=flags, borderMode=border)

    face = to_box(face, flags, cv2.BORDER_REPLICATE)
    alpha = to_box(alpha, cv2.INTER_LINEAR, cv2.BORDER_CONSTANT)
    frame[y0:y1, x0:x1] = cv2.blendLinear(face, frame[y0:y1, x0:x1], alpha, 1 - alpha)
