"""Cartoon faces whose gaze can be read from their pixels, to test LIAE without the renderer or experts."""

import torch

from minifs import geometry
from minifs.data.faceset import FaceSet
from minifs.geometry import Faces

RED, BLUE = (0.9, 0.5, 0.4), (0.4, 0.5, 0.9)


def ellipse(x, y, across, down, count, start=torch.pi):
    angles = start + torch.arange(count) * 2 * torch.pi / count
    return torch.stack([x + across * angles.cos(), y + down * angles.sin()], -1)


def toy_set(folder, skin, count=64, size=32, seed=0):
    marks = torch.full((70, 2), 0.5)
    marks[geometry.JAW] = ellipse(0.5, 0.52, 0.36, 0.42, 17)
    marks[geometry.LEFT_EYE], marks[geometry.RIGHT_EYE] = (ellipse(x, 0.32, 0.075, 0.05, 6) for x in (0.34, 0.66))
    marks[geometry.LIPS], marks[geometry.INNER_LIPS] = (
        ellipse(0.5, 0.69, 0.13, 0.05, 12),
        ellipse(0.5, 0.69, 0.1, 0.03, 8),
    )
    marks[27, 1], marks[33, 1] = 0.32, 0.575
    marks = marks.expand(count, 70, 2)
    look = 0.1 * (torch.rand(count, 1, 2, generator=torch.Generator().manual_seed(seed)) - 0.5)
    images = geometry.face_mask(marks, size) * torch.tensor(skin)[:, None, None]
    images = images.lerp(torch.ones(1), geometry.eye_mask(marks, size))
    for x in (0.34, 0.66):
        images *= 1 - geometry.soft_hull(torch.tensor([x, 0.32]) + look, size, 0.04)
    faces = Faces(images, marks, torch.eye(2, 3).expand(count, 2, 3), torch.zeros(count, dtype=torch.long))
    return FaceSet.write(folder, [(faces, {})])


def toy_gaze(images):
    """A differentiable stand-in for a gaze network: where the dark lies in the band of the eyes."""
    size = images.shape[-1]
    band = slice(size // 4, size * 2 // 5), slice(size // 4, size * 3 // 4)
    dark = (-10 * images.mean(1))[:, *band].flatten(1).softmax(1)
    return 100 * (dark @ geometry.pixel_centres(size, size)[band].flatten(0, 1) - torch.tensor([0.5, 0.32])).flip(1)
