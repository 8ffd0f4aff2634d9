from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from minifs import UserError
from minifs.files import BadFile
from minifs.media import video as video_module
from minifs.media.marks import is_marked
from minifs.media.video import Video, is_video, read_frames, rewrite_video, write_video

CORNERS = np.array([[[200, 40, 40], [40, 200, 40]], [[40, 40, 200], [220, 180, 150]]], np.uint8)
CARD = CORNERS.repeat(32, 0).repeat(48, 1)
STEADY = [Fraction(n, 25) for n in range(25)]
CLICK = 0.5  # the one sound in a clip, in seconds after its first frame


def make_clip(path, times=STEADY, codec="libx264", sound=None, rate=48000, tick=Fraction(1, 30000), **options):
    """A clip of noise as a camera might write it: with B-frames, and with the place in its tags."""
    rng = np.random.default_rng(0)
    with av.open(str(path), "w", options=options) as output:
        output.metadata.update(location="+48.8577+002.2950/", comment="at home")
        stream = output.add_stream(codec, 25, width=96, height=64, time_base=tick)
        track = sound and output.add_stream(sound, rate, layout="stereo")
        if track:
            track.metadata["title"] = "at home"
        still = rng.integers(0, 256, (64, 96, 3), np.uint8)
        for n, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(np.roll(still, n, 1), "rgb24")
            frame.pts, frame.time_base = round(time / tick), tick
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
        if track:
            wave = np.zeros((2, rate), np.float32)
            wave[:, int(CLICK * rate) :][:, :200] = 0.8 * np.sin(np.arange(200) * 6000 / rate)
            frame = av.AudioFrame.from_ndarray(wave, "fltp", "stereo")
            frame.rate, frame.pts, frame.time_base = rate, int(times[0] * rate), Fraction(1, rate)
            output.mux(track.encode(frame) + track.encode(None))
    return path


def copy(path, out):
    video = Video(path)
    assert rewrite_video(out, video, video) == video.count
    return out


def times(path):
    with av.open(str(path)) as container:
        return [frame.pts * frame.time_base for frame in container.decode(video=0)]


def click_time(path):
    """When the sound first gets loud, after the first picture."""
    with av.open(str(path)) as container:
        for frame in container.decode(audio=0):
            wave = frame.to_ndarray()[0, :: 1 if frame.format.is_planar else 2]
            loud = np.flatnonzero(np.abs(wave) > (0.3 if wave.dtype.kind == "f" else 10_000))
            if len(loud):
                return frame.time + loud[0] / frame.rate - float(times(path)[0])


def assert_is_card(image, atol=3):
    assert image.shape == CARD.shape
    np.testing.assert_allclose(image[16::32, 24::48], CORNERS.astype(int), atol=atol)


@pytest.mark.parametrize(
    "stamps",
    [
        [Fraction(1001 * n, 30000) for n in range(30)],
        [Fraction(int(n), 600) for n in np.cumsum([0, 20, 21, 19, 100, 5, 5, 240, 20, 20, 60, 7, 150])],
    ],
    ids=["ntsc", "variable"],
)
def test_frames_keep_their_timestamps_and_sound_its_packets(tmp_path, stamps):
    path = make_clip(tmp_path / "é 脸%d.mp4", stamps, sound="aac")
    out = copy(path, tmp_path / "out %d.mp4")
    assert [frame.time for frame in Video(path)] == times(out) == stamps
    with av.open(str(path)) as old, av.open(str(out)) as new:
        before, after = ([(p.pts, bytes(p)) for p in file.demux(audio=0)] for file in (old, new))
    assert before == after


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm"])
@pytest.mark.parametrize(
    ("name", "codec", "sound", "rate", "start"),
    [
        ("a.mpg", "mpeg1video", "mp2", 44100, 0),
        ("a.ts", "libx264", "aac", 48000, 100),
        ("a.avi", "mpeg4", "pcm_s16le", 8000, 0),
        ("a.avi", "libx264", "mp3", 44100, 0),
        ("a.webm", "libvpx", "libopus", 48000, 0),
        ("a.wmv", "wmv2", "mp2", 44100, 0),
    ],
)
def test_sound_stays_in_step(tmp_path, name, codec, sound, rate, start, suffix):
    path = make_clip(tmp_path / name, [start + t for t in STEADY], codec, sound, rate, Fraction(1, 25))
    out = copy(path, tmp_path / f"out{suffix}")
    stamps = np.array(times(out), float)
    assert stamps[0] < 0.1
    np.testing.assert_allclose(stamps - stamps[0], np.array(STEADY, float), atol=0.002)
    assert click_time(out) == pytest.approx(CLICK, abs=0.04)
    assert is_marked(out) and not is_marked(path)
    with av.open(str(out)) as container:
        assert suffix != ".mp4" or container.streams.audio[0].codec_context.codec.canonical_name in ("aac", "mp3")


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_the_place_is_not_copied(tmp_path, suffix):
    path = make_clip(tmp_path / "a.mkv", sound="aac")
    data = copy(path, tmp_path / f"out{suffix}").read_bytes()
    for secret in (b"at home", b"48.8577"):
        assert secret in path.read_bytes() and secret not in data
    assert b"loci" not in data


