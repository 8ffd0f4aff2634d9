"""Avatars as cached face sets, and who may be trained on."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from minifs.data.cache import cache_folder
from minifs.data.faceset import FaceSet
from minifs.files import progress_bar
from minifs.geometry import Faces

if TYPE_CHECKING:  # the renderer is slow to import, and a swap of footage never needs it
    from minifs.avatars import Scene

# No network trains on a test person, and no judge on anyone that a teacher or a swapper has seen.
# LIAE must learn its own pair, so it is tested on pictures of them that it has not seen.
TEST_PEOPLE = range(0, 10_000)
TRAIN_PEOPLE = range(100_000, 200_000)
JUDGE_PEOPLE = range(200_000, 300_000)

# The version of the renderer's pictures. Cached sets, runs and studies record it, so it changes only if they do.
RENDERER_VERSION = "41a99af572f975e6"
WORTH_A_PROCESS = 500  # faces, which take about as long to render as a process takes to start


def rendered(
    scenes: Iterator[Scene], count: int, *args: Any, **options: Any
) -> Iterator[tuple[Faces, dict[str, Tensor]]]:
    """Render a stream of scenes in batches, for `FaceSet.write`. The rest is passed to `render`."""
    from joblib import Parallel, delayed, parallel_config

    from minifs.avatars import render

    # A process for each of torch's threads, as the renderer's small operations gain little from threads.
    workers = max(min(torch.get_num_threads(), count // WORTH_A_PROCESS), 1) if "texture" not in options else 1
    jobs = (delayed(render)(batch, *args, **options) for batch in iter(lambda: list(islice(scenes, 32)), []))
    with parallel_config("loky", inner_max_num_threads=1), progress_bar(None, count, "rendering", unit="face") as bar:
        for faces, truth in Parallel(workers, return_as="generator", max_nbytes=None, batch_size=1)(jobs):
            yield faces, vars(truth)
            bar.update(len(faces))


def restyled(scene: Scene, people: Sequence[int]) -> Scene:
    """The scene with the hair and glasses of one of `people`, so that they say nothing of who it is."""
    return replace(scene, style=people[scene.place % len(people)])


def avatar_set(
    people: Sequence[int], each: int, size: int, seed: int = 0, margin: float = 1.25, restyle: bool = False
) -> FaceSet:
    """`each` random pictures of each person, for aligned crops of `size` pixels. Rendered once, then cached."""
    from minifs.avatars import random_scene

    info = {"people": list(people), "each": each, "size": size, "seed": seed, "margin": margin, "restyle": restyle}
    key = hashlib.sha256(json.dumps([info, RENDERER_VERSION]).encode()).hexdigest()[:16]
    folder = cache_folder() / f"avatars-{key}"
    if folder.exists():
        return FaceSet(folder)
    scenes = (random_scene(person, number, seed) for person in people for number in range(each))
    scenes = (restyled(scene, people) if restyle else scene for scene in scenes)
    batches = rendered(scenes, len(people) * each, round(size * margin), margin)
    return FaceSet.write(folder, batches, fingerprint=key, size=size)
