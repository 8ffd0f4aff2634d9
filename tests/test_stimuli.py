"""A survey's files: none tells its condition, and making one destroys nothing."""

import json
import re
import shutil
import zlib
from collections import Counter
from fractions import Fraction

import av
import numpy as np
import pytest

from minifs import UserError
from minifs.avatars import Scene, portraits
from minifs.geometry import to_uint8
from minifs.media.images import read_image, write_image
from minifs.media.marks import caption, is_marked
from minifs.media.video import HLG, Frame, Video, rewrite_video, write_video
from minifs.perception import read_codebook
from minifs.perception.alike import common_format, write_stimulus
from minifs.perception.stimuli import has_caption, make_survey


@pytest.fixture(scope="module")
def face():
    return to_uint8(portraits([Scene(3)], 160)[0].images)[0]


@pytest.fixture
def picture(tmp_path, face):
    write_image(tmp_path / "face.png", face, synthetic=False)
    return tmp_path / "face.png"


def page_data(survey):
    return json.loads(re.search("const survey = (.*);", (survey / "page/index.html").read_text("utf-8"))[1])


def clip(path, codec, size, fps, count, transfer=None):
    """Noise, written without minifs."""
    with av.open(path, "w") as container:
        container.metadata["title"] = path.stem
        stream = container.add_stream(codec, fps)
        stream.codec_context.height, stream.codec_context.width = size
        if transfer:
            stream.codec_context.color_trc = transfer
        for image in np.random.default_rng(count).integers(0, 256, (count, *size, 3), np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
    return path


def test_a_stimulus_is_the_middle_ten_seconds(tmp_path):
    def levels(clip):
        write_stimulus(clip, tmp_path / "cut.mp4", common_format([clip]))
        return [round(frame.image.mean() / 10) for frame in Video(tmp_path / "cut.mp4")]

    write_video(tmp_path / "a.mp4", (np.full((16, 16, 3), 10 * n, np.uint8) for n in range(20)), 1)
    assert levels(tmp_path / "a.mp4") == list(range(5, 15))
    video = Video(tmp_path / "a.mp4")
    held = [Frame(f.image, f.time, f.duration * (3 if f.time == 8 else 1)) for f in video if f.time not in (9, 10)]
    rewrite_video(tmp_path / "uneven.mp4", held, video)
    assert levels(tmp_path / "uneven.mp4") == [5, 6, 7, 8, 8, 8, 11, 12, 13, 14]
    write_video(tmp_path / "short.mp4", [frame.image for frame in video][:3], 1)
    assert levels(tmp_path / "short.mp4") == [0, 1, 2]


@pytest.mark.parametrize("height", [160, 131])
def test_a_caption_is_refused(tmp_path, face, height):
    write_video(tmp_path / "a.mp4", [caption(face[:height])] * 2)
    with pytest.raises(UserError, match="--no-label"):
        make_survey({"a": {"x": tmp_path / "a.mp4"}}, tmp_path / "survey", face_size=None)
    assert not has_caption(face[:height]) and not (tmp_path / "survey").exists()


@pytest.mark.parametrize("real", ["real", "Real"])
def test_a_survey_gives_nothing_away(tmp_path, face, picture, real):
    files, words = {"anna": {real: picture}, "benoît": {"method-1": picture, "method-2": picture}}, '</script>"\n😀'
    references = dict.fromkeys(files, [picture] * 2)
    book = make_survey(files, tmp_path / "s", face_size=24, consent=words, references=references)
    assert read_codebook(tmp_path / "s/codebook.toml") == book
    folder, data = tmp_path / "s/page", page_data(tmp_path / "s")
    page = (folder / "index.html").read_text("utf-8")
    assert data["consent"] == words and page.count("</script>") == 1 and data["referenced"] == sorted(book.stimuli)
    assert not re.search("anna|beno|method-", page + str([file.name for file in folder.iterdir()]))
    assert all(is_marked(folder / name) for name in book.stimuli)
    assert len({(folder / name).stat().st_size for name in book.stimuli}) == 1
    assert [stimulus.condition for stimulus in book.stimuli.values()] == ["real", "real", "method-1", "method-2"]

    real, copy, swap, _ = (read_image(folder / name).astype(float) for name in book.stimuli)
    sharpness = [np.square(np.diff(image[60:100, 60:100], axis=0)).mean() for image in (real, swap)]
    assert sharpness[0] < 0.8 * sharpness[1] and abs(real - face)[:, :15].max() == 1 and abs(swap - face).max() == 1
    assert abs(real - copy).max() == 1


def test_no_list_name_time_size_or_format_tells_the_control(tmp_path, picture, capsys):
    swaps = {"x": clip(tmp_path / "x.webm", "libvpx", (48, 64), 1000, 400)}
    swaps |= {"y": clip(tmp_path / "y.avi", "mpeg4", (48, 64), 30, 30)}
    control = clip(tmp_path / "untouched.mkv", "libx264", (72, 128), 25, 20)
    files = {"a": swaps, "b": swaps | {"z": picture}, "c": {"real": control}}
    book = make_survey(files, tmp_path / "s", face_size=None)
    assert "cut to 0.4 s, the length of" in capsys.readouterr().err
    groups, paths = page_data(tmp_path / "s")["groups"], sorted((tmp_path / "s/page").glob("*.mp4"))
    assert sorted(sum(groups, [])) == [path.name for path in paths] and all(names == sorted(names) for names in groups)
    seen = ["".join(book.stimuli[name].condition for name in names) for names in book.groups()]
    assert seen == [f"{a}{b}real" for a, b in zip("xyxyxy", "xyzxyz", strict=True)]
    assert [set(names) for names in groups] == [set(names) for names in book.groups()]

    facts, pixels = Counter(), set()
    for path in paths:
        with av.open(path) as container:
            (stream,) = container.streams
            frames = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(stream)])
            tags = str([container.metadata, stream.metadata, stream.codec_context.extradata, container.duration])
            tags += f"{stream.codec_context.bit_rate} {[entry.size for entry in stream.index_entries]}"
            facts[frames.shape, stream.average_rate, tags, path.stat().st_size, path.stat().st_mtime_ns] += 1
        pixels.add(frames.tobytes())
        assert len(zlib.compress(path.read_bytes())) > path.stat().st_size - 1000  # a zip does not undo the padding
    assert all(map(is_marked, paths))
    assert len(pixels) == 18 and [(*fact[:2], n) for fact, n in facts.items()] == [((10, 48, 64, 3), Fraction(25), 18)]


