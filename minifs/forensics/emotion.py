"""The forensics paper's §3 and §5.2: distances and wrinkles from landmarks, and an SVM over seven emotions."""

from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from minifs import ASSETS
from minifs.avatars import EMOTIONS
from minifs.experts import Experts
from minifs.geometry import MIRROR, sample

NAMES = list(EMOTIONS)
EXAMPLES = ASSETS / "emotions.npz"  # the SVM is fitted to these on first use, so nothing is unpickled
# Each is measured between two landmarks, across (0) or down (1), and averaged with its mirror image.
DISTANCES = {
    "mouth width": (48, 54, 0),
    "mouth height": (51, 57, 1),
    "mouth opening": (62, 66, 1),
    "upper lip": (51, 62, 1),
    "lower lip": (66, 57, 1),
    "nose to lip": (33, 51, 1),
    "nose to side of lip": (31, 49, 1),
    "lip to chin": (57, 8, 1),
    "corner under upper lip": (62, 48, 1),
    "eye to mouth corner": (36, 48, 1),
    "inner brow to eye": (21, 39, 1),
    "middle brow to eye": (19, 39, 1),
    "outer brow to eye": (17, 36, 1),
    "between brows": (21, 22, 0),
    "upper lid": (38, 39, 1),
    "lower lid": (39, 40, 1),
    "eye opening": (37, 41, 1),
    "nose width": (31, 35, 0),
    "eye to nostril": (39, 31, 1),
    "nose tip to base": (30, 33, 1),  # this and the last tell how the head is turned
    "face width": (2, 14, 0),
}
# Each is a small patch at a weighted mean of landmarks, and whether its wrinkles show across (0) or down (1).
WRINKLES = {
    "forehead wrinkles": ({21: 0.75, 22: 0.75, 30: -0.5}, 1),
    "brow wrinkles": ({21: 0.5, 22: 0.5}, 0),
    "nose wrinkles": ({27: 0.5, 28: 0.5}, 1),
    "cheek wrinkles": ({31: 0.4, 48: 0.4, 3: 0.2}, 0),
    "teeth": ({62: 0.5, 66: 0.5}, 1),
}
ATTRIBUTES = [*DISTANCES, *WRINKLES]


def distances(landmarks: Tensor) -> Tensor:
    """(N, 21), in widths of the two eyes together."""
    start, end, axis = torch.tensor(list(DISTANCES.values())).T
    sides = landmarks, landmarks[:, MIRROR] * torch.tensor([-1, 1])
    lengths = torch.stack([points[:, end, axis] - points[:, start, axis] for points in sides]).mean(0)
    return lengths / (landmarks[:, 45] - landmarks[:, 36]).norm(dim=1, keepdim=True)


def wrinkles(images: Tensor, landmarks: Tensor) -> Tensor:
    """(N, 5): the strength of the edges in each patch, after a Gaussian blur. Logarithms cancel skin tone."""
    grey = (F.adaptive_avg_pool2d(images, 128).mean(1, keepdim=True) + 0.02).log()
    bell = torch.tensor([1.0, 2, 1]) / 4
    smooth = F.conv2d(F.pad(grey, [1] * 4, "replicate"), torch.outer(bell, bell)[None, None])
    edges = F.avg_pool2d(torch.cat(torch.gradient(smooth, dim=(3, 2)), 1).abs(), 9, 1, 4)
    columns = []
    for weights, axis in WRINKLES.values():
        sides = [torch.tensor([*weights.values()]) @ p[:, [*weights]] for p in (landmarks, landmarks[:, MIRROR])]
        columns.append(sample(edges, torch.stack(sides, 1)[:, None])[:, axis, 0].mean(1))
    return (torch.stack(columns, 1) + 2e-3).log()


@torch.no_grad()
def attributes(images: Tensor, experts: Experts) -> np.ndarray:
    """The `ATTRIBUTES` of aligned crops, one row a face."""
    landmarks, _ = experts.landmarks(images)
    return torch.cat([distances(landmarks), wrinkles(images, landmarks)], 1).numpy()


def fit_svm(rows: ArrayLike, emotions: ArrayLike) -> Any:
    """Whitened, the attributes' plain distance is the paper's Mahalanobis distance."""
    from sklearn.decomposition import PCA
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVC

    return make_pipeline(StandardScaler(), PCA(whiten=True), SVC(C=5, gamma=0.01)).fit(rows, emotions)


@cache
def shipped_svm() -> Any:
    with np.load(EXAMPLES) as examples:
        return fit_svm(examples["attributes"].astype(np.float32), examples["emotion"])


def emotions(images: Tensor, experts: Experts) -> np.ndarray:
    """Each face's emotion, as its place in `NAMES`."""
    return shipped_svm().predict(attributes(images, experts))


def differences(original: ArrayLike, altered: ArrayLike) -> dict[str, float]:
    """§5.2's mean squared difference of two clips' labels. It depends on their order, and the second does not."""
    gaps = np.asarray(original, float) - np.asarray(altered, float)
    return {"emotion_mse": float(np.square(gaps).mean()), "emotion_disagreement": float((gaps != 0).mean())}
