"""A run folder: what one training leaves, and all that is needed to use it or to go on with it.

    settings.json               the method, its settings, and fingerprints of its inputs
    weights.safetensors         the network, and the step that it has reached
    state-<step>.safetensors    optimisers, and networks that only training needs
    log.csv                     one row a step

A save writes the log and a new state file, then replaces the weights in one rename. The weights name their
step, so whenever the save is cut short, they, their state file and the log's first rows still agree.
Shipped weights are run folders without a state or a log.
"""

import csv
import io
import json
import os
import shutil
import subprocess
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from minifs import ASSETS, UserError, __version__, devices
from minifs.files import naming, patiently, user_path, write_file
from minifs.settings import Settings

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
SETTINGS, WEIGHTS, LOG = "settings.json", "weights.safetensors", "log.csv"


class Run:
    def __init__(self, folder: str | Path) -> None:
        self.folder = user_path(folder)
        with reading(self.folder / SETTINGS) as path:
            self.header: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
            if self.header["format"] > FORMAT:
                raise UserError(f"{folder} is a run from a newer minifs. Upgrade minifs to read it.")
            self.method: str = self.header["method"]
            self.settings: dict[str, Any] = dict(self.header["settings"])
            self.inputs: dict[str, str] = dict(self.header["inputs"])
            self.provenance: dict[str, Any] = dict(self.header["provenance"])

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @classmethod
    def open(cls, name: "str | Path | Run", method: str | None = None) -> Self:
        """Open shipped weights by name, or any run by its path. `./liae` is a path; `liae` is a name."""
        if isinstance(name, Run):
            name = name.folder
        folder = ASSETS / name if isinstance(name, str) and name in shipped_names() else user_path(name)
        if not os.path.isfile(folder / SETTINGS):
            names = ", ".join(shipped_names()) or "none"
            raise UserError(f"{name} is neither a run folder with a {SETTINGS} nor shipped weights ({names}).")
        run = cls(folder)
        if method and run.method != method:
            raise UserError(f"{name} is a run of {run.method}, but this needs a run of {method}.")
        return run

    @classmethod
    def create(cls, folder: Path, method: str, settings: Settings, inputs: Mapping[str, str], hardware: str) -> Self:
        """Write the settings of a run that starts or goes on."""
        provenance = {"minifs": __version__, "commit": commit(), "hardware": hardware}
        header = {"method": method, "settings": asdict(settings), "inputs": dict(inputs), "provenance": provenance}
        write_file(folder / SETTINGS, json.dumps({"format": FORMAT, **header}, indent=1).encode())
        return cls(folder)

    @property
    def step(self) -> int:
        """How many steps the saved weights have had."""
        if not (self.folder / WEIGHTS).exists():
            return 0
        with open_tensors(self.folder / WEIGHTS) as file:
            return int(json.loads(file.metadata()["minifs"])["step"])

    def weights(self) -> dict[str, Tensor]:
        return read_tensors(self.folder / WEIGHTS)[0]

    def load(self, network: nn.Module, without: tuple[str, ...] = ()) -> None:
        """Put the weights into a network of the same shape, except those whose names start as in `without`."""
        weights = {name: weight for name, weight in self.weights().items() if not name.startswith(without)}
        found, needed = ({k: tuple(v.shape) for k, v in side.items()} for side in (weights, network.state_dict()))
        for name in needed | found:
            if found.get(name) != needed.get(name) and not name.startswith(without):
                raise UserError(
                    f"The weights in {self.folder} are for a network of another size: {name} is "
                    f"{found.get(name, 'missing')} there and {needed.get(name, 'missing')} here."
                )
        network.load_state_dict(weights, strict=False)

    def trained(self, network: devices.Network, device: torch.device) -> devices.Network:
        """The network with this run's weights, on the device and ready for inference."""
        self.load(network)
        if not self.step:
            raise UserError(f"{self.folder} has had no training step. Train it first.")
        return devices.place(network, device).eval()

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The training state that belongs to the weights: tensors, and notes."""
        return read_tensors(self.folder / f"state-{self.step}.safetensors")

    def log(self) -> "pd.DataFrame":
        """A row for each step up to the saved one: step, seconds of training so far, losses and metrics."""
        import pandas as pd

        with reading(self.folder / LOG) as path:
            return pd.read_csv(path, nrows=self.step)

    def save(
        self,
        step: int,
        weights: Mapping[str, Tensor],
        state: Mapping[str, Tensor],
        notes: Mapping[str, Any],
        rows: Sequence[Mapping[str, float]],
    ) -> None:
        """Write a checkpoint, with the log's rows since the last one."""
        columns = self.widen_log(name for row in rows for name in row)
        append = partial(open, mode="a", newline="", encoding="utf-8")
        with naming(self.folder / LOG, "write") as path, patiently(path, append) as file:
            table = csv.DictWriter(file, columns, lineterminator="\n")
            table.writerows({name: f"{value:.8g}" for name, value in row.items()} for row in rows)
            file.flush()
            os.fsync(file.fileno())
        state_path = self.folder / f"state-{step}.safetensors"
        write_tensors(state_path, state, **notes)
        write_tensors(self.folder / WEIGHTS, weights, step=step)
        for old in set(self.folder.glob("state-*.safetensors*")) - {state_path}:
            with suppress(PermissionError):  # a reader holds it, on Windows. A later save removes it
                old.unlink()

    def widen_log(self, names: Iterable[str]) -> list[str]:
        """The log's columns, with any new names added at the end, as when a loss joins a training late."""
        with naming(self.folder / LOG, "write") as path:
            with path.open(newline="", encoding="utf-8-sig") as file:
                known = next(csv.reader(file), [])
            if (columns := list(dict.fromkeys([*known, *names]))) != known:
                csv.writer(header := io.StringIO(), lineterminator="\n").writerow(columns)
                write_file(path, header.getvalue().encode() + path.read_bytes().partition(b"\n")[2])
        return columns

    def trim_log(self) -> None:
        """Drop the rows that a broken save wrote past the checkpoint."""
        with naming(self.folder / LOG, "write") as path:
            step = self.step
            lines = path.read_bytes().splitlines(keepends=True) if step else []
            if step and (len(lines) <= step or not lines[step].endswith(b"\n")):
                raise UserError(f"{path} is damaged: it ends before step {step}. Put back a copy of it.")
            write_file(path, b"".join(lines[: step + 1]))

    def export(self, name: str, command: str, into: str | Path = ASSETS) -> "Run":
        """Ship the weights as `into/name`: in half precision, with a record of how they were made."""
        folder = user_path(into) / name
        if any(folder.glob("state-*")):
            raise UserError(f"{folder} holds a training run, which an export would overwrite. Choose another name.")
        weights, notes = read_tensors(self.folder / WEIGHTS)  # in one read, as the run may still be training
        step = notes["step"]
        half = {key: value.half() if value.is_floating_point() else value for key, value in weights.items()}
        if not all(value.isfinite().all() for value in half.values()):
            raise UserError(f"The weights in {self.folder} are too large for half precision.")
        seconds = float(self.log()["seconds"][step - 1]) if step else 0.0
        made = {"command": command, "steps": step, "training_seconds": round(seconds, 1)}
        header = self.header | {"provenance": made | self.provenance}
        write_file(folder / SETTINGS, json.dumps(header, indent=1).encode() + b"\n")
        write_tensors(folder / WEIGHTS, half, step=step)
        return Run(folder)