def test_a_crop_keeps_the_face(tmp_path, face, picture):
    write_image(wide := tmp_path / "wide.png", np.pad(face, [(0, 0), (140, 0), (0, 0)], "edge"))
    book = make_survey({"a": {"real": wide}, "b": {"x": picture}, "c": {"x": picture}}, tmp_path / "s", face_size=None)
    kept = read_image(tmp_path / "s/page" / next(iter(book.stimuli)))
    assert any(np.array_equal(kept[:, shift:], face[:, : 160 - shift]) for shift in range(15))


def test_what_cannot_be_made_alike_is_refused(tmp_path, face, picture):
    write_image(strip := tmp_path / "strip.png", face[:, :60])
    hdr, sdr = (clip(tmp_path / f"{n}.mp4", "libx264", (48, 64), 25, 2, n) for n in (HLG, 1))
    cases = {
        "strip.png is 60×160": ({"a": {"real": strip}, "b": {"x": picture}}, {}),
        "is HDR": ({"a": {"real": hdr}, "b": {"x": sdr}}, {}),
        "Add them for a": ({"a": {"real": picture}, "b": {"x": picture}}, {"b": [picture] * 2}),
        "If 'Control' is the control": ({"a": {"Control": picture}, "b": {"x": picture}}, {}),
        "two conditions named": ({"a": {"real": picture, "REAL": picture}}, {}),
    }
    for message, (files, references) in cases.items():
        with pytest.raises(UserError, match=message):
            make_survey(files, tmp_path / "s", face_size=24, references=references)
    assert not (tmp_path / "s").exists()
    book = make_survey({"a": {"x": strip}, "b": {"x": picture}}, tmp_path / "s", face_size=None)  # with no control
    assert [read_image(tmp_path / "s/page" / name).shape[1] for name in book.stimuli] == [60, 160]


def test_a_second_survey_replaces_nothing(tmp_path, picture, monkeypatch):
    def refused(out="~/s"):
        before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
        with pytest.raises(UserError, match="already holds a survey"):
            make_survey(files, out, face_size=None)
        return before == {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    monkeypatch.setenv("HOME", str(tmp_path))
    files, survey = {"a": {"x": "~/face.png"}}, tmp_path / "s"
    assert make_survey(files, "~/s", face_size=None) == read_codebook("~/s/codebook.toml")
    assert refused() and refused(survey)
    (survey / "codebook.toml").rename(tmp_path / "key.toml")
    assert refused()
    (survey / "page").rename(survey / "answers")
    assert refused()

    def rival(*arguments):  # another call finishes while this one works
        write_stimulus(*arguments)
        shutil.copy(tmp_path / "key.toml", survey / "codebook.toml")

    shutil.rmtree(survey / "answers")
    monkeypatch.setattr("minifs.perception.stimuli.write_stimulus", rival)
    refused()
    assert (survey / "codebook.toml").read_bytes() == (tmp_path / "key.toml").read_bytes()
