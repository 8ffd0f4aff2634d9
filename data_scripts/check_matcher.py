"""How often `--person` finds the right face in a group of 16, and how often it takes a stranger.

    python data_scripts/check_matcher.py LONDON

Each test person's photo is looked for among 16 faces of one other view, once with them and once without.
"""

import sys
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import pandas as pd

from minifs.avatars import portraits, random_scene
from minifs.data import london
from minifs.experts import Experts
from minifs.faces.cast import by_likeness
from minifs.faces.track import tracks_of
from minifs.geometry import to_uint8
from minifs.media.images import read_image

experts, rows = Experts(), []


def trials(views):
    """`views` holds, for each view, a picture of each person."""
    faces = {view: [tracks_of([image], experts)[:1] for image in images] for view, images in views.items()}
    for photo, view in permutations(faces, 2):
        for n, person in enumerate(faces[photo]):
            group = faces[view][n:] + faces[view][:n]
            if person and group[0]:
                group = [track for found in group for track in found]
                present, absent = (
                    by_likeness([replace(t, number=k) for k, t in enumerate(group[skip : skip + 16])], person, experts)[
                        0
                    ]
                    for skip in (0, 1)
                )
                yield photo, view, {"found": 0 in present, "stranger": bool(absent) or bool(set(present) - {0})}


people = london.people(Path(sys.argv[1]), "test")
names = sorted(file.name for file in people[0].glob("*.jpg"))
for *pair, result in trials({name: [read_image(who / name) for who in people] for name in names}):
    kinds = sorted("front" if "front" in name else "three-quarter" for name in pair)
    rows.append({"views": "London, " + " and ".join(kinds), **result})
scenes = {n: [random_scene(person, n, 0) for person in range(1000, 1080)] for n in range(3)}
avatars = {n: [to_uint8(portraits([scene], 192)[0].images[0]) for scene in scenes[n]] for n in scenes}
rows += [{"views": "avatars, any pose and light", **result} for *_, result in trials(avatars)]
print(
    pd.DataFrame(rows)
    .groupby("views")
    .agg(trials=("found", "size"), found=("found", "mean"), strangers=("stranger", "sum"))
)
