"""Ways to test a claim. Each gives a `Finding`, whose texts are whole sentences."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from minifs import stats
from minifs.claims import rules
from minifs.claims.results import GAZE, TRAINED, Results
from minifs.claims.rules import FAILS, HOLDS, INCONCLUSIVE, METRICS, NO_DIFFERENCE, NOT_LEARNT, NOT_TESTABLE
from minifs.perception import analysis
from minifs.studies.gaze import CONDITIONS
from minifs.studies.labels import NAMES
from minifs.studies.recipes import ABLATIONS

HIGHER, LOWER = 1, -1
IDENTITY = "identity_to_source"


class Finding(NamedTuple):
    measured: str
    scale: str
    verdict: str
    command: str
    recipe: str | None = None  # "paper" or "ours"
    steps: int | None = None  # of the baseline's training
    baseline: float | None = None  # the share of sources that it retrieves


@dataclass(frozen=True)
class Comparison:
    """The claim that the metric is `HIGHER` or `LOWER` for each of `conditions` than for each of `than`.

    A number in `than` stands for itself. Such a claim compares no trainings, so it needs no baseline.
    """

    study: str
    metric: str
    conditions: Sequence[str]
    sign: int
    than: Sequence[str | float]

    @property
    def names(self) -> list[str]:
        return [*self.conditions, *(name for name in self.than if isinstance(name, str))]

    def on_papers_recipe(self) -> "Comparison | None":
        """The same claim for the study of the paper's own recipe, if that has its conditions."""
        conditions = [
            "unet" if name == "eye-heatmaps" else name for name in self.conditions
        ]  # there it has both stages
        twin = replace(self, study=f"{self.study}-paper", conditions=conditions)
        return twin if set(twin.names) <= set(ABLATIONS.get(self.study, ())) else None

    def __call__(self, results: Results) -> Finding:
        verdict, measured = self.judge(results)
        scale, steps, score = [f"Measured on avatars, with {TRAINED[self.study]}."], None, None
        if results.baseline and isinstance(self.than[0], str):
            (passed, test), name = results.learnt(), results.baseline.condition
            verdict = {True: verdict, False: NOT_LEARNT, None: INCONCLUSIVE}[passed]
            steps, score = min(results.steps(name), default=None), results.mean("identity_retrieval", name)
            scale += [test] if steps is None else [test, f"It had {steps:,} steps."]
            score = None if math.isnan(score) else round(score, 4)
        commands = [*results.rows(self.metric, *self.names)["command"], *results.table["command"]]
        command = f"{next(iter(commands), f'minifs ablate {self.study}')} --out DIR"
        return Finding(measured, " ".join(scale), verdict, command, results.recipe, steps, score)

    def judge(self, results: Results) -> tuple[str, str]:
        if diverged := results.diverged(*self.names):
            return INCONCLUSIVE, f"A training of {' and '.join(diverged)} diverged, so there is no fair comparison."
        if not (seeds := len(results.by_seed(self.metric, self.names))):
            return INCONCLUSIVE, f"No seed has results for all of: {', '.join(self.names)}."
        if len(results.steps(*self.names)) > 1:
            return INCONCLUSIVE, "The trainings had different numbers of steps, so there is no fair comparison."
        parts = [self.part(results, name, other) for name in self.conditions for other in self.than]
        texts = [text for _, text in parts]
        texts.append(f"The margin is {METRICS[self.metric].margin:g}{NAMES[self.metric][1]}.")
        if seeds >= stats.ENOUGH:
            texts.append(f"Intervals are 95%, over {seeds} seeds.")
        else:
            each = ", each with its own pretraining" if self.study == "gaze" else ""
            texts.append(f"A verdict needs {stats.ENOUGH} seeds{each}, and this has {seeds}.")
        return rules.weakest([verdict for verdict, _ in parts]), " ".join(texts)

    def part(self, results: Results, name: str, other: str | float) -> tuple[str, str]:
        """The verdict on one condition against one other, seed by seed, and its sentence."""
        metric, (words, unit) = METRICS[self.metric], NAMES[self.metric]
        wide = results.by_seed(self.metric, self.names)
        theirs = wide[other] if isinstance(other, str) else other
        effect, margin, seeds = stats.mean_interval(wide[name] - theirs), metric.margin, len(wide)
        text = f"The {words} is {wide[name].mean():.3g}{unit} for {name}, against "
        text += f"{wide[other].mean():.3g}{unit} for {other}" if isinstance(other, str) else f"{other:g}"
        if (self.study, self.metric) == ("gaze", GAZE) and {name, other} <= set(CONDITIONS) and results.gaze_models:
            over, model = list(results.gaze_models.items())[-1]  # the paper's own model, of per cent changes
            effect = stats.Interval(
                *model.contrasts.loc[(name, other), ["change_percent", "low_percent", "high_percent"]]
            )
            margin, unit, seeds = 100 * margin / wide[other].mean(), "%", model.pairs if over == "seeds" else 1
        text += f": a difference of {effect.mean:+.3g}{unit}"
        text += f" [{effect.low:+.3g}, {effect.high:+.3g}]." if effect.low <= effect.high else "."
        verdict = rules.verdict(effect, seeds, margin)
        if self.sign == LOWER:
            verdict = {HOLDS: FAILS, FAILS: HOLDS}.get(verdict, verdict)
        if metric.idle and verdict != INCONCLUSIVE:  # swapping less would win, so the winner must swap as much
            gap = results.mean(IDENTITY, name) - results.mean(IDENTITY, str(other))
            shortfall = abs(gap) if verdict == NO_DIFFERENCE else -gap if metric.idle * effect.mean > 0 else gap
            if not shortfall <= METRICS[IDENTITY].margin:
                text += f" But {name if gap < 0 else other} is {abs(gap):.2f} less similar to the source,"
                return INCONCLUSIVE, text + " and this metric rewards swapping less."
        return verdict, text


def lower(study: str, metric: str, conditions: str | Sequence[str], *than: str | float) -> Comparison:
    return Comparison(study, metric, [conditions] if isinstance(conditions, str) else conditions, LOWER, than)


def higher(study: str, metric: str, conditions: str | Sequence[str], *than: str | float) -> Comparison:
    return replace(lower(study, metric, conditions, *than), sign=HIGHER)


def from_counts(counts: dict[str, tuple[int, int]], tests: Sequence[tuple[str, str]], below: float) -> Finding:
    """Whether the p-values that the paper's own counts give are under the stated level. It is arithmetic alone."""
    p = analysis.compare(analysis.from_counts(counts, "x"), "x")["p"].droplevel("test")
    parts = [f"p = {p[a, b]:.3g} for {'all conditions' if a == b else f'{a} against {b}'}" for a, b in tests]
    verdict = HOLDS if all(p[test] < below for test in tests) else FAILS
    scale = "This only recomputes the paper's test from its own counts."
    return Finding(f"The counts give {', '.join(parts)}.", scale, verdict, "minifs claims")


def untestable(reason: str, command: str = "minifs claims") -> Finding:
    return Finding(reason, "Nothing was measured.", NOT_TESTABLE, command)
