"""Label every picture under a folder with MediaPipe's face mesh and person matte.

MediaPipe needs NumPy 1, so this runs in an environment of its own and does not import minifs:

    python -m venv build/mediapipe && build/mediapipe/bin/pip install mediapipe==0.10.21
    build/mediapipe/bin/python data_scripts/label_photos.py PHOTOS LABELS

For PHOTOS/a/b.jpg it writes LABELS/a/b.npz: `points` (70, 2), minifs's landmarks in pixels;
`oval` (36, 2), the outline of the face; `matte` (H, W), 255 on the person.
"""

import sys
from pathlib import Path

import mediapipe as mp
import numpy as np
from PIL import Image

# fmt: off
POINTS = [
    127, 234, 93, 132, 58, 136, 150, 176, 152, 400, 379, 365, 288, 361, 323, 454, 356,  # jaw
    70, 63, 105, 66, 107, 336, 296, 334, 293, 300,  # brows: their upper edge, averaged below with the lower
    168, 197, 5, 4, 98, 97, 2, 326, 327,  # nose
    33, 160, 158, 133, 153, 144, 362, 385, 387, 263, 373, 380,  # eyes
    61, 39, 37, 0, 267, 269, 291, 405, 314, 17, 84, 181,  # lips
    78, 82, 13, 312, 308, 317, 14, 87,  # inner lips
    468, 473,  # pupils
]
UNDER_BROWS = [46, 53, 52, 65, 55, 285, 295, 282, 283, 276]
OVAL = [
    10, 338, 297, 332, 284, 251, 389, 356, 454, 323, 361, 288, 397, 365, 379, 378, 400, 377,
    152, 148, 176, 149, 150, 136, 172, 58, 132, 93, 234, 127, 162, 21, 54, 103, 67, 109,
]
# fmt: on


def main(photos: Path, labels: Path) -> None:
    mesh = mp.solutions.face_mesh.FaceMesh(static_image_mode=True, refine_landmarks=True)
    segmenter = mp.solutions.selfie_segmentation.SelfieSegmentation(model_selection=0)
    for path in sorted(path for path in photos.rglob("*") if path.suffix in (".jpg", ".png")):
        image = np.array(Image.open(path).convert("RGB"))
        found = mesh.process(image).multi_face_landmarks
        if not found:
            print(f"no face in {path}")
            continue
        height, width = image.shape[:2]
        dense = np.array([(p.x * width, p.y * height) for p in found[0].landmark], np.float32)
        points = dense[POINTS]
        points[17:27] = (points[17:27] + dense[UNDER_BROWS]) / 2
        matte = (255 * segmenter.process(image).segmentation_mask).astype(np.uint8)
        out = labels / path.relative_to(photos).with_suffix(".npz")
        out.parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(out, points=points, oval=dense[OVAL], matte=matte)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
