"""Build an nbgrader course folder, with an assignment for each lesson. docs/teaching.md says how to use it."""

import argparse
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
from stamp import LESSONS

from minifs.files import scratch_folder

HERE = Path(__file__).parent
SEED = re.compile(r"^marking_seed = 0$", re.M)
LINK = re.compile(r"\]\((\d\d[a-z]?_\w+)\.ipynb")
RESTORED = {"schema_version": 3, "grade_id": "parameters", "locked": True, "grade": False, "solution": False}


def master(lesson: Path, seed: int) -> nbformat.NotebookNode:
    """The instructor's copy, with the seed in its hidden tests, and links to the other assignments' folders."""
    book = nbformat.read(lesson, 4)
    for cell in book.cells:
        if cell.cell_type == "markdown":
            cell.source = LINK.sub(r"](../\1/\1.ipynb", cell.source)
        elif "parameters" in cell.metadata.get("tags", []):
            cell.metadata.nbgrader = RESTORED
        else:
            cell.source = SEED.sub(f"marking_seed = {seed}", cell.source)
    return book


def build(out: Path, seed: int, lessons: list[Path] = LESSONS) -> None:
    """The folder appears whole or not at all, and never takes the place of one that has anything in it."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(out.parent) as temporary:
        draft = Path(temporary, "course")
        (draft / "submitted").mkdir(parents=True)
        for lesson in lessons:
            (draft / "source" / lesson.stem).mkdir(parents=True)
            nbformat.write(master(lesson, seed), draft / "source" / lesson.stem / lesson.name)
        shutil.copy(HERE / "nbgrader_config.py", draft)
        command = [sys.executable, "-m", "nbgrader", "generate_assignment", "*", "--log-level=WARN"]
        subprocess.run(command, cwd=draft, check=True)
        shutil.copy(HERE / "capstone.py", draft / "release")
        draft.rename(out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", required=True, help="of the hidden tests: choose one, and keep it from the class")
    parser.add_argument("--out", required=True, type=Path, help="a new folder")
    given = parser.parse_args()
    if not re.fullmatch(r"[1-9][0-9]{0,8}", given.seed):  # 0 is the published one
        parser.error("choose a seed of your own, from 1 to 999999999: make student SEED=...")
    if given.out.exists():
        parser.error(f"{given.out} exists, and may hold submissions or marks. Name a new folder: COURSE=...")
    build(given.out, int(given.seed))
    print(f"Hand out {given.out / 'release'}. Keep the rest of {given.out} to yourself.")
