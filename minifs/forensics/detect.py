"""Judge a file: is a face in it a swap, does it show no sign of one, or can the detector not tell?"""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from scipy.special import expit

from minifs import ASSETS, UserError
from minifs.evaluation.takes import require_same_take
from minifs.experts import Experts
from minifs.faces.track import face_batches
from minifs.files import check_input
from minifs.forensics import emotion
from minifs.forensics.cues import CUES, clip_cues, read_faces
from minifs.forensics.detail import read_detail
from minifs.forensics.fakes import SIZE
from minifs.forensics.network import ImageScorer
from minifs.geometry import Faces
from minifs.media.marks import is_marked
from minifs.media.outputs import output_folder

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CAVEAT = "This detector knows only this course's swaps. Its score is no evidence about a real case."
CUE_WEIGHTS = ASSETS / "detector" / "cues.json"
ENOUGH_FRAMES = 25  # for the cues of a clip to count
MOST_FROM_CUES = 1.0  # the most that they lower the log-odds
# docs/forensics.md says on what these were chosen.
SHARP_ENOUGH = -0.75  # about a crop of 80 px. A head with less detail is nearly as soft as a swap
SHARP_EYES = -0.7  # no face of 64 px has sharper ones, but a beautified face does
SOFT, SOFTEST = 0.4, 1.25  # eyes under the first are like a real face's, and past the second add nothing more
SOFTNESS_WEIGHT = 8  # log-odds for each unit of softness over 1
GRAINY = -0.5  # a head with more grain has not been smoothed
SURE = 6  # the network's log-odds that then need no soft eyes. Real faces reach 5: check it after retraining

VERDICTS = ["no sign of a swap", "cannot tell", "likely a swap"]  # from the least suspect
NO_SIGN, CANNOT_TELL, SWAP = VERDICTS


def read_file(path: str | Path, experts: Experts, scorer: ImageScorer) -> pd.DataFrame:
    """A row for each face in each frame."""
    rows = []
    for frames, tracks, images, landmarks in face_batches(path, experts):
        faces = Faces.cut(images, landmarks, SIZE)
        x, y = (landmarks.mean(1) / torch.tensor(images[0].shape[1::-1])).T.numpy()
        place = pd.DataFrame({"frame": frames, "track": tracks, "x": x, "y": y})
        place["log_odds"] = scorer(faces.images).numpy()
        measures = [read_detail(images, landmarks), read_faces(faces, experts)]
        # As plain numbers: small arrays that stay would splinter the heap, and memory would grow with the clip.
        rows += place.join(measures).to_dict("records")
    return pd.DataFrame(rows)


def detailed(frames: pd.DataFrame) -> pd.DataFrame:
    """The rows in which the head has detail enough to show a swap."""
    return frames[frames["sharpness"] > SHARP_ENOUGH]


def evidence(frames: pd.DataFrame) -> dict[str, float]:
    """What each part adds to the log-odds that one face is a swap."""
    clear = detailed(frames)
    image, softness = (clear if len(clear) else frames)[["log_odds", "softness"]].mean()
    parts = {"image": image, "softness": SOFTNESS_WEIGHT * (min(max(softness, SOFT), SOFTEST) - 1)}
    if len(frames) < ENOUGH_FRAMES:
        return parts
    model, cues = json.loads(CUE_WEIGHTS.read_bytes()), clip_cues(frames)
    # The weights were learnt from lively avatars. A real person may well stare, so a cue only counts in their favour.
    votes = np.array([model[name]["weight"] * (cues[name] - model[name]["centre"]) for name in CUES]).clip(max=0)
    votes /= max(-votes.sum() / MOST_FROM_CUES, 1)
    return parts | dict(zip(CUES, votes.tolist(), strict=True))


