"""One training loop for every method. A Recipe says what to learn, and `fit` runs it.

A step's randomness comes from (seed, step) alone, and each process takes its slice of the same batch. So a
resumed run, or one on several GPUs, needs no state but the weights and the optimisers.
"""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as distributed
from torch import Tensor, nn
from torch.optim import Optimizer
from tqdm import tqdm

from minifs import UserError, devices
from minifs.files import locked
from minifs.runs import Run, check_folder
from minifs.settings import Settings

Batch = dict[str, Any]  # tensors or Faces, with one sample a row


class Recipe(nn.Module):
    """A subclass sets `method`, builds `network` inside `with seeded(settings.seed)`, and writes `batch` and
    `losses`. The run's weights are those of `network`. Other submodules, such as a discriminator, are kept
    with the training state, unless all their parameters are frozen: those are experts, and are not saved.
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
        """The factor on each rate: a ramp, then half a cosine. It ignores `steps`, so runs can grow."""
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

    def is_expert(self, name: str) -> bool:
        learns = [weight.requires_grad for weight in self.get_submodule(name).parameters()]
        return name != "network" and bool(learns) and not any(learns)

    def train(self, mode: bool = True) -> "Recipe":
        self.training = mode
        for name, child in self.named_children():
            child.train(mode and not self.is_expert(name))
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


class Diverged(UserError):
    """The training blew up. The run's last checkpoint is still good."""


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
        batch, total = self.batch(step), torch.zeros((), device=self.device)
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
        return dict(zip(["loss", *values], numbers.tolist(), strict=True))

    def average(self, tensors: list[Tensor]) -> None:
        """Replace each tensor by its mean over the processes."""
        if self.world > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.world
            distributed.all_reduce(flat)
            for tensor, part in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(part.view_as(tensor))

    def wait_for_all(self) -> None:
        self.average([torch.zeros(1, device=self.device)])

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

    def state(self) -> dict[str, Tensor]:
        """Everything that resuming needs, apart from the network's weights."""
        unsaved = tuple(f"{n}." for n, _ in self.recipe.named_children() if n == "network" or self.recipe.is_expert(n))
        state = {key: value for key, value in self.recipe.state_dict().items() if not key.startswith(unsaved)}
        for name, optimiser in self.optimisers.items():
            for index, moments in optimiser.state_dict()["state"].items():
                state |= {f"{name}/{index}/{key}": value for key, value in moments.items()}
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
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


class Guard:
    """Stops a training that has blown up. A finite loss is not enough: behind a sigmoid it stays small."""

    def __init__(self, trainer: Trainer, folder: Path) -> None:
        self.trainer, self.folder, self.norm = trainer, folder, trainer.weight_norm()

    def check(self, step: int, loss: float, weigh: bool) -> None:
        if not math.isfinite(loss):
            self.stop(step, f"the loss is {loss}")
        if weigh:
            norm = self.trainer.weight_norm()
            if not norm < 3 * self.norm + 1:
                self.stop(step, f"the norm of the weights leapt from {self.norm:.3g} to {norm:.3g}")
            if step % 10 == 0:
                self.norm = norm

    def stop(self, step: int, sign: str) -> None:
        advice = f"Try a lower rate than {self.trainer.settings.rate:g}, or precision=fp32"
        if step and Run(self.folder).step:
            advice += f", in a new folder with init={self.folder}"
        if step:
            advice += f". The last good weights, of step {Run(self.folder).step}, are in {self.folder}"
        raise Diverged(f"Training diverged at step {step}: {sign}. {advice}.")


def fit(recipe: Recipe, out: str | Path, on_step: Callable[[Progress], None] | None = None) -> Run:
    """Train the recipe into the run folder `out`, or go on from the checkpoint that is there."""
    folder, settings = Path(out).expanduser(), recipe.settings
    start = check_folder(folder, recipe.method, settings, recipe.inputs)
    trainer, seconds = Trainer(recipe), 0.0
    if start:
        Run(folder).load(recipe.network)
        state, notes = Run(folder).state()
        trainer.restore(state)
        seconds = notes["seconds"]
        if notes["scaler"]:
            trainer.scaler.load_state_dict(notes["scaler"])
    elif settings.init:
        recipe.start_from(Run.open(settings.init, recipe.method))
    guard, leader = Guard(trainer, folder), trainer.rank == 0
    rows: list[dict[str, float]] = []

    def save(step: int) -> None:
        weights = recipe.network.state_dict()
        run.save(step, weights, trainer.state(), rows, seconds=seconds, scaler=trainer.scaler.state_dict())
        rows.clear()

    with seeded(settings.seed), ExitStack() as stack:
        guard.check(start, trainer.trial(start), weigh=False)  # mistakes show here, before anything is written
        trainer.wait_for_all()  # until all have read the checkpoint
        if leader and start < settings.steps:
            stack.enter_context(locked(folder))
            if check_folder(folder, recipe.method, settings, recipe.inputs) != start:
                raise UserError(f"Another training has just written to {folder}. Run this one again.")
            run = Run.create(folder, recipe.method, settings, recipe.inputs, devices.hardware(trainer.device))
            run.trim_log()
            if start == 0:
                save(0)
        quiet = not leader or start == settings.steps
        bar = stack.enter_context(
            tqdm(desc=recipe.method, total=settings.steps, initial=start, disable=quiet, mininterval=1, delay=0.01)
        )
        saved_at = time.monotonic()
        for step in range(start + 1, settings.steps + 1):
            began = time.monotonic()
            values = trainer.step(step - 1)
            seconds += time.monotonic() - began
            if not leader:
                continue
            guard.check(step, values["loss"], weigh=step % 10 == 0)
            rows.append(row := {"step": step, "seconds": round(seconds, 3), **values})
            if step == settings.steps or time.monotonic() - saved_at >= settings.save_seconds:
                guard.check(step, trainer.trial(step), weigh=True)  # only weights that work replace good ones
                save(step)
                saved_at = time.monotonic()
            if on_step:  # before the bar's first, delayed drawing, which a picture would leave stranded above it
                on_step(Progress(step, row, recipe, run))
            bar.set_postfix_str(f"loss {values['loss']:.4g}", refresh=False)
            bar.update()
        trainer.wait_for_all()  # until the last checkpoint is written
    recipe.eval()
    return Run(folder)
