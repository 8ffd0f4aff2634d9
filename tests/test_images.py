import base64
import errno
import struct
import subprocess
import sys
import zlib
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms, TiffImagePlugin

from minifs import UserError
from minifs.files import BadFile, whole
from minifs.media.files import list_media
from minifs.media.images import read_image, write_image
from minifs.media.marks import caption, is_marked
from minifs.media.outputs import output_file, output_folder

CORNERS = np.array([[[200, 40, 40], [40, 200, 40]], [[40, 40, 200], [220, 220, 220]]], np.uint8)
CARD = CORNERS.repeat(32, 0).repeat(48, 1)
# The card, stored sideways with a rotation box and an EXIF orientation, as an iPhone does.
HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAaFtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAADRp"
    "bG9jAAAAAERAAAIAAQAAAAABxQABAAAAAAAAAOgAAgAAAAACrQABAAAAAAAAACQAAAA4aWluZgAAAAAAAgAAABVpbmZlAgAAAAABAABo"
    "dmMxAAAAABVpbmZlAgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAAA4GlwcnAAAADAaXBjbwAAAHhodmNDAQNwAAAAkAAAAAAAHvAA"
    "/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQArQgEBA3AAAAMAkAAAAwAAAwAeoCCBhZbqSSmubgIaDAgAAAMA"
    "yAAAAwAIQGIAAQAHRAHBcrAiQAAAABNjb2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABAAAAAYAAAABBwaXhpAAAAAAMICAgAAAAJ"
    "aXJvdAMAAAAYaXBtYQAAAAAAAAABAAEFgQIDBIUAAAAaaXJlZgAAAAAAAAAOY2RzYwACAAEAAQAAARRtZGF0AAAA5CgBrw7gNIMByKvd"
    "8T//5E0f/+2OjHeP/L/02n8EMTf+gS2P7+Df5bFPjxgdL/eKJX0i4zZEndexzJxI9LKWWPZxnC8Y6Y9R+iQ/FogxMg5+hzZzEDVbB25w"
    "pnU2X9QLryp3iyVNzqVpsmuhWQ/ntRZtXUSe02l4KeXya/MyPMwf2MKH/ftHfqlHjPFJlSREzhgX/7uYNOfwvwgTcCAk+NvGUlmFEL0t"
    "Mc402RZ4oW1badJMypvcNpdarzn2QlQbuRzkwfvPpuZJVB/dreoFrZ59s80WPUVwLHe1tzO4WiM0HqpXZwAAAAZFeGlmAABNTQAqAAAA"
    "CAABARIAAwAAAAEABgAAAAAAAA=="
)


def assert_is_card(image):
    assert image.shape == CARD.shape and image.dtype == np.uint8
    np.testing.assert_allclose(image[16::32, 24::48], CORNERS.astype(int), atol=4)


