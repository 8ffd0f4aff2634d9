"""Pin the 68 landmarks to the head mesh where MediaPipe sees them, so that real and rendered labels agree.

    python data_scripts/pin_landmarks.py build/mediapipe/bin/python     # then bake the head again

It renders avatars, labels them with `label_photos.py`, and gives each landmark the pair of neighbouring
vertices whose midpoint follows MediaPipe's point most closely. It rewrites `landmark_vertices.json`.
"""

import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from minifs.avatars import portraits, random_scene
from minifs.avatars.head import SKIN, head_model
from minifs.avatars.pose import pose, to_portrait
from minifs.geometry import MIRROR, to_uint8

HERE, SIZE = Path(__file__).parent, 384
head = head_model()
scenes = [replace(random_scene(person, 0, turn=0.7), holding=None) for person in range(120)]
with tempfile.TemporaryDirectory() as folder:
    for number, image in enumerate(to_uint8(portraits(scenes, SIZE)[0].images)):
        Image.fromarray(image).save(f"{folder}/{number}.png")
    subprocess.run([sys.argv[1], HERE / "label_photos.py", folder, folder], check=True)
    labels = {int(path.stem): np.load(path)["points"][:68, :2] / SIZE for path in Path(folder).glob("*.npz")}
seen = torch.tensor(np.stack(list(labels.values())))
vertices = to_portrait(pose([scenes[number] for number in labels]).vertices)

# Candidates: each vertex, and the middle of each edge and diagonal. Left and right are pinned together.
quads = head.quads[(head.material[head.quads] == SKIN).all(1) & (head.rest[1, head.quads] > -13).all(1)]
pairs = torch.cat([torch.stack([quads, quads.roll(step, 1)], -1).view(-1, 2) for step in range(3)])
pairs = pairs.sort().values.unique(dim=0)
middles = head.rest.T[pairs].mean(1)
twin = torch.cat([torch.cdist(part, middles).argmin(1) for part in (middles * torch.tensor([-1, 1, 1])).split(2000)])
misses = sum(torch.cdist(*both) for both in zip(seen, vertices[:, pairs].mean(2), strict=True)) / len(seen)
best = (misses + misses[MIRROR[:68]][:, twin]).argmin(1)
(HERE / "landmark_vertices.json").write_text(json.dumps(head.origin[pairs[best]].tolist()) + "\n")
eye_distance = (seen[:, 36:42].mean(1) - seen[:, 42:48].mean(1)).norm(dim=1).mean()
print(f"{len(seen)} faces; mean miss {misses[range(68), best].mean() / eye_distance:.1%} of the eye distance")
