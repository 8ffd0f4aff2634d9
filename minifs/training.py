"""One training loop for every method. A Recipe says what to learn, and `fit` runs it.

A step's randomness comes from (seed, step) alone, and each process takes its slice of the same batch. So a
resumed run, or one on several GPUs, needs no state but the weights and the optimisers.
"""

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from minifs import devices
from minifs.checkpoints import Checkpoints
from minifs.files import progress_bar
from minifs.runs import Run
from minifs.settings import Settings
from minifs.trainer import Batch, Trainer, reseed


class Recipe(nn.Module):
    """A subclass sets `method`, builds `network` inside `with seeded(settings.seed)`, and writes `batch` and
    `losses`. The run's weights are those of `network`. Other submodules, such as a discriminator, are kept
    with the training state, unless all their parameters are frozen: those are not saved.
    """

    method: str
    network: nn.Module
    preview_rows: tuple[str, ...] = ()  # the labels that `Live` puts beside the preview,
    preview_columns: tuple[str, ...] = ()  # and above it

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.inputs: dict[str, str] = {}  # fingerprints of data and experts; a resumed run must have the same
        self.device, self.dtype = torch.device("cpu"), torch.float32  # `fit` chooses them
        self.step = 0  # the one being taken, for losses that change as training goes on

    def batch(self, step: int) -> Batch:
        """Draw `settings.batch` samples, the same in every process. torch's generator has been seeded."""
        raise NotImplementedError

    def fetch(self, batch: Batch) -> Batch:
        """Read the faces for this process's slice of the batch, and do whatever else only the host can."""
        return batch

    def prepare(self, batch: Batch) -> Batch:
        """Finish this process's slice of the batch on the device, without gradients: masks, warps, labels."""
        return batch

    def losses(self, batch: Batch, optimiser: str) -> dict[str, Tensor]:
        """Named means over the batch, in fp32. The named optimiser lowers their sum; a detached value is only
        logged. Call networks through `fast`. What one optimiser's turn adds to `batch`, the next can use."""
        raise NotImplementedError

    def stage(self) -> Hashable:
        """A value that changes whenever the Python in `prepare` or `losses` would do something else at this step.

        Steps of one stage can be replayed as a CUDA graph. They are only if the recipe's own class defines this
        method, since a subclass may branch where its parent does not. None means that this step cannot be.
        """
        return None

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
    row: dict[str, float]  # this step's row of the log. On a GPU it is filled in a few steps later
    recipe: Recipe
    run: Run
    wait: Callable[[], None]  # for the device, which fills in every row so far

    @property
    def values(self) -> dict[str, float]:
        """The row, filled in. To ask at every step slows a GPU down."""
        self.wait()
        return self.row

    def preview(self) -> Tensor | None:
        with torch.no_grad():
            picture = self.recipe.eval().preview()
        self.recipe.train()
        return picture


def strip(*rows: Tensor) -> Tensor:
    """Rows of pictures (N, 3, S, S) as one picture, for a preview."""
    return torch.cat(list(torch.cat(rows, -2)), -1).cpu()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw from a seed on the CPU, and then leave the caller's random state as it was."""
    with torch.random.fork_rng(devices=[]):
        reseed(torch.device("cpu"), seed)
        yield


def fit(recipe: Recipe, out: str | Path, on_step: Callable[[Progress], None] | None = None) -> Run:
    """Train the recipe into the run folder `out`, or go on from the checkpoint that is there."""
    settings, trainer = recipe.settings, Trainer(recipe)
    checkpoints = Checkpoints(trainer, out)  # this loads the weights to resume or to start from
    if checkpoints.step < settings.steps:
        with (
            seeded(settings.seed),
            devices.reusing_memory(),
            checkpoints.writing(),
            progress_bar(None, settings.steps, recipe.method, trainer.leads, initial=checkpoints.step) as bar,
        ):
            for step in range(checkpoints.step, settings.steps):
                trainer.launch(step)
                row = checkpoints.record()  # now and then, this reads the losses back, checks them and saves
                if on_step and trainer.leads:
                    on_step(Progress(step + 1, row, recipe, checkpoints.run, checkpoints.read))
                if checkpoints.interrupted():
                    break
                bar.set_postfix_str(f"loss {checkpoints.loss:.4g}", refresh=False)
                bar.update()
    elif trainer.leads and (finished := getattr(on_step, "finished", None)):  # `Live` then shows the log's curves
        finished(Progress(checkpoints.step, {}, recipe, Run(out), lambda: None))
    recipe.eval()
    return Run(out)
