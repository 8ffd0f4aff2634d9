"""Score swapped pictures and videos, made by any tool, against their originals."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice, repeat, zip_longest
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from minifs import metrics
from minifs.evaluation import measure
from minifs.evaluation.measure import CONSTANT_GAZE, NO_SWAP, RATES, SWAP, TRUE_SWAP, Seen
from minifs.experts import Experts
from minifs.faces import find
from minifs.faces.track import Tracked, main_faces, track_file
from minifs.files import BadFile, check_input, progress_bar, user_path
from minifs.geometry import EYES, FACE_PARTS, KEYPOINTS, PUPILS, Faces, align, angle_between, crop, turn_gaze
from minifs.media.images import read_image, write_image
from minifs.media.marks import caption
from minifs.media.outputs import output_folder
from minifs.media.video import Frame, Video, is_video, read_frames, rewrite_video

SIZE = 128  # of the crops that are judged
SHUT = 0.18  # an eye whose height is under this share of its width has no gaze to read


def _like(image: np.ndarray, original: np.ndarray, path: Path) -> np.ndarray:
    """A swapped frame on its original's pixels. Encoders pad odd sizes by one, and some tools rescale."""
    (height, width), (h, w) = original.shape[:2], image.shape[:2]
    if 0 <= h - height <= 1 and 0 <= w - width <= 1:
        return np.ascontiguousarray(image[:height, :width])
    if abs(w * height / (h * width) - 1) > 0.01:
        raise BadFile(f"{path} is {w}×{h} but its original is {width}×{height}. They must show the same view.")
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if w > width else cv2.INTER_CUBIC)


def _together(
    originals: Iterable[Tracked], path: Path, others: list[Path]
) -> Iterator[tuple[list[np.ndarray], dict[int, Tensor]]]:
    """Each frame of the original with the same frame of the other files, and the original's faces."""
    readers = [read_frames(other)[0] for other in others]
    for tracked, *images in zip_longest(originals, *readers):
        for other, image in zip(others, images, strict=True):
            if (tracked is None) != (image is None):
                count = "fewer" if image is None else "more"
                raise BadFile(f"{other} has {count} frames than {path}. They must match frame for frame.")
        frame, faces = tracked
        yield [frame, *map(_like, images, repeat(frame), others)], faces


def _swapped_face(original: Path, swapped: Path, experts: Experts) -> list[dict[int, Tensor]]:
    """The original's landmarks in each frame, for the one track that the swap has changed most."""
    tracks, changes = [], defaultdict[int, list[float]](list)
    for (before, after), faces in _together(track_file(original, experts), original, [swapped]):
        tracks.append(faces)
        for number, landmarks in faces.items():
            old, new = (crop(side, align(landmarks), 32) for side in (before, after))
            changes[number].append(cv2.norm(old, new, cv2.NORM_L1))
    chosen = max(changes, key=lambda number: sum(changes[number]) / len(changes[number]) ** 0.5)  # not a glimpse
    return [{chosen: faces[chosen]} if chosen in faces else {} for faces in tracks]


def _in_step(
    original: Path, others: list[Path], experts: Experts
) -> Iterator[tuple[list[int], list[list[np.ndarray]], Tensor]]:
    """Batches of the frames that show the swapped face: their numbers, each file's images, and its landmarks."""
    tracks = _swapped_face(original, others[0], experts)
    frames = _together(zip(read_frames(original)[0], tracks, strict=True), original, others)
    shown = (
        (n, images, *faces.values())
        for n, (images, faces) in enumerate(progress_bar(frames, len(tracks), others[0]))
        if faces
    )
    while batch := list(islice(shown, 8)):
        numbers, images, landmarks = zip(*batch, strict=True)
        yield list(numbers), [list(file) for file in zip(*images, strict=True)], torch.stack(landmarks)


