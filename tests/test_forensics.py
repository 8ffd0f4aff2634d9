"""Entropy, emotion and the detector."""

from itertools import islice

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
from skimage.measure import shannon_entropy

from minifs import UserError
from minifs.avatars import portraits, talking_clip
from minifs.data import london
from minifs.evaluation.forensics import confusion
from minifs.experts import Experts
from minifs.faces.cast import main_faces
from minifs.forensics import emotion
from minifs.forensics.cues import auc, clip_cues
from minifs.forensics.detail import read_detail
from minifs.forensics.detect import decide, describe, detect, evidence
from minifs.forensics.entropy import entropy_bits, histogram
from minifs.forensics.treatments import TREATMENTS, blurred, resized
from minifs.geometry import EYES, face_mask, to_uint8
from minifs.media.images import read_image, write_image
from minifs.media.video import read_frames, write_video
from minifs.methods import load_swapper
from minifs.swap import swap_file


@pytest.mark.parametrize("seed", range(4))
def test_entropy_agrees_with_scikit_image(seed):
    rng = np.random.default_rng(seed)
    grey, mask = rng.normal(128, 10**seed, (40, 50)).clip(0, 255).astype(np.uint8), rng.uniform(size=(40, 50)) < 0.3
    images = torch.tensor(grey / 255).float().expand(1, 3, -1, -1)
    assert entropy_bits(images).item() == pytest.approx(shannon_entropy(grey), abs=1e-5)
    assert entropy_bits(images, torch.tensor(mask)[None, None]).item() == pytest.approx(
        shannon_entropy(grey[mask]), abs=1e-5
    )
    np.testing.assert_allclose(histogram(images)[0], np.bincount(grey.ravel(), minlength=256) / grey.size, atol=1e-7)


def test_eq_8_gives_a_flat_histogram_8_bits_at_any_width():
    ramp = torch.linspace(0, 1, 256).expand(1, 3, 2, -1)
    assert [entropy_bits(ramp, width=width).item() for width in (1, 4, 64)] == pytest.approx([8] * 3)


def test_the_mse_of_labels_depends_on_their_order_and_disagreement_does_not():
    assert emotion.differences([0, 0, 1, 1], [0, 1, 1, 1]) == {"emotion_mse": 0.25, "emotion_disagreement": 0.25}
    assert emotion.differences([0, 0, 6, 6], [0, 6, 6, 6]) == {"emotion_mse": 9, "emotion_disagreement": 0.25}


def test_auc_counts_a_tie_as_half():
    assert auc(torch.tensor([1.0, 3]), [2, 3, 4]) == pytest.approx((1 + 1.5 + 2) / 6)


def rows(count=1, **changes):
    """A sharp but smoothed real face that stares and never blinks."""
    still = {"entropy_bits": 6, "surround_entropy_bits": 7, "emotion": 0, "eye_pitch_deg": 0.0, "eye_yaw_deg": 0.0}
    return pd.DataFrame(
        still | {"eye_opening": 4, "log_odds": -5, "sharpness": 0, "softness": 0, "grain": -2} | changes, range(count)
    )


def test_the_cues_of_a_clip_worked_by_hand_never_count_against_a_face():
    eyes = {"eye_pitch_deg": [3.0, -3, 3, -3], "eye_yaw_deg": [4.0, 4, -4, -4], "eye_opening": [4, 4, 1, 4]}
    lively = rows(4, emotion=[0, 0, 1, 1], **eyes)
    assert clip_cues(lively) == pytest.approx({"entropy": -1, "emotion": 0.5, "gaze": 5, "blink": 0.75})
    alone = evidence(lively)
    assert alone == pytest.approx({"image": -5, "softness": 8 * (0.4 - 1)})
    assert sum(evidence(rows(30, entropy_bits=8)).values()) == sum(alone.values())
    assert sum(evidence(rows(30, entropy_bits=-50)).values()) == pytest.approx(sum(alone.values()) - 1)


