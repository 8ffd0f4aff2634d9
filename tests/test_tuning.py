"""The tuned paths give what the benchmarks' plain baseline gives."""

import importlib
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

from minifs import devices
from minifs.data.avatars import TRAIN_PEOPLE, avatar_set
from minifs.experts import Experts, builtin
from minifs.methods import load_swapper


@pytest.fixture
def steps(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "benchmarks")
    return importlib.import_module("steps")


def losses_and_gradient(steps, name, **changes):
    trainer = steps.trainer(steps.STEPS[name][0], optimiser="adam", batch=2, **changes)
    losses = trainer.recipe.losses(trainer.batch(steps.LATE), "network")
    sum(losses.values()).backward()
    gradients = [w.grad.flatten() for w in trainer.recipe.network.parameters() if w.grad is not None]
    return {name: value.item() for name, value in losses.items()}, torch.cat(gradients).double()


@pytest.mark.parametrize("method", ["LIAE", "GHOST", "AmazingFT"])
def test_a_training_step_agrees_with_plain(steps, method):
    name = f"{method} training step, laptop"
    with steps.plain():
        wanted, direction = losses_and_gradient(steps, name)
    for precision, tolerance, cosine in [("fp32", 1e-3, 0.999), ("auto", 0.05, 0.9)]:
        with patch.object(devices, "fast_dtype", lambda device: torch.bfloat16):  # emulated, where the CPU lacks it
            losses, gradient = losses_and_gradient(steps, name, precision=precision)
        assert losses == pytest.approx(wanted, rel=tolerance, abs=1e-3)
        assert torch.cosine_similarity(gradient, direction, 0) > cosine


@pytest.mark.parametrize("model", ["liae", "ghost", "amazingft"])
def test_a_shipped_swapper_agrees_with_plain_within_a_grey_level(steps, model):
    faces = avatar_set(TRAIN_PEOPLE[:8], 4, 64).faces(torch.arange(0, 32, 4), 64)

    def draw():
        swapper = load_swapper(model, Experts())
        return swapper(faces, swapper.encode(faces if swapper.one_shot else None))[0]

    assert 255 * (draw() - steps.plain()(draw)()).abs().mean() < 1


def test_plain_is_fp32_and_nchw_with_unfused_adam(steps):
    with steps.plain():
        trainer = steps.trainer(steps.STEPS["GHOST training step, laptop"][0], optimiser="adam")
        untuned = builtin.shipped("features", trainer.device)
    for expert, nchw in (untuned, True), (builtin.shipped("features", trainer.device), False):
        assert all(weight.is_contiguous() for weight in expert.parameters()) == nchw
    assert trainer.recipe.dtype == torch.float32 and not any(group["fused"] for group in trainer.groups)
    assert all(weight.is_contiguous() for weight in trainer.recipe.parameters())
