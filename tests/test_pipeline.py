"""What surrounds every swapper: masks, the choice of person, several sources, and the classical warp."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.interpolate import RBFInterpolator

from minifs.avatars import Scene, people, portraits, render, true_swap
from minifs.data import london
from minifs.evaluation import unseen_pairs
from minifs.evaluation.avatars import target_scene
from minifs.evaluation.pipeline import check_occluders, check_smoothing
from minifs.experts import Experts
from minifs.faces.cast import by_likeness
from minifs.faces.find import find_faces
from minifs.faces.masks import foreground_mask, narrower_px, outline_mask
from minifs.faces.track import tracks_of, with_faces
from minifs.geometry import JAW, PARTS, Faces, hull_distance, to_uint8
from minifs.media.images import read_image, write_image
from minifs.methods import load_swapper
from minifs.methods.warp import thin_plate
from minifs.swap import NoSwap, swap_faces, swap_file, swap_frames


def test_the_thin_plate_agrees_with_scipy():
    start, end, points = torch.rand(3, 12, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    wanted = RBFInterpolator(start, end, smoothing=1e-3)(points)
    np.testing.assert_allclose(thin_plate(start[None], end[None], points)[0], wanted, atol=1e-6)


def test_a_wider_face_grows_its_mask_and_a_narrower_one_shrinks_it():
    target, areas = render([Scene(20)], 32)[0].landmarks, {}
    for scale in (0.94, 1, 1.06):
        drawn = target.clone()
        drawn[:, JAW, 0] = 0.5 + scale * (drawn[:, JAW, 0] - 0.5)
        assert narrower_px(drawn, target).sign() == np.sign(1 - scale)
        areas[scale] = outline_mask(drawn, target, 64).sum() - outline_mask(drawn, target, 64, adaptive=False).sum()
    assert areas[0.94] < -50 and areas[1] == 0 and areas[1.06] > 50


@pytest.mark.parametrize("name", ["ghost", "amazingft"])
def test_what_is_held_before_the_face_survives(name):
    assert check_occluders(load_swapper(name), unseen_pairs(9)) > 0.9


def test_smoothing_cuts_jitter_threefold_without_lag():
    raw, smoothed = check_smoothing(22, 2).loc[["raw", "smoothed"]].itertuples()
    assert raw.jitter_percent > 3 * smoothed.jitter_percent and abs(smoothed.lag_frames) < 0.2


def head(person):
    """The person's portrait, and where it is not background."""
    faces, truth = portraits([Scene(person, place=1)], 192)
    return to_uint8(faces.images[0]), truth.parts[0].numpy() > 0


def test_of_two_people_who_cross_only_the_chosen_one_is_swapped():
    experts, swapper, (behind, before) = Experts(), load_swapper("ghost"), map(head, (20, 6))
    frames, shifts = [], range(0, 260, 10)
    for shift in shifts:
        frames.append(np.full((192, 442, 3), 120, np.uint8))
        for (image, shown), x in ((behind, shift), (before, 250 - shift)):
            frames[-1][:, x : x + 192][shown] = image[shown]
    source = render([Scene(26, (5, 10), (0, 12, 0), place=4)], 64)[0]
    photo = to_uint8(portraits([Scene(20, (5, 10), (0, 12, 0), place=4)], 160)[0].images)
    tracks = tracks_of(frames, experts)
    roles, _ = by_likeness(tracks, tracks_of(photo, experts), experts)
    tracked = with_faces(frames, [tracks[number] for number in roles])
    chosen = [(frame, dict(enumerate(faces.values()))) for frame, faces in tracked]
    swaps = swap_frames(swapper, chosen, [swapper.encode(source)], experts)
    for shift, frame, swap, (_, faces) in zip(shifts, frames, swaps, chosen, strict=True):
        columns = (swap != frame).any((0, 2)).nonzero()[0]
        assert bool(faces) == bool(len(columns))
        if abs(2 * shift - 250) > 100:  # while they are apart, the chosen one is always swapped
            assert len(columns)
        if len(columns):  # and nothing changes but where the chosen face is
            assert shift + 40 < columns.min() and columns.max() < shift + 152
            assert abs(faces[0][30, 0] - shift - 96) < 15


def test_each_person_gets_their_own_source(tmp_path):
    for person in (20, 6, 26, 24):
        write_image(tmp_path / f"{person}.png", head(person)[0])
    write_image(tmp_path / "two.png", np.hstack([head(20)[0], head(6)[0]]))
    files = {"person": [tmp_path / "6.png", tmp_path / "20.png"], "source": [tmp_path / "24.png", tmp_path / "26.png"]}
    swap_file(tmp_path / "two.png", load_swapper("ghost"), tmp_path / "out.png", **files)
    experts, gallery = Experts(), portraits([Scene(person, place=1) for person in (20, 6, 26, 24)], 192)[0]
    halves = np.split(read_image(tmp_path / "out.png"), 2, 1)
    swaps = experts.identity_judge(Faces.cut(halves, 192 * gallery.landmarks[:2], 64).images)
    people = experts.identity_judge(Faces.cut(list(to_uint8(gallery.images)), 192 * gallery.landmarks, 64).images)
    assert (swaps @ people.T).argmax(1).tolist() == [2, 3]


