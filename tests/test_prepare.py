"""Each data set's layout on a small tree with its real names, and preparing one."""

import json

import numpy as np
import pandas as pd
import pytest
from toy_scenes import scene, toy_experts

from minifs import UserError
from minifs.data import prepare as module
from minifs.data.faceset import FaceSet
from minifs.data.footage import fingerprint, footage_set
from minifs.data.layouts import LAYOUTS, split_of
from minifs.data.prepare import prepare
from minifs.evaluation.faceforensics import write_protocol
from minifs.media.images import read_image, write_image
from minifs.media.video import write_video

CELEBA = {
    "Anno/identity_CelebA.txt": "000001.jpg 2880\r\n000002.jpg 2937\r\n000003.jpg 2880\r\n",
    "Eval/list_eval_partition.txt": "000001.jpg 0\n000002.jpg 2\n000003.jpg 0\n",
}
HQ = {"CelebA-HQ-to-CelebA-mapping.txt": "idx   orig_idx   orig_file\n0     1     000002.jpg\n1     0     000001.jpg\n"}
PAIRS = {"splits/train.json": '[["000", "003"]]', "splits/val.json": "[]", "splits/test.json": '[["001", "870"]]'}
YOUTUBE, ACTORS = "original_sequences/youtube/c23/videos", "original_sequences/actors/c23/videos"
FAKES = "manipulated_sequences/Deepfakes"
# layout: (other files, {file to use: (person, the set's own split)})
TREES = {
    "folder": (
        {"ann/.DS_Store": ""},
        {"ann/trip/1.JPG": ("ann", ""), "ann/2.mov": ("ann", ""), "b.png": ("b.png", "")},
    ),
    "london": (
        {"neutral_front/001_03.tem": ""},
        {"neutral_front/001_03.jpg": ("001", "train"), "smiling_front/003_08.jpg": ("003", "test")}
        | {"007/neutral_front.jpg": ("007", "test")},
    ),
    "celeba": (
        CELEBA,
        {"Img/img_align_celeba/000001.jpg": ("2880", "train"), "Img/img_align_celeba/000002.jpg": ("2937", "test")},
    ),
    "celeba-hq": (CELEBA | HQ, {"CelebA-HQ-img/0.jpg": ("2937", "test"), "CelebA-HQ-img/1.jpg": ("2880", "train")}),
    "vggface2": (
        {},
        {"train/n000002/0001_01.jpg": ("n000002", "train"), "test/n000001/0001_01.jpg": ("n000001", "test")}
        | {"val/n000009/0001_01.jpg": ("n000009", "test")},
    ),
    "ffhq": (
        {"thumbnails128x128/00000/00000.png": ""},
        {"images1024x1024/59000/59999.png": ("59999", "train"), "images1024x1024/60000/60000.png": ("60000", "val")},
    ),
    "faceforensics": (
        PAIRS | {f"{FAKES}/c23/videos/000_003.mp4": "", f"{FAKES}/masks/videos/000_003.mp4": ""},
        {f"{YOUTUBE}/000.mp4": ("000", "train"), f"{YOUTUBE}/870.mp4": ("870", "test")},
    ),
    "dfd": (
        {"manipulated_sequences/DeepFakeDetection/c23/videos/01_02__hugging_happy__YVGY8LOK.mp4": ""},
        {f"{ACTORS}/01__hugging_happy.mp4": ("01", ""), f"{ACTORS}/01__kitchen_pan.mp4": ("01", "")},
    ),
}  # fmt: skip


def items(layout, root, changes=None):
    others, wanted = TREES[layout]
    for name, text in (others | dict.fromkeys(wanted, "") | (changes or {})).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if text is not None:
            (root / name).write_bytes(text.encode())
    return {item.file.relative_to(root).as_posix(): item[1:] for item in LAYOUTS[layout](root)}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout, tmp_path):
    assert items(layout, tmp_path) == TREES[layout][1]


@pytest.mark.parametrize(
    "text",
    ["\ufeff000001.JPG\t0\r000002.JPG\t2", 'image_id,partition\n"000001.jpg","0",\n\n"000002.jpg","2",checked\n'],
)
def test_a_list_reads_as_a_spreadsheet_saves_it(tmp_path, text):
    assert items("celeba", tmp_path, {"Eval/list_eval_partition.txt": text}) == TREES["celeba"][1]


