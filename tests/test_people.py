"""Who is swapped and learnt from: one track is one person, and in doubt nobody is chosen."""

import json
from itertools import islice

import cv2
import numpy as np
import pytest
from commands import answer, minifs, refusal

from minifs import UserError
from minifs.avatars import Scene, portraits, talking_clip
from minifs.data import london
from minifs.data.faceset import FaceSet
from minifs.experts import Experts
from minifs.faces.cast import by_likeness, owner
from minifs.faces.find import find_faces
from minifs.faces.track import Track, find_tracks, tracks_of
from minifs.geometry import to_uint8
from minifs.media.images import read_image, write_image
from minifs.media.video import read_frames, write_video

MAN, WOMAN, ALIKE_MAN, ALIKE_WOMAN = "talker_a/bbaf2n", "others/lwbsza", "talker_b/pwij3p", "others/lrwp9a"
SWAP = "--model warp --source stranger.png"


def picture(person, size=160, **scene):
    return to_uint8(portraits([Scene(person, **scene)], size)[0].images[0])


def talker(data, name, count):
    return list(islice(read_frames(data / "grid" / f"{name}.mpg")[0], count))


def transition(before, after, kind, length):
    """Frames that pass from one clip to the other, and the second one's share of each."""
    shares = np.clip((np.arange(len(before)) - 3) / length, 0, 1)
    edge = [round(share * before[0].shape[1]) for share in shares]
    if kind == "wipe":
        return [np.hstack([b[:, :x], a[:, x:]]) for a, b, x in zip(before, after, edge, strict=True)], shares
    return [cv2.addWeighted(a, 1 - t, b, t, 0) for a, b, t in zip(before, after, shares, strict=True)], shares


def assert_parted(frames, shares):
    first, *between, last = (shares[one.frames] for one in tracks_of(frames, Experts()))
    assert first.max() < 0.55 and last.min() > 0.45 and not between
    assert (first == 0).sum() == (shares == 0).sum() and (last == 1).sum() >= (shares == 1).sum() - 3


@pytest.mark.parametrize(("kind", "length"), [("dissolve", 1), ("dissolve", 5), ("dissolve", 25), ("wipe", 25)])
@pytest.mark.parametrize("pair", [(MAN, WOMAN), (ALIKE_MAN, ALIKE_WOMAN)])
def test_a_track_does_not_pass_between_talkers(real_data, pair, kind, length):
    assert_parted(*transition(*(talker(real_data, name, length + 12) for name in pair), kind, length))


def swaying(image, count, phase):
    turns = [cv2.getRotationMatrix2D((128, 200), 3 * np.sin(n / 7 + phase), 1) for n in range(count)]
    moves = [turn + [[0, 0, 8 * np.sin(n / 5 + 2 * phase)], [0, 0, 0]] for n, turn in enumerate(turns)]
    small = cv2.resize(image, (256, 256), interpolation=cv2.INTER_AREA)
    return [cv2.warpAffine(small, move, (256, 256), borderMode=cv2.BORDER_REPLICATE) for move in moves]


@pytest.mark.parametrize("pair", [("024", "131"), ("005", "067")])
def test_a_track_does_not_pass_between_lookalikes_who_move(real_data, pair):
    photos = [read_image(real_data / "london" / who / "neutral_front.jpg") for who in pair]
    assert_parted(*transition(swaying(photos[0], 24, 0), swaying(photos[1], 24, 2), "dissolve", 12))


def test_someone_who_dissolves_in_and_out_again_is_not_in_the_other_s_track(real_data):
    shares = np.interp(np.arange(40), [10, 16, 22, 28], [0, 1, 1, 0])
    sides = zip(talker(real_data, ALIKE_WOMAN, 40), talker(real_data, ALIKE_MAN, 40), shares, strict=True)
    her = tracks_of([cv2.addWeighted(a, 1 - t, b, t, 0) for a, b, t in sides], Experts())[0]
    assert shares[her.frames].max() < 0.55 and her.frames[-1] == 39


@pytest.mark.parametrize("change", ["fade", "lamp"])
def test_a_change_of_light_does_not_split_a_person(real_data, change):
    lamp = np.clip(np.linspace(-1.6, 2.8, 360), 0.15, 1.2)[:, None] * [1.1, 0.9, 0.7]
    gains = [min(n / 25, 1) if change == "fade" else lamp if n > 25 else 1 for n in range(50)]
    frames = [
        (f * gain).clip(0, 255).astype(np.uint8) for f, gain in zip(talker(real_data, MAN, 50), gains, strict=True)
    ]
    (one,) = tracks_of(frames, Experts())
    assert len(one.frames) >= 47


