"""The forensics paper's two claims, on every alteration; and how well each cue alone tells a clip from real ones.

Nothing trains: a seed picks the people. The clips all show the shipped LIAE's target, for LIAE alone.
"""

from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import pandas as pd

from minifs import UserError
from minifs.data.avatars import TEST_PEOPLE
from minifs.forensics.clips import ALTERATIONS, Clip
from minifs.forensics.cues import CUES, auc, clip_cues
from minifs.forensics.detect import evidence, paired
from minifs.forensics.network import PRESETS, swappers_fingerprint
from minifs.methods.liae import LIAESettings
from minifs.runs import Run, checksum
from minifs.settings import choose
from minifs.studies import one_shot
from minifs.studies.runner import Cell, Study

SHOWN = ["entropy_change_bits", "emotion_mse", "emotion_disagreement", "detector_auc"]
SIGNS = {"entropy": -1, "emotion": 1, "gaze": -1, "blink": -1}  # which way each cue is said to move in a fake


def study(preset: str, changes: dict[str, Any]) -> Study:
    if changes:
        raise UserError("The forensics study trains nothing, so it has no settings to change.")
    choose(PRESETS, preset)
    size = {"clips": 2, "seconds": 0.3} if preset == "smoke" else {"clips": 7, "seconds": 3}
    cells = [Cell(name, seed, "", size) for seed in one_shot.SEEDS for name in ALTERATIONS]
    return Study("forensics", cells, measure, preset, fingerprint())


def fingerprint() -> str:
    """This study and the detector's also depend on the shipped swappers and the shipped detector."""
    return one_shot.fingerprint(swappers_fingerprint(), checksum(Run.open("detector").weights()))


@lru_cache(2)
def originals(seed: int, liae: bool, clips: int, seconds: float) -> list[tuple[Clip, pd.DataFrame]]:
    takes = range(seed * clips, (seed + 1) * clips)
    filmed = [Clip(LIAESettings.target_person if liae else TEST_PEOPLE[4000 + 50 * n], n, seconds) for n in takes]
    return [(clip, clip.read()) for clip in filmed]


def measure(cell: Cell, folder: Path) -> pd.DataFrame:
    filmed = originals(cell.seed, cell.condition == "liae", **cell.settings)
    real, fake = [frames for _, frames in filmed], [clip.read(cell.condition) for clip, _ in filmed]
    values = pd.DataFrame(map(paired, real, fake)).mean().to_dict()
    cues = [pd.DataFrame(map(clip_cues, side)) for side in (real, fake)]
    values |= {f"{name}_cue_auc": auc(*(SIGNS[name] * side[name] for side in cues)) for name in CUES}
    values["detector_auc"] = auc(*([sum(evidence(frames).values()) for frames in side] for side in (real, fake)))
    return pd.DataFrame({"judge": "forensics", "metric": list(values), "value": list(values.values())})


report = partial(one_shot.report, metrics=SHOWN)
