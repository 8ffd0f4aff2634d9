"""The classical swap, which learns nothing: warp the source's picture until its landmarks lie on the target's."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from minifs.devices import best_device
from minifs.geometry import INNER_LIPS, Faces, face_mask, pixel_centres, sample, soft_hull
from minifs.methods import one_source


def thin_plate(start: Tensor, end: Tensor, points: Tensor, stiffness: float = 1e-3) -> Tensor:
    """Where points (P, 2) go under the thin-plate splines that carry `start` (N, K, 2) to `end`: (N, P, 2)."""

    def basis(places: Tensor) -> Tensor:
        r = torch.cdist(places, start)
        return torch.cat([torch.xlogy(r * r, r), F.pad(places, (0, 1), value=1)], -1)

    count, rows = start.shape[1], basis(start)
    system = torch.cat([rows, F.pad(rows[..., count:].mT, (0, 3))], 1)
    system.diagonal(dim1=1, dim2=2)[:, :count] += stiffness
    return basis(points.expand(len(start), -1, -1)) @ torch.linalg.solve_ex(system, F.pad(end, (0, 0, 0, 3))).result


@dataclass
class WarpSwapper:
    size: int = 128
    one_shot: bool = True
    any_device = True

    def encode(self, source: Faces | None) -> Faces:
        return one_source(source).to(best_device())

    def __call__(self, target: Faces, code: Faces) -> tuple[Tensor, Tensor]:
        """A closed mouth cannot be stretched into an open one, so the inside of the target's is kept."""
        n, outer, source = len(target), slice(INNER_LIPS.start), code.to(target.images.device)
        pixels = pixel_centres(self.size, self.size, target.images.device).flatten(0, 1)
        places = thin_plate(target.landmarks[:, outer], source.landmarks[:, outer].expand(n, -1, -1), pixels)
        images = sample(source.images.expand(n, -1, -1, -1), places.unflatten(1, (self.size, self.size)))
        mouth = soft_hull(target.landmarks[:, INNER_LIPS], self.size, -0.005, 0.005)
        return images.lerp(target.images, mouth), face_mask(target.landmarks, self.size)
