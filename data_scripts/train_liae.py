"""Retrain the shipped LIAE start and the shipped pair.

    python data_scripts/train_liae.py DATA RUNS [liae-start] [liae]

DATA is the output of `expert_data.py`. The start learns from the teachers' people, so the judges have seen
none of them. Each trains into RUNS/NAME, resuming if it is there, and is exported to minifs/assets/NAME.
"""

import sys
from pathlib import Path

import torch

from minifs.data.faceset import FaceSet
from minifs.methods.liae import train

data, runs = map(Path, sys.argv[1:3])


def everyone():
    """Avatars, London's skin on avatars and London itself, as one set of small crops."""
    folder = data / "teacher" / "everyone"
    sets = [FaceSet(data / "teacher" / name) for name in ("avatars", "skins", "photos")]
    wide = torch.tensor([[1.125, 0, -0.0625], [0, 1.125, -0.0625]])
    batches = ((faces.faces(index, 72, wide), {}) for faces in sets for index in torch.arange(len(faces)).split(64))
    return FaceSet(folder) if folder.exists() else FaceSet.write(folder, batches)


for name in sys.argv[3:] or ("liae-start", "liae"):
    if name == "liae-start":
        run = train(runs / name, everyone(), pretrain=True, condition="em", batch=8, steps=8000, decay_steps=8000)
    else:
        run = train(runs / name, each=1500)
    run.export(name, f"python data_scripts/train_liae.py DATA RUNS {name}")
