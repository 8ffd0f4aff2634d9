"""Run a study: a grid of cells, and a function from one cell to a table. Its folder holds:

study.json                  the study's name and preset, and the cells of its grid
results.csv                 the rows of every finished cell
cells/<cell>/work/          the cell's own folder, where an unfinished training waits to resume
cells/<cell>/log.txt        what it printed in a worker, and why it failed
cells/<cell>/result.json    its rows. A cell with this file is finished; delete the folder to redo it
"""

import hashlib
import json
import os
import re
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Future, wait
from contextlib import ExitStack, closing, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from signal import SIG_IGN, SIGINT, SIGTERM, signal
from typing import Any

import pandas as pd

from minifs import UserError
from minifs.devices import best_device, hardware
from minifs.files import is_vacant, locked, progress_bar, say, user_path, write_file
from minifs.media.tables import to_csv
from minifs.runs import commit, reading
from minifs.settings import check_name
from minifs.studies import COLUMNS, read_results, recorded

__all__ = ["Cell", "CellsFailed", "Study", "recorded", "run"]

HEADER, RESULTS, RESULT, LOG, JOBS = "study.json", "results.csv", "result.json", "log.txt", "submitit"
Task = Callable[[], str]  # runs one cell; gives "" or the reason that it failed


class CellsFailed(UserError):
    """Some cells failed. The others have been run, and their rows are saved."""


@dataclass(frozen=True)
class Cell:
    condition: str
    seed: int = 0
    pair: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)  # all else that its result depends on, as JSON
    needs: Sequence["Cell"] = ()  # cells that must finish first


@dataclass(frozen=True)
class Study:
    """`measure(cell, folder, *folders of the cells that it needs)` gives a table, or a list of dicts, with
    the columns judge, metric and value. A cell that only prepares for others gives []."""

    name: str
    cells: Sequence[Cell]
    measure: Callable[..., Any]
    preset: str = ""
    fingerprint: str = ""  # hashes of what every cell depends on, such as the experts and the renderer

    def key(self, cell: Cell) -> str:
        """The cell's name on disk. It changes with anything that the cell, or one it needs, is given."""
        label = [cell.condition, cell.pair, f"seed{cell.seed}"]
        given = [label, dict(cell.settings), self.fingerprint, [self.key(need) for need in cell.needs]]
        try:
            digest = hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()[:12]
        except TypeError as error:
            raise UserError(f"The settings of {cell.condition} must be plain JSON: {error}.") from error
        return re.sub(r"[^\w-]+", "_", "_".join(map(str, label)), flags=re.ASCII)[:80] + "_" + digest

    def folder(self, cell: Cell, out: str | Path) -> Path:
        """The folder that `measure` gets for this cell."""
        return user_path(out).absolute() / "cells" / self.key(cell) / "work"

    def plan(self, cells: Sequence[Cell]) -> dict[str, Cell]:
        """These cells and all that they need, by key, each after its needs."""
        found: dict[str, Cell] = {}
        for cell in cells:
            found |= self.plan(cell.needs) | {self.key(cell): cell}
        return found

    def select(self, **wanted: Collection[Any] | None) -> list[Cell]:
        """The cells whose fields are among those wanted. None wants all."""
        cells = list(self.cells)
        for name, values in wanted.items():
            if values is not None:
                texts = [values] if isinstance(values, str) else list(map(str, values))
                for text in texts:
                    check_name(name, text, dict.fromkeys(str(getattr(cell, name)) for cell in self.cells))
                cells = [cell for cell in cells if str(getattr(cell, name)) in texts]
        if not cells:
            raise UserError(f"The study {self.name} has no cell with these conditions, pairs and seeds.")
        return cells


def refuse_fixed(changes: Collection[str], fixed: Collection[str]) -> None:
    if both := set(changes) & set(fixed):
        raise UserError(f"The study itself sets {min(both)} for each cell, so it cannot be changed.")


