from pathlib import Path

import pytest
from toys import GAN

from minifs.training import fit
from minifs.viz.live import Live


def test_a_resumed_curve_starts_at_step_one(tmp_path):
    pytest.importorskip("IPython")
    live = Live()
    fit(GAN(steps=2), tmp_path)
    run = fit(GAN(save_seconds=0), tmp_path, live)
    assert [row["loss"] for row in live.rows] == pytest.approx(list(run.log().loss))


def test_papermill_keeps_one_small_figure(tmp_path):
    papermill, nbformat = pytest.importorskip("papermill"), pytest.importorskip("nbformat")
    code = (
        "from toys import Supervised, fit\nfrom minifs.viz.live import Live\n"
        f"run = fit(Supervised(steps=3), {str(tmp_path / 'run')!r}, Live(every_seconds=0))"
    )
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)]), tmp_path / "in.ipynb")
    done = papermill.execute_notebook(
        tmp_path / "in.ipynb",
        tmp_path / "out.ipynb",
        kernel_name="python3",
        language="python",
        cwd=Path(__file__).parent,
    )
    (figure,) = [output for output in done.cells[0].outputs if "image/jpeg" in output.get("data", {})]
    assert 5_000 < len(figure.data["image/jpeg"]) < 100_000


def test_a_kernel_interrupt_stops_the_cell_without_a_traceback(tmp_path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    train = f"fit(GAN(), {str(tmp_path)!r}, lambda p: p.step == 2 and signal.raise_signal(signal.SIGINT))"
    codes = [f"import signal\nfrom toys import GAN, fit\n{train}\nprint('went on')", train]
    book = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in codes])
    nbclient.execute(book, cwd=Path(__file__).parent, kernel_name="python3", allow_errors=True)
    stopped, resumed = ("".join(output.get("text", "") for output in cell.outputs) for cell in book.cells)
    assert "Stopped, with step 2 saved" in stopped and "went on" not in stopped and "from step 2 of 6" in resumed
    assert (book.cells[0].outputs[-1].ename, book.cells[0].outputs[-1].traceback) == ("KeyboardInterrupt", [])
