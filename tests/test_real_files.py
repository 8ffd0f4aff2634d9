"""What phones, cameras and full disks do to people who swap faces, through the commands and the shipped networks."""

import json
import shutil
import struct
import zlib
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pytest
from commands import answer, contents, minifs, refusal
from PIL import Image
from toys import same

from minifs.avatars import Scene, portraits, render
from minifs.demo import SOURCE, TARGET
from minifs.geometry import to_uint8
from minifs.media.images import read_image
from minifs.media.marks import is_marked
from minifs.media.video import Video, write_video
from minifs.runs import Run

HEIC = Path(__file__).parent / "data" / "sideways.heic"  # an avatar, 160 wide and 192 tall once it is upright
SMOKE = "--preset smoke --steps 1"


@pytest.fixture(scope="module")
def heads():
    """For the target and the source: a portrait, and where it is not background."""
    faces, truth = portraits([Scene(person, place=1) for person in (TARGET, SOURCE)], 192)
    return list(zip(to_uint8(faces.images), truth.parts.numpy() > 0, strict=True))


@pytest.fixture(autouse=True)
def face(heads, tmp_path, monkeypatch):
    """A frame that is wider than it is tall. The working folder has it as clean.png, and a source.png."""
    monkeypatch.chdir(tmp_path)
    frame = np.pad(heads[0][0], [(0, 0), (0, 32), (0, 0)], "edge")
    Image.fromarray(frame).save("clean.png")
    Image.fromarray(heads[1][0]).save("source.png")
    return frame


def keypoints(file):
    return np.array([row["keypoints"] for row in answer(f"faces '{file}'")])


def film(path, images, times=None, layout="yuv420p", sound=False, codec="libx264", **tags):
    """A clip as a camera might write it."""
    tick, (height, width) = Fraction(1, 30000), images[0].shape[:2]
    with av.open(path, "w") as output:
        options = {"width": width, "height": height, "pix_fmt": layout, "time_base": tick}
        stream, track = output.add_stream(codec, 30, **options, **tags), sound and output.add_stream("aac", 8000)
        colour = {f"dst_{name}": tags[name] for name in ("colorspace", "color_range") if name in tags}
        for n, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image)).reformat(format=layout, **colour)
            frame.pts, frame.time_base = times[n] if times else 1000 * n, tick
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
        if track:
            tone = av.AudioFrame.from_ndarray(np.sin(np.arange(8000, dtype="f")).reshape(2, -1), "fltp", "stereo")
            tone.rate, tone.pts = 8000, 0
            output.mux(track.encode(tone) + track.encode(None))


# Pictures and folders


def test_every_form_of_a_picture_gives_the_same_face_in_every_command(face):
    picture, exif, folder = Image.fromarray(face), Image.Exif(), Path("in")
    (folder / "é").mkdir(parents=True)
    exif[274] = 6
    picture.rotate(90, expand=True).save(folder / "é" / "脸 1.JPG", exif=exif, quality=95)
    Image.fromarray(np.array(picture.convert("L"), np.uint16) * 257).save(folder / "deep.png")
    for name in ("RGB.webp", "RGBA.png", "L.jpg", "P.png", "CMYK.jpg"):
        picture.convert(Path(name).stem, palette=Image.Palette.ADAPTIVE).save(folder / name, quality=95)
    names, clean = [file.relative_to(folder).as_posix() for file in folder.rglob("*.*")], keypoints("clean.png")
    assert answer("swap in --model liae --out out")["swapped"] == len(names) == 7
    for name in names:
        np.testing.assert_allclose(keypoints(f"in/{name}"), clean, atol=1.5)
        assert read_image(f"out/{name}").shape == face.shape and is_marked(f"out/{name}")
    files = "'in/é/脸 1.JPG'", "'out/é/脸 1.JPG'"
    assert answer("evaluate {} {} --source source.png".format(*files))["nearer_source"] == 1
    assert answer("detect {1} --original {0}".format(*files))["marked"]


def test_an_iphones_picture_is_a_target_a_source_and_footage():
    Path("in").mkdir()
    shutil.copy(HEIC, "in/IMG_1.HEIC")
    ((left, right, nose, *_),) = keypoints("in/IMG_1.HEIC")
    assert abs(left[1] - right[1]) < 3 and left[0] < nose[0] < right[0] and nose[1] > left[1]
    answer("swap in --model ghost --source in/IMG_1.HEIC --out out")
    assert read_image("out/IMG_1.png").shape == (192, 160, 3)
    assert answer("evaluate in/IMG_1.HEIC out/IMG_1.png")["frames"] == 1
    assert not answer("detect in/IMG_1.HEIC")["marked"]
    assert answer(f"train liae --source in --target clean.png --out run {SMOKE}")["steps"] == 1


