"""Retrain the shipped experts.

    python data_scripts/train_experts.py DATA RUNS [NAME ...]

DATA is the output of `expert_data.py`. Each expert trains into RUNS/NAME, resuming if it is there, and is then
exported to minifs/assets/experts/NAME. Two such commands with OMP_NUM_THREADS=1 beat one on two threads.
"""

import sys
from pathlib import Path

from minifs.experts.builtin import FOLDER
from minifs.methods.experts import train

data, runs = map(Path, sys.argv[1:3])
IDENTITY = {"batch": 64, "crowd": 0.6, "skins": 0.07, "photos": 0.04}
IDENTITY_JUDGE = {"batch": 64, "crowd": 0.62, "skins": 0.04, "photos": 0.04}
PLANS = {
    "scout": {"steps": 2500, "batch": 128, "rate": 5e-3, "photos": 0.3},
    "landmarks": {"steps": 9000, "batch": 32, "photos": 0.25},
    "parser": {"steps": 4000, "batch": 24, "rate": 2e-3, "skins": 0.1, "init": runs / "landmarks"},
    "gaze": {"steps": 16000, "crowd": 0.9, "skins": 0.04, "photos": 0.06, "weight_decay": 0.1},
    "gaze-judge-start": {"steps": 12000, "crowd": 0.88, "skins": 0.06, "photos": 0.06},
    "gaze-judge": {"steps": 9000, "crowd": 0.91, "skins": 0.03, "photos": 0.06, "rate": 2e-3, "weight_decay": 0.15},
    "identity-start": IDENTITY | {"steps": 7000},
    "identity": IDENTITY | {"steps": 3000, "rate": 1.5e-3, "darker": True},
    "identity-judge-start": IDENTITY_JUDGE | {"steps": 8000},
    "identity-judge": IDENTITY_JUDGE | {"steps": 3200, "rate": 1.5e-3, "darker": True},
    "features": {"steps": 2500, "crowd": 0.5, "photos": 0.1},
    "face-judge": {"steps": 4000, "crowd": 0.7, "skins": 0.08, "photos": 0.06},
}

for name in sys.argv[3:] or PLANS:
    plan, expert = PLANS[name], name.removesuffix("-start")
    if f"{name}-start" in PLANS:  # a second stage
        plan |= {"seed": 1, "init": runs / f"{name}-start"}
    run = train(expert, runs / name, data, warmup_steps=150, decay_steps=plan["steps"], final_rate=0.01, **plan)
    if name == expert:
        run.export(name, f"python data_scripts/train_experts.py DATA RUNS {name}", FOLDER)
