"""The gaze paper's ablation: 6 people, 12 pairs, 5 conditions, each pretrained in its own way; `best`; controls."""

from dataclasses import asdict, replace
from functools import lru_cache
from itertools import permutations
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from torch import Tensor

from minifs import stats
from minifs.evaluation import Trial, summarise
from minifs.evaluation.measure import CONSTANT_GAZE, CONTROLS, JUDGES, TRUE_SWAP
from minifs.files import write_file
from minifs.forensics.cues import auc, eye_turn_deg, roaming_deg
from minifs.media.tables import to_csv
from minifs.methods import liae
from minifs.papers import liae as paper
from minifs.settings import change, choose
from minifs.studies.one_shot import fingerprint
from minifs.studies.records import keep_strip
from minifs.studies.runner import Cell, Study, refuse_fixed
from minifs.viz import save_figure
from minifs.viz.comparisons import connected_boxes

# As in the paper: three women and three men, each swapped with the other two of their sex.
PAIRS = [*permutations((20, 26, 36), 2), *permutations((0, 6, 24), 2)]
CONDITIONS = list(paper.CONDITIONS)
STARTS = {"gaze-finetune": "dfl", "best": "em"}  # the others pretrain as themselves
# These test which part of Eq. 7 has the effect. Each is `gaze-finetune` with one change, on every fourth pair.
VARIANTS: dict[str, dict[str, Any]] = {
    "constant-theta": {"theta": "constant"},
    "radians": {"theta": "radians"},
    "literal": {"theta": "literal"},
    "through-estimator": {"through_estimator": 0.05},
}
GRADES = ["gaze_error_teacher_deg", "gaze_error_deg", "gaze_error_truth_deg", "eye_in_head_error_deg"]


def study(preset: str, changes: dict[str, Any]) -> Study:
    """`changes` apply to every training, so that all conditions keep the same budget."""
    refuse_fixed(changes, {"condition", "init", "pretrain", "source_person", "target_person"})
    base = replace(choose(liae.PRESETS, preset, **changes), init="")
    longer = {"steps": 5 * base.steps, "decay_steps": 5 * base.decay_steps, "each": liae.PRETRAINING[preset].each}
    early = replace(choose(liae.PRETRAINING, preset, **changes | longer), init="", pretrain=True)

    def cells(name: str, pairs: list[tuple[int, int]], **chosen: Any) -> list[Cell]:
        before = STARTS.get(chosen.get("condition", ""), name)
        needs = []
        if name not in CONTROLS:
            needs = [Cell(before, base.seed, "pretraining", change(early, condition=before).stored())]
        settings = {f"{a}>{b}": change(base, source_person=a, target_person=b, **chosen) for a, b in pairs}
        return [Cell(name, base.seed, pair, one.stored(), needs) for pair, one in settings.items()]

    grid = [cell for name in CONTROLS for cell in cells(name, PAIRS)]
    grid += [cell for name in [*CONDITIONS, "best"] for cell in cells(name, PAIRS, condition=name)]
    for name, one in VARIANTS.items():
        grid += cells(name, PAIRS[::4], condition="gaze-finetune", **one)
    return Study("gaze", grid, measure, preset, fingerprint())


@lru_cache(len(PAIRS))
def unseen(source: int, target: int, count: int, size: int) -> tuple[Trial, dict[str, Tensor]]:
    trial = Trial.of([(source, target)], count, size)
    return trial, trial.controls()


def measure(cell: Cell, folder: Path, start: Path | None = None) -> pd.DataFrame:
    """Train one cell, and grade it on pictures of its target that it has not seen."""
    settings = liae.LIAESettings.restore({**cell.settings, "init": start or ""})
    if cell.condition not in CONTROLS:
        liae.train(folder, **asdict(settings))
    if settings.pretrain:
        return pd.DataFrame()
    trial, controls = unseen(settings.source_person, settings.target_person, min(settings.each, 200), settings.size)
    images = controls[cell.condition] if cell.condition in CONTROLS else trial.swap(liae.LIAESwapper(folder))
    keep_strip(folder, images)
    faces = trial.measure({cell.condition: images})
    logs = np.log(faces[GRADES].clip(lower=1e-3)).mean()  # the paper's §5.1 models these
    rows = [{"judge": JUDGES[grade], "metric": f"log_{grade}", "value": logs[grade]} for grade in GRADES]
    # This tests whether a detector could tell ten swaps from ten real pictures by how little their gaze varies.
    turns = (eye_turn_deg(x, trial.experts).split(10) for x in (trial.target.images, images))
    roaming = ([-float(roaming_deg(ten)) for ten in side] for side in turns)
    rows.append({"judge": "gaze-judge", "metric": "gaze_detector_auc", "value": auc(*roaming)})
    return pd.concat([summarise(faces)[["judge", "metric", "value"]], pd.DataFrame(rows)])


def report(table: pd.DataFrame, out: Path) -> None:
    """Write the paper's Fig. 6 for each way of grading, and the mixed model's contrasts, as far as cells are done."""
    shown = [name for name in [*CONDITIONS, "best"] if name in set(table["condition"])]
    order = [name for name in shown if name != "best"]  # the paper's model has only its own five
    if not shown:
        return
    contrasts = []
    figure, axes = plt.subplots(2, 2, figsize=(12, 8), layout="constrained")
    for ax, grade in zip(axes.flat, GRADES, strict=True):
        rows = table[table["metric"] == grade]
        levels = rows[rows["condition"].isin([CONSTANT_GAZE, TRUE_SWAP])].groupby("condition")["value"].mean()
        connected_boxes(rows, order=shown, controls=levels.to_dict(), label=grade, ax=ax)
        logs = table[table["metric"] == f"log_{grade}"]
        if order and min(stats.by_condition(logs, order=order).dropna().shape) > 1:
            contrasts.append(stats.mixed_model(logs, order).contrasts.reset_index().assign(metric=grade))
    save_figure(figure, out / "gaze-error.png")
    if contrasts:
        write_file(out / "contrasts.csv", to_csv(pd.concat(contrasts)))
