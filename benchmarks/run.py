"""Run the benchmarks: python benchmarks/run.py [--json] [--only TEXT]. A ratio is how many times faster."""

import argparse
import json

import liae_step
import pipeline
import torch

from minifs.devices import best_device, hardware
from minifs.runs import commit

BENCHMARKS = [liae_step, pipeline]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print only JSON")
    parser.add_argument("--only", default="", help="run the benchmarks whose names hold this text")
    options = parser.parse_args()
    results = [row for benchmark in BENCHMARKS for row in benchmark.results(options.only.lower())]
    if not results:
        parser.error(f"no benchmark has {options.only!r} in its name")
    machine = {"hardware": hardware(best_device()), "torch": torch.__version__, "commit": commit()}
    if options.json:
        print(json.dumps({"results": results, **machine}, indent=1))
        return
    print("; ".join(f"{key}: {value}" for key, value in machine.items()))
    print(f"{'':36}{'ratio':>7}{'target':>8}{'in fp32':>9}  median ms")
    for row in results:
        times = ", ".join(f"{name} {value}" for name, value in row["ms"].items())
        print(f"{row['name']:36}{row['ratio']:7.2f}{row['target']:8.2f}{row.get('fp32_ratio', ''):>9}  {times}")


if __name__ == "__main__":
    main()
