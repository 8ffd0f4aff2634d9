import base64
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from toys import GAN

from minifs import UserError, viz
from minifs.media.marks import is_marked
from minifs.media.video import Video, write_video
from minifs.training import fit
from minifs.viz.live import Live, chart


def test_a_resumed_curve_starts_at_step_one(tmp_path):
    pytest.importorskip("IPython")
    live = Live()
    fit(GAN(steps=2), tmp_path)
    run = fit(GAN(save_seconds=0), tmp_path, live)
    assert [row["loss"] for row in live.rows] == pytest.approx(list(run.log().loss))
    fit(GAN(), tmp_path, again := Live())  # it is finished, and is drawn all the same
    assert again.rows == run.log().to_dict("records")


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


def test_a_progress_bar_leaves_nothing_in_a_saved_notebook_even_if_its_loop_ends_early():
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    bar = "progress_bar(range(9), 9, 'clip.mp4', delay=0, leave={})"
    codes = [f"from minifs.files import progress_bar\nfor n in {bar.format(False)}:\n    if n == 2:\n        break"]
    codes += [f"for n in {bar.format(True)}:\n    pass"]
    book = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in codes])
    nbclient.execute(book, kernel_name="python3")
    (stopped,), (kept,) = (cell.outputs for cell in book.cells)
    assert stopped.data == {"text/plain": ""} and re.match(r"clip.mp4: 100%.* 9/9", kept.data["text/plain"])
    assert "widgets" not in book.metadata


def test_the_legend_is_clear_of_the_curves_and_the_preview():
    rows = [{"step": step, "seconds": step} | {f"a long name {n}": n + step for n in range(12)} for step in (1, 2)]
    figure = chart(rows, np.zeros((24, 48, 3)), ["source", "target", "swap"])
    figure.draw_without_rendering()
    curves, preview = figure.axes
    assert not any(curves.get_legend().get_window_extent().overlaps(axes.bbox) for axes in figure.axes)
    assert [label.get_text() for label in preview.get_yticklabels()] == ["source", "target", "swap"]


def test_clips_play_side_by_side_at_their_own_speed(tmp_path, monkeypatch):
    shown = {}
    monkeypatch.setattr("IPython.display.display", lambda bundle, raw: shown.update(bundle))
    write_video(tmp_path / "slow.mp4", [np.full((32, 32, 3), 20 * n, np.uint8) for n in range(10)], fps=5)
    red = torch.tensor([0.8, 0.2, 0.1]).view(3, 1, 1).expand(30, 3, 31, 33)
    viz.play({"file": tmp_path / "slow.mp4", "tensor": red}, fps=10, seconds=1, height=63)
    (played := tmp_path / "played.mp4").write_bytes(base64.b64decode(re.search('base64,(.*)"', shown["text/html"])[1]))
    frames = np.stack([frame.image for frame in Video(played)]).astype(int)
    assert list(frames[:, 60, 20, 0]) == pytest.approx([20 * (n // 2) for n in range(10)], abs=6)
    assert list(frames[0, 60, -20]) == pytest.approx([204, 51, 26], abs=6) and is_marked(played)
    for wrong in [], red[0], np.zeros((2, 8, 8, 3)), "missing.mp4":
        with pytest.raises(UserError):
            viz.play(wrong)
