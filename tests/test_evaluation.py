import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from minifs import UserError
from minifs.avatars import Scene, portraits, talking_clip
from minifs.demo import SOURCE, TARGET
from minifs.evaluation import evaluate, evaluate_pairs, score, summarise, unseen_pairs, write_test_pairs
from minifs.evaluation.avatars import PAIRS_VERSION, target_scene
from minifs.evaluation.pairs import read_pairs
from minifs.geometry import to_uint8
from minifs.media.images import write_image
from minifs.media.marks import is_marked
from minifs.media.video import Video, write_video
from minifs.methods import load_swapper
from minifs.swap import NoSwap


def pictures(scenes, size=224):
    return to_uint8(portraits(scenes, size)[0].images)


def values(table):
    return table.set_index(["condition", "metric"])["value"]


def test_the_fixed_list_has_not_changed_without_a_new_version():
    assert (PAIRS_VERSION, unseen_pairs()[0], unseen_pairs()[-1]) == (1, (1000, 1001), (1198, 1199))
    assert target_scene(1001, 0).place == 327254605


def test_the_controls_say_what_they_should():
    table = score(NoSwap(), unseen_pairs(16))
    value = values(table)
    pd.testing.assert_series_equal(value["swap"], value["no swap"], atol=1e-4)
    assert value["no swap", "gaze_error_deg"] < 1e-4 and value["no swap", "nearer_source"] == 0
    assert value["true swap", "nearer_source"] > 0.9 and value["true swap", "true_swap_psnr_db"] == pytest.approx(60)
    assert value["constant gaze", "eye_in_head_error_deg"] > 3 * value["true swap", "eye_in_head_error_deg"]
    assert value["no swap", "fid_builtin"] < 1e-6 < value["true swap", "fid_builtin"]
    ranged = table.dropna(subset="low")
    assert (ranged["low"] <= ranged["value"] + 1e-9).all() and (ranged["value"] <= ranged["high"] + 1e-9).all()


def test_the_shipped_pair_swaps_and_keeps_the_gaze():
    value = values(score(load_swapper("liae"), [(SOURCE, TARGET)], each=40))
    assert value["swap", "nearer_source"] > 0.9
    assert value["swap", "true_swap_psnr_db"] > value["no swap", "true_swap_psnr_db"] + 3
    assert value["swap", "gaze_error_truth_deg"] < 0.4 * value["constant gaze", "gaze_error_truth_deg"]


def test_an_interval_over_several_pairs_counts_pairs_and_not_frames():
    faces = pd.DataFrame({"condition": "swap", "pair": [1] * 50 + [2] * 10, "gaze_error_deg": [1.0] * 50 + [3.0] * 10})
    row = summarise(faces).iloc[0]
    assert (row["value"], row["n"]) == (2, 2) and row["high"] == pytest.approx(2 + 12.706, abs=1e-3)


def test_turned_eyes_in_a_file_are_measured_in_degrees(tmp_path):
    for name, image in zip("abc", pictures([Scene(22, (0, -8)), Scene(22, (0, 12)), Scene(20, place=3)]), strict=True):
        write_image(tmp_path / f"{name}.png", image)
    assert evaluate(tmp_path / "a.png", tmp_path / "a.png")["gaze_error_deg"] == 0
    result = evaluate(tmp_path / "a.png", tmp_path / "b.png", tmp_path / "c.png", tmp_path / "report")
    assert result["gaze_error_deg"] == pytest.approx(20, abs=3.5)
    assert result["nearer_source"] == 0 and result["identity_to_target"] > 0.85 > result["identity_to_source"]
    assert is_marked(tmp_path / "report" / "gaze.png")