@pytest.mark.parametrize(
    ("log_odds", "sharpness", "softness", "verdict", "score"),
    [
        (3, 0, 0.75, "likely a swap", 1 / (1 + np.exp(-1))),
        (-0.2, 0, 0, "no sign of a swap", 1 / (1 + np.exp(5))),
        (20, 0, 0, "cannot tell", None),  # however sure the network is
        (-3, 0, 9, "cannot tell", None),  # however soft the eyes are
        (9, 0, 0.5, "cannot tell", None),  # a filter has sharpened the outline, and the eyes keep their detail
        (9, -1, 1, "cannot tell", None),
        (-9, -1, 0, "cannot tell", None),  # a blurred face is not cleared either
    ],
)
def test_no_sign_decides_alone(log_odds, sharpness, softness, verdict, score):
    result = decide(rows(log_odds=log_odds, sharpness=sharpness, softness=softness))
    assert result["verdict"] == verdict and result["score"] == pytest.approx(score)


def test_a_sharp_swap_is_caught_where_the_head_has_grain_and_the_network_is_sure():
    assert decide(rows(log_odds=7, grain=0))["score"] == pytest.approx(1 / (1 + np.exp(-2.2)))
    assert decide(rows(log_odds=5, grain=0))["score"] is None  # real faces reach this
    assert decide(rows(log_odds=9, grain=0, sharpness=-1))["score"] is None


