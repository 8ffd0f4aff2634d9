"""Score swapped pictures and videos, made by any tool, against their originals."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from minifs import metrics
from minifs.evaluation import measure
from minifs.evaluation.measure import CONSTANT_GAZE, NO_SWAP, RATES, SWAP, TRUE_SWAP, Seen, TrueSwap
from minifs.evaluation.takes import in_step, match_size, require_same_take
from minifs.experts import Experts
from minifs.faces import find
from minifs.faces.cast import main_faces
from minifs.faces.track import track_file
from minifs.files import BadFile, check_input, progress_bar, user_path
from minifs.geometry import EYES, FACE_PARTS, KEYPOINTS, PUPILS, Faces, align, angle_between, crop, turn_gaze
from minifs.media.images import read_image, write_image
from minifs.media.marks import caption
from minifs.media.outputs import output_folder
from minifs.media.video import Frame, Video, is_video, read_frames, rewrite_video

SIZE = 128  # of the crops that are judged
SHUT = 0.18  # an eye counts as shut, with no gaze to measure, if its height is under this share of its width
CONDITIONS = [SWAP, NO_SWAP, TRUE_SWAP]  # those that have pictures, in the order that `Readings` keeps


class Readings(NamedTuple):
    """What is kept of the N frames that show the swapped face, under each of C conditions. It holds no pictures."""

    number: Tensor  # (N,) of the frame
    found: Tensor  # (N,) whether the swap still shows a face
    shut: Tensor  # (N,) whether the original's eyes are shut
    pupils: Tensor  # (N, 2, 2) the original's, in its pixels
    drift: Tensor  # (N, 5, 2) from the original's keypoints to the swap's, in per cent of the eye distance
    gaze_deg: Tensor  # (N, C, 2) in the frame
    identity: Tensor  # (N, C, D) embeddings
    features: Tensor  # (N, C, F) for FID and KID


class Comparison(NamedTuple):
    """One swapped file beside its original, and beside the controls that the given files allow."""

    faces: pd.DataFrame  # a row for each frame and condition, and a column for each metric
    readings: Readings
    source_identity: Tensor | None


def compare(
    original: Path, swapped: Path, source: Path | None = None, true_swap: Path | None = None, *, experts: Experts
) -> Comparison:
    """Measure the swapped face in each frame that the files share. Files of different takes are refused."""
    for path in filter(None, (original, swapped, source, true_swap)):
        check_input(path)
    others = [swapped, *filter(None, [true_swap])]
    for other in others:
        require_same_take(original, other, experts)
    giver = Seen.by(experts, next(main_faces(source, SIZE, experts)).images[:1]) if source else None
    track = _swapped_face(original, swapped, experts)
    frames = progress_bar(in_step(original, *others), max(track) + 1, swapped)
    shown = ((n, track[n], *images) for n, images in enumerate(frames) if n in track)
    tables, parts = [], []
    while batch := list(islice(shown, 8)):
        numbers, landmarks, *files = map(list, zip(*batch, strict=True))
        table, part = _measure(numbers, torch.stack(landmarks), files, giver, experts)
        tables.append(table)
        parts.append(part)
    faces, readings = pd.concat(tables, ignore_index=True), Readings(*map(torch.cat, zip(*parts, strict=True)))
    if len(number := readings.number) > 2:
        unbroken = number[2:] - number[:-2] == 2
        jitter = pd.Series(metrics.jitter(readings.drift)[unbroken].double().numpy(), number[1:-1][unbroken].numpy())
        faces["jitter_percent"] = faces["frame"].map(jitter).where(faces["condition"] == SWAP)
    return Comparison(faces, readings, giver.identity if giver else None)


def _swapped_face(original: Path, swapped: Path, experts: Experts) -> dict[int, Tensor]:
    """The original's landmarks by frame number, for the one track that the swap has changed most."""
    tracks, change = defaultdict[int, dict[int, Tensor]](dict), defaultdict[int, float](float)
    both = zip(track_file(original, experts), read_frames(swapped)[0], strict=False)
    for n, ((before, faces), image) in enumerate(both):
        after = match_size(image, before, swapped)
        for number, landmarks in faces.items():
            old, new = (crop(side, align(landmarks), 32) for side in (before, after))
            tracks[number][n] = landmarks
            change[number] += cv2.norm(old, new, cv2.NORM_L1)
    if not tracks:
        raise BadFile(f"No face was found in {original} before {swapped} ends.")
    # Dividing by the root of its length, and not by its length, keeps a very short track from winning.
    return tracks[max(tracks, key=lambda number: change[number] / len(tracks[number]) ** 0.5)]