@pytest.mark.parametrize("suffix", [".JPG", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_orientation_comes_upright(tmp_path, orientation, suffix):
    sideways = CARD.swapaxes(0, 1)
    stored = [CARD, CARD[:, ::-1], CARD[::-1, ::-1], CARD[::-1]]
    stored += [sideways, sideways[::-1], sideways[::-1, ::-1], sideways[:, ::-1]]
    exif = Image.Exif()
    exif[274] = orientation
    path = tmp_path / "é" / f"脸 1{suffix}"
    path.parent.mkdir()
    Image.fromarray(stored[orientation - 1].copy()).save(path, exif=exif)
    assert_is_card(read_image(path))


def test_heic_is_turned_once(tmp_path):
    (tmp_path / "a.HEIC").write_bytes(HEIC)
    assert_is_card(read_image(tmp_path / "a.HEIC"))


@pytest.mark.parametrize("name", ["RGBA.png", "P.png", "P.gif", "CMYK.jpg", "CMYK.tif", "RGB.bmp"])
def test_colour_modes(tmp_path, name):
    Image.fromarray(CARD).convert(Path(name).stem, palette=Image.Palette.ADAPTIVE).save(tmp_path / name)
    assert_is_card(read_image(tmp_path / name))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_grey_and_sixteen_bits(tmp_path, suffix):
    path, grey = tmp_path / f"a{suffix}", CARD[..., 0]
    cv2.imwrite(str(path), CARD[..., ::-1].astype(np.uint16) * 257)
    assert (read_image(path) == CARD).all()
    for stored in (grey, grey.astype(np.uint16) * 257):
        cv2.imwrite(str(path), stored)
        assert (read_image(path) == np.dstack([grey] * 3)).all()


@pytest.mark.parametrize("suffix", [".png", ".webp", ".tif"])
def test_an_animation_or_a_file_of_pages_is_not_cut_down_to_its_first(tmp_path, suffix):
    first, *rest = (Image.fromarray(np.roll(CARD, 8 * n, 1)) for n in range(3))
    first.save(tmp_path / f"a{suffix}", save_all=True, append_images=rest)
    with pytest.raises(BadFile, match=f"a{suffix} holds 3 pictures"):
        read_image(tmp_path / f"a{suffix}")


def test_a_thumbnail_or_a_phones_gain_map_is_not_a_second_picture(tmp_path):
    picture, small = Image.fromarray(CARD), Image.fromarray(CARD[::4, ::4])
    picture.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[small], quality=95)
    with TiffImagePlugin.AppendingTiffWriter(tmp_path / "a.tif", new=True) as file:
        for kind, page in enumerate([picture, small]):
            page.save(file, "TIFF", tiffinfo={254: kind})
            file.newFrame()
    for name in ("a.jpg", "a.tif"):
        assert_is_card(read_image(tmp_path / name))


def test_what_is_transparent_stays_hidden(tmp_path):
    Image.fromarray(np.dstack([CARD, np.zeros_like(CARD[..., 0])])).save(tmp_path / "a.png")
    assert (read_image(tmp_path / "a.png") == 255).all()


def display_p3():
    """The sRGB profile with Display P3's primaries, which shares its curve."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = [(0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)]
    for tag, xyz in zip([b"rXYZ", b"gXYZ", b"bXYZ"], primaries, strict=True):
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(65536 * value) for value in xyz))
    return bytes(profile)


def test_display_p3_becomes_srgb(tmp_path):
    Image.new("RGB", (4, 4), (200, 120, 90)).save(tmp_path / "a.png", icc_profile=display_p3())
    linear = ((np.array([200, 120, 90]) / 255 + 0.055) / 1.055) ** 2.4
    to_srgb = np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]])
    expected = 255 * (1.055 * (to_srgb @ linear) ** (1 / 2.4) - 0.055)
    np.testing.assert_allclose(read_image(tmp_path / "a.png")[0, 0], expected, atol=1)
    Image.fromarray(CARD).save(tmp_path / "b.png", icc_profile=b"not a profile")
    assert (read_image(tmp_path / "b.png") == CARD).all()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".bmp", ".gif", ".heic"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.5, 0.9])
def test_a_truncated_picture_is_named(tmp_path, suffix, kept):
    path = tmp_path / f"broken{suffix}"
    if suffix != ".heic":
        Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)).save(path)
    data = HEIC if suffix == ".heic" else path.read_bytes()
    path.write_bytes(data[: int(kept * len(data))])
    with pytest.raises(BadFile, match=path.name):
        read_image(path)


@pytest.mark.parametrize(
    ("size", "message"),
    [((20_000, 20_000), "260 mega"), ((30_000, 30_000), "260 mega"), ((16_320, 12_240), "cut short")],
)
def test_the_pixel_limit_is_read_from_the_header_and_admits_phones(tmp_path, size, message):
    Image.new("L", (8, 8)).save(tmp_path / "a.png")
    data = bytearray((tmp_path / "a.png").read_bytes())
    struct.pack_into(">II", data, 16, *size)
    struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data[:45])
    with pytest.raises(BadFile, match=message):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize("suffix", [".png", ".JPG", ".webp", ".tif"])
def test_the_mark_is_xmp_that_other_programs_can_parse(tmp_path, suffix):
    marked, plain = tmp_path / f"a{suffix}", tmp_path / f"b{suffix}"
    write_image(marked, CARD)
    write_image(plain, CARD, synthetic=False)
    assert_is_card(read_image(marked))
    assert is_marked(marked) and not is_marked(plain)
    data = marked.read_bytes()
    xmp = ElementTree.fromstring(data[data.index(b"<x:xmpmeta") : data.index(b"</x:xmpmeta>") + 12])
    source_type = xmp[0][0].get("{http://iptc.org/std/Iptc4xmpExt/2008-02-29/}DigitalSourceType")
    assert source_type.endswith("/compositeWithTrainedAlgorithmicMedia")
    assert suffix != ".png" or b"iTXtXML:com.adobe.xmp" in data


def test_a_format_that_cannot_be_marked_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"a\.bmp.*\.png"):
        write_image(tmp_path / "a.bmp", CARD)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("shape", [(1, 1), (64, 64), (288, 360), (1920, 1080)])
def test_the_caption_is_small_and_visible(shape):
    image = np.full((*shape, 3), 128, np.uint8)
    captioned = caption(image)
    changed = (captioned != 128).any(-1)
    assert (image == 128).all() and changed[-1, 0]
    if shape != (1, 1):
        assert changed.mean() < 0.15 and captioned.max() > 200 and captioned.min() < 60


def test_listing_ignores_clutter(tmp_path):
    media = ["2.png", "10.JPG", "sub/a.mov"]
    clutter = [".DS_Store", "._a.jpg", "Thumbs.db", "notes.txt", "__MACOSX/b.jpg", ".hidden/c.jpg"]
    for name in media + clutter:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("x")
    assert list_media(tmp_path) == [tmp_path / name for name in media]
    (tmp_path / "empty").mkdir()
    with pytest.raises(UserError, match="empty holds no"):
        list_media(tmp_path / "empty")
    with pytest.raises(UserError, match="missing does not exist"):
        list_media(tmp_path / "missing")


def test_a_full_disk_is_a_message_and_leaves_the_old_output(tmp_path):
    (tmp_path / "old.png").write_text("old")
    for name in ("old.png", "new/deep/a.png"):
        with pytest.raises(UserError, match="png: the disk is full"), whole(tmp_path / name) as draft:
            draft.write_text("half")
            raise OSError(errno.ENOSPC, "No space left on device")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_an_input_is_never_overwritten(tmp_path):
    given = tmp_path / "a.png"
    given.write_text("input")
    (tmp_path / "link.png").symlink_to(given)
    for out, inputs in [(given, [given]), (tmp_path / "link.png", [given]), (given, [tmp_path])]:
        with pytest.raises(UserError, match="would overwrite"), output_file(out, inputs) as draft:
            draft.write_text("output")
    with pytest.raises(UserError, match="would overwrite"), output_folder(tmp_path, [given]) as draft:
        (draft / "a.png").write_text("output")
    assert given.read_text() == "input" and len(list(tmp_path.iterdir())) == 2


def test_a_folder_appears_whole_and_keeps_other_files(tmp_path):
    out = tmp_path / "new" / "out"
    for name in ("first", "second"):
        with whole(out, folder=True) as draft:
            (draft / name).write_text(name)
            assert not (out / name).exists()
    assert sorted(file.name for file in out.iterdir()) == ["first", "second"]
    for wrong, message in [(out, "not a file"), (out / "first" / "a.png", "not a folder")]:
        with pytest.raises(UserError, match=message), whole(wrong):
            pass


def test_media_needs_no_torch():
    code = "import sys, minifs.media.marks; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
