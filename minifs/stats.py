"""Intervals, verdicts and the gaze paper's mixed-effects model, from arrays and tables.

A table here is a study's results, cut down to one judge and one metric: it has the columns `condition`,
`pair` or `seed`, and `value`. Conditions keep the order in which they first appear.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from minifs import UserError
from minifs.settings import check_name

ENOUGH = 3  # the fewest pairs or seeds that can settle a claim


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def mean_interval(values: ArrayLike, level: float = 0.95) -> Interval:
    """The mean and its Student t interval. The bounds are NaN for one value, or if any is not finite."""
    sample = np.asarray(values, float).ravel()
    reach = t_quantile(level, len(sample) - 1)
    mean = float(sample.mean()) if len(sample) else math.nan
    if len(sample) < 2 or not math.isfinite(mean):
        return Interval(mean, math.nan, math.nan)
    half = reach * float(sample.std(ddof=1)) / math.sqrt(len(sample))
    return Interval(mean, mean - half, mean + half)


def rate_interval(hits: ArrayLike, level: float = 0.95) -> Interval:
    """The share of true values and its Wilson interval, which keeps a width at 0% and at 100%."""
    from scipy.stats import binomtest

    check_level(level)
    sample = np.asarray(hits, float).ravel()
    if not np.isin(sample, (0, 1)).all():
        raise UserError("A rate needs one value for each trial: true or false, 1 or 0.")
    if len(sample) == 0:
        return Interval(math.nan, math.nan, math.nan)
    low, high = binomtest(int(sample.sum()), len(sample)).proportion_ci(level, "wilson")
    return Interval(float(sample.mean()), float(low), float(high))


def t_quantile(level: float, df: int) -> float:
    """How many standard errors an interval reaches on each side."""
    from scipy.stats import t

    check_level(level)
    return float(t.ppf((1 + level) / 2, df))


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise UserError(f"The level of an interval must lie between 0 and 1, such as 0.95, not {level}.")


def verdict(low: float, high: float, count: int, *, above: float = -math.inf, below: float = math.inf) -> str:
    """Judge the claim that a quantity lies `above` one bound, `below` another, or between them.

    It "holds" if the whole interval agrees, and "does not hold" if none of it does. Otherwise, and always
    with a `count` of fewer than three pairs or seeds, it is "inconclusive".
    """
    if not above < below or (above, below) == (-math.inf, math.inf):
        raise UserError("A verdict needs a claim that could hold or fail, such as below=0 or above=0.95.")
    if count < ENOUGH or not low <= high:  # NaN bounds too
        return "inconclusive"
    if above < low and high < below:
        return "holds"
    return "does not hold" if high <= above or low >= below else "inconclusive"


def by_condition(table: pd.DataFrame, unit: str = "pair", order: Sequence[str] | None = None) -> pd.DataFrame:
    """A row for each unit, "pair" or "seed", and a column for each condition, or for those in `order`.

    The seeds of one pair are not independent pairs, so they are averaged. A gap is NaN.
    """
    for column in ("condition", unit, "value"):
        check_name("column", column, map(str, table.columns))
    if table.empty:
        raise UserError("The table has no rows. Check the names of the judge and the metric that you chose.")
    known = list(table["condition"].unique())
    order = known if order is None else list(dict.fromkeys(order))
    for condition in order:
        check_name("condition", condition, map(str, known))
    table = table[table["condition"].isin(order)]
    for column in ("judge", "metric"):
        if column in table and table[column].nunique() > 1:
            names = ", ".join(map(str, table[column].unique()))
            raise UserError(f"The table mixes more than one {column} ({names}). Keep the rows of one.")
    bad = table[~np.isfinite(table["value"].to_numpy(float))]
    if len(bad):
        row = bad.iloc[0]
        raise UserError(f"The value of {row['condition']} for {unit} '{row[unit]}' is {row['value']}.")
    groups = table.groupby([unit, "condition"], sort=False, observed=True, dropna=False)
    return groups["value"].mean().unstack()[order]


def summarise(
    table: pd.DataFrame, unit: str = "pair", order: Sequence[str] | None = None, level: float = 0.95
) -> pd.DataFrame:
    """Each condition's mean over pairs or seeds. Index: condition. Columns: mean, low, high, count."""
    wide = by_condition(table, unit, order)
    intervals = [mean_interval(wide[condition].dropna(), level) for condition in wide]
    return pd.DataFrame(intervals, wide.columns).assign(count=wide.count())


def holm(p: ArrayLike) -> np.ndarray:
    """Holm's adjusted p-values: the smallest of m is multiplied by m, the next by m - 1, and so on."""
    from statsmodels.stats.multitest import multipletests

    return multipletests(np.asarray(p, float), method="holm")[1]


