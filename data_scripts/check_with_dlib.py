"""Ask dlib's recogniser, which nothing here was trained on, whom a swapped video shows.

pip install dlib-bin face_recognition_models opencv-python-headless "setuptools<80"   # in an environment of its own
python data_scripts/check_with_dlib.py SOURCE_VIDEO TARGET_VIDEO SWAPPED_VIDEO
"""

import sys

import cv2
import dlib
import face_recognition_models as models
import numpy as np

detect = dlib.get_frontal_face_detector()
outline = dlib.shape_predictor(models.pose_predictor_five_point_model_location())
recogniser = dlib.face_recognition_model_v1(models.face_recognition_model_location())


def vectors(path):
    """A vector for each frame; NaN where dlib finds no face."""
    video = cv2.VideoCapture(path)
    while (frame := video.read()[1]) is not None:
        frame = cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
        boxes = detect(frame)
        yield recogniser.compute_face_descriptor(frame, outline(frame, boxes[0])) if boxes else [np.nan] * 128


source, target, swapped = (np.array([*vectors(path)]) for path in sys.argv[1:])
to_source, to_target = (np.linalg.norm(swapped - np.nanmean(side, 0), axis=1) for side in (source, target))
print(f"{(to_source < to_target).sum()} of {len(swapped)} frames are nearer the source")
print(f"mean distance to the source {np.nanmean(to_source):.2f}, to the target {np.nanmean(to_target):.2f}")
