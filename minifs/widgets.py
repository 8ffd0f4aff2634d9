"""Sliders over a picture, for the notebooks."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image


def explore(draw: Callable[..., tuple[np.ndarray, str]], **ranges: tuple[float, float]) -> Any:
    """A slider for each (low, high) range. `draw` takes their values and gives a uint8 picture and a line of text.

    It does not use `interact`, whose output capture can hang a notebook that runs unattended.
    """
    import ipywidgets

    picture, caption = ipywidgets.Image(format="png"), ipywidgets.Label()
    sliders = {
        name: ipywidgets.FloatSlider(
            0 if low <= 0 <= high else (low + high) / 2, min=low, max=high, step=(high - low) / 60, description=name
        )
        for name, (low, high) in ranges.items()
    }

    def redraw(_: object = None) -> None:
        try:
            image, caption.value = draw(**{name: slider.value for name, slider in sliders.items()})
        except Exception as error:
            caption.value = f"{type(error).__name__}: {error}"  # a callback's traceback goes only to the log
            raise
        file = io.BytesIO()
        Image.fromarray(image).save(file, "png", compress_level=1)
        picture.value = file.getvalue()

    for slider in sliders.values():
        slider.observe(redraw, "value")
    redraw()
    layout = {"flex_flow": "row wrap", "align_items": "flex-start"}  # the sliders go under a wide picture
    return ipywidgets.HBox([picture, ipywidgets.VBox([*sliders.values(), caption])], layout=layout)
