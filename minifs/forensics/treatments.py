"""What people and their software do to real pictures. None of it is a swap, so none of it may be called one."""

from collections.abc import Callable

import cv2
import numpy as np

from minifs.data.augment import recompressed


def resized(image: np.ndarray, scale: float, how: int = cv2.INTER_CUBIC) -> np.ndarray:
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=how if scale > 1 else cv2.INTER_AREA)


def blurred(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def noisy(image: np.ndarray) -> np.ndarray:
    return (image + np.random.default_rng(0).normal(0, 3, (*image.shape[:2], 1))).clip(0, 255).astype(np.uint8)


def beautified(image: np.ndarray) -> np.ndarray:
    for _ in range(3):
        image = cv2.bilateralFilter(image, 9, 60, 9)
    return image


TREATMENTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "enlarged": lambda x: resized(x, 2.5),
    "shrunk, enlarged": lambda x: resized(resized(x, 0.4), 2.5),
    "shrunk, enlarged in blocks": lambda x: resized(resized(x, 0.5), 2, cv2.INTER_NEAREST),
    "enlarged, sharpened": lambda x: cv2.addWeighted(resized(x, 2), 2.5, blurred(resized(x, 2), 3), -1.5, 0),
    "Gaussian blur": lambda x: blurred(x, 2),
    "motion blur": lambda x: cv2.blur(x, (9, 1)),
    "median filter": lambda x: cv2.medianBlur(x, 7),
    "bilateral filter": beautified,
    "dim, bilateral filter": lambda x: beautified(x // 3),
    "JPEG 10": lambda x: recompressed(x, 10),
    "WebP 10": lambda x: recompressed(x, 10, ".webp"),
    "enlarged, JPEG 30": lambda x: recompressed(resized(x, 1.5), 30),
    "enlarged, noise": lambda x: noisy(resized(x, 2.5)),
    "bilateral filter, noise": lambda x: noisy(beautified(x)),
}
