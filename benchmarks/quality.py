"""How soon LIAE gives a good swap of the default pair: our recipe against DeepFaceLab's, at the same size.

Each recipe trains, and is scored on unseen pictures as it goes. Its time to a goal is the steps that it needed
times its median step. The scores are kept in a folder, so an interrupted run goes on: empty it
after a change to the code. A goal that a recipe of ours never reaches has a ratio of 0.
"""

import json
from collections.abc import Iterator
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any

from plain import plain
from steps import plain_stepper, stepper
from timing import Row, median_ms, row

from minifs.evaluation import Trial
from minifs.methods import liae
from minifs.settings import change

LAPTOP, PAPER = liae.PRESETS["laptop"], liae.PRESETS["paper"]
ITS_OWN = ("optimiser", "rate", "warmup_steps", "decay_steps", "init", "rotate_deg", "scale", "shift")
DEEPFACELAB = {name: getattr(PAPER, name) for name in (*ITS_OWN, "colour", "warp")} | {"condition": "dfl", "flip": True}
OURS = [100, 200, 300, 400, 500, 600, 800, 1000, 1250, 1500, 2000, 2500, 3000]
# Each recipe's changes to `laptop`, and the steps at which it is scored. Those named plain run plain.
RECIPES: dict[str, tuple[dict[str, Any], list[int]]] = {
    "ours": ({}, OURS),
    "from_scratch": ({"init": ""}, OURS),
    "plain_deepfacelab": (DEEPFACELAB, list(range(2000, 12_001, 2000))),
}
SEEDS = range(3)  # of short runs, tuned and plain, which should end equally well
RECIPES |= {
    f"{how}_{seed}": ({"decay_steps": 500, "seed": seed}, [500]) for how in ("tuned", "plain") for seed in SEEDS
}
# The most gaze error, and the least gain over no swap. DeepFaceLab's recipe has no eye loss, so one asks no gaze.
GOALS = {"5° and 5 dB": (5, 5), "5° and 3 dB": (5, 3), "1 dB": (180, 1)}


@cache
def trial() -> Trial:
    return Trial.of([(LAPTOP.source_person, LAPTOP.target_person)], each=200)


def curve(name: str, folder: Path) -> list[dict[str, float]]:
    """The gaze error against the truth, and the gain in PSNR over no swap, at each of a recipe's marks."""
    (changes, marks), file = RECIPES[name], folder / f"{name}.json"
    scores = json.loads(file.read_text()) if file.exists() else []
    for steps in marks[len(scores) :]:
        with plain() if name.startswith("plain") else nullcontext():
            run = liae.train(folder / name, steps=steps, **changes)
        table = trial().measure({"swap": trial().swap(liae.LIAESwapper(run)), "none": trial().target.images})
        swap, none = (table[table.condition == side].mean(numeric_only=True) for side in ("swap", "none"))
        gain = swap.true_swap_psnr_db - none.true_swap_psnr_db
        scores.append({"steps": steps, "gaze_deg": round(swap.gaze_error_truth_deg, 2), "gain_db": round(gain, 2)})
        file.write_text(json.dumps(scores))
    return scores


def results(only: str, folder: Path) -> Iterator[Row]:
    if only not in "liae to a quality":
        return
    curves = {name: curve(name, folder) for name in RECIPES}
    ms = median_ms(40, ours=stepper(LAPTOP), deepfacelab=plain_stepper(change(LAPTOP, **DEEPFACELAB)))
    for goal, (gaze, gain) in GOALS.items():
        needed = {
            name: next((s["steps"] for s in scores if s["gaze_deg"] <= gaze and s["gain_db"] >= gain), None)
            for name, scores in curves.items()
        }
        # If DeepFaceLab's recipe never gets there, its whole run counts, and the ratio is a lower bound.
        theirs = (needed["plain_deepfacelab"] or curves["plain_deepfacelab"][-1]["steps"]) * ms["deepfacelab"]
        for name in ("ours", "from_scratch"):
            yield row(
                f"LIAE to a quality of {goal}, {name.replace('_', ' ')}",
                theirs / (needed[name] * ms["ours"]) if needed[name] else 0,
                10,
                lower_bound=bool(needed[name]) and not needed["plain_deepfacelab"],
                steps=needed[name],
                deepfacelab_steps=needed["plain_deepfacelab"],
                ms=ms,
            )
    tuned, untuned = (sum(curves[f"{how}_{seed}"][0]["gain_db"] for seed in SEEDS) for how in ("tuned", "plain"))
    yield row("LIAE to a quality: tuned gain over plain gain", tuned / untuned, 0.95, scores=curves)
