"""Video, one frame at a time: upright RGB in, and out again with the same timing, colour and sound."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from minifs import UserError
from minifs.files import BadFile, check_input, say, user_path, whole
from minifs.media import COMMENT
from minifs.media.clock import Stamp, frame_rate, is_whole_matroska, mpeg_shifts
from minifs.media.files import VIDEO_SUFFIXES
from minifs.media.hdr import BT2020, HLG, PQ, to_hdr, to_sdr
from minifs.media.images import open_image, read_image
from minifs.media.shapes import Size, deinterlaced, fitted, shown_size
from minifs.media.sound import add_tracks

MAX_PIXELS, MAX_SIDE = 40_000_000, 16_000  # a frame; 8K has 33 megapixels
# Playlists and the like are left out: they would have FFmpeg open other files, or the network.
LOCAL_ONLY = {
    "protocol_whitelist": "file",
    "format_whitelist": "mov,matroska,avi,asf,flv,ogg,mpeg,mpegts,mpegvideo,mxf,gif",
}
UNLIKE = "{} joins recordings of different formats. Use them as separate files."
CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}
# No B-frames: frames are stored in the order shown, so each keeps its own duration at a variable rate.
ENCODERS = {
    "libx264": {"crf": "17", "preset": "veryfast", "bf": "0"},
    "libx265": {"crf": "18", "preset": "veryfast", "x265-params": "bframes=0:log-level=none"},
    "libvpx-vp9": {"crf": "22", "cpu-used": "5", "row-mt": "1"},
}

# Colour tags by their numbers in ITU-T H.273, and ranges by FFmpeg's.
BT709, UNTAGGED, BT601, SRGB = 1, 2, 5, 13
LIMITED, FULL = 1, 2
MATRICES = {BT709: BT709, BT601: BT601, 6: BT601, 4: 4, 7: 7, BT2020: BT2020, 10: BT2020}
EXACT = 0x2 | 0x2000 | 0x4000 | 0x40000  # bilinear, full chroma both ways, and rounding that does not darken
DEEP = "gbrp16le"  # 16-bit RGB. FFmpeg garbles the packed kind, rgb48, when asked for full chroma
MOMENT = Fraction(1, 1000)  # no frame lasts so briefly, and Matroska's clock is no finer


class Frame(NamedTuple):
    image: np.ndarray  # uint8 (H, W, 3), upright
    time: Fraction  # when it is shown, in seconds
    duration: Fraction


class Colour(NamedTuple):
    """How a video's numbers stand for colours, under FFmpeg's names."""

    colorspace: int
    color_range: int = LIMITED
    color_primaries: int = BT709
    color_trc: int = BT709

    @classmethod
    def of(cls, tagged: Any) -> "Colour":
        return cls(*(int(getattr(tagged, name)) for name in cls._fields))

    def matrix(self, height: int, width: int) -> int:
        """The matrix between YUV and RGB. Without a tag, players go by the size, and so do we."""
        return MATRICES.get(self.colorspace, BT709 if max(height, width) >= 1280 else BT601)


@contextmanager
def open_video(path: str | Path, **options: str) -> Iterator[Any]:
    """Open a local video file. Whatever is wrong with it becomes a message."""
    name = f"file:{check_input(path).resolve()}"
    try:
        with av.open(name, container_options=options | LOCAL_ONLY) as container:
            yield container
    except av.FFmpegError as error:
        raise BadFile(f"{path} is damaged, cut short or not a video ({error.strerror}).") from error


class Video:
    """A video file, checked when opened. Iterate over it, as often as you like, for its frames.

    They come as a player shows them: upright, deinterlaced, in SDR, with square pixels, and all of one size. That is
    the size of the largest, and a frame of another shape is fitted into it between black bars.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = user_path(path)
        with open_video(path) as container:
            self._format = container.format.name
        with self.open() as container:
            stream = self._stream(container)
            self.time_base = Fraction(stream.time_base)
            self.fps = Fraction(stream.guessed_rate or stream.average_rate or 25)
            stamps, sizes = self._scan(container, stream)
            sounds = [sound.index for sound in container.streams.audio]
            self._index, frames = stream.index, stamps.get(stream.index, [])
            others = [stamps[other.index] for other in container.streams.video if other.index in stamps]
            if "mpeg" in self._format and any(not frames or s[0].position > frames[-1].position for s in others):
                raise BadFile(UNLIKE.format(path))
        with self.open() as container:
            stream = self._stream(container)
            stated = Colour.of(stream.codec_context)
            first = next(container.decode(stream), None)
            if first is None or not frames:
                raise BadFile(f"{path} has no frames.")
            self.colour = None if first.format.is_rgb or first.format.has_palette else Colour.of(first)
            if stream.codec_context.name == "vp8" and stated.colorspace != UNTAGGED:
                self.colour = stated  # the decoder always says BT.601, but Chromium records in BT.709
            hdr = self.colour and first.color_trc in (HLG, PQ)
            self.hdr = (first.color_trc, first.color_primaries) if hdr else None
            self._canvas = max([shown_size(first, self._pixel_aspect(stream)), *sizes], key=math.prod)
            display = first.side_data.get("DISPLAYMATRIX")
        self._check_size(*self._canvas)
        self.count = len(frames)  # too high if some cannot be shown
        self._shifts = mpeg_shifts(stamps, self._index, sounds) if "mpeg" in self._format else {}
        self.joined = len(set(self._shifts.get(self._index, ()))) > 1  # whether it holds several recordings
        self._ticks = [stamp.decoded for stamp in frames] if self._format == "avi" else []  # AVI has no other times
        if not self._shifts:
            ticks = self._ticks or [stamp.start for stamp in frames]
            self.fps = frame_rate(np.array(ticks) * float(self.time_base), self.fps)
        # The display matrix shows the stored pixel (x, y) at (ax + cy, bx + dy).
        a, b, _, c, d = (1, 0, 0, 0, 1) if display is None else np.frombuffer(display, np.int32)[:5].tolist()
        self._sideways = abs(b) > abs(a)
        self._steps = [-1 if sign < 0 else 1 for sign in ((b, c) if self._sideways else (d, a))]
        self.height, self.width = self._canvas[::-1] if self._sideways else self._canvas

    def __iter__(self) -> Iterator[Frame]:
        return (f._replace(image=to_sdr(f.image, *self.hdr)) if self.hdr else f for f in self.unmapped())

    def unmapped(self) -> Iterator[Frame]:
        """The frames before tone mapping. Those of an HDR video are uint16."""
        to_rgb, stamps, last = VideoReformatter(), iter(self._ticks), None
        options: dict[str, Any] = {"interpolation": EXACT, "dst_color_range": FULL}
        options |= {"format": DEEP if self.hdr else "rgb24"}
        for frame, (ticks, length, shown) in deinterlaced(self._decoded()):
            if colour := Colour.of(frame) if self.joined else self.colour:
                matrix = colour.matrix(*(shown if self.joined else self._canvas))
                options |= {"src_colorspace": matrix, "src_color_range": colour.color_range}
            image = fitted(to_rgb.reformat(frame, **options).to_ndarray(), shown, self._canvas)
            image = (image.swapaxes(0, 1) if self._sideways else image)[:: self._steps[0], :: self._steps[1]]
            ticks = next(stamps, ticks)
            time = None if ticks is None else ticks * self.time_base
            if last and time is not None and time > last.time - last.duration:
                time = max(time, last.time + max(self.time_base, MOMENT))  # recorders give some frames one time
            elif last or time is None:
                time = last.time + last.duration if last else Fraction(0)
            duration = length * self.time_base
            last = Frame(np.ascontiguousarray(image), time, duration if duration > MOMENT else 1 / self.fps)
            yield last

    def open(self) -> AbstractContextManager[Any]:
        """The file's container. Joined TS recordings may number their streams differently, and are followed."""
        return open_video(self.path, **({"merge_pmt_versions": "1"} if self._format == "mpegts" else {}))

    def packets(self, index: int) -> Iterator[av.Packet]:
        """The packets of one stream, on the clock of this video's frames. An empty one ends each recording."""
        with self.open() as container:
            self._stream(container)
            shifts, last = iter(self._shifts.get(index, ())), None
            for packet in container.demux(container.streams[index]):
                if packet.size:
                    shift = next(shifts, 0)
                    if last not in (None, shift) and packet.is_keyframe and index == self._index:
                        (end := av.Packet()).stream = packet.stream
                        yield end
                    packet.pts, packet.dts = (None if t is None else t + shift for t in (packet.pts, packet.dts))
                    last = shift
                    yield packet
                elif packet.pts is None:  # one with a time is a placeholder for a repeated frame
                    yield packet

    def _decoded(self) -> Iterator[tuple[av.VideoFrame, Any]]:
        """Each frame with its time and duration, in ticks, and the size that it is shown at."""
        aspects: dict[int | None, Fraction] = {}  # the decoder moves on to a packet before it gives out earlier frames
        found = False  # a frame in this recording
        for packet in self.packets(self._index):
            stream: Any = packet.stream
            frames: list[Any] = stream.decode(packet)
            aspects[packet.pts] = aspect = self._pixel_aspect(stream)
            for frame in frames:
                yield frame, (frame.pts, frame.duration, shown_size(frame, aspects.pop(frame.pts, aspect)))
            found = found or bool(frames)
            if not packet.size:
                if self.joined and not found:
                    raise BadFile(UNLIKE.format(self.path))
                stream.codec_context.flush_buffers()
                found = False

    def _pixel_aspect(self, stream: Any) -> Fraction:
        """A container's word overrides the codec's. MPEG and TS have none, and there it may change at any time."""
        return Fraction((stream.codec_context if "mpeg" in self._format else stream).sample_aspect_ratio or 1)

    def _stream(self, container: Any) -> Any:
        """The first stream of moving pictures, ready to decode."""
        streams = [s for s in container.streams.video if not s.disposition & s.disposition.attached_pic]
        if not streams or streams[0].codec_context is None:
            raise BadFile(f"{self.path} holds no video that can be decoded. If it should, it may be cut short.")
        if "mpeg" in container.format.name:  # FFmpeg would fill in a missing time from the next recording's clock
            container.flags &= ~av.container.Flags.gen_pts.value
        codec = streams[0].codec_context
        self._check_size(codec.height, codec.width)
        codec.options = {"max_pixels": str(MAX_PIXELS)}  # frames may outgrow the header
        return streams[0]

    def _check_size(self, height: int, width: int) -> None:
        if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
            limit = f"{MAX_PIXELS // 10**6} megapixels a frame, {MAX_SIDE:,} on a side"
            raise BadFile(f"{self.path} is too large ({width}×{height}): the limit is {limit}.")

    def _scan(self, container: Any, stream: Any) -> tuple[dict[int, list[Stamp]], list[Size]]:
        """Each stream's stamps, and the sizes of later key frames. A file that was cut short is refused at once."""
        stamps: dict[int, list[Stamp]] = {}
        sizes, broken, was_key = [], {}, True
        for packet in container.demux():
            index = packet.stream.index
            if packet.size:
                broken[index] = packet.is_corrupt  # only each stream's last packet counts
            if packet.size and not packet.is_discard:
                known = stamps.setdefault(index, [])
                known.append((known[-1] if known else Stamp(0, 0, 0, 0)).then(packet))
                if index == stream.index:
                    if packet.is_keyframe and not was_key:  # so a codec with key frames alone is not decoded twice
                        with suppress(av.InvalidDataError):
                            frames = stream.decode(packet) + stream.decode(None)
                            sizes += [shown_size(frame, self._pixel_aspect(stream)) for frame in frames]
                        stream.codec_context.flush_buffers()
                    was_key = packet.is_keyframe
        if self._format == "mpeg":  # its parser hides a broken packet
            with open_video(self.path, fflags="noparse") as raw:
                broken = {packet.stream.index: packet.is_corrupt for packet in raw.demux() if packet.size}
        if self._format == "gif":  # FFmpeg would drop a broken frame without a word
            with open_image(self.path) as picture:
                picture.seek(getattr(picture, "n_frames", 1) - 1)
                picture.load()
        ends = (max(stamp.end for stamp in known) * container.streams[n].time_base for n, known in stamps.items())
        reach, promised = max(ends, default=0), (container.duration or 0) / av.time_base
        if "mpeg" in self._format:  # it states no length
            reach, promised = reach - (container.start_time or 0) / av.time_base, -math.inf
        short = reach < promised - 0.25 - 1 / self.fps
        if any(broken.values()) or (short and not ("matroska" in self._format and is_whole_matroska(self.path))):
            raise BadFile(f"{self.path} is cut short: it breaks off at {float(reach):.1f} s.")
        return stamps, sizes