@pytest.mark.parametrize(
    ("matrix", "stored"),
    [
        ((0, 1, -1, 0), np.rot90(CARD)),  # a phone held upright
        ((0, -1, 1, 0), np.rot90(CARD, -1)),
        ((-1, 0, 0, -1), np.rot90(CARD, 2)),
        ((-1, 0, 0, 1), CARD[:, ::-1]),
    ],
)
def test_a_turned_video_comes_upright_once(tmp_path, matrix, stored):
    path = tmp_path / "a.mp4"
    write_video(path, [stored] * 2)
    data = bytearray(path.read_bytes())
    (a, b, c, d), start = matrix, data.index(b"tkhd") + 44
    data[start : start + 20] = (np.array([a, b, 0, c, d]) << 16).astype(">i4").tobytes()
    path.write_bytes(data)
    assert_is_card(next(iter(Video(path))).image)
    with av.open(str(copy(path, tmp_path / "out.mp4"))) as container:
        frame = next(container.decode(video=0))
        assert frame.rotation == 0
        assert_is_card(frame.to_ndarray(format="rgb24"), atol=5)


@pytest.mark.parametrize(
    ("space", "red", "blue", "full", "bits", "curve"),
    [
        (6, 0.299, 0.114, False, 8, 6),
        (6, 0.299, 0.114, True, 8, 6),
        (1, 0.2126, 0.0722, False, 8, 1),
        (1, 0.2126, 0.0722, True, 8, 1),
        (9, 0.2627, 0.0593, False, 10, 18),
    ],
)
def test_colour_follows_the_standards(tmp_path, space, red, blue, full, bits, curve):
    rgb = CARD / 255
    luma = rgb @ [red, 1 - red - blue, blue]
    chroma = [(rgb[..., k] - luma)[::2, ::2] / (2 - 2 * weight) for k, weight in ((2, blue), (0, red))]
    planes = [255 * luma if full else 16 + 219 * luma] + [128 + (255 if full else 224) * c for c in chroma]
    planes = [(plane * 2 ** (bits - 8)).round().astype(np.uint8 if bits == 8 else "<u2") for plane in planes]
    layout = "yuv420p" if bits == 8 else "yuv420p10le"
    tags = {"colorspace": space, "color_range": 1 + full, "color_primaries": space, "color_trc": curve}
    with av.open(str(tmp_path / "a.mp4"), "w") as output:
        stream = output.add_stream("libx264", 25, {"qp": "0"}, width=96, height=64, pix_fmt=layout, **tags)
        frame = av.VideoFrame(96, 64, layout)
        for plane, values in zip(frame.planes, planes, strict=True):
            plane.update(np.pad(values, [(0, 0), (0, plane.line_size // values.itemsize - plane.width)]))
        output.mux(stream.encode(frame) + stream.encode(None))

    signal = next(Video(tmp_path / "a.mp4").unmapped()).image
    assert_is_card(signal / (1 if bits == 8 else 257), atol=2)
    with av.open(str(copy(tmp_path / "a.mp4", tmp_path / "out.mp4"))) as container:
        frame = next(container.decode(video=0))
    assert {name: getattr(frame, name) for name in tags} == tags
    for plane, values in zip(frame.planes, planes, strict=True):
        written = np.frombuffer(plane, values.dtype).reshape(plane.height, -1)
        assert abs(int(written[8, 8]) - int(values[8, 8])) <= 2 ** (bits - 8)


def test_a_new_clip_of_odd_size_is_padded(tmp_path):
    assert write_video(tmp_path / "a.mp4", (CARD[:63, :65] for _ in range(3)), 30000 / 1001) == 3
    frames = list(Video(tmp_path / "a.mp4"))
    assert [frame.time for frame in frames] == [Fraction(1001 * n, 30000) for n in range(3)]
    assert frames[0].image.shape == (64, 66, 3)
    np.testing.assert_allclose(frames[0].image[-1, -1], CORNERS[1, 1].astype(int), atol=3)
    write_video(tmp_path / "b.mp4", [CARD], synthetic=False)
    assert is_marked(tmp_path / "a.mp4") and not is_marked(tmp_path / "b.mp4")


def test_an_animated_gif_is_a_video(tmp_path):
    first, *rest = (Image.fromarray(np.roll(CARD, 4 * n, 1)) for n in range(3))
    first.save(tmp_path / "still.gif")
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=[50, 200, 100], loop=0)
    assert is_video(tmp_path / "a.gif") and not is_video(tmp_path / "still.gif")
    assert [read_frames(tmp_path / name)[1] for name in ("a.gif", "still.gif")] == [3, 1]
    out = copy(tmp_path / "a.gif", tmp_path / "out.mp4")
    assert times(out) == [0, Fraction(5, 100), Fraction(25, 100)]
    assert_is_card(next(iter(Video(out))).image)


@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
@pytest.mark.parametrize("name", ["a.mp4", "faststart.mp4", "a.mkv", "a.avi", "a.mpg", "a.gif"])
def test_a_truncated_video_is_named_before_any_work(tmp_path, name, kept):
    path = tmp_path / name
    if name == "a.gif":
        first, *rest = map(Image.fromarray, np.random.default_rng(0).integers(0, 256, (4, 64, 64), np.uint8))
        first.save(path, save_all=True, append_images=rest)
    else:
        options = {"movflags": "faststart"} if "fast" in name else {}
        make_clip(path, codec="mpeg1video" if name == "a.mpg" else "mpeg4", tick=Fraction(1, 25), **options)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(BadFile, match=name):
        Video(path)


def test_a_playlist_is_not_followed_and_a_name_is_only_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_clip(tmp_path / "a.mp4")
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    with pytest.raises(BadFile, match="list.mp4"):
        Video("list.mp4")
    write_video("concat:a.mp4", [CARD] * 2)
    assert Video("concat:a.mp4").count == 2


def test_too_many_pixels_are_refused(tmp_path, monkeypatch):
    assert video_module.MAX_PIXELS >= 8192 * 4320
    monkeypatch.setattr(video_module, "MAX_PIXELS", 96 * 64 - 1)
    with pytest.raises(BadFile, match="too large"):
        Video(make_clip(tmp_path / "a.mp4"))


def test_a_failed_write_leaves_nothing(tmp_path):
    def interrupted():
        yield from [CARD] * 40
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_video(tmp_path / "a.mp4", interrupted())
    with pytest.raises(UserError, match=f"no frames to write to {tmp_path / 'a.mp4'}"):
        write_video(tmp_path / "a.mp4", [])
    with pytest.raises(UserError, match=r"a\.gif.*\.mp4"):
        write_video(tmp_path / "a.gif", [CARD])
    assert not list(tmp_path.iterdir())


def test_a_grid_clip_keeps_frames_and_sound(tmp_path, real_data):
    path = real_data / "grid" / "talker_b" / "pwij3p.mpg"
    out = copy(path, tmp_path / "out.mp4")
    assert times(out) == times(path) and len(times(out)) == 75
    waves = []
    for file in (path, out):
        with av.open(str(file)) as container:
            waves.append(np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)]))
    assert np.corrcoef(waves[0][:130_000], waves[1][:130_000])[0, 1] > 0.99


def test_a_tag_that_is_not_utf_8_does_not_stop_a_video(tmp_path):
    write_video(tmp_path / "a.mp4", np.zeros((3, 32, 32, 3), np.uint8))
    (tmp_path / "a.mp4").write_bytes((tmp_path / "a.mp4").read_bytes().replace(b"made with", b"m\xe4de w\xefth"))
    assert len(list(Video(tmp_path / "a.mp4"))) == 3 and is_marked(tmp_path / "a.mp4")


def test_a_mirrored_view_of_an_array_is_written_as_it_looks(tmp_path):
    image = np.zeros((32, 64, 3), np.uint8)
    image[:, :32] = 200
    write_video(tmp_path / "a.mp4", [image[:, ::-1]])
    (frame,) = Video(tmp_path / "a.mp4")
    assert frame.image[:, :28].max() < 5 and frame.image[:, 36:].min() > 195


def test_a_path_may_start_with_a_tilde(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    write_video("~/a.mp4", [CARD] * 2)
    for _ in range(2):
        assert Video(copy("~/a.mp4", "~/b.mp4")).count == 2
    with pytest.raises(UserError, match="would overwrite"):
        copy("~/a.mp4", tmp_path / "a.mp4")
