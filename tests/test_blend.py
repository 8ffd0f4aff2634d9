import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from skimage.color import rgb2lab

from minifs.avatars import Scene, render
from minifs.faces.blend import feather, lab_to_rgb, match_monochrome, paste, rgb_to_lab, transfer_colour
from minifs.geometry import compose, crop, invert, pixel_centres, to_tensor, to_uint8, transform, zoom


def rand(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def placed(size, angle, x, y):
    return compose(torch.tensor([[size, 0.0, x - size / 2], [0, size, y - size / 2]]), zoom(1.0, angle))


def disc(size, radius):
    return ((pixel_centres(size, size) - 0.5).norm(dim=-1) < radius).float()[None, None]


def test_lab_agrees_with_scikit_image_and_comes_back():
    images = rand(2, 3, 32, 32) ** 3  # many dark pixels, where the curves are straight
    lab = rgb_to_lab(images)
    np.testing.assert_allclose(lab, rgb2lab(images.numpy(), channel_axis=1), atol=0.01)
    torch.testing.assert_close(lab_to_rgb(lab), images, atol=1e-4, rtol=0)


def test_colour_statistics_match_inside_the_mask_alone():
    mask = disc(32, 0.3)
    images, reference = 0.3 + 0.2 * rand(2, 3, 32, 32), (0.4 + 0.3 * rand(2, 3, 32, 32, seed=1)) * mask
    result = transfer_colour(images, reference, mask)
    got, wanted = (rgb2lab(x.numpy(), channel_axis=1)[..., mask[0, 0] > 0] for x in (result, reference))
    np.testing.assert_allclose(got.mean(-1), wanted.mean(-1), atol=0.05)
    np.testing.assert_allclose(got.std(-1), wanted.std(-1), rtol=0.04)


def test_a_flat_face_or_an_empty_mask_does_not_blow_up():
    flat, reference = 0.5 + 0.004 * rand(1, 3, 32, 32), rand(1, 3, 32, 32, seed=1)
    assert transfer_colour(flat, reference, disc(32, 0.4)).std((2, 3)).max() < 0.004
    torch.testing.assert_close(transfer_colour(flat, reference, disc(32, 0)), flat)


@pytest.fixture(scope="module")
def faces():
    return render([Scene(person, place=person) for person in range(8)], 128)[0]


@pytest.mark.parametrize(
    "tones",
    [("black", "white"), ("#140800", "#fff5dc", "#a07850"), ("#00145a", "white"), ("black", "#5aff6e")],
    ids=["grey", "sepia", "cyanotype", "night vision"],
)
def test_a_face_takes_the_tint_of_a_monochrome_jpeg(faces, tones):
    def toned(image):
        return ImageOps.colorize(Image.fromarray(image).convert("L"), *tones)

    image, file = to_uint8(faces.images[0]), io.BytesIO()
    toned(image).save(file, "JPEG", quality=85)
    target = replace(faces[:1], images=to_tensor(np.array(Image.open(file)))[None])
    wanted = np.array(toned(image[:, ::-1]))
    luma = to_tensor(np.array(Image.fromarray(wanted).convert("L").convert("RGB")))[None]
    lilac = luma + torch.tensor([0.05, -0.045, 0.1]).view(3, 1, 1)  # of the same luma
    error = np.abs(to_uint8(match_monochrome(lilac, target)[0]).astype(int) - wanted)[32:96, 32:96]
    assert error.mean() < 1.5 and np.percentile(error, 99) < 6


@pytest.mark.parametrize("gain", [(1, 1, 1), (0.25, 0.25, 0.25), (1, 0.9, 0.75)], ids=["plain", "dim", "warm"])
def test_a_colour_target_tints_nothing(faces, gain):
    images, target = rand(8, 3, 128, 128), replace(faces, images=faces.images * torch.tensor(gain).view(3, 1, 1))
    assert torch.equal(match_monochrome(images, target), images)


def test_a_flickering_generator_is_steadied():
    face = 0.3 + 0.3 * rand(1, 3, 32, 32)
    images = face * torch.tensor([0.9, 1.0, 1.1]).view(3, 1, 1, 1)
    result = transfer_colour(images, face.expand_as(images), disc(32, 0.4))
    assert result.mean((2, 3)).std(0).max() < 0.2 / 255


@pytest.mark.parametrize("size", [32, 64, 256])
@pytest.mark.parametrize("radius", [0.3, 0.55, 1.0])
def test_feathering_is_gentle_and_inwards(size, radius):
    mask = disc(size, radius)
    soft = feather(mask)[0, 0]
    assert (soft[mask[0, 0] == 0] == 0).all() and soft[size // 2, size // 2] == pytest.approx(1)
    assert soft[[0, -1]].max() == soft[:, [0, -1]].max() == 0
    assert soft.diff().abs().max() < 22 / size


@pytest.mark.parametrize("seed", range(12))
def test_pixels_outside_the_mask_are_untouched_wherever_the_face_is(seed):
    rng = np.random.default_rng(seed)
    before = rng.integers(0, 200, (90, 120, 3), np.uint8)
    matrix = placed(*rng.uniform([10, -180, -30, -30], [200, 180, 150, 120]).tolist())
    after = before.copy()
    paste(after, torch.ones(3, 64, 64), feather(disc(64, 0.4))[0], matrix)
    centres = pixel_centres(90, 120) * torch.tensor([120, 90])
    radius = (transform(centres, invert(matrix)) - 0.5).norm(dim=-1).numpy()
    assert (after[radius > 0.41] == before[radius > 0.41]).all()
    assert (after[radius < 0.24] == 255).all()  # right up to the frame's edge


@pytest.mark.parametrize("size", [30, 64, 150, 195])
def test_a_crop_goes_back_exactly_where_it_came_from(size):
    ys, xs = np.mgrid[:200, :240] * (12 / size)
    before = np.dstack([128 + 100 * np.sin(v) for v in (xs, ys, xs - ys)]).round().astype(np.uint8)
    matrix, after = placed(size, 20.0, 120.3, 100.6), before.copy()
    paste(after, to_tensor(crop(before, matrix, 64)), feather(torch.ones(1, 1, 64, 64))[0], matrix)
    assert 0 < np.abs(after.astype(int) - before).max() <= 8  # half a pixel's shift would give more
