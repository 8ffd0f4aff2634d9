import random
import subprocess
import sys
import time

import pytest
import torch
import toys
from toys import GAN, Supervised, same

from minifs.optimisers import AdaBelief
from minifs.runs import Run
from minifs.training import Diverged, Trainer, fit


@pytest.mark.parametrize("recipe", [Supervised, GAN])
@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, recipe, precision):
    unbroken = fit(recipe(precision=precision, clip=0.5), tmp_path / "unbroken")
    fit(recipe(precision=precision, clip=0.5, steps=2), tmp_path / "resumed")
    watched = recipe(precision=precision, clip=0.5, save_seconds=0)
    resumed = fit(watched, tmp_path / "resumed", lambda progress: (progress.preview(), torch.rand(3)))
    assert same(resumed.weights(), unbroken.weights())
    assert same(resumed.state()[0], unbroken.state()[0])
    assert list(resumed.log().loss) == list(unbroken.log().loss)


def test_randomness_comes_from_the_seed_and_step_alone(tmp_path):
    def draw(seed, step):
        return float(Trainer(Supervised(seed=seed)).batch(step)["images"].sum())

    assert draw(0, 1) == draw(0, 1)
    assert len({draw(0, 0), draw(0, 1), draw(1, 0), draw(1, 1)}) == 4
    before = torch.get_rng_state()
    fit(Supervised(), tmp_path)
    assert torch.equal(torch.get_rng_state(), before)


def test_the_schedule_ramps_then_falls_then_stays():
    schedule = Supervised(warmup_steps=3, decay_steps=1000, final_rate=0.1).schedule
    assert [schedule(step) for step in (0, 3, 500, 1000, 5000)] == pytest.approx([0.25, 1, 0.55, 0.1, 0.1], abs=1e-3)


def test_each_optimiser_gets_only_its_own_gradients():
    trainer = Trainer(GAN(precision="fp32"))
    recipe, batch = trainer.recipe, trainer.batch(0)
    recipe.losses(batch, "generator")
    (expected,) = torch.autograd.grad(sum(recipe.losses(batch, "critic").values()), recipe.critic[0].weight)
    trainer.step(0)
    assert torch.allclose(trainer.optimisers["critic"].state[recipe.critic[0].weight]["exp_avg"], 0.1 * expected)


@pytest.mark.parametrize("save_seconds", [0, 100])
def test_nan_stops_with_advice_and_good_weights_survive(tmp_path, save_seconds):
    class Broken(Supervised):
        def batch(self, step):
            return {"images": super().batch(step)["images"] * (torch.nan if step == 3 else 1)}

    with pytest.raises(Diverged, match="nan.*lower rate.*last good weights"):
        fit(Broken(save_seconds=save_seconds), tmp_path)
    assert Run(tmp_path).step == (0 if save_seconds else 2)
    assert all(weight.isfinite().all() for weight in Run(tmp_path).weights().values())


def test_a_rate_raised_1000_fold_stops_and_the_folder_takes_a_lower_one(tmp_path):
    with pytest.raises(Diverged, match="lower rate than 10"):
        fit(Supervised(rate=10), tmp_path)
    assert same(Run(tmp_path).weights(), Supervised().network.state_dict())
    assert fit(Supervised(), tmp_path).step == 6


def test_five_kills_change_nothing(tmp_path):
    out, delays = tmp_path / "killed", random.Random(0)
    command = [sys.executable, toys.__file__, "supervised", str(out), "steps=100000", "save_seconds=0"]
    step = 0
    for _ in range(5):
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and not ((out / "settings.json").exists() and Run(out).step > step):
                time.sleep(0.01)
            time.sleep(delays.uniform(0, 0.05))
            assert process.poll() is None
            process.kill()
        step = Run(out).step
    resumed, unbroken = (fit(Supervised(steps=step + 2), folder) for folder in (out, tmp_path / "unbroken"))
    assert same(resumed.weights(), unbroken.weights())
    assert list(resumed.log().loss) == list(unbroken.log().loss)


def test_a_gan_trains_and_resumes_on_two_processes_as_on_one(tmp_path):
    for steps in (3, 6):
        toys.on_two_processes(toys.__file__, "gan", tmp_path / "two", "precision=fp32", f"steps={steps}")
    one, two = fit(GAN(precision="fp32"), tmp_path / "one"), Run(tmp_path / "two")
    torch.testing.assert_close(two.weights(), one.weights())
    torch.testing.assert_close(two.state()[0], one.state()[0])
    assert list(two.log().loss) == pytest.approx(list(one.log().loss), rel=1e-5)


def test_adabelief_follows_its_formula():
    weight = torch.ones(3, 2**17, requires_grad=True)  # large enough to be taken in pieces
    optimiser = AdaBelief([weight], lr=0.1)
    for gradient in (2.0, -1.0):
        weight.grad = torch.full_like(weight, gradient)
        optimiser.step()
    # m is 0.2, then 0.08; s is 0.001·1.8², then 0.999 of that + 0.001·1.08².
    expected = 1 - 0.1 * 0.2 / (0.00324**0.5 + 1e-6) - 0.1 * 0.08 / (0.00440316**0.5 + 1e-6)
    assert torch.allclose(weight, torch.tensor(expected))
