"""Score a file: the image network on every face, and for a clip a smaller say from how the face behaves."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from scipy.special import expit

from minifs import ASSETS, UserError
from minifs.experts import Experts
from minifs.faces.track import face_batches
from minifs.files import check_input
from minifs.forensics import emotion
from minifs.forensics.cues import CUES, clip_cues, read_faces
from minifs.forensics.fakes import SIZE
from minifs.forensics.network import PRIOR, ImageScorer
from minifs.geometry import Faces, crop_side
from minifs.media.marks import is_marked
from minifs.media.outputs import output_folder

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CAVEAT = "This detector knows only this course's swaps. Its score is no evidence about a real case."
CUE_WEIGHTS = ASSETS / "detector" / "cues.json"
ENOUGH_FRAMES = 25  # for the cues of a clip to count
# The cues were learnt from avatars, who glance about more than a person who reads to a camera. So they can only
# tip a close call: this is the most that they move the log-odds.
MOST_FROM_CUES = 1.0


def trust(crop_px: np.ndarray) -> np.ndarray:
    """How far a face's evidence counts, from 0 to 1: the share that it has of the pixels beyond a swap's own 64².

    A real face that small is as soft as a swap, and would be accused of being one.
    """
    return ((crop_px**2 - 64**2) / (SIZE**2 - 64**2)).clip(0, 1)


def read_file(path: str | Path, experts: Experts, scorer: ImageScorer) -> pd.DataFrame:
    """A row for each face in each frame. `.attrs["frames"]` counts the frames, with a face or without."""
    rows, count = [], 0
    for count, seen in face_batches(path, experts):  # noqa: B007
        if not seen:
            continue
        frames, tracks, images, landmarks = zip(*seen, strict=True)
        faces = Faces.cut(list(images), torch.stack(landmarks), SIZE)
        x, y = (torch.stack(landmarks).mean(1) / torch.tensor(images[0].shape[1::-1])).T.numpy()
        place = pd.DataFrame({"frame": frames, "track": tracks, "x": x, "y": y})
        place["trust"] = trust(crop_side(faces.matrices).numpy())
        odds = PRIOR + place["trust"] * (scorer(faces.images).numpy() - PRIOR)
        # As plain numbers: small arrays that stay would splinter the heap, and memory would grow with the clip.
        rows += place.join(read_faces(faces, experts)).assign(log_odds=odds).to_dict("records")
    table = pd.DataFrame(rows)
    table.attrs["frames"] = count
    return table


def evidence(frames: pd.DataFrame) -> dict[str, float]:
    """What each part adds to the log-odds that one face is a swap."""
    parts = {"image": float(frames["log_odds"].mean())}
    if len(frames) < ENOUGH_FRAMES:
        return parts
    model, cues = json.loads(CUE_WEIGHTS.read_bytes()), clip_cues(frames)
    votes = np.array([model[name]["weight"] * (cues[name] - model[name]["centre"]) for name in CUES])
    votes *= frames["trust"].mean() / max(np.abs(votes).sum() / MOST_FROM_CUES, 1)
    return parts | dict(zip(CUES, votes.tolist(), strict=True))


def paired(original: pd.DataFrame, altered: pd.DataFrame) -> dict[str, float]:
    """The forensics paper's two measures, from the rows of one face in the same frames of two clips."""
    before, after = float(original["entropy_bits"].mean()), float(altered["entropy_bits"].mean())
    entropies = {"original_entropy_bits": before, "entropy_bits": after, "entropy_change_bits": after - before}
    return entropies | emotion.differences(original["emotion"], altered["emotion"])


def beside(frames: pd.DataFrame, original: pd.DataFrame) -> pd.DataFrame:
    """For each of one face's rows, that of the original's face in the same place, where there is one."""
    both = frames[["frame", "x", "y"]].reset_index().merge(original, on="frame", suffixes=("_there", ""))
    both["apart"] = np.hypot(both["x"] - both["x_there"], both["y"] - both["y_there"])
    return both[both["apart"] < 0.1].sort_values("apart").drop_duplicates("index").set_index("index").sort_index()


