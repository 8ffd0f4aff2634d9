"""Does the detector's network know a method that it never saw? And how much compression does it survive?"""

from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import pandas as pd
from torch import Tensor

from minifs.evaluation.avatars import source_scene, target_scene, unseen_pairs
from minifs.experts import Experts
from minifs.forensics import fakes, network
from minifs.forensics.clips import SWAPS
from minifs.forensics.cues import auc
from minifs.geometry import Faces
from minifs.methods.liae import LIAESettings
from minifs.settings import change, choose
from minifs.studies import forensics, one_shot
from minifs.studies.runner import Cell, Study, refuse_fixed

QUALITIES = (95, 70, 40, 15)  # of JPEG. Both classes always go through the same


def study(preset: str, changes: dict[str, Any]) -> Study:
    refuse_fixed(changes, {"seed", "init", "without"})
    base, test = choose(network.PRESETS, preset, **changes), {"test_pairs": one_shot.pairs_for(preset)}
    cells = [Cell("shipped", seed, "", test) for seed in one_shot.SEEDS]  # a seed picks the test people
    cells += [
        Cell(f"without-{name or 'none'}", seed, "", change(base, seed=seed, without=name).stored() | test)
        for name in ("", "ghost", "amazingft", "warp")
        for seed in one_shot.SEEDS
    ]
    return Study("detector", cells, measure, preset, forensics.fingerprint())


@lru_cache(len(one_shot.SEEDS))
def test_pictures(count: int, batch: int = 0) -> dict[str, tuple[Faces, Faces]]:
    """For each method, pictures of unseen people and their swaps. LIAE's all show the target that it has learnt."""
    pairs, experts = unseen_pairs(count * (batch + 1))[-count:], Experts()
    strangers = fakes.pictures([target_scene(target, 0) for _, target in pairs])
    own = fakes.pictures([target_scene(LIAESettings.target_person, batch * count + n) for n in range(count)])
    starts = range(0, count, 5)  # five targets for each source
    sources, pictures = fakes.pictures([source_scene(pairs[n][0]) for n in starts]), {}
    for name in SWAPS:
        real, swapper = own if name == "liae" else strangers, fakes.swapper_for(name, experts)
        swaps = [fakes.swapped(real[n : n + 5], swapper, sources[[k]], experts) for k, n in enumerate(starts)]
        pictures[name] = real, Faces.cat(swaps)
    return pictures


def scores(scorer: network.ImageScorer, faces: Faces, quality: int = QUALITIES[0]) -> Tensor:
    return scorer(fakes.aligned(fakes.compressed(faces, quality)).images)


def measure(cell: Cell, folder: Path) -> pd.DataFrame:
    settings = dict(cell.settings)
    pictures = test_pictures(settings.pop("test_pairs"), cell.seed)
    scorer = network.ImageScorer(network.train(folder, **settings)) if settings else network.ImageScorer()
    values = {f"auc_{name}": auc(*(scores(scorer, side) for side in sides)) for name, sides in pictures.items()}
    if not settings:
        pooled = [Faces.cat(list(side)) for side in zip(*pictures.values(), strict=True)]  # all real, and all fake
        for quality in QUALITIES:
            real, fake = (scores(scorer, side, quality) for side in pooled)
            values[f"auc_quality_{quality}"] = auc(real, fake)
            values[f"false_alarms_quality_{quality}"] = float((real > 0).float().mean())
            values[f"caught_quality_{quality}"] = float((fake > 0).float().mean())
    return pd.DataFrame({"judge": "truth", "metric": list(values), "value": list(values.values())})


report = partial(one_shot.report, metrics=[f"auc_{name}" for name in SWAPS])
