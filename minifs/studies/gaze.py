"""The gaze paper's ablation: 6 people, 12 pairs, 5 conditions, each pretrained three times; `best`; controls."""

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
from minifs.evaluation.measure import CONSTANT_GAZE, CONTROLS, JUDGES, NO_SWAP, TRUE_SWAP
from minifs.files import write_file
from minifs.forensics.cues import auc, eye_turn_deg, roaming_deg
from minifs.media.tables import to_csv
from minifs.methods import liae
from minifs.papers import liae as paper
from minifs.settings import change, choose
from minifs.studies.one_shot import fingerprint, training_rows
from minifs.studies.records import keep_strip
from minifs.studies.runner import Cell, Study, refuse_fixed
from minifs.viz import save_figure
from minifs.viz.comparisons import connected_boxes

# As in the paper: three women and three men, each swapped with the other two of their sex.
PAIRS = [*permutations((20, 26, 36), 2), *permutations((0, 6, 24), 2)]
# The pairs that share a seed, and so a pretraining. Each four have two of each sex, and no source or target twice.
SEEDS = [
    [(20, 26), (26, 36), (0, 6), (6, 24)],
    [(20, 36), (36, 20), (0, 24), (24, 0)],
    [(26, 20), (36, 26), (6, 0), (24, 6)],
]
CONDITIONS = list(paper.CONDITIONS)
STARTS = {"gaze-finetune": "dfl", "best": "em"}  # the others pretrain as themselves
# These test which part of Eq. 7 has the effect. Each is `gaze-finetune` with one change, on one pair of each seed.
VARIANTS: dict[str, dict[str, Any]] = {
    "constant-theta": {"theta": "constant"},
    "radians": {"theta": "radians"},
    "literal": {"theta": "literal"},
    "through-estimator": {"through_estimator": 0.05},
}
# These test which of our five changes has the effect. Each is `best` without one, on the same three pairs.
BEST_WITHOUT: dict[str, dict[str, Any]] = {
    "no-gaze-input": {"best_gaze_input": False},
    "no-swap-gaze": {"best_swap_gaze": 0.0},
    "no-swap-identity": {"best_swap_identity": 0.0},
    "no-em-factor": {"best_em_factor": 1.0},
    "no-warp-factor": {"best_warp_factor": 1.0},
}
GRADES = ["gaze_error_teacher_deg", "gaze_error_deg", "gaze_error_truth_deg", "eye_in_head_error_deg"]


def study(preset: str, changes: dict[str, Any]) -> Study:
    """`changes` apply to every training, so that all conditions keep the same budget."""
    refuse_fixed(changes, {"condition", "init", "pretrain", "source_person", "target_person"})
    base = replace(choose(liae.PRESETS, preset, **changes), init="")
    longer = {"steps": 5 * base.steps, "decay_steps": 5 * base.decay_steps, "each": liae.PRETRAINING[preset].each}
    early = replace(choose(liae.PRETRAINING, preset, **changes | longer), init="", pretrain=True)

    def cell(name: str, pair: tuple[int, int], **chosen: Any) -> Cell:
        seed = base.seed + next(n for n, pairs in enumerate(SEEDS) if pair in pairs)
        before, needs = STARTS.get(chosen.get("condition", ""), name), []
        if name not in CONTROLS:
            needs = [Cell(before, seed, "pretraining", change(early, condition=before, seed=seed).stored())]
        settings = change(base, seed=seed, source_person=pair[0], target_person=pair[1], **chosen)
        return Cell(name, seed, "{}>{}".format(*pair), settings.stored(), needs)

    grid = [cell(name, pair) for name in CONTROLS for pair in PAIRS]
    grid += [cell(name, pair, condition=name) for name in [*CONDITIONS, "best"] for pair in PAIRS]
    for condition, variants in {"gaze-finetune": VARIANTS, "best": BEST_WITHOUT}.items():
        grid += [cell(name, pair, condition=condition, **variants[name]) for name in variants for pair in PAIRS[::4]]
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
    keep_strip(folder, images, trial.portraits.images if cell.condition == NO_SWAP else None)
    faces = trial.measure({cell.condition: images})
    logs = np.log(faces[GRADES].clip(lower=1e-3)).mean()  # the paper's §5.1 models these
    rows = [{"judge": JUDGES[grade], "metric": f"log_{grade}", "value": logs[grade]} for grade in GRADES]
    # This tests whether a detector could tell ten swaps from ten real pictures by how little their gaze varies.
    turns = (eye_turn_deg(x, trial.experts).split(10) for x in (trial.target.images, images))
    roaming = ([-float(roaming_deg(ten)) for ten in side] for side in turns)
    rows.append({"judge": "gaze-judge", "metric": "gaze_detector_auc", "value": auc(*roaming)})
    trained = [] if cell.condition in CONTROLS else [training_rows(steps=settings.steps)]
    return pd.concat([summarise(faces)[["judge", "metric", "value"]], pd.DataFrame(rows), *trained])


def models(table: pd.DataFrame, grade: str) -> dict[str, stats.MixedModel]:
    """The mixed model of the paper's conditions, over "pairs" and over "seeds", as far as there are two of each.

    Over pairs it is the paper's test, which takes the pairs as independent. But four of them share each pretraining.
    Over seeds it is fitted to the means of those four, so the luck of a pretraining counts as noise.
    """
    logs = table[(table["metric"] == f"log_{grade}") & table["condition"].isin(CONDITIONS)]
    order = [name for name in CONDITIONS if name in set(logs["condition"])]
    logs = logs[logs.groupby("pair")["condition"].transform("nunique") == len(order)]
    units = {"pairs": logs, "seeds": logs.assign(pair=logs["seed"])}
    enough = [over for over, rows in units.items() if min(rows["pair"].nunique(), len(order)) > 1]
    return {over: stats.mixed_model(units[over], order) for over in enough}


def report(table: pd.DataFrame, out: Path) -> None:
    """Write the paper's Fig. 6 for each way of grading, and the mixed model's contrasts, as far as cells are done."""
    shown = [name for name in [*CONDITIONS, "best"] if name in set(table["condition"])]
    if not shown:
        return
    contrasts = []
    figure, axes = plt.subplots(2, 2, figsize=(12, 8), layout="constrained")
    for ax, grade in zip(axes.flat, GRADES, strict=True):
        rows = table[table["metric"] == grade]
        levels = rows[rows["condition"].isin([CONSTANT_GAZE, TRUE_SWAP])].groupby("condition")["value"].mean()
        connected_boxes(rows, order=shown, controls=levels.to_dict(), label=grade, ax=ax)
        for over, model in models(table, grade).items():
            contrasts.append(model.contrasts.reset_index().assign(metric=grade, over=over))
    save_figure(figure, out / "gaze-error.png")
    if contrasts:
        write_file(out / "contrasts.csv", to_csv(pd.concat(contrasts)))
