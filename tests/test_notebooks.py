"""Every lesson runs alone under papermill, and nbval compares its marked outputs with the stored ones."""

import subprocess
import sys
from pathlib import Path

import nbformat
import papermill
import pytest

LESSONS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
pytestmark = pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)


def test_papermill_runs_it(lesson, tmp_path):
    done = papermill.execute_notebook(lesson, None, {"preset": "smoke"}, cwd=tmp_path, progress_bar=False)
    pictures = [o for cell in done.cells for o in cell.get("outputs", []) if "image/jpeg" in o.get("data", {})]
    assert len(pictures) >= 3


def test_nbval_agrees_with_it(lesson, tmp_path, monkeypatch):
    monkeypatch.setenv("MINIFS_PRESET", "smoke")
    (tmp_path / lesson.name).write_bytes(lesson.read_bytes())
    command = [sys.executable, "-m", "pytest", "-q", "--nbval-lax", "--nbval-current-env", lesson.name]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_it_is_stored_as_a_lesson(lesson):
    book = nbformat.read(lesson, 4)
    code = [cell for cell in book.cells if cell.cell_type == "code"]
    assert lesson.stat().st_size < 1e6 and "widgets" not in book.metadata
    assert book.metadata.kernelspec.name == "python3"
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert sum("parameters" in cell.metadata.get("tags", []) for cell in code) == 1
    assert any("NBVAL_CHECK_OUTPUT" in cell.source and cell.outputs for cell in code)
    assert sum("### BEGIN SOLUTION" in cell.source for cell in code) >= 2
