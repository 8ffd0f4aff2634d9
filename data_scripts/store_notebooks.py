"""Run lessons and the capstone at the laptop preset in an empty folder, and store them with their outputs.

    python data_scripts/store_notebooks.py [capstone 00 02b 03 ...]

Progress bars, timings and widget state are left out: GitHub refuses to show a notebook that has the last.
"""

import sys
import tempfile
from pathlib import Path

import nbformat
import papermill

FOLDER = Path(__file__).parent.parent / "notebooks"
WIDGET = "application/vnd.jupyter.widget-view+json"


def is_passing(output: nbformat.NotebookNode) -> bool:
    return (
        output.get("name") == "stderr" or WIDGET in output.get("data", {}) or "progress" in output.get("metadata", {})
    )


def store(path: Path, done: nbformat.NotebookNode) -> None:
    book = nbformat.read(path, 4)
    for cell, ran in zip(book.cells, done.cells, strict=True):
        if cell.cell_type == "code":
            cell.execution_count = ran.execution_count
            cell.outputs = [output for output in ran.outputs if not is_passing(output)]
    nbformat.write(book, path)
    print(f"{path.name}: {done.metadata.papermill['duration']:.0f} s, {path.stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    for lesson in [*sorted(FOLDER.glob("*.ipynb")), FOLDER.parent / "course" / "capstone.ipynb"]:
        if not sys.argv[1:] or lesson.stem.partition("_")[0] in sys.argv[1:]:
            with tempfile.TemporaryDirectory() as empty:
                store(lesson, papermill.execute_notebook(lesson.resolve(), None, cwd=empty, progress_bar=False))
