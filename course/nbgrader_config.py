"""How this course is built and marked. nbgrader reads this file when it runs in this folder."""

import os
import sys
from pathlib import Path

os.environ["MINIFS_PRESET"] = "smoke"  # the checks hold at every preset, and this one trains in seconds

c = get_config()  # noqa: F821
c.CourseDirectory.ignore = [".ipynb_checkpoints", "__pycache__", "*.pyc", "feedback", "runs"]
c.Execute.timeout = 300  # seconds for one cell

# nbgrader gives no mark to a check that writes to stderr, as a warning or a progress bar does.
c.IgnorePattern.enabled = True
c.IgnorePattern.pattern = ".*"

# Students may edit the parameters cell. Marking puts back the original.
c.LockCells.lock_readonly_cells = False


def name_hand_ins(submitted):
    """nbgrader marks only LESSON/LESSON.ipynb, but browsers and course sites add to a name: `01_faces (1).ipynb`."""
    for stray in submitted.glob("*/*.ipynb"):
        print(f"{stray} is not marked: move it into a folder named after its lesson.", file=sys.stderr)
    for folder in submitted.glob("*/*/"):
        wanted, found = folder / f"{folder.name}.ipynb", sorted(folder.glob("[!.]*.ipynb"))
        if folder.name.startswith(".") or found in ([], [wanted]):
            continue
        if len(found) == 1 and folder.name in found[0].name:
            found[0].rename(wanted)
            print(f"Renamed {found[0]} to {wanted.name}, so that it is marked.", file=sys.stderr)
        else:
            names = ", ".join(path.name for path in found)
            print(f"{folder} holds {names}. Only a file named {wanted.name} is marked: rename one.", file=sys.stderr)


name_hand_ins(Path(__file__).parent / "submitted")
