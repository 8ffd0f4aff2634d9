"""Score swaps: a swapper on avatars, against the truth, or any tool's files, against their originals."""

from minifs.evaluation.avatars import Trial, score, unseen_pairs
from minifs.evaluation.compare import evaluate
from minifs.evaluation.measure import summarise, wide
from minifs.evaluation.pairs import evaluate_models, evaluate_pairs, write_test_pairs

__all__ = [
    "Trial",
    "evaluate",
    "evaluate_models",
    "evaluate_pairs",
    "score",
    "summarise",
    "unseen_pairs",
    "wide",
    "write_test_pairs",
]
