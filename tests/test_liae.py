import shutil
from types import SimpleNamespace

import pytest
import torch
from toy_faces import BLUE, RED, toy_gaze, toy_set
from toys import on_two_processes, same

from minifs import UserError, devices, geometry
from minifs.checkpoints import Diverged
from minifs.data.jitter import random_jitter
from minifs.methods import liae
from minifs.methods.liae import PRESETS, LIAERecipe, LIAESwapper
from minifs.models.liae import LIAE, Shuffle
from minifs.runs import Run
from minifs.settings import change
from minifs.training import Trainer, fit

TOYS = SimpleNamespace(gaze=toy_gaze, identity=lambda images: images[..., 15:19, 12:20].mean((2, 3)))


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faces")
    return toy_set(folder / "red", RED), toy_set(folder / "blue", BLUE, seed=1)


def recipe(pair, **changes):
    return LIAERecipe(change(PRESETS["smoke"], device="cpu", **changes), *pair, TOYS)


def train(out, *footage, **changes):
    return liae.train(out, *footage, preset="smoke", condition="em", device="cpu", **changes)


def count(module):
    return sum(weight.numel() for weight in module.parameters())


def test_parameter_counts():
    with torch.device("meta"):
        paper, laptop, default = PRESETS["paper"].network(), PRESETS["laptop"].network(), LIAE()
    assert [count(part) for part in paper.children()] == [4_306_560, 19_933_440, 19_933_440, 30_981_900, 7_221_215]
    assert count(paper) == count(default) == 82_376_555
    assert count(laptop) < 2_100_000


def test_shuffle_is_a_pixel_shuffle_of_reordered_channels():
    x = torch.rand(2, 4, 3, 5, 6)
    assert torch.equal(Shuffle()(x.flatten(1, 2)), torch.pixel_shuffle(x.transpose(1, 2).flatten(1, 2), 2))


def test_a_swap_is_the_target_sent_down_the_source_path():
    network, (a, b) = change(PRESETS["smoke"], condition="dfl").network(), torch.rand(2, 1, 3, 32, 32)
    images, masks, _ = network(b, b)
    torch.testing.assert_close(network.swap(b), (images[:1], masks[:1] * masks[1:]))
    torch.testing.assert_close(network(a, b)[0][1], images[1])
    assert not torch.allclose(images[0], images[1])


@pytest.mark.parametrize(
    ("condition", "pretrain", "extra"),
    [
        ("dfl", False, set()),
        ("em", False, {"eyes_mouth"}),
        ("gaze", True, {"gaze"}),
        ("gaze-finetune", True, set()),
        ("gaze-finetune", False, {"gaze"}),
        ("em-gaze", False, {"eyes_mouth", "gaze"}),
        ("best", True, {"eyes_mouth"}),
        ("best", False, {"eyes_mouth", "swap_gaze", "swap_identity"}),
    ],
)
def test_conditions(pair, condition, pretrain, extra):
    values = Trainer(recipe(pair, condition=condition, pretrain=pretrain)).step(0)
    assert values.keys() - {"loss", "reconstruction", "gaze_error_deg"} == extra
    assert values["loss"] == pytest.approx(sum(values[name] for name in {"reconstruction", *extra}))


def test_best_is_em_with_five_changes_that_come_apart(pair):
    def first_step(**changes):
        trainer = Trainer(recipe(pair, precision="fp32", **changes))
        trainer.recipe.near_enough = -1  # so that the identity loss is never zero
        return trainer.step(0)

    off = {"gaze_input": False, "swap_gaze": 0, "swap_identity": 0, "em_factor": 1, "warp_factor": 1}
    off, em = {f"best_{name}": value for name, value in off.items()}, first_step(condition="em")
    assert first_step(**off) == em
    changed = {}
    for name in off:
        values = first_step(**off | {name: None})
        changed[name.removeprefix("best_")] = {key for key in values if values[key] != em.get(key)} - {"loss"}
    both = {"reconstruction", "eyes_mouth"}
    own = {name: {name} for name in ("swap_gaze", "swap_identity")}
    assert changed == {"gaze_input": both, "warp_factor": both, "em_factor": {"eyes_mouth"}, **own}