def test_a_folder_s_owner_is_known_from_every_side_and_a_stranger_is_left_out(real_data):
    ann, bob = (
        {file: find_tracks(file, Experts()) for file in sorted((real_data / "london" / who).glob("*.jpg"))}
        for who in ("003", "011")
    )
    for file, stranger in bob.items():
        assert set(owner(ann | {file: stranger}, "album")) == set(ann)
    with pytest.raises(UserError, match="several people"):
        owner(ann | bob, "album")
    assert set(owner(ann | bob, "album", {min(bob): [0]})) == set(bob)


@pytest.mark.parametrize(("yaw", "length"), [(0, 100), (30, 12)])
def test_a_track_does_not_pass_between_avatars_in_one_room(yaw, length):
    stills = picture(36, place=1), picture(26, place=1, head_deg=(0, yaw, 0))
    assert_parted(*transition(*([still] * (length + 12) for still in stills), "dissolve", length))


@pytest.mark.parametrize("name", ["intel/again.mkv", "intel/head-pose-face-detection-male.gif", f"grid/{MAN}.mpg"])
def test_one_person_who_walks_nods_or_talks_keeps_one_whole_track(real_data, name):
    (one,) = find_tracks(real_data / name, Experts())
    assert one.frames.tolist() == list(range(read_frames(real_data / name)[1]))


def test_two_unlike_grimaces_of_one_person_are_not_a_dissolve():
    frames = to_uint8(portraits(talking_clip(1414, 5)[:90], 192)[0].images)
    assert [len(one.frames) for one in tracks_of(frames, Experts())] == [90]


def test_a_head_that_turns_is_not_a_wipe(tmp_path):
    write_video(tmp_path / "turn.mp4", to_uint8(portraits(talking_clip(1, 2), 192)[0].images), synthetic=False)
    assert [len(one.frames) for one in find_tracks(tmp_path / "turn.mp4", Experts())] == [50]


def test_in_groups_of_16_no_stranger_is_chosen_and_the_right_person_mostly_is(real_data):
    experts, people = Experts(), london.people(real_data / "london", "test")
    neutral, smiling = (
        [find_tracks(who / f"{view}_front.jpg", experts)[0] for who in people] for view in ("neutral", "smiling")
    )

    def chosen(photo, group):
        tracks = [Track(t.frames, t.landmarks, t.jumps, t.total, n) for n, t in enumerate(group)]
        return list(by_likeness(tracks, [photo], experts)[0])

    for photos, group in (neutral, smiling), (smiling, neutral):
        present = [chosen(photo, (group[n:] + group[:n])[:16]) for n, photo in enumerate(photos)]
        assert all(found in ([], [0]) for found in present) and present.count([0]) >= 0.8 * len(people)
        for n, photo in enumerate(photos):
            others = group[:n] + group[n + 1 :]
            assert not chosen(photo, others) and not any(chosen(photo, [alone]) for alone in others)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINIFS_CACHE", "cache")
    ann, bob = picture(36), picture(6)
    pictures = {"ann": picture(36, place=3), "bob": picture(6, place=3), "stranger": picture(20)}
    pictures |= {"both": np.hstack([ann, bob]), "twice": np.hstack([ann, ann])}
    for name, image in pictures.items():
        write_image(f"{name}.png", image, synthetic=False)
    write_video("opener.mp4", [bob] * 2 + [ann] * 10, synthetic=False)
    return tmp_path


def test_a_man_s_photo_does_not_choose_the_woman_who_is_most_like_him(here, real_data):
    man = talker(real_data, ALIKE_MAN, 6)
    write_video("in.mp4", man + talker(real_data, ALIKE_WOMAN, 8), synthetic=False)
    write_image("man.png", man[0], synthetic=False)
    assert answer(f"swap in.mp4 {SWAP} --person man.png --out out.mp4")["swapped"] == 6


