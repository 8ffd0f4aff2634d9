"""What a verdict needs: a baseline that has learnt its task, and an interval that clears a margin.

These numbers are fixed before a study is run. Never change one to suit a result.
"""

from typing import NamedTuple

from minifs import stats

HOLDS, FAILS, NO_DIFFERENCE = "holds", "does not hold", "no difference that matters"
INCONCLUSIVE, NOT_LEARNT, NOT_TESTABLE = "inconclusive", "not learnt", "not testable here"
VERDICTS = [HOLDS, FAILS, NO_DIFFERENCE, INCONCLUSIVE, NOT_LEARNT, NOT_TESTABLE]


class Baseline(NamedTuple):
    condition: str
    retrieval: float  # the least share of sources that it must retrieve, as a mean over its cells


BASELINES = {
    "gaze": Baseline("dfl", 0.75),
    "ghost": Baseline("unet", 0.75),
    "pipeline": Baseline("adaptive", 0.75),
    "amazingft": Baseline("full", 0.70),
}
# The gaze study's baseline must also move its eyes: this is the most of the error of constant gaze that it may have.
FIXED_EYES_SHARE = 0.75


class Metric(NamedTuple):
    margin: float  # a smaller difference does not matter
    idle: int = 0  # if no swap beats the true swap, the way in which it does so: 1 for higher, -1 for lower


METRICS = {
    # A tenth of the judge's own error, which is how far the true swap scores from a perfect score at 64 px.
    "gaze_error_truth_deg": Metric(0.3, -1),
    "pose_error_deg": Metric(0.2, -1),
    "expression_distance": Metric(0.035, -1),
    "shape_distance_mm": Metric(0.2),
    "identity_to_source": Metric(0.03),
    "ssim_to_target": Metric(0.024, 1),
    "fid_builtin": Metric(0.4, -1),
    # Where no judge errs, a tenth of the quantity: of the squared error, the jitter, or the number of grey levels.
    "true_swap_psnr_db": Metric(0.4),
    "mouth_psnr_db": Metric(0.4),
    "degraded_gain_db": Metric(0.4),
    "smoothed_over_raw_jitter": Metric(0.1),
    "entropy_change_bits": Metric(0.14),
    # For a share, the largest standard error that 100 trials can have.
    "identity_retrieval": Metric(0.05),
    "emotion_disagreement": Metric(0.05),
    "gaze_detector_auc": Metric(0.05, -1),
}


def verdict(effect: stats.Interval, seeds: int, margin: float) -> str:
    """Judge the claim that an effect is positive. Its whole interval must lie above, below or within ±`margin`."""
    regions = {HOLDS: {"above": margin}, FAILS: {"below": -margin}, NO_DIFFERENCE: {"above": -margin, "below": margin}}
    inside = (name for name, bounds in regions.items() if stats.verdict(*effect[1:], seeds, **bounds) == HOLDS)
    return next(inside, INCONCLUSIVE)


def weakest(verdicts: list[str]) -> str:
    """A claim with several parts holds if all do, and fails if any does."""
    return min(verdicts, key=[FAILS, INCONCLUSIVE, NO_DIFFERENCE, HOLDS].index)
