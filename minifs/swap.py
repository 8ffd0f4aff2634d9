"""Frames in, swapped frames out, for any swapper: decode, track, crop, swap, blend, mark."""

from __future__ import annotations

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
import torch
from torch import Tensor

from minifs import UserError
from minifs.devices import best_device, mixed
from minifs.experts import Experts
from minifs.faces.blend import blend_layers, paste
from minifs.faces.cast import by_likeness, by_track
from minifs.faces.layers import checked_layers
from minifs.faces.masks import outline_mask, uncovered_mask
from minifs.faces.track import Tracked, batches, main_faces, require_face, track, track_file
from minifs.files import BadFile, progress_bar, skip, skipping, user_path
from minifs.geometry import Faces
from minifs.media.files import list_media
from minifs.media.images import WRITABLE_IMAGES, image_format, write_image
from minifs.media.marks import caption
from minifs.media.outputs import check_output, output_file, output_folder
from minifs.media.video import CONTAINERS, Frame, Video, is_video, rewrite_video

Paths = str | Path | Sequence[str | Path] | None


class Swapper(Protocol):
    """What every method offers. Faces may come on any device: a swapper moves them to its own."""

    size: int  # of the crops that it takes and gives
    one_shot: bool  # whether it takes a picture of the source, or has learnt one person

    def encode(self, source: Faces | None) -> Any:
        """Once for each job: all that the swapper needs to know about the source."""

    def __call__(self, target: Faces, code: Any) -> tuple[Tensor, Tensor]:
        """The source's face in each target's place: images (N, 3, size, size), masks (N, 1, size, size)."""


@dataclass
class NoSwap:
    """The control. Its masks are empty, so every pixel of the target stays as it is."""

    size: int = 64
    one_shot: bool = False

    def encode(self, source: Faces | None) -> None:
        return None

    def __call__(self, target: Faces, code: Tensor | None) -> tuple[Tensor, Tensor]:
        return target.images, torch.zeros_like(target.images[:, :1])


@torch.no_grad()
def swap_layers(
    swapper: Swapper, target: Faces, code: Any, experts: Experts, adaptive: bool = True, occluders: bool = True
) -> tuple[Tensor, Tensor]:
    """The swapper's faces and masks, ready to lay on the targets.

    `adaptive` fits the mask to the generated face's shape, and `occluders` leaves alone what covers the target's.
    """
    images, masks = checked_layers(swapper(target, code), target.images)
    drawn, _ = experts.landmarks(target.images.lerp(images, masks))
    outline = outline_mask(drawn, target.landmarks, swapper.size, adaptive)
    uncovered = uncovered_mask(mixed(experts.parse, target.images, device=best_device())) if occluders else 1.0
    return blend_layers(images, masks * outline, target, uncovered)


def swap_faces(
    swapper: Swapper, target: Faces, code: Any = None, experts: Experts | None = None, **blending: bool
) -> tuple[Tensor, Tensor]:
    """The finished swap on crops alone: images (N, 3, S, S), and the masks (N, 1, S, S) that were used."""
    images, masks = swap_layers(swapper, target, code, experts or Experts(), **blending)
    return torch.lerp(target.images, images, masks), masks