def test_detail_tells_a_soft_face_from_a_soft_picture():
    faces = portraits(talking_clip(3005, 0.04), 320)[0]
    sharp, points = to_uint8(faces.images[0]), 320 * faces.landmarks
    soft, (x0, y0), (x1, y1) = blurred(sharp, 2), *points[0, EYES].aminmax(dim=0)
    pasted = np.where(face_mask(faces.landmarks, 320)[0, 0, ..., None] > 0.5, soft, sharp)
    shades = cv2.rectangle(sharp.copy(), (int(x0) - 20, int(y0) - 20), (int(x1) + 20, int(y1) + 20), (9, 9, 9), -1)
    subtitled = cv2.putText(soft.copy(), "a subtitle", (80, int(points[0, 8, 1]) + 10), 0, 1, (255, 255, 255), 2)
    detail = read_detail([sharp, sharp // 2, pasted, shades, soft, subtitled], points.expand(6, -1, -1))
    assert list(detail["sharpness"] > -0.75) == [True, True, True, True, False, False]
    assert list(detail["softness"] > 0.4) == [False, False, True, False, False, False]


def test_the_svm_reads_unseen_avatars():
    counts = confusion(20).to_numpy()
    assert counts.trace() / counts.sum() > 0.85


def test_the_svm_tells_smiling_from_neutral_in_unseen_photos(real_data):
    experts = Experts()
    files = [file for who in london.people(real_data / "london", "test") for file in who.glob("*_front.jpg")]
    read = emotion.emotions(torch.cat([next(main_faces(file, 128, experts)).images for file in files]), experts)
    right = [emotion.NAMES.index("happiness" if "smiling" in file.name else "neutral") for file in files]
    assert (read == right).mean() > 0.85


def test_the_score_comes_from_pixels_and_the_mark_from_metadata(tmp_path):
    frames = to_uint8(portraits(talking_clip(3001, 0.4), 320)[0].images)
    write_video(tmp_path / "real.mp4", frames, synthetic=False)
    write_image(tmp_path / "marked.png", frames[0])
    write_image(tmp_path / "source.png", to_uint8(portraits(talking_clip(3002, 0.04))[0].images[0]))
    swap_file(
        tmp_path / "real.mp4", load_swapper("ghost"), tmp_path / "fake.mp4", source=tmp_path / "source.png", label=False
    )
    marked, real = detect(tmp_path / "marked.png"), detect(tmp_path / "real.mp4", tmp_path / "real.mp4")
    assert marked["marked"] and marked["score"] < 0.5 and real["score"] < 0.5 and not real["marked"]
    assert real["entropy_change_bits"] == real["emotion_mse"] == 0
    fake = detect(tmp_path / "fake.mp4", tmp_path / "real.mp4", tmp_path / "out")
    rows = pd.read_csv(tmp_path / "out" / "frames.csv")
    assert fake["score"] > 0.5 and fake["marked"] and "no evidence" in fake["caveat"] and len(rows) == 10
    assert fake["emotion_disagreement"] == (rows["emotion"] != rows["original_emotion"]).mean()
    with pytest.raises(UserError, match="frame for frame"):
        detect(tmp_path / "fake.mp4", tmp_path / "marked.png")
    assert describe(fake).startswith("Likely a swap: ") and describe(real).startswith("No sign of a swap: ")
    assert "synthetic" in describe(marked).splitlines()[0] and "trust" not in describe(fake)


def test_an_original_is_compared_where_it_overlaps_and_must_show_the_same_take(tmp_path):
    one, other = (to_uint8(portraits(talking_clip(person, 0.2), 256)[0].images) for person in (3001, 3002))
    for name, frames in {"whole": one, "cropped": one[:3, :, 4:-4], "other": other}.items():
        write_video(tmp_path / f"{name}.mp4", frames, synthetic=False)
    for file, original in ("cropped", "whole"), ("whole", "cropped"):
        result = detect(tmp_path / f"{file}.mp4", tmp_path / f"{original}.mp4")
        assert result["compared_frames"] == 3 and abs(result["entropy_change_bits"]) < 0.05
    with pytest.raises(UserError, match="does not show the same take"):
        detect(tmp_path / "whole.mp4", tmp_path / "other.mp4")


def test_a_clash_of_outputs_is_refused_before_the_work(tmp_path):
    write_image(tmp_path / "blank.png", np.zeros((64, 64, 3), np.uint8))
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "frames.csv").write_text("mine")
    with pytest.raises(UserError, match="already exists"):  # and not that there is no face
        detect(tmp_path / "blank.png", out=tmp_path / "out")


@pytest.mark.parametrize("name", ["again.mkv", "head-pose-face-detection-male.gif"])
@pytest.mark.parametrize("scale", [1, 2.5])
def test_small_faces_in_compressed_video_are_not_accused_at_any_size(real_data, tmp_path, name, scale):
    frames = islice(read_frames(real_data / "intel" / name)[0], 4)
    write_video(tmp_path / "clip.mp4", (resized(frame, scale) if scale > 1 else frame for frame in frames))
    result = detect(tmp_path / "clip.mp4")
    assert result["score"] is None and describe(result).startswith("Cannot tell: the ")


def test_a_treated_photo_is_not_accused_and_its_swap_is(real_data, tmp_path):
    target, source = (who / "smiling_front.jpg" for who in london.people(real_data / "london", "test")[:2])
    for how, treat in TREATMENTS.items():
        write_image(tmp_path / "real.png", treat(read_image(target)), synthetic=False)
        assert (detect(tmp_path / "real.png")["score"] or 0) < 0.5, how
    swap_file(target, load_swapper("ghost"), tmp_path / "swap.jpg", source=source, label=False)
    assert detect(tmp_path / "swap.jpg")["score"] > 0.5


def test_a_turned_heads_swap_has_soft_eyes_beside_its_sharp_outline(real_data, tmp_path):
    people, swapper = london.people(real_data / "london", "test"), load_swapper("amazingft")
    for who, view in zip(people, ["neutral_left_3quarter.jpg", "smiling_right_3quarter.jpg"], strict=False):
        out = tmp_path / view
        swap_file(who / view, swapper, out, source=people[2] / "neutral_front.jpg", label=False)
        result = detect(out)
        assert result["verdict"] == "likely a swap" and result["log_odds"]["softness"] == 2  # the most that it adds


def test_a_filter_that_keeps_a_head_sharp_takes_its_grain(real_data):
    faces = next(main_faces(london.people(real_data / "london", "test")[0] / "neutral_front.jpg", 256, Experts(), 1.5))
    photo = to_uint8(faces.images[0])
    detail = read_detail([photo, TREATMENTS["bilateral filter"](photo)], 256 * faces.landmarks.expand(2, -1, -1))
    assert (detail["sharpness"] > -0.75).all() and list(detail["grain"] > -0.5) == [True, False]


def test_a_swap_of_the_smaller_of_two_faces_is_found(tmp_path):
    big, small = (
        to_uint8(portraits(talking_clip(p, 0.04), size)[0].images[0]) for p, size in ((3003, 384), (3004, 320))
    )
    write_image(tmp_path / "source.png", big)
    write_image(tmp_path / "two.png", np.hstack([big, np.pad(small, ((32, 32), (0, 0), (0, 0)), "edge")]))
    swap_file(
        tmp_path / "two.png", load_swapper("ghost"), tmp_path / "out.png", source=tmp_path / "source.png", tracks=[1]
    )
    write_image(tmp_path / "stripped.png", read_image(tmp_path / "out.png"), synthetic=False)
    result = detect(tmp_path / "stripped.png")
    assert result["track"] == 1 and result["score"] > 0.5 and not result["marked"]
