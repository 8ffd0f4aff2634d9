"""The course folder that instructors build: what students get, what nbgrader marks, and the capstone's starter."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import capstone
import nbformat
import pytest
import student_edition
import torch
from nbgrader.api import Gradebook
from stamp import LESSONS

from minifs.evaluation.measure import CONTROLS
from minifs.methods import liae
from minifs.runs import Run

SEED = 739_104_682
each_lesson = pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)


def run(*arguments, cwd=None):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True)


def build(seed, out):
    """`make student`, with this Python in place of .venv's."""
    command = ["make", "--old-file=install", "student", f"BIN={Path(sys.executable).parent}", f"SEED={seed}"]
    return subprocess.run([*command, f"COURSE={out}"], cwd=Path(__file__).parents[1], capture_output=True, text=True)


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teaching") / "my class"
    result = build(SEED, folder)
    assert result.returncode == 0, result.stderr
    return folder


@each_lesson
def test_students_get_no_solution_hidden_test_output_or_seed(course, lesson):
    source, release = (course / kind / lesson.stem / lesson.name for kind in ("source", "release"))
    seeds = re.findall(r"marking_seed = (\d+)", source.read_text(encoding="utf-8"))
    assert seeds and set(seeds) == {str(SEED)}
    assert not re.search(f"{SEED}|marking_seed|BEGIN SOLUTION|HIDDEN TESTS", release.read_text(encoding="utf-8"))
    for cell in nbformat.read(release, 4).cells:
        assert not cell.get("outputs")
        if cell.metadata.get("nbgrader", {}).get("solution"):
            assert re.search("YOUR (CODE|ANSWER) HERE", cell.source)
        if "parameters" in cell.metadata.get("tags", []):
            assert cell.metadata.get("editable", True)
        if cell.cell_type == "markdown":
            for link in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", cell.source):
                assert (release.parent / link).is_file(), link


def marks(course, student, lesson):
    """The marks for code, the most that it could get, and the marks for written answers."""
    with Gradebook(f"sqlite:///{course / 'gradebook.db'}") as gradebook:
        marked = gradebook.find_submission(lesson.stem, student)
        return marked.code_score, marked.max_code_score, marked.written_score


def errors(course, student, lesson):
    cells = nbformat.read(course / "autograded" / student / lesson.stem / lesson.name, 4).cells
    return [(cell.source, o.ename, o.evalue) for cell in cells for o in cell.get("outputs", []) if "ename" in o]


def test_the_solutions_get_full_marks_and_the_blank_none(course):
    """One lesson shows that nbgrader marks. test_exercises.py runs the solutions and the blanks of every lesson."""
    lesson = LESSONS[1]
    for student, edition in ("solved", "source"), ("blank", "release"):
        shutil.copytree(course / edition / lesson.stem, course / "submitted" / student / lesson.stem)
    result = run("-m", "nbgrader", "autograde", lesson.stem, cwd=course)
    assert result.returncode == 0, result.stderr
    earned, most, _ = marks(course, "solved", lesson)
    assert not errors(course, "solved", lesson) and earned == most > 0
    assert marks(course, "blank", lesson) == (0, most, 0)


def test_marking_uses_the_seed_and_forgives_warnings_and_edited_parameters(tmp_path):
    def cell(source, **grading):
        grading = {"schema_version": 3, "grade": False, "solution": False, "locked": False} | grading
        return nbformat.v4.new_code_cell(source, metadata={"nbgrader": grading})

    hidden = f"marking_seed = 0\nassert same(marking_seed) == {SEED} and preset == 'smoke'"
    cells = [
        nbformat.v4.new_code_cell("import os\npreset = os.environ['MINIFS_PRESET']", metadata={"tags": ["parameters"]}),
        cell("### BEGIN SOLUTION\n### END SOLUTION", grade_id="same", solution=True),
        cell(
            f"assert same(1) == 1\n### BEGIN HIDDEN TESTS\n{hidden}\n### END HIDDEN TESTS",
            grade_id="check",
            grade=True,
            locked=True,
            points=1,
        ),
    ]
    lesson, course = tmp_path / "01_toy.ipynb", tmp_path / "course"
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=nbformat.read(LESSONS[0], 4).metadata), lesson)
    student_edition.build(course, SEED, [lesson])
    answers = {"noisy": "import warnings\nsame = lambda x: warnings.warn('hm') or x", "rote": "same = lambda x: 1"}
    for student, answer in answers.items():
        folder = shutil.copytree(course / "release" / lesson.stem, course / "submitted" / student / lesson.stem)
        book = nbformat.read(folder / lesson.name, 4)
        book.cells[0].source, book.cells[1].source = "preset = 'paper'", answer
        nbformat.write(book, folder / lesson.name)
    run("-m", "nbgrader", "autograde", lesson.stem, cwd=course)
    assert [marks(course, student, lesson)[0] for student in answers] == [1, 0]


@pytest.mark.parametrize("seed", ["", "0", "-3", "1.5", "secret", "9" * 10])
def test_the_seed_must_be_chosen(seed, tmp_path):
    result = build(seed, tmp_path / "course")
    assert result.returncode == 2 and "choose a seed" in result.stderr and not any(tmp_path.iterdir())


def test_a_course_is_never_overwritten(course):
    marked = (course / "gradebook.db").read_bytes()
    result = build(SEED + 1, course)
    assert result.returncode == 2 and "may hold submissions" in result.stderr
    assert (course / "gradebook.db").read_bytes() == marked


def test_the_capstone_runs_and_its_baseline_is_lesson_threes(course, tmp_path):
    result = run(shutil.copy(course / "release" / "capstone.py", tmp_path), "--preset", "smoke", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert all(name in result.stdout for name in [*CONTROLS, "weight 300 against weight 0"])
    source, target = capstone.PAIRS[0]
    plain = liae.train(tmp_path / "em", preset="smoke", condition="em", source_person=source, target_person=target)
    for weight, same in (0, True), (300, False):
        (folder,) = tmp_path.glob(f"runs/*/cells/weight_{weight}_{source}_{target}_*/work")
        alike = [torch.allclose(value, plain.weights()[name]) for name, value in Run(folder).weights().items()]
        assert all(alike) == same and (folder / "swaps.png").exists()
