"""Each lesson runs, and its marked cells print what is stored. Each exercise's visible check fails on the blank, and
on the plausible mistakes in `wrong_answers/`.

A lesson's file there has a table for each mistake: [[exercise-id]], `mistake` in words, and `old` and `new` to edit
the solution with.
"""

import re
import tomllib
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import nbclient
import nbformat
import papermill
import pytest
from stamp import LESSONS
from student_edition import master
from working_copy import blank, with_verdicts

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


def marked_outputs(book):
    """What nbval would compare: each marked cell's two streams, and the text of whatever else it shows."""
    found = defaultdict(str)
    for cell in book.cells:
        if cell.cell_type == "code" and "# NBVAL_CHECK_OUTPUT" in cell.source:
            for output in cell.outputs:
                found[cell.id, output.get("name", "shown")] += output.get("text") or output.data["text/plain"]
    return found


@each_lesson
def test_papermill_runs_it_and_its_checks_catch_blanks_and_mistakes(lesson, tmp_path, monkeypatch):
    """It runs as the instructor's copy. The solutions must pass the hidden tests under a class's seed and under 0."""
    monkeypatch.setenv("MINIFS_PRESET", "smoke")
    stored, book = nbformat.read(lesson, 4), master(lesson, 739_104_682)
    (parameters,) = (cell for cell in book.cells if "parameters" in cell.metadata.get("tags", []))
    parameters.source += "\nassert preset == 'smoke', 'nbval can choose the preset only through MINIFS_PRESET'"
    number = lesson.name.partition("_")[0]
    mistakes = tomllib.loads((TESTS / "wrong_answers" / f"{number}.toml").read_text(encoding="utf-8"))
    for (solution, check), (_, published) in zip(exercises(book), exercises(stored), strict=True):
        visible = "\n" + HIDDEN.sub("", check.source)
        empty = SOLUTION.sub("raise NotImplementedError()", solution.source)
        probes = [must_raise("NotImplementedError", empty + visible, "the blank")]
        for wrong in mistakes.pop(solution.metadata.nbgrader.grade_id):
            assert solution.source.count(wrong["old"]) == 1, wrong
            code = solution.source.replace(wrong["old"], wrong["new"]) + visible
            probes.append(must_raise("AssertionError", code, wrong["mistake"]))
        book.cells.insert(book.cells.index(check) + 1, nbformat.v4.new_code_cell(published.source))
        place = book.cells.index(solution)
        book.cells[place:place] = probes
    assert not mistakes, "these belong to no exercise"
    nbformat.write(book, tmp_path / lesson.name)
    done = papermill.execute_notebook(
        tmp_path / lesson.name, None, {"preset": "smoke"}, cwd=tmp_path, progress_bar=False
    )
    pictures = [o for cell in done.cells for o in cell.get("outputs", []) if "image/jpeg" in o.get("data", {})]
    assert len(pictures) >= 3
    assert marked_outputs(done) == marked_outputs(stored) != {}


@pytest.mark.parametrize("name", ["02b_first_swap", "06_ghost", "14_gpu"])
def test_a_lesson_that_builds_on_its_answers_runs_to_its_end_without_them(name, tmp_path, monkeypatch):
    monkeypatch.setenv("MINIFS_PRESET", "smoke")
    book = with_verdicts(blank(nbformat.read(LESSONS[0].with_stem(name), 4)))
    done = nbclient.execute(book, cwd=tmp_path)
    said = "".join(output.get("text", "") for cell in done.cells for output in cell.get("outputs", []))
    assert said.count("Not answered yet") == len(exercises(book)) and "This cell waits for" in said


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
