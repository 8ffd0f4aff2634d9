"""Make fakes to learn from and to test on. A fake and its original differ in nothing but the alteration."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minifs.avatars import Scene, render, talking_clip
from minifs.data import augment
from minifs.data.faceset import FaceSet
from minifs.experts import Experts
from minifs.faces.blend import blend_layers
from minifs.geometry import Faces, compose, face_mask, invert, to_tensor, to_uint8, warp
from minifs.methods import load_swapper
from minifs.swap import Swapper, swap_frames

SIZE, MARGIN = 128, 1.125  # of the detector's crop, and of the pictures that are altered
# The shipped LIAE draws a test person, so no detector learns from it: it is always a method left out.
ONE_SHOT = ["ghost", "restored", "amazingft", "warp"]


def swapper_for(name: str, experts: Experts) -> Swapper:
    return load_swapper("ghost", experts, "restorer") if name == "restored" else load_swapper(name, experts)


def pictures(scenes: Sequence[Scene]) -> Faces:
    return render(scenes, round(SIZE * MARGIN), MARGIN)[0]


def aligned(faces: Faces, size: int = SIZE) -> Faces:
    """Without the margin. The frames are cut as a file's would be."""
    return Faces.cut(list(to_uint8(faces.images)), faces.images.shape[-1] * faces.landmarks, size)


def swapped(faces: Faces, swapper: Swapper, source: Faces, experts: Experts) -> Faces:
    """Each picture goes through the pipeline of `minifs swap`, without the caption."""
    code = swapper.encode(aligned(source, swapper.size) if swapper.one_shot else None)
    landmarks = faces.images.shape[-1] * faces.landmarks
    tracked = [(frame, {0: points}) for frame, points in zip(to_uint8(faces.images), landmarks, strict=True)]
    return replace(faces, images=to_tensor(np.stack(list(swap_frames(swapper, tracked, [code], experts)))))


def reenacted(faces: Faces, scenes: Sequence[Scene], emotion: str, fps: float) -> Faces:
    """As Face2Face does: the same person and pose, with another take's speech and emotion blended in."""
    driver = talking_clip(scenes[0].person, len(scenes) / fps, fps, seed=1)
    driven = pictures([replace(s, emotion=emotion, actions=d.actions) for s, d in zip(scenes, driver, strict=True)])
    size = faces.images.shape[-1]
    images = warp(driven.images, compose(invert(driven.matrices), faces.matrices), size)
    return replace(faces, images=faces.images.lerp(*blend_layers(images, face_mask(faces.landmarks, size), faces)))


def blurred(faces: Faces, side: int = 64) -> Faces:
    """A control: every picture is as soft as a swap of `side` pixels, and nothing is swapped."""
    small = F.adaptive_avg_pool2d(faces.images, round(side * MARGIN))
    return replace(faces, images=F.interpolate(small, faces.images.shape[-1], mode="bicubic").clamp(0, 1))


def compressed(faces: Faces, quality: int) -> Faces:
    """A control: through JPEG and back."""
    frames = [augment.recompressed(frame, quality) for frame in to_uint8(faces.images)]
    return replace(faces, images=to_tensor(np.stack(frames)))


def as_filmed(images: Tensor, rng: np.random.Generator, chance: float) -> Tensor:
    """Some of the pictures get a poor camera's light, blur, noise and compression."""
    frames = [
        augment.degrade(rng, augment.relight(rng, frame, 0.7), 0.45) if rng.uniform() < chance else frame
        for frame in to_uint8(images)
    ]
    return to_tensor(np.stack(frames))


def as_streamed(images: Tensor, rng: np.random.Generator, chance: float) -> Tensor:
    """Some become small, hazy faces in heavily compressed video, whose codecs smooth skin much as a swap does."""

    def squeeze(frame: np.ndarray) -> np.ndarray:
        side, contrast = int(rng.integers(48, 112)), rng.uniform(0.35, 1)
        small = cv2.resize(frame, (side, side), interpolation=cv2.INTER_AREA)
        hazy = cv2.convertScaleAbs(small, alpha=contrast, beta=(1 - contrast) * rng.uniform(40, 140))
        # WebP is a video codec's key frame. Red and blue are exchanged for it, as in `augment.degrade`.
        streamed = augment.recompressed(hazy[..., ::-1], rng.integers(20, 95), ".webp")[..., ::-1]
        return cv2.resize(streamed, frame.shape[1::-1])

    return to_tensor(np.stack([squeeze(frame) if rng.uniform() < chance else frame for frame in to_uint8(images)]))


def write_examples(folder: Path, originals: Iterable[Faces], experts: Experts) -> FaceSet:
    """A face set of real pictures and their swaps. The label `method` is 0 for real, else 1 + its place in `ONE_SHOT`.

    `originals` come in small batches, with the margin. Each batch is swapped with a face from the one before.
    """
    swappers, rng = [swapper_for(name, experts) for name in ONE_SHOT], np.random.default_rng(0)

    def batches() -> Iterator[tuple[Faces, Mapping[str, Tensor]]]:
        source = None
        for clean in originals:
            faces = replace(clean, images=as_filmed(clean.images, rng, 0.5))
            versions = [faces, *(swapped(faces, one, source or clean[-1:], experts) for one in swappers)]
            order = torch.arange(len(versions) * len(faces)).view(len(versions), -1).T.flatten()
            yield Faces.cat(versions)[order], {"method": order // len(faces)}  # each picture, then its swaps
            source = clean[:1]

    return FaceSet.write(folder, batches(), methods=ONE_SHOT)
