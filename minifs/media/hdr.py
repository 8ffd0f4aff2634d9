"""HDR video as the networks need to see it, in 8-bit SDR, and the way back for the pixels that were altered."""

from functools import cache

import cv2
import numpy as np

PQ, HLG, BT2020 = 16, 18, 9  # colour tags, by their numbers in ITU-T H.273
TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
WHITE_NITS, PEAK = 203, 5  # the reference white of ITU-R BT.2408, and the brightest light told apart, in whites
KNEE = 0.5  # in whites. Brighter light is compressed, so that highlights keep their detail


@cache
def _tables(curve: int) -> tuple[np.ndarray, np.ndarray]:
    """From a 16-bit signal to linear light (ITU-R BT.2100), and from that to 8-bit SDR. Light is 65535 at `PEAK`."""
    ramp = np.linspace(0, 1, 2**16)
    if curve == PQ:
        root = ramp ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
    else:  # on a screen of 1,000 nits, with its gamma applied to each channel
        nits = 1000 * np.where(ramp < 0.5, ramp**2 / 3, (np.exp((ramp - 0.55991) / 0.17883) + 0.28467) / 12) ** 1.2
    over = np.maximum(PEAK * ramp - KNEE, 0)
    toned = np.minimum(PEAK * ramp, KNEE) + over / (1 + over / (1 - KNEE))
    light = 65535 * np.minimum(nits / WHITE_NITS / PEAK, 1)
    return light.round().astype(np.uint16), (255 * toned ** (1 / 2.4)).round().astype(np.uint8)


def to_sdr(signal: np.ndarray, curve: int, primaries: int) -> np.ndarray:
    """Tone-map uint16 (H, W, 3) to uint8."""
    to_light, to_screen = _tables(curve)
    light = to_light[signal]
    return to_screen[np.asarray(cv2.transform(light, TO_BT709), np.uint16) if primaries == BT2020 else light]


def to_hdr(image: np.ndarray, original: np.ndarray, curve: int, primaries: int) -> np.ndarray:
    """The inverse of `to_sdr`. Where the image is still that of the uint16 `original`, so is the result."""
    if image.shape == original.shape:
        signal, altered = original.copy(), (image != to_sdr(original, curve, primaries)).any(-1)
    else:
        signal, altered = np.empty(image.shape, np.uint16), np.ones(image.shape[:2], bool)
    to_light, to_screen = _tables(curve)
    light = np.interp(np.arange(256), to_screen, np.arange(2**16))  # the top of each level's range of light
    light = (light + np.append(0, light[:-1]))[image[altered]] / 2
    light = light @ np.linalg.inv(TO_BT709).T if primaries == BT2020 else light
    signal[altered] = to_light.searchsorted(light.clip(0, to_light[-1]).astype(np.uint16))
    return signal
