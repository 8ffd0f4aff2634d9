"""The faces that the shipped swappers learn from: the teachers' people, so that the judges have seen none of them."""

from dataclasses import replace
from pathlib import Path

import torch

from minifs.data.avatars import TRAIN_PEOPLE, avatar_set
from minifs.data.faceset import FaceSet
from minifs.geometry import zoom

MARGIN = 1.125


def crowd(data: Path, size: int = 128, people: int = 6000, each: int = 3) -> FaceSet:
    """Avatars, London's skin on avatars and London itself, as one set. `data` is the output of `expert_data.py`."""
    folder = data / f"crowd-{size}-{people}-{each}"
    if folder.exists():
        return FaceSet(folder)
    avatars = avatar_set(TRAIN_PEOPLE[:people], each, size, margin=MARGIN, restyle=True)

    def batches():
        yield from ((avatars.stored(index), {}) for index in torch.arange(len(avatars)).split(64))
        for n, name in enumerate(["skins", "photos"], 1):
            london = FaceSet(data / "teacher" / name)
            for index in torch.arange(len(london)).split(64):
                faces = london.faces(index, round(size * MARGIN), zoom(MARGIN))
                yield replace(faces, person=faces.person + n * 10**6), {}

    return FaceSet.write(folder, batches())
