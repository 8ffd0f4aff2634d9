"""Ways to test a claim against the recorded studies. Each gives a function, so nothing is read until it is asked."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import pandas as pd

from minifs import stats, studies
from minifs.perception import analysis
from minifs.studies.gaze import CONDITIONS

recorded = cache(studies.recorded)


class Finding(NamedTuple):
    measured: str
    scale: str
    verdict: str
    command: str


Check = Callable[[], Finding]


def rows_of(study: str, metric: str) -> pd.DataFrame:
    table = recorded(study)
    return table[table["metric"] == metric]


def together(study: str, parts: dict[str, stats.Interval], count: int, unit: str, **bounds: float) -> Finding:
    """A claim with several parts holds if all do, and fails if any does."""
    verdicts = {stats.verdict(low, high, count, **bounds) for _, low, high in parts.values()}
    verdict = next(word for word in ("does not hold", "inconclusive", "holds") if word in verdicts)
    measured = "; ".join(f"{name}: {mean:.3g} [{low:.3g}, {high:.3g}]" for name, (mean, low, high) in parts.items())
    command = recorded(study)["command"].iloc[0] + " --out DIR"
    return Finding(measured, f"small networks on avatars, {count} {unit}s, 95% intervals", verdict, command)


def difference(study: str, metric: str, condition: str, others: Sequence[str], **bounds: float) -> Check:
    """The condition's value less each other's, pair by pair or seed by seed, lies `above` or `below` a bound."""

    def check() -> Finding:
        unit = "pair" if study == "gaze" else "seed"
        wide = stats.by_condition(rows_of(study, metric), unit, [condition, *others]).dropna()
        parts = {f"{metric}, {condition} less {b}": stats.mean_interval(wide[condition] - wide[b]) for b in others}
        return together(study, parts, len(wide), unit, **bounds)

    return check


def level(study: str, metric: str, conditions: Sequence[str], **bounds: float) -> Check:
    """Each condition's own value lies `above` or `below` a bound."""

    def check() -> Finding:
        wide = stats.by_condition(rows_of(study, metric), "seed", conditions)
        parts = {f"{metric}, {name}": stats.mean_interval(wide[name]) for name in conditions}
        return together(study, parts, len(wide), "seed", **bounds)

    return check


def change(study: str, metric: str, condition: str, baseline: str, **bounds: float) -> Check:
    """The condition's per cent change from the baseline, seed by seed."""

    def check() -> Finding:
        wide = stats.by_condition(rows_of(study, metric), "seed", [condition, baseline])
        interval = stats.mean_interval(100 * (wide[condition] / wide[baseline] - 1))
        return together(study, {f"% change in {metric}": interval}, len(wide), "seed", **bounds)

    return check


@cache
def gaze_model(grade: str) -> stats.MixedModel:
    return stats.mixed_model(rows_of("gaze", f"log_{grade}"), CONDITIONS)


def contrast(conditions: Sequence[str], baseline: str, grade: str = "gaze_error_truth_deg", **bounds: float) -> Check:
    """The gaze paper's own test: per cent changes of the error, by the mixed model."""

    def check() -> Finding:
        model, columns = gaze_model(grade), ["change_percent", "low_percent", "high_percent"]
        parts = {
            f"% change in {grade}, {name} from {baseline}": stats.Interval(
                *model.contrasts.loc[(name, baseline), columns]
            )
            for name in conditions
        }
        return together("gaze", parts, model.pairs, "pair", **bounds)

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
