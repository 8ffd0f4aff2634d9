"""Find, without a GPU, what would make one wait for the host or refuse a tensor. Torch's meta device stands in."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from minifs import devices

META = torch.device("meta")
READS = {"item", "tolist", "numpy", "__bool__", "__float__", "__int__", "__index__", "equal", "allclose"}
SIZED_BY_VALUES = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}
CHECKED_ON_HOST = {"inverse", "linalg_inv", "linalg_solve", "linalg_cholesky", "linalg_svd", "linalg_eigh"}
FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}


@contextmanager
def on_meta() -> Iterator[torch.device]:
    """Make meta the best device. Autocast refuses it, and so is handed the CPU."""
    enter = torch.autocast.__init__

    def autocast(self, device_type, *args, **kwargs):
        enter(self, "cpu" if device_type == "meta" else device_type, *args, **kwargs)

    with (
        patch.dict(os.environ, MINIFS_DEVICE="auto"),
        patch.object(devices, "_automatic", lambda: META),
        patch.object(torch.autocast, "__init__", autocast),
    ):
        yield META


class NoHost(TorchFunctionMode):
    def __init__(self, transfers: list[str] | None) -> None:
        super().__init__()
        self.transfers = transfers

    def transfer(self, way: str, tensor: Tensor) -> None:
        assert self.transfers is not None, f"{way} of a tensor of shape {tuple(tensor.shape)}"
        self.transfers.append(way)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        there = any(tensor.is_meta for tensor in tensors)
        if name in ("to", "cpu", "type_as"):
            try:
                result = func(*args, **kwargs)
            except NotImplementedError:  # a meta tensor has no values to copy
                result = func(torch.zeros_like(args[0], device="cpu"), *args[1:], **kwargs)
            if result.device != args[0].device:
                self.transfer("upload" if result.is_meta else "download", result)
            return result
        if there and name != "_has_compatible_shallow_copy_type":  # `Module.to` asks that
            assert name not in READS | SIZED_BY_VALUES | CHECKED_ON_HOST, f"{name} waits for the device"
            assert all(tensor.is_meta or not tensor.ndim for tensor in tensors), f"{name} mixes devices"
            assert name != "copy_" or all(tensor.is_meta for tensor in tensors), "copy_ is a transfer"
        if there and name in ("__getitem__", "__setitem__"):
            for index in args[1] if isinstance(args[1], tuple) else args[1:2]:
                if isinstance(index, Tensor):
                    assert index.dtype != torch.bool, "a mask as an index waits for the device"
                    assert index.ndim or index.is_cpu, "a single index is read back from the device"
                else:
                    assert not hasattr(index, "__len__"), "a list as an index is uploaded"
        result = func(*args, **kwargs)
        if name in FROM_DATA and result.is_meta and not getattr(args[name == "new_tensor"], "is_meta", False):
            self.transfer("upload", result)
        return result


@contextmanager
def no_host(transfers: list[str] | None = None) -> Iterator[None]:
    """Fail on any transfer, wait or mixed-device operation. Upload constants first, in a call under `on_meta` alone.

    Given a list, it allows transfers and notes each "upload" and "download" there. What is downloaded is zeros.
    """
    with on_meta(), NoHost(transfers):
        yield
