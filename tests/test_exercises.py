"""Each exercise's visible check fails on the blank, and on the plausible mistakes in `wrong_answers/`.

A lesson's file there has a table for each mistake: [[exercise-id]], `mistake` in words, and `old` and `new` to edit
the solution with.
"""

import re
import tomllib
from itertools import pairwise
from pathlib import Path

import nbformat
import papermill
import pytest
from stamp import LESSONS
from student_edition import master

TESTS = Path(__file__).parent
SOLUTION = re.compile(r"### BEGIN SOLUTION.*?### END SOLUTION", re.S)
HIDDEN = re.compile(r"### BEGIN HIDDEN TESTS.*?### END HIDDEN TESTS", re.S)
each_lesson = pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)


def exercises(book):
    """Each solution cell, with the check that follows it."""
    return [(cell, check) for cell, check in pairwise(book.cells) if cell.cell_type == "code" and is_answer(cell)]


def is_answer(cell):
    return cell.metadata.get("nbgrader", {}).get("solution", False)


def must_raise(error, code, label):
    """A cell that runs the code among a copy of the lesson's names."""
    return nbformat.v4.new_code_cell(
        f"# {label}\nwith __import__('pytest').raises({error}):\n    exec({code!r}, dict(globals()))"
    )


@each_lesson
def test_papermill_runs_it_and_its_checks_catch_blanks_and_mistakes(lesson, tmp_path):
    """It runs as the instructor's copy, so the solutions must also pass the hidden tests under a seed of a class."""
    book = master(lesson, 739_104_682)
    mistakes = tomllib.loads((TESTS / "wrong_answers" / f"{lesson.name[:2]}.toml").read_text(encoding="utf-8"))
    for solution, check in exercises(book):
        visible = "\n" + HIDDEN.sub("", check.source)
        blank = SOLUTION.sub("raise NotImplementedError()", solution.source)
        probes = [must_raise("NotImplementedError", blank + visible, "the blank")]
        for wrong in mistakes.pop(solution.metadata.nbgrader.grade_id):
            assert solution.source.count(wrong["old"]) == 1, wrong
            code = solution.source.replace(wrong["old"], wrong["new"]) + visible
            probes.append(must_raise("AssertionError", code, wrong["mistake"]))
        place = book.cells.index(solution)
        book.cells[place:place] = probes
    assert not mistakes, "these belong to no exercise"
    nbformat.write(book, tmp_path / lesson.name)
    done = papermill.execute_notebook(
        tmp_path / lesson.name, None, {"preset": "smoke"}, cwd=tmp_path, progress_bar=False
    )
    pictures = [o for cell in done.cells for o in cell.get("outputs", []) if "image/jpeg" in o.get("data", {})]
    assert len(pictures) >= 3


@each_lesson
def test_marked_work_has_seeded_hidden_tests_and_a_written_question(lesson):
    book = nbformat.read(lesson, 4)
    assert len(exercises(book)) >= 2
    for _, check in exercises(book):
        hidden = HIDDEN.search(check.source).group()
        assert check.metadata.nbgrader.grade and check.metadata.nbgrader.points > 0 and "assert" in hidden
        assert "\nmarking_seed = 0\n" in hidden and hidden.count("marking_seed") > 1
    assert any(cell.cell_type == "markdown" and is_answer(cell) for cell in book.cells)


def test_there_are_thirty_exercises():
    assert sum(len(exercises(nbformat.read(lesson, 4))) for lesson in LESSONS) >= 30
