import numpy as np
import pytest
import torch
from scipy.spatial import Delaunay
from skimage.transform import estimate_transform

from minifs import geometry as g
from minifs.avatars import Scene, portraits, random_scene, render


def test_similarity_agrees_with_scikit_image():
    start, end = torch.rand(2, 9, 2, generator=torch.Generator().manual_seed(0))
    expected = estimate_transform("similarity", start.double().numpy(), end.double().numpy()).params[:2]
    np.testing.assert_allclose(g.similarity(start, end), expected, atol=1e-5)


def test_a_matrix_and_its_inverse_compose_to_nothing():
    matrices = g.zoom(torch.tensor([0.5, 3.0]), torch.tensor([20.0, -100]), torch.tensor([[0.1, 2], [-3, 0]]))
    torch.testing.assert_close(g.compose(matrices, g.invert(matrices)), g.zoom(1.0).expand(2, 2, 3), atol=1e-5, rtol=0)


@pytest.mark.parametrize("size", [8, 32, 128])
def test_crop_and_warp_read_the_same_places(size):
    """In a picture whose red is x and whose green is y, each pixel of a crop says where it came from."""
    ys, xs = np.mgrid[:200, :200]
    frame = np.dstack([xs, ys, 0 * xs]).astype(np.uint8)
    matrix = g.zoom(0.5, 25.0, torch.tensor([0.05, -0.1]))
    expected = 200 * g.transform(g.pixel_centres(size, size), matrix) - 0.5
    warped = 255 * g.warp(g.to_tensor(frame)[None], matrix, size)[0, :2].permute(1, 2, 0)
    torch.testing.assert_close(warped, expected, atol=0.01, rtol=0)
    cropped = torch.tensor(g.crop(frame, 200 * matrix, size)[..., :2]).float()
    assert (cropped - expected).abs().max() < 1 and (cropped - expected).mean().abs() < 0.2


def test_hull_agrees_with_scipy():
    points = 0.1 + 0.8 * torch.rand(1, 30, 2, generator=torch.Generator().manual_seed(1))
    inside = Delaunay(points[0]).find_simplex(g.pixel_centres(96, 96)) >= 0
    mask = g.soft_hull(points, 96)[0, 0].numpy() > 0.5
    assert mask[inside].all() and mask.sum() < 1.08 * inside.sum()


def test_the_three_masks_cover_their_parts():
    faces, truth = render([random_scene(person, 0) for person in range(12)], 96)
    masks = {"eyes": g.eye_mask, "mouth": g.eye_mouth_mask, "brows": g.face_mask, "lips": g.face_mask}
    for part, mask in masks.items():
        assert mask(faces.landmarks, 96)[:, 0][truth.parts == g.PARTS.index(part)].mean() > 0.93
    assert g.eye_mask(faces.landmarks, 96).mean() < 0.06


def test_mirror_names_each_points_twin():
    points = torch.stack([render([Scene(person)], 16)[0].landmarks[0] for person in range(8)]).mean(0)
    torch.testing.assert_close(
        points[g.MIRROR] * torch.tensor([-1, 1]) + torch.tensor([1, 0]), points, atol=0.012, rtol=0
    )


def test_the_crop_does_not_move_with_the_gaze():
    faces, _ = portraits([Scene(3, gaze_deg=(0, yaw)) for yaw in (-25, 25)], 32)
    matrices = g.align(faces.landmarks)
    assert (matrices[0] - matrices[1]).abs().max() < 0.1 * (faces.landmarks[1, 68, 0] - faces.landmarks[0, 68, 0])


@pytest.mark.parametrize(
    ("a", "b", "angle"),
    [((20, 0), (0, 0), 20), ((0, -30), (0, 30), 60), ((45, 45), (0, 0), 60), ((0, 0), (0, 1e-3), 1e-3)],
)
def test_angles_worked_by_hand(a, b, angle):
    assert g.angle_between(torch.tensor(a).float(), torch.tensor(b).float()) == pytest.approx(angle, rel=1e-4)


def test_gaze_turns_and_mirrors_with_the_picture():
    right = torch.tensor([[0.0, 30]])
    torch.testing.assert_close(g.turn_gaze(right, g.zoom(7.0, 90.0)), torch.tensor([[-30.0, 0]]), atol=1e-4, rtol=0)
    mirror = torch.tensor([[-1.0, 0, 1], [0, 1, 0]])
    torch.testing.assert_close(g.turn_gaze(torch.tensor([[10.0, 30]]), mirror), torch.tensor([[10.0, -30]]))