def test_a_picture_chooses_one_face_or_none_and_the_match_is_told(here):
    status, out, _ = minifs(f"swap both.png {SWAP} --person bob.png --out out.png --no-label")
    changed = (read_image("out.png") != read_image("both.png")).any((0, 2))
    assert status == 0 and "matches bob.png at 0." in out and changed[160:].any() and not changed[:160].any()
    assert len(answer(f"swap twice.png {SWAP} --person ann.png --out out.png")["matches"]) == 1
    assert "The best match is" in refusal(f"swap both.png {SWAP} --person stranger.png --out out.png")


def test_whoever_dominates_is_swapped_and_equals_are_refused_by_name(here):
    report = answer(f"swap opener.mp4 {SWAP} --out out.mp4")
    assert (report["swapped"], report["other_face"]) == (10, 2)
    message = refusal(f"swap both.png {SWAP} --out out.png")
    assert all(words in message for words in ("track 0, ", "track 1, ", "--track", "--person"))
    assert "--source-track" in refusal("swap ann.png --model warp --source both.png --out out.png")
    assert not (here / "out.png").exists()
    assert answer("swap ann.png --model warp --source both.png --source-track 1 --out out.png")["swapped"] == 1


def trained_on(here, line):
    """How many faces each file gave, and what the command said."""
    status, _, err = minifs(f"train liae --preset smoke --steps 1 --set condition=dfl --out run {line}")
    assert status == 0, err
    sets = [FaceSet(folder) for folder in (here / "cache").glob("footage-*") if folder.name in err]
    return {name: count for faces in sets for name, count in faces.info["files"].items()}, err


@pytest.mark.parametrize(("choice", "count"), [("", 10), ("--track 1", 10), ("--track 0", 2), ("--person bob.png", 2)])
def test_training_learns_from_whoever_dominates_or_is_chosen_and_says_so(here, choice, count):
    files, said = trained_on(here, f"--source opener.mp4 --target stranger.png {choice}")
    assert files == {"opener.mp4": count, "stranger.png": 1}
    assert f"source is {count} faces" in said and f"leaving out {12 - count} other" in said and "minifs forget" in said
    other = f"--track {int(count == 2)} --track 0"
    assert "source faces changed" in refusal(f"train liae --source opener.mp4 --target stranger.png --out run {other}")


def test_training_refuses_equals_until_both_sides_are_chosen(here):
    line = "--source both.png --target both.png"
    assert "none clearly dominates" in refusal(f"train liae --preset smoke --out run {line}")
    assert "Give it twice" in refusal(f"train liae --preset smoke --out run {line} --person ann.png")
    assert not (here / "run").exists()
    trained_on(here, f"{line} --person bob.png --person ann.png")
    assert len(set(json.loads((here / "run" / "settings.json").read_bytes())["inputs"].values())) == 2


def test_a_friend_nearer_the_camera_is_not_learnt_from_someone_s_photos(here):
    for n in range(4):
        owner = np.pad(picture(36, 120, place=n, head_deg=(0, 8 * n - 12, 0)), [(0, 120), (0, 0), (0, 0)])
        write_image(f"album/{n}.png", np.hstack([owner, picture(6, 240)]) if n % 2 else owner, synthetic=False)
    files, _ = trained_on(here, "--source album --target stranger.png")
    (faces,) = (faces for faces in map(FaceSet, (here / "cache").iterdir()) if len(faces) == 4)
    assert len(files) == 5 and (faces.arrays["matrices"][:, 0, 2] < 120).all()  # each crop starts in the owner's part
    for n in range(4, 7):
        write_image(f"album/{n}.png", picture(6, place=n), synthetic=False)
    assert "several people" in refusal("train liae --preset smoke --out run2 --source album --target stranger.png")


def test_two_photos_of_a_friend_do_not_outvote_a_clip(here):
    write_video("album/clip.mp4", [picture(36)] * 10, synthetic=False)
    for n in range(2):
        write_image(f"album/{n}.png", picture(6, place=n), synthetic=False)
    assert "several people" in refusal("train liae --preset smoke --out run --source album --target stranger.png")


def test_all_of_84_faces_are_found():
    frame = np.tile(picture(36, 100), (7, 12, 1))
    assert len(find_faces(frame, Experts())) == 84


def test_finding_no_face_gives_the_limits(here):
    write_image("small.png", np.pad(picture(36, 48), [(0, 900), (0, 900), (0, 0)]))
    assert "1/16 of the shorter side" in refusal("faces small.png")
