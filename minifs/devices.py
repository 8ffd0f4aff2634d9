"""Where networks run, and in what precision and memory layout."""

import ctypes
import os
import platform
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from minifs import UserError
from minifs.files import say
from minifs.settings import check_name

KINDS = ("cuda", "mps", "cpu")
Network = TypeVar("Network", bound=nn.Module)


def best_device(name: str = "auto") -> torch.device:
    """The named device, else that of $MINIFS_DEVICE, else the first of CUDA, Apple's MPS and the CPU that works."""
    if name == "auto":
        name = os.environ.get("MINIFS_DEVICE") or "auto"
    check_name("device", name, ["auto", *KINDS])
    if name == "auto":
        return _automatic()
    if not _is_there(name):
        raise UserError(f"PyTorch finds no {name} device on this machine. Set the device to auto.")
    if fault := _fault(name):
        raise UserError(f"Cannot use {name}: {fault}.")
    return torch.device(name)


@cache
def _automatic() -> torch.device:
    """Chosen once. Where there is a GPU, it says whether it took it."""
    for kind in filter(_is_there, KINDS[:-1]):
        fault = _fault(kind)
        say(f"Not using {kind}: {fault}." if fault else f"Using {kind}: {hardware(torch.device(kind))}.")
        if not fault:
            return torch.device(kind)
    return torch.device("cpu")


def _is_there(kind: str) -> bool:
    return kind == "cpu" or (torch.cuda.is_available() if kind == "cuda" else torch.backends.mps.is_available())


def _fault(kind: str) -> str:
    """Why a device that is there cannot do the work, if it cannot."""
    if kind == "mps" and torch.__version__ < "2.14":
        return f"torch {torch.__version__} lacks operations that minifs needs there, which 2.14 has"
    if kind == "cuda" and not torch.version.hip:
        major, minor = torch.cuda.get_device_capability()
        # A binary (sm_) serves later cards of its own major version, and PTX (compute_) all later cards.
        for form, its_major, its_minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list())):
            if (int(its_major), int(its_minor)) <= (major, minor) and (form == "compute" or int(its_major) == major):
                return ""
        return f"this build of torch has no kernels for compute capability {major}.{minor} (see pytorch.org)"
    return ""


@cache
def fast_dtype(device: torch.device) -> torch.dtype:
    """A 16-bit type only where the hardware computes in it. Emulated bf16 is slower than fp32."""
    if device.type == "cuda" and torch.version.hip:  # AMD's cards have bf16 from the MI200 and RDNA 3 on
        native = re.match(r"gfx(90a|9[45]|1[1-9]\w\w)", torch.cuda.get_device_properties(device).gcnArchName)
        return torch.bfloat16 if native else torch.float32
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        if major == 7 and not re.search(r"GTX 16|MX\d|\bT\d{3}", torch.cuda.get_device_name(device)):
            return torch.float16  # those named have no tensor cores, and their fp16 can give NaN
        return torch.bfloat16 if major >= 8 else torch.float32
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


def place(network: Network, device: torch.device) -> Network:
    """Move a network to the device. Convolutions are fastest with channels last in memory, except on MPS."""
    layout = torch.contiguous_format if device.type == "mps" else torch.channels_last
    return network.to(device, memory_format=layout)  # type: ignore[call-overload]


def upload(rows: Any, device: torch.device) -> Any:
    """Move a tensor, or Faces, to the device. From pinned memory, the host need not wait for a GPU's earlier work."""
    if not isinstance(rows, Tensor):
        return type(rows)(*(upload(field, device) for field in vars(rows).values()))
    if device.type == "cuda" and rows.is_cpu:
        return rows.contiguous().pin_memory().to(device, non_blocking=True)
    return rows.to(device)


def has_room(device: torch.device, size: int) -> bool:
    """Whether so many bytes of data may stay on the device: at most a quarter of a CUDA card's free memory."""
    return device.type == "cuda" and size < torch.cuda.mem_get_info(device)[0] / 4


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Make glibc keep freed memory. It hands each large tensor back, and the next step faults its pages in again."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc, (trim_threshold, mmap_threshold, mmap_max) = ctypes.CDLL(None), (-1, -3, -4)  # from malloc.h
    libc.mallopt(mmap_max, 0), libc.mallopt(trim_threshold, -1)
    try:
        yield
    finally:  # the values at which glibc's own tuning ends
        libc.mallopt(mmap_max, 65536), libc.mallopt(mmap_threshold, 2**25), libc.mallopt(trim_threshold, 2**26)
        libc.malloc_trim(0)


def round_weights(network: Network, device: torch.device) -> Network:
    """Ready a trained network for `mixed`, which would otherwise round its weights again at every call."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            layer.to(fast_dtype(device))
    return place(network, device).eval()


def mixed(network: Callable[..., Any], *inputs: Any, device: torch.device, dtype: torch.dtype | None = None) -> Any:
    """Call a network in mixed precision, and give its outputs in fp32, as losses and geometry need them."""
    dtype = dtype or fast_dtype(device)
    if dtype == torch.float32:
        return network(*inputs)
    with torch.autocast(device.type, dtype):
        return _to_float(network(*inputs))


def _to_float(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.float() if value.is_floating_point() else value
    if isinstance(value, dict):
        return {name: _to_float(item) for name, item in value.items()}
    return type(value)(map(_to_float, value)) if type(value) in (tuple, list) else value


def hardware(device: torch.device) -> str:
    """The device in words, for the record of a result."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.partition(":")[2].strip() for line in lines if "model name" in line), platform.machine())
    return f"{name}, MPS" if device.type == "mps" else f"{name}, threads: {torch.get_num_threads()}"
