"""A face set: aligned faces on disk, the same for avatars and for real footage.

The folder holds `faceset.json` and one flat binary file for each array. They are mapped, not loaded, so a
set of any size trains in the same memory. Pictures keep a margin around the aligned crop for augmentation.
"""

import json
import zlib
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minifs import UserError, devices
from minifs.files import user_path, whole, write_file
from minifs.geometry import Faces, align, compose, crop_side, invert, to_tensor, to_uint8, transform, warp

FORMAT = 1


class FaceSet:
    def __init__(self, folder: str | Path) -> None:
        self.folder = user_path(folder)
        self._held: dict[torch.device, Faces | None] = {}
        try:
            header = json.loads((self.folder / "faceset.json").read_text(encoding="utf-8"))
            if header["format"] > FORMAT:
                raise UserError(f"{folder} is a face set from a newer minifs. Upgrade minifs to read it.")
            self.info: dict[str, Any] = header["info"]
            self.arrays = _map_arrays(self.folder, header)
            if header.get("checksums") not in (None, _checksums(self.arrays)):
                raise ValueError("its contents are damaged")
        except (OSError, ValueError, KeyError) as error:
            raise UserError(f"{folder} is not a whole face set ({error}). Delete it and make it again.") from error

    def __len__(self) -> int:
        return len(self.arrays["person"])

    @property
    def person(self) -> Tensor:
        return torch.tensor(self.arrays["person"])

    def annotate(self, **info: Any) -> None:
        """Change entries of `info`, here and on disk."""
        self.info, path = self.info | info, self.folder / "faceset.json"
        write_file(path, json.dumps(json.loads(path.read_bytes()) | {"info": self.info}, indent=1).encode())

    def rows(self, index: Tensor, device: torch.device | None = None) -> Faces:
        """The pictures as bytes (N, S, S, 3). They come from the device if the whole set fits there, else the host."""
        if device and device not in self._held:
            fits = devices.has_room(device, self.arrays["images"].nbytes)
            parts = (self.rows(part).to(device) for part in torch.arange(len(self)).split(1024))
            self._held[device] = Faces.cat(list(parts)) if fits else None
        if device and (held := self._held[device]):
            return held[devices.upload(index, device)]
        names = "images", "landmarks", "matrices", "person"
        return Faces(*(torch.tensor(self.arrays[name][index.numpy()]) for name in names))

    def stored(self, index: Tensor) -> Faces:
        """The pictures as they are kept, margin and all."""
        rows = self.rows(index)
        return replace(rows, images=to_tensor(rows.images))

    def faces(self, index: Tensor, size: int, jitter: Tensor | None = None) -> Faces:
        """Aligned crops of `size` pixels. `jitter`, matrices from `geometry.zoom`, moves each crop."""
        return self.crop(self.rows(index), size, jitter)

    def crop(self, rows: Faces, size: int, jitter: Tensor | None = None) -> Faces:
        """The same from this set's `rows`, on their device."""
        matrices = align(rows.landmarks) if jitter is None else compose(align(rows.landmarks), jitter)
        images, landmarks = to_tensor(rows.images), transform(rows.landmarks, invert(matrices))
        if (spare := self._crop_share * images.shape[-1] / size) > 1.5:  # read coarsely, a finer set would alias
            images = F.interpolate(images, round(images.shape[-1] / spare), mode="bilinear", antialias=True)
        return Faces(warp(images, matrices, size), landmarks, compose(rows.matrices, matrices), rows.person)

    @cached_property
    def _crop_share(self) -> float:
        """The side of an aligned crop, as a share of the stored picture's."""
        return float(crop_side(align(torch.tensor(self.arrays["landmarks"][:64]))).mean())

    def truth(self, index: Tensor) -> dict[str, Tensor]:
        """The labels that footage lacks, such as gaze and part masks. Swap recipes never ask for them."""
        labels = {name: array for name, array in self.arrays.items() if name.startswith("truth.")}
        return {name.removeprefix("truth."): torch.tensor(array[index.numpy()]) for name, array in labels.items()}

    @classmethod
    def write(
        cls,
        folder: str | Path,
        batches: Iterable[tuple[Faces, Mapping[str, Tensor]]],
        private: bool = False,
        **info: Any,
    ) -> Self:
        """Stream (faces, truth) batches to a new folder, which appears only when it is whole.

        A `private` set can be read by its owner alone.
        """
        folder = user_path(folder)
        with whole(folder, folder=True, private=private) as draft:
            header = {"format": FORMAT, **_write_arrays(draft, batches), "info": info}
            header["checksums"] = _checksums(_map_arrays(draft, header))
            (draft / "faceset.json").write_text(json.dumps(header, indent=1), encoding="utf-8")
            for file in list(draft.iterdir()):
                if (folder / "faceset.json").exists():  # another process has made the same set meanwhile
                    file.unlink()
                elif private:
                    file.chmod(0o600)
            if private:
                draft.chmod(0o700)
        return cls(folder)

    @classmethod
    def join(cls, folder: str | Path, parts: Iterable[Path], **info: Any) -> Self:
        """The sets in `parts`, one after another, as a new set."""
        pieces = ((part, index) for part in map(cls, parts) for index in torch.arange(len(part)).split(64))
        return cls.write(folder, ((part.stored(index), part.truth(index)) for part, index in pieces), **info)


def _map_arrays(folder: Path, header: Mapping[str, Any]) -> dict[str, np.ndarray]:
    return {
        name: np.memmap(folder / f"{name}.bin", dtype, "r", shape=(header["count"], *shape))
        for name, (dtype, shape) in header["arrays"].items()
    }


def _checksums(arrays: Mapping[str, np.ndarray]) -> dict[str, int]:
    """Of rows spread over each array, about 16 MB of them, so that a set of any size opens at once."""
    return {name: zlib.crc32(array[::-1][:: array.nbytes // 2**24 + 1].tobytes()) for name, array in arrays.items()}


def _write_arrays(folder: Path, batches: Iterable[tuple[Faces, Mapping[str, Tensor]]]) -> dict[str, Any]:
    count, layout, files = 0, {}, {}
    with ExitStack() as stack:
        for faces, truth in batches:
            tensors = vars(faces) | {f"truth.{name}": value for name, value in truth.items()}
            for name, tensor in tensors.items():
                array = to_uint8(tensor) if name == "images" else tensor.cpu().numpy()
                if name not in files:
                    files[name] = stack.enter_context((folder / f"{name}.bin").open("wb"))
                    layout[name] = (array.dtype.str, array.shape[1:])
                files[name].write(array.tobytes())
            count += len(faces)
    if count == 0:
        raise UserError("A face set needs at least one face.")
    return {"count": count, "arrays": layout}
