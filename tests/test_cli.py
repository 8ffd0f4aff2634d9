"""The commands as a user types them."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from commands import answer, contents, refusal

from minifs.avatars import portraits, random_scene
from minifs.demo import SOURCE, TARGET
from minifs.geometry import angle_between, to_uint8
from minifs.media.images import read_image, write_image
from minifs.media.marks import is_marked
from minifs.media.video import Video


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def files(tmp_path):
    images = to_uint8(portraits([random_scene(person, 0, 7, turn=0.3) for person in (TARGET, SOURCE)])[0].images)
    for name, image in {"target": images[0], "source": images[1], "blank": np.full_like(images[0], 128)}.items():
        write_image(tmp_path / f"{name}.png", image, synthetic=False)


def test_help_lists_the_commands():
    text = subprocess.check_output([sys.executable, "-m", "minifs", "--help"], text=True)
    assert all(name in text for name in ("demo", "avatars", "faces", "train", "swap", "evaluate"))


def test_faces_reads_the_gaze_that_avatars_labelled(tmp_path):
    answer("avatars --out set --people 4 --each 3 --size 320 --seed 1")
    labels, errors = pd.read_csv("set/labels.csv"), []
    assert len(labels) == 12 and labels["file"][4] == f"{labels['person'][4]}/1.png"
    for row in labels.itertuples():
        (face,) = answer(f"faces set/{row.file}")
        (x0, y0, x1, y1), points = face["box"], np.array(face["keypoints"])
        assert (points >= (x0, y0)).all() and (points <= (x1, y1)).all() and points[0, 0] < points[1, 0]
        read, true = [face["gaze_pitch_deg"], face["gaze_yaw_deg"]], [row.gaze_pitch_deg, row.gaze_yaw_deg]
        errors.append(angle_between(torch.tensor(read), torch.tensor(true)))
    assert np.median(errors) < 3


def test_train_swap_and_evaluate_on_clips(tmp_path):
    answer("avatars --out clips --people 2 --size 128 --video 0.4")
    train = "train liae --source clips/0.mp4 --target clips/1.mp4 --out run --preset smoke --set flip=False"
    assert answer(f"{train} --steps 2")["steps"] == 2 and answer(f"{train} --steps 3")["steps"] == 3
    assert answer("swap clips/1.mp4 --model run --out swap.mp4")["swapped"] == 10
    assert [frame.time for frame in Video("swap.mp4")] == [frame.time for frame in Video("clips/1.mp4")]
    assert is_marked("swap.mp4") and not is_marked("clips/1.mp4")
    assert answer("evaluate clips/1.mp4 clips/1.mp4")["gaze_error_deg"] == 0


def test_the_shipped_model_swaps_a_picture(files):
    answer("swap target.png --model liae --out swap.png --no-label")
    changed = (read_image("swap.png") != read_image("target.png")).any(-1)
    assert 0.03 < changed.mean() < 0.25 and not changed[-30:].any() and is_marked("swap.png")
    assert answer("evaluate target.png swap.png --source source.png")["nearer_source"] == 1


def test_the_default_preset_starts_from_the_shipped_weights():
    assert answer("train liae --out run --steps 2 --set each=4")["steps"] == 2


def test_a_slice_of_the_gaze_study_runs_and_resumes(tmp_path):
    line = "ablate gaze --out study --preset smoke --workers 1 --condition dfl --condition gaze-finetune --pair 20>26"
    assert answer(line)["cells"] == 5
    first = pd.read_csv("study/results.csv")
    assert answer(f"{line} --pair 0>6")["cells"] == 10
    table = pd.read_csv("study/results.csv")
    pd.testing.assert_frame_equal(table[table["pair"] == "20>26"].reset_index(drop=True), first)
    assert len(list(tmp_path.glob("study/cells/*pretraining*"))) == 1  # fine-tuning starts from the baseline's
    assert pd.read_csv("study/contrasts.csv")["df"].tolist() == [1] * 4 and is_marked("study/gaze-error.png")


@pytest.mark.parametrize("method", ["ghost", "amazingft"])
def test_a_one_shot_model_trains_on_a_folder_and_swaps_with_a_restorer(files, method):
    answer("avatars --out people --people 3 --each 2 --size 128")
    for name in method, "restorer":
        assert answer(f"train {name} --data people --out my-{name} --preset smoke")["steps"] == 3
    assert answer(f"swap target.png --model my-{method} --restorer my-restorer --source source.png --out a.png")[
        "swapped"
    ]
    answer(f"swap target.png --model {method} --source source.png --out b.png")
    assert answer("evaluate target.png b.png --source source.png")["nearer_source"] == 1
    assert answer("detect b.png")["marked"] and not answer("detect target.png")["marked"]


@pytest.mark.parametrize(
    ("study", "condition", "metric"),
    [
        ("ghost", "eye-gaze", "gaze_error_deg"),
        ("ghost", "1-block-distilled", "identity_retrieval"),
        ("amazingft", "no-transformer", "attention_error_percent"),
        ("pipeline", "restored", "degraded_gain_db"),
        ("forensics", "reenactment", "emotion_disagreement"),
        ("detector", "without-warp", "auc_warp"),
    ],
)
def test_a_slice_of_each_study_runs(study, condition, metric):
    answer(f"ablate {study} --out study --preset smoke --workers 1 --condition {condition} --seed 1")
    table = pd.read_csv("study/results.csv").set_index(["condition", "metric"])
    assert np.isfinite(table.loc[(condition, metric), "value"]) and is_marked("study/means.png")


def test_demo(tmp_path):
    means = answer("demo --out tour")
    assert means["swap"]["gaze_error_truth_deg"] < means["constant gaze"]["gaze_error_truth_deg"] / 2
    assert is_marked("tour/swaps.png") and json.loads((tmp_path / "tour/scores.json").read_text()) == means


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("faces missing.jpg --json", "missing.jpg does not exist"),
        ("faces blank.png --json", "No face was found in blank.png"),
        ("faces target.png --experts best", "builtin or insightface"),
        ("swap blank.png --model liae --out new/a.png", "No face was found in blank.png"),
        ("swap target.png --model lae --out a.png", "lae is neither"),
        ("swap target.png --model liae-start --out a.png", "only a pretrained start"),
        ("swap target.png --model liae --out target.png", "would overwrite the input"),
        ("swap target.png --model liae --source source.png --out a.png", "takes no source"),
        ("swap target.png --model liae --out a.png --fast", "--fast"),
        ("swap target.png --model ghost --out a.png", "--source IMAGE"),
        ("swap target.png --model ghost --source blank.png --out a.png", "No face was found in blank.png"),
        ("swap target.png --model ghost --source source.png --person source.png --out a.png", "none that looks like"),
        ("swap target.png --model warp --source source.png --source target.png --out a.png", "With 2 sources"),
        ("swap target.png --model restorer --out a.png", "does not swap faces"),
        ("train ghost --out run --source source.png", "take --data"),
        ("detect blank.png --out report", "No face was found in blank.png"),
        ("train ghost --out run --set eye_critic=1 --set adversarial=0", "adversarial must be over 0"),
        ("train ghost --out run --preset smoke --set teacher=ghost", "size=64"),
        ("train lia --out run", "Did you mean 'liae'"),
        ("train liae --out run --set stpes=2", "Did you mean 'steps'"),
        ("train liae --out run --set out=2", "no setting 'out'"),
        ("train liae --out run --preset big", "no preset 'big'"),
        ("train liae --out run --source source.png", "both a source and a target"),
        ("train liae --out run --source source.png --target blank.png", "blank.png"),
        ("ablate gaze --out study --condition dlf", "Did you mean 'dfl'"),
        ("ablate gaze --out study --condition literal --pair 20>36", "no cell"),
        ("ablate gaze --out study --set pretrain=true", "sets pretrain"),
        ("swap target.png --model liae --out a.png --track 0 --track 7", "track number 7"),
        (f"swap {'x' * 300} --model liae --out a.png", "Cannot read"),
        (f"swap target.png --model {'x' * 300} --out a.png", "is neither"),
        (f"train liae --out run --source {'x' * 300} --target target.png", "Cannot read"),
        (f"train liae --out {'x' * 300} --preset smoke", "too long"),
        ("detect target.png --original gone.png", "gone.png does not exist"),
        ("detect target.png --out target.png", "would overwrite the input"),
        ("evaluate target.png source.png --out source.png", "would overwrite the input"),
        ("train liae --source source.png --target target.png --out target.png", "is a file"),
        ("evaluate blank.png target.png", "No face was found in blank.png"),
        ("evaluate target.png blank.png --out report", "No face was found in blank.png"),
        ("evaluate target.png target.png --inception", "--pairs"),
        ("evaluate target.png", "ORIGINAL and SWAPPED"),
        ("evaluate target.png gone.png --out report", "gone.png does not exist"),
        ("evaluate --pairs target.png", "not UTF-8"),
        ("avatars --out set --size 100000", "--size must be from 16 to 2048"),
        ("avatars --out set --video 0", "--video must be"),
        ("avatars --out target.png", "not a folder"),
    ],
)
def test_a_mistake_gives_one_message_and_leaves_nothing(files, tmp_path, line, cause):
    before = contents(tmp_path)
    assert cause in refusal(line) and contents(tmp_path) == before
