"""Ask dlib's recogniser, which nothing here was trained on, whom a swap shows.

    pip install dlib-bin face_recognition_models "setuptools<80"
    python data_scripts/check_with_dlib.py SOURCE_VIDEO TARGET_VIDEO SWAPPED_VIDEO
    python data_scripts/check_with_dlib.py --model ghost [--london LONDON]

The second form swaps the 100 fixed test pairs, and each of London's test people onto five others. dlib finds the
faces itself. A swap in which it finds none is a miss, and a pair whose originals it cannot read is left out.
The ceiling is what it gives the avatars' true swaps, cut out at 128 px and blended as any swap is.
"""

import argparse
from pathlib import Path

import dlib
import face_recognition_models as models
import numpy as np
import torch

from minifs.avatars import portraits, true_swap
from minifs.data import london
from minifs.evaluation.avatars import source_scene, target_scene, unseen_pairs
from minifs.experts import Experts
from minifs.faces.find import find_faces
from minifs.geometry import Faces, crop, to_tensor, to_uint8
from minifs.media.images import read_image
from minifs.media.video import read_frames
from minifs.methods import load_swapper
from minifs.swap import swap_frames

detect = dlib.get_frontal_face_detector()
outline = dlib.shape_predictor(models.pose_predictor_five_point_model_location())
recogniser = dlib.face_recognition_model_v1(models.face_recognition_model_location())


def vector(image):
    boxes = detect(image)
    return np.array(recogniser.compute_face_descriptor(image, outline(image, boxes[0])) if boxes else [np.nan] * 128)


def report(name, source, target, swapped):
    to_source, to_target = (np.linalg.norm(swapped - side, axis=1) for side in (source, target))
    count = np.broadcast_to(np.isfinite(source + target).all(-1), len(swapped)).sum()
    print(f"{name}: {(to_source < to_target).sum()} of {count} are nearer the source;", end=" ")
    print(f"mean distance to the source {np.nanmean(to_source):.2f}, to the target {np.nanmean(to_target):.2f}")


class TrueSwapper:
    """It takes each face from the next of these pictures."""

    size = 128

    def __init__(self, pictures):
        self.pictures = iter(pictures)

    def encode(self, source):
        return next(self.pictures)

    def __call__(self, target, picture):
        images = to_tensor(crop(picture, target.matrices[0], self.size)[None])
        return images, torch.ones_like(images[:, :1])


def check(name, pictures, pairs, swappers):
    """`pairs` are places in `pictures`: the source's, and the target's."""
    experts, vectors = Experts(), np.array([vector(picture) for picture in pictures])
    landmarks = [find_faces(picture, experts)[:1] for picture in pictures]
    for model, swapper in swappers.items():
        swaps = []
        for s, t in pairs:
            code = swapper.encode(Faces.cut([pictures[s]], landmarks[s], swapper.size))
            swaps += swap_frames(swapper, [(pictures[t], dict(enumerate(landmarks[t])))], [code], experts)
        report(f"{model}, {name}", *vectors[np.array(pairs).T], np.array([vector(swap) for swap in swaps]))


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("videos", nargs="*")
parser.add_argument("--model", action="append", default=[])
parser.add_argument("--london", type=Path)
options = parser.parse_args()
if options.videos:
    source, target, swapped = (np.array([*map(vector, read_frames(path)[0])]) for path in options.videos)
    report("frames", np.nanmean(source, 0), np.nanmean(target, 0), swapped)
if swappers := {name: load_swapper(name) for name in options.model}:
    scenes = [scene for s, t in unseen_pairs() for scene in (source_scene(s), target_scene(t, 0))]
    ideal = [true_swap(target, source.person) for source, target in zip(scenes[::2], scenes[1::2], strict=True)]
    pictures, truths = (list(to_uint8(portraits(these)[0].images)) for these in (scenes, ideal))
    check("avatars", pictures, [(n, n + 1) for n in range(0, 200, 2)], swappers | {"true swap": TrueSwapper(truths)})
    if options.london:
        photos = [read_image(who / "neutral_front.jpg") for who in london.people(options.london, "test")]
        check("London", photos, [(n, (n + k) % len(photos)) for n in range(len(photos)) for k in range(1, 6)], swappers)
