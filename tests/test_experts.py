import math

import pytest
import torch

from minifs import geometry as g
from minifs.avatars import Scene, random_scene, render
from minifs.data import expert_batches
from minifs.data.avatars import avatar_set
from minifs.experts import Experts, builtin
from minifs.faces.blend import transfer_colour
from minifs.losses.experts import arcface_loss, binned_angle_loss, cosface_loss, heatmap_loss
from minifs.methods.experts import train
from minifs.models.experts import NETWORKS, soft_argmax
from minifs.optimisers import Muon, orthogonalise
from minifs.runs import Run
from minifs.training import seeded

EXPERTS = Experts()


def test_margin_losses_worked_by_hand():
    cosines, first = torch.tensor([[0.5, 0.0]]), torch.tensor([0])
    assert arcface_loss(cosines, first, math.pi / 6, 10) == pytest.approx(math.log(2), abs=1e-5)  # 60° + 30°
    assert cosface_loss(cosines, first, 0.4, 10) == pytest.approx(math.log(1 + math.exp(-1)), abs=1e-5)


def test_the_best_bins_have_the_angle_as_their_mean():
    bins, angles = torch.zeros(1, 2, 90, requires_grad=True), torch.tensor([[-13.3, 21.0]])
    binned_angle_loss(bins, angles).sum().backward()
    label = bins.softmax(-1) - bins.grad
    torch.testing.assert_close(label @ (4 * torch.arange(90.0) - 180), angles, atol=1e-2, rtol=0)


def test_a_heatmap_shared_by_two_cells_points_between_them():
    logits = torch.full((1, 1, 4, 4), -50.0)
    logits[0, 0, 1, 2:] = 0
    heatmaps, points = soft_argmax(logits)
    assert points.flatten().tolist() == pytest.approx([0.75, 0.375])
    assert heatmap_loss(heatmaps, points) == pytest.approx(math.log(2), abs=1e-4)


def test_orthogonalising_agrees_with_the_svd():
    with seeded(0):
        tall = torch.randn(2, 48, 16) * torch.logspace(0, -1, 16)
        stacks = [tall, torch.randn(1, 9, 40), 1e-4 * torch.randn(3, 16, 64)]  # the first and last share a batch
    for matrices, result in zip(stacks, orthogonalise(stacks), strict=True):
        left, values, right = torch.linalg.svd(matrices, full_matrices=False)
        assert (left.mT @ result @ right.mT - torch.eye(values.shape[1])).abs().max() < 0.35


def test_muon_fits_a_convolution():
    with seeded(0):
        wanted, learner = (torch.nn.Conv2d(16, 64, 3) for _ in range(2))
        images = torch.randn(8, 16, 12, 12)
    optimiser, losses = Muon(learner, 0.01), []
    for _ in range(80):
        losses.append((learner(images) - wanted(images).detach()).square().mean())
        optimiser.zero_grad()
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < 0.02 * losses[0]


def test_labels_follow_the_picture_through_augmentation():
    ranges = expert_batches.Augmentation(shift=0.05, roll_deg=20, occluded=0, light=0, coarsest=0.9)
    with seeded(0):
        batch = expert_batches.draw(avatar_set(range(4), 4, 96), 32, g.zoom(1.0), (96, 96), ranges)
    near_eyes = g.eye_mask(batch["landmarks"], 96)[:, 0]
    assert near_eyes[batch["parts"] == g.PARTS.index("eyes")].mean() > 0.9
    assert (batch["landmarks"][:, 36, 0] < batch["landmarks"][:, 45, 0]).all()
    assert g.angle_between(EXPERTS.gaze(batch["images"]), batch["gaze_deg"]).median() < 8


@pytest.mark.parametrize("name", NETWORKS)
def test_each_expert_trains_and_freezes_to_the_same_answers(name, tmp_path):
    run = train(name, tmp_path / "run", preset="smoke")
    with seeded(run.settings["seed"]):  # as the training began
        network = NETWORKS[name]().eval()
    start = torch.nn.utils.parameters_to_vector(network.parameters())
    run.load(network)
    moved = (torch.nn.utils.parameters_to_vector(network.parameters()) - start).abs()
    assert run.log()["loss"].notna().all() and moved.median() > 1e-4 and moved.max() < 0.1  # three small steps
    images = render([random_scene(0, 0), random_scene(1, 0)])[0].images
    with torch.no_grad():
        torch.testing.assert_close(
            builtin.read(builtin.freeze(run), images), builtin.read(network, images), atol=2e-3, rtol=1e-3
        )


@pytest.mark.parametrize("name", NETWORKS)
def test_each_shipped_expert_says_how_it_was_made(name):
    run = Run.open(builtin.FOLDER / name)
    assert run.settings["expert"] == name and {"command", "commit", "hardware", "training_seconds"} <= set(
        run.provenance
    )
    assert (run.folder / "weights.safetensors").stat().st_size < 2e6


@pytest.mark.parametrize("teacher", ["gaze", "identity", "features", "parse", "landmarks"])
def test_gradients_pass_through_teachers(teacher):
    images = render([Scene(3)])[0].images.requires_grad_()
    answer = getattr(EXPERTS, teacher)(images)
    (answer[0] if teacher in ("features", "landmarks") else answer)[:, 0].sum().backward()
    assert images.grad.isfinite().all() and images.grad.abs().sum() > 0


@pytest.mark.parametrize("role", ["identity", "identity_judge"])
def test_recognisers_read_the_face_and_not_its_colour_or_a_pattern(role):
    recognise, people = getattr(EXPERTS, role), range(60, 90)
    faces, _ = render([Scene(person, place=1) for person in people])
    gallery = recognise(render([Scene(person, place=2) for person in people])[0].images)
    masks = g.face_mask(faces.landmarks, 64)
    recoloured = faces.images.lerp(transfer_colour(faces.images, faces.images.roll(1, 0), masks), masks)
    patterned = faces.images + 0.03 * (torch.arange(64) + torch.arange(64)[:, None]).remainder(2)
    for images in (recoloured, patterned):
        assert ((recognise(images) @ gallery.T).argmax(1) == torch.arange(30)).float().mean() >= 0.9
