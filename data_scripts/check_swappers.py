"""Score swappers on unseen people, and draw sheets of their swaps to look at.

    python data_scripts/check_swappers.py OUT MODEL [MODEL ...] [--london LONDON]

A one-shot model gets the 100 fixed pairs, and LIAE 200 pictures of the shipped pair. `edges` is the strength of the
edges between brows and lips, as a share of the true swap's. OUT gets a sheet of the first 50 swaps of each model,
and one of London's test people, from the front and turned.
"""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F

from minifs import geometry
from minifs.data import london
from minifs.demo import SOURCE, TARGET
from minifs.evaluation import Trial, summarise, unseen_pairs, wide
from minifs.evaluation.measure import NO_SWAP, TRUE_SWAP
from minifs.experts import Experts
from minifs.faces.cast import main_faces
from minifs.forensics import fakes
from minifs.media.images import write_image
from minifs.methods import load_swapper
from minifs.training import strip

SHOWN = ["identity_retrieval", "gaze_error_deg", "gaze_error_truth_deg", "true_swap_psnr_db"]
FEATURES = (*range(geometry.BROWS.start, geometry.BROWS.stop), *range(geometry.LIPS.start, geometry.LIPS.stop))


def edges(images, landmarks):
    """The 99th percentile of each picture's grey gradient, within the hull of its brows and lips."""
    gradient = torch.hypot(*torch.gradient(images.mean(1, keepdim=True), dim=(2, 3)))
    inside = geometry.hull_distance(geometry.pick(landmarks, FEATURES), images.shape[-1]) < 0
    return gradient.where(inside, torch.nan).flatten(1).nanquantile(0.99, 1)


def sheet(path, *rows, across=10):
    """Bands of `across` columns, each with one picture of every row."""
    spare = -len(rows[0]) % across
    parts = [F.pad(row, (0, 0) * 3 + (0, spare), value=1).split(across) for row in rows]
    picture = torch.cat([strip(*band) for band in zip(*parts, strict=True)], 1)
    write_image(path, geometry.to_uint8(picture[None])[0])


def on_avatars(swapper, path):
    pairs, each = (unseen_pairs(), 1) if swapper.one_shot else ([(SOURCE, TARGET)], 200)
    trial = Trial.of(pairs, each, swapper.size)
    swaps, points = trial.swap(swapper), trial.target.landmarks
    faces = trial.measure({"swap": swaps, NO_SWAP: trial.target.images, TRUE_SWAP: trial.true_swap})
    print(wide(summarise(faces), SHOWN).to_string())
    print(f"edges: {(edges(swaps, points) / edges(trial.true_swap, points)).mean():.0%}")
    sheet(path, trial.target.images[:50], swaps[:50], trial.true_swap[:50])


def on_london(swapper, path, folder):
    """Each person is given the next one's face."""
    experts, people = Experts(), london.people(folder, "test")
    size, rows = round(swapper.size * fakes.MARGIN), []
    views = [
        [next(main_faces(file, size, experts, fakes.MARGIN)) for file in sorted(who.glob("neutral*.jpg"))]
        for who in people
    ]
    for n, (front, *turned) in enumerate(views):
        source, targets = views[(n + 1) % len(views)][0], geometry.Faces.cat([front, turned[n % len(turned)]])
        rows.append(torch.cat([source.images, targets.images, fakes.swapped(targets, swapper, source, experts).images]))
    sheet(path, *torch.stack(rows, 1)[[0, 1, 3, 2, 4]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--london", type=Path)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for model in options.models:
        print(model)
        swapper, name = load_swapper(model), Path(model).name
        on_avatars(swapper, options.out / f"{name}-avatars.png")
        if options.london and swapper.one_shot:
            on_london(swapper, options.out / f"{name}-london.png", options.london)
