"""The FaceForensics++ protocol of FaceShifter and GHOST: ten frames of each video, each with its listed source."""

from pathlib import Path

import numpy as np
import pandas as pd

from minifs import UserError
from minifs.data.layouts import videos, youtube_ids
from minifs.experts import Experts
from minifs.faces import find
from minifs.files import BadFile, progress_bar, skipping, user_path
from minifs.media.images import write_image
from minifs.media.outputs import output_folder
from minifs.media.video import Video, spread_frames
from minifs.swap import Swapper, swap_file


def write_protocol(
    root: str | Path,
    out: str | Path,
    swapper: Swapper | None = None,
    method: str = "Deepfakes",
    frames: int = 10,
    experts: Experts | None = None,
    overwrite: bool = False,
) -> Path:
    """Write the frames, and the `pairs.csv` that `evaluate_pairs` scores, whose path it returns.

    The names of `method`'s videos, `<target>_<source>.mp4`, say who is paired. The swaps are the swapper's, from
    the middle frame of the source's video, or without a swapper those of the set itself. A frame or a source
    that shows no face is named and left out, whoever swaps. The frames are spread over the part that both videos have.
    """
    root, experts, rows, skipped = user_path(root), experts or Experts(), [], list[str]()
    originals = {file.stem: file for file in videos(root, "original_sequences/youtube")}
    fakes = {file: file.stem.partition("_")[::2] for file in videos(root, f"manipulated_sequences/{method}")}
    for fake, (target, source) in fakes.items():
        if target not in originals or source not in originals:
            raise UserError(f"{fake} pairs {target} with {source}, but {root} lacks the original of one.")
    people = youtube_ids(root)

    def write_face(path: Path, image: np.ndarray, what: str) -> None:
        if not len(find.find_faces(image, experts)):
            raise BadFile(f"No face was found in {what}.")
        write_image(path, image, synthetic=False)

    with output_folder(out, [root], overwrite, ["pairs.csv"], supersede=True) as draft:
        for fake, (target, source) in progress_bar(fakes.items(), len(fakes), method):
            with skipping(skipped):
                portrait, giver = f"source/{source}.png", originals[source]
                write_face(draft / portrait, next(spread_frames(giver, 1)), f"the middle frame of {giver}")
                shorter = min(originals[target], fake, key=lambda file: Video(file).count)
                sides = [spread_frames(file, frames, like=shorter) for file in (originals[target], fake)]
                for n, (original, theirs) in enumerate(zip(*sides, strict=False)):
                    row = {name: f"{name}/{fake.stem}_{n}.png" for name in ("original", "swapped")}
                    before, after = (draft / name for name in row.values())
                    with skipping(skipped):
                        write_face(before, original, f"frame {n + 1} of the {frames} from {originals[target]}")
                        if swapper:
                            swap_file(before, swapper, after, source=draft / portrait, label=False, experts=experts)
                        else:
                            write_image(after, theirs)
                        rows.append(
                            row | {"source": portrait, "source_person": f"youtube {people.get(source, source)}"}
                        )
        if not rows:
            raise UserError(f"No video of {method} in {root} could be used.")
        pd.DataFrame(rows).to_csv(draft / "pairs.csv", index=False)
    return user_path(out) / "pairs.csv"
