"""From a frame as it is stored to the picture that a player shows: square pixels, one size, and no interlacing."""

import itertools
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av
import cv2
import numpy as np
from av.filter import Graph

from minifs.media.sound import filtered

Size = tuple[int, int]  # height and width


def shown_size(frame: av.VideoFrame, pixel_aspect: Fraction) -> Size:
    """A frame's size in square pixels. One side is stretched, to an even length, so that no detail is lost."""
    height = 2 * round(frame.height / pixel_aspect / 2) if pixel_aspect < 1 else frame.height
    return height, 2 * round(frame.width * pixel_aspect / 2) if pixel_aspect > 1 else frame.width


def fitted(image: np.ndarray, shown: Size, canvas: Size) -> np.ndarray:
    """The image in the shape `shown`, as large as fits, in the middle of a black canvas."""
    if image.shape[:2] == shown == canvas:
        return image
    scale = min(canvas[0] / shown[0], canvas[1] / shown[1])
    height, width = (max(round(scale * side), 1) for side in shown)
    image = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LANCZOS4)
    bars = [(spare // 2, spare - spare // 2) for spare in (canvas[0] - height, canvas[1] - width, 0)]
    return np.pad(image, bars)


def deinterlaced(frames: Iterator[tuple[Any, Any]]) -> Iterator[tuple[Any, Any]]:
    """Interlaced frames as they were at their first field. Each keeps what comes with it."""
    waiting = deque[Any]()

    def pictures(run: Iterator[tuple[Any, Any]]) -> Iterator[Any]:
        for frame, notes in run:
            waiting.append(notes)
            yield frame

    def form(frame: Any) -> dict[str, Any] | None:
        layout = {"width": frame.width, "height": frame.height, "format": frame.format.name}
        return layout if frame.interlaced_frame else None

    for interlaced, run in itertools.groupby(frames, lambda pair: form(pair[0])):
        if interlaced:
            graph = Graph()
            source = graph.add_buffer(**interlaced, time_base=Fraction(1))
            graph.link_nodes(source, graph.add("bwdif", "mode=send_frame"), graph.add("buffersink")).configure()
        yield from ((frame, waiting.popleft()) for frame in filtered(graph, pictures(run))) if interlaced else run
