"""Run the benchmarks, on an idle machine. A ratio is how many times faster, or how far inside a goal."""

import argparse
import json
import sys
import tempfile
from contextlib import redirect_stdout
from itertools import chain
from pathlib import Path

import lessons
import memory
import pipeline
import quality
import retrieval
import steps
import torch

from minifs.devices import best_device, fast_dtype, hardware
from minifs.runs import commit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print only JSON")
    parser.add_argument("--only", default="", help="run the benchmarks whose names hold this text")
    parser.add_argument("--long", action="store_true", help="add those that take an hour: quality, lessons, memory")
    parser.add_argument("--keep", type=Path, help="a folder for the trainings of --long, which then resume")
    options = parser.parse_args()
    only = options.only.lower()
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        groups = [steps.results(only), pipeline.results(only), lessons.widget_rows(only)]
        if options.long:
            groups += [quality.results(only, folder), retrieval.results(only, folder)]
            groups += [lessons.lesson_rows(only, folder), memory.results(only)]
        results = list(chain(*groups))
    if not results:
        parser.error(f"no benchmark has {options.only!r} in its name. Some need --long")
    device = best_device()
    machine = {"hardware": hardware(device), "precision": str(fast_dtype(device)), "torch": torch.__version__}
    machine["commit"] = commit()
    if options.json:
        print(json.dumps({"results": results, **machine}, indent=1))
        return
    print("; ".join(f"{key}: {value}" for key, value in machine.items()))
    print(f"{'':56}{'ratio':>7}{'target':>8}{'in fp32':>9}  median ms")
    for row in results:
        times = ", ".join(f"{name} {value}" for name, value in row["ms"].items())
        ratio = ("≥" if row.get("lower_bound") else "") + f"{row['ratio']:.2f}"
        print(f"{row['name']:56}{ratio:>7}{row['target']:8.2f}{row.get('fp32_ratio', ''):>9}  {times}")


if __name__ == "__main__":
    main()
