"""The lessons' diagrams. A Markdown cell shows one with `![what it shows](attachment:NAME.png)`.

`python course/stamp.py` embeds them. To add one, write a function that returns a `Card`, and list it here.
"""

from functools import cache

import matplotlib.style

from diagrams import gaze, practice

DRAWINGS = {
    "autoencoder": gaze.autoencoder,
    "gpu-step": practice.gpu_step,
}


@cache
def png(name: str) -> bytes:
    with matplotlib.style.context("default"):  # whatever the user's matplotlibrc says
        return DRAWINGS[name]().png()