class Comparison:
    """One swapped file beside its original, and beside the controls that the given files allow."""

    def __init__(
        self, original: Path, swapped: Path, source: Path | None, true_swap: Path | None, experts: Experts
    ) -> None:
        for path in filter(None, (original, swapped, source, true_swap)):
            check_input(path)
        self.source = Seen.by(experts, next(main_faces(source, SIZE, experts)).images[:1]) if source else None
        self.kept: dict[str, list[Tensor]] = defaultdict(list)  # small things about each frame, by name
        tables: list[pd.DataFrame] = []
        for numbers, files, landmarks in _in_step(original, [swapped, *filter(None, [true_swap])], experts):
            tables += self._measure(numbers, files, landmarks, experts)
        if self.source:  # a list of pairs keeps thousands of these
            self.source = replace(self.source, images=torch.empty(0))
        self.faces = pd.concat(tables, ignore_index=True).assign(pair=str(swapped))
        frames, drift = self.get("frame"), self.get("drift")
        if len(frames) > 2:
            unbroken = frames[2:] - frames[:-2] == 2
            shake = pd.Series(metrics.jitter(drift)[unbroken].double().numpy(), frames[1:-1][unbroken].numpy())
            self.faces["jitter_percent"] = self.faces["frame"].map(shake).where(self.faces["condition"] == SWAP)

    def get(self, name: str) -> Tensor:
        return torch.cat(self.kept[name])

    def _measure(
        self, numbers: list[int], files: list[list[np.ndarray]], landmarks: Tensor, experts: Experts
    ) -> Iterator[pd.DataFrame]:
        # Every file is cut with the original's landmarks, so the crop itself adds no difference.
        original, swapped, *ideal = (Faces.cut(images, landmarks, SIZE) for images in files)
        conditions = {SWAP: swapped.images, NO_SWAP: original.images}
        if ideal:
            face = experts.parse(original.images)[:, FACE_PARTS].sum(1, keepdim=True) > 0.5
            conditions[TRUE_SWAP], masks = measure.blend_true_swap(ideal[0], original, face.float())
            # A tool may keep the source's colours, so for pixels it gets the same colour transfer as the true swap.
            coloured = conditions | {SWAP: measure.blend_true_swap(swapped, original, masks)[0]}
        seen = {name: Seen.by(experts, images) for name, images in conditions.items()}
        target, (x, y) = seen[NO_SWAP], original.landmarks[:, EYES].unflatten(1, (2, 6)).unbind(-1)
        shut = ((y[..., 4:] - y[..., 1:3]).mean(-1) / (x[..., 3] - x[..., 0])).mean(1) < SHUT
        (before, _), (after, found) = (find.follow(images, landmarks, experts) for images in files[:2])

        for name, one in [*seen.items(), (CONSTANT_GAZE, None)]:
            if one is None:  # the error of eyes that never turn in the head
                stare = angle_between(target.head_deg, target.gaze_deg)
                columns = {"gaze_error_deg": stare, "eye_in_head_error_deg": stare}
            else:
                columns = measure.against_target(one, target)
                columns |= measure.against_source(one, self.source, target) if self.source else {}
                if ideal:
                    columns |= measure.against_true_swap(
                        coloured[name], conditions[TRUE_SWAP], masks, original.landmarks
                    )
                self.kept[f"{name} identity"].append(one.identity)
                self.kept[f"{name} features"].append(experts.distribution_features(one.images))
                self.kept[f"{name} gaze"].append(turn_gaze(one.gaze_deg, original.matrices))
            for metric in (metric for metric in columns if metric.startswith(("gaze", "eye_"))):
                columns[metric] = columns[metric].masked_fill(shut, torch.nan)
            if name == SWAP:  # where the face is lost, there is nothing to read, and a rate has a miss
                columns = {
                    key: value.where(found, False if key in RATES else torch.nan) for key, value in columns.items()
                }
                columns["face_found"] = found
            yield measure.as_table(columns, condition=name, frame=numbers)

        eye_distance = landmarks[:, PUPILS].diff(dim=1).norm(dim=-1, keepdim=True)
        self.kept["drift"].append(
            (100 * (after - before)[:, KEYPOINTS] / eye_distance).where(found[:, None, None], torch.nan)
        )
        for name, values in {
            "frame": torch.tensor(numbers),
            "found": found,
            "shut": shut,
            "pupils": landmarks[:, PUPILS],
        }.items():
            self.kept[name].append(values)


