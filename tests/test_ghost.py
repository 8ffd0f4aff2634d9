"""GHOST's network, losses and recipe, and the restorer."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from minifs.avatars import Scene, render
from minifs.data.avatars import TRAIN_PEOPLE, avatar_set
from minifs.evaluation import Trial, unseen_pairs
from minifs.evaluation.pipeline import check_restorer
from minifs.experts import Experts
from minifs.faces.pose import mean_nose
from minifs.geometry import pixel_centres
from minifs.losses.adversarial import hinge
from minifs.losses.ghost import attribute_loss, eye_loss, identity_loss, same_person_loss
from minifs.methods import ghost, load_swapper, restorer
from minifs.models.ghost import AAD, AEINet, instance_norm
from minifs.settings import change
from minifs.training import Trainer


def recipe(preset="smoke", **changes):
    return ghost.GHOSTRecipe(change(ghost.PRESETS[preset], **changes), avatar_set(TRAIN_PEOPLE[:4], 3, 32), Experts())


def test_the_sizes_are_those_of_the_reference_code():
    with torch.device("meta"):
        arcface = SimpleNamespace(identity=lambda images: torch.zeros(1, 512))
        networks = (change(ghost.PRESETS["paper"], blocks=n).network(arcface) for n in (1, 2, 3))
        counts = [sum(weight.numel() for weight in network.parameters()) for network in networks]
        assert AEINet().encoder.channels == [1024, 2048, 1024, 512, 256, 128, 64, 64]
        assert AEINet(encoder="linknet").encoder.channels == [1024, 1024, 512, 256, 128, 64, 32, 32]
    assert counts[1] == 184_343_381 and [round(count / 1e6, 1) for count in counts] == [128.5, 184.3, 240.2]


def test_one_step_runs_at_the_papers_size():
    trainer = Trainer(recipe("paper", batch=2, second_stage=0, same=0.5))
    first = trainer.recipe.network.encoder.down[0][0].weight
    before, values = first.clone(), trainer.step(0)
    assert {"identity", "attribute", "adversarial", "discriminator"} < set(values) and values["eyes"] > 0
    assert np.isfinite(list(values.values())).all() and not torch.equal(first, before)


@pytest.mark.parametrize(("bias", "listens_to"), [(50, "identity"), (-50, "attributes")])
def test_the_mask_decides_whom_an_aad_layer_listens_to(bias, listens_to):
    torch.manual_seed(0)
    layer, h = AAD(4, 3, 5), torch.randn(2, 4, 6, 6)
    torch.nn.init.normal_(layer.identity.weight), torch.nn.init.constant_(layer.mask[0].bias, bias)
    given = {"attributes": torch.randn(2, 3, 6, 6), "identity": torch.randn(2, 5)}
    for name in given:
        same = torch.allclose(layer(h, **given), layer(h, **given | {name: -given[name]}), atol=1e-5)
        assert same == (name != listens_to)


def test_instance_norm_is_torchs():
    x = torch.randn(3, 4, 5, 5, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(instance_norm(x), F.instance_norm(x))


def test_losses_worked_by_hand():
    black, grey = torch.zeros(2, 3, 4, 4), torch.full((2, 3, 4, 4), 0.5)
    assert same_person_loss(black, grey, torch.tensor([True, False])).tolist() == [0.5, 0]  # -1 against 0
    assert attribute_loss([black, black], [grey, 2 * grey]).tolist() == [0.625] * 2
    assert identity_loss(torch.tensor([[3.0, 4]]), torch.tensor([[1.0, 0]])).item() == pytest.approx(0.4)
    scores = [torch.tensor([2.0, -0.5]).view(1, 1, 1, 2)]
    assert (hinge(scores, True).item(), hinge(scores, False).item()) == (0.75, 1.75)
    here, there = torch.zeros(2, 1, 70, 2, 2)
    here[0, 30, 0, 0] = 0.4
    assert eye_loss(here, there) == 0  # the nose is no pupil
    here[0, 68, 0, 0] = 0.4
    assert eye_loss(here, there).item() == pytest.approx(0.25)


def test_eq_4_pairs_other_pictures_of_a_person_and_eq_1_the_same_picture():
    torch.manual_seed(0)
    model = recipe(batch=4000)
    four, one = model.pairs(0.5), model.pairs(0.5, same_picture=True)
    assert torch.equal(four["same"], model.faces.person[four["source"]] == model.faces.person[four["target"]])
    assert four["same"].float().mean() == pytest.approx(0.5 + 0.5 / 4, abs=0.03)  # a stranger may be the person
    assert (four["source"] != four["target"])[four["same"]].float().mean() == pytest.approx(2 / 3, abs=0.04)
    assert torch.equal(one["same"], one["source"] == one["target"])


@pytest.mark.parametrize("eyes", ["eye_heatmaps", "eye_gaze", "eye_pixels", "eye_critic"])
def test_each_eye_loss_starts_with_the_second_stage_and_reaches_the_generator(eyes):
    trainer = Trainer(recipe(**{"eye_heatmaps": 0, "eye_gaze": 0, eyes: 1}))
    assert trainer.recipe.losses(trainer.batch(0), "network")["eyes"] == 0
    trainer.recipe.losses(trainer.batch(1), "network")["eyes"].backward()
    assert trainer.recipe.network.generator.blocks[-1].units[-1].conv.weight.grad.abs().sum() > 0


@pytest.mark.parametrize("encoder", ["linknet", "resnet"])
def test_a_student_of_one_block_learns_from_a_teacher(encoder, tmp_path):
    teacher = ghost.train(tmp_path / "teacher", preset="smoke", encoder=encoder)
    student = ghost.train(tmp_path / "student", preset="smoke", blocks=1, teacher=tmp_path / "teacher")
    assert (student.log()["distillation"] > 0).all() and "distillation" not in teacher.log()
    assert not any(key.startswith("teacher") for key in student.state()[0])
    settings = change(ghost.PRESETS["smoke"], teacher=str(teacher.folder))
    recipe = ghost.GHOSTRecipe(settings, avatar_set([6], 2, 32), Experts())
    torch.testing.assert_close(recipe.teacher.state_dict(), teacher.weights(), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["ghost", "amazingft"])
def test_the_shipped_model_swaps_unseen_people(name):
    trial = Trial.of(unseen_pairs(32))
    means = trial.measure({"swap": trial.swap(load_swapper(name)), "none": trial.target.images})
    swap, none = (rows.mean(numeric_only=True) for _, rows in means.groupby("condition", sort=False))
    assert swap["nearer_source"] > 0.9 and swap["true_swap_psnr_db"] > none["true_swap_psnr_db"] + 1.5


def test_the_restorer_beats_bicubic():
    psnr = check_restorer(load_swapper("ghost", restorer="restorer"), range(3000, 3032))
    gain = psnr["restorer"] - psnr["bicubic"]
    assert gain["degraded"] > 1.3 and gain["halved"] > 1


def test_degrading_follows_its_seed_and_loses_detail():
    clean = torch.rand(1, 3, 128, 128, generator=torch.Generator().manual_seed(0)).expand(3, -1, -1, -1)
    degraded = restorer.degraded(clean, torch.tensor([1, 1, 2]))
    assert torch.equal(degraded[0], degraded[1]) and not torch.equal(degraded[0], degraded[2])
    assert degraded.diff().abs().mean() < clean.diff().abs().mean() / 5


@pytest.mark.parametrize("kept", [32, 128])
def test_degrading_keeps_between_half_of_kept_and_all_of_it(kept):
    def contrast(cycles):
        wave = 0.5 + 0.4 * torch.sin(torch.arange(256) * 2 * torch.pi * cycles / 256).expand(4, 3, 256, 256)
        return restorer.degraded(wave, torch.arange(4), 0, kept).std((1, 2, 3)) / wave.std()

    assert contrast(kept // 8).min() > 0.85 and contrast(kept - 1).max() < 0.3


def test_the_discriminator_sees_each_picture_moved_by_whole_pixels():
    torch.manual_seed(0)
    dot = torch.zeros(200, 1, 64, 64)
    dot[..., 30, 30] = 1
    peaks, places = recipe(critic_shift=True).shifted(dot).flatten(1).max(1)
    assert peaks.min() > 0.999 and set((places // 64).tolist()) == set((places % 64).tolist()) == set(range(27, 35))
    assert recipe().shifted(dot) is dot


@pytest.mark.parametrize(("same", "counts"), [(0, False), (1, True)])
def test_the_perceptual_loss_counts_only_pairs_of_one_person(same, counts):
    assert (Trainer(recipe(perceptual=1, same=same)).step(0)["perceptual"] > 0) == counts


def test_the_pose_hint_follows_the_head_and_not_the_person():
    def tips(scenes):
        faces = render(scenes)[0]
        weights = (mean_nose(faces.landmarks, 64) > 0.75).float()[:, 0, ..., None]
        return (weights * pixel_centres(64, 64)).sum((1, 2)) / weights.sum((1, 2)), faces.landmarks[:, 30]

    hinted, true = tips([Scene(6, head_deg=(pitch, yaw, 0)) for pitch in (-15, 15) for yaw in (-35, 0, 35)])
    assert torch.cosine_similarity(hinted - hinted.mean(0), true - true.mean(0), dim=0).min() > 0.97  # in x and in y
    hinted, true = tips([Scene(person, head_deg=(0, 30, 0)) for person in range(12)])
    assert hinted.var(0).sum() < 0.5 * true.var(0).sum()