def test_the_controls_on_theta(pair):
    degrees, radians = (
        Trainer(recipe(pair, condition="gaze", theta=theta)).step(0) for theta in ("degrees", "radians")
    )
    assert degrees["gaze"] / radians["gaze"] == pytest.approx(57.2958, rel=1e-4)
    through = Trainer(recipe(pair, condition="dfl", through_estimator=2)).step(0)
    assert through["loss"] == pytest.approx(through["reconstruction"] + 2 * through["gaze_error_deg"])


def test_the_losses_on_the_swap_never_teach_the_decoder(pair):
    trainer = Trainer(recipe(pair, condition="best"))
    losses, network = trainer.recipe.losses(trainer.batch(0), "network"), trainer.recipe.network
    (losses["swap_gaze"] + losses["swap_identity"]).backward()
    assert all(weight.grad is None for weight in network.image_decoder.parameters())
    assert all(weight.grad.any() for weight in network.encoder.parameters())


def test_the_losses_on_the_swap_leave_its_colours_and_a_good_likeness_alone(pair):
    class Tint(torch.nn.Module):
        def forward(self, code):
            return batch["images"][:2] * code[:, :3]

    trainer = Trainer(recipe(pair, condition="best"))
    batch, model, tint = trainer.batch(0), trainer.recipe, torch.rand(2, 3, 1, 1).add(0.5).requires_grad_()
    model.network.image_decoder, model.dtype, target = (
        Tint(),
        torch.float32,
        [batch[k][2:] for k in ("images", "face", "gaze")],
    )
    model.near_enough = 0
    sum(loss.sum() for loss in model.swap_losses(tint, *target).values()).backward()
    assert tint.grad.abs().max() < 1e-4  # blending would undo any tint, so a push on it would never end
    model.near_enough = 1
    assert not model.swap_losses(tint, *target)["swap_identity"].any()


@pytest.mark.parametrize(("first", "second"), [("dfl", "best"), ("best", "gaze")])
def test_a_finished_run_is_fine_tuned_under_another_condition(tmp_path, pair, first, second):
    done = fit(recipe(pair, condition=first), tmp_path / "a")
    tuned = fit(recipe(pair, condition=second, init=done.folder, rate=1e-12), tmp_path / "b").weights()
    shared = {name: weight for name, weight in done.weights().items() if "hint" not in name}
    torch.testing.assert_close({name: tuned[name] for name in shared}, shared)


def test_only_the_input_is_warped_and_masks_follow_the_picture(pair):
    still, warped = (Trainer(recipe(pair, batch=16, colour=0, warp=warp)).batch(0) for warp in (0, 0.09))
    torch.testing.assert_close(still["inputs"], still["images"])
    assert torch.equal(warped["images"], still["images"])
    assert (warped["inputs"] - warped["images"]).abs().amax((1, 2, 3)).min() > 0.01
    outside = still["face"] == 0
    assert still["images"].amax(1, keepdim=True)[outside].mean() < 0.02


@pytest.mark.parametrize("flip", [True, False])
def test_jitter_stays_in_its_ranges(flip):
    torch.manual_seed(0)
    matrices = random_jitter(500, rotate_deg=10, scale=1.15, shift=0.05, flip=flip)
    areas = matrices[..., :2].det()
    assert float((areas < 0).float().mean()) == pytest.approx(0.5 * flip, abs=0.08)
    assert [float(end) for end in areas.abs().sqrt().aminmax()] == pytest.approx([0.87, 1.15], abs=0.01)
    shifts = geometry.transform(torch.full((1, 2), 0.5), matrices) - 0.5
    assert float(shifts.abs().max()) == pytest.approx(0.05, abs=1e-3)


def test_it_learns_to_swap_and_needs_no_footage_to_do_so(tmp_path):
    red, blue = toy_set(tmp_path / "red", RED), toy_set(tmp_path / "blue", BLUE)
    fit(recipe((red, blue), steps=250, rate=2e-3), tmp_path / "run")
    target = blue.faces(torch.arange(8), 32)
    del red, blue
    shutil.rmtree(tmp_path / "red"), shutil.rmtree(tmp_path / "blue")
    swapper = LIAESwapper(tmp_path / "run", TOYS)
    images, masks = swapper(target, swapper.encode(None))
    assert (images.dtype, masks.shape) == (torch.float32, (8, 1, 32, 32))
    assert images[:, :, 15:19, 12:20].mean((0, 2, 3)).tolist() == pytest.approx(RED, abs=0.15)
    assert masks[..., 16, 16].min() > 0.8 and masks[..., 0, 0].max() < 0.2
    with pytest.raises(UserError, match="learns its pair"):
        swapper.encode(target)