@pytest.mark.parametrize(("name", "restorer"), [("ghost", "restorer"), ("amazingft", None), ("warp", None)])
def test_a_swap_covers_the_features_and_leaves_the_surroundings_untouched(name, restorer):
    swapper = load_swapper(name, restorer=restorer)
    faces, truth = render([Scene(20), Scene(6, head_deg=(0, 20, 0))], swapper.size)
    target, parts = faces[1:], truth.parts[1]
    images, masks = swap_faces(swapper, target, swapper.encode(faces[:1]))
    changed, mask = (images != target.images).any(1)[0], masks[0, 0]
    assert changed[mask > 0.5].all() and not changed[mask == 0].any()
    # The mask reaches past the landmarks for the forehead and for a wider jaw, but never by 15% of the crop.
    far = hull_distance(target.landmarks, swapper.size)[0, 0] > 0.15
    assert far.float().mean() > 0.15 and (to_uint8(images[0]) == to_uint8(target.images[0]))[far].all()
    cover = {part: mask[parts == n].mean() for n, part in enumerate(PARTS)}
    assert min(cover[part] for part in ("brows", "eyes", "nose", "lips")) > 0.95
    assert cover["background"] < 0.005 and cover["hair"] < 0.05 and mask.mean() < 0.6


class Given(NoSwap):
    """A sharp swapper: it draws the pictures that it is given as its code."""

    def __call__(self, target, code):
        return code, torch.ones_like(code[:, :1])


def true_swaps(pairs, **pose):
    """The targets and their parts; and their true swaps, before any blending, and their parts."""
    scenes = [replace(target_scene(target, 0), holding=None, **pose) for _, target in pairs]
    swaps = [true_swap(scene, source) for (source, _), scene in zip(pairs, scenes, strict=True)]
    (target, truth), (ideal, ideal_truth) = render(scenes, 128), render(swaps, 128)
    return target, truth.parts[:, None], ideal.images, ideal_truth.parts[:, None]


def test_a_turned_head_keeps_its_background_and_gets_none_on_its_cheek():
    target, parts, ideal, ideal_parts = true_swaps(unseen_pairs(8), head_deg=(0, 35, 0))
    green = torch.tensor([0.1, 0.8, 0.2]).view(3, 1, 1)
    target = replace(target, images=green.where(parts == 0, target.images))
    images, _ = swap_faces(Given(128), target, green.where(ideal_parts == 0, ideal))
    changed, greenish = (images - target.images).abs().amax(1, True) > 4 / 255, images[:, 1:2] > images[:, :1] + 0.1
    bared = (parts == PARTS.index("skin")) & (ideal_parts == 0)  # where the source's face is the narrower
    assert changed[parts == 0].float().mean() < 0.003
    assert bared.sum() > 300 and greenish[bared].float().mean() < 0.02


def test_no_rim_of_the_targets_beard_is_left_on_its_face():
    pairs = [(source, target) for source, target in unseen_pairs(40) if people.person(target).beard > 0.6]
    target, parts, ideal, _ = true_swaps(pairs)
    _, masks = swap_faces(Given(128), target, ideal)
    jaw = (hull_distance(target.landmarks[:, 3:14], 128).add(0.04).abs() < 0.02) & (parts == PARTS.index("skin"))
    assert masks[jaw].mean() > 0.9


def test_the_features_are_swapped_even_if_the_parser_sees_only_background():
    faces, truth = render([Scene(20)], 64)
    mask = foreground_mask(F.one_hot(0 * truth.parts.long(), len(PARTS)).movedim(-1, 1).float(), faces.landmarks)[:, 0]
    assert mask[truth.parts == PARTS.index("nose")].min() > 0.95 and mask[truth.parts == 0].max() < 1e-3


@pytest.mark.parametrize("name", ["ghost", "amazingft"])
def test_the_wall_beside_a_real_turned_head_stays_as_it_is(real_data, name):
    experts, swapper = Experts(), load_swapper(name)
    code = swapper.encode(render([Scene(20)], swapper.size)[0])
    for folder in london.people(real_data / "london", "test")[1:7:2]:
        photo = read_image(folder / "neutral_left_3quarter.jpg")
        (swap,) = swap_frames(swapper, [(photo, {0: find_faces(photo, experts)[0]})], [code], experts)
        grey = np.abs(photo.astype(int) - photo[:, :1]).max(2) < 16  # like the wall at the start of its row
        wall = np.logical_and.accumulate(grey, 1)
        assert wall.mean() > 0.2 and (np.abs(swap.astype(int) - photo).max(2)[wall] > 4).sum() < 50


@pytest.mark.parametrize("name", ["liae", "ghost", "amazingft", "warp"])
def test_a_swap_into_a_grey_or_sepia_picture_has_no_colour_of_its_own(name):
    swapper = load_swapper(name)
    faces = render([Scene(20), Scene(6), Scene(6)], swapper.size)[0]
    tints = torch.tensor([[1, 1, 1], [1, 0.85, 0.65]])[..., None, None]
    target = replace(faces[1:], images=faces.images[1:].mean(1, keepdim=True) * tints)
    images, _ = swap_faces(swapper, target, swapper.encode(faces[:1] if swapper.one_shot else None))
    greys = 255 * images / tints
    assert (greys.amax(1) - greys.amin(1)).max() < 4 and (images - target.images).abs().max() > 0.05