def detect(
    path: str | Path,
    original: str | Path | None = None,
    out: str | Path | None = None,
    experts: Experts | None = None,
    model: str | Path = "detector",
    overwrite: bool = False,
) -> dict[str, Any]:
    """`score` comes from the pixels alone, from 0 (real) to 1 (a swap), and `marked` from the metadata alone.

    Of several faces the most suspect is reported, leaving out those that are only glimpsed. `original` adds the
    paper's paired measures. `out` is a folder for `frames.csv` and `frames.png`.
    """
    inputs = [check_input(file) for file in filter(None, (path, original))]  # both, before the slow work on one
    experts, scorer = experts or Experts(), ImageScorer(model)
    table = read_file(path, experts, scorer)
    least = table["track"].value_counts().max() / 10
    faces = [rows for _, rows in table.groupby("track") if len(rows) >= least]
    frames = max(faces, key=lambda rows: sum(evidence(rows).values()))
    parts = evidence(frames)
    result = {"score": float(expit(sum(parts.values()))), "marked": is_marked(path), "log_odds": parts}
    result |= {"track": int(frames["track"].iloc[0]), "frames": len(frames), "caveat": CAVEAT}
    result |= {name: float(frames[name].mean()) for name in ("trust", "entropy_bits")}
    if original:
        theirs = read_file(original, experts, scorer)
        if theirs.attrs["frames"] != table.attrs["frames"]:
            counts = f"{theirs.attrs['frames']} frames and {path} has {table.attrs['frames']}"
            raise UserError(f"{original} has {counts}. An original must match frame for frame.")
        if (same := beside(frames, theirs)).empty:
            raise UserError(f"{original} never has a face where {path} does. An original must show the same view.")
        result |= paired(same, frames.loc[same.index])
        frames = frames.join(same[["entropy_bits", "emotion"]].add_prefix("original_"))
    if out:
        from minifs.viz import save_figure

        with output_folder(out, inputs, overwrite) as draft:
            names = {
                column: frames[column].map(dict(enumerate(emotion.NAMES))) for column in frames.filter(like="emotion")
            }
            frames.assign(**names).round(4).to_csv(draft / "frames.csv", index=False)
            save_figure(explain(frames, parts), draft / "frames.png")
    return result


def explain(frames: pd.DataFrame, parts: dict[str, float]) -> "Figure":
    """What each frame showed, beside what each part added to the score."""
    import matplotlib.pyplot as plt

    panels = {"score": "network's\nscore", "entropy_bits": "entropy\n(bits)", "emotion": ""}
    panels |= {"eye_yaw_deg": "eyes'\nyaw (°)", "eye_opening": "eyes\nopen"}
    figure, axes = plt.subplot_mosaic(
        [[name, "parts"] for name in panels], figsize=(9, 5.6), width_ratios=(3, 1), layout="constrained"
    )
    frames = frames.assign(score=expit(frames["log_odds"]))
    for name, label in panels.items():
        if f"original_{name}" in frames:
            axes[name].plot(frames["frame"], frames[f"original_{name}"], ".-", color="0.65", label="original")
        axes[name].plot(frames["frame"], frames[name], ".-", label="this file")
        axes[name].set_ylabel(label)
        axes[name].tick_params(labelbottom=name == "eye_opening")
    axes["score"].set_ylim(-0.05, 1.05)
    axes["emotion"].set_yticks(range(len(emotion.NAMES)), emotion.NAMES, fontsize=6)
    axes["entropy_bits"].legend(fontsize=7, ncols=2)
    axes["eye_opening"].set_xlabel("frame")
    axes["parts"].barh(list(parts), list(parts.values()), color=["C3" if v > 0 else "C0" for v in parts.values()])
    axes["parts"].axvline(0, color="k", lw=0.8)
    axes["parts"].set(
        xlabel="← real   log-odds   swap →", title=f"score {expit(sum(parts.values())):.2f}", ylim=(4.5, -0.5)
    )
    figure.suptitle(CAVEAT, fontsize=10)
    return figure
