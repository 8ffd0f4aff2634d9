import math
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats as scipy_stats
from statsmodels.regression.mixed_linear_model import MixedLM

from minifs import UserError
from minifs.stats import holm, mean_interval, mixed_model, rate_interval, summarise, verdict
from minifs.viz.comparisons import connected_boxes, dot_plot

CONDITIONS = ["dfl", "em", "gaze", "gaze-finetune", "em-gaze"]


def tidy(values):
    """(pairs, conditions) as a study's table."""
    rows = [(CONDITIONS[c], f"p{p}", value) for (p, c), value in np.ndenumerate(np.array(values, float))]
    return pd.DataFrame(rows, columns=["condition", "pair", "value"])


def simulate(seed, effects=(0, 0, 0, 0, 0), pairs=12, pair_sd=0.4, noise_sd=0.1):
    random = np.random.default_rng(seed)
    intercepts = random.normal(math.log(6), pair_sd, (pairs, 1))
    return intercepts + effects + random.normal(0, noise_sd, (pairs, len(effects)))


def test_mean_interval_by_hand_and_by_scipy():
    assert mean_interval([1, 2, 3]) == pytest.approx((2, 2 - 4.302653 / 3**0.5, 2 + 4.302653 / 3**0.5))
    values = np.random.default_rng(0).normal(size=12)
    expected = scipy_stats.ttest_1samp(values, 0).confidence_interval(0.8)
    assert mean_interval(values, 0.8)[1:] == pytest.approx(tuple(expected))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values, mean", [([4], 4), ([], np.nan), ([1, np.nan], np.nan), ([1, np.inf], np.inf)])
def test_mean_interval_without_a_standard_deviation(values, mean):
    assert mean_interval(values) == pytest.approx((mean, np.nan, np.nan), nan_ok=True)


def test_rate_interval_is_wilsons():
    z2 = 1.959964**2
    assert rate_interval([True] * 20) == pytest.approx((1, 20 / (20 + z2), 1))
    assert rate_interval([0] * 20) == pytest.approx((0, 0, z2 / (20 + z2)))
    assert rate_interval([0, 1] * 50) == pytest.approx((0.5, 0.40383, 0.59617), abs=1e-5)
    assert np.isnan(rate_interval([])).all()


def test_intervals_refuse_mistakes():
    with pytest.raises(UserError, match="true or false"):
        rate_interval([0.3, 1])
    for interval in (mean_interval, rate_interval):
        with pytest.raises(UserError, match="not 95"):
            interval([1], level=95)


@pytest.mark.parametrize(
    "low, high, count, claim, expected",
    [
        (-3, -1, 3, {"below": 0}, "holds"),
        (-3, -1, 2, {"below": 0}, "inconclusive"),
        (1, 3, 3, {"below": 0}, "does not hold"),
        (1, 3, 2, {"below": 0}, "inconclusive"),
        (-1, 3, 12, {"below": 0}, "inconclusive"),
        (0, 0, 12, {"below": 0}, "does not hold"),
        (np.nan, np.nan, 12, {"below": 0}, "inconclusive"),
        (1, 3, 3, {"above": 0}, "holds"),
        (-3, -1, 3, {"above": 0}, "does not hold"),
        (-1, 1, 3, {"above": -2, "below": 2}, "holds"),
        (-3, 3, 3, {"above": -2, "below": 2}, "inconclusive"),
    ],
)
def test_verdict(low, high, count, claim, expected):
    assert verdict(low, high, count, **claim) == expected


@pytest.mark.parametrize("claim", [{}, {"above": 1, "below": 0}])
def test_a_verdict_needs_a_claim(claim):
    with pytest.raises(UserError, match="needs a claim"):
        verdict(1, 2, 12, **claim)


def test_holm_by_hand():
    # In rising order: 4 × 0.01, 3 × 0.03, then 2 × 0.04, which may not fall below the one before, and 1 × 0.6.
    assert holm([0.04, 0.6, 0.01, 0.03]) == pytest.approx([0.09, 0.6, 0.04, 0.09])
    assert holm([0.7, 0.6]) == pytest.approx([1, 1])


