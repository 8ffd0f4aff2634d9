"""Fit the whitening and the cohort with which `minifs.faces.recognise` tells people apart.

    python data_scripts/fit_matcher.py LONDON

Both come from avatars and London's people that the recognisers learnt from, and never from test people.
"""

import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from minifs.avatars import random_scene, render
from minifs.data import london
from minifs.data.avatars import TRAIN_PEOPLE
from minifs.experts import Experts
from minifs.faces.find import find_faces
from minifs.faces.recognise import MATCHER, SIZE, raw_embeddings
from minifs.geometry import Faces
from minifs.media.images import read_image

experts = Experts()


def photos(folder):
    images = [read_image(file) for file in sorted(folder.glob("*.jpg"))]
    return Faces.cut(images, torch.stack([find_faces(image, experts)[0] for image in images]), SIZE).images


def avatars(person):
    return render([random_scene(person, n, 0) for n in range(3)], 80, 1.0)[0].images


def scatter(people):
    """The covariance of embeddings about their own person's mean."""
    return torch.cat([one - one.mean(0) for one in people]).T.cov(correction=0)


folders = [folder for side in ("teacher", "judge") for folder in london.people(Path(sys.argv[1]), side)]
real = [raw_embeddings(photos(folder), experts) for folder in folders]
drawn = [raw_embeddings(avatars(person), experts) for person in TRAIN_PEOPLE[:200]]
within = scatter(real) + 0.3 * scatter(drawn)
values, vectors = torch.linalg.eigh(within / within.diagonal().mean() + 0.3 * torch.eye(len(within)))
whitening = vectors / values.sqrt()
cohort = F.normalize(torch.cat([*real, torch.cat(drawn)[::2]]) @ whitening)
save_file({"whitening": whitening.half().contiguous(), "cohort": cohort.half()}, MATCHER)