def evaluate(
    original: str | Path,
    swapped: str | Path,
    source: str | Path | None = None,
    out: str | Path | None = None,
    experts: Experts | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Each metric's mean over the frames that show the swapped face, and the controls' under "controls".

    Gaze is not scored where the original's eyes are shut, nor anything where the swap has lost the face.
    A metric with no frame to score is None.
    `out` is a folder for a table of frames, a figure, and both files side by side with their gaze drawn on.
    """
    original, swapped, source = user_path(original), user_path(swapped), user_path(source) if source else None
    with ExitStack() as stack:
        inputs = filter(None, (original, swapped, source))
        draft = (
            stack.enter_context(output_folder(out, inputs, overwrite, ["frames.csv", "gaze.png", "gaze.mp4"]))
            if out
            else None
        )
        experts = experts or Experts()
        comparison = Comparison(original, swapped, source, None, experts)
        if not comparison.get("found").any():
            raise BadFile(f"No face was found in {swapped} where {original} has one.")
        if draft:
            _draw(comparison, original, swapped, draft)
    faces = comparison.faces
    means = faces.groupby("condition")[[name for name in measure.JUDGES if name in faces]].mean().round(4)
    own = faces[faces["condition"] == SWAP]
    return {
        **{name: None if pd.isna(value) else value for name, value in means.loc[SWAP].to_dict().items()},
        "frames": len(own),
        "frames_with_eyes_shut": int(comparison.get("shut").sum()),
        "frames_with_face_lost": int((~comparison.get("found")).sum()),
        "controls": {name: row.dropna().to_dict() for name, row in means.drop(SWAP).iterrows()},
        "experts": dict(experts.names),
    }


def _draw(comparison: Comparison, original: Path, swapped: Path, out: Path) -> None:
    from minifs.viz import gaze, save_figure

    frames = comparison.get("frame")
    table = comparison.faces[comparison.faces["condition"] == SWAP].drop(columns=["condition", "pair"])
    gazes = {"original": comparison.get(f"{NO_SWAP} gaze"), "swap": comparison.get(f"{SWAP} gaze")}
    pupils, rows = comparison.get("pupils"), {number: row for row, number in enumerate(frames.tolist())}

    def side_by_side(number: int, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        sides = [before, _like(after, before, swapped)]
        if (row := rows.get(number)) is not None:
            sides = [gaze.draw_gaze(side, pupils[row], gazes["original"][row], gaze.TRUE) for side in sides]
            sides[1] = gaze.draw_gaze(sides[1], pupils[row], gazes["swap"][row], gaze.READ)
        return caption(np.hstack(sides))

    afters = read_frames(swapped)[0]
    if is_video(original):
        video, times = Video(original), []

        def overlaid() -> Iterator[Frame]:
            for number, frame in enumerate(progress_bar(video, video.count, "gaze.mp4")):
                times.append(float(frame.time))
                yield frame._replace(image=side_by_side(number, frame.image, next(afters)))

        rewrite_video(out / "gaze.mp4", overlaid(), video)
        seconds = torch.tensor(times, dtype=torch.float64)[frames]
        table["time_s"] = seconds.numpy()
        save_figure(gaze.over_time(seconds, gazes, comparison.get("shut")), out / "gaze.png")
    else:
        write_image(out / "gaze.png", side_by_side(0, read_image(original), next(afters)))
    table.round(4).to_csv(out / "frames.csv", index=False)
