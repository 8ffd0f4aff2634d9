import json
import weakref

import numpy as np
import pytest
import torch
from toy_scenes import landmarks_of, scene, toy_experts

from minifs import UserError
from minifs.avatars import Scene, portraits
from minifs.experts import Experts
from minifs.faces import find
from minifs.faces.follow import KEY_FRAME
from minifs.faces.track import batches, list_faces, track, tracks_of
from minifs.geometry import INNER_LIPS, PUPILS, align, to_uint8, transform, zoom
from minifs.media.images import write_image
from minifs.media.video import write_video


@pytest.fixture
def experts(monkeypatch):
    return toy_experts(monkeypatch)


def centre(landmarks):
    return transform(torch.tensor([[0.5, 0.5]]), align(landmarks))[0].numpy()


def places(frames, experts, **options):
    return [{n: centre(points) for n, points in faces.items()} for _, faces in track(frames, experts, **options)]


@pytest.mark.parametrize("count", [0, 1, 2, 5, 30])
def test_every_frame_comes_back_in_order_and_few_are_searched(experts, count):
    frames = [scene(ann=(40 + 3 * n, 60)) for n in range(count)]
    tracked = list(track(frames, experts))
    assert [id(frame) for frame, _ in tracked] == [id(frame) for frame in frames]
    assert all(list(faces) == [0] for _, faces in tracked)
    assert experts.calls["search"] == -(-count // KEY_FRAME)


def test_only_a_few_frames_are_held(experts):
    held = []

    def frames():
        for n in range(50):
            assert sum(frame() is not None for frame in held) <= 2
            held.append(weakref.ref(frame := scene(ann=(60 + n, 60))))
            yield frame

    assert [len(one.frames) for one in tracks_of(frames(), experts)] == [50]
    large = (np.broadcast_to(np.uint8(0), (4320, 7680, 3)), {})
    assert max(map(len, batches([large] * 20))) == 2


@pytest.mark.parametrize("speed", [1, 4, 9])
@pytest.mark.parametrize("order", [("ann", "bob"), ("bob", "ann")])
def test_two_people_who_cross_keep_their_tracks(experts, order, speed):
    truth = [{"ann": (x, 60), "bob": (240 - x, 62)} for x in range(48, 192, speed)]
    found = places([scene(**{name: where[name] for name in order}) for where in truth], experts)
    assert min(map(len, found)) == 1 and set(found[-1]) == {0, 1}  # one was hidden for a while
    for faces, where in zip(found, truth, strict=True):
        for number, place in faces.items():
            np.testing.assert_allclose(place, where[["ann", "bob"][number]], atol=2.5)


@pytest.mark.parametrize("gone", [3, 60])
def test_a_track_survives_a_loss(experts, gone):
    frames = [scene(ann=(60, 60))] * 5 + [scene()] * gone + [scene(ann=(70, 60))] * 5
    assert [list(faces) for faces in places(frames, experts)] == [[0]] * 5 + [[]] * gone + [[0]] * 5


def test_a_face_that_comes_back_half_hidden_regains_its_track(experts):
    clear, hidden = scene(ann=(60, 60)), scene(ann=(60, 60))
    hidden[66:] = 250
    found = places([clear] * 3 + [scene()] * 30 + [hidden] * 3 + [clear] * 3, experts)
    assert list(found[-1]) == [0]


def test_a_newcomer_is_found_by_the_next_key_frame(experts):
    frames = [scene(bob=(60, 60))] + [scene(bob=(60, 60), ann=(170, 60))] * KEY_FRAME
    last = places(frames, experts)[-1]
    assert (round(last[0][0]), round(last[1][0])) == (60, 170)


def test_a_track_stays_with_its_person_over_cuts(experts):
    shots = [scene(110, ann=(60, 60)), scene(150, bob=(60, 60)), scene(110, bob=(60, 60), ann=(170, 50))]
    found = places([shot for shot in shots for _ in range(5)], experts)
    expected = [{0: 60}] * 5 + [{1: 60}] * 5 + [{0: 170, 1: 60}] * 5
    assert [{n: round(place[0]) for n, place in faces.items()} for faces in found] == expected


def test_someone_who_has_turned_after_a_jump_cut_keeps_their_track_and_a_stranger_does_not_get_it():
    shots = [Scene(36, head_deg=(0, -22, 0), place=1), Scene(36, head_deg=(5, 8, 0), place=2), Scene(6, place=2)]
    frames = to_uint8(portraits(shots, 192)[0].images)
    assert [list(faces) for faces in places(frames.repeat(2, 0), Experts())] == [[0]] * 4 + [[1]] * 2


def test_smoothing_restarts_at_a_cut(experts):
    before = [scene(120, ann=(60, 60))] * 6
    for background, smoothed in [(120, True), (140, False)]:
        found = places(before + [scene(background, ann=(61, 60))] * 6, experts)
        assert (abs(found[5][0][0] - 60) > 0.1) == (abs(found[6][0][0] - 61) > 0.1) == smoothed


def test_smoothing_removes_jitter_without_lag(monkeypatch):
    experts, truth = toy_experts(monkeypatch, noise=0.4), np.array([(40 + 2 * n, 60) for n in range(80)])
    frames = [scene(ann=place) for place in truth]
    raw, steady = (np.array([f[0] for f in places(frames, experts, smooth=s)]) - truth for s in (False, True))
    assert np.diff(steady, axis=0).std() < 0.4 * np.diff(raw, axis=0).std()
    assert abs(steady.mean()) < 0.1 and abs(steady).max() < 1.2


def test_a_quick_shake_is_not_smoothed_away(experts):
    truth = np.array([(100 + round(10 * np.sin(n)), 60) for n in range(30)])
    found = np.array([faces[0] for faces in places([scene(ann=place) for place in truth], experts)])
    assert abs(found - truth).max() < 1.2


def test_saccades_and_lips_stay_sharp(experts, monkeypatch):
    truth = landmarks_of("ann", (60, 60)).repeat(9, 1, 1)
    truth[4:, PUPILS, 0] += 1
    truth[4, INNER_LIPS, 1] += 1
    later = iter(truth[1:])
    monkeypatch.setattr(find, "follow", lambda *_: (next(later)[None], torch.tensor([True])))
    found = torch.stack([faces[0] for _, faces in track([scene(ann=(60, 60))] * 9, experts)])
    torch.testing.assert_close(found, truth, atol=1e-3, rtol=0)


def test_rows_of_a_video(tmp_path, experts):
    write_video(tmp_path / "a.mp4", [scene()] * 17 + [scene(ann=(60, 60), bob=(230, 60))] * 2)
    rows = json.loads(json.dumps(list_faces(tmp_path / "a.mp4", experts)))
    assert [(row["frame"], row["track"]) for row in rows] == [(17, 0), (17, 1), (18, 0), (18, 1)]
    np.testing.assert_allclose(rows[0]["keypoints"][:2], [(51, 50), (69, 50)], atol=1)
    np.testing.assert_allclose(rows[0]["box"], [38.7, 43.8, 81.3, 84.1], atol=1)
    assert rows[1]["box"][2] == 240
    assert [rows[0][f"{part}_{angle}_deg"] for part in ("gaze", "head") for angle in ("pitch", "yaw")] == [
        10,
        -20,
        5,
        -10,
    ]


def test_angles_are_those_of_the_frame(tmp_path, experts, monkeypatch):
    upside_down = transform(landmarks_of("ann", (-60, -60)), zoom(1.0, 180.0))
    monkeypatch.setattr(find, "find_faces", lambda *_: upside_down[None])
    write_image(tmp_path / "a.png", scene())
    (row,) = list_faces(tmp_path / "a.png", experts)
    assert (row["gaze_pitch_deg"], row["gaze_yaw_deg"]) == (-10, 20)


def test_a_file_without_a_face_is_named(tmp_path, experts):
    write_image(tmp_path / "blank.png", scene())
    write_video(tmp_path / "blank.mp4", [scene()] * 3)
    for name in ("blank.png", "blank.mp4"):
        with pytest.raises(UserError, match=f"No face was found in .*{name}"):
            list_faces(tmp_path / name, experts)


def test_a_search_passes_over_known_faces_and_finds_the_rest():
    frame, experts = np.hstack(to_uint8(portraits([Scene(36), Scene(6)], 160)[0].images)), Experts()
    first, second = find.find_faces(frame, experts)
    found = find.find_faces(frame, experts, [first])
    assert (found - second).norm(dim=-1).mean(1).min() < 0.5
    assert len(find.find_faces(np.zeros_like(frame), experts, [first])) == 0
