"""The ablations, and the one table format that all of them give. `runner.py` runs them."""

import shlex
from collections.abc import Collection, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

from minifs import ASSETS, UserError
from minifs.files import user_path
from minifs.settings import check_name

# Each is a module with `study` and `report`.
STUDIES = ["gaze", "ghost", "pipeline", "amazingft", "forensics", "detector"]
RECIPES = ["ghost-paper", "ghost-ladder", "amazingft-paper", "amazingft-ladder"]  # these share `recipes.py`
RECORDED = ASSETS / "results"
COLUMNS = {"condition": str, "seed": int, "pair": str, "judge": str, "metric": str, "value": float}
COLUMNS |= {"command": str, "preset": str, "commit": str, "hardware": str, "seconds": float, "cell": str}


def read_results(path: str | Path) -> pd.DataFrame:
    """A study's CSV, as it was before `to_csv`. A pair called 007 or NA stays text."""
    try:
        text = pd.read_csv(path, dtype=str, keep_default_na=False)[list(COLUMNS)]
        text = text.map(lambda value: value.removeprefix("'"))
        return text.assign(value=text["value"].replace("", "nan")).astype(COLUMNS)
    except (OSError, ValueError, KeyError) as error:
        raise UserError(f"Cannot read {path} as the results of a study: {error}") from error


def recorded_names() -> list[str]:
    return sorted(path.stem for path in RECORDED.glob("*.csv"))


def recorded(name: str) -> pd.DataFrame:
    """The results of a study that ship with minifs."""
    if name not in (known := recorded_names()):
        raise UserError(f"There is no recorded study {name!r}. Recorded: {', '.join(known) or 'none'}.")
    return read_results(RECORDED / f"{name}.csv")


def ablate(
    name: str,
    out: str | Path,
    /,
    preset: str = "laptop",
    conditions: Collection[str] | None = None,
    pairs: Collection[str] | None = None,
    seeds: Collection[int] | None = None,
    workers: int | None = None,
    slurm: dict[str, Any] | None = None,
    changes: dict[str, Any] | None = None,
    models: Sequence[str] = (),
) -> pd.DataFrame:
    """Run or resume a study, or a slice of it with its controls. `changes` apply to every training alike.

    `models` adds swappers to the study "pipeline", by the names that `load_swapper` takes.
    """
    from minifs.evaluation.measure import CONTROLS
    from minifs.studies import records, runner

    check_name("study", name, STUDIES + RECIPES)
    module, changes = import_module(f"minifs.studies.{'recipes' if name in RECIPES else name}"), changes or {}
    command = " ".join([f"minifs ablate {name} --preset {preset}", *(f"--set {k}={v}" for k, v in changes.items())])
    command += "".join(f" --model {shlex.quote(model)}" for model in models)
    if models and name != "pipeline":
        raise UserError(f"The study {name} compares its own variants. To compare swappers, use the study pipeline.")
    grid = module.study(preset, changes, *([name] if name in RECIPES else models))
    for condition in conditions or []:
        grid.select(condition=[condition], pair=pairs)  # refuses a variant on a pair that it does not have
    controls = {cell.condition for cell in grid.cells} & set(CONTROLS)
    conditions = [*controls, *conditions, *models] if conditions else None
    table = runner.run(
        grid, out, conditions=conditions, pairs=pairs, seeds=seeds, workers=workers, slurm=slurm, command=command
    )
    module.report(table, user_path(out))
    records.draw(user_path(out))
    return table
