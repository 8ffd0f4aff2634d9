"""minifs: face swapping, gaze and deepfake detection, small enough to read."""

from pathlib import Path

__version__ = "0.3.0"

ASSETS = Path(__file__).parent / "assets"


class UserError(Exception):
    """A mistake that the user can mend. The command line prints its message alone and exits with 2."""

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows in place of the traceback. `%debug` can still walk it."""
        return [f"{type(self).__name__}: {self}"]
