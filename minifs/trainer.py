"""A recipe on its device, with its optimisers: it takes steps, and packs and unpacks its state.

The host draws each batch and queues its upload. The rest of a step needs nothing from the host and gives nothing
back, so the host runs ahead and a GPU never waits. Losses stay on the device until `read` is called.
"""

import atexit
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.distributed as distributed
from torch import Tensor, nn
from torch.optim import Optimizer

from minifs import UserError, devices
from minifs.graphs import Replay, Values

if TYPE_CHECKING:
    from minifs.training import Recipe

Batch = dict[str, Any]  # tensors or Faces, with one sample a row


def reseed(device: torch.device, *numbers: int) -> None:
    seed = int(np.random.SeedSequence(numbers).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type in ("cuda", "mps"):
        getattr(torch, device.type).manual_seed(seed)


def join_processes(device: torch.device) -> tuple[torch.device, int, int]:
    """This process's device, its rank, and how many there are under `accelerate launch` or `torchrun`."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return device, 0, 1
    from accelerate import PartialState

    import_module("torch.distributed.nn")  # if it came later, its default arguments would keep the group alive
    state = PartialState(cpu=device.type != "cuda")
    atexit.register(state.destroy_process_group)  # or its threads may abort the process as it ends
    return state.device, state.process_index, state.num_processes


def learning(optimiser: Optimizer) -> list[Tensor]:
    return [weight for group in optimiser.param_groups for weight in group["params"] if weight.requires_grad]


def total(named: dict[str, Tensor]) -> Tensor:
    return torch.stack([value for value in named.values() if value.requires_grad]).sum()


class Trainer:
    def __init__(self, recipe: "Recipe") -> None:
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
        # Fused optimisers, and ours, read their learning rate and fp16's overflow flag on the device.
        fused = all(getattr(one, "_step_supports_amp_scaling", False) for one in self.optimisers.values())
        for group in self.groups if fused else []:
            group["lr"] = torch.full((), group["lr"], device=self.device)
        self.needs_scale = recipe.dtype == torch.float16  # or it would lose small gradients
        self.scaler = torch.GradScaler(self.device.type, growth_interval=500, enabled=self.needs_scale)
        self.replays = settings.graph and self.device.type == "cuda" and self.world == 1 and fused
        self.replays &= "stage" in vars(type(recipe))
        self.replay: Replay | None = None
        self.unread: list[Values] = []

    @property
    def groups(self) -> list[dict[str, Any]]:
        return [group for optimiser in self.optimisers.values() for group in optimiser.param_groups]

    def feed(self, step: int) -> Batch:
        """The host's part of a step: draw the batch, read this process's slice, and queue its upload."""
        self.recipe.step = step
        reseed(self.device, self.settings.seed, step, 1)
        mine = {name: rows[self.rank :: self.world] for name, rows in self.recipe.batch(step).items()}
        fetched = self.recipe.fetch(mine)
        reseed(self.device, self.settings.seed, step, 2 + self.rank)  # for dropout and noise
        return {name: devices.upload(rows, self.device) for name, rows in fetched.items()}

    @torch.no_grad()
    def batch(self, step: int) -> Batch:
        return self.recipe.prepare(self.feed(step))

    def update(self, fed: Batch) -> Values:
        """The device's part: each optimiser takes its turn. Gives the sum of the losses, and each named value."""
        with torch.no_grad():
            batch = self.recipe.prepare(dict(fed))
        values: dict[str, Tensor] = {"loss": torch.zeros((), device=self.device)}
        for name, optimiser in self.optimisers.items():
            named, weights = self.recipe.losses(batch, name), learning(optimiser)
            self.scaler.scale(loss := total(named)).backward(inputs=weights)
            self.average([weight.grad for weight in weights if weight.grad is not None])
            self.scaler.unscale_(optimiser)
            if self.settings.clip:
                nn.utils.clip_grad_norm_(weights, self.settings.clip, foreach=self.device.type in ("cpu", "cuda"))
            self.scaler.step(optimiser)
            optimiser.zero_grad()
            values |= named | {"loss": values["loss"] + loss}
        self.scaler.update()
        self.average([numbers := torch.stack([value.detach() for value in values.values()])])
        return list(values), numbers

    def launch(self, step: int) -> None:
        """Queue a step, and do not wait for it."""
        began, factor = time.monotonic(), self.recipe.schedule(step)
        if self.needs_scale:
            self.find_scale(step)
        for group, rate in zip(self.groups, self.rates, strict=True):
            group["lr"] = group["lr"].fill_(rate * factor) if isinstance(group["lr"], Tensor) else rate * factor
        fed = self.feed(step)
        if self.replays and (stage := self.recipe.stage()) is not None:
            self.replay = self.replay or Replay(self.update, self.groups)
            self.unread.append(self.replay(fed, stage))
        else:
            self.unread.append(self.update(fed))
        self.seconds += time.monotonic() - began

    def read(self) -> list[dict[str, float]]:
        """Wait for the steps that have been launched, and give their values, in one download."""
        began, (unread, self.unread) = time.monotonic(), (self.unread, [])
        numbers = iter(torch.cat([numbers for _, numbers in unread]).tolist() if unread else [])
        self.seconds += time.monotonic() - began
        return [{name: next(numbers) for name in names} for names, _ in unread]

    def step(self, step: int) -> dict[str, float]:
        """Take one step, and wait for its values."""
        self.launch(step)
        return self.read()[-1]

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

    @contextmanager
    def rehearsal(self, step: int) -> Iterator[Iterator[tuple[Tensor, list[Tensor]]]]:
        """Each optimiser's loss at this step, with its weights. Afterwards everything is as it was."""
        buffers = {name: buffer.clone() for name, buffer in self.recipe.named_buffers()}  # BatchNorm's, say
        batch = self.batch(step)
        yield ((total(self.recipe.losses(batch, name)), learning(one)) for name, one in self.optimisers.items())
        for name, buffer in self.recipe.named_buffers():
            buffer.copy_(buffers[name])

    def trial(self, step: int) -> float:
        """The loss that this step would see."""
        with self.rehearsal(step) as turns:
            return sum(loss.item() for loss, _ in turns)

    def find_scale(self, step: int) -> None:
        """Start fp16's loss scale well under the one that overflows. From torch's 65,536, the first steps are lost."""
        scale = 2.0**19
        with self.rehearsal(step) as turns:
            for loss, weights in turns:
                while scale > 1:
                    found = torch.autograd.grad(scale * loss, weights, retain_graph=True, allow_unused=True)
                    if not self.any_process(not all(grad.isfinite().all() for grad in found if grad is not None)):
                        break
                    scale /= 4
        self.scaler.load_state_dict(self.scaler.state_dict() | {"scale": scale / 8})
        self.needs_scale = False

    @torch.no_grad()
    def weight_norm(self) -> float:
        return nn.utils.get_total_norm([weight for group in self.groups for weight in group["params"]]).item()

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
            self.needs_scale = False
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
