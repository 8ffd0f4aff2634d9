"""Real pictures and videos as a face set."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from torch import Tensor

from minifs import UserError
from minifs.data.faceset import FORMAT, FaceSet, cache_folder
from minifs.faces.track import main_faces
from minifs.files import BadFile, check_input, naming, progress_bar, say_skipped, skipping
from minifs.geometry import Faces
from minifs.media.files import list_media

if TYPE_CHECKING:
    from minifs.experts import Experts

Footage = str | Path | FaceSet | None
MARGIN = 1.25  # around the aligned crop, for augmentation


def footage_set(path: str | Path, size: int, experts: Experts) -> FaceSet:
    """The main face of a picture, a video, or each file in a folder, for training on crops of `size` pixels.

    The set is made once and cached. Its `info` has "files", how many faces each gave, in order, and
    "skipped", a message for each file that was not used. A path that is a face set is opened as it is.
    Each subfolder counts as one person, and so does each file that lies outside them.
    """
    path = Path(path)
    if made := prepared(path):
        if made.info.get("size", size) < size:
            raise UserError(f"{path} was made for crops of {made.info['size']} pixels. Prepare it with --size {size}.")
        return made
    files = {file.relative_to(path).as_posix() if path.is_dir() else file.name: file for file in list_media(path)}
    recipe = [FORMAT, MARGIN, size, experts.fingerprint, [(name, digest(file)) for name, file in files.items()]]
    folder = cache_folder() / f"footage-{hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:16]}"
    if folder.exists():
        faces = FaceSet(folder)
        for message in faces.info["skipped"]:
            say_skipped(message)
        return faces

    people = {top: number for number, top in enumerate(dict.fromkeys(name.partition("/")[0] for name in files))}
    counts: dict[str, int] = {}
    skipped: list[str] = []

    def batches() -> Iterator[tuple[Faces, dict[str, Tensor]]]:
        for name, file in progress_bar(files.items(), len(files), path):
            with skipping(skipped) if path.is_dir() else nullcontext():
                for faces in main_faces(file, round(size * MARGIN), experts, MARGIN):
                    counts[name] = counts.get(name, 0) + len(faces)
                    yield replace(faces, person=faces.person + people[name.partition("/")[0]]), {}
        if not counts:
            raise UserError(f"No face was found in any file of {path}.")

    with naming(folder, "write"):  # the header is written last, when `counts` and `skipped` are full
        return FaceSet.write(folder, batches(), files=counts, skipped=skipped)


def prepared(path: str | Path) -> FaceSet | None:
    """The face set that a folder is, or the training split of one that `prepare` wrote."""
    if os.path.isdir(Path(path, ".parts")):
        raise UserError(f"{path} is only partly prepared. Run the same preparation again to finish it.")
    for folder in Path(path), Path(path, "train"):
        if os.path.isfile(folder / "faceset.json"):
            return FaceSet(folder)
    if any(os.path.isfile(Path(path, split, "faceset.json")) for split in ("val", "test")):
        raise UserError(f"{path} has nobody in its train split. Name its val or test folder, or add more people.")
    return None


def fingerprint(footage: str | Path | FaceSet) -> str:
    """A hash of content, not of names. Footage counts by its bytes, which are the same on every machine; a
    face set by all its landmarks and the pixels of about 256 faces."""
    if isinstance(footage, FaceSet):
        images = footage.arrays["images"]
        content = hashlib.sha256(footage.arrays["landmarks"].data)  # read in place, never copied
        content.update(images[:: len(images) // 256 + 1].tobytes())
    elif made := prepared(footage):
        return fingerprint(made)
    else:
        files = list_media(footage, lambda _: None)  # `footage_set` names what is passed over
        content = hashlib.sha256(" ".join(filter(None, map(digest, files))).encode())
    return content.hexdigest()[:16]


def open_faces(footage: str | Path | FaceSet, size: int, experts: Experts) -> FaceSet:
    return footage if isinstance(footage, FaceSet) else footage_set(footage, size, experts)


def digest(file: Path) -> str | None:
    try:
        with check_input(file).open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()
    except BadFile:
        return None  # it is named when its turn comes