def run(
    study: Study,
    out: str | Path,
    *,
    conditions: Collection[str] | None = None,
    pairs: Collection[str] | None = None,
    seeds: Collection[int] | None = None,
    workers: int | None = None,
    slurm: Mapping[str, Any] | None = None,
    command: str = "",
) -> pd.DataFrame:
    """Run or resume the study, or a slice of it, and give the rows of every cell that `out` has finished.

    `workers` cells run at once: by default one for each core, or one on a GPU. One worker is this process.
    With `slurm`, submitit's parameters such as {"slurm_partition": "gpu"}, each cell is a job instead.
    """
    out = user_path(out).absolute()
    grid = study.plan(study.cells)
    chosen = study.plan(study.select(condition=conditions, pair=pairs, seed=seeds))
    if workers is not None and workers < 1:
        raise UserError(f"A study needs at least one worker, not {workers}.")
    check_folder(study, out)
    pool = Cores(workers) if slurm is None else Cluster(out / JOBS, slurm, workers)
    command = command or f"minifs ablate {study.name}" + (f" --preset {study.preset}" if study.preset else "")
    provenance = {"command": command, "preset": study.preset, "commit": commit()}
    failures = []
    with locked(out), closing(pool):
        header = {"name": study.name, "preset": study.preset, "cells": list(grid)}
        write_file(out / HEADER, json.dumps(header, indent=1).encode())
        write_file(out / RESULTS, to_csv(collect(out)))
        todo = {key: cell for key, cell in chosen.items() if not (out / "cells" / key / RESULT).exists()}
        tasks = {key: partial(run_cell, study, todo[key], out, provenance, pool.apart) for key in todo}
        needs = {key: {study.key(need) for need in todo[key].needs} for key in todo}
        done = len(chosen) - len(todo)
        with progress_bar(
            None, len(chosen), study.name, bool(todo), initial=done, unit="cell", delay=0, leave=True
        ) as bar:
            for key, failure in schedule(tasks, needs, pool):
                if failure:
                    failures.append(f"{key}: {failure}")
                    say(f"Failed: {failures[-1]}")
                write_file(out / RESULTS, to_csv(collect(out)))
                bar.update()
    if failures:
        advice = f"The rest are in {out / RESULTS}. See {out / 'cells'}/<cell>/{LOG}; run again to retry."
        raise CellsFailed("\n".join([f"{len(failures)} of {len(chosen)} cells failed:", *failures, advice]))
    return read_results(out / RESULTS)


def run_cell(study: Study, cell: Cell, out: Path, provenance: Mapping[str, str], apart: bool) -> str:
    """Measure one cell and save its rows. `seconds` counts this attempt alone."""
    folder, began = study.folder(cell, out), time.monotonic()
    folder.mkdir(parents=True, exist_ok=True)
    with folder.with_name(LOG).open("a", buffering=1, encoding="utf-8") as log, ExitStack() as stack:
        if apart:  # the progress bars of many workers would garble one terminal
            stack.enter_context(redirect_stdout(log))
            stack.enter_context(redirect_stderr(log))
        try:
            given = study.measure(cell, folder, *(study.folder(need, out) for need in cell.needs))
            table = pd.DataFrame(given)
            if given is None or (len(table) and set(table) != {"judge", "metric", "value"}):
                raise UserError(f"A cell must give the columns judge, metric and value, not {list(table)}.")
            shared = {"condition": cell.condition, "seed": cell.seed, "pair": cell.pair, **provenance}
            shared["hardware"] = hardware(best_device(cell.settings.get("device", "auto")))
            shared |= {"seconds": round(time.monotonic() - began, 2), "cell": folder.parent.name}
            rows = table.assign(**shared).reindex(columns=list(COLUMNS)).astype(COLUMNS).to_dict("records")
            write_file(folder.with_name(RESULT), json.dumps(rows).encode())
        except Exception as error:
            traceback.print_exc(file=log)
            return describe(error)
    return ""


def describe(error: BaseException) -> str:
    line = str(error).strip().partition("\n")[0]
    return line if line and isinstance(error, UserError) else f"{type(error).__name__}: {line}"


def schedule(
    tasks: Mapping[str, Task], needs: Mapping[str, set[str]], pool: "Cores | Cluster"
) -> Iterator[tuple[str, str]]:
    """Start each task when its needs are met and a worker is free. Yields (key, failure) as each one ends."""
    waiting, failed = list(tasks), set[str]()
    running: dict[str, Any] = {}
    while waiting or running:
        ended = {key: f"it needs {min(needs[key] & failed)}" for key in waiting if needs[key] & failed}
        waiting = [key for key in waiting if key not in ended]
        ready = [key for key in waiting if needs[key].isdisjoint([*waiting, *running, *ended])]
        if ready := ready[: pool.size - len(running)]:
            running.update(zip(ready, pool.start([tasks[key] for key in ready]), strict=True))
            waiting = [key for key in waiting if key not in running]
        for key in [key for key, job in running.items() if job.done()]:
            job = running.pop(key)
            error = job.exception()  # the worker itself died: out of memory, say
            ended[key] = describe(error) if error else job.result()
        failed |= {key for key, failure in ended.items() if failure}
        yield from ended.items()
        time.sleep(0 if ended else pool.pause)


