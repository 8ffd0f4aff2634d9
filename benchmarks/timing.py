"""What every benchmark shares: medians of calls taken in turn, and the row that it reports."""

import os
import statistics
import time
from collections.abc import Callable
from typing import Any

Row = dict[str, Any]
# One training fits in oneDNN's caches of kernels. Six taken in turn would push one another's out.
os.environ.update(LRU_CACHE_CAPACITY="16384", ONEDNN_PRIMITIVE_CACHE_CAPACITY="16384")


def median_ms(rounds: int, **calls: Callable[[], Any]) -> dict[str, float]:
    """Take the calls in turn, after one round to warm up, so that a change in the machine's pace hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(1 + rounds):
        for name, call in calls.items():
            began = time.perf_counter()
            call()
            times[name].append(1000 * (time.perf_counter() - began))
    return {name: round(statistics.median(values[1:]), 1) for name, values in times.items()}


def row(name: str, ratio: float, target: float, **details: Any) -> Row:
    """Every ratio is the better the higher, and meets its target from there up."""
    return {"name": name, "ratio": round(ratio, 2), "target": target, "ms": {}, **details}
