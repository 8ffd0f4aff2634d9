"""Retrain the shipped GHOST, AmazingFT and restorer.

    python data_scripts/train_one_shot.py DATA RUNS [ghost] [amazingft] [restorer]

DATA is the output of `expert_data.py`. They learn from the teachers' people, so the judges have seen none of
them. Each stage trains into a folder of RUNS, resuming if it is there. The last is exported to minifs/assets.
"""

import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import torch

from minifs.data.avatars import TRAIN_PEOPLE, avatar_set
from minifs.data.faceset import FaceSet
from minifs.geometry import zoom

data, runs = map(Path, sys.argv[1:3])
MARGIN = 1.125
# The first stage is the long one, so it leaves out the dear losses.
STAGES = {
    "ghost": [
        {"steps": 6000, "decay_steps": 14_000, "width": 12, "second_stage": 10_000, "adversarial": 0, "attribute": 0},
        {"steps": 2000, "decay_steps": 2000, "width": 12, "second_stage": 0, "adversarial": 0, "attribute": 0}
        | {"rate": 1.2e-3, "warp": 0.02, "late_identity": 15, "eye_gaze": 0.8, "seed": 1},
        {"steps": 1000, "decay_steps": 1000, "width": 12, "second_stage": 0, "adversarial": 0, "attribute": 0}
        | {"rate": 7e-4, "warp": 0.04, "late_identity": 24, "eye_heatmaps": 0, "seed": 2},
    ],
    "amazingft": [
        {"steps": 4500, "decay_steps": 4500, "identity": 0.6, "hue": 0, "correspondence": 4, "adversarial": 0},
        {
            "steps": 1200,
            "decay_steps": 1200,
            "correspondence": 4,
            "adversarial": 0,
            "rate": 1e-3,
            "warp": 0.04,
            "seed": 1,
        },
    ],
    "restorer": [{"steps": 2000, "decay_steps": 2000}],
}


def crowd(size, people, each):
    """Avatars, London's skin on avatars and London itself, as one set."""
    folder = data / f"crowd-{size}"
    if folder.exists():
        return FaceSet(folder)
    avatars = avatar_set(TRAIN_PEOPLE[:people], each, size, margin=MARGIN, restyle=True)

    def batches():
        yield from ((avatars.stored(index), {}) for index in torch.arange(len(avatars)).split(64))
        for n, name in enumerate(["skins", "photos"], 1):
            london = FaceSet(data / "teacher" / name)
            for index in torch.arange(len(london)).split(64):
                faces = london.faces(index, round(size * MARGIN), zoom(MARGIN))
                yield replace(faces, person=faces.person + n * 10**6), {}

    return FaceSet.write(folder, batches())


for name in sys.argv[3:] or STAGES:
    faces, init = crowd(128, 1000, 2) if name == "restorer" else crowd(64, 4000, 4), ""
    for stage, settings in enumerate(STAGES[name], 1):
        run = import_module(f"minifs.methods.{name}").train(runs / f"{name}-{stage}", faces, init=init, **settings)
        init = str(run.folder)
    run.export(name, f"python data_scripts/train_one_shot.py DATA RUNS {name}")
