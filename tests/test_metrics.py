"""Each metric is ideal on identical input, and worsens with the one thing that it measures."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from sklearn.metrics.pairwise import polynomial_kernel

from minifs import metrics
from minifs.avatars import Scene, random_scene, render, true_swap
from minifs.evaluation import measure
from minifs.experts import Experts

EXPERTS = Experts()
CHANGES = {
    "nothing": lambda scene: scene,
    "eyes": lambda scene: replace(scene, gaze_deg=(0, 20)),
    "head": lambda scene: replace(scene, head_deg=(0, 18, 0)),
    "smile": lambda scene: replace(scene, emotion="happiness"),
    "person": lambda scene: true_swap(scene, scene.person + 50),
}


def normal(*shape, seed):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@pytest.fixture(scope="module")
def scores():
    """For each change to ten scenes, each metric's mean against the unchanged scenes."""
    scenes = [Scene(person, place=person) for person in range(10)]
    seen = {
        name: measure.Seen.by(EXPERTS, render([*map(change, scenes)], 128)[0].images)
        for name, change in CHANGES.items()
    }
    base = seen["nothing"]
    both = {name: measure.compare_readings(one, base, base) for name, one in seen.items()}
    return {
        name: {metric: values.float().mean().item() for metric, values in row.items()} for name, row in both.items()
    }


def test_identical_pictures_score_ideally(scores):
    for metric, value in scores["nothing"].items():
        assert value == pytest.approx(float(metric.startswith(("identity", "ssim"))), abs=1e-4), metric


@pytest.mark.parametrize(
    ("metric", "moved_by", "not_by"),
    [
        ("gaze_error_deg", "eyes", ["head", "smile", "person"]),
        ("gaze_error_teacher_deg", "eyes", ["head", "smile", "person"]),
        ("eye_in_head_error_deg", "eyes", ["smile", "person"]),
        ("eye_landmark_percent", "eyes", ["nothing"]),
        ("pose_error_deg", "head", ["eyes", "smile", "person"]),
        ("expression_distance", "smile", ["head", "person"]),
        ("shape_distance_mm", "person", ["eyes", "head", "smile"]),
        ("identity_to_source", "person", ["eyes", "head", "smile"]),
        ("ssim_to_target", "head", ["eyes"]),
    ],
)
def test_a_metric_moves_with_its_own_thing(scores, metric, moved_by, not_by):
    moves = {change: abs(row[metric] - scores["nothing"][metric]) for change, row in scores.items()}
    assert moves[moved_by] > 2 * max(moves[change] for change in not_by), moves


def test_turning_only_the_eyes_moves_gaze_by_that_much_and_keeps_identity(scores):
    assert scores["eyes"]["gaze_error_deg"] == pytest.approx(20, abs=2)
    assert scores["eyes"]["identity_to_source"] > 0.9


def test_eye_in_head_takes_out_the_head():
    head = torch.tensor([[10.0, -30], [0, 20]])
    expected = torch.tensor([[0.0, 0], [0, -20]])
    torch.testing.assert_close(
        metrics.eye_in_head(torch.tensor([[10.0, -30], [0, 0]]), head), expected, atol=1e-4, rtol=0
    )


def test_distances_worked_by_hand():
    pupils = torch.tensor([[[0.0, 0], [50, 0]]])
    assert metrics.eye_landmark_distance(pupils + torch.tensor([3, 4]), pupils) == pytest.approx(10)
    assert metrics.shape_distance_mm(torch.zeros(1, 3, 68), torch.tensor([0, 0.3, 0.4]).view(1, 3, 1)) == pytest.approx(
        5
    )
    hits = metrics.identity_retrieval(torch.tensor([[0.8, 0.6], [0.8, 0.6]]), torch.eye(2), torch.tensor([0, 1]))
    assert hits.tolist() == [True, False]


def test_psnr_and_ssim_agree_with_scikit_image_and_ignore_what_is_masked():
    a, b = render([Scene(0), Scene(0, emotion="surprise")])[0].images.split(1)
    everywhere, top = torch.ones(1, 1, 64, 64), (torch.arange(64) < 20).view(1, 1, 64, 1).expand(1, 1, 64, 64)
    x, y = a[0].numpy(), b[0].numpy()
    assert metrics.psnr_db(a, b, everywhere) == pytest.approx(peak_signal_noise_ratio(x, y, data_range=1), abs=1e-3)
    expected = structural_similarity(
        x, y, data_range=1, channel_axis=0, gaussian_weights=True, use_sample_covariance=False
    )
    assert metrics.masked_ssim(a, b, everywhere) == pytest.approx(expected, abs=1e-4)
    spoilt = torch.cat([a[..., :30, :], 1 - a[..., 30:, :]], 2)
    assert metrics.psnr_db(a, spoilt, top) == pytest.approx(60) and metrics.masked_ssim(
        a, spoilt, top
    ) == pytest.approx(1)


def test_fid_agrees_with_scipys_matrix_root():
    a, b = normal(300, 6, seed=0), normal(200, 6, seed=1) @ normal(6, 6, seed=2) + 1
    cov_a, cov_b = np.cov(a.T), np.cov(b.T)
    expected = (a.mean(0) - b.mean(0)).square().sum() + np.trace(
        cov_a + cov_b - 2 * scipy.linalg.sqrtm(cov_a @ cov_b).real
    )
    assert metrics.fid(a, b) == pytest.approx(float(expected), rel=1e-4)
    assert metrics.fid(a, a) == pytest.approx(0, abs=1e-8)


def test_kid_agrees_with_scikit_learns_kernel_and_is_unbiased():
    a, b = normal(50, 8, seed=0).double(), normal(50, 8, seed=1).double() + 0.5
    terms = polynomial_kernel(a) + polynomial_kernel(b) - 2 * polynomial_kernel(a, b)
    assert metrics.kid(a, b) == pytest.approx(terms[~np.eye(50, dtype=bool)].mean())
    assert metrics.kid(a, a) == pytest.approx(0, abs=1e-9)
    samples = [metrics.kid(normal(50, 8, seed=2 * n), normal(50, 8, seed=2 * n + 1)) for n in range(100)]
    assert abs(np.mean(samples)) < 3 * np.std(samples) / 10


def test_blurring_a_set_of_faces_raises_fid_and_kid():
    images = render([random_scene(person, 0) for person in range(40)])[0].images
    blurred = [
        torch.nn.functional.avg_pool2d(images, width, 1, width // 2, count_include_pad=False) for width in (3, 9)
    ]
    real, mild, strong = map(EXPERTS.distribution_features, (images, *blurred))
    for distance in (metrics.fid, metrics.kid):
        assert distance(strong, real) > 2 * abs(distance(mild, real)) > 0


def test_jitter_sees_shaking_and_not_steady_motion():
    steady = torch.arange(9.0).view(9, 1, 1) * torch.tensor([2.0, 1])
    shake = torch.tensor([0.5, -0.5]).repeat(5)[:9].view(9, 1, 1) * torch.tensor([1, 0])
    assert metrics.jitter(steady).tolist() == [0] * 7 and metrics.jitter(steady + shake).tolist() == [1] * 7
