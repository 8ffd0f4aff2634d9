"""Avatars: rendered people who do not exist, with exact labels.

scene = Scene(person=7, gaze_deg=(5, -20), emotion="happiness")
faces, truth = render([scene, true_swap(scene, source=3)], size=128)
"""

from minifs.avatars.renderer import Truth, portraits, render
from minifs.avatars.scenes import EMOTIONS, Scene, random_scene, talking_clip, true_swap

__all__ = ["EMOTIONS", "Scene", "Truth", "portraits", "random_scene", "render", "talking_clip", "true_swap"]
