"""The capstone's starter: add a loss to LIAE, and ablate it. Replace `my_loss`, and choose `METRIC` before you run.

    python capstone.py --preset smoke    # does it run?
    python capstone.py                   # the experiment

Run it again to resume, or to add weights. Any edit to this file starts the trainings afresh.
"""

import argparse
import hashlib
from functools import cache
from pathlib import Path

import pandas as pd
from torch import Tensor

from minifs import stats, viz
from minifs.evaluation import Trial, summarise
from minifs.evaluation.measure import CONTROLS
from minifs.experts import Experts
from minifs.losses.reconstruction import eye_mouth_loss, reconstruction_loss
from minifs.methods import liae
from minifs.settings import choose
from minifs.studies import runner
from minifs.training import Batch, fit

METRIC = "gaze_error_truth_deg"  # the claim: my loss lowers this
PAIRS = [(20, 26), (36, 20), (6, 24)]  # source, target
trial_of = cache(Trial.of)  # all conditions of a pair share its test pictures


def my_loss(y: Tensor, y_hat: Tensor, mask: Tensor) -> Tensor:
    """An example: the edges in the eyes and mouth should match. Pictures (N, 3, S, S) give a loss each, (N,)."""
    error = y_hat - y
    across, down = error.diff(dim=3) * mask[:, :, :, 1:], error.diff(dim=2) * mask[:, :, 1:]
    return across.abs().mean((1, 2, 3)) + down.abs().mean((1, 2, 3))


class MyRecipe(liae.LIAERecipe):
    """Lesson 3's condition `em`, and one more term."""

    my_weight: float

    def losses(self, batch: Batch, optimiser: str) -> dict[str, Tensor]:
        y, scored, eyes_mouth = batch["images"], batch["scored"], batch["eyes_mouth"]
        y_hat, face_hat, _ = self.fast(self.network, *batch["inputs"].chunk(2))
        return {
            "reconstruction": reconstruction_loss(y * scored, y_hat * scored, batch["face"], face_hat).mean(),
            "eyes_mouth": eye_mouth_loss(y, y_hat, eyes_mouth, self.em_weight).mean(),
            "mine": self.my_weight * my_loss(y, y_hat, eyes_mouth).mean(),
        }


def measure(cell: runner.Cell, folder: Path) -> pd.DataFrame:
    """Train one pair at one weight, and score its swaps of pictures that it has not seen."""
    settings = liae.LIAESettings.restore(cell.settings["liae"])
    trial = trial_of(((settings.source_person, settings.target_person),), min(settings.each, 200), settings.size)
    if cell.condition in CONTROLS:
        swaps = trial.controls()[cell.condition]
    else:
        recipe = MyRecipe(settings, *liae.face_sets(settings, None, None, trial.experts))
        recipe.my_weight = cell.settings["weight"]
        swaps = trial.swap(liae.LIAESwapper(fit(recipe, folder)))
    rows = {"target": trial.target.images[:8], cell.condition: swaps[:8], "the truth": trial.true_swap[:8]}
    viz.save_figure(viz.show(rows), folder / "swaps.png")
    return summarise(trial.measure({cell.condition: swaps}))[["judge", "metric", "value"]]


def ablate(out: Path, preset: str, weights: list[float]) -> pd.DataFrame:
    """A row for each pair, and a column of `METRIC` for each control and weight. Weight 0 is the baseline."""
    budget = {"steps": 500, "decay_steps": 500, "each": 600} if preset == "laptop" else {}
    conditions = dict.fromkeys(CONTROLS) | {f"weight {weight:g}": weight for weight in [0.0, *weights]}
    cells = []
    for source, target in PAIRS:
        settings = choose(liae.PRESETS, preset, condition="em", source_person=source, target_person=target, **budget)
        for name, weight in conditions.items():
            given = {"liae": settings.stored(), "weight": weight}
            cells.append(runner.Cell(name, settings.seed, f"{source}>{target}", given))
    code = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
    study = runner.Study("capstone", cells, measure, preset, f"{code}-{Experts().fingerprint}")
    table = runner.run(study, out, workers=1, command=f"python capstone.py --preset {preset}")
    return stats.by_condition(table[table["metric"] == METRIC], order=list(conditions))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--preset", default="laptop", choices=liae.PRESETS)
    parser.add_argument("--weights", default=[300.0], type=float, nargs="+")
    given = parser.parse_args()
    scores = ablate(Path("runs", f"capstone-{given.preset}"), given.preset, given.weights)
    print(METRIC, scores.round(2), sep="\n")
    for name in scores.columns.drop([*CONTROLS, "weight 0"]):
        mean, low, high = stats.mean_interval(scores[name] - scores["weight 0"])
        verdict = stats.verdict(low, high, len(scores), below=0)
        print(f"{name} against weight 0: {mean:+.2f} [{low:+.2f}, {high:+.2f}], {verdict}")
