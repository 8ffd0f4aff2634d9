"""An InsightFace model pack: SCRFD finds faces, and ArcFace, turned into PyTorch, tells who they are."""

import hashlib
import sys
from contextlib import redirect_stdout
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minifs import UserError
from minifs.experts.builtin import look
from minifs.experts.outside import Outside, loading
from minifs.experts.scan import distinct
from minifs.files import user_path
from minifs.geometry import crop, crop_side, invert, similarity, transform, zoom

# The eyes, the nose's tip and the mouth's corners: where SCRFD puts them in our crop, and ArcFace's template.
FIVE = torch.tensor([[0.33, 0.32], [0.67, 0.32], [0.5, 0.515], [0.36, 0.685], [0.64, 0.685]])
ARCFACE = torch.tensor(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
# SCRFD sees the frame twice, as (margin, pixels). Only the wide view finds a face that fills the frame.
VIEWS = ((1, 640), (2, 256))

RELEASES = "https://github.com/deepinsight/insightface/releases/download/model-zoo"
INSTALL = (  # insightface's own requirements would put a second OpenCV on top of ours
    "Install it with: pip install onnx2torch onnxruntime requests, then: pip install --no-deps insightface"
)


class Pack:
    """The folder `root/models/name`. With no root, it is the library's own, and the library downloads it."""

    def __init__(self, name: str, root: str | Path | None = None) -> None:
        with loading("the insightface library", INSTALL):
            import insightface

        self.folder = user_path("~/.insightface" if root is None else root) / "models" / name
        advice = f"Fetch {RELEASES}/{name}.zip, and put its .onnx files directly in {self.folder}."
        with loading(f"the InsightFace pack {name}", advice):
            if root is None:
                insightface.utils.ensure_available("models", name)
            if not self.folder.is_dir():
                raise UserError(f"{self.folder} is not a folder")
            files = sorted(self.folder.glob("*.onnx")) or sorted(self.folder.glob("*/*.onnx"))
            self.folder = files[0].parent if files else self.folder  # antelopev2's zip holds a folder
            try:  # given a folder instead of a name, the library downloads nothing
                found = insightface.app.FaceAnalysis(str(self.folder), allowed_modules=["detection", "recognition"])
            except AssertionError as error:
                raise UserError("it has no face detector") from error
            self.detector, self.recogniser = found.det_model, found.models.get("recognition")
            if not self.detector.use_kps:
                raise UserError(f"its detector, {self.detector.model_file}, gives boxes without keypoints")

        provider = self.detector.session.get_providers()[0]  # the one in use, whichever was asked for
        self.names = {"detect": f"{name}/{Path(self.detector.model_file).name} ({provider})"}
        self.names["identity"] = (
            f"{name}/{Path(self.recogniser.model_file).name} (onnx2torch)" if self.recogniser else "none"
        )

    @cached_property
    def digest(self) -> str:
        files = [Path(model.model_file) for model in (self.detector, self.recogniser) if model]
        return " ".join(hashlib.sha256(file.read_bytes()).hexdigest() for file in files)

    def detect(self, frame: np.ndarray) -> Tensor:
        """Matrices (K, 2, 3) from rough crops to the frame's pixels, the likeliest first."""
        extent, scores, points = torch.tensor(frame.shape[1::-1]), [], []
        for margin, size in VIEWS:
            view = zoom(margin * extent.max(), shift=extent / 2 - 0.5)
            with redirect_stdout(sys.stderr):
                boxes, five = self.detector.detect(crop(frame, view, size)[..., ::-1], (size, size))  # BGR
            scores.append(torch.tensor(boxes[:, 4]))
            points.append(transform((torch.tensor(five).float() + 0.5) / size, view))
        faces = torch.cat(points)[torch.cat(scores).argsort(descending=True)]
        matrices = similarity(FIVE, faces)
        return matrices[distinct(faces.mean(1), crop_side(matrices), 0.3)]

    @cached_property
    def arcface(self) -> "ArcFace":
        if self.recogniser is None:
            raise UserError(
                f"The InsightFace pack in {self.folder} has no recogniser: it finds faces, but cannot tell "
                f"who they are. Fetch {RELEASES}/buffalo_l.zip, and put its ArcFace file, w600k_r50.onnx, "
                "in that folder."
            )
        return ArcFace(self.recogniser)


class ArcFace(Outside):
    """The library's recogniser as a PyTorch network, so that gradients pass through it."""

    VIEW = invert(similarity(FIVE, (ARCFACE + 0.5) / 112))  # from its crop to ours

    def __init__(self, recogniser: Any) -> None:
        super().__init__()
        with loading("the onnx2torch library", INSTALL):
            import onnx
            import onnx2torch
        with loading(
            f"the recogniser {recogniser.model_file} into PyTorch",
            f"Fetch {RELEASES}/buffalo_l.zip, and put its ArcFace file, w600k_r50.onnx, in this one's place.",
        ):
            if recogniser.input_size != (112, 112):
                raise UserError("it does not take ArcFace's crop of 112 pixels")
            # Given a path, onnx2torch would write a file beside it.
            self.net = onnx2torch.convert(onnx.load(recogniser.model_file))
        self.mean, self.deviation = recogniser.input_mean, recogniser.input_std  # some files scale it inside
        self.freeze("arcface")

    def forward(self, images: Tensor) -> list[Tensor]:
        with torch.autocast(images.device.type, enabled=False):  # a converted graph cannot mix precisions
            pixels = 255 * look(images, self.VIEW, (112, 112))
            return [F.normalize(self.net((pixels - self.mean) / self.deviation))]
