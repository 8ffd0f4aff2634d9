"""Check the steps around the network against the truth: smoothing, occlusions and the restorer."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

from minifs import metrics
from minifs.avatars import portraits, render, talking_clip
from minifs.avatars.overlays import THINGS
from minifs.evaluation.avatars import Pair, Trial, target_scene
from minifs.experts import Experts
from minifs.faces.track import track
from minifs.geometry import PARTS, TEMPLATE, align, crop_side, face_mask, to_uint8, transform
from minifs.methods.restorer import Restored, degraded
from minifs.swap import Swapper


def check_smoothing(person: int, seconds: float = 4, experts: Experts | None = None) -> pd.DataFrame:
    """Track a noisy talking clip with and without smoothing. It follows the keypoints that align the crop.

    Jitter and error are in per cent of the crop. Lag is in frames: the delay that best explains the error,
    given the true velocity. The true keypoints jitter too, as the mouth speaks.
    """
    faces, _ = portraits(talking_clip(person, seconds), 192)
    noise = torch.randn(faces.images.shape, generator=torch.Generator().manual_seed(person))
    frames, true_crops = to_uint8(faces.images + 0.015 * noise), align(192 * faces.landmarks)  # as from a webcam
    true, width = transform(TEMPLATE, true_crops), crop_side(true_crops).mean()
    velocity, paths, rows = torch.gradient(true, dim=0)[0], {"true": true}, {}
    for name, smooth in (("raw", False), ("smoothed", True)):
        found = torch.stack([seen[0] for _, seen in track(frames, experts or Experts(), smooth)])
        paths[name] = transform(TEMPLATE, align(found))
    for name, path in paths.items():
        error = path - true
        rows[name] = {
            "jitter_percent": 100 * metrics.jitter(path).mean() / width,
            "error_percent": 100 * error.norm(dim=-1).mean() / width,
            "lag_frames": -((error - error.mean(0)) * velocity).sum() / velocity.square().sum(),
        }
    return pd.DataFrame(rows).T.astype(float)


def check_occluders(swapper: Swapper, pairs: Sequence[Pair], tolerance: int = 12) -> float:
    """The share of a held thing's pixels, over the face, that the swap moves by at most `tolerance` of 255."""
    scenes = [replace(target_scene(t, 0), holding=THINGS[n % len(THINGS)]) for n, (_, t) in enumerate(pairs)]
    trial = Trial([source for source, _ in pairs], scenes, swapper.size)
    bare = render([replace(scene, holding=None) for scene in scenes], swapper.size)[1].parts
    held = (trial.truth.parts == PARTS.index("occluder")) & (bare != PARTS.index("occluder"))  # not glasses
    held &= face_mask(trial.target.landmarks, swapper.size)[:, 0] > 0.5
    change = (trial.swap(swapper) - trial.target.images).abs().amax(1)
    return float((change[held] <= tolerance / 255).float().mean())


def check_restorer(restored: Restored, people: Sequence[int]) -> pd.DataFrame:
    """PSNR in each face, of bicubic and of the restorer: under the paper's degradations, and only halved."""
    faces, _ = render([target_scene(person, 0) for person in people], restored.size)
    clean, masks = faces.images, face_mask(faces.landmarks, restored.size)
    halved = F.interpolate(F.avg_pool2d(clean, 2), restored.size, mode="bicubic").clamp(0, 1)
    rows = {}
    for name, inputs in (("degraded", degraded(clean, torch.tensor(people))), ("halved", halved)):
        better = torch.cat([restored.restore(part) for part in inputs.split(16)])
        rows[name] = [np.mean(metrics.psnr_db(x, clean, masks).tolist()) for x in (inputs, better)]
    return pd.DataFrame(rows, index=["bicubic", "restorer"]).T
