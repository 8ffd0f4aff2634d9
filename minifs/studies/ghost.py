"""GHOST's ablations of training: its encoders, blocks, reconstruction loss, distillation and eye losses."""

from pathlib import Path
from typing import Any

import pandas as pd

from minifs.evaluation.measure import CONTROLS
from minifs.methods import ghost
from minifs.settings import change, choose
from minifs.studies.one_shot import SEEDS, control_cells, fingerprint, grade, pairs_for, report, training_rows, unseen
from minifs.studies.runner import Cell, Study, refuse_fixed

__all__ = ["report", "study"]

NO_EYES = dict.fromkeys(["eye_heatmaps", "eye_gaze", "eye_pixels", "eye_critic"], 0.0)
# Each is the first stage, from nothing, with one change.
FIRST_STAGE: dict[str, dict[str, Any]] = {
    "unet": {},
    "linknet": {"encoder": "linknet"},
    "resnet": {"encoder": "resnet"},
    "1-block": {"blocks": 1},
    "3-blocks": {"blocks": 3},
    "1-block-distilled": {"blocks": 1, "teacher": "unet"},  # of its own seed
    "eq-1": {"same_picture": True},
}
# Each is a second stage of half as many steps, that goes on from `unet`.
SECOND_STAGE: dict[str, dict[str, Any]] = {
    "no-eye-loss": {},
    "eye-heatmaps": {"eye_heatmaps": 1200.0},
    "eye-gaze": {"eye_gaze": 0.5},
    "eye-pixels": {"eye_pixels": 600.0},
    "eye-critic": {"eye_critic": 1.0, "adversarial": 1},
}


def study(preset: str, changes: dict[str, Any]) -> Study:
    refuse_fixed(changes, {"seed", "init", "teacher", "second_stage", "encoder", "blocks", *NO_EYES})
    base = change(choose(ghost.PRESETS, preset, **changes), init="", blocks=2, **NO_EYES)
    test = {"size": base.size, "test_pairs": pairs_for(preset)}
    cells, late = control_cells(test), max(base.steps // 2, 1)
    for seed in SEEDS:
        first: dict[str, Cell] = {}
        for name, chosen in FIRST_STAGE.items():
            settings = change(base, seed=seed, second_stage=base.steps, **chosen).stored() | test
            first[name] = Cell(name, seed, "", settings, [first["unet"]] if "teacher" in chosen else [])
        cells += first.values()
        for name, chosen in SECOND_STAGE.items():
            stage = change(base, seed=seed, second_stage=0, steps=late, decay_steps=base.decay_steps // 2, **chosen)
            cells.append(Cell(name, seed, "", stage.stored() | test, [first["unet"]]))
    return Study("ghost", cells, measure, preset, fingerprint())


def measure(cell: Cell, folder: Path, earlier: Path | None = None) -> pd.DataFrame:
    settings = dict(cell.settings)
    trial = unseen(settings.pop("test_pairs"), settings["size"])
    if cell.condition in CONTROLS:
        return grade(trial, trial.controls()[cell.condition], folder)
    if earlier:
        settings["teacher" if settings["teacher"] else "init"] = str(earlier)
    run = ghost.train(folder, **ghost.GHOSTSettings.FORMERLY | settings)
    return pd.concat([grade(trial, trial.swap(ghost.GHOSTSwapper(run)), folder), training_rows(steps=run.step)])
