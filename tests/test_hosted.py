"""The set-up cell for hosted notebooks, and the script that stamps it."""

import importlib.util
import shlex
from importlib.metadata import version
from types import SimpleNamespace

import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager
from stamp import LESSONS, setup_source, stamp


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_each_lesson_has_the_current_cell_after_its_title(lesson):
    title, setup, *_ = nbformat.read(lesson, 4).cells
    assert title.source.startswith("# ") and setup.source == setup_source(), "run course/stamp.py"


def test_stamping_keeps_outputs_and_can_be_repeated(tmp_path):
    new, path = nbformat.v4, tmp_path / "lesson.ipynb"
    two = new.new_output("execute_result", {"text/plain": "2"}, execution_count=1)
    cells = [new.new_markdown_cell("# Title"), new.new_code_cell("1 + 1", execution_count=1, outputs=[two])]
    nbformat.write(new.new_notebook(cells=cells), path)
    stamp(path, "old")
    stamp(path, "new")
    once = path.read_bytes()
    stamp(path, "new")
    _, setup, last = nbformat.read(path, 4).cells
    assert path.read_bytes() == once and setup.source == setup_source("new") and setup.metadata.tags == ["setup"]
    assert (setup.execution_count, last.execution_count) == (1, 2) and last.outputs == [two | {"execution_count": 2}]


def pip_calls(repository, missing, monkeypatch):
    """Run the cell as if these modules were missing, and note what it asks of pip."""
    calls, names = [], {}
    shell = SimpleNamespace(run_line_magic=lambda name, line: calls.append([name, *shlex.split(line.format(**names))]))
    names["get_ipython"] = lambda: shell
    with monkeypatch.context() as patch:
        patch.setattr(importlib.util, "find_spec", lambda name: name not in missing)
        exec(TransformerManager().transform_cell(setup_source(repository)), names)
    return calls


def test_it_does_nothing_where_minifs_is_installed(monkeypatch):
    assert pip_calls("", [], monkeypatch) == pip_calls("file:///minifs", [], monkeypatch) == []


def test_it_holds_what_the_host_has(monkeypatch):
    held = [f"{name}=={version(name)}" for name in ("torch", "numpy")]
    calls = pip_calls("file:///minifs", ["minifs", "torchvision"], monkeypatch)
    assert calls == [["pip", "install", "--quiet", "git+file:///minifs", "ipywidgets", *held]]


def test_it_asks_for_an_address(monkeypatch):
    with pytest.raises(RuntimeError, match="Set REPOSITORY"):
        pip_calls("", ["minifs"], monkeypatch)
