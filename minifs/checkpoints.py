"""All that a training does with its run folder: it checks it, resumes from it, locks it and saves to it."""

import math
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from minifs import UserError, devices
from minifs.files import is_vacant, locked, naming, say, user_path
from minifs.runs import SETTINGS, WEIGHTS, Run
from minifs.settings import AnySettings, Settings, change, choose

if TYPE_CHECKING:
    from minifs.trainer import Trainer

STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class Diverged(UserError):
    """The training blew up. The run's last checkpoint is still good."""


def saved_step(folder: Path, method: str) -> int:
    """The step that a run of this method has reached in the folder: 0 if it is new. Anything else is refused."""
    with naming(folder, "read"):
        new = not (folder / SETTINGS).exists()
    if new:
        if folder.is_file():
            raise UserError(f"{folder} is a file. A run needs a new or empty folder.")
        if not is_vacant(folder):
            raise UserError(f"{folder} has files in it, but no {SETTINGS} of a run. Choose a new or empty folder.")
        return 0
    run = Run.open(folder, method)
    if not (folder / WEIGHTS).exists() and any(folder.glob("state-[1-9]*")):
        raise UserError(f"{folder / WEIGHTS} is missing. Put it back, or train into a new folder.")
    if "command" in run.provenance:
        raise UserError(f"{folder} has weights but no training state. Train into a new folder with init={folder}.")
    return run.step


def refuse_changes(run: Run, settings: Settings, inputs: Mapping[str, str]) -> None:
    """A run may go on only with the settings and the inputs that it began with."""
    before = asdict(settings.restore(run.settings))
    changes = [
        f"{name} was {before[name]!r} and is now {value!r}"
        for name, value in asdict(settings).items()
        if name not in settings.FREE and before[name] != value
    ]
    changes += [f"the {name} changed" for name in sorted({name for name, _ in run.inputs.items() ^ inputs.items()})]
    if settings.steps < run.step:
        changes.append(f"steps is {settings.steps} but it has already had {run.step}")
    if changes:
        if "faces changed" in changes[0]:
            changes.append("if the footage is the same, choose the people that it began with, as by --track 0")
        raise UserError(
            f"{run.folder} holds another run: {'; '.join(changes)}. "
            f"Train into a new folder; to start from these weights, set init={run.folder}."
        )


def settings_for(
    out: str | Path, method: str, presets: Mapping[str, AnySettings], preset: str | None, changes: Mapping[str, Any]
) -> AnySettings:
    """How every `train` begins. What `changes` does not name comes from the run in `out`, or else from the preset.

    Whatever is wrong with the folder or the settings is refused here, before the slow search for faces.
    """
    folder = user_path(out)
    if not saved_step(folder, method):
        settings = choose(presets, preset, **changes)
        if settings.init:
            Run.open(settings.init, method)
        return settings
    run, named = Run(folder), {name for name, value in changes.items() if value is not None}
    settings = change(choose(presets, preset).restore(run.settings), **changes)
    # A preset may have improved since the run began. But if another fits the run better, this is not its preset.
    unnamed = {item for item in asdict(settings).items() if item[0] not in {*named, *settings.FREE}}
    misfit = {name: len(unnamed - asdict(one).items()) for name, one in presets.items()}
    if preset and misfit[preset] > misfit[nearest := min(misfit, key=misfit.__getitem__)]:
        raise UserError(
            f"{folder} holds another run, whose preset is {nearest} and not {preset}. "
            "Name no preset to resume it, or train into a new folder."
        )
    refuse_changes(run, settings, run.inputs)
    return settings


