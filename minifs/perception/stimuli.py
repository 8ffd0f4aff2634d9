"""Make a survey: stimuli that give nothing away, the page that shows them, and the codebook."""

import json
import os
import re
import secrets
import tempfile
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from minifs import UserError
from minifs.files import is_vacant, progress_bar, user_path
from minifs.geometry import Faces, face_mask
from minifs.media.images import read_image, write_image
from minifs.media.marks import caption
from minifs.media.outputs import output_folder
from minifs.media.video import is_video, read_frames
from minifs.perception.alike import Format, common_format, match_bit_rates, padded, write_stimulus
from minifs.perception.design import (
    CONSENT,
    DEBRIEF,
    IDLE_SECONDS,
    MOST_STIMULI,
    QUESTIONS,
    REAL,
    STUDIES,
    Codebook,
    Stimulus,
    checked,
)
from minifs.swap import NoSwap, swap_file

ROLES = ("source", "target")
LIKE_A_CONTROL = re.compile(r"\b(reals?|control|original|genuine|authentic|untouched|unaltered)\b", re.IGNORECASE)


@dataclass
class OwnFace(NoSwap):
    """The real control of §4.4.1: each face is cut out at a swapper's size, and put back as a swap would be."""

    def __call__(self, target: Faces, code: Tensor | None) -> tuple[Tensor, Tensor]:
        return target.images, face_mask(target.landmarks, self.size)


def has_caption(image: np.ndarray) -> bool:
    """Whether the corner follows the lettering that `swap` draws there."""
    ink = caption(np.zeros_like(image))[..., 0]
    rows, columns = ink.nonzero()
    corner = np.s_[rows.min() :, : columns.max() + 1]
    # A frame of odd height has gained a row below the caption.
    greys = [np.roll(image[..., 1], shift, 0)[corner].ravel() for shift in (0, 1)]
    return any(grey.std() > 0 and np.corrcoef(grey, ink[corner].ravel())[0, 1] > 0.8 for grey in greys)


def make_survey(
    files: Mapping[str, Mapping[str, str | Path]],
    out: str | Path,
    study: str = "detection",
    *,
    face_size: int | None,
    seconds: float | None = 10,
    references: Mapping[str, Sequence[str | Path]] | None = None,
    consent: str = CONSENT,
    debrief: str = DEBRIEF,
) -> Codebook:
    """Write `page/`, for viewers, and `codebook.toml`, to keep from them.

    `files[scene][condition]` is a clip or a picture. Faces of the condition "real" are brought down to `face_size`,
    the swappers' size; None leaves them as they are.
    `references[scene]` is a picture of the source and one of the target, to show beside that scene.
    """
    out, references = user_path(out), references or {}
    _check_unused(out)
    if (seconds is not None and not seconds > 0) or (face_size is not None and not 16 <= face_size <= 2048):
        raise UserError("`seconds` must be above 0, and `face_size` from 16 to 2048. Either may be None.")
    head = {"format": 1, "survey": secrets.token_hex(8), "study": study, "consent": consent, "debrief": debrief}
    given = [({"scene": s, "condition": c}, user_path(path)) for s in files for c, path in files[s].items()]
    stimuli = {str(n): stimulus for n, (stimulus, _) in enumerate(given, 1)}
    book = checked(Codebook, "The survey cannot be made", lambda: head | {"stimuli": stimuli})
    paths = {stimulus: path for stimulus, (_, path) in zip(_versions(book), given, strict=True)}
    if len(paths) < len(given):
        raise UserError(f'A scene has two conditions named "{REAL}". Capitals make no difference to that name.')
    batches = _batches(paths, face_size, references)
    for path in paths.values():
        if has_caption(next(read_frames(path)[0])):
            raise UserError(f"{path} has a caption that gives the answer away. Swap it again with --no-label.")
    forms: dict[str, Format] = {}
    for scenes in batches:
        forms |= dict.fromkeys(scenes, common_format([p for (s, _), p in paths.items() if s in scenes], seconds))
    book = _with_copies(book, forms)

    inputs = [*paths.values(), *(picture for pair in references.values() for picture in pair)]
    with output_folder(out, inputs) as draft, tempfile.TemporaryDirectory() as folder:
        scratch, dither = Path(folder), len(book.stimuli) > len(paths)  # no two copies may have the same pixels
        for (scene, condition), path in progress_bar(paths.items(), len(paths), out):
            if condition == REAL and face_size:
                softened = scratch / ("real.mp4" if is_video(path) else "real.png")
                path = Path(swap_file(path, OwnFace(face_size), softened, label=False, tracks="all").out)
            batch = scratch / str(next(n for n, scenes in enumerate(batches) if scene in scenes))
            for name, version in zip(book.stimuli, _versions(book), strict=True):
                if version == (scene, condition):
                    write_stimulus(path, place := batch / name, forms[scene], dither)
                    for role, picture in zip(ROLES, references.get(scene, ()), strict=False):
                        write_image(place.with_suffix(f".{role}.png"), read_image(picture), synthetic=False)
        for n in range(len(batches)):
            match_bit_rates(list(scratch.glob(f"{n}/*.mp4")))
        _publish(list(scratch.glob("*/*")), draft / "page")
        (draft / "page" / "index.html").write_text(_page(book, draft / "page"), encoding="utf-8")
        lines = [f"{key} = {_toml(value)}" for key, value in head.items()] + ["", "[stimuli]"]
        for name, stimulus in book.stimuli.items():
            lines += [f'"{name}" = {{ scene = {_toml(stimulus.scene)}, condition = {_toml(stimulus.condition)} }}']
        (draft / "codebook.toml").write_text("\n".join(lines) + "\n", encoding="utf-8")
        _check_unused(out)  # another call may have finished meanwhile
    return book


