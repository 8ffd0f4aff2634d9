"""The papers' statistics, from a table of ratings: a row for each viewer and stimulus."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.proportion import power_proportions_2indep, proportion_confint

from minifs import UserError
from minifs.perception.design import ADJECTIVES, ATTRIBUTES, OPINIONS, REAL
from minifs.stats import holm, mean_interval

SCALES = [*ADJECTIVES, "uncanniness"]
# The gaze paper's results as (count, out of), worked back from the percentages of its §5.2.1 and Table 2.
PAPER_JUDGED_FAKE = {REAL: (42, 208), "dfl": (147, 208), "em": (139, 208), "gaze": (147, 208)}
PAPER_EYES = {REAL: (15, 40), "dfl": (104, 146), "em": (91, 135), "gaze": (90, 143)}


def scored(ratings: pd.DataFrame) -> pd.DataFrame:
    """Add the three measures. A slider at exactly 50 is a tie, and has no judgement."""
    judged = (ratings["fake"] > 50).astype(float).where(ratings["fake"].notna() & (ratings["fake"] != 50))
    uncanniness = ratings[list(ADJECTIVES)].mean(axis=1, skipna=False)
    return ratings.assign(uncanniness=uncanniness, judged_fake=judged, eyes_if_fake=ratings["eyes"].where(judged == 1))


def from_counts(counts: Mapping[str, tuple[int, int]], measure: str) -> pd.DataFrame:
    """Published counts as rows of 1 and 0. Nobody knows who gave which, so there is no `viewer`."""
    rows = [(condition, float(n < hits)) for condition, (hits, total) in counts.items() for n in range(total)]
    return pd.DataFrame(rows, columns=["condition", measure])


def _conditions(table: pd.DataFrame) -> pd.api.typing.DataFrameGroupBy:
    return table.groupby("condition", observed=True, sort=table["condition"].dtype == "category")


def _viewers(table: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Each viewer's mean (rows) in each condition (columns)."""
    return table.groupby(["viewer", "condition"], observed=True)[measure].mean().unstack()


def wilcoxon(a: pd.Series, b: pd.Series) -> float:
    """The signed-rank test's p, over viewers who have both values."""
    differences = (a - b).dropna().round(9)  # so that equal differences tie, whatever the order of summing
    return float(stats.wilcoxon(differences).pvalue) if differences.any() else math.nan


def shares(table: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Fig. 7: the per cent of ones in each condition, with the paper's 95% Wald interval."""
    counts = _conditions(table.dropna(subset=measure))[measure].agg(count="sum", of="size").astype(int)
    low, high = proportion_confint(counts["count"], counts["of"], method="normal")
    return counts.assign(percent=100 * counts["count"] / counts["of"], low=100 * low, high=100 * high)


def compare(table: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Kruskal–Wallis over all conditions, then Mann–Whitney for each pair, as in the gaze paper's §5.2.

    Both count every rating as independent, though each viewer gives several. `p_viewers` does not: it is Wilcoxon's
    test of the viewers' own means. `p_holm` is `p`, adjusted for the number of pairs.
    """
    table = table.dropna(subset=measure)
    samples = {name: rows[measure] for name, rows in _conditions(table)}
    if len(samples) < 2 or table[measure].nunique() < 2:
        return pd.DataFrame()
    means = _viewers(table, measure) if "viewer" in table else None
    rows = [("Kruskal-Wallis", "all", "all", *stats.kruskal(*samples.values()), math.nan)]
    for a, b in combinations(samples, 2):
        paired = math.nan if means is None else wilcoxon(means[b], means[a])
        same = pd.concat([samples[a], samples[b]]).nunique() < 2
        u, p = (len(samples[a]) * len(samples[b]) / 2, 1.0) if same else stats.mannwhitneyu(samples[b], samples[a])
        rows.append(("Mann-Whitney", b, a, u, p, paired))
    tests = pd.DataFrame(rows, columns=["test", "condition", "baseline", "statistic", "p", "p_viewers"])
    return tests.assign(p_holm=[math.nan, *holm(tests["p"][1:])]).set_index(["test", "condition", "baseline"])


def real_and_swap(table: pd.DataFrame, scale: str = "uncanniness") -> pd.DataFrame:
    """Fig. 2: each viewer's mean over the real stimuli, and over all swaps. A viewer needs both."""
    pooled = table.assign(condition=np.where(table["condition"] == REAL, REAL, "swap"))
    return _viewers(pooled, scale).reindex(columns=[REAL, "swap"]).dropna()


def table1(table: pd.DataFrame) -> pd.DataFrame:
    """Real against swapped on each scale: mean and SD over viewers, their difference's interval, and Wilcoxon's p."""
    rows = {}
    for scale in SCALES:
        if len(means := real_and_swap(table, scale)):
            real, swap = means[REAL], means["swap"]
            summary = real.mean(), real.std(), swap.mean(), swap.std()
            rows[scale] = len(means), *summary, *mean_interval(swap - real), wilcoxon(swap, real)
    columns = ["viewers", "real_mean", "real_sd", "swap_mean", "swap_sd", "difference", "low", "high", "p"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("scale")


def table2(table: pd.DataFrame) -> pd.DataFrame:
    """How often each attribute was ticked, in per cent: when judged real, when judged fake, and in all, with ties."""
    judged = table["judged_fake"]
    parts = {"judged_real": table[judged == 0], "judged_fake": table[judged == 1], "total": table}
    means = {name: _conditions(rows)[list(ATTRIBUTES)].mean().unstack() for name, rows in parts.items()}
    result = 100 * pd.DataFrame(means, means["total"].index)
    return result.dropna(how="all").rename_axis(["attribute", "condition"])


def table3(table: pd.DataFrame) -> pd.DataFrame:
    """Each scale in each condition: mean and SD over ratings."""
    long = table.melt("condition", SCALES, "scale").dropna().astype({"scale": pd.CategoricalDtype(SCALES)})
    return long.groupby(["scale", "condition"], observed=True)["value"].agg(ratings="size", mean="mean", sd="std")


def opinions(table: pd.DataFrame) -> pd.DataFrame:
    """AmazingFT's Table 2: each method's mean opinion score on each scale, with a 95% interval over viewers."""
    rows = [
        (condition, scale, means.count(), *mean_interval(means.dropna()))
        for scale in OPINIONS
        for condition, means in _viewers(table.dropna(subset=scale), scale).items()
    ]
    result = pd.DataFrame(rows, columns=["condition", "scale", "viewers", "mean", "low", "high"])
    return result.set_index(["condition", "scale"])


def power(a: float, b: float, ratings: float, alpha: float = 0.05) -> float:
    """The chance that a two-sided test tells the shares a and b apart, from so many independent ratings of each.

    On ones and zeros, Mann–Whitney is the test of two proportions, so the normal approximation serves.
    """
    if not (0 < a < 1 and 0 < b < 1 and 0 < alpha < 1 and ratings > 0):
        raise UserError("Shares and alpha lie between 0 and 1, such as 0.71, and there must be some ratings.")
    return float(power_proportions_2indep(a - b, b, ratings, alpha=alpha).power)


def viewers_needed(a: float, b: float, each: float, target: float = 0.8, alpha: float = 0.05) -> int:
    """The fewest viewers for that `power`, if `each` of a viewer's ratings of a condition count."""
    counts = range(1, 10**9)
    found = bisect_left(counts, target, key=lambda viewers: power(a, b, viewers * each, alpha))
    if found == len(counts) or not 0 < target < 1:
        raise UserError(f"No number of viewers tells {a} from {b} with a power of {target}.")
    return counts[found]
