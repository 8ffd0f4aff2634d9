"""Every lesson is stored whole, and nbval runs as lesson 13 says. test_exercises.py runs all the lessons."""

import subprocess
import sys

import nbformat
import pytest
from stamp import LESSONS


def test_nbval_agrees_with_the_lesson_that_it_is_shown_on(tmp_path, monkeypatch):
    (lesson,) = (path for path in LESSONS if path.name.startswith("01_"))
    monkeypatch.setenv("MINIFS_PRESET", "smoke")
    (tmp_path / lesson.name).write_bytes(lesson.read_bytes())
    command = [sys.executable, "-m", "pytest", "-q", "--nbval-lax", "--nbval-current-env", lesson.name]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_it_is_stored_as_a_lesson(lesson):
    book = nbformat.read(lesson, 4)
    code = [cell for cell in book.cells if cell.cell_type == "code"]
    assert lesson.stat().st_size < 1.5e6 and "widgets" not in book.metadata
    assert book.metadata.kernelspec.name == "python3"
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert sum("parameters" in cell.metadata.get("tags", []) for cell in code) == 1
    assert any("NBVAL_CHECK_OUTPUT" in cell.source and cell.outputs for cell in code)
