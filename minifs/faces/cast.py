"""Choose whom to swap. Each chosen face gets a role, the number of the source that it is to wear."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from minifs.faces.track import Tracked
from minifs.geometry import Faces

if TYPE_CHECKING:
    from minifs.experts import Experts

# The least cosine between two pictures of one person. GHOST takes 0.15, which strangers often reach.
SAME_PERSON = 0.5
DECAY = 0.9  # a track's vector is a running mean, so that a turn of the head or a hand does not lose the person


def by_track(
    tracked: Iterable[Tracked], tracks: Sequence[int] | Literal["all"]
) -> Iterator[tuple[Tracked, dict[int, int]]]:
    """Each frame, and the track that has each role in it."""
    for frame, faces in tracked:
        wanted = list(faces) if tracks == "all" else tracks
        yield (frame, faces), {role: number for role, number in enumerate(wanted) if number in faces}


@torch.no_grad()
def by_likeness(
    tracked: Iterable[Tracked], people: Faces, experts: Experts
) -> Iterator[tuple[Tracked, dict[int, int]]]:
    """Each frame, and the track that looks most like each of the `people`, if any does."""
    wanted, seen = experts.identity(people.images), dict[int, Tensor]()
    for frame, faces in tracked:
        roles: dict[int, int] = {}
        if faces:
            crops = Faces.cut([frame] * len(faces), torch.stack(list(faces.values())), people.images.shape[-1])
            now = dict(zip(faces, experts.identity(crops.images), strict=True))
            seen = {number: DECAY * seen.get(number, 0) + vector for number, vector in now.items()}
            cosines = (wanted @ F.normalize(torch.stack(list(seen.values()))).T).tolist()
            fits = [(c, role, n) for role, row in enumerate(cosines) for c, n in zip(row, faces, strict=True)]
            for cosine, role, number in sorted(fits, reverse=True):
                if cosine > SAME_PERSON and role not in roles and number not in roles.values():
                    roles[role] = number
        yield (frame, faces), roles