@pytest.mark.parametrize("size", [64, 256])
def test_a_face_that_fills_the_frame_is_found(size):
    crop = render([Scene(TARGET, place=1)], size)[0]
    Image.fromarray(to_uint8(crop.images[0])).save("crop.png")
    np.testing.assert_allclose(keypoints("crop.png")[0, :2] / size, crop.landmarks[0, 68:], atol=0.02)
    assert answer("swap crop.png --model ghost --source crop.png --out swap.png")["swapped"] == 1
    assert answer("evaluate crop.png swap.png")["face_found"] == answer("detect swap.png")["frames"] == 1


@pytest.mark.parametrize(
    "line",
    [
        "swap in --model liae --out out",
        f"train ghost --data in --out out {SMOKE}",
        f"train liae --source in --target clean.png --out out {SMOKE}",
    ],
)
def test_in_a_folder_clutter_is_ignored_and_bad_files_are_named(face, line):
    Path("in").mkdir()
    for name in (".DS_Store", "._a.jpg", "Thumbs.db", "IMG_1.AAE"):
        Path("in", name).write_text("clutter")
    for name in ("a.jpg", "b.jpg", "cut.jpg"):
        Image.fromarray(face).save(f"in/{name}")
    film("in/cut.mkv", [face] * 3)
    for name in ("in/cut.jpg", "in/cut.mkv"):
        Path(name).write_bytes(Path(name).read_bytes()[:2000])
    status, _, err = minifs(line)
    skipped = [note for note in err.splitlines() if "Skipped" in note]
    assert status == 0 and len(skipped) == 2 and "cut.jpg" in skipped[0] and "cut.mkv" in skipped[1]


def test_a_link_to_a_folder_is_named_and_not_followed():
    Path("in").mkdir()
    shutil.copy("clean.png", "in")
    Path("in/up").symlink_to(Path.cwd())
    status, out, err = minifs("swap in --model liae --out out")
    assert status == 0 and "1 of 1 frames" in out and f"Skipped: {Path('in/up')} is a link" in err
    (skipped,) = json.loads(minifs("swap in --model liae --out again --json")[1])["skipped"]
    assert skipped.startswith(f"{Path('in/up')} is a link")


# Video


def test_a_blank_frame_passes_through_and_is_counted(face):
    write_video("clip.mp4", [face, face, 0 * face + 90, face], synthetic=False)
    assert [row["frame"] for row in answer("faces clip.mp4")] == [0, 1, 3]
    report = answer("swap clip.mp4 --model liae --out swap.mp4 --no-label")
    assert (report["frames"], report["swapped"], report["no_face"]) == (4, 3, 1)
    np.testing.assert_allclose(list(Video("swap.mp4"))[2].image, 90, atol=3)
    assert answer("evaluate clip.mp4 swap.mp4")["frames"] == 3
    assert answer("detect swap.mp4 --original clip.mp4")["frames"] == 3


@pytest.mark.parametrize("turns", [1, -1])
def test_a_phone_held_upright_gives_an_upright_swap(face, turns):
    film("clip.mov", [np.rot90(face, turns)] * 2)
    data = bytearray(Path("clip.mov").read_bytes())
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, 0, turns << 16, 0, -turns << 16, 0)
    Path("clip.mov").write_bytes(data)
    answer("swap clip.mov --model liae --out swap.mov")
    with av.open("swap.mov") as container:
        frame = next(container.decode(video=0))
        assert (frame.rotation, frame.height, frame.width) == (0, *face.shape[:2])
    for name in ("clip.mov", "swap.mov"):
        np.testing.assert_allclose(keypoints(name)[0], keypoints("clean.png")[0], atol=4)
    assert answer("evaluate clip.mov swap.mov --source source.png")["nearer_source"] == 1
    assert answer("detect swap.mov --original clip.mov")["frames"] == 2
    assert answer(f"train liae --source source.png --target clip.mov --out run {SMOKE}")["steps"] == 1


