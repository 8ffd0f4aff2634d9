"""Frames in, swapped frames out, for any swapper: decode, track, crop, swap, blend, mark."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
import torch
from torch import Tensor

from minifs import UserError
from minifs.devices import best_device, mixed
from minifs.experts import Experts
from minifs.faces.blend import match_colours, paste
from minifs.faces.cast import Choice, Paths, as_list, crops, dominant
from minifs.faces.layers import check_ranges, checked_layers, value_ranges
from minifs.faces.masks import feathered_mask, foreground_mask, uncovered_mask, without_background
from minifs.faces.track import Track, Tracked, ahead, batches, find_tracks, with_faces
from minifs.files import progress_bar, skip, skipping, user_path
from minifs.geometry import Faces
from minifs.media.files import SWAPS, list_media
from minifs.media.images import image_format, read_image, write_image
from minifs.media.marks import caption
from minifs.media.outputs import check_output, output_file, output_folder, output_names
from minifs.media.video import Frame, Video, is_video, rewrite_video, video_format

NO_SOURCE = "This model needs a picture of the person whose face it is to give: add --source IMAGE."


class Swapper(Protocol):
    """What every method offers. It is given faces as the caller has them, which for a file is on the CPU.

    One that sets `any_device = True` is given its targets on the best device, and saves two transfers.
    """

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
    """The swapper's faces and masks, ready to lay on the targets. One upload and one download serve the batch.

    `adaptive` fits the mask to the generated face's shape, and `occluders` leaves alone what covers the target's.
    """
    device = best_device()
    faces = target.to(device)
    output = swapper(faces if getattr(swapper, "any_device", False) else target, code)
    images, masks = checked_layers(output, faces.images)
    ranges, images, masks = value_ranges(images, masks), images.clamp(0, 1), masks.clamp(0, 1)
    rough = faces.images.lerp(images, masks)
    drawn, _ = experts.landmarks(rough)
    parts, drawn_parts = (mixed(experts.parse, x, device=device) for x in (faces.images, rough))
    masks = feathered_mask(masks, drawn, faces.landmarks, adaptive) * foreground_mask(parts, faces.landmarks)
    masks = masks * uncovered_mask(parts) if occluders else masks
    images = match_colours(without_background(images, drawn_parts, faces.landmarks), masks, faces)
    layers = torch.cat([images, masks], 1)
    parcel = torch.cat([ranges, layers.flatten()]).to(target.images.device)
    check_ranges(parcel[:4])
    layers = parcel[4:].view(layers.shape)
    return layers[:, :3], layers[:, 3:]


def swap_faces(
    swapper: Swapper, target: Faces, code: Any = None, experts: Experts | None = None, **blending: bool
) -> tuple[Tensor, Tensor]:
    """The finished swap on crops alone: images (N, 3, S, S), and the masks (N, 1, S, S) that were used."""
    images, masks = swap_layers(swapper, target, code, experts or Experts(), **blending)
    return torch.lerp(target.images, images, masks), masks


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
    matches: list[dict[str, Any]] = field(default_factory=list)  # file, person, track and match, for each `person`

    def __str__(self) -> str:
        counts = {"with no face": self.no_face, "with other faces only": self.other_face}
        notes = [f"{count} {kind}" for kind, count in counts.items() if count]
        notes += [f"files skipped: {len(self.skipped)}"] if self.skipped else []
        summary = "; ".join([f"Wrote {self.out}: {self.swapped} of {self.frames} frames swapped", *notes]) + "."
        line = "Track {track} of {file} matches {person} at {match:.2f}, where 1 is the most."
        return "\n".join([*(line.format(**match) for match in self.matches), summary])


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
    source_tracks: Sequence[int] = (),
    overwrite: bool = False,
) -> Report:
    """Swap a picture, a video or a folder of them. `out` appears only when it is whole, and is always marked.

    Choose the faces by `tracks`, as `list_faces` numbers them, or by a picture of each `person`. The default is
    whoever clearly dominates the file. `source` is one picture for all of them, or one for each, and
    `source_tracks` chooses a face in each source. `label` adds the visible caption.
    """
    target, out, experts = user_path(target), user_path(out), experts or Experts()
    sources, choice = as_list(source), Choice(experts, person, tracks)
    if len(sources) > 1 and len(sources) != len(choice):
        raise UserError(f"With {len(sources)} sources, choose as many tracks or people, in the same order.")
    if getattr(swapper, "one_shot", False) and not sources:
        raise UserError(NO_SOURCE)
    if source_tracks and len(source_tracks) != len(sources):
        raise UserError("Give one --source-track for each --source, in the same order.")
    report = Report(str(out), matches=choice.matches)
    with _drafts(target, out, [*sources, *choice.people], overwrite, report.skipped) as drafts:
        givers = [source_face(path, swapper.size, experts, n) for path, n in zip_longest(sources, source_tracks)]
        with torch.no_grad():
            codes = [swapper.encode(faces) for faces in givers] or [swapper.encode(None)]

        def alter(tracked: Iterable[Tracked]) -> Iterator[np.ndarray]:
            images = swap_frames(swapper, tracked, codes, experts)
            return map(caption, images) if label else images

        for file, draft in progress_bar(drafts.items(), len(drafts), target):
            with skipping(report.skipped) if target.is_dir() else nullcontext():
                (video_format if is_video(file) else image_format)(draft)  # refuse a wrong name before the work
                found = find_tracks(file, experts)
                roles = choice.roles(found, everyone=not target.is_dir())
                frames = _rewrite(file, draft, {found[number]: role for number, role in roles.items()}, alter)
                swapped, seen = (
                    len({*chain(*(found[n].frames for n in these))}) for these in (roles, range(len(found)))
                )
                report.files += 1
                report.frames += frames
                report.swapped += swapped
                report.other_face += seen - swapped
                report.no_face += frames - seen
        if not report.files:
            raise UserError(f"No file in {target} could be swapped.")
    return report


def source_face(path: str | Path, size: int, experts: Experts, track: int | None = None) -> Faces:
    """The first face of one track of a file, or of whoever clearly dominates it."""
    found = find_tracks(path, experts)
    if track is None:
        track = dominant(found, "Choose with --source-track NUMBER, or crop it to the one person.")
    (number,) = Choice(experts, tracks=[track]).roles(found)
    return next(crops([found[number]], size))[:1]


@contextmanager
def _drafts(
    target: Path, out: Path, inputs: list[str | Path], overwrite: bool, skipped: list[str]
) -> Iterator[dict[Path, Path]]:
    """For each file of the target, the draft to write its swap to."""
    files = list_media(target, partial(skip, skipped))
    if not target.is_dir():
        with output_file(out, [target, *inputs], overwrite) as draft:
            yield {target: draft}
        return
    names, nested = output_names(target, files), target.resolve() in out.resolve().parents
    originals = {os.path.realpath(file): [file] for file in files}  # a link may lead out of the folder
    for place in (out / name for name in names.values()):
        check_output(place, originals.get(os.path.realpath(place), []), overwrite=True)
    if nested and any(out.resolve() in file.resolve().parents for file in files):
        raise UserError(f"The output {out} holds some of the files to be swapped. Choose a new folder.")
    with output_folder(out, inputs if nested else [target, *inputs], overwrite, names.values()) as draft:
        yield {file: draft / name for file, name in names.items()}
        if nested:
            (draft / SWAPS).touch()


def _rewrite(
    file: Path, out: Path, roles: dict[Track, int], alter: Callable[[Iterable[Tracked]], Iterator[np.ndarray]]
) -> int:
    """Write what `alter` makes of a picture's or a video's frames, and count them."""

    def cast(frames: Iterable[np.ndarray]) -> Iterator[Tracked]:
        role_of = {one.number: role for one, role in roles.items()}
        for frame, faces in with_faces(frames, list(roles)):
            yield frame, {role_of[number]: points for number, points in faces.items()}

    if not is_video(file):
        write_image(out, *alter(cast([read_image(file)])))
        return 1
    video, times = Video(file), deque[tuple[Fraction, Fraction]]()  # of the frames now in the pipeline

    def images() -> Iterator[np.ndarray]:
        for frame in progress_bar(video, video.count, file):
            times.append((frame.time, frame.duration))
            yield frame.image

    return rewrite_video(out, (Frame(image, *times.popleft()) for image in alter(cast(images()))), video)
