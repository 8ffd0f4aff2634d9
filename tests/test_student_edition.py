"""The course folder that instructors build: what students get, and what nbgrader marks."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
import student_edition
import working_copy
from nbgrader.api import Gradebook
from stamp import LESSONS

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
    cells, own = (
        nbformat.read(release, 4).cells,
        working_copy.with_verdicts(working_copy.blank(nbformat.read(lesson, 4))).cells,
    )
    assert [c.source for c in cells if c.cell_type == "code"] == [c.source for c in own if c.cell_type == "code"]
    for cell in cells:
        assert not cell.get("outputs")
        if cell.metadata.get("nbgrader", {}).get("solution"):
            assert re.search("YOUR (CODE|ANSWER) HERE", cell.source)
        if "parameters" in cell.metadata.get("tags", []):
            assert cell.metadata.get("editable", True)
        if cell.cell_type == "markdown":
            for link in re.findall(r"\]\((?!https?:|attachment:|#)([^)#\s]+)", cell.source):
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


def test_marking_uses_the_seed_and_forgives_warnings_edited_parameters_and_file_names(tmp_path, monkeypatch):
    monkeypatch.setattr(student_edition, "build_wheel", Path)  # it is slow, and marking needs none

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
        (folder / lesson.name).unlink()
        nbformat.write(book, folder / "01_toy (1).ipynb")
    shutil.copy(folder / "01_toy (1).ipynb", folder / lesson.name)
    said = run("-m", "nbgrader", "autograde", lesson.stem, cwd=course).stderr
    assert "so that it is marked" in said and "01_toy (1).ipynb, 01_toy.ipynb. Only a file named" in said
    assert [marks(course, student, lesson)[0] for student in answers] == [1, 0]


@pytest.mark.parametrize("seed", ["", "0", "9" * 10])
def test_the_seed_must_be_chosen(seed, tmp_path):
    result = build(seed, tmp_path / "course")
    assert result.returncode == 2 and "choose a seed" in result.stderr and not any(tmp_path.iterdir())


def test_a_course_is_never_overwritten(course):
    marked = (course / "gradebook.db").read_bytes()
    result = build(SEED + 1, course)
    assert result.returncode == 2 and "may hold submissions" in result.stderr
    assert (course / "gradebook.db").read_bytes() == marked


def test_the_release_needs_no_clone(course, tmp_path):
    """Its wheel holds every file of the package, and works away from the checkout."""
    (wheel,), site = (course / "release").glob("*.whl"), tmp_path / "site"
    assert wheel.name in (course / "release" / "README.md").read_text(encoding="utf-8")
    assert not any(cell.get("outputs") for cell in nbformat.read(course / "release" / "capstone.ipynb", 4).cells)
    shutil.unpack_archive(wheel, site, "zip")
    assert files(site / "minifs") == files(Path(__file__).parents[1] / "minifs")

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    assert Path(python("-c", "import minifs; print(minifs.ASSETS)").strip()).is_relative_to(site)
    python("-m", "minifs", "avatars", "--out", "people", "--people", "1", "--each", "1")
    python("-m", "minifs", "swap", next(tmp_path.glob("people/*/*.png")), "--model", "liae", "--out", "swap.png")
    assert (tmp_path / "swap.png").exists()


def files(folder):
    return {path.relative_to(folder) for path in folder.rglob("[!.]*") if path.is_file() and path.suffix != ".pyc"}
