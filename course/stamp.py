"""Bring each lesson's set-up cell and diagrams up to date. Stored outputs are kept.

python course/stamp.py [NOTEBOOK ...]
"""

import re
import sys
from base64 import b64encode
from pathlib import Path

import diagrams
import nbformat

# Where hosted notebooks install minifs from: an address that `git clone` takes, and then "@TAG" if you like.
REPOSITORY = ""

LESSONS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
ATTACHMENT = re.compile(r"""(?:\]\(|\]: |src=["'])attachment:([^\s)"']+)""")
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


def embed(cell: nbformat.NotebookNode) -> None:
    """Attach just the pictures that a Markdown cell names. One that an author pasted in stays as it is."""
    old, new = cell.pop("attachments", {}), {}
    for file in ATTACHMENT.findall(cell.source):
        if file.endswith(".png") and file[:-4] in diagrams.DRAWINGS:
            new[file] = {"image/png": b64encode(diagrams.png(file[:-4])).decode()}
        elif file in old:
            new[file] = old[file]
        else:
            known = ", ".join(f"{name}.png" for name in sorted(diagrams.DRAWINGS))
            raise ValueError(f"There is no diagram called {file}. The diagrams are {known}.")
    if new:
        cell.attachments = new


def stamp(path: Path, repository: str = REPOSITORY) -> None:
    book = nbformat.read(path, 4)
    title, *rest = (cell for cell in book.cells if "setup" not in cell.metadata.get("tags", []))
    setup = nbformat.v4.new_code_cell(setup_source(repository), id="setup", metadata={"tags": ["setup"]})
    book.cells = [title, setup, *rest]
    for cell in book.cells:
        if cell.cell_type == "markdown":
            embed(cell)
    if any(cell.get("execution_count") for cell in rest):  # the new cell prints nothing, but it takes a number
        for count, cell in enumerate((cell for cell in book.cells if cell.cell_type == "code"), 1):
            for numbered in cell, *(output for output in cell.outputs if "execution_count" in output):
                numbered.execution_count = count
    nbformat.write(book, path)


if __name__ == "__main__":
    for lesson in sys.argv[1:] or LESSONS:
        try:
            stamp(Path(lesson))
        except (OSError, ValueError) as error:
            sys.exit(f"{lesson} was not changed. {error}")