@dataclass(frozen=True)
class MixedModel:
    """A fit of log error = condition's estimate + pair's intercept + noise.

    estimates   index: condition. `estimate` and `se` are in logs. `geometric_mean`, `low` and `high` are in
                the error's own unit; the variance between pairs widens this interval, so it has
                pairs - 1 degrees of freedom.
    contrasts   index: (condition, baseline), each condition against every earlier one. `difference` and
                `se` are in logs; then `t`, `df`, `p`, `p_holm`; then `change_percent` of the geometric
                mean, with `low_percent` and `high_percent`. The intervals are not adjusted.
    """

    estimates: pd.DataFrame
    contrasts: pd.DataFrame
    pairs: int
    df: int
    pair_sd: float
    residual_sd: float


def mixed_model(table: pd.DataFrame, order: Sequence[str] | None = None, level: float = 0.95) -> MixedModel:
    """The gaze paper's §5.1: mean(log(error)) ~ condition, with a random intercept for each pair, by REML.

    `value` must already be the mean over frames of the error's natural log. statsmodels offers only
    z-tests, which give too many false positives with a dozen pairs, so the contrasts are t-tests with
    (pairs - 1) times (conditions - 1) degrees of freedom, less one for each gap in the table. The paper names no
    adjustment for multiple comparisons: `p` is its test, and `p_holm` is adjusted over all of them.
    """
    from scipy.stats import t

    wide = by_condition(table, "pair", order)
    (pairs, conditions), names = wide.shape, list(wide.columns)
    pair, condition = np.nonzero(wide.notna().to_numpy())
    y = wide.to_numpy(float)[pair, condition]  # (N,)
    x, z = np.eye(conditions)[condition], np.eye(pairs)[pair]  # (N, conditions), (N, pairs)
    fit, _, rank, _ = np.linalg.lstsq(np.hstack([x, z]), y, rcond=None)
    df = len(y) - int(rank)
    if df < 1 or rank < pairs + conditions - 1:
        raise UserError(
            "The mixed model needs at least two conditions, measured on the same two or more pairs. "
            f"The table has {len(y)} values, of {conditions} conditions and {pairs} pairs."
        )
    if np.allclose(x @ fit[:conditions] + z @ fit[conditions:], y, rtol=1e-10, atol=1e-12):
        raise UserError("The conditions differ by the same amount in every pair: there is no noise to model.")

    # Given the two variances, generalised least squares gives the estimates and their covariance.
    pair_variance, noise_variance = _variances(y, x, pair)
    weighted = np.linalg.solve(pair_variance * z @ z.T + noise_variance * np.eye(len(y)), x).T
    covariance = np.linalg.inv(weighted @ x)
    estimate, se = covariance @ weighted @ y, np.sqrt(covariance.diagonal())
    half = t_quantile(level, pairs - 1) * se
    estimates = pd.DataFrame({"estimate": estimate, "se": se}, wide.columns).assign(
        geometric_mean=np.exp(estimate), low=np.exp(estimate - half), high=np.exp(estimate + half)
    )

    earlier, later = np.array(list(combinations(range(conditions), 2))).T
    weights = np.eye(conditions)[later] - np.eye(conditions)[earlier]  # (contrasts, conditions)
    difference, se = weights @ estimate, np.sqrt((weights @ covariance @ weights.T).diagonal())
    p, half = 2 * t.sf(abs(difference / se), df), t_quantile(level, df) * se
    labels = [(names[a], names[b]) for a, b in zip(later, earlier, strict=True)]
    contrasts = pd.DataFrame(
        {
            "difference": difference,
            "se": se,
            "t": difference / se,
            "df": df,
            "p": p,
            "p_holm": holm(p),
            "change_percent": 100 * np.expm1(difference),
            "low_percent": 100 * np.expm1(difference - half),
            "high_percent": 100 * np.expm1(difference + half),
        },
        pd.MultiIndex.from_tuples(labels, names=["condition", "baseline"]),
    )
    return MixedModel(estimates, contrasts, pairs, df, math.sqrt(pair_variance), math.sqrt(noise_variance))


def _variances(y: np.ndarray, x: np.ndarray, pair: np.ndarray) -> tuple[float, float]:
    """REML estimates of the variance of the pairs' intercepts, and of the noise."""
    from statsmodels.regression.mixed_linear_model import MixedLM

    # When pairs are alike, their variance is zero: a right answer, at the edge, about which statsmodels
    # warns. Powell's method needs no gradient, so it reaches that edge.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit = MixedLM(y, x, groups=pair).fit(reml=True, method="powell")
    if not fit.converged:
        raise UserError("The mixed model did not converge. Look for an outlier in the table.")
    return float(fit.cov_re[0, 0]), float(fit.scale)
