"""Does memory grow with the data? Each command runs on a small input and on a large one. Linux only.

A ratio is the small input's peak to the large one's, so 1 means no growth.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from pipeline import source, talking_1080p
from timing import Row, row

from minifs.avatars import random_scene, render
from minifs.data.faceset import FaceSet
from minifs.data.footage import MARGIN
from minifs.media.video import write_video

FACES, SECONDS = (10_000, 100_000), (60, 600)
WITHIN = 1.15  # the growth that is allowed
LOOP, RATE = 2, 48_000  # the seconds that a clip repeats, and samples of sound a second


def watch(field: str, *words: Any) -> tuple[float, float]:
    """Run a command with the allocator's defaults. Gives the peak of a field of its status in MB, and its ms."""
    plain = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    command, peak, began = [sys.executable, "-m", "minifs", *map(str, words)], 0, time.perf_counter()
    with tempfile.TemporaryFile() as said, subprocess.Popen(command, env=plain, stdout=said, stderr=said) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(rf"{field}:\s*(\d+) kB", status))])
            time.sleep(0.02)
        if process.returncode:
            said.seek(0)
            raise RuntimeError(said.read().decode())
    return round(peak * 1024 / 1e6), round(1000 * (time.perf_counter() - began))


def face_set(folder: Path, count: int) -> Path:
    """The same hundred pictures over and over, as new people each time."""
    faces = render([random_scene(person, n) for person in range(10) for n in range(10)], round(64 * MARGIN), MARGIN)[0]
    return FaceSet.write(
        folder, ((replace(faces, person=faces.person + 10 * n), {}) for n in range(count // 100))
    ).folder


def long_clip(path: Path, seconds: int) -> Path:
    """One talking face in 1080p with a tone: the packets of a short clip, over and over."""
    wide = list(talking_1080p(LOOP / 2))
    write_video(short := path.with_name("short.mp4"), wide + wide[::-1], synthetic=False)  # it ends where it began
    with av.open(short) as container, av.open(path, "w") as output:
        pictures = output.add_stream_from_template(container.streams.video[0])
        sound = output.add_stream("aac", RATE, layout="mono")
        loop = [(bytes(p), p.pts * p.time_base, p.is_keyframe) for p in container.demux() if p.size]
        wave = np.sin(np.arange(LOOP * RATE, dtype=np.float32) / 16)[None] / 4
        for start in range(0, seconds, LOOP):
            for data, at, key in loop:
                packet = av.Packet(data)
                packet.stream, packet.is_keyframe, packet.time_base = pictures, key, Fraction(1, 25)
                packet.pts, packet.dts, packet.duration = int(25 * (start + at)), int(25 * (start + at)), 1
                output.mux(packet)
            tone = av.AudioFrame.from_ndarray(wave, "fltp", "mono")
            tone.rate, tone.pts = RATE, start * RATE
            output.mux(sound.encode(tone))
        output.mux(sound.encode(None))
    return path


def train(method: str, folder: Path, count: int) -> tuple[float, float]:
    """Private memory. A face set is mapped, so the system may drop its pages whenever it needs the room."""
    faces = face_set(folder / "faces", count)
    footage = ["--source", faces, "--target", faces] if method == "liae" else ["--data", faces]
    return watch("RssAnon", "train", method, *footage, "--steps", 30, "--out", folder / "run")


def swap(model: str, folder: Path, seconds: int) -> tuple[float, float]:
    """All resident memory."""
    clip = long_clip(folder / "clip.mp4", seconds)
    return watch("VmHWM", "swap", clip, "--model", model, "--source", source(folder), "--out", folder / "swap.mp4")


def results(only: str = "") -> Iterator[Row]:
    work = {
        "Memory of train liae": (train, "liae", FACES, "faces"),
        "Memory of train ghost": (train, "ghost", FACES, "faces"),
        "Memory of a 1080p swap": (swap, "ghost", SECONDS, "s"),
    }
    for name, (measure, method, sizes, unit) in work.items():
        if only in name.lower():
            mb, ms = {}, {}
            for size in sizes:
                with tempfile.TemporaryDirectory() as folder:
                    mb[f"{size} {unit}"], ms[f"{size} {unit}"] = measure(method, Path(folder), size)
            small, large = mb.values()
            yield row(name, small / large, round(1 / WITHIN, 2), mb=mb, ms=ms)
