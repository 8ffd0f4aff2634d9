"""Measure the shipped emotion classifier and detector on people whom they have not seen, through files.

    python data_scripts/check_detector.py DATA      # the folder of real test data: see docs/data.md

Every picture, swapped or not, is saved as a JPEG without a caption, and then given to `detect`.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from minifs.avatars import portraits
from minifs.data import london
from minifs.evaluation.avatars import target_scene, unseen_pairs
from minifs.evaluation.forensics import confusion
from minifs.experts import Experts
from minifs.faces.track import main_faces
from minifs.files import BadFile
from minifs.forensics import emotion
from minifs.forensics.detect import detect
from minifs.forensics.fakes import swapper_for
from minifs.geometry import to_uint8
from minifs.media.files import list_media
from minifs.media.images import read_image, write_image
from minifs.media.video import spread_frames
from minifs.swap import swap_file

data, experts = Path(sys.argv[1]), Experts()
photos = [file for who in london.people(data / "london", "test") for file in sorted(who.glob("*.jpg"))]

counts = confusion().to_numpy()
print(f"Emotions of avatars: {counts.trace()} of {counts.sum()} right")
read = emotion.emotions(torch.cat([next(main_faces(file, 128, experts)).images for file in photos]), experts)
names, smiling = np.array(emotion.NAMES)[read], np.array(["smiling" in file.name for file in photos])
print(f"London, smiling or not: {((names == 'happiness') == smiling).sum()} of {len(photos)} right;", end=" ")
print(f"by name, among seven: {(names == np.where(smiling, 'happiness', 'neutral')).sum()}")


def report(name, pictures):
    scores = []
    for picture in pictures:
        write_image(folder / "picture.jpg", picture, synthetic=False)
        try:
            scores.append(detect(folder / "picture.jpg", experts=experts)["score"])
        except BadFile:  # it shows no face
            continue
    print(f"{name}: {np.greater(scores, 0.5).sum()} of {len(scores)} over 0.5", flush=True)


def swaps(name):
    swapper, fronts = swapper_for(name, experts), [file for file in photos if file.name == "neutral_front.jpg"]
    for n, file in enumerate(photos[::3]):
        source = fronts[(n // 2 + 1 + n % 2) % len(fronts)] if swapper.one_shot else None
        swap_file(file, swapper, folder / "swap.png", source=source, label=False, experts=experts)
        yield read_image(folder / "swap.png")


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    report("Untouched avatars", to_uint8(portraits([target_scene(t, 0) for _, t in unseen_pairs()])[0].images))
    report("Untouched London", map(read_image, photos))
    for name, each in ("grid", 5), ("intel", 25):
        report(f"Untouched {name}", (frame for file in list_media(data / name) for frame in spread_frames(file, each)))
    for name in "ghost", "restored", "amazingft", "warp", "liae":
        report(f"London, swapped by {name}", swaps(name))
