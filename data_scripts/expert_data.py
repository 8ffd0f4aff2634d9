"""Build the face sets that the built-in experts learn from.

    python data_scripts/expert_data.py LONDON LABELS OUT teacher judge      # about 15 minutes each, on one core

LONDON is the Face Research Lab London Set, and LABELS what `label_photos.py` made of it. Each side gets its
own people, in four sets under OUT/<side>:

    avatars   a new style in every picture, so that hair and glasses say nothing of who it is
    crowd     more of them, without the margin that only finding faces needs
    skins     London faces wrapped around avatars: real skin, with exact gaze, pose and landmarks
    photos    London itself, model-labelled, with the irises moved to known angles
"""

import sys
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from scipy.interpolate import RBFInterpolator
from scipy.stats import multivariate_normal

from minifs import geometry as g
from minifs.avatars import random_scene, skin
from minifs.avatars.head import head_model
from minifs.avatars.people import person
from minifs.avatars.pose import PUPIL_CM
from minifs.avatars.raster import ramp
from minifs.data import london
from minifs.data.avatars import JUDGE_PEOPLE, TRAIN_PEOPLE, rendered, restyled
from minifs.data.faceset import FaceSet
from minifs.media.images import read_image

PHOTOS, LABELS, OUT = map(Path, sys.argv[1:4])
SIZE, MARGIN = 160, 1.25
AVATARS, EACH, CROWD = 2200, 6, 6400
SHAPES_PER_SKIN, LOOKS_PER_PHOTO = 12, 10


def load(path):
    """A photo, with its landmarks in pixels and MediaPipe's other labels."""
    front = path.with_name("neutral_front.jpg")
    labels, in_front = (np.load(LABELS / p.relative_to(PHOTOS).with_suffix(".npz")) for p in (path, front))
    landmarks = torch.tensor(labels["points"][:, :2])
    # One photo has the set's own pupils. What MediaPipe misses there, it misses in the others too.
    landmarks[g.PUPILS] += london.pupils(front) - torch.tensor(in_front["points"][g.PUPILS, :2])
    return read_image(path), landmarks, labels


def avatar_batches(people, each=EACH, size=SIZE, margin=MARGIN, **options):
    scenes = (restyled(random_scene(who, number, turn=1.25), people) for who in people for number in range(each))
    return rendered(scenes, len(people) * each, size, margin, **options)


@lru_cache(maxsize=1)
def unwrap(folder):
    """A frontal photo laid on the skin chart by a thin-plate spline through the landmarks, and where it holds."""
    image, landmarks, _ = load(folder / "neutral_front.jpg")
    head, used = head_model(), [*range(60), 62]
    chart = head.points(skin.unroll(head.rest)).T
    coarse = F.avg_pool2d(skin.texels(), 2).flatten(1).T
    places = RBFInterpolator(chart[used], landmarks[used], smoothing=0.02)(coarse) / image.shape[1::-1]
    places = F.interpolate(torch.tensor(places).float().T.reshape(1, 2, 160, 160), skin.SIZE, mode="bilinear")
    photo = g.sample(g.to_tensor(image)[None], places.permute(0, 2, 3, 1))[0] ** 2.2
    outline = torch.cat([chart, chart[19:25] + torch.tensor([0, 3.0])])
    return photo, g.soft_hull(skin.to_texture(outline.T).T[None], skin.SIZE, -0.045, 0.015)[0]


