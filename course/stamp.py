"""Put the set-up cell into each lesson, after its title, or bring it up to date. Stored outputs are kept.

python course/stamp.py [NOTEBOOK ...]
"""

import sys
from pathlib import Path

import nbformat

# Where hosted notebooks install minifs from: an address that `git clone` takes, and then "@TAG" if you like.
REPOSITORY = ""

LESSONS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
CELL = """\
# Set-up for a hosted notebook. It does nothing if minifs is installed, and never replaces torch or NumPy.
from importlib.metadata import version
from importlib.util import find_spec

REPOSITORY = "<address>"
if not find_spec("minifs"):
    if not REPOSITORY:
        raise RuntimeError("minifs is not installed. Set REPOSITORY in this cell to the address of its git repository.")
    held = " ".join(f"{name}=={version(name)}" for name in ("torch", "torchvision", "numpy") if find_spec(name))
    %pip install --quiet "git+{REPOSITORY}" ipywidgets {held}"""


def setup_source(repository: str = REPOSITORY) -> str:
    return CELL.replace("<address>", repository)


def stamp(path: Path, repository: str = REPOSITORY) -> None:
    book = nbformat.read(path, 4)
    title, *rest = (cell for cell in book.cells if "setup" not in cell.metadata.get("tags", []))
    setup = nbformat.v4.new_code_cell(setup_source(repository), id="setup", metadata={"tags": ["setup"]})
    book.cells = [title, setup, *rest]
    if any(cell.get("execution_count") for cell in rest):  # the new cell prints nothing, but it takes a number
        for count, cell in enumerate((cell for cell in book.cells if cell.cell_type == "code"), 1):
            for numbered in cell, *(output for output in cell.outputs if "execution_count" in output):
                numbered.execution_count = count
    nbformat.write(book, path)


if __name__ == "__main__":
    for lesson in sys.argv[1:] or LESSONS:
        stamp(Path(lesson))
