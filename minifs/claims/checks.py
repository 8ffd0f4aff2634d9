"""Ways to test a claim against the recorded studies. Each gives a function, so nothing is read until it is asked."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import pandas as pd

from minifs import stats, studies
from minifs.perception import analysis
from minifs.studies.gaze import CONDITIONS

recorded = cache(studies.recorded)
TRAINED = {  # what each study's rows come from
    "gaze": "the paper's losses on a small LIAE, with our optimiser and augmentation",
    "ghost": "our small variant of GHOST, which masks and warps the target and adds a face loss",
    "pipeline": "the shipped GHOST, which is our small variant",
    "amazingft": "our small variant of AmazingFT, which adds identity, hue, face and correspondence losses",
    "forensics": "our own re-enactments, and swaps by our small variants",
}


class Finding(NamedTuple):
    measured: str
    scale: str
    verdict: str
    command: str


Check = Callable[[], Finding]


def rows_of(study: str, metric: str) -> pd.DataFrame:
    table = recorded(study)
    return table[table["metric"] == metric]


def together(study: str, parts: dict[str, stats.Interval], compared: pd.DataFrame, **bounds: float) -> Finding:
    """A claim with several parts holds if all do, and fails if any does. `compared` comes from `values`."""
    count = len(compared)
    verdicts = {stats.verdict(low, high, count, **bounds) for _, low, high in parts.values()}
    verdict = next(word for word in ("does not hold", "inconclusive", "holds") if word in verdicts)
    measured = "; ".join(f"{name}: {mean:.3g} [{low:.3g}, {high:.3g}]" for name, (mean, low, high) in parts.items())
    # A model that seldom gives the source's identity has hardly learnt to swap, and says little about the paper's.
    retrieval = rows_of(study, "identity_retrieval").groupby("condition")["value"].mean()
    retrieved = ", ".join(f"{retrieval[name]:.0%} by {name}" for name in compared if name in retrieval)
    scale = f"{TRAINED[study]}, on avatars; {count} {compared.index.name}s, 95% intervals"
    scale += retrieved and f"; sources retrieved: {retrieved}"
    return Finding(measured, scale, verdict, recorded(study)["command"].iloc[0] + " --out DIR")


def values(study: str, metric: str, conditions: Sequence[str]) -> pd.DataFrame:
    """A row for each pair or seed, and a column for each condition."""
    return stats.by_condition(rows_of(study, metric), "pair" if study == "gaze" else "seed", conditions).dropna()


def difference(study: str, metric: str, condition: str, others: Sequence[str], **bounds: float) -> Check:
    """The condition's value less each other's, pair by pair or seed by seed, lies `above` or `below` a bound."""

    def check() -> Finding:
        wide = values(study, metric, [condition, *others])
        parts = {f"{metric}, {condition} less {b}": stats.mean_interval(wide[condition] - wide[b]) for b in others}
        return together(study, parts, wide, **bounds)

    return check


def level(study: str, metric: str, conditions: Sequence[str], **bounds: float) -> Check:
    """Each condition's own value lies `above` or `below` a bound."""

    def check() -> Finding:
        wide = values(study, metric, conditions)
        return together(study, {f"{metric}, {name}": stats.mean_interval(wide[name]) for name in wide}, wide, **bounds)

    return check


def change(study: str, metric: str, condition: str, baseline: str, **bounds: float) -> Check:
    """The condition's per cent change from the baseline, seed by seed."""

    def check() -> Finding:
        wide = values(study, metric, [condition, baseline])
        interval = stats.mean_interval(100 * (wide[condition] / wide[baseline] - 1))
        return together(study, {f"% change in {metric}": interval}, wide, **bounds)

    return check


@cache
def gaze_model(grade: str) -> stats.MixedModel:
    return stats.mixed_model(rows_of("gaze", f"log_{grade}"), CONDITIONS)


def contrast(conditions: Sequence[str], baseline: str, grade: str = "gaze_error_truth_deg", **bounds: float) -> Check:
    """The gaze paper's own test: per cent changes of the error, by the mixed model."""

    def check() -> Finding:
        rows = gaze_model(grade).contrasts[["change_percent", "low_percent", "high_percent"]]
        intervals = {name: stats.Interval(*rows.loc[(name, baseline), :]) for name in conditions}
        parts = {f"% change in {grade}, {name} from {baseline}": one for name, one in intervals.items()}
        return together("gaze", parts, values("gaze", grade, [*conditions, baseline]), **bounds)

    return check


def from_counts(counts: dict[str, tuple[int, int]], tests: Sequence[tuple[str, str]], below: float) -> Check:
    """Whether the p-values that the paper's own counts give are under the stated level. It is arithmetic alone."""

    def check() -> Finding:
        p = analysis.compare(analysis.from_counts(counts, "x"), "x")["p"].droplevel("test")
        measured = "; ".join(
            f"{'all conditions' if a == b else f'{a} against {b}'}: p = {p[a, b]:.3g}" for a, b in tests
        )
        verdict = "holds" if all(p[test] < below for test in tests) else "does not hold"
        return Finding(measured, "the paper's own counts, recomputed", verdict, "minifs claims")

    return check


def untestable(reason: str, command: str = "minifs claims") -> Check:
    return lambda: Finding(f"Nothing: {reason}", "none", "not testable here", command)
