"""Entropy, emotion and the detector."""

import numpy as np
import pandas as pd
import pytest
import torch
from skimage.measure import shannon_entropy
from sklearn.metrics import roc_auc_score

from minifs import UserError
from minifs.avatars import portraits, talking_clip
from minifs.data import london
from minifs.evaluation.forensics import confusion
from minifs.experts import Experts
from minifs.faces.track import main_faces
from minifs.forensics import emotion
from minifs.forensics.cues import auc, clip_cues
from minifs.forensics.detect import MOST_FROM_CUES, detect, evidence
from minifs.forensics.entropy import entropy_bits, histogram
from minifs.geometry import to_uint8
from minifs.media.images import read_image, write_image
from minifs.media.video import write_video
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


def test_auc_agrees_with_scikit_learn():
    real, fake = np.random.default_rng(0).integers(0, [[5], [8]], (2, 30))
    assert auc(real, fake) == pytest.approx(roc_auc_score([0] * 30 + [1] * 30, [*real, *fake]))


def test_the_cues_of_a_clip_worked_by_hand_can_only_tip_a_close_call():
    columns = {
        "entropy_bits": 6,
        "surround_entropy_bits": 7,
        "emotion": [0, 0, 1, 1],
        "eye_pitch_deg": [3.0, -3, 3, -3],
    }
    frames = pd.DataFrame(
        columns | {"eye_yaw_deg": [4.0, 4, -4, -4], "eye_opening": [4, 4, 1, 4], "log_odds": -2, "trust": 1}
    )
    assert clip_cues(frames) == pytest.approx({"entropy": -1, "emotion": 0.5, "gaze": 5, "blink": 0.75})
    assert evidence(frames) == {"image": -2}
    wild = pd.concat([frames.assign(entropy_bits=-50)] * 10)
    assert abs(sum(evidence(wild).values()) + 2) <= MOST_FROM_CUES + 1e-9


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


def test_small_faces_in_squeezed_video_are_not_accused(real_data):
    assert detect(real_data / "intel" / "head-pose-face-detection-male.gif")["score"] < 0.5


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
