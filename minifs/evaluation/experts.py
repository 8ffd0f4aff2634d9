"""How good the experts themselves are, on avatars that none of them has seen."""

from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor

from minifs import metrics
from minifs.avatars import Scene, render
from minifs.avatars.head import head_model
from minifs.data.avatars import TEST_PEOPLE
from minifs.evaluation.avatars import source_scene, target_scene
from minifs.evaluation.measure import as_table
from minifs.experts import Experts
from minifs.geometry import PARTS, PUPILS, angle_between


def mean_iou(table: pd.DataFrame) -> pd.Series:
    """Each part's intersection over union, over all the pixels of some rows of `check_experts`."""
    both, either = (pd.Series({p: table[f"{p} {kind}"].sum() for p in PARTS}) for kind in ("both", "either"))
    return both / either  # NaN for a part that none of them shows


def _overlaps(found: Tensor, true: Tensor) -> dict[str, Tensor]:
    columns = {}
    for value, part in enumerate(PARTS):
        columns[f"{part} both"] = ((found == value) & (true == value)).sum((1, 2))
        columns[f"{part} either"] = ((found == value) | (true == value)).sum((1, 2))
    return columns


@torch.no_grad()
def check_experts(people: int = 200, each: int = 3, size: int = 128, experts: Experts | None = None) -> pd.DataFrame:
    """A row for each picture, with its skin tone, its head's yaw, and each expert's error on it.

    Pictures have any pose, light and expression, a stranger's hair and glasses, and now and then something held
    before the face. A recogniser must find their person among one frontal picture of each of the people. It is
    also tried on plain pictures, where only the pose, the gaze and the light have changed.
    """
    experts, persons, tables = experts or Experts(), TEST_PEOPLE[5000 : 5000 + people], []
    gallery = render([source_scene(person) for person in persons], size)[0].images
    recognisers = {"identity": experts.identity, "identity-judge": experts.identity_judge}
    known = {name: recognise(gallery) for name, recognise in recognisers.items()}
    for start in range(0, people, 16):
        group = persons[start : start + 16]
        scenes = [replace(target_scene(p, n), style=p + 1 + n) for p in group for n in range(each)]
        faces, truth = render(scenes, size)
        plain = render([Scene(s.person, s.gaze_deg, s.head_deg, place=s.place) for s in scenes], size)[0].images
        images, true_pupils = faces.images, faces.landmarks[:, PUPILS]
        judged, face, (landmarks, _) = (experts.judge(images), experts.face_judge(images), experts.landmarks(images))
        eye_distance = (true_pupils[:, 0] - true_pupils[:, 1]).norm(dim=-1)
        rest = head_model().points(head_model().rest)
        columns = {
            "tone": truth.tone,
            "head_yaw_deg": truth.head_deg[:, 1],
            "landmarks, % of eye distance": 100 * (landmarks - faces.landmarks).norm(dim=-1).mean(1) / eye_distance,
            "landmarks' pupils, %": metrics.eye_landmark_distance(landmarks[:, PUPILS], true_pupils),
            "judge's pupils, %": metrics.eye_landmark_distance(judged.pupils, true_pupils),
            "gaze teacher, °": angle_between(experts.gaze(images), truth.gaze_deg),
            "gaze judge, °": angle_between(judged.gaze_deg, truth.gaze_deg),
            "head pose, °": angle_between(face["head_deg"], truth.head_deg),
            "expression": metrics.expression_distance(face["actions"], truth.actions),
            "shape, mm": metrics.shape_distance_mm(face["shape"] + rest, truth.shape),
        }
        for name, recognise in recognisers.items():
            for kind, probes in {"plain": plain, "any": images}.items():
                found = metrics.identity_retrieval(recognise(probes), known[name], faces.person - persons[0])
                columns[f"{name} retrieval, {kind}, %"] = 100 * found
        tables.append(as_table(columns | _overlaps(experts.parse(images).argmax(1), truth.parts)))
    return pd.concat(tables, ignore_index=True)


def by_group(table: pd.DataFrame, groups: pd.Series) -> pd.DataFrame:
    """The mean errors of `check_experts`: a row for each measure, and a column for all pictures and each group."""
    names = [name for name in table.columns[2:] if not name.endswith((" both", " either"))]
    parts = {"all": table} | dict(iter(table.groupby(groups, observed=True)))
    return pd.DataFrame(
        {name: {**rows[names].mean(), "parser, mean IoU": mean_iou(rows).mean()} for name, rows in parts.items()}
    )


def by_tone(table: pd.DataFrame) -> pd.DataFrame:
    return by_group(table, pd.cut(table["tone"], [0, 1 / 3, 2 / 3, 1], labels=["lightest", "middle", "darkest"]))


def by_yaw(table: pd.DataFrame) -> pd.DataFrame:
    turned = table["head_yaw_deg"].abs()
    return by_group(table, pd.cut(turned, [-1, 10, 25, 90], labels=["0–10°", "10–25°", "over 25°"]))
