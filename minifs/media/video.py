"""Video, one frame at a time: upright RGB in, and out again with the same timing, colour and sound."""

import heapq
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from minifs import UserError
from minifs.files import BadFile, check_input, user_path, whole
from minifs.media import COMMENT
from minifs.media.files import VIDEO_SUFFIXES
from minifs.media.images import open_image, read_image
from minifs.media.sound import add_sounds

MAX_PIXELS, MAX_SIDE = 40_000_000, 16_000  # a frame; 8K has 33 megapixels
# Playlists and the like are left out: they would have FFmpeg open other files, or the network.
LOCAL_ONLY = {
    "protocol_whitelist": "file",
    "format_whitelist": "mov,matroska,avi,asf,flv,ogg,mpeg,mpegts,mpegvideo,mxf,gif",
}
CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}
# No B-frames: frames are stored in the order shown, so each keeps its own duration at a variable rate.
ENCODERS = {
    "libx264": {"crf": "17", "preset": "veryfast", "bf": "0"},
    "libx265": {"crf": "18", "preset": "veryfast", "x265-params": "bframes=0:log-level=none"},
    "libvpx-vp9": {"crf": "22", "cpu-used": "5", "row-mt": "1"},
}

# Colour tags by their numbers in ITU-T H.273, and ranges by FFmpeg's.
BT709, UNTAGGED, BT601, BT2020, SRGB, PQ, HLG = 1, 2, 5, 9, 13, 16, 18
LIMITED, FULL = 1, 2
MATRICES = {BT709: BT709, BT601: BT601, 6: BT601, 4: 4, 7: 7, BT2020: BT2020, 10: BT2020}
EXACT = 0x2 | 0x2000 | 0x4000 | 0x40000  # bilinear, full chroma both ways, and rounding that does not darken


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
    """A video file, checked when opened. Iterate over it, as often as you like, for its frames."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        with open_video(path) as container:
            stream = self._stream(container)
            self.fps = Fraction(stream.guessed_rate or stream.average_rate or 25)
            self.time_base = Fraction(stream.time_base)
            self.pixel_aspect = Fraction(stream.sample_aspect_ratio or 1)
            # The clock of an MPEG stream starts anywhere.
            starts = [s.start_time * s.time_base for s in container.streams if s.start_time is not None]
            self.origin = Fraction(min(starts) if starts and "mpeg" in container.format.name else 0)
            stamps = self._scan(container, stream)
            self.count = len(stamps)  # of frames; too high if some cannot be shown
            self._stamps = stamps if container.format.name == "avi" else []  # AVI stores no other times
        with open_video(path) as container:
            first = next(container.decode(self._stream(container)), None)
            if first is None:
                raise BadFile(f"{path} has no frames.")
            tags = first.colorspace, first.color_range, first.color_primaries, first.color_trc
            self.colour = None if first.format.is_rgb or first.format.has_palette else Colour(*map(int, tags))
            self._stored = first.height, first.width
            display = first.side_data.get("DISPLAYMATRIX")
        # The display matrix shows the stored pixel (x, y) at (ax + cy, bx + dy).
        a, b, _, c, d = (1, 0, 0, 0, 1) if display is None else np.frombuffer(display, np.int32)[:5].tolist()
        self._sideways = abs(b) > abs(a)
        self._steps = [-1 if sign < 0 else 1 for sign in ((b, c) if self._sideways else (d, a))]
        self.height, self.width = self._stored[::-1] if self._sideways else self._stored
        self.pixel_aspect **= -1 if self._sideways else 1

    def __iter__(self) -> Iterator[Frame]:
        height, width = self._stored
        to_rgb, stamps, last = VideoReformatter(), iter(self._stamps), None
        options: dict[str, Any] = {"interpolation": EXACT, "dst_color_range": FULL}
        if self.colour:
            options |= {"src_colorspace": self.colour.matrix(height, width)}
            options |= {"src_color_range": self.colour.color_range}
        with open_video(self.path) as container:
            for frame in container.decode(self._stream(container)):
                image = to_rgb.reformat(frame, width, height, "rgb24", **options).to_ndarray()
                image = (image.swapaxes(0, 1) if self._sideways else image)[:: self._steps[0], :: self._steps[1]]
                ticks = next(stamps, frame.pts)
                time = None if ticks is None else ticks * self.time_base - self.origin
                if time is None or (last and time <= last.time):
                    time = last.time + last.duration if last else Fraction(0)
                last = Frame(np.ascontiguousarray(image), time, frame.duration * self.time_base or 1 / self.fps)
                yield last

    def _stream(self, container: Any) -> Any:
        """The first stream of moving pictures, ready to decode."""
        streams = [s for s in container.streams.video if not s.disposition & s.disposition.attached_pic]
        if not streams or streams[0].codec_context is None:
            raise BadFile(f"{self.path} holds no video that can be decoded.")
        codec = streams[0].codec_context
        if codec.width * codec.height > MAX_PIXELS or max(codec.width, codec.height) > MAX_SIDE:
            limit = f"{MAX_PIXELS // 10**6} megapixels a frame, {MAX_SIDE:,} on a side"
            raise BadFile(f"{self.path} is too large ({codec.width}×{codec.height}): the limit is {limit}.")
        codec.options = {"max_pixels": str(MAX_PIXELS)}  # frames may outgrow the header
        return streams[0]

    def _scan(self, container: Any, stream: Any) -> list[int | None]:
        """Each frame's decoding time. Nothing is decoded, so a file that was cut short is refused at once."""
        stamps, reach, broken = [], Fraction(0), {}
        for packet in container.demux():
            if packet.size:
                if packet.stream.index == stream.index and not packet.is_discard:
                    stamps.append(packet.dts)
                broken[packet.stream.index] = packet.is_corrupt  # only each stream's last packet counts
                end = (packet.pts or packet.dts or 0) + (packet.duration or 0)
                reach = max(reach, end * packet.time_base)
        if container.format.name == "mpeg":  # it states no length, and its parser hides a broken packet
            with open_video(self.path, fflags="noparse") as raw:
                broken = {packet.stream.index: packet.is_corrupt for packet in raw.demux() if packet.size}
        if container.format.name == "gif":  # FFmpeg would drop a broken frame without a word
            with open_image(self.path) as picture:
                picture.seek(getattr(picture, "n_frames", 1) - 1)
                picture.load()
        promised = (container.duration or 0) / av.time_base
        if any(broken.values()) or reach < promised - 0.25 - 1 / self.fps:
            raise BadFile(f"{self.path} is cut short: it breaks off at {float(reach - self.origin):.1f} s.")
        return stamps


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
    """Write altered frames of `like` at their own times. Its colour tags and sound are kept, no more."""
    return _write(path, iter(frames), like.fps, like, synthetic)


