"""Build an nbgrader course folder, with an assignment for each lesson. docs/teaching.md says how to use it."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
from stamp import LESSONS
from working_copy import CAPSTONE, blank, is_check, with_verdicts

from minifs.files import scratch_folder

HERE = Path(__file__).parent
SEED = re.compile(r"^marking_seed = 0$", re.M)
LINK = re.compile(r"\]\((\d\d[a-z]?_\w+)\.ipynb")
RESTORED = {"schema_version": 3, "grade_id": "parameters", "locked": True, "grade": False, "solution": False}
README = """\
# minifs

You need Python 3.11 to 3.13. Install the course once, in this folder. It is a large download.

```sh
python3 -m venv .venv
. .venv/bin/activate    # on Windows: .venv\\Scripts\\activate
pip install "./{wheel}[course]"
```

Then, with that environment active, run `jupyter lab` in this folder, and open `{first}/{first}.ipynb`.

Write each answer in place of `YOUR CODE HERE` or `YOUR ANSWER HERE`. The check under an exercise says "Correct", or
what is wrong. Marking also runs tests that you cannot see. Hand in each notebook under its own name.
"""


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


def build_wheel(folder: Path) -> Path:
    """The package as one file. A build leaves files behind, so it works on a copy. It needs no network."""
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(HERE.parent / "minifs", Path(copy, "minifs"), ignore=shutil.ignore_patterns(".*", "*.pyc"))
        for name in "pyproject.toml", "README.md", "LICENSE":
            shutil.copy(HERE.parent / name, copy)
        pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
        subprocess.run([*pip, "--wheel-dir", folder, copy], check=True)
    return next(folder.glob("*.whl"))


def add_verdicts(released: Path) -> None:
    """Marking puts back the instructor's checks, so this changes only what a student sees."""
    from nbgrader.utils import compute_checksum

    book = with_verdicts(nbformat.read(released, 4))
    for cell in filter(is_check, book.cells):
        cell.metadata.nbgrader.checksum = compute_checksum(cell)  # or `nbgrader validate` would call it edited
    nbformat.write(book, released)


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
        release = draft / "release"
        for lesson in lessons:
            add_verdicts(release / lesson.stem / lesson.name)
        nbformat.write(blank(nbformat.read(CAPSTONE, 4)), release / CAPSTONE.name)
        readme = README.format(wheel=build_wheel(release).name, first=lessons[0].stem)
        (release / "README.md").write_text(readme, encoding="utf-8")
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
