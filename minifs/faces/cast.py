"""Choose whose faces are used: by track number, by a picture of the person, or else whoever clearly dominates.

A choice is made from the whole file, before any face is swapped or learnt from. In doubt, nobody is chosen.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from minifs import UserError
from minifs.faces import recognise
from minifs.faces.recognise import SAME_PERSON
from minifs.faces.track import Track, batches, find_tracks, with_faces
from minifs.files import BadFile
from minifs.geometry import Faces
from minifs.media.video import read_frames

if TYPE_CHECKING:
    from minifs.experts import Experts

DOMINATES = 3.0  # times anyone else's area on screen, summed over the frames
IN_COMPANY, LEAD = 0.55, 0.2  # this lower match will do if it leads those of at least four others by so much
ARCFACE_SAME_PERSON = 0.5  # the least cosine, where an outside recogniser was asked for
Paths = str | Path | Sequence[str | Path] | None
CHOOSE = "Choose with --track NUMBER, or with --person PHOTO."


def as_list(paths: Paths) -> list[str | Path]:
    return [paths] if isinstance(paths, str | Path) else list(paths or ())


class Choice:
    """Whom the user named, by pictures or by track numbers. It is false if they named nobody."""

    def __init__(self, experts: Experts, person: Paths = (), tracks: Sequence[int] | Literal["all"] = ()) -> None:
        self.experts, self.people, self.tracks = experts, as_list(person), tracks
        self.matches: list[dict[str, Any]] = []  # how well each track that a picture chose matched it
        if self.people and tracks:
            raise UserError("Choose faces by track or by a picture of the person, not both.")
        if tracks != "all" and len({*self.people, *tracks}) < len(self):
            raise UserError("A face is chosen twice. Name each track or person once.")

    def __len__(self) -> int:
        return 1 if self.tracks == "all" else len(self.people) + len(self.tracks)

    @cached_property
    def references(self) -> list[Track]:
        try:
            return [reference(path, self.experts) for path in self.people]
        except BadFile as error:  # it is no fault of the file at hand, to be skipped
            raise UserError(str(error)) from error

    def roles(self, tracks: Sequence[Track], everyone: bool = True) -> dict[int, int]:
        """For each chosen track of a file, the place of its choice. The file must show `everyone`, or else anyone."""
        if not self:
            return {dominant(tracks): 0}
        if self.tracks == "all":
            return {number: number for number in range(len(tracks))}
        if self.people:
            roles, scores = by_likeness(tracks, self.references, self.experts)
        else:
            roles = {number: role for role, number in enumerate(self.tracks) if number in range(len(tracks))}
        file, missing = tracks[0].file, sorted(set(range(len(self))) - set(roles.values()))
        if missing and (everyone or not roles):
            if not self.people:
                raise BadFile(
                    f"{file} has faces, but none with track number {self.tracks[missing[0]]}: {describe(tracks)}."
                )
            best = int(scores[missing[0]].argmax())
            raise BadFile(
                f"{file} has faces, but none that looks like {self.people[missing[0]]}. "
                f"The best match is {scores[missing[0], best]:.2f}, for {tracks[best]}. "
                "Give a picture from the same angle, or choose with --track NUMBER."
            )
        for number, role in roles.items() if self.people else ():
            found = {"file": str(file), "person": str(self.people[role]), "track": number}
            self.matches.append(found | {"match": round(float(scores[role, number]), 2)})
        return roles


def dominant(tracks: Sequence[Track], advice: str = CHOOSE) -> int:
    """The number of the only person, or of one who is seen far more than anyone else, and about as long."""
    first, *others = sorted(tracks, key=lambda track: -track.area)
    if any(first.area < DOMINATES * other.area or len(first.frames) < 0.75 * len(other.frames) for other in others):
        raise BadFile(f"{first.file} shows several faces, and none clearly dominates: {describe(tracks)}. {advice}")
    return first.number


def describe(tracks: Sequence[Track]) -> str:
    shown = sorted(sorted(tracks, key=lambda track: -track.area)[:8], key=lambda track: track.number)
    return "; ".join(map(str, shown)) + (f"; and {len(tracks) - 8} more" if len(tracks) > 8 else "")


def reference(path: str | Path, experts: Experts) -> Track:
    """The person in a picture or a clip that names someone."""
    tracks = find_tracks(path, experts)
    return tracks[dominant(tracks, "Crop it to the one person.")]


@torch.no_grad()
def matches(people: Sequence[Track], tracks: Sequence[Track], experts: Experts) -> tuple[Tensor, float]:
    """How well each of the people matches each track, and the least match that is the same person's."""
    if experts.names["identity"] == "builtin":
        return recognise.match(*(torch.stack([t.embedding for t in side]) for side in (people, tracks))), SAME_PERSON

    def embed(side: Sequence[Track]) -> Tensor:
        """By the outside recogniser, from up to 16 frames of each track. All are read in one pass over each file."""
        totals = dict[Track, Tensor]()
        for file, group in groupby(side, lambda track: track.file):
            mine = {track.number: track for track in group}
            for now, (frame, faces) in enumerate(with_faces(read_frames(file)[0], list(mine.values()), smooth=False)):
                for track, points in ((mine[number], points) for number, points in faces.items()):
                    if track.frames.searchsorted(now) % (len(track.frames) // 16 + 1) == 0:
                        image = Faces.cut([frame], points[None], recognise.SIZE).images
                        totals[track] = totals.get(track, 0) + experts.identity(image)
        return F.normalize(torch.cat([totals[track] for track in side]))

    return embed(people) @ embed(tracks).T, ARCFACE_SAME_PERSON


def by_likeness(tracks: Sequence[Track], people: Sequence[Track], experts: Experts) -> tuple[dict[int, int], Tensor]:
    """For each track that shows one of the people, that person's place in the list; and all the matches.

    A person has at most one face in a frame. Of the faces that share a frame, only the best match can be theirs.
    """
    scores, least = matches(people, tracks, experts)
    roles: dict[int, int] = {}
    for track, (score, role) in zip(tracks, zip(*(x.tolist() for x in scores.max(0)), strict=True), strict=True):
        if score > min(least, IN_COMPANY):
            company = [(float(scores[role, t.number]), -t.number) for t in tracks if t is not track and t.meets(track)]
            rival = max(company, default=(-1.0, 0))
            stands_out = len(company) >= 4 and score > rival[0] + LEAD
            if (score, -track.number) > rival and (score > least or stands_out):
                roles[track.number] = role
    return roles, scores


def owner(
    album: Mapping[str, Sequence[Track]], path: str | Path, known: Mapping[str, Sequence[int]] | None = None
) -> dict[str, list[int]]:
    """In each file of a folder, the tracks of one person: the one who has the `known` tracks, or else its owner.

    The owner is in twice as many files as anyone else, and in as many frames.
    """
    names, tracks = zip(*((name, track) for name, tracks in album.items() for track in tracks), strict=True)
    embeddings, poses = (torch.stack([getattr(track, name) for track in tracks]) for name in ("embedding", "pose"))
    turns, everyone = poses[:, 0].abs(), torch.arange(len(tracks))  # left and right are alike to the recognisers

    def grown(group: Tensor, free: Tensor) -> dict[str, list[Track]]:
        """The free tracks that match the group's mean, as it takes them in. A new angle may match a little less."""
        for _ in range(3):
            scores = recognise.match(F.normalize(embeddings[group].mean(0, keepdim=True)), embeddings[free])[0]
            allowance = (0.3 * (turns[free] - turns[group].mean()).abs()).clamp(max=0.1)
            order = scores.argsort(descending=True)
            group = free[order][((scores + allowance > SAME_PERSON) | torch.isin(free, group))[order]]
        found = defaultdict[str, list[Track]](list)
        for n in group.tolist():
            found[names[n]] += [] if any(map(tracks[n].meets, found[names[n]])) else [tracks[n]]
        return found

    def most_seen(free: Tensor) -> dict[str, list[Track]]:
        seeds = free[torch.linspace(0, len(free) - 1, min(len(free), 256)).long()]
        links = (recognise.match(embeddings[seeds], embeddings[free]) > SAME_PERSON).sum(1)
        return grown(seeds[links.argmax()][None], free)

    if known:
        first = grown(
            everyone[[t.number in known.get(name, ()) for name, t in zip(names, tracks, strict=True)]], everyone
        )
    else:
        first = most_seen(everyone)
        if len(rest := everyone[[t not in first.get(name, ()) for name, t in zip(names, tracks, strict=True)]]):
            both = first, most_seen(rest)
            frames = [sum(len(track.frames) for tracks in one.values() for track in tracks) for one in both]
            if len(first) < 2 * len(both[1]) or frames[0] < frames[1]:
                seen = (f"one in {len(one)} files, such as {min(one)} ({one[min(one)][0]})" for one in both)
                raise BadFile(
                    f"{path} seems to show several people, and none clearly dominates: {'; '.join(seen)}. "
                    "Choose with --person PHOTO, or take the first face of every file with --track 0."
                )
    return {name: sorted(track.number for track in tracks) for name, tracks in first.items()}


def crops(tracks: Sequence[Track], size: int, margin: float = 1.0) -> Iterator[Faces]:
    """Batches of aligned crops of the faces of some tracks of one file."""
    for batch in batches(with_faces(read_frames(tracks[0].file)[0], tracks)):
        if shown := [(frame, points) for frame, faces in batch for points in faces.values()]:
            frames, landmarks = zip(*shown, strict=True)
            yield Faces.cut(list(frames), torch.stack(landmarks), size, margin)


def main_faces(path: str | Path, size: int, experts: Experts, margin: float = 1.0) -> Iterator[Faces]:
    """Batches of aligned crops of the person who dominates a file, from every frame that shows them."""
    return crops([reference(path, experts)], size, margin)
