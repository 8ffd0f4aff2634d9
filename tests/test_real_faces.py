"""The built-in experts on real people that none of them has seen. `pytest -s` prints the figures."""

from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
from skimage import data

from minifs import geometry as g
from minifs.data import london
from minifs.experts import Experts
from minifs.faces.find import find_faces
from minifs.faces.track import track_file
from minifs.media.images import read_image

EXPERTS = Experts()
GAZE = {"teacher": EXPERTS.gaze, "judge": lambda images: EXPERTS.judge(images).gaze_deg}
RECOGNISERS = {"teacher": EXPERTS.identity, "judge": EXPERTS.identity_judge}


@pytest.fixture(scope="module")
def photos(real_data):
    """Each view of the test people: a list of (path, picture, landmarks found)."""
    views = {}
    for folder in london.people(real_data / "london", "test"):
        for path in folder.glob("*.jpg"):
            image = read_image(path)
            views.setdefault(path.stem, []).append((path, image, find_faces(image, EXPERTS)))
    return views


def cut(view):
    return g.Faces.cut([image for _, image, _ in view], torch.stack([found[0] for *_, found in view]), 128)


@pytest.fixture(scope="module")
def talkers(real_data):
    """Every fifth frame of the GRID clips, aligned, with MediaPipe's iris offset; and each frame's tracks."""
    table, crops, tracks = pd.read_csv(Path(__file__).parent / "data" / "iris_offsets.csv", comment="#"), [], []
    for clip in table["clip"].unique():
        tracked = list(track_file(real_data / "grid" / clip, EXPERTS))
        tracks += [list(faces) for _, faces in tracked]
        crops += [g.Faces.cut([frame], faces[0][None], 128) for frame, faces in tracked[::5]]
    return g.Faces.cat(crops), table["offset"], tracks


def test_londons_sides_share_nobody(real_data):
    sides = [london.people(real_data / "london", side) for side in ("teacher", "judge", "test")]
    assert len(set().union(*sides)) == sum(map(len, sides)) == 84


def test_london_faces_are_found_and_nothing_else(photos):
    counts = {view: [len(found) for *_, found in rows] for view, rows in photos.items()}
    print({view: f"{sum(found)} in {len(found)}" for view, found in counts.items()})
    for view, found in counts.items():
        assert max(found) == 1 and np.mean(found) >= (1 if "front" in view else 0.9)


def test_pupils_agree_with_londons_own_points(photos):
    own = torch.stack([london.pupils(path) for path, *_ in photos["neutral_front"]])
    ours = torch.stack([found[0, g.PUPILS] for *_, found in photos["neutral_front"]])
    percent = 100 * (ours - own).norm(dim=-1).mean(1) / (own[:, 0] - own[:, 1]).norm(dim=-1)
    print(f"pupils: mean {percent.mean():.2f}%, worst {percent.max():.2f}% of the eye distance")
    assert percent.mean() < 2.5


def test_a_face_that_fills_the_frame_or_lies_small_in_it_is_found(photos):
    for _, image, found in photos["smiling_front"][:4]:
        assert len(find_faces(g.crop(image, g.align(found[0]), 112), EXPERTS)) == 1
        assert len(find_faces(np.pad(cv2.resize(image, (200, 200)), ((500, 380), (1400, 320), (0, 0))), EXPERTS)) == 1


def test_every_grid_frame_has_its_one_face(talkers):
    assert talkers[2] == [[0]] * (14 * 75)


@pytest.mark.parametrize("clip", ["again.mkv", "head-pose-face-detection-male.gif"])
def test_a_small_face_is_followed_and_a_skull_on_a_shirt_is_not(real_data, clip):
    assert {tuple(faces) for _, faces in islice(track_file(real_data / "intel" / clip, EXPERTS), 60)} == {(0,)}


def test_scikit_images_photographs_have_the_faces_that_they_have():
    counts = {"astronaut": 1, "chelsea": 0, "coffee": 0, "hubble_deep_field": 0}
    assert {name: len(find_faces(getattr(data, name)(), EXPERTS)) for name in counts} == counts


@pytest.mark.parametrize("name", GAZE)
def test_frontal_faces_look_at_the_camera(photos, name):
    gaze = GAZE[name](cut(photos["neutral_front"] + photos["smiling_front"]).images)
    off = g.angle_between(gaze, torch.zeros(2)).mean()
    print(f"{name}: frontal faces read {off:.2f}° from the camera")
    assert off < 6


@pytest.mark.parametrize("name", GAZE)
def test_mirroring_flips_yaw_only(photos, name):
    images = cut(photos["neutral_left_3quarter"] + photos["neutral_front"]).images
    gaze, mirrored = GAZE[name](images), GAZE[name](images.flip(-1))
    off = g.angle_between(gaze, mirrored * torch.tensor([1, -1])).mean()
    print(f"{name}: a mirror image reads {off:.2f}° from the mirrored gaze")
    assert off < 0.05 and gaze[:, 1].abs().max() > 30


@pytest.mark.parametrize("name", GAZE)
def test_gaze_follows_the_irises_and_not_only_the_head(talkers, name):
    faces, offsets, _ = talkers

    def correlation(images):
        return np.corrcoef(GAZE[name](images)[:, 1] - EXPERTS.judge(images).head_deg[:, 1], offsets)[0, 1]

    blind = faces.images.lerp(faces.images.mean((2, 3), keepdim=True), g.eye_mask(faces.landmarks, 128))
    print(f"{name}: r = {correlation(faces.images):.2f}; with the eyes painted out, {correlation(blind):.2f}")
    assert correlation(faces.images) >= 0.7 > correlation(blind)


@pytest.mark.parametrize("name", RECOGNISERS)
def test_a_smile_does_not_hide_who_it_is(photos, name):
    neutral, smiling = (RECOGNISERS[name](cut(photos[f"{mood}_front"]).images) for mood in ("neutral", "smiling"))
    right = (smiling @ neutral.T).argmax(1) == torch.arange(len(neutral))
    print(f"{name}: retrieves {right.sum()} of {len(right)}")
    assert right.float().mean() >= 0.9


def test_the_parser_puts_real_features_where_their_landmarks_are(photos):
    faces = cut(photos["smiling_front"])
    parts = EXPERTS.parse(faces.images).argmax(1, keepdim=True).float()
    places = {"eyes": [68, 69], "nose": [29, 30], "lips": [57, 66], "skin": [2, 31], "brows": [20, 20]}
    for part, points in places.items():
        at = faces.landmarks[:, points] if part == "eyes" else faces.landmarks[:, points].mean(1, keepdim=True)
        found = torch.nn.functional.grid_sample(parts, 2 * at[:, None] - 1, "nearest", align_corners=False)
        assert (found == g.PARTS.index(part)).float().mean() >= 0.8, part