@pytest.mark.parametrize("optimiser", ["adam", "adabelief"])
def test_resume_is_exact(tmp_path, pair, optimiser):
    fit(recipe(pair, optimiser=optimiser, steps=2), tmp_path / "resumed")
    resumed, unbroken = (fit(recipe(pair, optimiser=optimiser), tmp_path / name) for name in ("resumed", "unbroken"))
    assert same(resumed.weights(), unbroken.weights())


def test_two_processes_give_the_update_of_one_with_twice_the_batch(tmp_path, pair):
    footage = [str(faces.folder) for faces in pair]
    options = {"preset": "smoke", "condition": "em", "device": "cpu", "precision": "fp32", "steps": 1}
    script = tmp_path / "train.py"
    script.write_text(
        f"from minifs.methods.liae import train\ntrain({str(tmp_path / 'two')!r}, *{footage}, **{options})"
    )
    on_two_processes(script)
    one, two = liae.train(tmp_path / "one", *footage, **options), Run(tmp_path / "two")
    torch.testing.assert_close(two.state()[0], one.state()[0])  # Adam's moments hold the gradient itself
    torch.testing.assert_close(two.weights(), one.weights(), atol=1e-4, rtol=0)


def test_mixed_precision_agrees_with_fp32(pair, monkeypatch):
    monkeypatch.setattr(devices, "fast_dtype", lambda device: torch.bfloat16)  # emulated, where the CPU lacks it
    fast, full = (Trainer(recipe(pair, condition="em", precision=name)) for name in ("auto", "fp32"))
    rounded, exact = ([trainer.step(n)["loss"] for n in range(5)] for trainer in (fast, full))
    assert rounded != exact and rounded == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize("changes", [{"rate": 1, "warmup_steps": 50}, {"rate": 0.05, "optimiser": "adabelief"}])
def test_a_rate_raised_1000_fold_stops(tmp_path, pair, changes):
    with pytest.raises(Diverged):
        fit(recipe(pair, steps=50, **changes), tmp_path)


def test_deepfacelabs_pretraining(tmp_path, pair):
    new = change(PRESETS["smoke"], condition="em").network().state_dict()
    start = train(tmp_path / "start", pair[0], pretrain=True, dfl_pretraining=True, steps=2)
    moved = {name.split(".")[0] for name, weight in start.weights().items() if not torch.equal(weight, new[name])}
    assert moved == {"encoder", "inter_b", "image_decoder", "mask_decoder"}
    for fresh in (True, False):
        tuned = train(tmp_path / str(fresh), *pair, init=start.folder, fresh_inters=fresh, rate=1e-12).weights()
        for name, weight in start.weights().items():
            torch.testing.assert_close(tuned[name], new[name] if fresh and "inter" in name else weight)
    with pytest.raises(UserError, match="only a pretrained start"):
        LIAESwapper(start)


def test_faces_are_known_by_content_not_path(tmp_path, pair):
    train(tmp_path / "run", *pair, steps=1)
    moved = shutil.copytree(pair[0].folder, tmp_path / "moved")
    assert train(tmp_path / "run", moved, pair[1], steps=2).step == 2
    with pytest.raises(UserError, match="the target faces changed"):
        train(tmp_path / "run", moved, toy_set(tmp_path / "other", BLUE, seed=2))


def test_mistakes_leave_nothing(tmp_path, pair):
    for footage, changes, message in [
        (pair[:1], {}, "both a source and a target"),
        (pair, {"size": 50}, "multiple of 32"),
    ]:
        with pytest.raises(UserError, match=message):
            train(tmp_path / "run", *footage, **changes)
    assert not (tmp_path / "run").exists()


def test_footage_is_known_by_its_bytes(tmp_path):
    for name, content in [("a.mp4", b"one"), ("renamed.mp4", b"one"), ("b.mp4", b"two")]:
        (tmp_path / name).write_bytes(content)
    a, renamed, b = (liae.fingerprint(tmp_path / name) for name in ("a.mp4", "renamed.mp4", "b.mp4"))
    assert a == renamed != b


def test_avatars_stand_in_for_footage(tmp_path):
    run = train(tmp_path, steps=1)
    assert run.inputs["source faces"] != run.inputs["target faces"]
    assert train(tmp_path, steps=2).step == 2