def _write(path: str | Path, frames: Iterator[Frame], fps: Fraction, like: Video | None, synthetic: bool) -> int:
    kind = CONTAINERS.get(Path(path).suffix.lower())
    if kind is None:
        raise UserError(f"Cannot write a video as {path}. End the name in one of {', '.join(CONTAINERS)}.")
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
        sounds = add_sounds(output, lambda: open_video(like.path), like.origin) if like else []
        count = 0
        for packet in heapq.merge(pictures, *sounds, key=lambda p: (p.pts or 0) * p.time_base):
            count += packet.stream in output.streams.video
            output.mux(packet)
    return count


def _add_pictures(
    output: Any, first: Frame, rest: Iterator[Frame], fps: Fraction, like: Video | None
) -> Iterator[av.Packet]:
    """Add the video stream now, and return its packets, which are encoded as they are asked for."""
    height, width = first.image.shape[:2]
    colour = like.colour if like and like.colour else Colour(Colour(UNTAGGED).matrix(height, width), color_trc=SRGB)
    hdr = colour.color_trc in (HLG, PQ)
    encoder = "libvpx-vp9" if output.format.name == "webm" else "libx265" if hdr else "libx264"
    tick = like.time_base if like else 1 / fps
    stream = output.add_stream(encoder, fps, ENCODERS[encoder], time_base=tick)
    codec = stream.codec_context
    codec.height, codec.width = height + height % 2, width + width % 2  # colour is stored per 2×2 pixels
    codec.pix_fmt = "yuv420p10le" if hdr else "yuv420p"
    for name, value in colour._asdict().items():
        setattr(codec, name, value)
    if like:
        codec.sample_aspect_ratio = like.pixel_aspect
    if encoder == "libx265" and output.format.name != "matroska":
        codec.codec_tag = "hvc1"  # Apple's players take no other
    options: dict[str, Any] = {"dst_colorspace": colour.matrix(height, width), "interpolation": EXACT}
    options |= {"src_color_range": FULL, "dst_color_range": colour.color_range or LIMITED}

    def packets() -> Iterator[av.Packet]:
        to_yuv, durations = VideoReformatter(), deque[int]()
        for frame in itertools.chain([first], rest, [None]):
            picture = None  # None flushes the encoder
            if frame is not None:
                if frame.image.shape != first.image.shape:
                    raise ValueError(f"Frames differ in shape: {first.image.shape} and {frame.image.shape}.")
                odd = [(0, height % 2), (0, width % 2), (0, 0)]
                even = np.pad(frame.image, odd, "edge") if np.any(odd) else frame.image
                picture = to_yuv.reformat(av.VideoFrame.from_ndarray(even, "rgb24"), format=codec.pix_fmt, **options)
                picture.pts, picture.time_base = round(frame.time / tick), tick
                durations.append(max(round(frame.duration / tick), 1))
            for packet in stream.encode(picture):
                packet.duration = durations.popleft()
                yield packet

    return packets()
