"""One file for each method: our changes to what is in `papers/`, its presets and its swapper."""

from collections.abc import Callable
from pathlib import Path

from minifs import UserError
from minifs.experts import Experts
from minifs.geometry import Faces
from minifs.runs import Run
from minifs.swap import NO_SOURCE, Swapper


def one_source(source: Faces | None) -> Faces:
    if source is None:
        raise UserError(NO_SOURCE)
    return source[:1]


def load_swapper(model: str | Path, experts: Experts | None = None, restorer: str | Path | None = None) -> Swapper:
    """A swapper from a run folder, shipped weights, "warp", or your own `module:name`; perhaps with a restorer."""
    from minifs.methods import amazingft, ghost, liae, own, warp  # they import `one_source` from here
    from minifs.methods.restorer import Restored

    swapper: Swapper = warp.WarpSwapper()
    if own.names_code(model):
        swapper = own.import_swapper(str(model))
    elif model != "warp":
        run = Run.open(model)
        kinds: dict[str, Callable[..., Swapper]] = {
            "liae": liae.LIAESwapper,
            "ghost": ghost.GHOSTSwapper,
            "amazingft": amazingft.AmazingFTSwapper,
        }
        if run.method not in kinds:
            advice = "For a method of your own, name its swapper as module:name (see docs/extending.md)."
            raise UserError(f"{model} is a run of {run.method}, which does not swap faces by itself. {advice}")
        swapper = kinds[run.method](run, experts)
    return Restored(swapper, restorer) if restorer else swapper
