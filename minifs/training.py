"""One training loop for every method. A Recipe says what to learn, and `fit` runs it.

A step's randomness comes from (seed, step) alone, and each process takes its slice of the same batch. So a
resumed run, or one on several GPUs, needs no state but the weights and the optimisers.
"""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as distributed
from torch import Tensor, nn
from torch.optim import Optimizer

from minifs import UserError, devices
from minifs.checkpoints import Checkpoints
from minifs.files import progress_bar
from minifs.runs import Run
from minifs.settings import Settings

Batch = dict[str, Any]  # tensors or Faces, with one sample a row


class Recipe(nn.Module):
    """A subclass sets `method`, builds `network` inside `with seeded(settings.seed)`, and writes `batch` and
    `losses`. The run's weights are those of `network`. Other submodules, such as a discriminator, are kept
    with the training state, unless all their parameters are frozen: those are not saved.
    """

    method: str
    network: nn.Module

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.inputs: dict[str, str] = {}  # fingerprints of data and experts; a resumed run must have the same
        self.device, self.dtype = torch.device("cpu"), torch.float32  # `fit` chooses them
        self.step = 0  # the one being taken, for losses that change as training goes on

    def batch(self, step: int) -> Batch:
        """Draw `settings.batch` samples, the same in every process. torch's generator has been seeded."""
        raise NotImplementedError

    def prepare(self, batch: Batch) -> Batch:
        """Finish this process's slice of the batch on the device, without gradients: masks, warps, labels."""
        return batch

    def losses(self, batch: Batch, optimiser: str) -> dict[str, Tensor]:
        """Named means over the batch, in fp32. The named optimiser lowers their sum; a detached value is only
        logged. Call networks through `fast`. What one optimiser's turn adds to `batch`, the next can use."""
        raise NotImplementedError

    def optimisers(self) -> dict[str, Optimizer]:
        """They take their turns in this order, each step."""
        return {"network": torch.optim.Adam(self.network.parameters(), self.settings.rate, fused=True)}

    def schedule(self, step: int) -> float:
        """The factor on each learning rate: linear warm-up, then cosine decay. It ignores `steps`, so runs can grow."""
        settings = self.settings
        done = min(step / settings.decay_steps, 1) if settings.decay_steps else 0
        decay = settings.final_rate + (1 - settings.final_rate) * (1 + math.cos(math.pi * done)) / 2
        return decay * min((step + 1) / (settings.warmup_steps + 1), 1)

    def start_from(self, run: Run) -> None:
        """Take the weights that `settings.init` names."""
        run.load(self.network)

    def preview(self) -> Tensor | None:
        """A picture of the progress so far: (3, H, W) in [0, 1]."""
        return None

    def fast(self, network: Callable[..., Any], *inputs: Any) -> Any:
        """Call a network in mixed precision, where that pays. Its outputs come back in fp32."""
        return devices.mixed(network, *inputs, device=self.device, dtype=self.dtype)

    def is_frozen(self, name: str) -> bool:
        learns = [weight.requires_grad for weight in self.get_submodule(name).parameters()]
        return name != "network" and bool(learns) and not any(learns)

    def train(self, mode: bool = True) -> "Recipe":
        self.training = mode
        for name, child in self.named_children():
            child.train(mode and not self.is_frozen(name))
        return self


@dataclass(frozen=True)
class Progress:
    """What `on_step` is given after each step."""

    step: int  # steps done
    values: dict[str, float]  # this step's row of the log
    recipe: Recipe
    run: Run

    def preview(self) -> Tensor | None:
        with torch.no_grad():
            picture = self.recipe.eval().preview()
        self.recipe.train()
        return picture


def strip(*rows: Tensor) -> Tensor:
    """Rows of pictures (N, 3, S, S) as one picture, for a preview."""
    return torch.cat(list(torch.cat(rows, -2)), -1).cpu()


def reseed(device: torch.device, *numbers: int) -> None:
    seed = int(np.random.SeedSequence(numbers).generate_state(1)[0])
    (torch.default_generator if device.type == "cpu" else torch).manual_seed(seed)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw from a seed on the CPU, and then leave the caller's random state as it was."""
    with torch.random.fork_rng(devices=[]):
        reseed(torch.device("cpu"), seed)
        yield


