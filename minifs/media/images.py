"""Pictures: any still in, as upright 8-bit sRGB; and out again with nothing but the pixels and the mark."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, ImageOps, ImageSequence, PngImagePlugin, UnidentifiedImageError

from minifs import UserError
from minifs.files import BadFile, check_input, whole
from minifs.media import SOURCE_TYPE

MAX_PIXELS, MAX_SIDE = 260_000_000, 32_000  # phones reach 200 megapixels; OpenCV warps up to 32,767 a side
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit is lower
pillow_heif.register_heif_opener()

KINDS = Image.registered_extensions()  # suffix to format
READ = sorted({"JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF"} & set(Image.OPEN))
XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description rdf:about="" xmlns:Iptc4xmpExt="http://iptc.org/std/Iptc4xmpExt/2008-02-29/" '
    f'Iptc4xmpExt:DigitalSourceType="{SOURCE_TYPE}"/></rdf:RDF></x:xmpmeta>'
).encode()
_PNG_XMP = PngImagePlugin.PngInfo()
_PNG_XMP.add_itxt("XML:com.adobe.xmp", XMP.decode())
# The formats that can hold the mark: Pillow's options for quality, and for the mark.
WRITE: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "PNG": ({"compress_level": 3}, {"pnginfo": _PNG_XMP}),
    "JPEG": ({"quality": 95, "subsampling": 0}, {"xmp": XMP}),
    "WEBP": ({"quality": 95}, {"xmp": XMP}),
    "AVIF": ({"quality": 90}, {"xmp": XMP}),
    "TIFF": ({}, {"tiffinfo": {700: XMP}}),
}
WRITABLE_IMAGES = {suffix for suffix, kind in KINDS.items() if kind in WRITE}


@contextmanager
def open_image(path: str | Path) -> Iterator[Image.Image]:
    """Open a picture without decoding it yet. Whatever is wrong with the file becomes a message."""
    too_large = f"{path} is too large: the limit is {MAX_PIXELS // 10**6} megapixels, {MAX_SIDE:,} on a side."
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(check_input(path), formats=READ) as picture:
            if picture.width * picture.height > MAX_PIXELS or max(picture.size) > MAX_SIDE:
                raise BadFile(too_large)
            yield picture
    except Image.DecompressionBombError as error:
        raise BadFile(too_large) from error
    except UnidentifiedImageError as error:
        raise BadFile(f"{path} is damaged, or is not a picture ({', '.join(READ)}).") from error
    except (OSError, ValueError, SyntaxError, EOFError, IndexError, RuntimeError, struct.error) as error:
        raise BadFile(f"{path} is damaged or cut short ({str(error).strip()}).") from error


def read_image(path: str | Path) -> np.ndarray:
    """A picture as a viewer shows it: upright, in sRGB, with white behind whatever is transparent."""
    with open_image(path) as picture:
        if picture.format in ("PNG", "WEBP", "TIFF") and (count := _pages(picture)) > 1:
            raise BadFile(f"{path} holds {count} pictures. Save them one to a file, or as a video or a GIF.")
        ImageOps.exif_transpose(picture, in_place=True)
        profile = picture.info.get("icc_profile")
        if picture.mode.startswith(("I", "F")):  # deep grey, which Pillow would clip at 255
            grey = np.asarray(picture, np.float32) * (255 if picture.mode == "F" else 1 / 257)
            picture = Image.fromarray(grey.round().clip(0, 255).astype(np.uint8))
        if picture.has_transparency_data:
            white = Image.new("RGBA", picture.size, "white")
            picture = Image.alpha_composite(white, picture.convert("RGBA"))
        if picture.mode not in ("RGB", "L", "CMYK"):
            picture = picture.convert("RGB")
        if profile:
            with suppress(OSError, ImageCms.PyCMSError):  # viewers too ignore a profile that does not fit
                spaces = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
                picture = ImageCms.profileToProfile(picture, *spaces, outputMode="RGB") or picture
        return np.array(picture if picture.mode == "RGB" else picture.convert("RGB"))


def _pages(picture: Any) -> int:
    """The frames of an animation, or the pages of a TIFF without its thumbnails and masks."""
    if picture.format != "TIFF":
        return picture.n_frames
    count = sum(not page.getexif().get(254, 0) & 0b101 for page in ImageSequence.Iterator(picture))  # NewSubfileType
    picture.seek(0)
    return count


def image_format(path: str | Path) -> str:
    """The format that an output's suffix asks for."""
    suffix = Path(path).suffix.lower()
    if suffix not in WRITABLE_IMAGES:
        raise UserError(f"Cannot write a picture as {path}. End the name in .png, .jpg, .webp or .tif.")
    return KINDS[suffix]


def write_image(path: str | Path, image: np.ndarray, *, synthetic: bool = True) -> None:
    """Write uint8 (H, W, 3) in the format of the suffix. `synthetic` puts the mark in its XMP."""
    kind = image_format(path)
    if kind == "WEBP" and max(image.shape) > 16383:
        raise UserError(f"Cannot write {path}: WebP holds 16,383 pixels a side. End the name in .png or .jpg.")
    quality, mark = WRITE[kind]
    encoded = io.BytesIO()  # Pillow's own writing can miss a full disk
    Image.fromarray(image).save(encoded, kind, **quality, **(mark if synthetic else {}))
    with whole(path) as draft:
        draft.write_bytes(encoded.getbuffer())
