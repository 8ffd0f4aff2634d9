"""A study's table as evidence: what was trained, for how long, and whether its baseline learnt the task."""

import re
from collections.abc import Sequence
from functools import cached_property

import pandas as pd

from minifs import stats
from minifs.claims.rules import BASELINES, FIXED_EYES_SHARE
from minifs.evaluation.measure import CONSTANT_GAZE
from minifs.studies import gaze

GAZE = "gaze_error_truth_deg"
TRAINED = {  # what each study's rows come from
    "gaze": "the paper's losses on our small LIAE, with our optimiser and augmentation",
    "ghost": "our small variant of GHOST, which adds a face loss and hides all but the target's eyes and mouth",
    "ghost-paper": "GHOST's own recipe, at a reduced size",
    "pipeline": "the shipped GHOST, which is our small variant; a seed picks the test people, and not the model",
    "amazingft": "our small variant of AmazingFT, which adds identity, hue, face and correspondence losses",
    "amazingft-paper": "AmazingFT's own recipe, at a reduced size",
    "forensics": "our own re-enactments, and swaps by our small variants; a seed picks the clips",
}


class Results:
    def __init__(self, study: str, table: pd.DataFrame) -> None:
        self.study, self.table = study, table
        self.recipe = "paper" if study.endswith("-paper") else "ours"
        self.baseline = BASELINES.get(study.removesuffix("-paper"))

    def rows(self, metric: str, *conditions: str) -> pd.DataFrame:
        return self.table[(self.table["metric"] == metric) & self.table["condition"].isin(conditions)]

    def mean(self, metric: str, condition: str) -> float:
        return float(self.rows(metric, condition)["value"].mean())

    def by_seed(self, metric: str, conditions: Sequence[str]) -> pd.DataFrame:
        """A column for each condition, and a row for each seed: the mean of its cells that all conditions have."""
        cells = self.rows(metric, *conditions).pivot_table("value", ["seed", "pair"], "condition")
        return cells.reindex(columns=list(conditions)).dropna().groupby("seed").mean()

    def steps(self, *conditions: str) -> set[int]:
        """The lengths of these trainings. A table from before the row `steps` may have them in its commands."""
        cells, counted = self.table[self.table["condition"].isin(conditions)], self.rows("steps", *conditions)
        commands = " ".join(cells.loc[~cells["cell"].isin(counted["cell"]), "command"].unique())
        return {int(steps) for steps in [*counted["value"], *re.findall(r"--set steps=(\d+)", commands)]}

    def diverged(self, *conditions: str) -> list[str]:
        return list(self.rows("diverged", *conditions)["condition"].unique())

    def learnt(self) -> tuple[bool | None, str]:
        """Whether the baseline passes its test, or None if it has not been run; and a sentence that says why."""
        if not self.baseline:
            return True, ""
        name, least = self.baseline
        if self.diverged(name):
            return False, f"The baseline, {name}, diverged."
        if pd.isna(retrieval := self.mean("identity_retrieval", name)):
            return None, f"The baseline, {name}, has not been run."
        passed = round(retrieval, 9) >= least
        text = f"The baseline, {name}, retrieves {retrieval:.1%} of sources, and needs {least:.0%}."
        if self.study == "gaze":
            share = self.mean("eye_in_head_error_deg", name) / self.mean("eye_in_head_error_deg", CONSTANT_GAZE)
            passed &= share <= FIXED_EYES_SHARE
            text += f" It has {share:.1%} of the error of eyes that never move, and may have {FIXED_EYES_SHARE:.0%}."
        return passed, text

    @cached_property
    def gaze_models(self) -> dict[str, stats.MixedModel]:
        return gaze.models(self.table, GAZE)