class Checkpoints:
    """A trainer's run folder. Every process reads it, and the leading one writes it."""

    def __init__(self, trainer: "Trainer", out: str | Path) -> None:
        self.trainer, self.recipe, self.settings = trainer, trainer.recipe, trainer.settings
        self.folder = user_path(out)
        self.step = saved_step(self.folder, self.recipe.method)  # whole steps so far
        self.rows: list[dict[str, float]] = []  # of the log, since the last save
        self.unread: list[dict[str, float]] = []  # its last rows, whose values are still on the device
        self.every = 1 if trainer.device.type == "cpu" else 25  # steps from one reading to the next
        if self.step:
            refuse_changes(run := Run(self.folder), self.settings, self.recipe.inputs)
            run.load(self.recipe.network)
            trainer.restore(*run.state())
            if self.step == self.settings.steps:
                self.tell(f"{self.folder} has already had its {self.step} steps. Ask for more, or use a new folder.")
        elif self.settings.init:
            self.recipe.start_from(Run.open(self.settings.init, self.recipe.method))
        self.norm, self.weighed_at, self.saved_at = trainer.weight_norm(), self.step, time.monotonic()
        self.loss = math.nan  # the latest that has been read

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the folder for the block. An interrupt waits until the step in hand is whole and saved."""
        self.loss, self.seconds = self.trainer.trial(self.step), self.trainer.seconds
        self.check(self.loss, self.step)  # mistakes show here, before anything is written
        self.trainer.any_process()  # wait until all have read the checkpoint
        with locked(self.folder) if self.trainer.leads else nullcontext(), held_signals() as self.signals:
            if self.trainer.leads:
                self.begin()
            try:
                yield
                self.flush()
                self.trainer.any_process()  # wait until the last checkpoint is written
            except KeyboardInterrupt:  # a second Ctrl-C, or `on_step` raised it
                self.signals[signal.SIGINT] = 0
                self.flush()
        if self.signals:
            self.tell(f"Stopped, with step {Run(self.folder).step} saved in {self.folder}. Run it again to resume.")
            obey(min(self.signals))

    def begin(self) -> None:
        if saved_step(self.folder, self.recipe.method) != self.step:
            raise UserError(f"Another training has just written to {self.folder}. Run this one again.")
        hardware = devices.hardware(self.trainer.device)
        self.run = Run.create(self.folder, self.recipe.method, self.settings, self.recipe.inputs, hardware)
        self.run.trim_log()
        if self.step:
            self.tell(f"Resuming {self.folder} from step {self.step} of {self.settings.steps}.")
        else:
            self.save()

    def record(self) -> dict[str, float]:
        """Log the step just launched, and save if it is time. Gives the log's row, which `read` fills in."""
        self.step += 1
        row: dict[str, float] = {"step": self.step}
        self.unread.append(row)
        if self.step % self.every == 0:
            self.read()
        if self.step == self.settings.steps or time.monotonic() - self.saved_at >= self.settings.save_seconds:
            self.flush()
        return row

    def read(self) -> None:
        """Fill in the waiting rows, which share their time evenly, and check them."""
        (unread, self.unread), values = (self.unread, []), self.trainer.read()
        before, self.seconds = self.seconds, self.trainer.seconds
        for n, (row, losses) in enumerate(zip(unread, values, strict=False), 1):
            row |= {"seconds": round(before + (self.seconds - before) * n / len(unread), 3), **losses}
            if self.trainer.leads:
                self.rows.append(row)
                self.loss, step = losses["loss"], int(row["step"])
                self.check(self.loss, step, weigh=step == self.step >= self.weighed_at + 10)

    def interrupted(self) -> bool:
        """Whether any process has been told to stop. All then stop after the same step."""
        if self.trainer.world > 1 and self.step % self.every:  # to ask the others is to wait for the device
            return False
        stop = self.trainer.any_process(bool(self.signals))
        if stop and not self.signals:
            self.signals[signal.SIGTERM] = 0
        return stop

    def flush(self) -> None:
        """Save the steps since the last checkpoint, unless the next is half done."""
        self.read()
        if self.rows and self.recipe.step < self.step:
            self.check(self.trainer.trial(self.step), self.step, weigh=True)  # never save bad weights over good ones
            self.save()

    def save(self) -> None:
        self.run.save(self.step, self.recipe.network.state_dict(), *self.trainer.state(), self.rows)
        self.rows, self.saved_at = [], time.monotonic()

    def check(self, loss: float, step: int, weigh: bool = False) -> None:
        """Stop a training that has blown up. A finite loss is not enough: behind a sigmoid it stays small."""
        norm = self.trainer.weight_norm() if weigh else self.norm
        if math.isfinite(loss) and norm < 3 * self.norm + 1:
            if weigh and step >= self.weighed_at + 10:
                self.norm, self.weighed_at = norm, step
            return
        sign = f"the weights' norm went from {self.norm:.3g} to {norm:.3g}, and " if weigh else ""
        advice = f"Try a lower learning rate than rate={self.settings.rate:g}, or precision=fp32"
        if self.step and (good := Run(self.folder).step):
            advice += f", in a new folder with init={self.folder}, which has the last good weights, of step {good}"
        raise Diverged(f"Training diverged at step {step}: {sign}the loss is {loss:.3g}. {advice}.")

    def tell(self, message: str) -> None:
        if self.trainer.leads:
            with suppress(OSError):  # the terminal has been closed
                say(message)


@contextmanager
def held_signals() -> Iterator[dict[int, float]]:
    """Note when Ctrl-C, a kernel's interrupt, SIGTERM or SIGHUP arrives, and go on. A later Ctrl-C gets through."""
    arrived: dict[int, float] = {}

    def hold(number: int, _: object) -> None:
        if time.monotonic() - arrived.setdefault(number, time.monotonic()) > 2 and number == signal.SIGINT:
            raise KeyboardInterrupt

    with ExitStack() as stack:
        for number in STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):  # under nohup, say
                stack.callback(signal.signal, number, signal.signal(number, hold))
        yield arrived


def obey(number: int) -> None:
    """End the program, or the notebook's cell, as the signal would have."""
    if number == signal.SIGINT:
        interrupt = KeyboardInterrupt()
        interrupt._render_traceback_ = list  # type: ignore[attr-defined]  # IPython then prints no traceback
        raise interrupt
    signal.raise_signal(number)
    raise SystemExit(128 + number)