def ahead(groups: Iterator[list[Tracked]]) -> Iterator[list[Tracked]]:
    """The same groups. Another thread decodes and tracks the next while this one is swapped and encoded."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, groups, None)
        while group := coming.result():
            coming = thread.submit(next, groups, None)
            yield group


def swap_frames(
    swapper: Swapper, tracked: Iterable[Tracked], codes: Sequence[Any] = (None,), experts: Experts | None = None
) -> Iterator[np.ndarray]:
    """A copy of each frame, with every face that comes with it swapped: all with one code, or face n with code n."""
    experts = experts or Experts()
    one_thread = best_device().type == "mps"  # Apple's backend is not safe for two
    for batch in batches(tracked) if one_thread else ahead(batches(tracked)):
        copies = [frame.copy() for frame, _ in batch]
        for role, code in enumerate(codes):
            cast = [
                (k, points)
                for k, (_, faces) in enumerate(batch)
                for n, points in faces.items()
                if n % len(codes) == role
            ]
            if cast:
                target = Faces.cut([batch[k][0] for k, _ in cast], torch.stack([p for _, p in cast]), swapper.size)
                layers = swap_layers(swapper, target, code, experts)
                for (k, _), *layer in zip(cast, *layers, target.matrices, strict=True):
                    paste(copies[k], *layer)
        yield from copies


@dataclass
class Report:
    """What `swap_file` did. `dataclasses.asdict` of it is plain JSON."""

    out: str
    files: int = 0
    frames: int = 0  # a picture is one frame
    swapped: int = 0
    no_face: int = 0  # frames that passed through, since they show no face
    other_face: int = 0  # frames that passed through, since they show only faces that were not chosen
    skipped: list[str] = field(default_factory=list)  # a message for each file or subfolder that was left out

    def __str__(self) -> str:
        counts = {"with no face": self.no_face, "with other faces only": self.other_face}
        notes = [f"{count} {kind}" for kind, count in counts.items() if count]
        notes += [f"files skipped: {len(self.skipped)}"] if self.skipped else []
        return "; ".join([f"Wrote {self.out}: {self.swapped} of {self.frames} frames swapped", *notes]) + "."


def swap_file(
    target: str | Path,
    swapper: Swapper,
    out: str | Path,
    *,
    source: Paths = (),
    label: bool = True,
    experts: Experts | None = None,
    tracks: Sequence[int] | Literal["all"] = (),
    person: Paths = (),
    overwrite: bool = False,
) -> Report:
    """Swap a picture, a video or a folder of them. `out` appears only when it is whole, and is always marked.

    Choose the faces by `tracks`, as `list_faces` numbers them, or by a picture of each `person`. The default is
    track 0, the largest at first sight. `source` is one picture for all of them, or one for each.
    `label` adds the visible caption.
    """
    target, out, experts = user_path(target), user_path(out), experts or Experts()
    sources, people = ([paths] if isinstance(paths, str | Path) else list(paths or ()) for paths in (source, person))
    if people and tracks:
        raise UserError("Choose faces by track or by a picture of the person, not both.")
    tracks = tracks or [0]
    roles = [f"that looks like {path}" for path in people]  # each chosen face, in words
    if not people and tracks != "all":
        roles = [f"with track number {number}" for number in tracks]
    if len(set(roles)) < len(roles):
        raise UserError("A face is chosen twice. Name each track or person once.")
    if len(sources) > 1 and len(sources) != len(roles):
        raise UserError(f"With {len(sources)} sources, choose as many tracks or people, in the same order.")
    report = Report(str(out))
    files, inputs = list_media(target, partial(skip, report.skipped)), [target, *sources, *people]
    names = _output_names(target, files) if target.is_dir() else {}
    originals = {os.path.realpath(file): [file] for file in files}  # a link may lead out of the folder
    for place in (out / name for name in names.values()):
        check_output(place, originals.get(os.path.realpath(place), []), overwrite=True)
    with (
        output_folder(out, inputs, overwrite, names.values()) if names else output_file(out, inputs, overwrite) as draft
    ):
        with torch.no_grad():
            codes = [swapper.encode(first_face(s, swapper.size, experts)) for s in sources] or [swapper.encode(None)]
        references = Faces.cat([first_face(path, 112, experts) for path in people]) if people else None

        def swap_one(file: Path, place: Path) -> None:
            shown: list[tuple[bool, bool]] = []  # for each frame: a chosen face? any face?
            missing = set(range(len(roles)))

            def choose(tracked: Iterable[Tracked]) -> Iterator[Tracked]:
                casts = by_likeness(tracked, references, experts) if references else by_track(tracked, tracks)
                for (frame, faces), cast in casts:
                    shown.append((bool(cast), bool(faces)))
                    missing.difference_update(cast)
                    yield frame, {role: faces[number] for role, number in cast.items()}
                # In a folder, not everyone need be in every file.
                if missing and not (target.is_dir() and len(missing) < len(roles)):
                    raise BadFile(f"{file} has faces, but none {roles[min(missing)]}.")

            def alter(tracked: Iterable[Tracked]) -> Iterator[np.ndarray]:
                images = swap_frames(swapper, choose(tracked), codes, experts)
                return map(caption, images) if label else images

            _rewrite(file, place, alter, experts)
            report.files += 1
            report.frames += len(shown)
            report.swapped += shown.count((True, True))
            report.other_face += shown.count((False, True))
            report.no_face += shown.count((False, False))

        if target.is_dir():
            for file in progress_bar(files, len(files), target):
                with skipping(report.skipped):
                    swap_one(file, draft / names[file])
            if not report.files:
                raise UserError(f"No file in {target} could be swapped.")
        else:
            swap_one(target, draft)
    return report


def first_face(path: str | Path, size: int, experts: Experts) -> Faces:
    return next(main_faces(path, size, experts))[:1]


def _rewrite(
    file: Path, out: Path, alter: Callable[[Iterable[Tracked]], Iterator[np.ndarray]], experts: Experts
) -> None:
    """Track the faces of one picture or video, and write what `alter` makes of its frames."""
    if not is_video(file):
        image_format(out)  # refuse a wrong name before the work
        (image,) = alter(track_file(file, experts))
        return write_image(out, image)

    video, times = Video(file), deque[tuple[Fraction, Fraction]]()  # of the frames now in the pipeline

    def images() -> Iterator[np.ndarray]:
        for frame in progress_bar(video, video.count, file):
            times.append((frame.time, frame.duration))
            yield frame.image

    altered = alter(require_face(track(images(), experts), file))
    rewrite_video(out, (Frame(image, *times.popleft()) for image in altered), video)


def _output_names(folder: Path, files: list[Path]) -> dict[Path, Path]:
    """Each file keeps its name, unless its format cannot be marked. a.heic is a.png, or else a.heic.png."""
    names = {file: file.relative_to(folder) for file in files}
    taken = {str(name).casefold() for name in names.values()}  # some disks do not tell a.png from A.PNG
    for file, name in names.items():
        if name.suffix.lower() not in WRITABLE_IMAGES | set(CONTAINERS):
            suffix = ".png"
            with suppress(BadFile):  # it is named when its turn comes
                suffix = ".mp4" if is_video(file) else suffix
            numbered = (f"{name}.{n}{suffix}" for n in itertools.count(2))
            choices = itertools.chain([str(name.with_suffix(suffix)), f"{name}{suffix}"], numbered)
            names[file] = Path(next(choice for choice in choices if choice.casefold() not in taken))
            taken.add(str(names[file]).casefold())
    return names
