"""GHOST's ablations of its pipeline, and a comparison of swappers. Nothing trains: a seed picks the test people."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch.nn.functional as F
from torch import Tensor

from minifs import UserError
from minifs.avatars import render
from minifs.evaluation.avatars import Trial, source_scene, unseen_pairs
from minifs.evaluation.measure import CONTROLS
from minifs.evaluation.pipeline import check_restorer, check_smoothing
from minifs.geometry import Faces
from minifs.methods import ghost, load_swapper
from minifs.methods.restorer import Restored
from minifs.methods.warp import WarpSwapper
from minifs.runs import Run, checksum
from minifs.settings import choose
from minifs.studies.one_shot import SEEDS, control_cells, fingerprint, grade, pairs_for, report, unseen
from minifs.studies.runner import Cell, Study
from minifs.swap import Swapper
from minifs.training import seeded

__all__ = ["report", "study"]

SOURCE_PX = 128  # the face that is shrunk
CONDITIONS = ["adaptive", "static", "restored", "smoothing", *(f"source-{times}x" for times in (3, 5, 7, 9))]
OTHERS = ["amazingft", "warp"]  # the other one-shot swappers, on the same pairs. "adaptive" is GHOST as it ships


@dataclass
class Shrunk:
    """A swapper that is shown its source avatar `times` smaller."""

    swapper: Swapper
    times: int
    size: int = 64
    one_shot: bool = True

    def encode(self, source: Faces | None) -> Any:
        assert source is not None
        large, _ = render([source_scene(int(source.person[0]))], SOURCE_PX)
        small = F.adaptive_avg_pool2d(large.images, SOURCE_PX // self.times)
        return self.swapper.encode(replace(large, images=F.interpolate(small, self.size, mode="bicubic").clamp(0, 1)))

    def __call__(self, target: Faces, code: Any) -> tuple[Tensor, Tensor]:
        return self.swapper(target, code)


def study(preset: str, changes: dict[str, Any], *models: str) -> Study:
    if changes:
        raise UserError("The pipeline study trains nothing, so it has no settings to change.")
    choose(ghost.PRESETS, preset)
    test = {"test_pairs": pairs_for(preset)}
    shipped = [checksum(Run.open(name).weights()) for name in ("ghost", "restorer", "amazingft")]
    cells = control_cells(test) + [Cell(name, seed, "", test) for seed in SEEDS for name in CONDITIONS + OTHERS]
    for model in dict.fromkeys(models):
        if model in CONDITIONS + OTHERS + CONTROLS:
            raise UserError(f"The study already has a condition called {model}. If you mean a folder, give ./{model}.")
        settings = test | {"model": behaviour(load_swapper(model))}
        cells += [Cell(model, seed, "", settings) for seed in SEEDS]
    return Study("pipeline", cells, measure, preset, fingerprint(shipped))


def behaviour(swapper: Swapper) -> int:
    """A checksum of two swaps. It changes with the swapper's code or weights, and its cells are then redone."""
    with seeded(0):
        return checksum({"swaps": Trial.of(unseen_pairs(2), size=swapper.size).swap(swapper)})


def measure(cell: Cell, folder: Path) -> pd.DataFrame:
    swapper, name, count = ghost.GHOSTSwapper(), cell.condition, cell.settings["test_pairs"]
    trial = unseen(count, swapper.size, cell.seed)
    if name in CONTROLS:
        return grade(trial, trial.controls()[name], folder)
    if name in OTHERS or "model" in cell.settings:
        return grade(trial, trial.swap(WarpSwapper(swapper.size) if name == "warp" else load_swapper(name)), folder)
    if name == "smoothing":
        paths = check_smoothing(trial.sources[0], seconds=min(count / 10, 5))
        ratio = paths.loc["smoothed", "jitter_percent"] / paths.loc["raw", "jitter_percent"]
        return pd.concat([rows(paths), rows(pd.DataFrame({"jitter": [ratio]}, ["smoothed_over_raw"]))])
    if name == "restored":  # graded at the swapper's own size, like the rest
        restored = Restored(swapper)
        large = unseen(count, restored.size, cell.seed).swap(restored)
        images = F.adaptive_avg_pool2d(large, swapper.size)
        psnr = check_restorer(restored, trial.sources)
        gains = psnr.assign(gain=psnr["restorer"] - psnr["bicubic"]).add_suffix("_db")
        return pd.concat([grade(trial, images, folder), rows(gains)])
    if name.startswith("source"):
        return grade(trial, trial.swap(Shrunk(swapper, int(name[-2]), swapper.size)), folder)
    return grade(trial, trial.swap(swapper, adaptive=name == "adaptive"), folder)


def rows(table: pd.DataFrame) -> pd.DataFrame:
    values = table.stack()
    return pd.DataFrame({"judge": "truth", "metric": values.index.map("_".join), "value": values.to_numpy()})