def _check_unused(out: Path) -> None:
    """Any part of a survey is enough to refuse, since its codebook may have been moved out of the viewers' reach."""
    for part in "codebook.toml", "page", "answers":
        if not is_vacant(out / part):
            problem = f"{out} already holds a survey, or a {part} of its own, and answers may depend on it."
            raise UserError(f"{problem} Choose another folder.")


def _versions(book: Codebook) -> list[tuple[str, str]]:
    return [(stimulus.scene, stimulus.condition) for stimulus in book.stimuli.values()]


def _batches(
    versions: Collection[tuple[str, str]], face_size: int | None, references: Mapping[str, Sequence[str | Path]]
) -> list[list[str]]:
    """The scenes that must share a format: all, unless each is as likely as any other to be shown as real."""
    scenes = list(dict.fromkeys(scene for scene, _ in versions))
    controls = [scene for scene, condition in versions if condition == REAL]
    if any(scene not in scenes or len(pair) != 2 for scene, pair in references.items()):
        raise UserError("`references` takes two pictures, the source and the target, for scenes that `files` has.")
    if face_size and not controls and (names := [name for _, name in versions if LIKE_A_CONTROL.search(name)]):
        raise UserError(f'If {names[0]!r} is the control, name it "{REAL}". If there is none, give face_size=None.')
    if not controls or (len(controls) == len(scenes) and len(set(Counter(s for s, _ in versions).values())) == 1):
        return [[scene] for scene in scenes]
    if references and (bare := [scene for scene in scenes if scene not in references]):
        raise UserError(f"Only some scenes have references, which could give the control away. Add them for {bare[0]}.")
    return [scenes]


def _with_copies(book: Codebook, forms: Mapping[str, Format]) -> Codebook:
    """The codebook with random names. A version has a file for each group that sees it, so no file is in two lists."""
    uses = Counter(name for group in book.groups() for name in group)
    stimuli: dict[str, Stimulus] = {}
    if uses.total() > MOST_STIMULI:
        problem = f"A file of each scene for each group makes {uses.total():,}, and the limit is {MOST_STIMULI:,}."
        raise UserError(f"{problem} Use fewer scenes, or give them the same number of conditions.")
    for name, stimulus in book.stimuli.items():
        suffix = ".mp4" if forms[stimulus.scene].fps else ".png"
        stimuli |= {secrets.token_hex(6) + suffix: stimulus for _ in range(uses[name])}
    return book.model_copy(update={"stimuli": stimuli})


def _publish(files: list[Path], page: Path) -> None:
    """Copy the files in the order of their random names, with one time, and one size for each kind in a batch."""
    sizes, now = Counter[tuple[object, ...]](), time.time()
    for file in files:
        sizes[file.parent, *file.suffixes] = max(sizes[file.parent, *file.suffixes], file.stat().st_size)
    page.mkdir()
    for file in sorted(files, key=lambda file: file.name):
        (page / file.name).write_bytes(padded(file, sizes[file.parent, *file.suffixes]))
        os.utime(page / file.name, (now, now))


def _toml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _page(book: Codebook, folder: Path) -> str:
    """The page lists each group's files, but no scene and no condition."""
    data = book.model_dump(include={"format", "survey", "consent", "debrief"})
    data["idle_seconds"] = IDLE_SECONDS
    data["groups"] = [sorted(group) for group in book.groups()]
    data["questions"] = {name: QUESTIONS[name] for name in STUDIES[book.study]}
    data["referenced"] = sorted(name for name in book.stimuli if (folder / name).with_suffix(".source.png").exists())
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    return template.replace("{{survey}}", json.dumps(data).replace("<", "\\u003c"))  # no text can end the script
