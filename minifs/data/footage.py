"""Real pictures and videos as a face set, of the people whom the user means."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from minifs import UserError
from minifs.data.cache import cache_folder
from minifs.data.faceset import FORMAT, FaceSet
from minifs.faces import cast
from minifs.faces.cast import Choice, Paths
from minifs.faces.track import Track, find_tracks
from minifs.files import BadFile, check_input, digest, naming, progress_bar, say, say_skipped, skip, skipping, user_path
from minifs.geometry import Faces
from minifs.media.files import list_media

if TYPE_CHECKING:
    from minifs.experts import Experts

Footage = str | Path | FaceSet | None
Tracks = int | Sequence[int | Sequence[int]]  # a track's number, or several choices of one or more tracks each
MARGIN = 1.25  # around the aligned crop, for augmentation


@dataclass
class Album:
    """A file or a folder of footage. Its people are searched for once, and only if the cache does not have them."""

    path: Path
    experts: Experts
    one_person: bool  # or else each subfolder is a person, and so is each file that lies outside them

    def __post_init__(self) -> None:
        self.is_folder, self.unread = os.path.isdir(self.path), list[str]()
        self.files = {
            f.relative_to(self.path).as_posix() if self.is_folder else f.name: f for f in list_media(self.path)
        }
        self.digests = {name: _digest(file) for name, file in self.files.items()}

    @cached_property
    def tracks(self) -> dict[str, list[Track]]:
        found = {}
        for name, file in progress_bar(self.files.items(), len(self.files), self.path):
            with skipping(self.unread) if self.is_folder else nullcontext():
                found[name] = find_tracks(file, self.experts)
        if not found:
            raise UserError(f"No face was found in any file of {self.path}.")
        return found

    def whose(self, name: str) -> str:
        return "" if self.one_person else name.partition("/")[0]

    def choose(self, choice: Choice, skipped: list[str]) -> dict[str, list[int]]:
        """The tracks to learn from, in each file that has any."""
        chosen: dict[str, list[int]] = {}
        for person, names in groupby(sorted(self.tracks, key=self.whose), self.whose):
            album = {name: self.tracks[name] for name in names}
            named, missed = {}, list[str]()
            for name, tracks in album.items() if choice or len(album) == 1 else ():
                try:
                    named[name] = list(choice.roles(tracks, everyone=False))
                except BadFile as error:
                    if not self.is_folder:
                        raise
                    missed.append(str(error))
            if len(album) > 1 and (not choice or (named and len(choice.people) == 1)):
                with skipping(skipped) if person else nullcontext():
                    named = cast.owner(album, self.path / person, named)
                    missed = [
                        f"{self.files[n]} does not seem to show the same person." for n in album if n not in named
                    ]
            chosen |= named
            for message in missed:
                skip(skipped, message)
        if not chosen:
            raise BadFile(f"No file in {self.path} could be used. The first: {skipped[0]}")
        return {name: chosen[name] for name in self.files if name in chosen}

    def face_set(self, size: int, choice: Choice) -> FaceSet:
        whom = [self.one_person and self.is_folder, list(choice.tracks), [_digest(user_path(p)) for p in choice.people]]
        key = [FORMAT, MARGIN, size, self.experts.fingerprint, whom, list(self.digests.items())]
        folder = cache_folder() / f"footage-{_hash(json.dumps(key))}"
        if folder.exists():
            faces = FaceSet(folder)
            for message in faces.info["skipped"]:
                say_skipped(message)
            if not (sources := self.sources(faces.info["files"])).keys() <= faces.info["sources"].keys():
                faces.annotate(sources=faces.info["sources"] | sources)  # it has moved, and `forget` must know
            return faces
        with naming(folder.parent, "write to the cache"):  # before the slow search
            folder.parent.mkdir(0o700, parents=True, exist_ok=True)

        skipped: list[str] = []
        chosen = self.choose(choice, skipped)
        used = {name: [self.tracks[name][n] for n in numbers] for name, numbers in chosen.items()}
        people = {person: number for number, person in enumerate(dict.fromkeys(map(self.whose, self.files)))}

        def batches() -> Iterator[tuple[Faces, dict[str, Tensor]]]:
            for name, tracks in progress_bar(used.items(), len(used), self.path):
                for faces in cast.crops(tracks, round(size * MARGIN), MARGIN):
                    yield replace(faces, person=faces.person + people[self.whose(name)]), {}

        # Taking track 0 of every file leaves the fingerprint that of the footage alone.
        unusual = {n: chosen.get(name) for n, name in enumerate(self.tracks) if chosen.get(name) != [0]}
        info: dict[str, Any] = {
            "files": {name: sum(len(track.frames) for track in tracks) for name, tracks in used.items()},
            "skipped": self.unread + skipped,
            "sources": self.sources(used),
            "fingerprint": _content(self.digests.values()) + (f"-{_hash(json.dumps(unusual))}" if unusual else ""),
            "whom": self.describe(used, choice),
        }
        return FaceSet.write(folder, batches(), private=True, **info)

    def sources(self, names: Iterable[str]) -> dict[str, str | None]:
        return {str(self.files[name].resolve()): self.digests[name] for name in names}

    def describe(self, used: Mapping[str, list[Track]], choice: Choice) -> str:
        people = len(set(map(self.whose, used)))
        whom = f"{people} people" if people > 1 else "one person"
        whom = f"{whom} in {len(used)} files" if self.is_folder else "; ".join(map(str, *used.values()))
        if matches := [m["match"] for m in choice.matches if Path(m["file"]).is_relative_to(self.path)]:
            whom += f", matching the picture at {min(matches):.2f}" + (" or better" if len(matches) > 1 else "")
        left = sum(len(t.frames) for name, tracks in self.tracks.items() for t in tracks if t not in used.get(name, []))
        return whom + (f"; leaving out {left} other faces" if left else "")


def footage_set(
    path: str | Path, size: int, experts: Experts, person: Paths = (), tracks: Sequence[int] = ()
) -> FaceSet:
    """The faces of a picture, a video or a folder, for training on crops of `size` pixels. It is made once and cached.

    Each subfolder counts as one person, and so does each file that lies outside them. Whoever dominates is taken,
    unless a picture of a `person` or the `tracks` choose. The set's `info` has "files", how many faces each gave, in
    order, and "skipped", a message for each file that was not used. A path that is a face set is opened as it is.
    """
    return _face_set(_open(path, size, experts, one_person=False), size, Choice(experts, person, tracks))


def open_people(
    data: str | Path | FaceSet, size: int, experts: Experts, person: Paths = (), track: Tracks = ()
) -> FaceSet:
    """The faces of many people, for a training. It says whose they are, and where they are kept."""
    choice = Choice(experts, person, _numbers(track))
    return _announced("data", _open(data, size, experts, one_person=False), size, choice)


def open_pair(
    source: str | Path | FaceSet,
    target: str | Path | FaceSet,
    size: int,
    experts: Experts,
    person: Paths = (),
    track: Tracks = (),
) -> list[FaceSet]:
    """The same for two people. Two choices are the source's and the target's; one is for the side that needs it."""
    sides = {
        "source": _open(source, size, experts, one_person=True),
        "target": _open(target, size, experts, one_person=True),
    }
    people, tracks = cast.as_list(person), [track] if isinstance(track, int) else track
    choices = [Choice(experts, one, _numbers(numbers)) for one, numbers in zip_longest(people, tracks, fillvalue=())]
    if len(choices) > 2:
        raise UserError("Choose twice at most: first for the source, then for the target.")
    if len(choices) == 1:
        side = _side_for(choices[0], sides)
        choices = [choices[0] if name == side else Choice(experts) for name in sides]
    choices = choices or [Choice(experts), Choice(experts)]
    return [_announced(name, album, size, choice) for (name, album), choice in zip(sides.items(), choices, strict=True)]


def _side_for(choice: Choice, sides: Mapping[str, Album | FaceSet]) -> str:
    """The one side that has the chosen face or, if both have, the one that has other faces too."""
    albums = {name: album for name, album in sides.items() if isinstance(album, Album)}
    having, refusals = {}, []
    for name, album in albums.items():
        for tracks in album.tracks.values():
            try:
                choice.roles(tracks, everyone=False)
                having[name] = any(len(tracks) > 1 for tracks in album.tracks.values())
                break
            except BadFile as refusal:
                refusals.append(str(refusal))
    if albums and not having:
        raise UserError(" ".join(dict.fromkeys([refusals[0], refusals[-1]])))
    if len(having) == 2 and having["source"] == having["target"] and (choice.people or having["source"]):
        raise UserError("That choice fits both sides. Give it twice: first for the source, then for the target.")
    return max(having, key=having.__getitem__, default="source")


def origin(faces: FaceSet, footage: Footage) -> str:
    """What a run records of the set that it opened from `footage`, and must find again to resume."""
    if footage is None:
        return faces.folder.name  # avatars are cached under a hash of all that shapes them
    return fingerprint(faces) if isinstance(footage, FaceSet) or prepared(footage) else faces.info["fingerprint"]


def refuse_choice(person: Paths, track: Tracks) -> None:
    if person or _numbers(track):
        raise UserError("--person and --track choose among the people in footage, but this trains on avatars.")


def _numbers(track: Tracks) -> list[int]:
    return [track] if isinstance(track, int) else [number for part in track for number in _numbers(part)]


def _open(footage: str | Path | FaceSet, size: int, experts: Experts, one_person: bool) -> Album | FaceSet:
    if isinstance(footage, FaceSet):
        return footage
    return prepared(footage, size) or Album(user_path(footage), experts, one_person)


def _face_set(opened: Album | FaceSet, size: int, choice: Choice) -> FaceSet:
    if isinstance(opened, Album):
        return opened.face_set(size, choice)
    if choice:
        raise UserError(f"{opened.folder} is a face set, whose faces have already been chosen.")
    return opened


def _announced(role: str, opened: Album | FaceSet, size: int, choice: Choice) -> FaceSet:
    faces = _face_set(opened, size, choice)
    if isinstance(opened, Album):
        say(f"The {role} is {len(faces)} faces from {opened.path}: {faces.info['whom']}.")
        say(f"  They are kept in {faces.folder}, until you run `minifs forget` on that footage.")
    return faces


def prepared(path: str | Path, size: int = 0) -> FaceSet | None:
    """The face set that a folder is, or the training split of one that `prepare` wrote, if it has crops of `size`."""
    path = user_path(path)
    if os.path.isdir(path / ".parts"):
        raise UserError(f"{path} is only partly prepared. Run the same preparation again to finish it.")
    for folder in path, path / "train":
        if os.path.isfile(folder / "faceset.json"):
            made = FaceSet(folder)
            if made.info.get("size", size) < size:
                raise UserError(
                    f"{path} was made for crops of {made.info['size']} pixels. Prepare it with --size {size}."
                )
            return made
    if any(os.path.isfile(path / split / "faceset.json") for split in ("val", "test")):
        raise UserError(f"{path} has nobody in its train split. Name its val or test folder, or add more people.")
    return None


def fingerprint(footage: str | Path | FaceSet) -> str:
    """A hash of content, not of names. Footage counts by its bytes, which are the same on every machine; a
    face set by all its landmarks and the pixels of about 256 faces."""
    if not isinstance(footage, FaceSet):
        made = prepared(footage)
        return fingerprint(made) if made else _content(map(_digest, list_media(footage, lambda _: None)))
    images = footage.arrays["images"]
    content = hashlib.sha256(footage.arrays["landmarks"].data)  # read in place, never copied
    content.update(images[:: len(images) // 256 + 1].tobytes())
    return content.hexdigest()[:16]


def _content(digests: Iterable[str | None]) -> str:
    return _hash(" ".join(filter(None, digests)))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _digest(file: Path) -> str | None:
    with suppress(BadFile):  # it is named when its turn comes
        return digest(check_input(file))
    return None
