"""Retrain the shipped GHOST, AmazingFT and restorer. The first two need a GPU, or days of a CPU.

    python data_scripts/train_one_shot.py DATA RUNS [ghost] [amazingft] [restorer]

DATA is the output of `expert_data.py`. Each trains into RUNS/NAME, resuming if it is there, and is exported to
minifs/assets/NAME.
"""

import sys
from importlib import import_module
from pathlib import Path

from shipped_faces import crowd

data, runs = map(Path, sys.argv[1:3])
# Changes to the `laptop` presets
# fmt: off
SETTINGS = {
    "ghost": {"steps": 2},
    "amazingft": {"steps": 2},
    "restorer": {"steps": 6000, "size": 256, "kept": 128, "patch": 128, "blocks": 3},
}
# fmt: on

for name in sys.argv[3:] or SETTINGS:
    faces = crowd(data, 256, 1000, 2) if name == "restorer" else crowd(data)
    settings = {"decay_steps": SETTINGS[name]["steps"]} | SETTINGS[name]
    run = import_module(f"minifs.methods.{name}").train(runs / name, faces, **settings)
    run.export(name, f"python data_scripts/train_one_shot.py DATA RUNS {name}")
