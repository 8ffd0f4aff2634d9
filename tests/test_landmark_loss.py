"""The renderer knows where a true swap's landmarks are, and the loss's aim is held to that."""

from dataclasses import replace

import pytest
import torch

from minifs.avatars import random_scene, render, true_swap
from minifs.data.avatars import avatar_set
from minifs.data.jitter import random_jitter
from minifs.experts import Experts
from minifs.geometry import invert, transform, warp
from minifs.losses.landmarks import landmark_loss, shape_gap, wanted_landmarks
from minifs.training import seeded


def landmarks(scenes):
    return render(scenes, 16)[0].landmarks


def test_the_loss_is_a_mean_distance_without_the_jaw():
    found = torch.zeros(1, 70, 2)
    found[0, :17], found[0, 30] = 1, torch.tensor([0.3, 0.4])
    assert landmark_loss(found, torch.zeros(1, 70, 2)).item() == pytest.approx(0.5 / 53)


def test_one_picture_of_each_gives_their_plain_difference():
    source, target = torch.rand(2, 1, 70, 2, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(shape_gap(source, target), (source - target)[0])


def test_a_target_who_always_looks_aside_is_not_turned_to_face_the_camera():
    scenes = [random_scene(24, n) for n in range(48)]
    scenes = [replace(s, head_deg=(s.head_deg[0], 8 + 0.7 * abs(s.head_deg[1]), 0)) for s in scenes]
    source, target = landmarks([random_scene(0, n) for n in range(48)]), landmarks(scenes)
    truth = landmarks([true_swap(scene, 0) for scene in scenes])
    gaps = shape_gap(source, target), source.mean(0) - target.mean(0), 0
    ours, by_means, unmoved = (landmark_loss(target + gap, truth).mean() for gap in gaps)
    assert ours < 0.5 * min(by_means, unmoved)


def test_the_aim_follows_a_crop_that_is_turned_and_flipped():
    target, ideal = (render([true_swap(random_scene(36, n), who) for n in range(8)])[0] for who in (36, 6))
    with seeded(0):
        jitter = random_jitter(8, 10, 1.1, 0.03, flip=True)
    assert 0 < (jitter[..., :2].det() < 0).sum() < 8
    moved, gap = transform(target.landmarks, invert(jitter)), shape_gap(ideal.landmarks, target.landmarks)
    found = Experts().landmarks(warp(ideal.images, jitter, 64))[0]
    error, without = (landmark_loss(found, wanted_landmarks(moved, g, jitter)) for g in (gap, 0 * gap))
    assert error.max() < 1.5 / 64 and error.mean() < 0.8 * without.mean()


def test_shapes_are_the_aligned_landmarks_of_a_sample():
    faces = avatar_set([6], 8, 32)
    torch.testing.assert_close(faces.shapes(most=3), faces.faces(torch.tensor([0, 3, 6]), 32).landmarks)
