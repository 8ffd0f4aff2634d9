import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time

import pytest
import torch
import toys
from toys import GAN, Supervised, same

from minifs import UserError
from minifs.checkpoints import STOP_SIGNALS, Diverged
from minifs.optimisers import AdaBelief
from minifs.runs import Run
from minifs.training import Trainer, fit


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

    kept = "precision=fp32.$" if save_seconds else "last good weights, of step 2"
    with pytest.raises(Diverged, match=f"nan.*lower learning rate.*{kept}"):
        fit(Broken(save_seconds=save_seconds), tmp_path)
    assert Run(tmp_path).step == (0 if save_seconds else 2)
    assert all(weight.isfinite().all() for weight in Run(tmp_path).weights().values())


def test_a_rate_raised_1000_fold_stops_and_the_folder_takes_a_lower_one(tmp_path):
    with pytest.raises(Diverged, match="lower learning rate than rate=10"):
        fit(Supervised(rate=10), tmp_path)
    assert same(Run(tmp_path).weights(), Supervised().network.state_dict())
    assert fit(Supervised(), tmp_path).step == 6


def test_five_kills_change_nothing(tmp_path):
    out, delays = tmp_path / "killed", random.Random(0)
    # Where it can, each process is forked from one that has imported torch, which takes seconds.
    context = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")
    context.set_forkserver_preload(["torch._dynamo", "minifs.training"])
    step = 0
    for _ in range(5):
        process = context.Process(target=toys.train_without_end, args=[out], daemon=True)
        process.start()
        while process.is_alive() and not ((out / "settings.json").exists() and Run(out).step > step):
            time.sleep(0.01)
        time.sleep(delays.uniform(0, 0.05))
        assert process.is_alive()
        process.kill()
        process.join()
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


@pytest.fixture
def handlers():
    """As the command line has them, whatever started the tests."""
    wanted = {signal.SIGINT: signal.default_int_handler}
    wanted |= {number: lambda number, _: sys.exit(128 + number) for number in STOP_SIGNALS if number not in wanted}
    before = {number: signal.signal(number, handler) for number, handler in wanted.items()}
    yield
    assert {number: signal.signal(number, handler) for number, handler in before.items()} == wanted


@pytest.mark.parametrize("number", STOP_SIGNALS, ids=lambda number: number.name)
def test_a_signal_in_the_middle_of_a_step_saves_that_step_whole(tmp_path, capsys, handlers, number):
    class Stopped(GAN):
        def losses(self, batch, optimiser):
            if (self.step, optimiser) == (2, "critic"):  # the generator has had its update, and this has not
                signal.raise_signal(number), signal.raise_signal(number)
            return super().losses(batch, optimiser)

    with pytest.raises(KeyboardInterrupt if number == signal.SIGINT else SystemExit):
        fit(Stopped(), out := tmp_path / "run")
    assert Run(out).step == 3 and f"Stopped, with step 3 saved in {out}." in capsys.readouterr().err
    resumed, unbroken = fit(GAN(), out), fit(GAN(), tmp_path / "unbroken")
    assert capsys.readouterr().err.count(f"Resuming {out} from step 3 of 6.") == 1
    assert same(resumed.weights(), unbroken.weights()) and same(resumed.state()[0], unbroken.state()[0])
    assert list(resumed.log().loss) == list(unbroken.log().loss)
    fit(GAN(), out)
    assert "has already had its 6 steps" in capsys.readouterr().err


def test_an_interrupt_that_cannot_wait_never_saves_half_a_step(tmp_path):
    class Aborted(GAN):
        def losses(self, batch, optimiser):
            if (self.step, optimiser) == (4, "critic"):
                raise KeyboardInterrupt
            return super().losses(batch, optimiser)

    def stop_at_two(progress):
        if progress.step == 2:
            raise KeyboardInterrupt

    for on_step in stop_at_two, None:
        with pytest.raises(KeyboardInterrupt):
            fit(Aborted(), tmp_path, on_step)
        assert Run(tmp_path).step == 2


def test_a_run_that_has_had_no_step_is_not_used(tmp_path):
    with pytest.raises(Diverged):
        fit(Supervised(rate=10), tmp_path)
    with pytest.raises(UserError, match="has had no training step"):
        Run(tmp_path).trained(Supervised().network, torch.device("cpu"))


ONE_IS_STOPPED = """
import os, signal, sys
from toys import GAN, fit

class Stopped(GAN):
    def batch(self, step):
        if (step, os.environ["RANK"]) == (2, "1"):
            signal.raise_signal(signal.SIGTERM)
        return super().batch(step)

fit(Stopped(precision="fp32"), sys.argv[1])
"""


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_signal_to_one_of_two_processes_stops_both_at_one_step(tmp_path):
    (script := tmp_path / "script.py").write_text(f"import sys; sys.path += {sys.path}" + ONE_IS_STOPPED)
    with pytest.raises(subprocess.CalledProcessError):
        toys.on_two_processes(script, tmp_path / "two")
    assert Run(tmp_path / "two").step == 3
    one, two = (fit(GAN(precision="fp32"), tmp_path / name) for name in ("one", "two"))
    torch.testing.assert_close(two.weights(), one.weights())


def test_adabelief_follows_its_formula():
    weight = torch.ones(3, 2**17, requires_grad=True)  # large enough to be taken in pieces
    optimiser = AdaBelief([weight], lr=0.1)
    for gradient in (2.0, -1.0):
        weight.grad = torch.full_like(weight, gradient)
        optimiser.step()
    # m is 0.2, then 0.08; s is 0.001·1.8², then 0.999 of that + 0.001·1.08².
    expected = 1 - 0.1 * 0.2 / (0.00324**0.5 + 1e-6) - 0.1 * 0.08 / (0.00440316**0.5 + 1e-6)
    assert torch.allclose(weight, torch.tensor(expected))
