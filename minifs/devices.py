"""Where networks run, and in what precision and memory layout."""

import platform
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from minifs import UserError

Network = TypeVar("Network", bound=nn.Module)


def best_device(name: str = "auto") -> torch.device:
    """CUDA, else Apple's MPS, else the CPU. A device that is asked for by name must be there."""
    found = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        name = next(kind for kind in found if found[kind])
    if not found.get(name):
        raise UserError(f"PyTorch finds no {name} device on this machine. Set device=auto.")
    return torch.device(name)


@cache
def fast_dtype(device: torch.device) -> torch.dtype:
    """A 16-bit type only where the hardware computes in it. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


def place(network: Network, device: torch.device) -> Network:
    """Move a network to the device. Convolutions are fastest with channels last in memory, except on MPS."""
    layout = torch.contiguous_format if device.type == "mps" else torch.channels_last
    return network.to(device, memory_format=layout)  # type: ignore[call-overload]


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