def is_video(path: str | Path) -> bool:
    """Whether a file moves. An animated GIF does."""
    suffix = Path(path).suffix.lower()
    if suffix != ".gif":
        return suffix in VIDEO_SUFFIXES
    with open_image(path) as picture:
        return picture.format == "GIF" and getattr(picture, "is_animated", False)


def read_frames(path: str | Path) -> tuple[Iterator[np.ndarray], int]:
    """The images of a video, or the one of a picture, and how many to expect."""
    if not is_video(path):
        return iter([read_image(path)]), 1
    video = Video(path)
    return (frame.image for frame in video), video.count


def spread_frames(path: str | Path, count: int, like: str | Path | None = None) -> Iterator[np.ndarray]:
    """The middle image of each of `count` equal parts of a file, or those with the same numbers as in `like`."""
    images, total = read_frames(path)
    total = read_frames(like)[1] if like else total
    wanted = {(2 * part + 1) * total // (2 * count) for part in range(count)}
    return (image for n, image in zip(range(max(wanted) + 1), images, strict=False) if n in wanted)


def write_video(
    path: str | Path, images: Iterable[np.ndarray], fps: float | Fraction = 25, *, synthetic: bool = True
) -> int:
    """Write a new, silent clip from uint8 (H, W, 3) images. Returns how many there were."""
    rate = Fraction(fps).limit_denominator(1001)
    if rate <= 0:
        raise UserError(f"Cannot write {path} at {fps} frames a second.")
    frames = (Frame(image, n / rate, 1 / rate) for n, image in enumerate(images))
    return _write(path, frames, rate, None, synthetic)


def rewrite_video(path: str | Path, frames: Iterable[Frame], like: Video, *, synthetic: bool = True) -> int:
    """Write altered frames of `like` at their own times. Its colour tags, sound, subtitles and chapters are kept."""
    return _write(path, iter(frames), like.fps, like, synthetic)


def video_format(path: str | Path) -> str:
    """The container that an output's suffix asks for."""
    if (suffix := Path(path).suffix.lower()) not in CONTAINERS:
        raise UserError(f"Cannot write a video as {path}. End the name in one of {', '.join(CONTAINERS)}.")
    return CONTAINERS[suffix]


def _write(path: str | Path, frames: Iterator[Frame], fps: Fraction, like: Video | None, synthetic: bool) -> int:
    kind = video_format(path)
    if like and user_path(path).exists() and user_path(path).samefile(like.path):
        raise UserError(f"The output {path} would overwrite the input {like.path}. Choose another name.")
    options = {"movflags": "+faststart"} if kind in ("mp4", "mov") else {}
    with (
        whole(path) as draft,
        av.open(f"file:{draft}", "w", kind, container_options=options) as output,
    ):
        if (first := next(frames, None)) is None:
            raise UserError(f"There are no frames to write to {path}.")
        if synthetic:
            output.metadata["comment"] = COMMENT
        pictures = _add_pictures(output, first, frames, fps, like)
        tracks, count = [], 0
        if like:
            with like.open() as source:
                note = f"The copy of {like.path} leaves out "
                tracks = add_tracks(output, source, like.packets, like.joined, lambda what: say(f"{note}{what}."))
                output.set_chapters(source.chapters())
        for packet in heapq.merge(pictures, *tracks, key=lambda p: (p.pts or 0) * p.time_base):
            count += packet.stream in output.streams.video
            output.mux(packet)
    return count


def _add_pictures(
    output: Any, first: Frame, rest: Iterator[Frame], fps: Fraction, like: Video | None
) -> Iterator[av.Packet]:
    """Add the video stream now, and return its packets, which are encoded as they are asked for."""
    height, width = first.image.shape[:2]
    colour = like.colour if like and like.colour else Colour(Colour(UNTAGGED).matrix(height, width), color_trc=SRGB)
    hdr = like and like.hdr
    encoder = "libvpx-vp9" if output.format.name == "webm" else "libx265" if hdr else "libx264"
    tick = like.time_base if like else 1 / fps
    stream = output.add_stream(encoder, fps, ENCODERS[encoder], time_base=tick)
    codec = stream.codec_context
    codec.height, codec.width = height + height % 2, width + width % 2  # colour is stored per 2×2 pixels
    codec.pix_fmt = "yuv420p10le" if hdr else "yuv420p"
    for name, value in colour._asdict().items():
        setattr(codec, name, value)
    if encoder == "libx265" and output.format.name != "matroska":
        codec.codec_tag = "hvc1"  # Apple's players take no other
    options: dict[str, Any] = {"dst_colorspace": colour.matrix(height, width), "interpolation": EXACT}
    options |= {"src_color_range": FULL, "dst_color_range": colour.color_range or LIMITED}

    def packets() -> Iterator[av.Packet]:
        to_yuv, durations, originals = VideoReformatter(), deque[int](), like.unmapped() if like else iter(())
        for frame in itertools.chain([first], rest, [None]):
            picture = None  # None flushes the encoder
            if frame is not None:
                if frame.image.shape != first.image.shape:
                    raise ValueError(f"Frames differ in shape: {first.image.shape} and {frame.image.shape}.")
                image = frame.image
                if hdr:
                    image = to_hdr(image, next((f.image for f in originals if f.time >= frame.time), image[:0]), *hdr)
                odd = [(0, height % 2), (0, width % 2), (0, 0)]
                even = np.pad(image, odd, "edge") if np.any(odd) else image
                rgb = av.VideoFrame.from_ndarray(even, DEEP if hdr else "rgb24")
                picture = to_yuv.reformat(rgb, format=codec.pix_fmt, **options)
                picture.pts, picture.time_base = round(frame.time / tick), tick
                durations.append(max(round(frame.duration / tick), 1))
            for packet in stream.encode(picture):
                packet.duration = durations.popleft()
                yield packet

    return packets()
