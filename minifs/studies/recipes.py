"""Each one-shot paper's own recipe at a preset's sizes, and a ladder from it to ours.

METHOD-paper    the paper's recipe and the ablations that test its claims, with three seeds
METHOD-ladder   the paper's recipe, and then our changes added one at a time, with one seed
"""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from minifs.checkpoints import Diverged, saved_step
from minifs.methods.amazingft import PRESETS as AMAZINGFT
from minifs.methods.ghost import PRESETS as GHOST
from minifs.settings import Settings, change, choose
from minifs.studies import amazingft, ghost
from minifs.studies.one_shot import SEEDS, control_cells, fingerprint, pairs_for, report, training_rows
from minifs.studies.runner import Cell, Study, refuse_fixed

__all__ = ["report", "study"]

PRESETS: dict[str, Any] = {"ghost": GHOST, "amazingft": AMAZINGFT}
# The paper's recipe takes these from the preset, and nothing else.
SIZES = {"size", "width", "widest", "critic", "grid", "tokens", "people", "each", "seed", *Settings.FREE}
STAGES = {"ghost": "second_stage", "amazingft": "growth_steps"}  # these keep their share of the steps
# Each is a whole training with one change. The first is the recipe as published.
ABLATIONS = {
    "ghost": {name: ghost.FIRST_STAGE[name] for name in ("unet", "linknet", "resnet", "1-block", "3-blocks")}
    | {"no-eye-loss": {"eye_heatmaps": 0.0}},
    "amazingft": {name: amazingft.CONDITIONS[name] for name in ("full", "no-gan", "no-transformer", "1-scale")},
}
# The ladder's first rungs, each with the settings that change together. Any other setting gets a rung of its own.
RUNGS = {
    "optimiser": ["optimiser", "rate"],
    "schedule": ["batch", "warmup_steps", "decay_steps", "final_rate", *STAGES.values()],
    **{name: [name] for name in ("same", "face", "veil", "warp", "crop_jitter", "correspondence", "identity", "hue")},
    "discriminator": ["adversarial", "average_scales", "real_targets"],
    "loss-weights": ["attribute", "reconstruction", "late_identity"],
    "eye-losses": list(ghost.NO_EYES),
}


def ends(method: str, preset: str, changes: dict[str, Any]) -> tuple[Any, Any]:
    """The paper's settings and ours, at the same sizes and steps."""
    presets, stage = PRESETS[method], STAGES[method]
    ours = replace(choose(presets, preset, **changes), init="")
    paper_stage, our_stage = (getattr(s, stage) * ours.steps // s.steps for s in (presets["paper"], presets[preset]))
    sizes = {name: value for name, value in asdict(ours).items() if name in SIZES}
    paper = change(presets["paper"], **sizes, **{stage: paper_stage})
    return paper, change(ours, **{stage: changes.get(stage, our_stage)})


def ladder(paper: Settings, ours: Settings) -> dict[str, Settings]:
    """Each rung's settings by its name, such as "3-veil". It keeps the changes of the rungs before it."""
    rungs, goal = {"0-paper": paper}, asdict(ours)
    for name, together in [*RUNGS.items(), *((name, [name]) for name in goal)]:
        last = next(reversed(rungs.values()))
        if (rung := change(last, **{key: goal[key] for key in together if key in goal})) != last:
            rungs[f"{len(rungs)}-{name}"] = rung
    return rungs


def study(preset: str, changes: dict[str, Any], name: str) -> Study:
    method, kind = name.split("-")
    paper, ours = ends(method, preset, changes)
    if kind == "ladder":
        refuse_fixed(changes, {"init", "teacher"})
        seeds, trainings = [ours.seed], list(ladder(paper, ours).items())
    else:  # `decay_steps` is let through so that one command suits every study. Neither paper's rate has that decay.
        refuse_fixed(changes, {"seed", *asdict(paper).keys() - SIZES - {"decay_steps"}})
        seeds, ablations = list(SEEDS), ABLATIONS[method].items()
        trainings = [(condition, change(paper, seed=seed, **one)) for seed in seeds for condition, one in ablations]
    test = {"size": ours.size, "test_pairs": pairs_for(preset)}
    cells = [Cell(condition, settings.seed, "", settings.stored() | test) for condition, settings in trainings]
    return Study(name, control_cells(test, seeds) + cells, partial(measure, method), preset, fingerprint())


def measure(method: str, cell: Cell, folder: Path) -> pd.DataFrame:
    """A training that diverges is a result: it gets the row `diverged`, and its last good checkpoint is graded."""
    train_and_grade = ghost.measure if method == "ghost" else amazingft.measure
    try:
        return train_and_grade(cell, folder)
    except Diverged:
        if not (step := saved_step(folder, method)):
            return training_rows(steps=0, diverged=1)
    graded = train_and_grade(replace(cell, settings={**cell.settings, "steps": step}), folder)
    return pd.concat([graded, training_rows(diverged=1)])