def skin_batches(folders, first):
    @lru_cache(maxsize=4)
    def texture(number):
        photo, inside = unwrap(folders[(number - first) // SHAPES_PER_SKIN])
        painted = skin.paint(number)
        tint = photo[:, inside[0] > 0.5].median(1).values / person(number).skin
        return torch.cat([(painted[:3] * tint[:, None, None]).lerp(photo, inside) * 1.15, painted[3:]])

    return avatar_batches(range(first, first + len(folders) * SHAPES_PER_SKIN), texture=texture)


def head_direction(landmarks):
    """Where the nose points, from the camera that best projects the avatars' landmarks onto these."""
    rigid = [*range(0, 5), *range(12, 17), *range(17, 48)]
    seen, rest = landmarks[rigid] * torch.tensor([1, -1]), head_model().points(head_model().rest).T[rigid]
    right, up = torch.linalg.lstsq(rest - rest.mean(0), seen - seen.mean(0)).solution.T
    nose = F.normalize(torch.stack([right, up, torch.linalg.cross(right, up)]))[:, 2]
    return g.gaze_angles(nose) - torch.tensor([6, 0])  # real faces that are held level fit as if tipped up


def part_mask(image, landmarks, labels):
    """Features from the landmarks' outlines. Skin, hair and background from a colour model of each."""
    points = landmarks.numpy()

    def polygon(outline):
        corners = np.round(16 * (outline - 0.5)).astype(np.int32)
        return cv2.fillPoly(np.zeros(image.shape[:2], np.uint8), [corners], 1, shift=4) > 0

    lab = cv2.GaussianBlur(cv2.cvtColor(image, cv2.COLOR_RGB2LAB).astype(np.float32), (0, 0), 1.5)
    rows, unit = np.arange(len(image))[:, None], (points[33, 1] - points[27, 1]) / 5.2  # about a centimetre
    face = polygon(np.r_[points[g.JAW], points[[45, 27, 36]] - [0, unit]])
    crown = (labels["matte"] > 230) & (rows < labels["oval"][:, 1].min() - 2.5 * unit)
    seeds = {"background": labels["matte"] < 20, "skin": polygon(points[[1, 4, 12, 15, 28]]), "hair": crown}
    scores = []
    for seed in seeds.values():
        colours = lab[seed] if seed.sum() > 50 else lab[seeds["background"]]
        scores.append(multivariate_normal(colours.mean(0), np.cov(colours.T) + np.diag([150, 2, 2])).logpdf(lab))
    scores[0] -= 1e3 * polygon(labels["oval"])
    best = np.argmax([cv2.GaussianBlur(score.clip(-40), (0, 0), 2.5) for score in scores], 0)
    parts = np.array([g.PARTS.index(name) for name in seeds], np.uint8)[best]
    # A beard, or a shadow on the neck or on the far cheek, would pass for hair.
    neck = polygon(np.r_[points[[4, 12]], points[[12, 4]] + [0, 20 * unit]])
    outside = cv2.distanceTransform((~polygon(cv2.convexHull(points)[:, 0])).astype(np.uint8), cv2.DIST_L2, 3)
    parts[(neck | (outside < unit) & (rows > points[g.BROWS, 1].max())) & (best == 2)] = london.UNKNOWN
    parts[labels["matte"] < 60] = 0
    parts[face] = g.PARTS.index("skin")
    side = np.array([0.6 * unit, 0])
    nose = np.array([points[27] - side, points[27] + side, *(points[[31, 35]] - [0, 0.8 * unit] + [-side, side])])
    thickness = np.outer([0.15, 0.3, 0.36, 0.38, 0.34], [0, unit])
    outlines = [("nose", cv2.convexHull(np.r_[nose, points[27:36]].astype(np.float32))[:, 0])]
    outlines += [
        ("brows", np.r_[brow - thickness, (brow + thickness)[::-1]]) for brow in (points[17:22], points[26:21:-1])
    ]
    outlines += [("eyes", points[g.LEFT_EYE]), ("eyes", points[g.RIGHT_EYE]), ("lips", points[g.LIPS])]
    if np.linalg.norm(points[62] - points[66]) > 0.15 * unit:
        outlines += [("mouth", points[g.INNER_LIPS])]
    for name, outline in outlines:
        parts[polygon(outline)] = g.PARTS.index(name)
    return parts


def redirect(landmarks, shift, cm):
    """How far the picture moves at given points when the irises move by `shift`, and the lids go with them."""

    def motion(points):
        total = torch.zeros_like(points)
        for eye, pupil in ((g.LEFT_EYE, 68), (g.RIGHT_EYE, 69)):
            left, right = landmarks[eye][[0, 3], 0]
            top, bottom = landmarks[eye][1:3, 1].min(), landmarks[eye][4:, 1].max()
            x, y = points.unbind(-1)
            iris, half = landmarks[pupil, 0] + shift[0], 0.2 * (right - left)
            between = ((x - left) / (iris - half - left).clamp(min=0.12 * cm)).clamp(0, 1)
            between = between * ((right - x) / (right - iris - half).clamp(min=0.12 * cm)).clamp(0, 1)
            rise = shift[1]
            opening = ramp(y, top + rise - 0.35 * cm, top + rise - 0.05 * cm) * ramp(
                y, bottom + 0.3 * cm, bottom + 0.05 * cm
            )
            arch = (1 - ((2 * x - left - right) / (right - left + 0.2 * cm)) ** 4).clamp(min=0)
            lids = ramp(y, top - 1.1 * cm, top + min(rise, 0)) * ramp(y, bottom + 0.7 * cm, bottom - 0.35 * cm)
            total += torch.stack([shift[0] * between * opening, rise * arch * lids], -1)
        return total

    return motion


def photo_batches(folders):
    generator = torch.Generator().manual_seed(0)
    for path in (path for folder in folders for path in sorted(folder.glob("*.jpg"))):
        image, landmarks, labels = load(path)
        face = g.Faces.cut([image], landmarks[None], 2 * SIZE, MARGIN)
        parts = torch.tensor(part_mask(image, landmarks, labels)).float()[None, None]
        head = head_direction(landmarks)
        ahead = head * torch.tensor([0, "front" not in path.stem])  # at the camera, or where the head points
        points, grid = face.landmarks[0], g.pixel_centres(2 * SIZE, 2 * SIZE)
        cm = (points[57, 1] - points[27, 1]) / 8.6
        for look in range(LOOKS_PER_PHOTO):
            reach = torch.tensor([12, 22 if "front" in path.stem else 14]) * (look > 1)
            gaze = ahead + reach * (2 * torch.rand(2, generator=generator) - 1)
            shift = PUPIL_CM * cm * (g.gaze_vector(gaze) - g.gaze_vector(ahead))[:2] * torch.tensor([1, -1])
            motion, moved = redirect(points, shift, cm), points.clone()
            lids = [37, 38, 40, 41, 43, 44, 46, 47]
            for _ in range(4):  # the motion is given at where a point lands
                moved[lids, 1] = points[lids, 1] + motion(moved[lids])[:, 1]
            moved[g.PUPILS] += shift
            picture = F.avg_pool2d(g.sample(face.images, (grid - motion(grid))[None]), 2)
            places = g.transform((grid - motion(grid) * torch.tensor([0, 1]))[::2, ::2], face.matrices[0]) / len(image)
            mask = F.grid_sample(parts, 2 * places[None] - 1, "nearest", "border", False)[0].byte()
            angles = g.turn_gaze(torch.stack([gaze, head]), g.invert(face.matrices))
            truth = {"gaze_deg": angles[:1], "head_deg": angles[1:], "parts": mask}
            yield g.Faces(picture, moved[None], face.matrices, torch.tensor([int(path.parent.name)])), truth


for side in sys.argv[4:]:
    people, folders = {"teacher": TRAIN_PEOPLE, "judge": JUDGE_PEOPLE}[side], london.people(PHOTOS, side)
    sets = {
        "photos": photo_batches(folders),
        "skins": skin_batches(folders, people[AVATARS]),
        "avatars": avatar_batches(people[:AVATARS]),
        "crowd": avatar_batches(people[-CROWD:], each=5, size=128, margin=1.0),
    }
    for name, batches in sets.items():
        if not (OUT / side / name).exists():
            FaceSet.write(OUT / side / name, batches)
