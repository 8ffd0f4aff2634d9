"""What a learner gets: the working copy, its checks, the tour's page and the capstone."""

import re

import nbclient
import nbformat
import pytest
import torch
import working_copy
from nbformat.v4 import new_code_cell, new_notebook
from stamp import LESSONS

from minifs.methods import liae
from minifs.runs import Run


def test_the_copy_has_blanks_and_is_never_overwritten(tmp_path):
    folder = tmp_path / "my lab"
    assert working_copy.fill(folder) == [path.name for path in [*LESSONS, working_copy.CAPSTONE]]
    assert (folder / ".gitignore").read_text() == "*\n"
    for path in folder.glob("*.ipynb"):
        assert not re.search('marking_seed|SOLUTION|HIDDEN TESTS|"output_type"', path.read_text(encoding="utf-8"))
        for cell in filter(working_copy.is_answer, nbformat.read(path, 4).cells):
            assert re.search("YOUR (CODE|ANSWER) HERE", cell.source)
    (folder / LESSONS[0].name).write_text("my work")
    (folder / LESSONS[1].name).unlink()
    assert working_copy.fill(folder) == [LESSONS[1].name] and (folder / LESSONS[0].name).read_text() == "my work"


def test_checks_give_verdicts_and_a_users_mistake_only_its_message():
    check = "assert twice(0) == 0, 'nothing stays nothing'\nassert twice(3) == 6\ntwice(4)"
    verdicts = {
        "def twice(x):\n    raise NotImplementedError()": "Not answered yet",
        "raise NotImplementedError()": "Not answered yet",
        "twice = lambda x: x + 2": "✗ Not yet: nothing stays nothing\n",
        "twice = lambda x: x * x": "This does not hold:\n    assert twice(3) == 6\n",
        "def twice(x):\n    return 2 / x": "division by zero\nIt arose in `twice`:\n    return 2 / x\n",
        "del twice": "Have you run the cells above?",
        "twice = lambda x: 2 * x": "8✓ Correct.\n",
    }
    cells = [new_code_cell("from minifs import UserError")]
    for answer in verdicts:
        cells += [new_code_cell(answer, metadata={"nbgrader": {"solution": True}})]
        cells += [new_code_cell(check, metadata={"nbgrader": {"grade": True}})]
    cells += [new_code_cell("raise UserError('Choose another.')", metadata={"tags": ["raises-exception"]})]
    done = nbclient.execute(working_copy.with_verdicts(new_notebook(cells=cells)), kernel_name="python3")
    for cell, verdict in zip(done.cells[2::2], verdicts.values(), strict=True):
        assert verdict in "".join(output.get("text") or output.data["text/plain"] for output in cell.outputs)
    assert done.cells[-1].outputs[0].traceback == ["UserError: Choose another."]


def test_the_tours_page_opens_on_its_picture_and_needs_no_network():
    pytest.importorskip("latex2mathml")
    import tour_page

    soup = tour_page.BeautifulSoup(tour_page.page(nbformat.read(LESSONS[0], 4)), "html.parser")
    assert soup.h1.find_next_sibling().img and soup.select("math[display=block]") and not soup.select("script, link")
    assert all(tag["src"].startswith("data:image/") for tag in soup.select("img"))
    assert all(tag["href"].startswith(("#", "https://")) for tag in soup.select("a[href]"))
    assert not re.search(r"SOLUTION|HIDDEN TESTS|One point|\$\$", soup.body.text)


LOSSES = """
import pytest
from minifs.geometry import LIPS, PUPILS, soft_hull

lips = lambda step, images: step.experts.landmarks(images)[0][:, LIPS]
for my_loss in (
    lambda s: (torch.fft.rfft2(s.y).abs() - torch.fft.rfft2(s.y_hat).abs()).abs(),
    lambda s: soft_hull(s.landmarks[:, PUPILS][:, :1], s.y.shape[-1], 0.03) * (s.y - s.y_hat).abs(),
    lambda s: (lips(s, s.swap) - lips(s, s.target)).abs(),
    lambda s: s.face_hat.diff(dim=2).abs(),
):
    try_loss()
for my_loss in lambda s: s.y, lambda s: 0 * s.swap, lambda s: s.experts.judge(s.swap).gaze_deg:
    with pytest.raises(UserError, match="no gradient"):
        try_loss()
"""


def test_the_capstone_keeps_each_loss_apart_and_its_baseline_is_lesson_threes(tmp_path):
    """It runs to the end, then again with another loss, and then tries each suggested loss on one batch."""
    book = nbformat.read(working_copy.CAPSTONE, 4)
    assert any("image/png" in output.get("data", {}) for cell in book.cells for output in cell.get("outputs", []))
    book.cells[1].source += "\npreset, pairs, steps = 'smoke', [(20, 26)], 2"
    (experiment,) = (cell.source for cell in book.cells if "runner.run(" in cell.source)
    book.cells += map(new_code_cell, ["def my_loss(step):\n    return step.y_hat", experiment, LOSSES])
    nbclient.execute(book, cwd=tmp_path, kernel_name="python3")
    assert len({path.read_bytes() for path in tmp_path.glob("runs/*/experiment-*/results.csv")}) == 2
    settings = {"condition": "em", "source_person": 20, "target_person": 26, "steps": 2, "decay_steps": 2}
    plain = liae.train(tmp_path / "em", preset="smoke", **settings).weights()
    trainings = [Run(folder).weights() for folder in tmp_path.glob("runs/*/trainings/cells/weight_*/work")]
    same = [all(torch.allclose(value, plain[name]) for name, value in one.items()) for one in trainings]
    assert sorted(same) == [False, False, True]
