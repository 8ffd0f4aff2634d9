"""One file for each method: its settings, its recipe and its swapper."""

from pathlib import Path
from typing import TYPE_CHECKING

from minifs import UserError

if TYPE_CHECKING:
    from minifs.swap import Swapper


def load_swapper(model: str | Path) -> "Swapper":
    """The swapper of a run folder, or of shipped weights by name."""
    from minifs.methods.liae import LIAESwapper
    from minifs.runs import Run

    run = Run.open(model)
    if run.method != "liae":
        raise UserError(f"{model} is a run of {run.method}, which does not swap faces.")
    return LIAESwapper(run)
