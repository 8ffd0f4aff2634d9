"""Training steps and AEI-Net's forward pass against the plain baseline, and the data's share of a step.

A step is all that `fit` does for one: the batch, the losses, their gradients and the update.
"""

import copy
import itertools
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any
from unittest import mock

import torch
from plain import plain
from timing import Row, median_ms, row
from torch import nn

from minifs import devices
from minifs.data.avatars import TRAIN_PEOPLE, avatar_set
from minifs.experts import Experts
from minifs.methods import amazingft, ghost, liae
from minifs.models.ghost import AEINet
from minifs.settings import change
from minifs.training import Trainer

DEVICE = devices.best_device()
TARGET = 2.5  # at `paper`. A small preset need only match plain, as it is judged by its time to a quality
LATE = 1100  # a step by which every loss is on, and every scale has grown
STEPS = {
    "LIAE training step, laptop": (change(liae.PRESETS["laptop"], condition="dfl"), 60),
    "LIAE training step, paper": (change(liae.PRESETS["paper"], condition="dfl", batch=4), 4),
    "GHOST training step, laptop": (ghost.PRESETS["laptop"], 15),
    "AmazingFT training step, laptop": (amazingft.PRESETS["laptop"], 15),
}


def trainer(settings: Any, **changes: Any) -> Trainer:
    settings, faces = change(settings, **changes), avatar_set(TRAIN_PEOPLE[:8], 4, settings.size)
    if isinstance(settings, liae.LIAESettings):
        return Trainer(liae.LIAERecipe(settings, faces, faces))
    recipe = ghost.GHOSTRecipe if isinstance(settings, ghost.GHOSTSettings) else amazingft.AmazingFTRecipe
    return Trainer(recipe(settings, faces, Experts(device=settings.device)))


def stepper(settings: Any, **changes: Any) -> Callable[[], Any]:
    """Each call takes the next step. It reads its losses back, so a GPU has finished."""
    step, numbers = trainer(settings, **changes).step, itertools.count(LATE)
    return lambda: step(next(numbers))


def plain_stepper(settings: Any, **changes: Any) -> Callable[[], Any]:
    return plain()(plain()(stepper)(settings, **changes))


def loader(settings: Any) -> Callable[[], Any]:
    """Each call reads, augments and masks a batch. Experts' labels for it are a network's work, and are left out."""
    made, numbers = trainer(settings), itertools.count(LATE)
    with mock.patch.object(made.recipe, "fast", wraps=made.recipe.fast) as spy:
        made.batch(0)
    labels = itertools.cycle([made.recipe.fast(*call.args) for call in spy.call_args_list])
    made.recipe.fast = lambda *_: next(labels)
    return lambda: (made.batch(next(numbers)), torch.zeros(1, device=DEVICE).item())


def step_rows(name: str) -> Iterator[Row]:
    """Muon buys better steps, not quicker ones. So the ratio is taken with Adam, and Muon's is given beside it."""
    (settings, rounds), target = STEPS[name], TARGET if "paper" in name else 1
    optimiser = settings.optimiser.replace("muon", "adam")
    calls = {
        "plain": plain_stepper(settings, optimiser="adam"),
        "tuned": stepper(settings, optimiser=optimiser),
        "fp32": stepper(settings, optimiser=optimiser, precision="fp32"),
        "data": loader(settings),
    }
    if settings.optimiser == "muon":
        calls |= {"muon": stepper(settings), "muon_fp32": stepper(settings, precision="fp32")}
    # Only large tensors gain from reused memory. It would help plain as well, so there plain is timed first, alone.
    ms = median_ms(rounds, plain=calls.pop("plain")) if "paper" in name else {}
    with devices.reusing_memory() if ms else nullcontext():
        ms |= median_ms(rounds, **calls)
    yield row(name, ms["plain"] / ms["tuned"], target, fp32_ratio=round(ms["plain"] / ms["fp32"], 2), ms=ms)
    if "muon" in ms:
        muon, muon_fp32 = ms["plain"] / ms["muon"], round(ms["plain"] / ms["muon_fp32"], 2)
        yield row(f"{name}, Muon to plain Adam", muon, target, fp32_ratio=muon_fp32)
    yield row(f"{name}, to its data", ms["tuned"] / ms["data"], 10)


def forward_row(name: str, network: nn.Module, inputs: list[torch.Tensor], rounds: int, target: float) -> Row:
    inputs = [tensor.to(DEVICE) for tensor in inputs]
    tuned = devices.round_weights(copy.deepcopy(network), DEVICE)
    fp32 = devices.place(copy.deepcopy(network), DEVICE).eval()
    with plain():
        network = devices.place(network, DEVICE).eval()
    with torch.no_grad():
        ms = median_ms(
            rounds,
            plain=plain()(lambda: network(*inputs).flatten()[0].item()),
            tuned=lambda: devices.mixed(tuned, *inputs, device=DEVICE).flatten()[0].item(),
            fp32=lambda: fp32(*inputs).flatten()[0].item(),
        )
    return row(name, ms["plain"] / ms["tuned"], target, fp32_ratio=round(ms["plain"] / ms["fp32"], 2), ms=ms)


def results(only: str = "") -> Iterator[Row]:
    if only in (name := "Six wide convolutions alone").lower():  # about the most that 16 bits can give here
        layers = nn.Sequential(*(nn.Conv2d(256, 256, 3, padding=1) for _ in range(6)))
        yield forward_row(name, layers, [torch.rand(8, 256, 32, 32)], 5, TARGET)
    for name in STEPS:
        if only in name.lower():
            yield from step_rows(name)
    for faces in (1, 8):
        if only in (name := f"AEI-Net forward, paper, batch {faces}").lower():
            yield forward_row(name, AEINet(), [torch.rand(faces, 3, 256, 256), torch.rand(faces, 512)], 3, 4)
