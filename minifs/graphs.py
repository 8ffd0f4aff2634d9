"""Replay a training step as one CUDA graph.

A step launches thousands of small kernels, and Python needs longer to launch each than the GPU needs to run it.
A graph records the launches once. It reads and writes the same memory at every replay, and no Python runs then.
"""

import gc
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

Values = tuple[list[str], Tensor]  # names, and their numbers


def tensors(batch: Mapping[str, Any]) -> Iterator[Tensor]:
    for rows in batch.values():
        yield from [rows] if isinstance(rows, Tensor) else vars(rows).values()


class Replay:
    """Each stage's first step runs eagerly, which makes the constants and the optimisers' state. Its second is
    captured. `groups` are the optimisers' parameter groups."""

    def __init__(self, update: Callable[[Any], Values], groups: list[dict[str, Any]]) -> None:
        self.update, self.groups, self.stream = update, groups, torch.cuda.Stream()
        self.stage: Hashable = None
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Mapping[str, Any], stage: Hashable) -> Values:
        if stage != self.stage:
            self.stage, self.graph = stage, None
            return self.warm_up(batch)
        graph = self.graph or self.capture(batch)
        for kept, new in zip(tensors(self.inputs), tensors(batch), strict=True):
            kept.copy_(new)
        graph.replay()
        return self.names, self.numbers.clone()

    def warm_up(self, batch: Mapping[str, Any]) -> Values:
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):  # libraries set up their workspaces for each stream
            values = self.update(batch)
        torch.cuda.synchronize()
        return values

    def capture(self, batch: Mapping[str, Any]) -> torch.cuda.CUDAGraph:
        gc.collect()  # autograd's nodes from an earlier step would tie the capture to another stream
        self.inputs, graph = batch, torch.cuda.CUDAGraph()
        for group in self.groups:  # fused optimisers take the same step either way, but check or warn by this flag
            group["capturable"] = True
        with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
            self.names, self.numbers = self.update(batch)
        for group in self.groups:
            group["capturable"] = False
        self.graph = graph
        return graph
