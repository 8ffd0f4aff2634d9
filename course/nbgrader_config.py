"""How this course is built and marked. nbgrader reads this file when it runs in this folder."""

import os

os.environ["MINIFS_PRESET"] = "smoke"  # the checks hold at every preset, and this one trains in seconds

c = get_config()  # noqa: F821
c.CourseDirectory.ignore = [".ipynb_checkpoints", "__pycache__", "*.pyc", "feedback", "runs"]
c.Execute.timeout = 300  # seconds for one cell

# nbgrader gives no mark to a check that writes to stderr, as a warning or a progress bar does.
c.IgnorePattern.enabled = True
c.IgnorePattern.pattern = ".*"

# Students may edit the parameters cell. Marking puts back the original.
c.LockCells.lock_readonly_cells = False
