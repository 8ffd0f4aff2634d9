"""Each lesson at `laptop`, in order and from an empty cache, and each widget's answer to its sliders."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import nbformat
import papermill
from timing import Row, row

LESSONS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
# Run straight after a widget's cell, whose output is the widget. The time is the kernel's, without the browser's.
SLIDE = """
import statistics, time
times = []
for share in (0.1, 0.9, 0.3, 0.7, 0.2, 0.8):
    for slider in Out[max(Out)].children[1].children[:-1]:
        began = time.perf_counter()
        slider.value = slider.min + share * (slider.max - slider.min)
        times.append(time.perf_counter() - began)
print(1000 * statistics.median(times))
"""


def number(lesson: Path) -> str:
    """Such as "03" or "02b"."""
    return lesson.name.partition("_")[0]


def widget_rows(only: str) -> Iterator[Row]:
    for lesson in LESSONS:
        book, name = nbformat.read(lesson, 4), f"Slider of lesson {number(lesson)}, to 150 ms"
        places = [n for n, cell in enumerate(book.cells) if cell.cell_type == "code" and "explore(" in cell.source]
        if places and only in name.lower():
            book.cells[places[-1] + 1 :] = [nbformat.v4.new_code_cell(SLIDE)]
            short = {"steps": 2} if "steps" in papermill.inspect_notebook(lesson) else {}  # it draws no slower
            with tempfile.TemporaryDirectory() as empty:
                nbformat.write(book, file := Path(empty, lesson.name))
                done = papermill.execute_notebook(file, None, short, cwd=empty, progress_bar=False)
            ms = float(done.cells[-1].outputs[0].text)
            yield row(name, 150 / ms, 1, ms={"answer": round(ms, 1)})


def lesson_rows(only: str, folder: Path) -> Iterator[Row]:
    if only not in "all lessons":
        return
    seconds = {}
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, MINIFS_CACHE=f"{empty}/cache"):
        for lesson in LESSONS:
            done = papermill.execute_notebook(lesson.resolve(), folder / lesson.name, cwd=empty, progress_bar=False)
            seconds[number(lesson)] = round(done.metadata.papermill["duration"])
    yield row("Slowest lesson, to 10 minutes", 600 / max(seconds.values()), 1, seconds=seconds)
    yield row("All lessons, to 75 minutes", 4500 / sum(seconds.values()), 1)
