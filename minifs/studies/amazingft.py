"""AmazingFT's Tables 3-5: without its GAN, without its transformer, and with one, two, four or six scales."""

from pathlib import Path
from typing import Any

import pandas as pd

from minifs.evaluation.attention import check_attention
from minifs.evaluation.measure import CONTROLS
from minifs.methods import amazingft
from minifs.settings import change, choose
from minifs.studies.one_shot import SEEDS, control_cells, fingerprint, grade, pairs_for, report, training_rows, unseen
from minifs.studies.runner import Cell, Study, refuse_fixed

__all__ = ["report", "study"]

CONDITIONS: dict[str, dict[str, Any]] = {
    "full": {},  # four scales
    "no-gan": {"adversarial": 0},
    "no-transformer": {"attend": False},
    "1-scale": {"scales": 1},  # the paper's "no multi-scale"
    "2-scales": {"scales": 2},
    "6-scales": {"scales": 6},
}


def study(preset: str, changes: dict[str, Any]) -> Study:
    refuse_fixed(changes, {"seed", "init", "attend", "scales"})
    base = choose(amazingft.PRESETS, preset, **changes)
    test = {"size": base.size, "test_pairs": pairs_for(preset)}
    cells = control_cells(test)
    for seed in SEEDS:
        cells += [
            Cell(name, seed, "", change(base, seed=seed, **one).stored() | test) for name, one in CONDITIONS.items()
        ]
    return Study("amazingft", cells, measure, preset, fingerprint())


def measure(cell: Cell, folder: Path) -> pd.DataFrame:
    settings = dict(cell.settings)
    trial = unseen(count := settings.pop("test_pairs"), settings["size"])
    if cell.condition in CONTROLS:
        return grade(trial, trial.controls()[cell.condition], folder)
    swapper = amazingft.AmazingFTSwapper(amazingft.train(folder, **amazingft.AmazingFTSettings.FORMERLY | settings))
    error = check_attention(swapper, count // 4)["attention"].mean()
    attention = pd.DataFrame([{"judge": "truth", "metric": "attention_error_percent", "value": error}])
    return pd.concat([grade(trial, trial.swap(swapper), folder), attention, training_rows(steps=settings["steps"])])
