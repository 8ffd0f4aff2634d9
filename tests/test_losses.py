import math

import pytest
import torch
from skimage import data
from skimage.metrics import structural_similarity

from minifs.geometry import to_tensor
from minifs.losses.adversarial import logistic
from minifs.losses.gaze import gaze_error, gaze_loss, literal_gaze_error
from minifs.losses.ours import correspondence_loss, face_loss, hue_loss
from minifs.losses.reconstruction import dssim, eye_mouth_loss, perceptual_loss, reconstruction_loss, ssim


@pytest.mark.parametrize(("height", "width", "noise"), [(128, 128, 0.1), (64, 97, 0.01), (11, 12, 0.5)])
def test_ssim_agrees_with_scikit_image(height, width, noise):
    torch.manual_seed(0)
    y = to_tensor(data.astronaut()[60 : 60 + height, 160 : 160 + width])
    y_hat = (y + noise * torch.randn_like(y)).clamp(0, 1)
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1, "channel_axis": 0}
    expected = structural_similarity(y.double().numpy(), y_hat.double().numpy(), **options)
    assert float(ssim(y[None], y_hat[None])) == pytest.approx(expected, abs=1e-4)
    if height == 128:
        assert float(dssim(y[None], y_hat[None])) == pytest.approx((1 - expected) / 2, abs=1e-4)


def test_losses_of_flat_pictures_worked_by_hand():
    y, y_hat = (torch.full((1, 3, 32, 32), value, dtype=torch.double) for value in (0.5, 0.25))
    whole = torch.ones(1, 1, 32, 32)
    half = whole * (torch.arange(32) < 16)
    structure = (1 - (0.25 + 1e-4) / (0.3125 + 1e-4)) / 2
    assert float(reconstruction_loss(y, y_hat, whole, half)) == pytest.approx(10 * (structure + 0.0625 + 0.5))
    assert float(eye_mouth_loss(y, y_hat, half)) == pytest.approx(300 * 0.25 / 2)
    assert float(gaze_loss(y, y_hat, whole, torch.tensor([4.0]))) == pytest.approx(4 * (3 * structure + 30 * 0.0625))


def test_theta_weights_each_sample_and_takes_no_gradient():
    torch.manual_seed(0)
    y, y_hat = torch.rand(1, 3, 32, 32), torch.rand(1, 3, 32, 32).repeat(2, 1, 1, 1).requires_grad_()
    theta, mask = torch.tensor([1.0, 5.0], requires_grad=True), (torch.arange(32) < 16).float()
    gaze_loss(y, y_hat, mask, theta).sum().backward()
    assert theta.grad is None
    torch.testing.assert_close(y_hat.grad[1], 5 * y_hat.grad[0])
    assert y_hat.grad[..., :16].any() and not y_hat.grad[..., 16:].any()


def test_the_printed_equation_6_is_blind_to_pitch():
    ahead, others = torch.zeros(2, 2), torch.tensor([[20.0, 0], [0, 20]])
    assert gaze_error(ahead, others).tolist() == pytest.approx([20, 20])
    assert literal_gaze_error(ahead, others).tolist() == pytest.approx([0, 20], abs=1e-3)


def test_the_logistic_and_perceptual_losses_worked_by_hand():
    scores = [torch.zeros(2, 1, 4, 4), torch.full((2, 1, 2, 2), math.log(3))]  # D is 1/2, and 3/4
    assert logistic(scores, True) == pytest.approx(-math.log(1 / 2 * 3 / 4) / 2)
    assert logistic(scores, False) == pytest.approx(-math.log(1 / 2 * 1 / 4) / 2)
    maps = [torch.full((1, 2, 4, 4), -2.0), torch.tensor([[[[0.0, 1.0]]]])]
    assert perceptual_loss(maps, [torch.zeros_like(x) for x in maps]).item() == 2.5


def test_our_own_losses_worked_by_hand():
    y, y_hat = (torch.full((1, 3, 32, 32), value, dtype=torch.double) for value in (0.5, 0.25))
    half = (torch.arange(32) < 16).double()
    assert face_loss(y, y_hat, half).item() == pytest.approx((1 - 0.2501 / 0.3126) / 2 + 2 * 0.25 * (5 + 1) / 2)
    red = torch.tensor([0.47, 0.22, 0.22]).view(1, 3, 1, 1)  # its shares are 1/2, 1/4 and 1/4
    assert hue_loss(y_hat, y, half).item() == pytest.approx(0)
    assert hue_loss(red, y, half).item() == pytest.approx((1 / 6 + 1 / 12 + 1 / 12) / 3 / 2)
    points = torch.tensor([[[0.3, 0.4], [0.6, 0.5]]])
    moved = points + torch.tensor([[0.03, 0.04], [0, 0]])
    assert correspondence_loss(torch.eye(64)[None], points, moved).item() == pytest.approx(0.05 / 2, abs=1e-6)