def shipped_names() -> list[str]:
    return sorted(path.parent.name for path in ASSETS.glob(f"*/{SETTINGS}"))


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    """Turn a file that cannot be read, or makes no sense, into one message that names it."""
    try:
        with naming(path, "read"):
            yield path
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). Put back a copy, or train into a new folder.") from error


def write_tensors(path: Path, tensors: Mapping[str, Tensor], **notes: Any) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_file(path, save(plain, {"minifs": json.dumps({**notes, "checksum": checksum(plain)})}))


@contextmanager
def open_tensors(path: Path) -> Iterator[Any]:
    """`pread` opens the file once. The default opens it twice, and so can see parts of two saves."""
    with reading(path), safe_open(path, "pt", backend="pread") as file:
        yield file


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    with open_tensors(path) as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        notes = json.loads(file.metadata()["minifs"])
        if notes["checksum"] != checksum(tensors):
            raise ValueError("its checksum is wrong")
    return tensors, notes


def checksum(tensors: Mapping[str, Tensor]) -> int:
    value = 0
    for name in sorted(tensors):
        value = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, value)
    return value


def commit() -> str:
    """The commit that this code is at, or nothing if it was not installed from a checkout."""
    root = Path(__file__).parent.parent
    if not ((root / ".git").exists() and shutil.which("git")):
        return ""
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    return subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip()
