"""Frozen networks that read faces, behind one interface.

Every method takes aligned crops (N, 3, S, S) of any size, in [0, 1], and answers on their device.
Loss networks ("teachers") give gradients in training. Evaluation networks ("judges") only compute metrics. They
differ in architecture and in training people, so a swapper that fools one need not fool the other.

    teachers   landmarks, gaze, identity, features, parse
    judges     judge, identity_judge, face_judge, distribution_features

All are built in. Published networks can take some of the roles, but only when asked for, and one that cannot
be loaded is an error: nothing else stands in for it.
"""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minifs import UserError, devices
from minifs.experts import builtin, insight, outside, scan
from minifs.geometry import BROWS, constant, transform
from minifs.models.experts import FeatureNet, GazeJudge, Landmarker, Outputs

TEACHERS = ("detect", "landmarks", "gaze", "identity", "features", "parse")
JUDGES = ("judge", "identity_judge", "face_judge", "distribution")


class Reading(NamedTuple):
    """The gaze judge's answer. Angles are (pitch, yaw), as they appear in the crop."""

    gaze_deg: Tensor  # (N, 2)
    head_deg: Tensor  # (N, 2)
    pupils: Tensor  # (N, 2, 2) in the crop


class Experts:
    def __init__(
        self,
        name: str = "builtin",
        root: str | Path | None = None,
        pack: str = "buffalo_l",
        l2cs: str | Path | None = None,
        vgg: bool | str | Path | None = None,
        inception: bool = False,
        device: str = "auto",
    ) -> None:
        """Choose the networks. `names` then says which has each role.

        name        "insightface" takes `detect` and `identity` from the pack in `root/models/pack`
        l2cs        an L2CS-Net checkpoint, for `gaze`
        vgg         VGG-19 for `features`: True for torchvision's download, or a file
        inception   Inception v3 for `distribution_features`
        device      where they read crops that come on the CPU
        """
        if name not in ("builtin", "insightface"):
            raise UserError(f"There are no experts called {name!r}. Choose builtin or insightface.")
        if name == "builtin" and (root is not None or pack != "buffalo_l"):
            raise UserError("A model root or pack is for the insightface experts. Choose those as well.")
        self.name, self.device = name, devices.best_device(device)
        self._pack = insight.Pack(pack, root) if name == "insightface" else None
        self._outside: dict[str, outside.Outside] = {}
        if l2cs is not None:
            self._outside["gaze"] = outside.L2CS(l2cs)
        if vgg is not None and vgg is not False:
            self._outside["features"] = outside.VGG19(None if vgg is True else vgg)
        if inception:
            self._outside["distribution"] = outside.Inception()

        self.names = dict.fromkeys(TEACHERS + JUDGES, "builtin")
        self.names |= {role: network.name for role, network in self._outside.items()}
        self.names |= self._pack.names if self._pack else {}
        self.all_builtin = not (self._pack or self._outside)  # only these are known to run inside a CUDA graph

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the weights, so that nothing cached from other experts is used."""
        parts = [file.read_bytes() for file in sorted(builtin.FOLDER.glob("*/*.safetensors"))]
        parts += [chosen.digest.encode() for chosen in (self._pack, *self._outside.values()) if chosen]
        return hashlib.sha256(b"".join(parts)).hexdigest()[:16]

    def _device_for(self, images: Tensor) -> torch.device:
        return self.device if images.device.type == "cpu" else images.device

    def _read(self, name: str, images: Tensor) -> Outputs:
        """Run a built-in network on the best device, a few crops at a time."""
        device = self._device_for(images)
        if len(images) <= (most := 32 if device.type == "cpu" else 256) and device == images.device:
            return builtin.read(builtin.shipped(name, device), images)
        parts = [builtin.read(builtin.shipped(name, device), part.to(device)) for part in images.split(most)]
        return {key: torch.cat([part[key] for part in parts]).to(images.device) for key in parts[0]}

    def detect(self, frame: np.ndarray) -> Tensor:
        """Places in a uint8 frame that may hold a face: matrices (K, 2, 3) from rough crops to its pixels."""
        if self._pack:
            return self._pack.detect(frame)
        return scan.propose(builtin.shipped("scout", self.device), frame)

    def landmarks(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The 70 points (N, 70, 2) in the crop, and heatmaps (N, 70, 24, 24) over `Landmarker.window`."""
        out = self._read("landmarks", images)
        return transform(out["landmarks"], constant(Landmarker.view(), images.device)), out["heatmaps"]

    @torch.no_grad()
    def locate(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """For rough crops already cut to `Landmarker.window`: points in them, and a face's probability."""
        out = builtin.shipped("landmarks", self.device)(windows.to(self.device))
        # An ear or a curl can be a false positive for the face score, but its heatmaps then have no sharp peaks.
        peak = out["heatmaps"][:, BROWS.start :].amax((2, 3)).mean(1)  # about 0.45 on faces, and 0.2 on the rest
        return out["landmarks"].cpu(), out["face"].minimum((peak - 0.27) / 0.02).sigmoid().cpu()

    def gaze(self, images: Tensor) -> Tensor:
        """The teacher's pitch and yaw in degrees, (N, 2)."""
        if "gaze" in self._outside:
            return self._outside["gaze"].read(images, self._device_for(images))[0]
        return self._read("gaze", images)["gaze_deg"]

    def identity(self, images: Tensor) -> Tensor:
        """The teacher's unit embeddings, (N, D)."""
        if self._pack:
            return self._pack.arcface.read(images, self._device_for(images))[0]
        return self.builtin_identity(images)

    def builtin_identity(self, images: Tensor) -> Tensor:
        """The same from the built-in recogniser, whatever has that role. Tracking's threshold is set for it."""
        return self._read("identity", images)["identity"]

    def features(self, images: Tensor) -> list[Tensor]:
        """The teacher's perceptual maps, each half the size of the one before."""
        if "features" in self._outside:
            return self._outside["features"].read(images, self._device_for(images))
        return cast(FeatureNet, builtin.shipped("features", images.device)).maps(images)

    def parse(self, images: Tensor) -> Tensor:
        """Face segmentation: the probability of each of `geometry.PARTS` at each pixel, (N, 9, S, S)."""
        scores = self._read("parser", images)["parts"].float()
        return F.interpolate(scores, images.shape[-2:], mode="bilinear", antialias=True).softmax(1)

    @torch.no_grad()
    def judge(self, images: Tensor) -> Reading:
        """The judge's gaze, head pose and pupils."""
        out = self._read("gaze-judge", images)
        pupils = transform(out["pupils"], constant(GazeJudge.view(), images.device))
        return Reading(out["gaze_deg"], out["head_deg"], pupils)

    @torch.no_grad()
    def identity_judge(self, images: Tensor) -> Tensor:
        """The judge's unit embeddings (N, 128): the mean direction of a face and its mirror image."""
        seen, mirrored = (self._read("identity-judge", x)["identity"] for x in (images, images.flip(-1)))
        return F.normalize(seen + mirrored)

    @torch.no_grad()
    def face_judge(self, images: Tensor) -> Outputs:
        """`head_deg` (N, 2), facial `actions` (N, 34), `shape` (N, 3, 68) in cm and `features` (N, 128)."""
        return self._read("face-judge", images)

    @torch.no_grad()
    def distribution_features(self, images: Tensor) -> Tensor:
        """Features (N, D) for FID and KID, from the network that `names["distribution"]` names."""
        if "distribution" in self._outside:
            return self._outside["distribution"].read(images, self._device_for(images))[0]
        return self.face_judge(images)["features"]