def _measure(
    numbers: list[int], landmarks: Tensor, files: list[list[np.ndarray]], source: Seen | None, experts: Experts
) -> tuple[pd.DataFrame, Readings]:
    """One batch of frames from the original, the swap and perhaps the true swap."""
    # Every file is cut with the original's landmarks, so the crop itself adds no difference.
    original, swapped, *answer = (Faces.cut(images, landmarks, SIZE) for images in files)
    seen = {SWAP: Seen.by(experts, swapped.images), NO_SWAP: Seen.by(experts, original.images)}
    pixels = {}
    if answer:
        face = experts.parse(original.images)[:, FACE_PARTS].sum(1, keepdim=True) > 0.5
        ideal = TrueSwap.blend(answer[0], original, face.float())
        seen[TRUE_SWAP] = Seen.by(experts, ideal.images)
        # A tool may keep the source's colours, so for pixels it gets the same colour transfer as the true swap.
        coloured = TrueSwap.blend(swapped, original, ideal.masks).images
        pixels = {name: ideal.compare(coloured if name == SWAP else one.images) for name, one in seen.items()}
    target = seen[NO_SWAP]
    scores = {name: measure.compare_readings(one, target, source) | pixels.get(name, {}) for name, one in seen.items()}
    stare = angle_between(target.head_deg, target.gaze_deg)  # the error of eyes that never turn in the head
    scores[CONSTANT_GAZE] = {"gaze_error_deg": stare, "eye_in_head_error_deg": stare}

    # A frame in which the swap has lost the face has no measurements, and counts as a failure in each success rate.
    (before, _), (after, found) = (find.follow(images, landmarks, experts) for images in files[:2])
    scores[SWAP] = {name: x.where(found, False if name in RATES else torch.nan) for name, x in scores[SWAP].items()}
    scores[SWAP]["face_found"] = found
    table = pd.concat([measure.as_table(columns, condition=name, frame=numbers) for name, columns in scores.items()])
    x, y = original.landmarks[:, EYES].unflatten(1, (2, 6)).unbind(-1)
    shut = ((y[..., 4:] - y[..., 1:3]).mean(-1) / (x[..., 3] - x[..., 0])).mean(1) < SHUT
    table.loc[shut.repeat(len(scores)).numpy(), table.columns.str.startswith(("gaze", "eye_"))] = np.nan

    pupils = landmarks[:, PUPILS]
    drift = 100 * (after - before)[:, KEYPOINTS] / pupils.diff(dim=1).norm(dim=-1, keepdim=True)
    return table, Readings(
        torch.tensor(numbers),
        found,
        shut,
        pupils,
        drift.where(found[:, None, None], torch.nan),
        torch.stack([turn_gaze(one.gaze_deg, original.matrices) for one in seen.values()], 1),
        torch.stack([one.identity for one in seen.values()], 1),
        torch.stack([experts.distribution_features(one.images) for one in seen.values()], 1),
    )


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
    inputs, names = filter(None, (original, swapped, source)), ["frames.csv", "gaze.png", "gaze.mp4"]
    with output_folder(out, inputs, overwrite, names) if out else nullcontext() as draft:
        experts = experts or Experts()
        faces, readings, _ = compare(original, swapped, source, experts=experts)
        own = faces[faces["condition"] == SWAP].drop(columns="condition")
        if not readings.found.any():
            raise BadFile(f"No face was found in {swapped} where {original} has one.")
        if draft:
            _draw(own, readings, original, swapped, draft)
    means = faces.groupby("condition")[[name for name in measure.JUDGES if name in faces]].mean().round(4)
    return {
        **{name: None if pd.isna(value) else value for name, value in means.loc[SWAP].to_dict().items()},
        "frames": len(own),
        "frames_with_eyes_shut": int(readings.shut.sum()),
        "frames_with_face_lost": int((~readings.found).sum()),
        "controls": {name: row.dropna().to_dict() for name, row in means.drop(SWAP).iterrows()},
        "experts": dict(experts.names),
    }


def _draw(table: pd.DataFrame, readings: Readings, original: Path, swapped: Path, out: Path) -> None:
    from minifs.viz import gaze, save_figure

    gazes = {"original": readings.gaze_deg[:, 1], "swap": readings.gaze_deg[:, 0]}
    pupils, rows = readings.pupils, {number: row for row, number in enumerate(readings.number.tolist())}

    def side_by_side(number: int, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        sides = [before, match_size(after, before, swapped)]
        if (row := rows.get(number)) is not None:
            sides = [gaze.draw_gaze(side, pupils[row], gazes["original"][row], gaze.TRUE) for side in sides]
            sides[1] = gaze.draw_gaze(sides[1], pupils[row], gazes["swap"][row], gaze.READ)
        return caption(np.hstack(sides))

    afters = read_frames(swapped)[0]
    if is_video(original):
        video, times = Video(original), []

        def overlaid() -> Iterator[Frame]:
            both = zip(progress_bar(video, video.count, "gaze.mp4"), afters, strict=False)
            for number, (frame, after) in enumerate(both):
                times.append(float(frame.time))
                yield frame._replace(image=side_by_side(number, frame.image, after))

        rewrite_video(out / "gaze.mp4", overlaid(), video)
        seconds = torch.tensor(times, dtype=torch.float64)[readings.number]
        table["time_s"] = seconds.numpy()
        save_figure(gaze.over_time(seconds, gazes, readings.shut), out / "gaze.png")
    else:
        write_image(out / "gaze.png", side_by_side(0, read_image(original), next(afters)))
    table.round(4).to_csv(out / "frames.csv", index=False)
