"""What can be read from a clip without its original: a row for each face, and a few numbers for the clip."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from minifs import metrics
from minifs.experts import Experts
from minifs.forensics.emotion import emotions
from minifs.forensics.entropy import entropy_bits
from minifs.geometry import Faces, face_mask

CUES = ["entropy", "emotion", "gaze", "blink"]


@torch.no_grad()
def read_faces(faces: Faces, experts: Experts) -> pd.DataFrame:
    """Entropy inside the face and around it, the emotion, the eyes' turn in the head, and how open they are."""
    images, inside = faces.images, face_mask(faces.landmarks, faces.images.shape[-1])
    pitch, yaw = eye_turn_deg(images, experts).T
    lids = (faces.landmarks[:, [40, 41, 46, 47], 1] - faces.landmarks[:, [38, 37, 44, 43], 1]).mean(1)
    columns = {"entropy_bits": entropy_bits(images, inside), "surround_entropy_bits": entropy_bits(images, 1 - inside)}
    columns |= {"eye_pitch_deg": pitch, "eye_yaw_deg": yaw, "eye_opening": lids}
    return pd.DataFrame({name: values.numpy() for name, values in columns.items()}).assign(
        emotion=emotions(images, experts)
    )


def eye_turn_deg(images: Tensor, experts: Experts) -> Tensor:
    return metrics.eye_in_head(*experts.judge(images)[:2])


def roaming_deg(turn_deg: Tensor) -> Tensor:
    """The standard deviation of the eyes' turn (..., T, 2) over time. It is lower in a swap that ignores gaze."""
    return turn_deg.std(-2, correction=0).norm(dim=-1)


def clip_cues(frames: pd.DataFrame) -> dict[str, float]:
    """One number for each of `CUES`, from one face's rows in time order."""
    opening, emotion = frames["eye_opening"], frames["emotion"]
    return {
        "entropy": float((frames["entropy_bits"] - frames["surround_entropy_bits"]).mean()),
        "emotion": float((emotion != emotion.mode()[0]).mean()),  # how often it is not the commonest
        "gaze": float(roaming_deg(torch.tensor(frames[["eye_pitch_deg", "eye_yaw_deg"]].to_numpy()))),
        "blink": float(1 - opening.min() / max(opening.median(), 1e-3)),  # how far the lids ever close
    }


def auc(real: ArrayLike, fake: ArrayLike) -> float:
    """The area under the ROC curve: the chance that a fake outscores a real one, with ties counting half."""
    from sklearn.metrics import roc_auc_score

    sides = np.ravel(real), np.ravel(fake)
    return float(roc_auc_score(np.repeat([0, 1], [len(side) for side in sides]), np.concatenate(sides)))
