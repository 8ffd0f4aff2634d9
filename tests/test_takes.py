"""Files of different takes are refused, and any swap of the right take is scored."""

from itertools import islice

import cv2
import numpy as np
import pytest
from PIL import Image

from minifs import UserError
from minifs.avatars import Scene, portraits, true_swap
from minifs.evaluation import evaluate
from minifs.evaluation.avatars import target_scene, unseen_pairs
from minifs.evaluation.takes import in_step, require_same_take
from minifs.experts import Experts
from minifs.geometry import to_uint8
from minifs.media.images import read_image, write_image
from minifs.media.video import read_frames, write_video


@pytest.fixture(scope="module")
def face():
    return to_uint8(portraits([Scene(22, (0, 10), (0, 15, 0), place=3)], 256)[0].images[0])


def check(folder, original, swapped):
    """Write two pictures or two lists of frames, and check them."""
    write, suffix = (write_video, "mp4") if isinstance(original, list) else (write_image, "png")
    paths = [folder / f"{name}.{suffix}" for name in ("original", "swapped")]
    for path, content in zip(paths, (original, swapped), strict=True):
        write(path, content, synthetic=False)
    require_same_take(*paths, Experts())
    return paths


def ruined(image, box=np.s_[85:190, 80:175]):
    image = image.copy()
    image[box] = np.random.default_rng(0).integers(256, size=image[box].shape)
    return image


def clip(real_data, name, count=40):
    return list(islice(read_frames(real_data / "grid" / name)[0], count))


def test_a_ruined_graded_rescaled_and_recompressed_swap_is_of_the_same_take(tmp_path, face):
    small = cv2.resize((255 * (ruined(face) / 255) ** 1.5).astype(np.uint8), (100, 100), interpolation=cv2.INTER_AREA)
    (frames,) = in_step(*check(tmp_path, face, cv2.imdecode(cv2.imencode(".jpg", small, [1, 20])[1], 1)))
    assert frames[1].shape == face.shape


def test_a_true_swap_is_of_the_same_take_though_its_whole_outline_differs(tmp_path):
    for source, target in (unseen_pairs()[n] for n in (39, 46)):  # the two of the fixed list that keep least
        scene = target_scene(target, 0)
        before, after = to_uint8(portraits([scene, true_swap(scene, source)], 256)[0].images)
        assert np.array_equal(next(in_step(*check(tmp_path, before, after)))[1], after)


def test_a_mirrored_picture_and_reversed_arguments_are_refused(tmp_path, face):
    with pytest.raises(UserError, match="mirrored"):
        check(tmp_path, face, face[:, ::-1].copy())
    write_image(tmp_path / "marked.png", face)
    with pytest.raises(UserError, match="reversed"):
        evaluate(tmp_path / "marked.png", tmp_path / "original.png")


def test_a_cropped_width_is_told_from_a_stretched_one(tmp_path, face):
    assert evaluate(*check(tmp_path, face, face[:, 8:-8].copy()))["eye_landmark_percent"] == 0
    assert evaluate(*check(tmp_path, face, np.array(Image.fromarray(face).resize((240, 256)))))["ssim_to_target"] > 0.98


@pytest.mark.parametrize("other", ["003/neutral_front.jpg", "002/smiling_front.jpg"])
def test_another_photo_from_the_same_studio_is_refused(real_data, tmp_path, other):
    photos = [read_image(real_data / "london" / name) for name in ("002/neutral_front.jpg", other)]
    with pytest.raises(UserError, match="same take"):
        check(tmp_path, *photos)


def test_another_person_another_take_and_another_moment_are_refused(real_data, tmp_path):
    original = clip(real_data, "talker_a/bbaf2n.mpg", 75)
    for cause, other in {
        "another place": clip(real_data, "others/lwbsza.mpg", 16),
        "in step": clip(real_data, "talker_a/prap5s.mpg", 75),  # his head is within a few pixels of the same place
        "lacks 5 frames": original[:40] + original[45:],
    }.items():
        with pytest.raises(UserError, match=cause):
            check(tmp_path, original, other)


def test_a_shorter_narrower_clip_with_a_ruined_face_is_read_in_step(real_data, tmp_path, capsys):
    original = clip(real_data, "talker_a/bbaf2n.mpg")
    paths = check(tmp_path, original, [ruined(frame, np.s_[130:240, 105:205])[:, 4:-4] for frame in original[:25]])
    differences = [np.abs(before[:120] - after[:120].astype(int)).mean() for before, after in in_step(*paths)]
    assert len(differences) == 25 and max(differences) < 2 and "the first 25" in capsys.readouterr().err
