"""Check AmazingFT's attention against the truth: the renderer knows where each point of a face has gone."""

from dataclasses import replace

import pandas as pd
import torch

from minifs.avatars import render
from minifs.evaluation.avatars import source_scene, unseen_pairs
from minifs.losses.ours import attended
from minifs.methods.amazingft import AmazingFTSwapper


def check_attention(swapper: AmazingFTSwapper, count: int = 100, apart_deg: float = 20) -> pd.DataFrame:
    """A row for each landmark of each unseen pair, whose heads are turned `apart_deg` apart.

    `attention` is how far from the same landmark of the source it looks, and `same_position` how far it would
    if it looked straight across. Both are in per cent of the width of the source's face.
    """
    tables = []
    for n, people in enumerate(unseen_pairs(count)):
        source, target = map(source_scene, people)
        pitch, yaw, roll = source.head_deg
        target = replace(target, head_deg=(pitch, yaw + apart_deg * (-1) ** n, roll))
        faces, _ = render([source, target], swapper.size)
        _, matrix = swapper.draw(faces[[1]], swapper.encode(faces[[0]]))
        right, start = faces.landmarks
        looks = {"attention": attended(matrix, start[None])[0], "same_position": start}
        errors = {name: 100 * (x - right).norm(dim=1) / torch.dist(right[0], right[16]) for name, x in looks.items()}
        tables.append(pd.DataFrame({"pair": n, "landmark": range(len(right))} | errors))
    return pd.concat(tables, ignore_index=True)
