"""Rendering, starting up, and swapping a video. Where there is no baseline, the ratio is to the stated goal."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from minifs.avatars import Scene, portraits, random_scene, render, talking_clip
from minifs.demo import SOURCE, TARGET
from minifs.geometry import to_uint8
from minifs.media.images import write_image
from minifs.media.video import Video, rewrite_video, write_video
from minifs.methods import load_swapper
from minifs.swap import swap_file


def median_ms(rounds: int, **calls: Callable[[], Any]) -> dict[str, float]:
    """Take the calls in turn, after one round to warm up."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(1 + rounds):
        for name, call in calls.items():
            began = time.perf_counter()
            call()
            times[name].append(1000 * (time.perf_counter() - began))
    return {name: round(statistics.median(values[1:]), 1) for name, values in times.items()}


def avatars(folder: Path) -> tuple[float, float, dict[str, float]]:
    people = count(20_000)  # each round paints new people, eight pictures of each
    ms = median_ms(
        5,
        faces_160=lambda: render(
            [random_scene(p, n) for _, p in zip(range(20), people, strict=False) for n in range(8)]
        ),
    )
    return 160_000 / ms["faces_160"] / 150, 1, ms


def command(*words: Any) -> Callable[[], Any]:
    return lambda: subprocess.run([sys.executable, "-m", "minifs", *words], check=True, capture_output=True)


def help_text(folder: Path) -> tuple[float, float, dict[str, float]]:
    ms = median_ms(5, help=command("--help"))
    return 1000 / ms["help"], 1, ms


def source(folder: Path) -> Path:
    write_image(folder / "source.jpg", to_uint8(portraits([Scene(SOURCE)], 512)[0].images[0]))
    return folder / "source.jpg"


def photo(folder: Path) -> tuple[float, float, dict[str, float]]:
    portrait = to_uint8(portraits([random_scene(TARGET, 0)], 512)[0].images[0])
    write_image(
        folder / "photo.jpg", np.pad(portrait.repeat(4, 0).repeat(4, 1), ((476, 476), (976, 976), (0, 0)), "edge")
    )
    files = "--source", source(folder), "--out", folder / "swap.jpg"
    ms = median_ms(3, swap=command("swap", folder / "photo.jpg", "--model", "ghost", *files))
    return 5000 / ms["swap"], 1, ms


def video(folder: Path) -> tuple[float, float, dict[str, float]]:
    frames = to_uint8(portraits(talking_clip(TARGET, 3), 270)[0].images)
    wide = (np.pad(frame.repeat(4, 0).repeat(4, 1), ((0, 0), (420, 420), (0, 0)), "edge") for frame in frames)
    write_video(folder / "clip.mp4", wide)
    clip, swapper, giver = Video(folder / "clip.mp4"), load_swapper("ghost"), source(folder)
    ms = median_ms(
        3,
        copy=lambda: rewrite_video(folder / "copy.mp4", clip, clip),
        swap=lambda: swap_file(clip.path, swapper, folder / "swap.mp4", source=giver),
    )
    return ms["copy"] / ms["swap"], 0.5, ms


WORK = {
    "Avatars at 64 px, to 150 a second": avatars,
    "minifs --help, to 1 s": help_text,
    "12 MP photo from cold, to 5 s": photo,
    "75 frames of 1080p, to recoding": video,
}


def results(only: str = "") -> Iterator[dict[str, Any]]:
    for name, measure in WORK.items():
        if only in name.lower():
            with tempfile.TemporaryDirectory() as folder:
                ratio, target, ms = measure(Path(folder))
            yield {"name": name, "ratio": round(ratio, 2), "target": target, "ms": ms}
