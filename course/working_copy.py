"""Make a learner's working copy of the lessons, with blanks to fill. A file that is already there is never touched."""

import argparse
import re
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from stamp import LESSONS

from minifs import UserError
from minifs.files import user_path, write_file

CAPSTONE = Path(__file__).with_name("capstone.ipynb")
SOLUTION = re.compile(r"^( *).*BEGIN SOLUTION(?s:.*?)END SOLUTION.*", re.M)
HIDDEN = re.compile(r"\n?^.*BEGIN HIDDEN TESTS(?s:.*?)END HIDDEN TESTS.*", re.M)
STUBS = {"code": ["# YOUR CODE HERE", "raise NotImplementedError()"], "markdown": ["YOUR ANSWER HERE"]}
LOAD = '\n\n# This lets each check say "Correct", or what is wrong.\n%reload_ext minifs.exercises'


def is_answer(cell: NotebookNode) -> bool:
    return cell.metadata.get("nbgrader", {}).get("solution", False)


def is_check(cell: NotebookNode) -> bool:
    return cell.cell_type == "code" and cell.metadata.get("nbgrader", {}).get("grade", False) and not is_answer(cell)


def blank(book: NotebookNode) -> NotebookNode:
    """Take out solutions, model answers, hidden tests and outputs, as nbgrader does."""
    for cell in book.cells:
        if is_answer(cell):
            stub = STUBS[cell.cell_type]
            source, found = SOLUTION.subn("\n".join(rf"\1{line}" for line in stub), cell.source)
            cell.source = source if found else "\n".join(stub)
        if cell.cell_type == "code":
            cell.update(source=HIDDEN.sub("", cell.source), outputs=[], execution_count=None)
    return book


def with_verdicts(book: NotebookNode) -> NotebookNode:
    """Run each check under `%%check`, and let Run All go on past an answer that raises."""
    code = [cell for cell in book.cells if cell.cell_type == "code"]
    for cell in code:
        if is_check(cell):
            cell.source = f"%%check\n{cell.source}"
        elif is_answer(cell):
            cell.metadata.tags = sorted({*cell.metadata.get("tags", []), "raises-exception"})
    if any(map(is_check, code)):
        code[0].source += LOAD
    return book


def fill(folder: Path) -> list[str]:
    """Add the notebooks that the folder lacks, and give their names."""
    if not folder.exists():
        write_file(folder / ".gitignore", b"*\n")  # a learner's answers and faces stay out of any repository
    missing = [path for path in [*LESSONS, CAPSTONE] if not (folder / path.name).exists()]
    for path in missing:
        write_file(folder / path.name, nbformat.writes(with_verdicts(blank(nbformat.read(path, 4)))).encode())
    return [path.name for path in missing]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", default="lab", type=user_path, help="where your copy is (default: lab)")
    folder = parser.parse_args().folder
    try:
        added = fill(folder)
    except UserError as error:
        parser.error(str(error))
    print(f"Notebooks added to {folder}: {len(added)}. For a fresh copy of one, rename yours and run this again.")