def test_summaries_count_pairs_not_rows():
    table = tidy([[1, 5], [2, 6], [3, 10]])
    seeds = pd.concat([table.assign(seed=0), table.assign(seed=1, value=table.value + 2)])
    summary = summarise(seeds, order=["em", "dfl"])
    assert list(summary.index) == ["em", "dfl"]
    assert list(summary.loc["dfl"]) == pytest.approx([*mean_interval([2, 3, 4]), 3])
    assert list(summarise(seeds, "seed").loc["em"]) == pytest.approx([*mean_interval([7, 9]), 2])


def test_a_balanced_design_is_the_two_way_anova():
    # Condition means 2, 3, 7; pair means 2, 4, 6. The residuals are (1, -1, 0), (-1, 1, 0) and zeros, so
    # their mean square is 4 / 4 = 1. The pairs' is 3 * 8 / 2 = 12, so their variance is (12 - 1) / 3.
    model = mixed_model(tidy([[1, 0, 5], [1, 4, 7], [4, 5, 9]]))
    assert (model.pairs, model.df) == (3, 4)
    assert (model.residual_sd, model.pair_sd**2) == pytest.approx((1, 11 / 3), rel=1e-4)
    assert list(model.estimates.estimate) == pytest.approx([2, 3, 7])
    assert list(model.estimates.se) == pytest.approx([(14 / 9) ** 0.5] * 3, rel=1e-4)
    assert model.estimates.high["dfl"] == pytest.approx(math.exp(2 + 4.302653 * (14 / 9) ** 0.5), rel=1e-3)
    assert list(model.contrasts.index) == [("em", "dfl"), ("gaze", "dfl"), ("gaze", "em")]
    se = (2 / 3) ** 0.5
    assert list(model.contrasts.t) == pytest.approx([1 / se, 5 / se, 4 / se], rel=1e-4)
    change = model.contrasts.loc[("em", "dfl"), ["low_percent", "change_percent", "high_percent"]]
    assert list(change) == pytest.approx(100 * np.expm1(1 + 2.776445 * se * np.array([-1, 0, 1])), rel=1e-4)


def test_two_conditions_make_a_paired_t_test():
    values = simulate(0, (0, -0.05))
    row = mixed_model(tidy(values)).contrasts.iloc[0]
    expected = scipy_stats.ttest_rel(values[:, 1], values[:, 0])
    assert (row.t, row.df, row.p) == pytest.approx((expected.statistic, 11, expected.pvalue), rel=1e-3)


def test_the_papers_t_of_1_603_has_44_degrees_of_freedom_and_its_p():
    values = simulate(1)
    row = mixed_model(tidy(values)).contrasts.loc["em-gaze", "em"]
    values[:, 4] += 1.603 * row.se - row.difference
    contrasts = mixed_model(tidy(values)).contrasts
    assert list(contrasts.df) == [44] * 10
    assert list(contrasts.loc[("em-gaze", "em"), ["t", "p"]]) == pytest.approx([1.603, 0.116], abs=5e-4)
    assert list(contrasts.p_holm) == pytest.approx(holm(contrasts.p))


def test_planted_effects_are_recovered():
    percent = np.array([0, -19, -21, -10, 30])
    model = mixed_model(tidy(simulate(2, np.log1p(percent / 100), pairs=150, noise_sd=0.05)))
    against_baseline = model.contrasts.xs("dfl", level="baseline")
    assert list(against_baseline.change_percent) == pytest.approx(percent[1:], abs=1.5)
    assert (against_baseline.p_holm < 0.001).all()
    assert (model.pair_sd, model.residual_sd) == pytest.approx((0.4, 0.05), rel=0.15)
    assert model.estimates.low["dfl"] < 6 < model.estimates.high["dfl"]


