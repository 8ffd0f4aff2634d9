"""How much fine detail a head really has, and whether its eyes have less.

The course's networks draw a face at 64 px, so a swap is a soft face inside a sharper head. An enlarged or blurred
picture is soft everywhere, and a beautifying filter smooths the skin but keeps the eyes sharp.
"""

import cv2
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from minifs.geometry import BROWS, LEFT_EYE, RIGHT_EYE, Faces, hull_distance, pixel_centres

SIZE, MARGIN = 192, 1.5  # the detector's crop of 128 px, with room for the hair and the ears
GRID = SIZE // 2  # regions need fewer pixels than the filters do
SECTORS = 8
FLAT = 0.3  # the energy, in squared grey levels, under which a region shows little but rounding


def band_energies(image: np.ndarray) -> np.ndarray:
    """(GRID, GRID, 2): the energy of detail too fine for a face of 64 px, and that of the next coarser octave."""

    def blur(picture: np.ndarray, sigma: float) -> np.ndarray:
        return cv2.GaussianBlur(picture, (0, 0), sigma)

    grey = 255 * cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    smooth = blur(grey, 1)
    bands = {1: grey - smooth, 2: smooth - blur(grey, 2)}
    steeper = [band - blur(band, sigma) for sigma, band in bands.items()]  # or a strong, soft edge would leak in
    return cv2.resize(np.dstack(steeper) ** 2, (GRID, GRID), interpolation=cv2.INTER_AREA)


def regions(landmarks: Tensor) -> Tensor:
    """(N, 1 + SECTORS, GRID, GRID): the eyes, then the sectors of a ring of hair, ears and outline."""
    eyes = torch.minimum(*(hull_distance(landmarks[:, eye], GRID) for eye in (LEFT_EYE, RIGHT_EYE))) < 0.035 / MARGIN
    # A turned head's far eye lies against the outline, which a swap leaves sharp.
    eyes &= hull_distance(landmarks[:, : BROWS.stop], GRID) < -0.08 / MARGIN
    forehead = landmarks[:, BROWS] + 0.3 * (landmarks[:, 27:28] - landmarks[:, 33:34])
    outside = MARGIN * hull_distance(torch.cat([landmarks, forehead], 1), GRID)
    x, y = (pixel_centres(GRID, GRID) - landmarks[:, 30, None, None, None]).unbind(-1)
    sector = (y.atan2(x) / (2 * torch.pi) * SECTORS).floor() % SECTORS == torch.arange(SECTORS).view(-1, 1, 1)
    return torch.cat([eyes, sector & (outside > -0.04) & (outside < 0.2)], 1).float()


def read_detail(frames: list[np.ndarray], landmarks: Tensor) -> pd.DataFrame:
    """For one face in each frame, the `sharpness` and `grain` of its head, and the `softness` of its eyes.

    Sharpness is log₂ of the fine band's amplitude over the coarse band's, so contrast cancels. The head's is the
    median of its sectors, which a subtitle or a sharp thing behind it cannot raise. Grain is log₂ of the fine band's
    median amplitude there. A smoothing filter can keep the edges sharp, but it wipes out the grain between them.
    """
    faces = Faces.cut(frames, landmarks, SIZE, MARGIN)
    energies = torch.from_numpy(np.stack([band_energies(image) for image in faces.images.movedim(1, -1).numpy()]))
    masks = regions(faces.landmarks).flatten(2)
    fine, coarse = (masks @ energies.flatten(1, 2) / masks.sum(2, keepdim=True).clamp(min=1)).unbind(-1)
    sharpness = ((fine + 1e-6) / (coarse + FLAT)).log2() / 2
    head = sharpness[:, 1:].quantile(0.5, dim=1)
    softness = (head - sharpness[:, 0]) * (coarse[:, 0] > 2 * FLAT)  # eyes in the dark are hidden, not soft
    ring = energies[..., 0].flatten(1).where(masks[:, 1:].any(1), torch.nan)
    grain = (ring.nanmedian(1).values.nan_to_num() + 1e-6).log2() / 2
    return pd.DataFrame({"sharpness": head.numpy(), "softness": softness.numpy(), "grain": grain.numpy()})
