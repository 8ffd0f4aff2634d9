"""Find and align the faces of a whole data set, on every core, into a face set for each split. OUT then holds:

train/, val/, test/     face sets, with no person in two of them. A split that has nobody is left out
contact-sheet.jpg       faces from all over the sets, to check by eye
report.json             what was used, and each file or subfolder that was skipped, with the reason
"""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.utils import make_grid

from minifs import UserError
from minifs.data.faceset import FaceSet
from minifs.data.footage import MARGIN
from minifs.data.layouts import LAYOUTS, SPLITS, Item, split_of
from minifs.devices import best_device
from minifs.experts import Experts
from minifs.faces import find
from minifs.faces.cast import DOMINATES
from minifs.files import BadFile, is_vacant, locked, naming, progress_bar, user_path, write_file
from minifs.geometry import Faces, align, crop_side, to_uint8
from minifs.media.files import VIDEO_SUFFIXES, list_media
from minifs.media.images import write_image
from minifs.media.video import spread_frames
from minifs.settings import check_name

PARTS, REPORT = ".parts", "report.json"
PICTURES_A_PART, VIDEOS_A_PART = 256, 4  # a stopped job loses at most one part on each core


def prepare(
    root: str | Path,
    out: str | Path,
    layout: str = "folder",
    size: int = 128,
    frames: int = 50,
    smallest: int = 0,
    workers: int | None = None,
    experts: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Prepare the set in `root` for crops of `size` pixels, or go on where a stopped call left off.

    It takes the largest face of each picture, and of `frames` frames spread over each video. Pictures under
    `smallest` pixels on a side are skipped. `experts` are the keywords of `Experts`. Gives the report.
    """
    from joblib import Parallel, delayed

    check_name("layout", layout, LAYOUTS)
    root, out, experts = user_path(root).resolve(), user_path(out).resolve(), dict(experts or {})
    if not (32 <= size <= 1024 and frames > 0 and (workers is None or workers > 0)):
        raise UserError("size must be from 32 to 1024, and there must be at least one frame and one worker.")
    if not root.is_dir() or out.is_relative_to(root):
        raise UserError(f"{root} must be a folder, and the output must lie outside it.")
    unread: list[object] = []  # subfolders
    if not (items := LAYOUTS[layout](root, partial(list_media, passed_over=unread.append))):
        raise UserError(f"{root} holds nothing that is laid out as {layout}.")
    job = json.dumps([[stamp(item, root) for item in items], size, frames, smallest, Experts(**experts).fingerprint])
    parts = out / PARTS / hashlib.sha256(job.encode()).hexdigest()[:16]
    if (out / REPORT).is_file() and parts.name.encode() in (out / REPORT).read_bytes():  # it may be another tool's
        shutil.rmtree(out / PARTS, ignore_errors=True)  # if it was stopped while it cleared up
        return json.loads((out / REPORT).read_bytes())
    if not parts.exists() and not is_vacant(out):
        raise UserError(f"{out} holds other files, or a set made from other files or settings. Choose a new folder.")

    # Where a set's own lists put one person in two splits, the later of train, val and test takes all their files.
    splits = {
        item.person: item.split or split_of(item.person)
        for split in ("", *SPLITS)
        for item in items
        if item.split == split
    }
    numbers, groups = {person: n for n, person in enumerate(sorted(splits))}, list[list[Item]]()
    for _, same in groupby(sorted(items, key=lambda item: splits[item.person]), lambda item: splits[item.person]):
        files = list(same)
        step = VIDEOS_A_PART if files[0].file.suffix.lower() in VIDEO_SUFFIXES else PICTURES_A_PART
        groups += [files[start : start + step] for start in range(0, len(files), step)]
    with locked(out), naming(out, "write"):
        parts.mkdir(parents=True, exist_ok=True)
        for draft in out.glob(".partial-*"):  # a killed job's, which may be as large as the set
            shutil.rmtree(draft)
        options = size, frames, smallest, experts
        todo = [
            delayed(prepare_part)(
                parts / str(n), [(i.file, numbers[i.person] if i.person else None) for i in group], *options
            )
            for n, group in enumerate(groups)
            if not (parts / f"{n}.json").exists()
        ]
        workers = workers or (-1 if best_device().type == "cpu" else 4)
        finished = Parallel(workers, return_as="generator_unordered")(todo)
        for _ in progress_bar(finished, len(groups), "preparing", initial=len(groups) - len(todo), unit="part"):
            pass
        skipped = [message for n in range(len(groups)) for message in json.loads((parts / f"{n}.json").read_bytes())]
        sets = {}
        for split in SPLITS:
            mine = [parts / str(n) for n, group in enumerate(groups) if splits[group[0].person] == split]
            if mine := [part for part in mine if part.exists()]:
                sets[split] = FaceSet.join(out / split, mine, size=size)
        if not sets:
            shutil.rmtree(out / PARTS)
            raise UserError(f"No file in {root} could be used. The first: {skipped[0]}")
        write_image(out / "contact-sheet.jpg", contact_sheet(list(sets.values())), synthetic=False)
        counts = {name: {"faces": len(faces), "people": len(faces.person.unique())} for name, faces in sets.items()}
        report = {"job": parts.name, "layout": layout, "size": size, "files": len(items), "splits": counts}
        report |= {"skipped": [*map(str, unread), *skipped], "people": list(numbers)}
        write_file(out / REPORT, json.dumps(report, indent=1).encode())
        shutil.rmtree(out / PARTS)
    return report


def stamp(item: Item, root: Path) -> tuple[Any, ...]:
    """What tells a file from a changed one, without reading it."""
    status = item.file.lstat()
    return str(item.file.relative_to(root)), status.st_size, status.st_mtime_ns, item.person, item.split


@lru_cache(1)
def job_experts(job: Path, **options: Any) -> Experts:
    """A worker loads its networks once for each job, and not for each part."""
    return Experts(**options)


def prepare_part(
    folder: Path, files: list[tuple[Path, int | None]], size: int, frames: int, smallest: int, options: dict[str, Any]
) -> None:
    """Write the files' faces as a small set, and then the list of those skipped, which marks the part as done."""
    experts, skipped = job_experts(folder.parent, **options), list[str]()

    def faces_of(file: Path, person: int | None) -> Faces:
        if person is None:
            raise BadFile(f"{file} is not in the data set's lists of people.")
        found = []
        for image in spread_frames(file, frames):
            if min(image.shape[:2]) < smallest:
                raise BadFile(f"{file} is under {smallest} pixels on a side.")
            areas = crop_side(align(landmarks := find.find_faces(image, experts))).square()
            if len(areas) and (areas[0] >= DOMINATES * areas[1:]).all():  # or else it may not be the labelled person
                found.append(Faces.cut([image], landmarks[:1], round(size * MARGIN), MARGIN))
        if not found:
            raise BadFile(f"No face was found in {file}, or none that clearly dominates the others.")
        return replace(Faces.cat(found), person=torch.full((len(found),), person))

    def batches() -> Iterator[tuple[Faces, dict[str, Tensor]]]:
        for file, person in files:
            try:
                yield faces_of(file, person), {}
            except BadFile as error:  # not printed: a public set has thousands
                skipped.append(str(error))

    try:
        FaceSet.write(folder, batches())
    except UserError:
        if len(skipped) < len(files):
            raise
    write_file(folder.with_suffix(".json"), json.dumps(skipped).encode())


def contact_sheet(sets: list[FaceSet], each: int = 48) -> np.ndarray:
    """Aligned crops, twelve to a row, evenly spaced through each set in turn."""
    chosen = [faces.faces(torch.linspace(0, len(faces) - 1, min(each, len(faces))).long(), 96) for faces in sets]
    return to_uint8(make_grid(Faces.cat(chosen).images, 12))
