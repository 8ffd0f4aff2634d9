"""AmazingFT's attention, contextual loss and recipe."""

import math

import numpy as np
import pytest
import torch
import torchvision

from minifs.data.avatars import TRAIN_PEOPLE, avatar_set
from minifs.evaluation.attention import check_attention
from minifs.experts import Experts
from minifs.geometry import angle_between, pixel_centres
from minifs.losses.amazingft import contextual_loss
from minifs.losses.ours import attended
from minifs.methods import amazingft
from minifs.models.amazingft import correspondence
from minifs.models.discriminators import PatchGAN
from minifs.settings import change
from minifs.training import Trainer


def trainer(preset="smoke", experts=None, **changes):
    settings, faces = change(amazingft.PRESETS[preset], **changes), avatar_set(TRAIN_PEOPLE[:4], 3, 32)
    return Trainer(amazingft.AmazingFTRecipe(settings, faces, experts or Experts()))


@pytest.mark.parametrize("seed", range(5))
def test_the_contextual_loss_is_least_at_identity_and_blind_to_position(seed):
    torch.manual_seed(seed)
    x, y = torch.randn(2, 3, 16, 6, 6)
    shuffled = x.flatten(2)[..., torch.randperm(36)].view_as(x)
    assert (contextual_loss(y, y) < 1e-3).all()
    for other in (x, y + 2 * x, y[..., :1, :1].expand_as(y)):  # the last has one right feature, everywhere
        assert (contextual_loss(other, y) > contextual_loss(y, y) + 0.1).all()
    torch.testing.assert_close(contextual_loss(shuffled, y), contextual_loss(x, y))
    torch.testing.assert_close(contextual_loss(y, shuffled), contextual_loss(y, x))


def test_the_contextual_loss_of_a_case_worked_by_hand():
    reference = torch.tensor([[1.0, -1], [0, 0]]).view(1, 2, 1, 2)  # east and west
    maps = torch.tensor([[0.5, 0.5], [0.75**0.5] * 2]).view(1, 2, 1, 2)  # both 60° from east: d = 1/4 and 3/4
    # The relative distances are 1 and 3, so the affinities are softmax(0, -4), whose mean is a half.
    assert contextual_loss(maps, reference).item() == pytest.approx(math.log(2), abs=1e-4)


def test_without_a_temperature_no_key_can_win():
    keys = torch.cat([torch.ones(1, 1, 1), -torch.ones(1, 1023, 1)], 1)  # the best case: one match, the rest opposite
    assert correspondence(keys[:, :1], keys, 1).max() == pytest.approx(0.0072, abs=1e-4)
    assert correspondence(keys[:, :1], keys, 0.02).max() > 0.999


def test_a_mirroring_correspondence_is_read_as_one():
    matrix = torch.eye(64).view(64, 8, 8).flip(-1).reshape(1, 64, 64)
    points = torch.tensor([[[0.2, 0.3], [0.71, 0.55]]])
    torch.testing.assert_close(attended(matrix, points), torch.tensor([[[0.8, 0.3], [0.29, 0.55]]]))
    torch.testing.assert_close(attended(torch.eye(64)[None], pixel_centres(8, 8)[:1]), pixel_centres(8, 8)[:1])


@pytest.mark.parametrize(("scales", "sides"), [(1, [32]), (4, [4, 8, 16, 32]), (6, [1, 2, 4, 8, 16, 32])])
def test_scales_join_one_by_one(scales, sides):
    model = trainer(scales=scales, growth_steps=10)
    for step, wanted in ((0, sides[:1]), (10, sides)):
        batch = model.batch(step)
        assert all(value.isfinite() for value in model.recipe.losses(batch, "network").values())
        assert [picture.shape[-1] for picture in batch["pictures"]] == wanted


def test_a_picture_of_one_pixel_reaches_every_tap_of_its_discriminator():
    discriminator = PatchGAN(4, 1)
    discriminator(torch.rand(2, 3, 1, 1, generator=torch.Generator().manual_seed(0))).square().sum().backward()
    assert discriminator[0].weight.grad.abs().sum((0, 1)).all()


def test_one_step_runs_at_the_papers_size_with_vgg_19(tmp_path):
    features = torchvision.models.vgg19().features.state_dict()
    torch.save({f"features.{key}": value for key, value in features.items()}, tmp_path / "vgg19.pth")
    model = trainer("paper", Experts(vgg=tmp_path / "vgg19.pth"), batch=1, same=1)
    values = model.step(model.settings.growth_steps)
    assert set(values) == {"loss", "l1", "perceptual", "contextual", "adversarial", "discriminator"}
    assert np.isfinite(list(values.values())).all() and min(values.values()) > 0


def test_the_gaze_loss_is_the_angle_from_the_targets_gaze_and_reaches_the_generator():
    taught = trainer(eye_gaze=0.5, growth_steps=0)
    recipe, batch = taught.recipe, taught.batch(0)
    eyes = recipe.generator_losses(batch)["eyes"]
    gazes = (recipe.fast(recipe.experts.gaze, images) for images in (batch["swaps"], batch["target"].images))
    assert eyes.item() == pytest.approx(0.5 * angle_between(*gazes).mean().item())
    assert torch.autograd.grad(eyes, recipe.network.transformation.pose.weight)[0].abs().sum() > 0


def test_the_shipped_attention_finds_the_same_point():
    errors = check_attention(amazingft.AmazingFTSwapper(), 8)
    assert errors["attention"].mean() < 0.6 * errors["same_position"].mean()