@pytest.mark.parametrize("stored", [(168, 192), (112, 192), (224, 96)])
def test_pixels_that_are_not_square_give_the_same_face_and_the_same_swap(face, stored):
    film("clean.mp4", [face])
    aspect = Fraction(224, stored[0]) / Fraction(192, stored[1])
    film("clip.mp4", [np.array(Image.fromarray(face).resize(stored))], sample_aspect_ratio=aspect)
    np.testing.assert_allclose(keypoints("clip.mp4"), keypoints("clean.mp4"), atol=1.5)
    for name in ("clean", "clip"):
        answer(f"swap {name}.mp4 --model liae --out {name}.webm")
    (clean,), (swap,) = Video("clean.webm"), Video("clip.webm")
    assert np.abs(swap.image.astype(int) - clean.image).mean() < 4


def test_a_face_is_still_swapped_after_the_camera_turns_upright(face):
    film("a.ts", [face] * 3)
    film("b.ts", [face[:, 48:144]] * 3)
    Path("clip.ts").write_bytes(Path("a.ts").read_bytes() + Path("b.ts").read_bytes())
    points = keypoints("clip.ts")
    np.testing.assert_allclose(points[-1], points[0] + [16, 0], atol=3)
    assert answer("swap clip.ts --model liae --out swap.mp4")["swapped"] == 6


@pytest.mark.parametrize("times", [[0, 1001, 2002, 3003], [0, 950, 1300, 9000]], ids=["ntsc", "variable"])
def test_frames_and_sound_keep_their_times(face, times):
    def timing(name):
        with av.open(name) as container:
            sound = [(packet.pts, bytes(packet)) for packet in container.demux(audio=0)]
        return [frame.time * 30000 for frame in Video(name)], sound

    film("clip.mp4", [face] * 4, times, sound=True)
    answer("swap clip.mp4 --model liae --out swap.mp4")
    answer("evaluate clip.mp4 swap.mp4 --out report")
    assert timing("swap.mp4") == timing("report/gaze.mp4") == timing("clip.mp4") and timing("clip.mp4")[0] == times
    assert pd.read_csv("report/frames.csv")["time_s"].tolist() == pytest.approx(np.divide(times, 30000), abs=1e-4)


def test_frames_of_65_by_63_are_padded_and_can_still_be_scored():
    crop = to_uint8(render([Scene(TARGET, place=1)], 65)[0].images[0])[:63]
    film("clip.mkv", [crop] * 2, layout="yuv444p")
    assert answer("swap clip.mkv --model liae --out swap.mp4 --no-label")["swapped"] == 2
    assert (Video("swap.mp4").width, Video("swap.mp4").height) == (66, 64)
    assert answer("evaluate clip.mkv swap.mp4 --out report")["frames"] == Video("report/gaze.mp4").count == 2
    assert answer("detect swap.mp4 --original clip.mkv")["frames"] == 2


@pytest.mark.parametrize(
    ("space", "full", "curve", "layout"),
    [(5, 0, 6, "yuv420p"), (5, 1, 6, "yuv420p"), (1, 0, 1, "yuv420p"), (1, 1, 1, "yuv420p"), (9, 0, 18, "yuv420p10le")],
)
def test_colours_away_from_the_face_and_their_tags_are_kept(face, space, full, curve, layout):
    tags = {"colorspace": space, "color_range": 1 + full, "color_primaries": space, "color_trc": curve}
    face[:32, -32:] = 200, 40, 60
    film("clip.mp4", [face], layout=layout, **tags)
    assert answer("swap clip.mp4 --model liae --out swap.mp4")["swapped"] == 1
    patches = []
    for name in ("clip.mp4", "swap.mp4"):
        with av.open(name) as container:
            frame = next(container.decode(video=0))
        assert {tag: getattr(frame, tag) for tag in tags} == tags
        patches.append(frame.to_ndarray(format="rgb24")[16, -16].astype(int))
    np.testing.assert_allclose(*patches, atol=3)


@pytest.mark.parametrize("choice", ["--track 0", "--person clean.png"])
def test_the_swap_stays_on_its_person_through_a_crossing_and_a_cut(heads, choice):
    def frame(grey, *places):
        image = np.full((192, 432, 3), grey, np.uint8)
        for (head, shown), x in zip(heads[::-1], places[::-1], strict=True):
            if x is not None:
                image[:, x : x + 192][shown] = head[shown]
        return image

    shots = [(120, 0, None), *((120, x, 240 - x) for x in range(0, 241, 20)), *[(30, 0, 240)] * 3]
    write_video("clip.mp4", [frame(*shot) for shot in shots], synthetic=False)
    assert answer(f"swap clip.mp4 --model liae --out swap.mp4 --no-label {choice}")["swapped"] == len(shots)
    for (_, x, _), before, after in zip(shots, Video("clip.mp4"), Video("swap.mp4"), strict=True):
        columns = (np.abs(after.image.astype(int) - before.image).max(-1) > 30).sum(0)
        assert abs(np.average(range(432), weights=columns) - x - 96) < 15