@pytest.mark.parametrize(
    ("layout", "name", "text", "cause"),
    [
        (
            "celeba",
            "Eval/list_eval_partition.txt",
            "000001.jpg 0\n000002.jp",
            "partition.txt gives no split for 000002",
        ),
        ("celeba-hq", "Eval/list_eval_partition.txt", "", "partition.txt is empty"),
        ("faceforensics", "splits/test.json", "<html>", "splits.* no split for 870"),
        ("faceforensics", "splits/train.json", None, "no splits/train.json.*github.com/ondyari/FaceForensics"),
    ],
)
def test_a_sets_own_split_is_never_guessed(tmp_path, layout, name, text, cause):
    with pytest.raises(UserError, match=cause):
        items(layout, tmp_path, {name: text})


def test_kaggles_celeba_has_its_own_split_and_no_identities(tmp_path):
    changes = dict.fromkeys(CELEBA) | {"list_eval_partition.csv": "image_id,partition\n000001.jpg,0\n000002.jpg,2\n"}
    assert list(items("celeba", tmp_path, changes).values()) == [("000001", "train"), ("000002", "test")]


def test_names_are_split_eight_to_one_to_one():
    shares = pd.Series([split_of(str(n)) for n in range(3000)]).value_counts(normalize=True)
    assert shares.to_dict() == pytest.approx({"train": 0.8, "val": 0.1, "test": 0.1}, abs=0.02)


