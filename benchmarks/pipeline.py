"""Rendering, starting up, and swapping a video. Where there is no baseline, the ratio is to the stated goal."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

import av
import numpy as np
from timing import Row, median_ms, row

from minifs.avatars import Scene, portraits, random_scene, render, talking_clip
from minifs.demo import SOURCE, TARGET
from minifs.geometry import to_uint8
from minifs.media.images import write_image
from minifs.media.video import ENCODERS, Video, rewrite_video, write_video
from minifs.methods import load_swapper
from minifs.swap import swap_file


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


def transcode(path: Path, out: Path) -> None:
    """Decode and encode with the same settings, but never leave YUV. No network could read these frames."""
    with av.open(path) as container, av.open(out, "w") as output:
        stream = output.add_stream("libx264", 25, ENCODERS["libx264"], width=1920, height=1080)
        for frame in container.decode(video=0):
            frame.pict_type = av.video.frame.PictureType.NONE
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))


def talking_1080p(seconds: float) -> Iterator[np.ndarray]:
    frames = to_uint8(portraits(talking_clip(TARGET, seconds), 270)[0].images)
    return (np.pad(frame.repeat(4, 0).repeat(4, 1), ((0, 0), (420, 420), (0, 0)), "edge") for frame in frames)


def video(folder: Path) -> tuple[float, float, dict[str, float]]:
    write_video(folder / "clip.mp4", talking_1080p(6))
    clip, swapper, giver = Video(folder / "clip.mp4"), load_swapper("ghost"), source(folder)
    ms = median_ms(
        3,
        yuv_copy=lambda: transcode(clip.path, folder / "copy.mp4"),
        copy=lambda: rewrite_video(folder / "copy.mp4", clip, clip),
        swap=lambda: swap_file(clip.path, swapper, folder / "swap.mp4", source=giver),
    )
    return ms["copy"] / ms["swap"], 0.5, ms


WORK = {
    "Avatars at 64 px, to 150 a second": avatars,
    "minifs --help, to 1 s": help_text,
    "12 MP photo from cold, to 5 s": photo,
    "150 frames of 1080p, to recoding": video,
}


def results(only: str = "") -> Iterator[Row]:
    for name, measure in WORK.items():
        if only in name.lower():
            with tempfile.TemporaryDirectory() as folder:
                ratio, target, ms = measure(Path(folder))
            yield row(name, ratio, target, ms=ms)
