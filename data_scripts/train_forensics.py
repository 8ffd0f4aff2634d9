"""Make the shipped emotion examples and detector again. The shipped swappers must be in place.

    python data_scripts/train_forensics.py LONDON RUNS [emotions] [detector] [cues]

They learn from training avatars and from the London people who are not kept for tests.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression

from minifs.avatars import random_scene, render
from minifs.data import london
from minifs.data.avatars import TRAIN_PEOPLE
from minifs.data.faceset import FaceSet
from minifs.evaluation.forensics import posed
from minifs.experts import Experts
from minifs.faces.cast import main_faces
from minifs.forensics import emotion, fakes, network
from minifs.forensics.clips import Clip
from minifs.forensics.cues import CUES, clip_cues
from minifs.forensics.detect import CUE_WEIGHTS
from minifs.geometry import Faces

photos, runs = map(Path, sys.argv[1:3])
experts, rng = Experts(), np.random.default_rng(0)
files = [
    file for side in ("teacher", "judge") for who in london.people(photos, side) for file in sorted(who.glob("*.jpg"))
]


def real_faces():
    size = round(fakes.SIZE * fakes.MARGIN)
    return Faces.cat([next(main_faces(file, size, experts, fakes.MARGIN)) for file in files])


def emotions():
    rows, labels = [], []
    for start in range(0, 400, 8):
        faces, truth = render(posed(TRAIN_PEOPLE[start : start + 8]), fakes.SIZE)
        rows.append(emotion.attributes(fakes.as_filmed(faces.images, rng, 0.2), experts))
        labels += truth.emotion.tolist()
    real = fakes.aligned(real_faces()).images
    for images in (real, fakes.as_filmed(real, rng, 1)):
        rows.append(emotion.attributes(images, experts))
        labels += [emotion.NAMES.index("happiness" if "smiling" in file.name else "neutral") for file in files]
    np.savez_compressed(emotion.EXAMPLES, attributes=np.concatenate(rows).astype(np.float16), emotion=np.int8(labels))


def detector():
    folder = runs / "detector-examples"
    if not folder.exists():
        real = real_faces()
        # Each photo is swapped three times over, with other sources and other cameras.
        order = torch.cat([torch.from_numpy(rng.permutation(len(real))) for _ in range(3)])
        scenes = [random_scene(person, 0, 2) for person in TRAIN_PEOPLE[:600]]
        groups = [lambda i=i: real[i] for i in order.split(6)]
        groups += [lambda n=n: fakes.pictures(scenes[n : n + 6]) for n in range(0, len(scenes), 6)]
        originals = (groups[n]() for n in rng.permutation(len(groups)))  # so real and rendered faces swap both ways
        fakes.write_examples(folder, originals, experts)
    run = network.train(runs / "detector", FaceSet(folder), batch=12, steps=2400, decay_steps=2400)
    run.export("detector", "python data_scripts/train_forensics.py LONDON RUNS detector")


def cues():
    clips = (Clip(person, take) for take, person in enumerate(TRAIN_PEOPLE[:800:25]))
    rows = [clip_cues(clip.read(how)) for n, clip in enumerate(clips) for how in ("real", fakes.ONE_SHOT[n % 4])]
    table = pd.DataFrame(rows)
    # The classes are of equal size, so a clip with the mean of every cue gets no vote.
    model = LogisticRegression(fit_intercept=False).fit((table - table.mean()) / table.std(), table.index % 2)
    weights = pd.DataFrame({"centre": table.mean(), "weight": model.coef_[0] / table.std()}, CUES)
    CUE_WEIGHTS.write_text(json.dumps(weights.round(4).to_dict("index"), indent=1) + "\n")


for name in sys.argv[3:] or ("emotions", "detector", "cues"):
    {"emotions": emotions, "detector": detector, "cues": cues}[name]()
