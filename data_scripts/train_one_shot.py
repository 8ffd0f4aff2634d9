"""Retrain the shipped GHOST, AmazingFT and restorer.

    python data_scripts/train_one_shot.py DATA RUNS [ghost] [amazingft] [restorer]

DATA is the output of `expert_data.py`. They learn from the teachers' people, so the judges have seen none of
them. Each stage trains into a folder of RUNS, resuming if it is there. The last is exported to minifs/assets.
"""

import sys
from importlib import import_module
from pathlib import Path

from shipped_faces import crowd

data, runs = map(Path, sys.argv[1:3])
# The discriminators and GHOST's Eq. 2 are left out: on a CPU they cost more steps than they are worth.
# The rest of these settings are where the shipped weights differ from today's `laptop` presets.
SHARED = {"adversarial": 0, "pose_hint": False, "rate": 2e-3, "final_rate": 0.05}
GHOST = SHARED | {"width": 12, "attribute": 0, "blocks": 2, "warp": 0.05, "hue": 0, "same": 0.7, "identity": 15}
AMAZINGFT = SHARED | {"correspondence": 4, "warp": 0.06, "identity": 0.3}
LATE = GHOST | {"second_stage": 0}
STAGES = {
    "ghost": [
        GHOST | {"steps": 6000, "decay_steps": 14_000, "second_stage": 10_000},
        LATE | {"steps": 2000, "rate": 1.2e-3, "warp": 0.02, "late_identity": 15, "eye_gaze": 0.8},
        LATE | {"steps": 1000, "rate": 7e-4, "warp": 0.04, "late_identity": 24, "eye_heatmaps": 0},
    ],
    "amazingft": [
        AMAZINGFT | {"steps": 4500, "identity": 0.6, "hue": 0},
        AMAZINGFT | {"steps": 1200, "rate": 1e-3, "warp": 0.04},
        AMAZINGFT | {"steps": 600, "rate": 5e-4, "warp": 0.04, "identity": 0.45, "growth_steps": 0},
    ],
    "restorer": [{"steps": 2000}, {"steps": 3000, "rate": 1.5e-3}],
}

for name in sys.argv[3:] or STAGES:
    faces, init = crowd(data, 128, 1000, 2) if name == "restorer" else crowd(data, 64, 4000, 4), ""
    for stage, settings in enumerate(STAGES[name], 1):
        settings = {"decay_steps": settings["steps"], "seed": stage - 1} | settings
        run = import_module(f"minifs.methods.{name}").train(runs / f"{name}-{stage}", faces, init=init, **settings)
        init = str(run.folder)
    run.export(name, f"python data_scripts/train_one_shot.py DATA RUNS {name}")
