from dataclasses import replace

import numpy as np
import pytest
import torch
from skimage.measure import points_in_poly

from minifs import UserError
from minifs import geometry as g
from minifs.avatars import EMOTIONS, Scene, portraits, random_scene, render, talking_clip, true_swap
from minifs.avatars.people import person, style
from minifs.avatars.raster import depth_buffer, rasterise
from minifs.data.avatars import JUDGE_PEOPLE, TEST_PEOPLE, TRAIN_PEOPLE, avatar_set
from minifs.data.faceset import FaceSet

BARE = next(n for n in range(99) if not style(n).glasses and style(n).cut == "short")


@pytest.mark.parametrize("seed", range(5))
def test_rasteriser_covers_what_scikit_image_says_is_inside(seed):
    vertices = torch.rand(1, 3, 3, generator=torch.Generator().manual_seed(seed)) * 1.4 - 0.2
    fragments = rasterise(vertices, torch.tensor([[0, 1, 2]]), 40, two_sided=True)
    centres = g.pixel_centres(40, 40).view(-1, 2)
    assert sorted(fragments.pixel.tolist()) == np.flatnonzero(points_in_poly(centres, vertices[0, :2].T)).tolist()
    torch.testing.assert_close(fragments.interpolate(vertices)[:2].T, centres[fragments.pixel], atol=1e-4, rtol=0)


def test_the_nearer_triangle_wins():
    triangle = torch.tensor([[-1.0, -1, 4], [-1, 4, -1]])
    vertices = torch.cat([triangle.repeat(1, 2), torch.tensor([[1.0, 1, 1, 5, 5, 5]])])[None]
    depth, nearest = depth_buffer(rasterise(vertices, torch.arange(6).view(2, 3), 4), 16)
    assert depth.tolist() == pytest.approx([5] * 16) and nearest.corners.unique().tolist() == [3, 4, 5]


def test_a_picture_does_not_depend_on_its_batch():
    scenes = [random_scene(person, 1) for person in range(20)]
    torch.testing.assert_close(render(scenes)[0].images[17], render(scenes[17:18])[0].images[0], atol=0.02, rtol=0)


@pytest.mark.parametrize("gaze", [(0, 0), (0, 20), (0, -20), (8, 10)])
def test_the_pupil_is_drawn_at_its_landmark(gaze):
    faces, truth = render([Scene(BARE, gaze, actions={"eyeWide": 1})], 256)
    centres, brightness = g.pixel_centres(256, 256), faces.images[0].mean(0)
    for pupil in faces.landmarks[0, g.PUPILS]:
        eye = (truth.parts[0] == g.PARTS.index("eyes")) & ((centres - pupil).norm(dim=-1) < 0.1)
        dark = eye & (brightness < brightness[eye].min() + 0.03)
        assert (centres[dark].mean(0) - pupil).norm() < 0.008


def test_positive_angles_point_up_and_to_the_images_right():
    ahead, eyes, head = portraits([Scene(0), Scene(0, gaze_deg=(10, 20)), Scene(0, head_deg=(10, 20, 0))], 32)[
        0
    ].landmarks
    assert (eyes - ahead)[68].sign().tolist() == (head - ahead)[30].sign().tolist() == [1, -1]


def test_truth_is_given_as_the_crop_shows_it():
    scene = Scene(0, gaze_deg=(0, 20), head_deg=(0, 0, 30))
    assert portraits([scene], 16)[1].gaze_deg[0].tolist() == pytest.approx([0, 20], abs=1e-3)
    assert render([scene], 16)[1].gaze_deg[0].tolist() == pytest.approx([-9.85, 17.5], abs=0.6)  # levelled by 30°