# Files that cannot be used


@pytest.mark.parametrize(
    "line",
    [
        "faces {}",
        "swap {0} --model liae --out new-{0}",
        "swap clean.png --model ghost --source {} --out new.png",
        "evaluate {} clean.png --out report",
        "evaluate clean.png {} --out report",
        "detect {} --out report",
        "detect clean.png --original {}",
        "train liae --source {} --target clean.png --out run --preset smoke",
    ],
)
def test_a_file_that_is_cut_short_or_past_the_limits_is_refused(face, tmp_path, line):
    film("cut.mp4", [face] * 3)
    Path("cut.mp4").write_bytes(Path("cut.mp4").read_bytes()[:3000])
    film("wide.mkv", [np.zeros((2, 16_002, 3), np.uint8)], codec="ffv1")
    data = bytearray(Path("clean.png").read_bytes())
    struct.pack_into(">2I", data, 16, 20_000, 20_000)  # only the header says so: decoding would fail otherwise
    struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    Path("huge.png").write_bytes(data)
    before = contents(tmp_path)
    for name, cause in {"cut.mp4": "cut short", "wide.mkv": "too large", "huge.png": "too large"}.items():
        message = refusal(line.format(name))
        assert name in message and cause in message and contents(tmp_path) == before


@contextmanager
def little_room(size):
    """The system refuses to let any file grow past this size, as on a full disk."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    "line",
    [
        "swap clean.png --model liae --out earlier.jpg",
        "swap clip.mp4 --model liae --out earlier.mp4",
        "swap clip.mp4 --model liae --out earlier.mkv",
        "evaluate clip.mp4 clip.mp4 --out earlier",
        "detect clean.png --out earlier",
        "avatars --out earlier --people 1 --each 1 --size 64",
    ],
)
def test_a_disk_that_fills_leaves_the_earlier_output_whole(face, tmp_path, line):
    film("clip.mp4", [face] * 2, sound=True)
    answer(line)
    before = contents(tmp_path)
    with little_room(2000):
        message = refusal(line)
    assert "Cannot write earlier" in message and contents(tmp_path) == before


# Training


@pytest.mark.parametrize("method", ["liae", "ghost", "amazingft", "restorer"])
def test_a_run_that_met_a_full_disk_resumes_to_the_weights_of_an_unbroken_one(method):
    shutil.copytree(".", "people", ignore=shutil.ignore_patterns("people"))
    footage = "--source source.png --target clean.png" if method == "liae" else "--data people"
    line = f"train {method} {footage} --preset smoke --set device=cpu"
    answer(f"{line} --out unbroken --steps 4")
    answer(f"{line} --out resumed --steps 2")
    with little_room(5000):
        assert "state-4.safetensors" in refusal(f"{line} --out resumed --steps 4")
    assert Run("resumed").step == 2 and answer(f"{line} --out resumed --steps 4")["steps"] == 4
    assert same(Run("resumed").weights(), Run("unbroken").weights())


def test_a_damaged_checkpoint_is_named_and_left_as_it_is(tmp_path):
    line = "train liae --source source.png --target clean.png --out run --preset smoke --set flip=False"
    answer(f"{line} --steps 1")
    assert Run("run").settings["flip"] is False
    weights = Path("run/weights.safetensors")
    weights.write_bytes(weights.read_bytes()[:-100])
    before = contents(tmp_path)
    for command in (line, "swap clean.png --model run --out swap.png"):
        assert f"{weights} is damaged" in refusal(command) and contents(tmp_path) == before


@pytest.mark.parametrize("method", ["liae --source source.png --target clean.png", "ghost --data people"])
@pytest.mark.parametrize("rate", [2, 1e30], ids=["1000-fold", "nan"])
def test_a_training_that_diverges_stops_with_advice(method, rate):
    shutil.copytree(".", "people", ignore=shutil.ignore_patterns("people"))
    message = refusal(f"train {method} --out run --preset smoke --steps 20 --set rate={rate} --set warmup_steps=0")
    assert "lower learning rate" in message
    assert Run("run").step == 0 and "init=" not in message  # no step was saved, so there is nothing to start from
    assert all(weight.isfinite().all() for weight in Run("run").weights().values())