def test_false_positives_come_at_the_stated_rate(monkeypatch):
    monkeypatch.setattr("gc.collect", lambda: 0)  # statsmodels collects garbage in each of Holm's adjustments
    # So few pairs that z-tests would cry wolf about 10% of the time.
    fits = [mixed_model(tidy(simulate(seed, pairs=3))).contrasts for seed in range(150)]
    assert 0.03 < np.mean([fit.p < 0.05 for fit in fits]) < 0.07
    assert np.mean([(fit.p_holm < 0.05).any() for fit in fits]) < 0.08


@pytest.mark.parametrize("seed", range(8))
def test_pairs_that_are_alike_give_the_right_variance_and_no_warning(seed):
    values = simulate(seed, pair_sd=0)
    within = values - values.mean(0)
    residual = ((within - within.mean(1, keepdims=True)) ** 2).sum() / 44
    pooled = (within**2).sum() / 55  # what REML gives once the pairs' variance is zero
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = mixed_model(tidy(values))
    assert not caught
    assert list(model.contrasts.se) == pytest.approx([(min(residual, pooled) / 6) ** 0.5] * 10, rel=1e-3)


def test_gaps_cost_degrees_of_freedom_and_agree_with_statsmodels():
    table = tidy(simulate(3, (0, -0.2, -0.2, 0, 0.1), pair_sd=1.0)).drop([7, 8, 31])
    model = mixed_model(table)
    expected = MixedLM.from_formula("value ~ condition", table, groups="pair").fit()
    row, name = model.contrasts.loc["gaze", "dfl"], "condition[T.gaze]"
    assert model.df == 41
    assert (row.difference, row.se) == pytest.approx((expected.params[name], expected.bse[name]), rel=2e-3)


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda t: t[:0], "no rows"),
        (lambda t: t.drop(columns="pair"), "no column 'pair'"),
        (lambda t: pd.concat([t.assign(judge="a"), t.assign(judge="b")]), r"more than one judge \(a, b\)"),
        (lambda t: t.assign(value=t.value.mask(t.index == 6, -np.inf)), "em for pair 'p1' is -inf"),
        (lambda t: t[t.pair == "p0"], "two or more pairs"),
        (lambda t: t[t.condition == "em"], "two conditions"),
        (lambda t: t.assign(pair=t.pair + (t.condition == "em").astype(str)), "on the same"),
        (lambda t: t.assign(value=1.0), "no noise"),
    ],
)
def test_tables_that_cannot_be_modelled_are_refused(spoil, message):
    with pytest.raises(UserError, match=message):
        mixed_model(spoil(tidy(simulate(0))))


def test_a_misspelt_condition_is_refused():
    with pytest.raises(UserError, match="Did you mean 'gaze'"):
        mixed_model(tidy(simulate(0)), order=["dfl", "gaez"])


def test_statistics_need_no_torch():
    code = "import sys, minifs.stats; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_box_plot_joins_each_pair_and_shows_its_controls():
    ax = Figure().subplots()
    table = tidy([[1, 5, 0], [2, 6, 0], [3, 10, 0]]).drop(4).assign(metric="error_deg")
    assert connected_boxes(table, order=["em", "dfl"], controls={"constant gaze": 16}, ax=ax) is ax
    lines = [line.get_ydata() for line in ax.lines if line.get_gid()]
    np.testing.assert_array_equal(lines, [[5, 1], [np.nan, 2], [10, 3]])
    assert [label.get_text() for label in ax.get_xticklabels()] == ["em", "dfl"]
    assert (len(ax.patches), ax.get_ylabel()) == (2, "error_deg")
    assert ax.get_legend().get_texts()[0].get_text() == "constant gaze" and ax.get_ylim()[1] > 16


def test_the_dot_plot_draws_means_and_intervals():
    ax = dot_plot(tidy([[1, 5], [2, 0], [3, 0]]).drop([3, 5]), ax=Figure().subplots())
    bars, dots = ax.collections
    assert dots.get_offsets().tolist() == [[2, 0], [5, 1]]
    assert list(bars.get_segments()[0][:, 0]) == pytest.approx(mean_interval([1, 2, 3])[1:])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["dfl (n = 3)", "em (n = 1)"]