def join_processes(device: torch.device) -> tuple[torch.device, int, int]:
    """This process's device, its rank, and how many there are under `accelerate launch` or `torchrun`."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return device, 0, 1
    from accelerate import PartialState

    state = PartialState(cpu=device.type != "cuda")
    return state.device, state.process_index, state.num_processes


class Trainer:
    """A recipe on its device, with its optimisers: it takes steps, and packs and unpacks its state."""

    def __init__(self, recipe: Recipe) -> None:
        self.settings = settings = recipe.settings
        self.device, self.rank, self.world = join_processes(devices.best_device(settings.device))
        self.leads = self.rank == 0  # one process writes the run and shows progress
        self.seconds = 0.0  # spent on steps, over all of the run
        if settings.batch % self.world:
            raise UserError(f"A batch of {settings.batch} cannot be shared evenly by {self.world} processes.")
        recipe.device = self.device
        recipe.dtype = devices.fast_dtype(self.device) if settings.precision == "auto" else torch.float32
        self.recipe = devices.place(recipe, self.device).train()
        self.optimisers = recipe.optimisers()
        self.rates = [group["lr"] for group in self.groups]
        self.scaler = torch.GradScaler(enabled=recipe.dtype == torch.float16)  # fp16 would lose small gradients

    @property
    def groups(self) -> list[dict[str, Any]]:
        return [group for optimiser in self.optimisers.values() for group in optimiser.param_groups]

    def batch(self, step: int) -> Batch:
        self.recipe.step = step
        reseed(self.device, self.settings.seed, step, 1)
        whole = self.recipe.batch(step)
        mine = {name: rows[self.rank :: self.world].to(self.device) for name, rows in whole.items()}
        reseed(self.device, self.settings.seed, step, 2 + self.rank)  # for dropout and noise
        with torch.no_grad():
            return self.recipe.prepare(mine)

    def step(self, step: int) -> dict[str, float]:
        """Update with each optimiser in turn. Gives each named value, and the sum of the losses."""
        began, batch, total = time.monotonic(), self.batch(step), torch.zeros((), device=self.device)
        values: dict[str, Tensor] = {}
        for group, rate in zip(self.groups, self.rates, strict=True):
            group["lr"] = rate * self.recipe.schedule(step)
        for name, optimiser in self.optimisers.items():
            named = self.recipe.losses(batch, name)
            loss = torch.stack([value for value in named.values() if value.requires_grad]).sum()
            weights = [w for group in optimiser.param_groups for w in group["params"] if w.requires_grad]
            self.scaler.scale(loss).backward(inputs=weights)
            self.average([weight.grad for weight in weights if weight.grad is not None])
            if self.settings.clip:
                self.scaler.unscale_(optimiser)
                nn.utils.clip_grad_norm_(weights, self.settings.clip, foreach=self.device.type != "mps")
            self.scaler.step(optimiser)
            optimiser.zero_grad()
            values |= named
            total += loss.detach()
        self.scaler.update()
        numbers = torch.stack([total, *(value.detach() for value in values.values())])
        self.average([numbers])
        losses = dict(zip(["loss", *values], numbers.tolist(), strict=True))
        self.seconds += time.monotonic() - began
        return losses

    def average(self, tensors: list[Tensor]) -> None:
        """Replace each tensor by its mean over the processes."""
        if self.world > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.world
            distributed.all_reduce(flat)
            for tensor, part in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(part.view_as(tensor))

    def any_process(self, condition: bool = False) -> bool:
        """Wait for the other processes, and say whether the condition holds in any."""
        if self.world == 1:
            return condition
        self.average([share := torch.full((), float(condition), device=self.device)])
        return bool(share)

    def trial(self, step: int) -> float:
        """The loss that this step would see, leaving everything as it was."""
        buffers = {name: buffer.clone() for name, buffer in self.recipe.named_buffers()}  # BatchNorm's, say
        batch = self.batch(step)
        values = [value for name in self.optimisers for value in self.recipe.losses(batch, name).values()]
        for name, buffer in self.recipe.named_buffers():
            buffer.copy_(buffers[name])
        return sum(value.item() for value in values if value.requires_grad)

    def weight_norm(self) -> float:
        return math.hypot(*(w.detach().norm().item() for group in self.groups for w in group["params"]))

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Everything that resuming needs, apart from the network's weights: tensors, and notes."""
        unsaved = tuple(f"{n}." for n, _ in self.recipe.named_children() if n == "network" or self.recipe.is_frozen(n))
        state = {key: value for key, value in self.recipe.state_dict().items() if not key.startswith(unsaved)}
        for name, optimiser in self.optimisers.items():
            for index, moments in optimiser.state_dict()["state"].items():
                state |= {f"{name}/{index}/{key}": value for key, value in moments.items()}
        return state, {"seconds": self.seconds, "scaler": self.scaler.state_dict()}

    def restore(self, state: dict[str, Tensor], notes: dict[str, Any]) -> None:
        self.seconds = notes["seconds"]
        if notes["scaler"]:
            self.scaler.load_state_dict(notes["scaler"])
        self.recipe.load_state_dict({key: value for key, value in state.items() if "/" not in key}, strict=False)
        for name, optimiser in self.optimisers.items():
            packed = optimiser.state_dict()
            weights = [weight for group in optimiser.param_groups for weight in group["params"]]
            for key in (key for key in state if key.startswith(f"{name}/")):
                _, index, moment = key.split("/")
                value, weight = state[key], weights[int(index)]
                if value.shape == weight.shape:  # fused optimisers need it laid out in memory as its weight is
                    value = torch.empty_like(weight).copy_(value)
                packed["state"].setdefault(int(index), {})[moment] = value
            optimiser.load_state_dict(packed)


def fit(recipe: Recipe, out: str | Path, on_step: Callable[[Progress], None] | None = None) -> Run:
    """Train the recipe into the run folder `out`, or go on from the checkpoint that is there."""
    settings, trainer = recipe.settings, Trainer(recipe)
    checkpoints = Checkpoints(trainer, out)  # this loads the weights to resume or to start from
    if checkpoints.step < settings.steps:
        with (
            seeded(settings.seed),
            checkpoints.writing(),
            progress_bar(None, settings.steps, recipe.method, trainer.leads, initial=checkpoints.step) as bar,
        ):
            for step in range(checkpoints.step, settings.steps):
                losses = trainer.step(step)
                row = checkpoints.record(losses)  # this also saves, now and then
                if on_step and trainer.leads:
                    on_step(Progress(step + 1, row, recipe, checkpoints.run))
                if checkpoints.interrupted():
                    break
                bar.set_postfix_str(f"loss {losses['loss']:.4g}", refresh=False)
                bar.update()
    recipe.eval()
    return Run(out)
