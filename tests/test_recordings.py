"""Video as camcorders, browsers and editors leave it: joined, trimmed, interlaced, or in several shapes."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from test_browser import CHROMIUM
from test_video import CARD, CLICK, STEADY, assert_is_card, copy, make_clip, times

from minifs.files import BadFile
from minifs.media.video import Video, rewrite_video
from minifs.perception.alike import common_format, write_stimulus

SUFFIXES = [".mp4", ".mkv", ".webm"]
TICK = Fraction(1, 25)


def film(path, images, codec="libx264", options=None, muxing=None, **settings):
    with av.open(str(path), "w", container_options=muxing or {}) as output:
        height, width = images[0].shape[:2]
        stream = output.add_stream(codec, 25, options, width=width, height=height, bit_rate=10**7, **settings)
        for image in images:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(image))))
        output.mux(stream.encode(None))
    return path


def join(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def heard(path):
    """When the clicks come, after the first picture, and how long the sound lasts, for a player that never pauses."""
    with av.open(str(path)) as container:
        frames = list(container.decode(audio=0))
    wave = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    loud = np.flatnonzero(np.abs(wave) > 0.3) / frames[0].rate + frames[0].time - float(times(path)[0])
    return loud[np.diff(loud, prepend=-1) > 0.1], len(wave) / frames[0].rate


# Joined recordings


@pytest.mark.parametrize("starts", [(0, 0, 0), (500, 3, 900)], ids=["restarts", "jumps"])
@pytest.mark.parametrize(
    ("name", "codec", "sound", "suffix"),
    [
        ("a.ts", "libx264", "aac", ".mp4"),
        ("a.m2ts", "mpeg2video", "ac3", ".mkv"),
        ("a.mpg", "mpeg1video", "mp2", ".webm"),
    ],
)
def test_joined_recordings_play_on_with_all_their_sound(tmp_path, name, codec, sound, suffix, starts):
    parts = [
        make_clip(tmp_path / f"{n}{name}", [start + t for t in STEADY], codec, sound, rate, TICK)
        for n, (start, rate) in enumerate(zip(starts, (48000, 48000, 44100), strict=True))
    ]
    out = copy(join(tmp_path / name, *parts), tmp_path / f"out{suffix}")
    stamps, (clicks, length) = np.array(times(out), float), heard(out)
    np.testing.assert_allclose(stamps - stamps[0], np.arange(75) / 25, atol=0.002)
    np.testing.assert_allclose(clicks, CLICK + np.arange(3), atol=0.03)
    assert stamps[0] < 0.1 and length == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize(("frames", "sound", "second"), [(10, "aac", 1), (50, "aac", 2), (25, None, 1)])
def test_a_recording_with_more_or_less_sound_than_picture_keeps_the_next_in_step(tmp_path, frames, sound, second):
    odd = make_clip(tmp_path / "odd.ts", [n * TICK for n in range(frames)], sound=sound, tick=TICK)
    plain = make_clip(tmp_path / "plain.ts", sound="aac", tick=TICK)
    out = copy(join(tmp_path / "a.ts", plain, odd, plain), tmp_path / "out.mp4")
    last, clicks = float(times(out)[-25] - times(out)[0]), heard(out)[0]
    assert last == pytest.approx(1 + second, abs=0.06) and len(clicks) == 2 + bool(sound)
    assert clicks[-1] == pytest.approx(last + CLICK, abs=0.03)


@pytest.mark.parametrize("name", ["a.mpg", "a.ts"])
def test_joined_recordings_with_b_frames_keep_their_order(tmp_path, name):
    greys = [np.full((64, 96, 3), 8 * n, np.uint8) for n in range(30)]
    parts = [film(tmp_path / f"{n}{name}", greys[n : n + 10], "mpeg2video", {"bf": "2"}) for n in (0, 10, 20)]
    frames = list(Video(join(tmp_path / name, *parts)))
    assert [(round(f.image.mean() / 8), f.time) for f in frames] == [(n, n * TICK) for n in range(30)]


def test_recordings_of_two_cameras_are_read_whole_or_refused(tmp_path):
    def after(*args, **options):
        parts = film(tmp_path / "a.ts", [CARD] * 20), film(tmp_path / "b.ts", [CARD] * 20, *args, **options)
        return list(Video(join(tmp_path / "both.ts", *parts)))

    assert len(after(muxing={"mpegts_start_pid": "4113"})) == 40
    with pytest.raises(BadFile, match="different formats"):
        after(muxing={"mpegts_start_pid": "4113", "mpegts_pmt_start_pid": "256"})
    with pytest.raises(BadFile, match="different formats"):
        after("mpeg2video")


def test_joined_grid_clips_keep_every_frame_and_word(tmp_path, real_data):
    path = join(tmp_path / "a.mpg", *sorted((real_data / "grid" / "others").glob("*.mpg"))[:2])
    out = copy(path, tmp_path / "out.mp4")
    assert times(out) == [n * TICK for n in range(150)] and heard(out)[1] == pytest.approx(6, abs=0.06)


# Shapes


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize(("stored", "aspect"), [(CARD[:, ::2], Fraction(2)), (CARD[::2], Fraction(1, 2))])
def test_pixels_are_made_square(tmp_path, name, stored, aspect):
    path = film(tmp_path / name, [stored] * 20, sample_aspect_ratio=aspect)
    assert_is_card(next(iter(Video(path))).image)
    with av.open(str(copy(path, tmp_path / "out.mp4"))) as container:
        assert container.streams.video[0].sample_aspect_ratio in (0, 1)
        assert_is_card(next(container.decode(video=0)).to_ndarray(format="rgb24"), atol=5)


@pytest.mark.parametrize(("codec", "squeeze"), [("libx264", 2), ("mpeg2video", 1)])
def test_frames_of_every_shape_are_fitted_into_the_largest(tmp_path, codec, squeeze):
    small = film(tmp_path / "small.ts", [CARD[::2, ::2]] * 4, codec)
    wide = film(tmp_path / "wide.ts", [CARD[:, ::squeeze]] * 4, codec, sample_aspect_ratio=Fraction(squeeze))
    upright = film(tmp_path / "upright.ts", [CARD[:, ::2]] * 4, codec)
    images = [frame.image for frame in Video(join(tmp_path / "a.ts", small, wide, upright))]
    assert len(images) == 12
    for image in images[:8]:
        assert_is_card(image, atol=5)
    for image in images[8:]:
        assert not image[:, :24].any() and not image[:, 72:].any()
        assert_is_card(image[:, 24:72].repeat(2, 1), atol=5)


@pytest.mark.parametrize("top_first", [True, False])
def test_interlaced_frames_lose_their_combs(tmp_path, top_first):
    fields = np.full((12, 64, 128, 3), 30, np.uint8)
    for n, field in enumerate(fields):
        field[:, 8 * n : 8 * n + 24] = 220
    woven = fields[::2].copy()
    woven[:, int(top_first) :: 2] = fields[1::2, int(top_first) :: 2]
    with av.open(str(tmp_path / "a.mov"), "w") as output:
        stream = output.add_stream("libx264", 25, {"flags": "+ildct", "crf": "5"}, width=128, height=64)
        graph = av.filter.Graph()
        source = graph.add_buffer(width=128, height=64, format="yuv420p", time_base=TICK)
        flag = graph.add("setfield", "tff" if top_first else "bff")
        graph.link_nodes(source, flag, graph.add("buffersink")).configure()
        for n, image in enumerate(woven):
            frame = av.VideoFrame.from_ndarray(image).reformat(format="yuv420p")
            frame.pts = n
            graph.push(frame)
            output.mux(stream.encode(graph.pull()))
        output.mux(stream.encode(None))
    frames = list(Video(tmp_path / "a.mov"))
    assert [frame.time for frame in frames] == STEADY[:6]
    errors = np.abs(np.array([frame.image for frame in frames], int) - fields[::2])
    assert errors[1:-1].mean() < 2 and errors.mean() < 3 < 10 < np.abs(woven.astype(int) - fields[::2]).mean()


# HDR


def hdr_clip(path, signal, curve):
    tags = {"colorspace": 9, "color_range": 1, "color_primaries": 9, "color_trc": curve}
    frame = av.VideoFrame.from_ndarray((65535 * signal).round().astype(np.uint16), "rgb48le")
    with av.open(str(path), "w") as output:
        stream = output.add_stream("libx264", 25, {"qp": "0"}, width=96, height=64, pix_fmt="yuv420p10le", **tags)
        output.mux(stream.encode(frame.reformat(format="yuv420p10le", dst_colorspace=9, dst_color_range=1)))
        output.mux(stream.encode(None))
    return path


@pytest.mark.parametrize(("curve", "grey", "white"), [(16, 0.38, 0.58), (18, 0.38, 0.75)], ids=["PQ", "HLG"])
def test_hdr_is_seen_as_sdr_and_only_what_is_altered_changes(tmp_path, curve, grey, white):
    """The signals of a grey card, at 26 nits, and of white, at 203, are from ITU-R BT.2408."""
    patches = np.array([[[grey] * 3, [white] * 3], [[0.95, 0.9, 0.85], [0.1, 0.7, 0.1]]])  # too bright, and too green
    video = Video(hdr_clip(tmp_path / "a.mp4", patches.repeat(32, 0).repeat(48, 1), curve))
    (frame,) = video
    np.testing.assert_allclose(frame.image[16, 24], 255 * (26 / 203) ** (1 / 2.4), atol=3)
    assert 220 < frame.image[16, 72].min() < 230 and frame.image[48, 24].min() > 235
    frame.image[:32, :48] = 200, 150, 120
    rewrite_video(tmp_path / "out.mp4", [frame], video)
    np.testing.assert_allclose(next(iter(Video(tmp_path / "out.mp4"))).image[16, 24], [200, 150, 120], atol=3)
    kept = next(Video(tmp_path / "out.mp4").unmapped()).image[16::32, 24::48] / 65535
    np.testing.assert_allclose(kept.reshape(4, 3)[1:], patches.reshape(4, 3)[1:], atol=0.01)


# Browsers

RECORD = """async () => {
    const canvas = Object.assign(document.createElement("canvas"), {width: 96, height: 64});
    const pen = canvas.getContext("2d");
    const recorder = new MediaRecorder(canvas.captureStream(), {mimeType: "video/webm;codecs=vp8"});
    const chunks = [];
    recorder.ondataavailable = event => chunks.push(event.data);
    recorder.start(100);
    for (let n = 0; n < 20 || chunks.length < 5; n++) {
        pen.fillStyle = "rgb(40 150 175)";
        pen.fillRect(0, 0, 96, 64);
        pen.clearRect(n, 0, 8, 8);
        await new Promise(wake => setTimeout(wake, 40));
    }
    await new Promise(done => { recorder.onstop = done; recorder.stop(); });
    return Array.from(new Uint8Array(await new Blob(chunks).arrayBuffer()));
}"""


def assert_one_rate(path, slowest, fastest):
    """Copies of the file state its rate, and give a survey as many frames as it does."""
    video = Video(path)
    assert slowest <= video.fps <= fastest
    for suffix in SUFFIXES:
        out = copy(path, path.with_name(f"out{suffix}"))
        with av.open(str(out)) as container:
            assert container.streams.video[0].average_rate <= fastest
        assert Video(out).fps == video.fps and times(out) == [frame.time for frame in video]
        for clip in (path, out):
            write_stimulus(clip, clip.with_name(f"middle of {clip.stem}.mp4"), common_format([clip]))
        assert len({Video(middle).count for middle in path.parent.glob("middle*")}) == 1


def test_a_recording_that_states_no_rate_gets_that_of_its_frames(tmp_path):
    stamps = [Fraction(int(n), 1000) for n in np.cumsum([0, *[30, 45, 41, 36, 48] * 3, 900, 40, 40])]
    path = make_clip(tmp_path / "a.webm", stamps, "libvpx", tick=Fraction(1, 1000), live="1")
    data = bytearray(path.read_bytes())
    start = data.index(b"\x23\xe3\x83\x84")  # DefaultDuration, which becomes padding
    data[start : start + 8] = b"\xec\x86" + bytes(6)
    path.write_bytes(data)
    assert_one_rate(path, 25, 25)


@pytest.mark.browser
@pytest.mark.skipif(not CHROMIUM, reason="install Chromium, and put it on the PATH")
def test_a_canvas_that_chromium_recorded(tmp_path):
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as browser:
        (tmp_path / "a.webm").write_bytes(bytes(browser.new_page().evaluate(RECORD)))
    assert_one_rate(tmp_path / "a.webm", 0, 120)
    for name in ("a.webm", "out.mp4"):
        np.testing.assert_allclose(list(Video(tmp_path / name))[-1].image[40, 40], [40, 150, 175], atol=4)


@pytest.mark.parametrize("sized", [True, False])
def test_a_whole_webm_may_overstate_its_duration_but_a_cut_one_is_refused(tmp_path, sized):
    path = make_clip(tmp_path / "a.webm", codec="libvpx")
    data = bytearray(path.read_bytes())
    struct.pack_into(">d", data, data.index(b"\x44\x89\x88") + 3, 3000)
    if not sized:  # a recorder does not know how long the Segment will be
        struct.pack_into(">Q", data, data.index(b"\x18\x53\x80\x67") + 4, 2**57 - 1)
    path.write_bytes(data)
    assert len(list(Video(path))) == 25
    path.write_bytes(data[: len(data) * 9 // 10])
    with pytest.raises(BadFile, match="cut short"):
        Video(path)


# Trims, languages, subtitles and chapters


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("cut", [5, 15])
def test_sound_that_was_trimmed_off_stays_out(tmp_path, cut, suffix):
    whole = make_clip(tmp_path / "whole.mp4", sound="aac")
    with av.open(str(whole)) as old, av.open(str(tmp_path / "a.mp4"), "w") as new:
        streams = [new.add_stream_from_template(stream) for stream in old.streams]
        for packet in filter(lambda packet: packet.size, old.demux()):
            shift = round(cut * TICK / packet.time_base)
            packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, streams[packet.stream.index]
            new.mux(packet)
    out, left = copy(tmp_path / "a.mp4", tmp_path / f"out{suffix}"), 1 - cut / 25
    with av.open(str(out), options={"ignore_editlist": "1"}) as container:
        stored = sum(frame.samples / frame.rate for frame in container.decode(audio=0))
        assert left - 0.001 < stored < left + 0.1 and container.duration / 1e6 == pytest.approx(left, abs=0.1)
    assert heard(out)[0] == pytest.approx([CLICK - cut / 25] * (cut / 25 < CLICK), abs=0.005)


def subtitled(path, text):
    """A clip with French sound, German subtitles and two chapters."""
    path.with_suffix(".srt").write_text(f"1\n00:00:00,200 --> 00:00:00,700\n{text}\n", encoding="utf-8")
    clip = make_clip(path.with_name("plain.mkv"), sound="aac")
    with av.open(str(clip)) as old, av.open(str(path.with_suffix(".srt"))) as cues, av.open(str(path), "w") as new:
        streams = {stream.type: new.add_stream_from_template(stream) for stream in (*old.streams, *cues.streams)}
        streams["audio"].metadata["language"], streams["subtitle"].metadata["language"] = "fra", "ger"
        chapter = {"time_base": Fraction(1, 2)}
        new.set_chapters(
            [chapter | {"id": n + 1, "start": n, "end": n + 1, "metadata": {"title": "AB"[n]}} for n in (0, 1)]
        )
        for packet in filter(lambda packet: packet.size, [*cues.demux(), *old.demux()]):
            packet.stream = streams[packet.stream.type]
            new.mux(packet)
    return path


@pytest.mark.parametrize("suffixes", [(".mp4", ".mp4"), (".mov", ".mkv"), (".webm", ".mp4"), (".mkv", ".webm")])
def test_languages_subtitles_and_chapters_are_kept(tmp_path, suffixes):
    path = subtitled(tmp_path / "a.mkv", "Grüß dich")
    for n, suffix in enumerate(suffixes):
        path = copy(path, tmp_path / f"{n}{suffix}")
        with av.open(str(path)) as container:
            assert container.streams.audio[0].language == "fra"
            assert container.streams.subtitles[0].language == "ger"
            chapters = [(c["start"] * c["time_base"], c["metadata"]["title"]) for c in container.chapters()]
            (cue,) = (packet for packet in container.demux(subtitles=0) if "Grüß dich".encode() in bytes(packet))
            assert [cue.pts * cue.time_base, cue.duration * cue.time_base] == pytest.approx([0.2, 0.5], abs=0.05)
            assert chapters == [(0, "A"), (0.5, "B")]


@pytest.mark.parametrize("log", ["F/2.8, GPS (2.2950, 48.8577, 19)", "[latitude: 48.8577] [longitude: 2.2950]"])
def test_a_drones_flight_log_is_left_out_and_named(tmp_path, capsys, log):
    out = copy(subtitled(tmp_path / "a.mkv", log), tmp_path / "out.mp4")
    assert b"48.8577" not in out.read_bytes() and "location" in capsys.readouterr().err
