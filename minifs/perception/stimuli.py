"""Make a survey: stimuli that give nothing away, the page that shows them, and the codebook."""

import json
import secrets
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from minifs import UserError
from minifs.files import progress_bar
from minifs.geometry import Faces, face_mask
from minifs.media.images import read_image, write_image
from minifs.media.marks import caption
from minifs.media.outputs import output_folder
from minifs.media.video import Video, is_video, read_frames, write_video
from minifs.perception.design import CONSENT, DEBRIEF, QUESTIONS, REAL, STUDIES, Codebook, checked
from minifs.swap import NoSwap, swap_file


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


def write_middle(clip: str | Path, out: Path, seconds: float | None = 10) -> None:
    """The middle of a clip (§3.1), silent and at a steady rate. A shorter clip, or None, gives all of it."""
    video = Video(clip)
    starts, lengths = np.array([(frame.time, frame.duration) for frame in video], float).T
    whole = starts[-1] + lengths[-1] - starts[0]
    kept, fps = min(seconds or whole, whole), float(video.fps)
    ticks = starts[0] + (whole - kept) / 2 + (np.arange(max(round(kept * fps), 1)) + 0.25) / fps
    repeats = np.bincount(starts.searchsorted(ticks) - 1)
    write_video(out, (frame.image for n, frame in zip(repeats, video, strict=False) for _ in range(n)), video.fps)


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
    if Path(out, "codebook.toml").exists():
        raise UserError(f"{out} already holds a survey, whose answers would lose their key. Choose another folder.")
    if (seconds is not None and not seconds > 0) or (face_size is not None and not 16 <= face_size <= 2048):
        raise UserError("`seconds` must be above 0, and `face_size` from 16 to 2048. Either may be None.")
    stimuli = {
        secrets.token_hex(6) + (".mp4" if is_video(path) else ".png"): {"scene": scene, "condition": condition}
        for scene, versions in files.items()
        for condition, path in versions.items()
    }
    head = {"format": 1, "survey": secrets.token_hex(8), "study": study, "consent": consent, "debrief": debrief}
    book = checked(Codebook, "The survey cannot be made", lambda: head | {"stimuli": stimuli})
    paths = {name: Path(files[stimulus.scene][stimulus.condition]) for name, stimulus in book.stimuli.items()}
    if any(scene not in files or len(pair) != 2 for scene, pair in (references or {}).items()):
        raise UserError("`references` takes two pictures, the source and the target, for scenes that `files` has.")
    for path in paths.values():
        if has_caption(next(read_frames(path)[0])):
            raise UserError(f"{path} has a caption that gives the answer away. Swap it again with --no-label.")
    with output_folder(out, paths.values()) as draft, tempfile.TemporaryDirectory() as scratch:
        for name in progress_bar(sorted(paths), len(paths), out):  # so that the files' times say nothing either
            path, stimulus, place = paths[name], book.stimuli[name], draft / "page" / name
            if stimulus.condition == REAL and face_size:
                path = Path(swap_file(path, OwnFace(face_size), Path(scratch, name), label=False).out)
            if is_video(path):
                write_middle(path, place, seconds)
            else:
                write_image(place, read_image(path))
            for role, picture in zip(("source", "target"), (references or {}).get(stimulus.scene, ()), strict=False):
                write_image(place.with_suffix(f".{role}.png"), read_image(picture), synthetic=False)
        (draft / "page" / "index.html").write_text(_page(book, draft / "page"), encoding="utf-8")
        lines = [f"{key} = {_toml(value)}" for key, value in head.items()] + ["", "[stimuli]"]
        for name, stimulus in book.stimuli.items():
            lines += [f'"{name}" = {{ scene = {_toml(stimulus.scene)}, condition = {_toml(stimulus.condition)} }}']
        (draft / "codebook.toml").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return book


def _toml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _page(book: Codebook, folder: Path) -> str:
    """The page knows who sees which file, but no scene and no condition."""
    data = book.model_dump(include={"format", "survey", "consent", "debrief"})
    data["groups"] = [sorted(group) for group in book.groups()]
    data["questions"] = {name: QUESTIONS[name] for name in STUDIES[book.study]}
    data["referenced"] = sorted(name for name in book.stimuli if (folder / name).with_suffix(".source.png").exists())
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    return template.replace("{{survey}}", json.dumps(data).replace("<", "\\u003c"))  # no text can end the script
