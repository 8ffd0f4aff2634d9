"""The two signs that an output is synthetic: a caption for people, and metadata for programs."""

import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from minifs.files import BadFile
from minifs.media import COMMENT
from minifs.media.files import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from minifs.media.images import XMP, open_image
from minifs.media.video import open_video

# IPTC's source types for media that a model made or altered, whichever program wrote them.
MARK = re.compile(r"digitalsourcetype/(\w*algorithmicMedia|compositeSynthetic)", re.IGNORECASE)


def caption(image: np.ndarray, text: str = "SYNTHETIC") -> np.ndarray:
    """A copy of the image with small white words on a dark plate, in its bottom left corner."""
    ink = _lettering(text, max(8, min(image.shape[:2]) // 32))[-image.shape[0] :, : image.shape[1]]
    image = image.copy()
    corner = image[-ink.shape[0] :, : ink.shape[1]]
    corner[:] = (0.35 * corner * (1 - ink) + 255 * ink).round()
    return image


@lru_cache(maxsize=8)
def _lettering(text: str, size: int) -> np.ndarray:
    """How much ink each pixel of the plate gets: (h, w, 1) in [0, 1]."""
    font, margin = ImageFont.load_default(size), size // 3
    left, top, right, bottom = map(int, font.getbbox(text))
    plate = Image.new("L", (right - left + 2 * margin, bottom - top + 2 * margin))
    ImageDraw.Draw(plate).text((margin - left, margin - top), text, fill=255, font=font)
    return np.asarray(plate, np.float32)[..., None] / 255


def is_marked(path: str | Path) -> bool:
    """Whether a picture's or a video's metadata says that it is synthetic. The pixels are not read."""
    return any(map(MARK.search, _metadata(path)))


def made_by_minifs(path: Path) -> bool:
    """Whether a file has exactly the mark that minifs writes. Another program's, or an edited one, does not count."""
    with suppress(BadFile):
        if path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
            return not {COMMENT, XMP.decode()}.isdisjoint(_metadata(path))
    return False


def _metadata(path: str | Path) -> list[str]:
    """A video's tags, or a picture's XMP."""
    if Path(path).suffix.lower() in VIDEO_SUFFIXES:
        with open_video(path) as container:
            return list(container.metadata.values())
    with open_image(path) as picture:
        exif = picture.getexif()  # this also reads the chunks that follow a PNG's pixels
        xmp = picture.info.get("xmp") or exif.get(700)
        return [xmp.decode(errors="replace") if isinstance(xmp, bytes) else str(xmp)]
