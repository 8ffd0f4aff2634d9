"""Make a clean uint8 picture look as a webcam or a phone would take it."""

from functools import cache

import cv2
import numpy as np

# Pictures without people that come with scikit-image.
THINGS = ["brick", "chelsea", "clock", "coffee", "coins", "grass", "gravel", "immunohistochemistry", "moon"]
THINGS += ["page", "retina", "rocket", "text"]


def _dead_leaves(rng: np.random.Generator, size: int) -> np.ndarray:
    """Shapes of all sizes that fall on one another. Such pictures have the statistics of photographs."""
    picture = np.zeros((size, size, 3), np.uint8)
    palette = rng.uniform(10, 255, (8, 1)) * rng.uniform(0.55, 1, (8, 3))
    for radius in np.sort(3 / rng.uniform(0.02, 1, rng.integers(30, 400)))[::-1].tolist():
        colour = (palette[rng.integers(8)] * rng.uniform(0.7, 1.1)).tolist()
        centre, sides = rng.uniform(0, size, 2), rng.uniform(0.3, 5, 2) * radius
        box = centre.tolist(), sides.tolist(), rng.choice([0, rng.uniform(0, 180)])
        if rng.uniform() < 0.5:
            cv2.ellipse(picture, box, colour, -1, cv2.LINE_AA)
        else:
            cv2.fillPoly(picture, [cv2.boxPoints(box).astype(np.int32)], colour, cv2.LINE_AA)
    return cv2.GaussianBlur(picture, (0, 0), rng.uniform(0.4, 2.5))


@cache
def _mosaic(size: int = 256) -> np.ndarray:
    from skimage import data

    photos = [getattr(data, name)() for name in THINGS] + [*data.stereo_motorcycle()[:2]]
    tiles = [
        cv2.resize(np.dstack([photo] * 3)[..., :3], (size, size), interpolation=cv2.INTER_AREA) for photo in photos
    ]
    rng = np.random.default_rng(0)
    tiles += [_dead_leaves(rng, size) for _ in range(36 - len(tiles))]
    return rng.permutation(tiles).reshape(6, 6, size, size, 3).swapaxes(1, 2).reshape(6 * size, 6 * size, 3)


@cache
def _grain() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((512, 512, 3), np.float32)


def clutter(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    """A picture of anything but a face."""
    centre = rng.uniform(0.05, 0.95, 2) * len(_mosaic())
    angle, scale = 90 * rng.integers(4) + rng.normal(0, 8), np.exp(rng.uniform(-0.8, 2))
    matrix = cv2.getRotationMatrix2D(centre.tolist(), angle, scale)
    matrix[:, 2] = matrix[:, 2] + (width / 2, height / 2) - centre
    picture = cv2.warpAffine(_mosaic(), matrix, (width, height))
    return cv2.transform(picture, np.diag(rng.uniform(0.8, 1.2, 3)))


def blob(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    """A mask of one ellipse, from a finger's size to a hand's."""
    centre, sides = rng.uniform(size=2) * (width, height), rng.uniform(0.06, 0.5, 2) * width
    box = centre.tolist(), sides.tolist(), rng.uniform(0, 180)
    return cv2.ellipse(np.zeros((height, width), np.uint8), box, [1], -1) > 0


def relight(rng: np.random.Generator, picture: np.ndarray, strength: float = 1.0) -> np.ndarray:
    """Uneven light, a colour cast, other saturation, exposure, gamma and black level; now and then grey."""
    if rng.uniform() < 0.5:
        uneven = np.exp(strength * rng.normal(0, 0.2, (3, 3, 1)).repeat(3, 2)) * 128
        uneven = cv2.resize(uneven.clip(0, 255).astype(np.uint8), picture.shape[1::-1])
        picture = cv2.multiply(picture, uneven, scale=1 / 128)
    saturation = (1 + strength * rng.uniform(-0.5, 0.4)) * (rng.uniform() > 0.12 * strength)
    gains = np.exp(strength * (rng.normal(0, 0.055, (3, 1)) + rng.uniform(-0.5, 0.2)))
    picture = cv2.transform(picture, gains * (saturation * np.eye(3) + (1 - saturation) / 3))
    curve = np.linspace(0, 1, 256) ** np.exp(strength * rng.uniform(-0.3, 0.3))
    curve += strength * rng.uniform(-0.04, 0.12) * (rng.uniform() < 0.4)
    return cv2.LUT(picture, (255 * curve.clip(0, 1)).round().astype(np.uint8))


def recompressed(picture: np.ndarray, quality: int | np.integer, suffix: str = ".jpg") -> np.ndarray:
    """An RGB picture after compression as ".jpg" or ".webp"."""
    option = {".jpg": cv2.IMWRITE_JPEG_QUALITY, ".webp": cv2.IMWRITE_WEBP_QUALITY}[suffix]
    _, file = cv2.imencode(suffix, picture[..., ::-1], [option, int(quality)])  # OpenCV works in BGR
    return np.ascontiguousarray(np.asarray(cv2.imdecode(file, cv2.IMREAD_COLOR))[..., ::-1])


def degrade(rng: np.random.Generator, picture: np.ndarray, coarsest: float = 0.35) -> np.ndarray:
    """Motion blur, fewer pixels, sharpening, noise and JPEG, each by chance."""
    height, width = picture.shape[:2]
    if rng.uniform() < 0.1:
        streak = 3 + 2 * int(rng.integers(2))
        picture = cv2.blur(picture, (streak, 1) if rng.uniform() < 0.6 else (1, streak))
    if rng.uniform() < 0.6:
        scale = coarsest + (0.9 - coarsest) * rng.uniform() ** 2
        picture = cv2.resize(picture, (round(width * scale), round(height * scale)), interpolation=cv2.INTER_AREA)
    if rng.uniform() < 0.15:
        picture = cv2.addWeighted(picture, 2, cv2.GaussianBlur(picture, (0, 0), 1), -1, 0)
    if rng.uniform() < 0.4:
        y, x = rng.integers(256, size=2)
        noise = _grain()[y : y + picture.shape[0], x : x + picture.shape[1]] * rng.uniform(1, 7)
        picture = cv2.add(picture, noise, dtype=cv2.CV_8U)
    if rng.uniform() < 0.3:
        # The shipped networks were trained with red and blue exchanged during compression.
        picture = recompressed(picture[..., ::-1], rng.integers(35, 95))[..., ::-1]
    return cv2.resize(picture, (width, height), interpolation=cv2.INTER_LINEAR)