class Cores:
    """Single-thread workers that live from cell to cell. Each is a pool of its own, because one killed
    process breaks its whole pool. joblib's can run functions that a notebook or a script defines."""

    pause = 0.05

    def __init__(self, workers: int | None) -> None:
        from joblib import cpu_count

        warnings.filterwarnings("ignore", "A worker stopped while")  # joblib renews one that has grown; no cell is lost
        self.size = workers or (cpu_count(only_physical_cores=True) if best_device().type == "cpu" else 1)
        self.apart = self.size > 1
        self.latest: dict[Any, Future] = {}  # each worker's latest job
        self.pids: dict[Any, Future] = {}

    def start(self, tasks: list[Task]) -> list[Future]:
        return [self.submit(task) for task in tasks]

    def submit(self, task: Task) -> Future:
        from joblib.externals.loky import ProcessPoolExecutor

        if not self.apart:
            future: Future = Future()
            future.set_result(task())
            return future
        for worker in [worker for worker, job in self.latest.items() if job.done()]:
            with suppress(BrokenExecutor):
                self.latest[worker] = worker.submit(task)
                return self.latest[worker]
        one_thread = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS", "OPENCV_FOR")}
        worker = ProcessPoolExecutor(1, initializer=follow_parent, initargs=(os.getpid(),), env=one_thread)
        self.pids[worker], self.latest[worker] = worker.submit(os.getpid), worker.submit(task)
        return self.latest[worker]

    def close(self) -> None:
        """A worker that is still training is given a minute to save its step."""
        busy = [worker for worker, job in self.latest.items() if self.pids[worker].done() and not job.done()]
        for worker in busy:
            with suppress(OSError, BrokenExecutor):
                os.kill(self.pids[worker].result(), SIGTERM)
        wait([self.latest[worker] for worker in busy], timeout=60)
        if busy:
            say("Stopped. Each training's step is saved, so run it again to resume.")
        for worker in self.latest:
            worker.shutdown(kill_workers=True)


def follow_parent(parent: int) -> None:
    """In a worker: leave Ctrl-C to the parent, and do not train on alone if the parent is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os.kill(os.getpid(), SIGTERM)

    signal(SIGINT, SIG_IGN)
    if os.name == "posix":  # elsewhere a process's parent never changes
        threading.Thread(target=watch, daemon=True).start()


class Cluster:
    """A Slurm job for each cell, of at most an hour unless `timeout_min` says otherwise. The parameter
    {"cluster": "local"} runs the jobs on this machine instead, as a rehearsal."""

    pause, apart = 1.0, True

    def __init__(self, folder: Path, parameters: Mapping[str, Any], workers: int | None) -> None:
        self.size, self.jobs = workers or sys.maxsize, list[Any]()
        options = {"cluster": "slurm", "name": "minifs", "timeout_min": 60, **parameters}
        try:
            import submitit

            self.executor = submitit.AutoExecutor(folder, cluster=str(options.pop("cluster")))
            self.executor.update_parameters(**options)
        except (ImportError, RuntimeError, ValueError, NameError, AssertionError) as error:
            raise UserError(f"Cannot use Slurm through submitit: {error}") from error

    def start(self, tasks: list[Task]) -> list[Any]:
        try:
            self.jobs += self.executor.submit_array(tasks)
        except RuntimeError as error:
            raise UserError(f"Slurm refused the jobs: {error}") from error
        return self.jobs[-len(tasks) :]

    def close(self) -> None:
        for job in self.jobs:
            if not job.done():
                job.cancel(check=False)


def check_folder(study: Study, out: Path) -> None:
    """Refuse a folder that holds anything but this study at this preset."""
    if (out / HEADER).exists():
        name, preset, _ = read_header(out)
        if (name, preset) != (study.name, study.preset):
            raise UserError(f"{out} holds the study {name!r} at preset {preset!r}. Choose a new folder.")
    elif not is_vacant(out, JOBS):
        raise UserError(f"{out} is not a study's folder, and is not empty. Choose a new or empty folder.")


def read_header(out: Path) -> tuple[str, str, list[Path]]:
    """The study's name and preset, and where each cell of its grid keeps its rows."""
    with reading(out / HEADER) as path:
        header = json.loads(path.read_bytes())
        return header["name"], header["preset"], [out / "cells" / key / RESULT for key in header["cells"]]


def collect(out: Path) -> pd.DataFrame:
    """The rows of the finished cells, in the order of the grid."""
    rows = []
    for path in filter(Path.exists, read_header(out)[2]):
        with reading(path):
            rows += [[row[column] for column in COLUMNS] for row in json.loads(path.read_bytes())]
    return pd.DataFrame(rows, columns=list(COLUMNS))
