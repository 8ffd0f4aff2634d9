"""Write avatars as ordinary pictures or clips, with their labels."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from minifs import UserError
from minifs.avatars import Scene, portraits, random_scene, talking_clip
from minifs.data.avatars import TEST_PEOPLE
from minifs.files import progress_bar, user_path
from minifs.geometry import to_uint8
from minifs.media.images import write_image
from minifs.media.outputs import output_folder
from minifs.media.video import write_video

FPS = 25
LIMITS = {"people": (1, 10_000), "each": (1, 100_000), "size": (16, 2048), "seed": (0, 2**31), "video": (0.04, 3600)}


def write_avatars(
    out: str | Path,
    people: int = 4,
    each: int = 8,
    size: int = 256,
    seed: int = 0,
    video: float | None = None,
    overwrite: bool = False,
) -> Path:
    """Write `<person>/<n>.png`, or with `video` seconds `<person>.mp4`, and `labels.csv`, whose path it returns.

    Seed 0 starts with the test people 0, 1, 2 and so on. Any other seed has people of its own.
    """
    for name, value in {"people": people, "each": each, "size": size, "seed": seed, "video": video}.items():
        low, high = LIMITS[name]
        if value is not None and not low <= value <= high:
            raise UserError(f"--{name} must be from {low} to {high}, not {value}.")
    rows: list[dict[str, object]] = []

    def pictures(scenes: list[Scene], files: list[str]) -> Iterator[np.ndarray]:
        for start in range(0, len(scenes), 4):
            yield from to_uint8(portraits(scenes[start : start + 4], size)[0].images)
            bar.update(len(scenes[start : start + 4]))
        for frame, (scene, file) in enumerate(zip(scenes, files, strict=True)):
            angles = ("gaze_pitch", "gaze_yaw", "head_pitch", "head_yaw", "head_roll")
            row = {f"{name}_deg": value for name, value in zip(angles, scene.gaze_deg + scene.head_deg, strict=True)}
            which = {"file": file, "frame": frame} if video else {"file": file}
            rows.append({**which, "person": scene.person, **row, "emotion": scene.emotion})

    total = people * (round(video * FPS) if video else each)
    with (
        output_folder(out, (), overwrite, ["labels.csv"], supersede=True) as draft,
        progress_bar(None, total, out) as bar,
    ):
        for person in (1_000_000 * seed + number for number in TEST_PEOPLE[:people]):
            if video:
                scenes = talking_clip(person, video, FPS, seed)
                images = pictures(scenes, [f"{person}.mp4"] * len(scenes))
                write_video(draft / f"{person}.mp4", images, FPS, synthetic=False)
            else:
                scenes = [random_scene(person, n, seed) for n in range(each)]
                files = [f"{person}/{n}.png" for n in range(each)]
                for image, file in zip(pictures(scenes, files), files, strict=True):
                    write_image(draft / file, image, synthetic=False)
        pd.DataFrame(rows).round(3).to_csv(draft / "labels.csv", index=False)
    return user_path(out) / "labels.csv"
