"""The head model: a mesh, the morphs that make a person of it, and the facial actions that move it.

Lengths are in centimetres. The origin lies between the centres of the eyeballs; x points to the image's
right, y up and z at the camera. `data_scripts/bake_head.py` builds the file from MakeHuman's CC0 assets.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from minifs import ASSETS

SKIN, EYEBALL, TEETH, MOUTH = range(4)  # what a vertex belongs to


@dataclass(frozen=True)
class Head:
    rest: Tensor  # (3, V)
    origin: Tensor  # (V,) each vertex's number in MakeHuman's mesh
    quads: Tensor  # (Q, 4)
    material: Tensor  # (V,)
    morph_names: list[str]
    morphs: Tensor  # (M, 3, V)
    action_names: list[str]
    actions: Tensor  # (A, 3, V)
    landmarks: Tensor  # (68, 2): each landmark lies midway between two vertices
    eyeballs: Tensor  # (2, E) vertices
    lashes: Tensor  # (4, 2, L) vertices: upper and lower lid of each eye; root and tip
    scalp: Tensor  # (3, R, C) points under the hair, by angle from the crown and around the head
    scalp_vertices: Tensor  # (R, C) the vertex that each of them follows
    lamps: Tensor  # (D, 3) directions
    lit: Tensor  # (D, V) how much of each lamp each vertex sees: soft shadows, baked once
    open_sky: Tensor  # (V,) ambient occlusion

    def points(self, vertices: Tensor) -> Tensor:
        """The 68 landmarks (..., 3, 68) of vertices (..., 3, V)."""
        return vertices[..., self.landmarks].mean(-1)


@cache
def head_model() -> Head:
    def convert(array: np.ndarray) -> object:
        kind = array.dtype.kind
        return array.tolist() if kind == "U" else torch.tensor(array.astype(np.float32 if kind == "f" else np.int64))

    with np.load(ASSETS / "head.npz") as file:
        return Head(**{name: convert(array) for name, array in file.items()})  # type: ignore[arg-type]
