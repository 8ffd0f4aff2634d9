"""Measure the shipped emotion classifier and detector on people whom they have not seen, through files.

    python data_scripts/check_detector.py DATA      # the folder of real test data: see docs/data.md

Every picture, swapped or not, is saved as a JPEG without a caption, and a clip's first 25 frames as H.264.
The file is then given to `detect`.
"""

import sys
import tempfile
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from minifs.avatars import portraits
from minifs.data import london
from minifs.evaluation.avatars import target_scene, unseen_pairs
from minifs.evaluation.forensics import confusion
from minifs.experts import Experts
from minifs.faces.cast import main_faces
from minifs.files import BadFile
from minifs.forensics import emotion
from minifs.forensics.detect import ENOUGH_FRAMES, VERDICTS, detect
from minifs.forensics.fakes import swapper_for
from minifs.forensics.treatments import TREATMENTS
from minifs.geometry import to_uint8
from minifs.media.files import list_media
from minifs.media.images import read_image, write_image
from minifs.media.video import read_frames, spread_frames, write_video
from minifs.swap import swap_file

data, experts = Path(sys.argv[1]), Experts()
photos = [file for who in london.people(data / "london", "test") for file in sorted(who.glob("*.jpg"))]

counts = confusion().to_numpy()
print(f"Emotions of avatars: {counts.trace()} of {counts.sum()} right")
read = emotion.emotions(torch.cat([next(main_faces(file, 128, experts)).images for file in photos]), experts)
names, smiling = np.array(emotion.NAMES)[read], np.array(["smiling" in file.name for file in photos])
print(f"London, smiling or not: {((names == 'happiness') == smiling).sum()} of {len(photos)} right;", end=" ")
print(f"by name, among seven: {(names == np.where(smiling, 'happiness', 'neutral')).sum()}")


def report(name, files):
    verdicts, highest = Counter(), -np.inf
    for file in files:
        with suppress(BadFile):  # it shows no face
            result = detect(file, experts=experts)
            verdicts[result["verdict"]] += 1
            highest = max(highest, result["log_odds"]["image"])
    answers = ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in VERDICTS)
    print(f"{name}: {answers}; the network's log-odds reach {highest:.1f}", flush=True)


def saved(pictures):
    for picture in pictures:
        write_image(folder / "picture.jpg", picture, synthetic=False)
        yield folder / "picture.jpg"


def filmed(files, treat):
    for file in files:
        write_video(folder / "clip.mp4", map(treat, islice(read_frames(file)[0], ENOUGH_FRAMES)), synthetic=False)
        yield folder / "clip.mp4"


def swaps(name, targets, suffix=".png"):
    swapper, out = swapper_for(name, experts), folder / f"swap{suffix}"
    for n, file in enumerate(targets):
        source = fronts[(n // 2 + 1 + n % 2) % len(fronts)] if swapper.one_shot else None
        swap_file(file, swapper, out, source=source, label=False, experts=experts)
        yield out


fronts = [file for file in photos if file.name == "neutral_front.jpg"]
views = {"front": photos[::3], "three-quarter": [photos[3 * n + 1 + n // 2 % 2] for n in range(len(photos) // 3)]}
talkers = [list_media(data / "grid" / name)[0] for name in ("talker_a", "talker_b")]
clips = {"GRID": talkers + list_media(data / "grid" / "others"), "Intel": list_media(data / "intel")}
stills = {"London": [read_image(file) for file in photos[::5]]}  # every person, and every view
stills |= {name: [x for file in clips[name] for x in spread_frames(file, 12 // len(clips[name]))] for name in clips}

with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    for name in "ghost", "restored", "amazingft", "liae", "warp":
        for view, targets in views.items():
            report(f"London, {view}, swapped by {name}", saved(map(read_image, swaps(name, targets))))
    report("GRID clips, swapped by ghost", swaps("ghost", filmed(clips["GRID"], np.asarray), ".mp4"))
    report("Untouched avatars", saved(to_uint8(portraits([target_scene(t, 0) for _, t in unseen_pairs()])[0].images)))
    report("Untouched London", saved(map(read_image, photos)))
    for name, pictures in stills.items():
        report(f"{name} stills, treated", saved(treat(x) for treat in TREATMENTS.values() for x in pictures))
    for name, files in clips.items():
        report(f"{name} clips, untouched", filmed(files, np.asarray))
        treatments = (TREATMENTS[how] for how in ("enlarged", "bilateral filter", "JPEG 10"))
        report(f"{name} clips, treated", (file for treat in treatments for file in filmed(files, treat)))
