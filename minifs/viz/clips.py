"""Play clips in a notebook."""

import base64
import io
from collections.abc import Iterable, Mapping
from fractions import Fraction
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from minifs import UserError
from minifs.media import COMMENT

Clip = str | Path | Iterable[Any]
QUALITY = {"crf": "24", "maxrate": "200k", "bufsize": "200k"}  # at most about 25 kB a second
BT601 = 6


def play(clip: Clip | Mapping[str, Clip], fps: float = 25, seconds: float = 8, height: int = 224) -> None:
    """Play the first `seconds` of a clip in a loop, without sound, or several named clips side by side.

    A clip is a video file, uint8 frames (H, W, 3), or a tensor (N, 3, H, W) in [0, 1]. The notebook stores the
    video, and its first frame for viewers that cannot play it.
    """
    from IPython.display import display

    if min(fps, seconds, height) <= 0:
        raise UserError("To play a clip, fps, seconds and height must all be positive.")
    clips = clip if isinstance(clip, Mapping) else {"": clip}
    panels = [
        [panel(frame, name, height) for frame in islice(frames_of(one, fps), max(round(seconds * fps), 1))]
        for name, one in clips.items()
    ]
    frames = [np.hstack(row) for row in zip(*panels, strict=False)]
    if not frames:
        raise UserError("There are no frames to play. A generator gives its frames only once: keep them in a list.")
    Image.fromarray(frames[0]).save(still := io.BytesIO(), "jpeg", quality=80)
    video, picture = (base64.b64encode(data).decode() for data in (encode(frames, fps), still.getvalue()))
    tag = f'<video controls autoplay loop muted style="max-width: 100%" src="data:video/mp4;base64,{video}"></video>'
    display({"text/html": tag, "image/jpeg": picture, "text/plain": f"<a clip of {len(frames)} frames>"}, raw=True)


def frames_of(clip: Clip, fps: float) -> Iterable[Any]:
    """uint8 frames. A file's are repeated or dropped, so that it keeps its own speed at this rate."""
    from torch import Tensor

    from minifs.geometry import to_uint8
    from minifs.media.video import Video

    if not isinstance(clip, str | Path):
        yield from (to_uint8(frame) if isinstance(frame, Tensor) and frame.ndim == 3 else frame for frame in clip)
        return
    ticks = None
    for frame in Video(clip):
        if ticks is None:
            due = next(ticks := count(float(frame.time) + 0.5 / fps, 1 / fps))
        while due < frame.time + frame.duration:
            yield frame.image
            due = next(ticks)


def panel(frame: np.ndarray, name: str, height: int) -> np.ndarray:
    """The frame at this height, under its name if it has one. H.264 needs even sides."""
    if not (isinstance(frame, np.ndarray) and frame.dtype == np.uint8 and frame.shape[2:] == (3,)):
        raise UserError("A clip must be a video file, uint8 frames (H, W, 3), or a tensor (N, 3, H, W) in [0, 1].")
    width, height = (2 * max(round(side * height / frame.shape[0] / 2), 1) for side in frame.shape[1::-1])
    top = 24 if name else 0
    page = Image.new("RGB", (width, top + height), "white")
    page.paste(Image.fromarray(frame).resize((width, height), Image.Resampling.LANCZOS), (0, top))
    ImageDraw.Draw(page).text((width / 2, top / 2), name, "black", ImageFont.load_default(15), "mm")
    return np.asarray(page)


def encode(frames: list[np.ndarray], fps: float) -> bytes:
    """A small MP4. It is marked as synthetic, since it may show swaps."""
    import av

    with av.open(file := io.BytesIO(), "w", "mp4") as output:
        output.metadata["comment"] = COMMENT
        stream: Any = output.add_stream("libx264", Fraction(fps).limit_denominator(1001), QUALITY)
        codec = stream.codec_context
        codec.height, codec.width = frames[0].shape[:2]
        codec.colorspace = BT601  # the matrix that FFmpeg converts RGB with
        for frame in frames:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        output.mux(stream.encode())
    return file.getvalue()
