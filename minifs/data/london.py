"""The Face Research Lab London Set (doi:10.6084/m9.figshare.5047666), with one folder for each person."""

from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

UNKNOWN = 255  # in a part mask: a pixel that has no label


def people(folder: Path, side: str) -> list[Path]:
    """The folders of one side's people: "teacher", "judge" or "test". A person's number decides their side."""
    sides = ("teacher", "judge", "teacher", "test")
    return [path for path in sorted(folder.glob("[0-9][0-9][0-9]")) if sides[int(path.name) % 4] == side]


def pupils(photo: Path) -> Tensor:
    """The set's own points for the two pupils of a neutral frontal photo, in pixels."""
    return torch.tensor(pd.read_csv(photo.with_suffix(".csv"))[["x", "y"]].to_numpy("float32")[:2])
