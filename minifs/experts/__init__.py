"""Frozen networks that read faces, behind one interface.

Every method takes aligned crops (N, 3, S, S) of any size, in [0, 1], and answers on their device.
Teachers may serve in a loss, and gradients pass through them. Judges only grade: they have another
architecture and learnt from other people, so a swapper cannot please them by pleasing its teacher.

    teachers   landmarks, gaze, identity, features, parse
    judges     judge, identity_judge, face_judge
"""

import hashlib
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minifs import devices
from minifs.experts import builtin, scan
from minifs.geometry import transform
from minifs.models.experts import GazeJudge, Landmarker, Outputs


class Reading(NamedTuple):
    """The gaze judge's answer. Angles are (pitch, yaw), as they appear in the crop."""

    gaze_deg: Tensor  # (N, 2)
    head_deg: Tensor  # (N, 2)
    pupils: Tensor  # (N, 2, 2) in the crop


class Experts:
    def __init__(self) -> None:
        self.device = devices.best_device()

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the weights, so that nothing cached from other experts is used."""
        files = sorted(builtin.FOLDER.glob("*/*.safetensors"))
        return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]

    def _read(self, name: str, images: Tensor) -> Outputs:
        """Run a built-in network on the best device, a few crops at a time."""
        device = self.device if images.device.type == "cpu" else images.device
        parts = [builtin.read(builtin.shipped(name, device), part.to(device)) for part in images.split(32)]
        return {key: torch.cat([part[key] for part in parts]).to(images.device) for key in parts[0]}

    def detect(self, frame: np.ndarray) -> Tensor:
        """Places in a uint8 frame that may hold a face: matrices (K, 2, 3) from rough crops to its pixels."""
        return scan.propose(builtin.shipped("scout", self.device), frame)

    def landmarks(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The 70 points (N, 70, 2) in the crop, and their heatmaps (N, 70, 24, 24) over `Landmarker.window`."""
        out = self._read("landmarks", images)
        return transform(out["landmarks"], Landmarker.view().to(images.device)), out["heatmaps"]

    @torch.no_grad()
    def locate(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """For rough crops that are already cut to `Landmarker.window`: points in them, and a face's probability."""
        out = builtin.shipped("landmarks", self.device)(windows.to(self.device))
        return out["landmarks"].cpu(), out["face"].sigmoid().cpu()

    def gaze(self, images: Tensor) -> Tensor:
        """The teacher's pitch and yaw in degrees, (N, 2)."""
        return self._read("gaze", images)["gaze_deg"]

    def identity(self, images: Tensor) -> Tensor:
        """The teacher's unit vectors, (N, D)."""
        return self._read("identity", images)["identity"]

    def features(self, images: Tensor) -> list[Tensor]:
        """The teacher's perceptual maps, each half the size of the one before."""
        return builtin.shipped("features", images.device).maps(images)

    def parse(self, images: Tensor) -> Tensor:
        """The probability of each of `geometry.PARTS` at each pixel, (N, 9, S, S)."""
        scores = self._read("parser", images)["parts"]
        return F.interpolate(scores, images.shape[-2:], mode="bilinear", antialias=True).softmax(1)

    @torch.no_grad()
    def judge(self, images: Tensor) -> Reading:
        """The judge's gaze, head pose and pupils."""
        out = self._read("gaze-judge", images)
        return Reading(
            out["gaze_deg"], out["head_deg"], transform(out["pupils"], GazeJudge.view().to(images.device))
        )

    @torch.no_grad()
    def identity_judge(self, images: Tensor) -> Tensor:
        """The judge's unit vectors (N, 128): the mean direction of a face and its mirror image."""
        return F.normalize(
            sum(self._read("identity-judge", side)["identity"] for side in (images, images.flip(-1)))
        )

    @torch.no_grad()
    def face_judge(self, images: Tensor) -> Outputs:
        """The judge's `head_deg` (N, 2), facial `actions` (N, 34), `shape` (N, 3, 68) in cm and `features` (N, 128)."""
        return self._read("face-judge", images)