def test_a_true_swap_changes_the_face_and_keeps_the_rest():
    target = replace(random_scene(5, 3), holding="card")
    faces, truth = portraits([target, true_swap(target, 6), true_swap(target, 5)], 96)
    change = (faces.images[1] - faces.images[0]).abs().mean(0)
    for part, changes in {"nose": True, "occluder": False, "background": False}.items():
        assert (change[(truth.parts == g.PARTS.index(part)).all(0)].median() > 0.01) == changes
    torch.testing.assert_close(faces.images[2], faces.images[0])
    torch.testing.assert_close(truth.gaze_deg[1], truth.gaze_deg[0])
    torch.testing.assert_close(truth.actions[1], truth.actions[0])


def test_people_differ_in_shape_and_span_the_skin_tones():
    people = [person(number) for number in range(60)]
    shapes = render([Scene(number) for number in range(20)], 16)[1].shape
    apart = (shapes[:, None] - shapes).norm(dim=2).mean(-1) + torch.eye(20)
    assert apart.min() > 0.1  # cm
    lightness = [float(who.skin.mean()) for who in people]
    assert max(lightness) > 8 * min(lightness)


def test_emotions_move_the_mouth_as_they_should():
    points = dict(zip(EMOTIONS, portraits([Scene(0, emotion=name) for name in EMOTIONS], 16)[0].landmarks, strict=True))
    assert len(points) == 7
    assert points["happiness"][48, 1] < points["neutral"][48, 1] < points["sadness"][48, 1]
    assert points["surprise"][66, 1] > points["neutral"][66, 1] + 0.02


def test_clips_have_saccades_blinks_and_speech():
    scenes = talking_clip(2, 10)
    assert len(scenes) == 250 and len({scene.place for scene in scenes}) == 1
    gaze = torch.tensor([scene.gaze_deg for scene in scenes])
    speed = g.angle_between(gaze[1:], gaze[:-1]) * 25
    assert speed.median() < 20 and (speed > 150).sum() >= 5  # still, then a jump
    assert 2 <= np.diff([int(scene.actions["eyeBlink"] > 0.6) for scene in scenes]).clip(0).sum() <= 10
    assert np.std([scene.actions["jawOpen"] for scene in scenes]) > 0.05


@pytest.mark.parametrize("mistake", [{"emotion": "joy"}, {"actions": {"grin": 1}}, {"holding": "cat"}])
def test_a_wrong_name_lists_the_right_ones(mistake):
    with pytest.raises(UserError, match="Choose from"):
        render([Scene(0, **mistake)])


def test_a_set_is_cached_and_gives_back_the_rendered_crop():
    faces = avatar_set([3, 4], 3, 48)
    written = (faces.folder / "images.bin").stat().st_mtime_ns
    assert (avatar_set([3, 4], 3, 48).folder / "images.bin").stat().st_mtime_ns == written
    assert faces.person.tolist() == [3, 3, 3, 4, 4, 4]
    direct, truth = render([random_scene(4, 1)], 48)
    stored = faces.faces(torch.tensor([4]), 48)
    assert (stored.images - direct.images).abs().mean() < 0.01
    torch.testing.assert_close(stored.landmarks, direct.landmarks, atol=1e-4, rtol=0)
    torch.testing.assert_close(faces.truth(torch.tensor([4]))["gaze_deg"], truth.gaze_deg, atol=1e-3, rtol=0)


def test_a_set_that_is_cut_short_leaves_nothing_or_is_named(tmp_path):
    def batches():
        yield render([Scene(0)], 16)[0], {}
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        FaceSet.write(tmp_path / "set", batches())
    assert not list(tmp_path.iterdir())
    FaceSet.write(tmp_path / "set", [(render([Scene(0)], 16)[0], {})])
    (tmp_path / "set" / "images.bin").write_bytes(b"short")
    with pytest.raises(UserError, match="not a whole face set"):
        FaceSet(tmp_path / "set")


def test_nobody_is_on_two_sides():
    assert TEST_PEOPLE.stop <= TRAIN_PEOPLE.start and TRAIN_PEOPLE.stop <= JUDGE_PEOPLE.start
