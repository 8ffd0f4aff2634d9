"""A batched triangle rasteriser in plain torch: which triangle covers which pixel, and where."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Fragments(NamedTuple):
    """One row for each pixel that each triangle covers."""

    pixel: Tensor  # (F,) into the flattened (N, S, S) pictures
    corners: Tensor  # (F, 3) into the flattened (N, V) vertices
    weights: Tensor  # (F, 3) barycentric
    depth: Tensor  # (F,) larger is nearer

    def take(self, index: Tensor) -> "Fragments":
        return Fragments(*(field.index_select(0, index) for field in self))

    def interpolate(self, values: Tensor) -> Tensor:
        """Blend values at the vertices (N, C, V) into values at the fragments (C, F)."""
        table = values.mT.reshape(-1, values.shape[1])
        return F.embedding_bag(self.corners, table, per_sample_weights=self.weights, mode="sum").T


def _expand(first: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Unroll runs of whole numbers. Gives each element's run, and its value."""
    run = torch.repeat_interleave(counts)
    return run, torch.arange(len(run)) + (first - (counts.cumsum(0) - counts)).index_select(0, run)


def rasterise(vertices: Tensor, triangles: Tensor, size: int, two_sided: bool = False) -> Fragments:
    """Scan triangles (T, 3) over vertices (N, 3, V): x and y from 0 to 1 across the picture, and depth.

    Each triangle unrolls into its rows, and each row into the pixels between its two edges.
    """
    n, _, count = vertices.shape
    flat = vertices.transpose(0, 1).reshape(3, -1)
    corners = (triangles.T[:, None] + count * torch.arange(n)[:, None]).flatten(1)  # (3, N T)
    x, y = ((axis * size - 0.5).take(corners) for axis in flat[:2])  # pixel centres fall on whole numbers
    area = (x[1] - x[0]) * (y[2] - y[0]) - (x[2] - x[0]) * (y[1] - y[0])
    top, bottom = y.amin(0).ceil().clamp(min=0), y.amax(0).floor().clamp(max=size - 1)
    facing = (area.abs() if two_sided else -area) > 1e-4
    wide = x.amin(0).ceil().clamp(min=0) <= x.amax(0).floor().clamp(max=size - 1)
    seen = (facing & wide & (top <= bottom)).nonzero()[:, 0]
    x, y, corners = (values.gather(1, seen.expand(3, -1)) for values in (x, y, corners))
    area, top, bottom = area[seen], top[seen], bottom[seen]

    # Corner i's weight is linear over the picture, and zero along the edge from corner i+1 to corner i+2.
    x1, y1 = x.roll(-1, 0), y.roll(-1, 0)
    per_x, per_y = (y1 - y.roll(-2, 0)) / area, (x.roll(-2, 0) - x1) / area
    triangle, row = _expand(top.long(), (bottom - top).long() + 1)
    per_x, per_y, x1, y1 = (values.gather(1, triangle.expand(3, -1)) for values in (per_x, per_y, x1, y1))
    at_zero = per_y * (row - y1) - per_x * x1
    edge = -at_zero / per_x  # where each weight crosses zero in this row
    left = (edge.where(per_x > 0, 0).amax(0) - 1e-3).ceil().clamp(0, size).long()
    right = (edge.where(per_x < 0, size).amin(0) + 1e-3).floor().clamp(-1, size - 1).long()

    span, column = _expand(left, (right - left + 1).clamp(min=0))
    per_x, at_zero = (values.T.contiguous().index_select(0, span) for values in (per_x, at_zero))
    weights = at_zero.addcmul_(per_x, column[:, None].float())
    corners = corners.T.contiguous().index_select(0, triangle)
    start = (corners[:, 0] // count * size + row) * size
    corners = corners.index_select(0, span)
    depth = (flat[2].take(corners) * weights) @ torch.ones(3)
    return Fragments(start.index_select(0, span) + column, corners, weights, depth)


def depth_buffer(fragments: Fragments, pixels: int) -> tuple[Tensor, Fragments]:
    """The nearest depth at each pixel, and the fragments that lie at it."""
    depth = torch.full((pixels,), -1e4).scatter_reduce_(0, fragments.pixel, fragments.depth, "amax")
    return depth, fragments.take((fragments.depth == depth.take(fragments.pixel)).nonzero()[:, 0])


def vertex_normals(vertices: Tensor, quads: Tensor) -> Tensor:
    """Smooth unit normals (N, 3, V): at each vertex, the sum over its quads of their diagonals' cross product."""
    rows = vertices.permute(2, 1, 0).contiguous()  # (V, 3, N): a vertex is one block of memory
    a, b, c, d = (rows.index_select(0, corner) for corner in quads.T)
    crossed, sums = torch.linalg.cross(c - a, d - b, dim=1), torch.zeros_like(rows)
    for corner in quads.T:
        sums.index_add_(0, corner, crossed)
    return unit(sums.permute(2, 1, 0).contiguous())


def unit(vectors: Tensor, dim: int = 1) -> Tensor:
    return vectors * (vectors.square().sum(dim, keepdim=True) + 1e-12).rsqrt()


def split_quads(quads: Tensor) -> Tensor:
    return torch.cat([quads[:, [0, 1, 2]], quads[:, [0, 2, 3]]])


def grid_quads(rows: int, columns: int) -> Tensor:
    """The quads of a sheet of rows × columns vertices."""
    index = torch.arange(rows * columns).view(rows, columns)
    return torch.stack([index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]], -1).view(-1, 4)


def ramp(values: Tensor, start: Tensor | float, end: Tensor | float) -> Tensor:
    """Rise smoothly from 0 at `start` to 1 at `end`, which may lie on either side of it."""
    t = ((values - start) / (end - start)).clamp(0, 1)
    return t * t * (3 - 2 * t)
