"""How soon the `laptop` presets of GHOST and AmazingFT learn to swap, against those of minifs 0.2.0.

Each recipe trains for several budgets, with its schedule fitted to each, and is scored on the 100 test pairs. Its
time is the steps that it needs to retrieve enough sources, each at the median time of its stage on this device.
The scores are kept in a folder, so an interrupted run goes on: empty it after a change to the code.
"""

import json
from collections.abc import Iterator
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from steps import trainer
from timing import Row, median_ms, row

from minifs.evaluation import Trial, unseen_pairs
from minifs.methods import amazingft, ghost, load_swapper
from minifs.settings import change

METHODS: dict[str, Any] = {"GHOST": ghost, "AmazingFT": amazingft}
GOALS = {"GHOST": 0.75, "AmazingFT": 0.70}
BUDGETS = [500, 700, 1000, 1400, 2000, 2800]
FIRST = {"GHOST": {"0.2.0": 1400, "now": 1000}, "AmazingFT": {"0.2.0": 2800, "now": 1000}}  # the budget to try first
# What was different in 0.2.0
FORMERLY: dict[str, dict[str, Any]] = {
    "GHOST": {"blocks": 2, "critic": 16, "rate": 2e-3, "final_rate": 0.05, "pose_hint": False, "warp": 0.05, "hue": 0}
    | {"same": 0.7, "identity": 15, "late_identity": 20},
    "AmazingFT": {"pose_hint": False, "warp": 0.06, "identity": 0.3},
}


def fitted(method: str, recipe: str, steps: int) -> Any:
    settings = change(METHODS[method].PRESETS["laptop"], **FORMERLY[method] if recipe == "0.2.0" else {})
    stages = {"second_stage": settings.second_stage * steps // settings.steps} if method == "GHOST" else {}
    return change(settings, steps=steps, decay_steps=steps, **stages)


@cache
def trial() -> Trial:
    return Trial.of(unseen_pairs())


def curve(method: str, recipe: str, folder: Path) -> dict[int, dict[str, float]]:
    """The scores at some budgets, among them one that meets the goal and the next shorter one, which does not."""
    file = folder / f"{method}-{recipe}.json"
    scores = {int(steps): one for steps, one in json.loads(file.read_text()).items()} if file.exists() else {}
    place, tried = BUDGETS.index(FIRST[method][recipe]), set()
    while place in range(len(BUDGETS)) and place not in tried:
        if (steps := BUDGETS[place]) not in scores:
            settings = asdict(fitted(method, recipe, steps))
            run = METHODS[method].train(folder / f"{method}-{recipe}-{steps}", **settings)
            table = trial().measure({"swap": trial().swap(load_swapper(run.folder))})
            means = table[["identity_retrieval", "true_swap_psnr_db", "gaze_error_truth_deg"]].mean()
            scores[steps] = means.astype(float).round(2).to_dict()
            file.write_text(json.dumps(scores))
        tried.add(place)
        place += -1 if scores[steps]["identity_retrieval"] >= GOALS[method] else 1
    return scores


def steps_needed(scores: dict[int, dict[str, float]], goal: float) -> int:
    """Interpolated between the two budgets on either side of the goal. Beyond the budgets, the nearest counts."""
    budgets = sorted(scores)
    return round(np.interp(goal, np.maximum.accumulate([scores[n]["identity_retrieval"] for n in budgets]), budgets))


def results(only: str, folder: Path) -> Iterator[Row]:
    for method, goal in GOALS.items():
        if only not in (name := f"{method} at laptop, to {goal:.0%} retrieval").lower():
            continue
        curves = {recipe: curve(method, recipe, folder) for recipe in ("0.2.0", "now")}
        plans = {recipe: fitted(method, recipe, steps_needed(scores, goal)) for recipe, scores in curves.items()}
        calls, counts = {}, {}
        for recipe, settings in plans.items():
            made, late = trainer(settings), getattr(settings, "second_stage", 0)
            for stage, first, end in ("early", 0, late), ("late", late, settings.steps):
                if end > first:
                    calls[f"{recipe} {stage}"] = lambda made=made, step=end - 1: made.step(step)
                    counts[f"{recipe} {stage}"] = end - first
        ms = median_ms(15, **calls)
        seconds = {one: sum(ms[k] * counts[k] for k in ms if k.startswith(one)) / 1000 for one in plans}
        reached = {
            recipe: max(one["identity_retrieval"] for one in curves[recipe].values()) >= goal for recipe in curves
        }
        ratio = reached["now"] * seconds["0.2.0"] / seconds["now"]
        yield row(name, ratio, 2, lower_bound=not reached["0.2.0"], ms=ms, seconds=seconds, scores=curves)
