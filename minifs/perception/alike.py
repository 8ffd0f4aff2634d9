"""Write stimuli in one format, so that no file's size, shape, length or frame rate tells its condition."""

import secrets
import zlib
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import chain
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import av
import cv2
import numpy as np

from minifs import UserError
from minifs.experts import Experts
from minifs.faces.track import track
from minifs.files import say, whole
from minifs.media.images import read_image, write_image
from minifs.media.video import Video, is_video, open_video, read_frames, write_video

MOST_FPS = Fraction(60)


class Format(NamedTuple):
    height: int
    width: int
    fps: Fraction | None = None  # None for pictures
    frames: int = 1


def common_format(paths: Sequence[Path], seconds: float | None = 10) -> Format:
    """The usual shape among these files, and the largest size, frame rate and length that all of them can fill."""
    shapes = {path: next(read_frames(path)[0]).shape[:2] for path in paths}
    aspects = {path: Fraction(width, height) for path, (height, width) in shapes.items()}
    aspect = median_low(aspects[path] for path in paths)
    usual = next(path for path in paths if aspects[path] == aspect)
    for path, own in aspects.items():
        if not 1 / 2 <= own / aspect <= 2:
            sizes = " and ".join(f"{file} is {shapes[file][1]}×{shapes[file][0]}" for file in (usual, path))
            raise UserError(f"{sizes}. Shapes so unlike cannot be cropped to match, and are a clue. Film scenes alike.")
    rows = min(min(Fraction(height), width / aspect) for height, width in shapes.values())
    height, width = round(rows), round(rows * aspect)
    videos = [Video(path) for path in paths if is_video(path)]
    if not videos:
        return Format(height, width)
    hdr = [video.path for video in videos if video.hdr]
    if 0 < len(hdr) < len(paths):
        raise UserError(f"{hdr[0]} is HDR and others are not, so its colours would give it away. Export it as SDR.")
    fps = min(MOST_FPS, *(video.fps for video in videos))
    lengths = {video.path: min(_timing(video)[1], seconds or np.inf) for video in videos}
    shortest = min(lengths, key=lengths.__getitem__)
    if lengths[shortest] < 0.9 * max(lengths.values()):
        say(f"Clips are cut to {lengths[shortest]:.1f} s, the length of {shortest}, so that their lengths are alike.")
    return Format(height, width, fps, max(round(lengths[shortest] * fps), 1))


def _timing(video: Video) -> tuple[np.ndarray, float]:
    """When each frame is shown, counted from the first, and the clip's length, in seconds."""
    starts, lengths = np.array([(frame.time, frame.duration) for frame in video], float).T
    return starts - starts[0], starts[-1] + lengths[-1] - starts[0]


def _middle(path: Path, fps: Fraction, count: int) -> Iterator[np.ndarray]:
    """So many frames from the middle of a clip (§3.1), at a steady frame rate. A picture is held."""
    if not is_video(path):
        return iter([read_image(path)] * count)
    starts, length = _timing(video := Video(path))
    ticks = max(length - count / float(fps), 0) / 2 + (np.arange(count) + 0.25) / float(fps)
    repeats = np.bincount(starts.searchsorted(ticks) - 1)
    return (frame.image for n, frame in zip(repeats, video, strict=False) for _ in range(n))


def _window(image: np.ndarray, form: Format) -> tuple[slice, slice]:
    """The largest part of the image that has the format's shape, as near to centred on the largest face as fits."""
    full, wanted = np.array(image.shape[:2]), np.array(form[:2])
    size, centre = (wanted * (full / wanted).min()).round().astype(int), full / 2
    if (size < 0.98 * full).any() and (faces := next(track([image], Experts()))[1]):
        centre = max(faces.values(), key=lambda points: float(points.std(0).sum())).mean(0).cpu().numpy()[::-1]
    top, left = (centre - size / 2).clip(0, full - size).astype(int)
    return np.s_[top : top + size[0], left : left + size[1]]


def write_stimulus(path: Path, out: Path, form: Format, dither: bool = False) -> None:
    """A clip or picture in that format, silent and marked. `dither` changes each value's lowest bit at random."""
    frames = _middle(path, form.fps, form.frames) if form.fps else iter([read_image(path)])
    window = _window(first := next(frames), form)
    bits = np.random.default_rng().integers(0, 1 + dither, (form.height, form.width, 3), np.uint8)
    images = (
        cv2.resize(image[window], (form.width, form.height), interpolation=cv2.INTER_AREA) ^ bits
        for image in chain([first], frames)
    )
    if form.fps:
        write_video(out, images, form.fps)
    else:
        write_image(out, next(images))


def match_bit_rates(clips: Sequence[Path]) -> None:
    """Pad each frame to its largest size in any of the clips, since a file manager shows a clip's bit rate."""
    sizes = []
    for clip in clips:
        with open_video(clip) as container:
            sizes.append([packet.size for packet in container.demux() if packet.size])
    largest = np.max(sizes, 0).tolist() if clips else []
    for clip in clips:
        with (
            whole(clip) as draft,
            open_video(clip) as old,
            av.open(f"file:{draft}", "w", "mp4", container_options={"movflags": "+faststart"}) as new,
        ):
            new.metadata.update(old.metadata)
            stream = new.add_stream_from_template(old.streams[0])
            for size, packet in zip(largest, old.demux(), strict=False):
                grown = av.Packet(_filler(size - packet.size) + bytes(packet))
                for name in "pts", "dts", "duration", "time_base", "is_keyframe":
                    setattr(grown, name, getattr(packet, name))
                grown.stream = stream
                new.mux(grown)


def _filler(gap: int) -> bytes:
    """An H.264 SEI unit of `gap` + 24 bytes. It holds messages of random user data, which decoders skip."""
    rng, lengths = np.random.default_rng(), [198] * (gap // 200) + [16 + gap % 200]
    messages = (bytes([5, n]) + rng.integers(1, 256, n, np.uint8).tobytes() for n in lengths)  # a 0 would need escaping
    return (gap + 20).to_bytes(4) + b"\x06" + b"".join(messages) + b"\x80"


def padded(path: Path, size: int) -> bytes:
    """An MP4 or PNG file, grown to `size` + 12 bytes by random padding, which players skip and no zip can shrink."""
    data = path.read_bytes()
    gap = size - len(data)
    if path.suffix == ".mp4":
        return data + (gap + 12).to_bytes(4) + b"free" + secrets.token_bytes(gap + 4)
    chunk = b"paDd" + secrets.token_bytes(gap)  # the letters' case makes it ancillary and private
    return data[:-12] + gap.to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) + data[-12:]  # IEND stays last