def decide(frames: pd.DataFrame) -> dict[str, Any]:
    """The answer for one face. The network takes some smooth real faces for swaps, so it needs a second sign."""
    parts, clear = evidence(frames), detailed(frames)
    soft, trust = clear["softness"].mean() > SOFT, len(clear) / len(frames)
    eyes = (clear["sharpness"] - clear["softness"]).mean()
    suspect = sum(parts.values()) > 0
    if trust < 0.5:
        verdict, reason = CANNOT_TELL, "the head is too small, enlarged or blurred for a swap to show"
    elif soft and eyes < SHARP_EYES and suspect:
        verdict, reason = SWAP, "the face has a swap's texture, and its eyes are softer than the head around it"
    elif clear["grain"].mean() > GRAINY and parts["image"] > SURE and suspect:
        verdict, reason = SWAP, "the face has a swap's texture, and the head around it shows no sign of smoothing"
    elif soft:
        verdict, reason = CANNOT_TELL, "the eyes are softer than the head, but smoothing or poor focus can do that too"
    elif parts["image"] > 0:
        verdict, reason = CANNOT_TELL, "the face has a swap's texture, but a filter or compression can do that too"
    else:
        verdict, reason = NO_SIGN, "the face has a natural texture, and its eyes are as sharp as the head around it"
    score = None if verdict == CANNOT_TELL else float(expit(sum(parts.values())))
    return {"verdict": verdict, "reason": reason, "score": score, "log_odds": parts, "trust": trust}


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
    """`score` runs from 0 (real) to 1 (a swap), and is None where the detector cannot tell.

    It comes from the pixels alone, and `marked` from the metadata alone. Of several faces the most suspect is
    reported, leaving out those that are only glimpsed. `original` adds the paper's paired measures, over the
    frames that both files have. `out` is a folder for `frames.csv` and `frames.png`.
    """
    inputs = [check_input(file) for file in filter(None, (path, original))]  # both, before the slow work on one
    experts, scorer = experts or Experts(), ImageScorer(model)
    with output_folder(out, inputs, overwrite, ["frames.csv", "frames.png"]) if out else nullcontext() as draft:
        if original:
            require_same_take(inputs[1], inputs[0], experts)
        table = read_file(path, experts, scorer)
        theirs = read_file(original, experts, scorer) if original else table[:0]
        least = table["track"].value_counts().max() / 10
        faces = [(decide(rows), rows, beside(rows, theirs)) for _, rows in table.groupby("track") if len(rows) >= least]
        result, frames, same = max(faces, key=lambda face: suspicion(face[0], face[2]))
        result |= {"marked": is_marked(path), "faces": len(faces), "track": int(frames["track"].iloc[0])}
        result |= {"frames": len(frames), "entropy_bits": float(frames["entropy_bits"].mean()), "caveat": CAVEAT}
        if original:
            if same.empty:
                raise UserError(f"{original} never has a face where {path} does. An original must show the same view.")
            result |= paired(same, frames.loc[same.index]) | {"compared_frames": len(same)}
            frames = frames.join(same[["entropy_bits", "emotion"]].add_prefix("original_"))
        if draft:
            from minifs.viz import save_figure

            names = {name: frames[name].map(dict(enumerate(emotion.NAMES))) for name in frames.filter(like="emotion")}
            frames.assign(**names).round(4).to_csv(draft / "frames.csv", index=False)
            save_figure(explain(frames, result), draft / "frames.png")
    return result


def suspicion(result: dict[str, Any], original: pd.DataFrame) -> tuple[int, bool, float]:
    """Orders faces by their verdict. Among equals, one that the original also shows comes first."""
    return VERDICTS.index(result["verdict"]), not original.empty, sum(result["log_odds"].values())


def describe(result: dict[str, Any]) -> str:
    """What `detect` found, as text. The first line is the answer."""
    # Metadata is no part of the score, but an answer that passed over it would mislead.
    mark = " The file's metadata says that it is synthetic." if result["marked"] else ""
    lines = [f"{result['verdict'].capitalize()}: {result['reason']}.{mark}", result["caveat"]]
    if result["score"] is None:
        lines += [f"score: none ({CANNOT_TELL})"]
    else:
        lines += [f"score: {result['score']:.3f}, from 0 (real) to 1 (a swap)"]
        lines += [f"log-odds from {name}: {value:+.2f}" for name, value in result["log_odds"].items()]
    lines += [f"track: {result['track']}" + (f", the most suspect of {result['faces']}" if result["faces"] > 1 else "")]
    lines += [f"frames: {result['frames']}, of which {result['trust']:.0%} have enough detail"]
    measures = (name for name in result if any(word in name for word in ("entropy", "emotion", "compared")))
    lines += [f"{name}: {round(result[name], 3)}" for name in measures]
    return "\n".join([*lines, f"marked as synthetic: {'yes' if result['marked'] else 'no'}"])


def explain(frames: pd.DataFrame, result: dict[str, Any]) -> "Figure":
    """What each frame showed, beside what each part added to the score."""
    import matplotlib.pyplot as plt

    panels = {"log_odds": "network's\nlog-odds", "sharpness": "head's\nsharpness", "softness": "eyes'\nsoftness"}
    panels |= {
        "entropy_bits": "entropy\n(bits)",
        "emotion": "",
        "eye_yaw_deg": "eyes'\nyaw (°)",
        "eye_opening": "eyes\nopen",
    }
    figure, axes = plt.subplot_mosaic(
        [[name, "parts"] for name in panels], figsize=(9, 7), width_ratios=(3, 1), layout="constrained"
    )
    for name, label in panels.items():
        if f"original_{name}" in frames:
            axes[name].plot(frames["frame"], frames[f"original_{name}"], ".-", color="0.65", label="original")
        axes[name].plot(frames["frame"], frames[name], ".-", label="this file")
        axes[name].set_ylabel(label)
        axes[name].tick_params(labelbottom=name == "eye_opening")
    for name, threshold in {"log_odds": 0, "sharpness": SHARP_ENOUGH, "softness": SOFT}.items():
        axes[name].axhline(threshold, color="k", lw=0.8, ls=":")
    axes["emotion"].set_yticks(range(len(emotion.NAMES)), emotion.NAMES, fontsize=6)
    axes["entropy_bits"].legend(fontsize=7, ncols=2)
    axes["eye_opening"].set_xlabel("frame")
    parts = result["log_odds"]
    axes["parts"].barh(list(parts), list(parts.values()), color=["C3" if v > 0 else "C0" for v in parts.values()])
    axes["parts"].axvline(0, color="k", lw=0.8)
    axes["parts"].set(xlabel="← real   log-odds   swap →", title=result["verdict"], ylim=(5.5, -0.5))
    figure.suptitle(CAVEAT, fontsize=10)
    return figure