@pytest.fixture
def root(tmp_path, monkeypatch):
    experts = toy_experts(monkeypatch)
    monkeypatch.setattr(module, "Experts", lambda: experts)
    monkeypatch.setattr(module, "PICTURES_A_PART", 3)
    for person in range(12):
        write_image(tmp_path / "raw" / f"p{person}" / "a.png", scene(ann=(60 + person, 60)))
    write_video(tmp_path / "raw" / "p0" / "b.mp4", [scene(ann=(60 + n, 60)) for n in range(20)])
    write_image(tmp_path / "raw" / "p0" / "blank.png", scene())
    (tmp_path / "raw" / "p1" / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    return tmp_path / "raw"


def test_a_folder_becomes_sets_that_share_no_person(root, tmp_path):
    report = prepare(root, tmp_path / "set", size=32, frames=5, workers=1)
    sets = {split: FaceSet(tmp_path / "set" / split) for split in report["splits"]}
    assert len(sets) > 1 and sum(map(len, sets.values())) == 12 + 5
    assert all({split_of(report["people"][n]) for n in faces.person} == {split} for split, faces in sets.items())
    assert len(report["skipped"]) == 2 and all(name in str(report["skipped"]) for name in ("blank.png", "cut.jpg"))
    assert read_image(tmp_path / "set" / "contact-sheet.jpg").shape[1] == 12 * 98 + 2
    assert footage_set(tmp_path / "set", 32, None).folder == sets["train"].folder  # never the contact sheet
    (tmp_path / "set" / ".parts").mkdir()  # as if it had been stopped at the very end
    assert prepare(root, tmp_path / "set", size=32, frames=5, workers=1) == report
    with pytest.raises(UserError, match="--size 64"):
        footage_set(tmp_path / "set", 64, None)
    with pytest.raises(UserError, match="other files or settings"):
        prepare(root, tmp_path / "set", size=64, frames=5, workers=1)


def test_a_picture_in_which_no_face_dominates_is_left_out(root, tmp_path):
    write_image(root / "p2" / "with a friend.png", scene(ann=(170, 60), bob=(60, 60)))
    skipped = prepare(root, tmp_path / "set", size=32, frames=1, workers=1)["skipped"]
    assert any("with a friend.png" in message and "dominates" in message for message in skipped)


def test_clips_of_one_youtube_video_are_never_both_trained_and_tested_on(root, tmp_path):
    lists = PAIRS | {"conversion_dict.json": '{"000": "a-b_c 0", "003": "other 0", "870": "a-b_c 1"}'}
    for name, text in lists.items():  # in a clone of the set's repository
        (path := root / "FaceForensics" / "dataset" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    for name in ("000", "003", "870"):
        write_video(root / YOUTUBE / f"{name}.mp4", [scene(ann=(60, 60))])
    report = prepare(root, tmp_path / "set", "faceforensics", size=32, workers=1)
    assert report["splits"] == {"train": {"faces": 1, "people": 1}, "test": {"faces": 2, "people": 1}}


def test_the_report_lists_linked_subfolders_and_the_networks_load_once(root, tmp_path, monkeypatch):
    (root / "link").symlink_to(root / "p0", target_is_directory=True)
    experts, loads = module.Experts(), []
    monkeypatch.setattr(module, "Experts", lambda: loads.append(1) or experts)
    assert "link is a link to a folder" in prepare(root, tmp_path / "set", size=32, frames=1, workers=1)["skipped"][0]
    assert len(loads) == 2  # for the job's name, and for all its parts


def test_a_stopped_preparation_resumes_to_the_same_set(root, tmp_path, monkeypatch):
    prepare(root, tmp_path / "whole", size=32, workers=1)
    work, calls = module.prepare_part, []

    def fail_third(folder, *rest):
        calls.append(folder.name)
        if len(calls) == 3:
            raise KeyboardInterrupt
        work(folder, *rest)

    monkeypatch.setattr(module, "prepare_part", fail_third)
    with pytest.raises(KeyboardInterrupt):
        prepare(root, tmp_path / "broken", size=32, workers=1)
    with pytest.raises(UserError, match="only partly prepared"):
        footage_set(tmp_path / "broken", 32, None)
    (tmp_path / "broken" / ".partial-set").mkdir()  # as a kill would leave
    prepare(root, tmp_path / "broken", size=32, workers=1)
    assert not list(tmp_path.glob("broken/.part*"))
    assert calls[:4] == ["0", "1", "2", "2"] and fingerprint(tmp_path / "broken") == fingerprint(tmp_path / "whole")


def test_mistakes(root, tmp_path):
    for options, cause in [
        ({"layout": "celeba"}, "no img_align_celeba"),
        ({"layout": "celebA-hq"}, "Did you mean"),
        ({"smallest": 250}, "under 250 pixels"),
    ]:
        with pytest.raises(UserError, match=cause):
            prepare(root, tmp_path / "set", workers=1, **options)
    (tmp_path / "report.json").write_text("someone else's")
    with pytest.raises(UserError, match="holds other files"):
        prepare(root, tmp_path)
    with pytest.raises(UserError, match="outside it"):
        prepare(root, root / "set")


def test_two_workers_prepare_real_photos(real_data, tmp_path):
    for person in ("002", "003"):
        (tmp_path / "raw" / person).mkdir(parents=True)
        for photo in (real_data / "london" / person).glob("neutral*.jpg"):
            (tmp_path / "raw" / person / photo.name).write_bytes(photo.read_bytes())
    prepare(tmp_path / "raw", tmp_path / "set", "london", size=64, workers=2)
    counts = json.loads((tmp_path / "set" / "report.json").read_text())["splits"]
    assert counts == {split: {"faces": 3, "people": 1} for split in ("train", "test")}


@pytest.mark.parametrize(("real", "fake"), [(60, 40), (40, 60)])
def test_the_faceforensics_protocol_takes_the_same_frames_of_both_videos(tmp_path, monkeypatch, capsys, real, fake):
    frames = [np.vstack([scene(ann=(60, 60)), np.full((16, 240, 3), 4 * n, np.uint8)]) for n in range(60)]
    frames[6][:120] = scene()
    videos = {f"{YOUTUBE}/000.mp4": real, f"{YOUTUBE}/003.mp4": 30, f"{FAKES}/c23/videos/000_003.mp4": fake}
    for name, count in videos.items():
        write_video(tmp_path / "ff" / name, frames[:count])
    (tmp_path / "ff" / "conversion_dict.json").write_text('{"000": "Xy 0", "003": "Ab-c 1"}')
    table = pd.read_csv(write_protocol(tmp_path / "ff", tmp_path / "out", experts=toy_experts(monkeypatch)))
    assert set(table.pop("source_person")) == {"youtube Ab-c"}
    seen = table.map(lambda name: round(read_image(tmp_path / "out" / name)[-8:].mean() / 4))
    assert seen["original"].tolist() == seen["swapped"].tolist() == [2, *range(10, 40, 4)]
    assert set(seen["source"]) == {15} and "frame 2 of the 10 from" in capsys.readouterr().err
