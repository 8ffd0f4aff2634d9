"""Short avatar clips, altered in every way that the course knows: the material for the paper's two claims."""

from functools import cache

import pandas as pd

from minifs.avatars import EMOTIONS, Scene, talking_clip
from minifs.experts import Experts
from minifs.forensics import fakes
from minifs.forensics.cues import read_faces
from minifs.forensics.detail import read_detail
from minifs.forensics.network import ImageScorer
from minifs.geometry import Faces, to_uint8

FPS = 10
SWAPS = ["liae", *fakes.ONE_SHOT]
ALTERATIONS = [*SWAPS, "reenactment", "blurred", "compressed"]
cached_swapper = cache(lambda name: fakes.swapper_for(name, Experts()))
shipped_scorer = cache(ImageScorer)


class Clip:
    """A take of someone talking. The take's number also picks the emotion."""

    def __init__(self, person: int, take: int = 0, seconds: float = 3) -> None:
        self.take, self.experts = take, Experts()
        self.scenes = talking_clip(person, seconds, FPS, seed=10 + take, emotion=list(EMOTIONS)[take % len(EMOTIONS)])
        self.faces = fakes.pictures(self.scenes)

    def pictures(self, how: str = "real") -> Faces:
        """The clip's frames: "real", or changed by one of `ALTERATIONS`."""
        faces = self.faces
        if how in SWAPS:
            source = fakes.pictures([Scene(self.scenes[0].person + 1 + self.take, place=1)])
            faces = fakes.swapped(faces, cached_swapper(how), source, self.experts)
        elif how == "reenactment":
            faces = fakes.reenacted(faces, self.scenes, list(EMOTIONS)[(self.take + 3) % len(EMOTIONS)], FPS)
        elif how != "real":
            faces = {"blurred": fakes.blurred(faces), "compressed": fakes.compressed(faces, 30)}[how]
        return faces

    def altered(self, how: str = "real") -> Faces:
        """Their aligned crops."""
        return self._crops(self.pictures(how))

    def _crops(self, pictures: Faces) -> Faces:
        faces = fakes.aligned(pictures)
        return Faces(faces.images, self.experts.landmarks(faces.images)[0], faces.matrices, faces.person)

    def read(self, how: str = "real") -> pd.DataFrame:
        """A row for each frame, as `detect` reads a file."""
        pictures = self.pictures(how)
        faces = self._crops(pictures)
        detail = read_detail(list(to_uint8(pictures.images)), pictures.images.shape[-1] * pictures.landmarks)
        return read_faces(faces, self.experts).join(detail).assign(log_odds=shipped_scorer()(faces.images).numpy())
