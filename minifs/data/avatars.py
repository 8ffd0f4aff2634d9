"""Avatars as cached face sets, and who may be trained on."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from torch import Tensor
from tqdm import tqdm

from minifs import ASSETS, avatars
from minifs.avatars import Scene, random_scene, render
from minifs.data.faceset import FaceSet, cache_folder
from minifs.geometry import Faces

# No network trains on a test person, and no judge on anyone that a teacher or a swapper has seen.
# LIAE must learn its own pair, so it is tested on pictures of them that it has not seen.
TEST_PEOPLE = range(0, 10_000)
TRAIN_PEOPLE = range(100_000, 200_000)
JUDGE_PEOPLE = range(200_000, 300_000)


@cache
def renderer_fingerprint() -> str:
    """Changes whenever the renderer's code or head does, so that a stale set is never used."""
    files = [*sorted(Path(avatars.__file__).parent.glob("*.py")), ASSETS / "head.npz"]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


def rendered(
    scenes: Iterator[Scene], count: int, *args: Any, **options: Any
) -> Iterator[tuple[Faces, dict[str, Tensor]]]:
    """Render a stream of scenes in batches, for `FaceSet.write`. The rest is passed to `render`."""
    with tqdm(desc="rendering", total=count, unit="face", delay=2, mininterval=1) as bar:
        while batch := list(islice(scenes, 32)):
            faces, truth = render(batch, *args, **options)
            yield faces, vars(truth)
            bar.update(len(batch))


def avatar_set(people: Sequence[int], each: int, size: int, seed: int = 0, margin: float = 1.25) -> FaceSet:
    """`each` random pictures of each person, for aligned crops of `size` pixels. Rendered once, then cached."""
    info = {"people": list(people), "each": each, "size": size, "seed": seed, "margin": margin}
    key = hashlib.sha256(json.dumps([info, renderer_fingerprint()]).encode()).hexdigest()[:16]
    folder = cache_folder() / f"avatars-{key}"
    if folder.exists():
        return FaceSet(folder)
    scenes = (random_scene(person, number, seed) for person in people for number in range(each))
    batches = rendered(scenes, len(people) * each, round(size * margin), margin)
    return FaceSet.write(folder, batches, fingerprint=key, size=size)