def test_a_video_is_scored_without_its_blinks_where_both_files_have_frames(tmp_path):
    scenes = [replace(s, actions={"eyeBlink": float(n == 4)}) for n, s in enumerate(talking_clip(22, 0.4))]
    frames = pictures(scenes)
    shaken = [np.roll(frame, 2 * (n % 2), 1) for n, frame in enumerate(frames)]
    clips = {"a": frames, "shaken": shaken, "short": frames[:8], "blank": 0 * frames, "wide": frames[:, :150]}
    clips["half"] = [*frames[:7], *clips["blank"][:3]]
    for name, clip in clips.items():
        write_video(tmp_path / f"{name}.mp4", clip)
    original = tmp_path / "a.mp4"
    result = evaluate(original, original, out=tmp_path / "report")
    assert (result["frames"], result["frames_with_eyes_shut"], result["jitter_percent"]) == (10, 1, 0)
    assert Video(tmp_path / "report" / "gaze.mp4").count == len(pd.read_csv(tmp_path / "report" / "frames.csv")) == 10
    lost = evaluate(original, tmp_path / "half.mp4")
    assert (lost["frames_with_face_lost"], lost["face_found"]) == (3, 0.7) and lost["gaze_error_deg"] < 2
    assert evaluate(original, tmp_path / "shaken.mp4")["jitter_percent"] > 3
    for name, message in {"blank": "No face", "wide": "same view"}.items():
        with pytest.raises(UserError, match=message):
            evaluate(original, tmp_path / f"{name}.mp4", out=tmp_path / "none")
    assert evaluate(tmp_path / "short.mp4", original)["frames"] == 8
    assert evaluate(original, tmp_path / "short.mp4", out=tmp_path / "report")["frames"] == 8
    assert not (tmp_path / "none").exists()


def test_another_tools_files_are_scored_with_controls(tmp_path):
    table = write_test_pairs(tmp_path, 4)
    with pytest.raises(UserError, match="line 2: the swapped 'swapped/0.png' is not a file"):
        evaluate_pairs(table)
    shutil.copytree(tmp_path / "true_swap", tmp_path / "swapped")  # a perfect tool
    value = values(evaluate_pairs(table))
    assert value["swap", "identity_retrieval"] == value["swap", "nearer_source"] == 1
    assert value["no swap", "nearer_source"] == 0 and value["swap", "true_swap_psnr_db"] == pytest.approx(60)
    assert value["constant gaze", "gaze_error_deg"] > 2 * value["swap", "gaze_error_deg"]

    write_image(tmp_path / "swapped" / "3.png", np.zeros((256, 256, 3), np.uint8))  # it fails on one pair
    value = values(evaluate_pairs(table))
    assert [value["swap", rate] for rate in ("face_found", "nearer_source", "identity_retrieval")] == [0.75] * 3
    assert value["swap", "true_swap_psnr_db"] == pytest.approx(60)

    rows = pd.read_csv(table)
    # The first two sources are exchanged. Each swap is then nearest to the other row's, which may be the same person.
    mixed = rows[:3].assign(source=rows["source"][[1, 0, 2]].tolist()).drop(columns="true_swap")
    for people, share in {"abc": 1 / 3, "aac": 1}.items():
        mixed.assign(source_person=list(people)).to_csv(table, index=False)
        assert values(evaluate_pairs(table))["swap", "identity_retrieval"] == pytest.approx(share)

    rows.assign(swapped=rows["swapped"][[0, 2, 3, 1]].tolist()).to_csv(table, index=False)  # shifted by a row
    with pytest.raises(UserError, match=r"pairs.csv, line 3: .*2.png does not show the same take as .*1.png"):
        evaluate_pairs(table)


def test_of_two_faces_the_one_that_changed_is_scored(tmp_path):
    large, (before, after) = pictures([Scene(3)], 320)[0], pictures([Scene(22, (0, -8)), Scene(22, (0, 12))])
    for name, small in {"a": before, "b": after}.items():
        write_image(tmp_path / f"{name}.png", np.hstack([large, np.pad(small, ((96, 0), (0, 0), (0, 0)))]))
    assert evaluate(tmp_path / "a.png", tmp_path / "b.png")["gaze_error_deg"] == pytest.approx(20, abs=3.5)


@pytest.mark.parametrize("rows", [40, 14_000])
def test_a_quotation_mark_left_open_is_a_message(tmp_path, rows):
    (tmp_path / "pairs.csv").write_text('original,swapped\n"' + "a.png,b.png\n" * rows)
    with pytest.raises(UserError, match="pairs.csv"):
        read_pairs(tmp_path / "pairs.csv")


@pytest.mark.parametrize(
    "text",
    [
        "original,swapped\na b.png,out/b.png\n",
        "\ufeffOriginal;Swapped;Notes\r\n\r\na b.png; out\\b.png;x\r\n;;\r\n",
        'My swaps\n\nswapped\toriginal\n"out/b.png"\t"a b.png"',
    ],
)
def test_a_list_of_pairs_reads_as_people_save_it(tmp_path, text):
    (tmp_path / "out").mkdir()
    expected = {"original": tmp_path / "a b.png", "swapped": tmp_path / "out" / "b.png"}
    for path in expected.values():
        path.touch()
    (tmp_path / "pairs.csv").write_bytes(text.encode())
    assert [row.files for row in read_pairs(tmp_path / "pairs.csv")] == [expected]
