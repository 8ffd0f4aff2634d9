"""The lessons' diagrams. A Markdown cell shows one with `![what it shows](attachment:NAME.png)`.

`python course/stamp.py` embeds them. To add one, write a function that returns a `Card`, and list it here.
"""

from functools import cache

import matplotlib.style

from diagrams import amazingft, experts, faces, gaze, ghost, practice

DRAWINGS = {
    "pipeline": faces.pipeline,
    "finding": faces.finding,
    "experts": experts.experts,
    "gaze-network": experts.gaze_network,
    "angular-margin": experts.angular_margin,
    "autoencoder": gaze.autoencoder,
    "liae": gaze.liae,
    "gaze-loss": gaze.gaze_loss,
    "aei-net": ghost.aei_net,
    "aad": ghost.aad,
    "patchgan": ghost.patchgan,
    "ghost-training": ghost.ghost_training,
    "restorer": ghost.restorer,
    "amazingft": amazingft.amazingft,
    "cross-attention": amazingft.cross_attention,
    "detector": experts.detector,
    "survey": practice.survey,
    "study": practice.study,
    "gpu-step": practice.gpu_step,
}


@cache
def png(name: str) -> bytes:
    with matplotlib.style.context("default"):  # whatever the user's matplotlibrc says
        return DRAWINGS[name]().png()
