"""The tour: swap the shipped pair, and set the result beside the truth."""

import json
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from minifs.avatars import Scene, talking_clip
from minifs.evaluation import Trial, summarise
from minifs.geometry import PUPILS, angle_between
from minifs.media.outputs import output_folder
from minifs.methods import load_swapper
from minifs.methods.liae import LIAESettings
from minifs.swap import Swapper
from minifs.viz import gaze, save_figure, show

SOURCE, TARGET = LIAESettings.source_person, LIAESettings.target_person  # the pair that the shipped LIAE has learnt
POSES = [
    Scene(TARGET, (0, -22), (0, 0, 0), place=1),
    Scene(TARGET, (2, 24), (0, 6, 3), "happiness", place=2),
    Scene(TARGET, (14, 4), (2, -18, 0), place=12),
    Scene(TARGET, (-15, 12), (-4, 20, -4), "surprise", 0.7, place=4),
    Scene(TARGET, (8, -32), (3, -12, 0), "anger", 0.7, place=7),
    Scene(TARGET, (-10, -14), (0, 8, 2), actions={"jawOpen": 0.2, "mouthFunnel": 0.5}, place=8),
]


def gaze_figure(swapper: Swapper, scenes: list[Scene] = POSES) -> Figure:
    """Target, swap and true swap, with the true gaze in green, and the judge's reading in pink with its error."""
    trial = Trial([SOURCE] * len(scenes), scenes, swapper.size)
    rows = {"target": trial.target.images, "swap": trial.swap(swapper), "true swap": trial.true_swap}
    figure, plate = show(rows, inches=1.6), {"fc": "k", "ec": "none", "alpha": 0.6, "pad": 1.5}
    for n, images in enumerate(rows.values()):
        axes, read = figure.axes[n * len(scenes) :], trial.experts.judge(images)
        gaze.arrows(axes, trial.target.landmarks[:, PUPILS], trial.truth.gaze_deg, gaze.TRUE)
        gaze.arrows(axes, trial.target.landmarks[:, PUPILS], read.gaze_deg, gaze.READ)
        for ax, error in zip(axes, angle_between(read.gaze_deg, trial.truth.gaze_deg), strict=False):
            ax.text(0.97, 0.97, f"{error:.1f}°", color="w", ha="right", va="bottom", bbox=plate)
    figure.suptitle("Synthetic faces. Green: true gaze. Pink: the judge's reading, with its error.", fontsize=10)
    return figure


def clip_figure(swappers: dict[str, Swapper], seconds: float = 5, source: int = SOURCE, target: int = TARGET) -> Figure:
    """The true gaze through a talking clip, and what the judge reads from each swapper's version of it."""
    scenes = talking_clip(target, seconds)
    trial = Trial([source] * len(scenes), scenes, next(iter(swappers.values())).size)
    gazes = {name: trial.experts.judge(trial.swap(swapper)).gaze_deg for name, swapper in swappers.items()}
    shut = torch.tensor([scene.actions["eyeBlink"] > 0.3 for scene in scenes])
    return gaze.over_time(torch.arange(len(scenes)) / 25, {"truth": trial.truth.gaze_deg} | gazes, shut)


def demo(out: str | Path, pictures: int = 200, overwrite: bool = False) -> dict[str, Any]:
    """Write the tour's figures and scores to a folder. Returns each condition's mean scores."""
    with output_folder(out, (), overwrite, ["swaps.png", "gaze-over-time.png", "scores.csv", "scores.json"]) as draft:
        swapper = load_swapper("liae")
        save_figure(gaze_figure(swapper), draft / "swaps.png")
        save_figure(clip_figure({"swap": swapper}), draft / "gaze-over-time.png")
        trial = Trial.of([(SOURCE, TARGET)], pictures, swapper.size)
        scores = summarise(trial.measure({"swap": trial.swap(swapper)} | trial.controls())).round(4)
        scores.to_csv(draft / "scores.csv", index=False)
        means = {
            name: dict(zip(rows["metric"], rows["value"], strict=True))
            for name, rows in scores.groupby("condition", sort=False)
        }
        (draft / "scores.json").write_text(json.dumps(means, indent=1), encoding="utf-8")
    return means
