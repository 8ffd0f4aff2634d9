import csv
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from toys import Supervised

from minifs import UserError, studies
from minifs.files import locked
from minifs.runs import Run, commit
from minifs.studies import read_results
from minifs.studies.records import curves, keep_strip, record, strips
from minifs.studies.runner import Cell, CellsFailed, Cluster, Study, recorded, run
from minifs.training import fit


def rows(value):
    return [{"judge": "truth", "metric": "error_deg", "value": value}]


def two_stages(calls=None, broken=(), start=10):
    """Each condition pretrains to a number, and each pair adds to it."""
    pretrain = {"a": Cell("a", settings={"start": start}), "b": Cell("b", settings={"start": 20})}
    cells = [Cell(c, 0, f"p{n}", {"add": n}, [pretrain[c]]) for c in pretrain for n in (1, 2)]

    def measure(cell, folder, pretrained=None):
        if calls is not None:
            calls.append(cell.condition + cell.pair)
        if cell.condition + cell.pair in broken:
            raise ValueError("no luck")
        if pretrained is None:
            (folder / "weights").write_text(str(cell.settings["start"]))
            return []
        value = int((pretrained / "weights").read_text()) + cell.settings["add"]
        return pd.DataFrame({"judge": ["truth"], "metric": "error_deg", "value": value})

    return Study("toy", cells, measure, "smoke", "experts-1")


def test_a_study_gives_one_tidy_table_with_provenance(tmp_path, capsys):
    study = two_stages(calls := [])
    table = run(study, tmp_path, workers=1)
    assert calls == ["a", "ap1", "ap2", "b", "bp1", "bp2"]
    assert list(table.columns[:6]) == ["condition", "seed", "pair", "judge", "metric", "value"]
    assert list(table.condition + table.pair) == ["ap1", "ap2", "bp1", "bp2"]
    assert list(table.value) == list(pd.read_csv(tmp_path / "results.csv").value) == [11, 12, 21, 22]
    row = table.iloc[0]
    assert (row.command, row.preset, row.commit) == ("minifs ablate toy --preset smoke", "smoke", commit())
    assert row.hardware and row.seconds >= 0
    assert study.folder(study.cells[0], tmp_path) == tmp_path / "cells" / row.cell / "work"
    printed = capsys.readouterr()
    assert "6/6" in printed.err and not printed.out


def test_only_cells_whose_inputs_changed_run_again(tmp_path):
    first = run(two_stages(), tmp_path, workers=1)
    assert run(two_stages(calls := []), tmp_path, workers=1).equals(first) and not calls
    assert list(run(two_stages(calls, start=0), tmp_path, workers=1).value) == [1, 2, 21, 22]
    assert calls == ["a", "ap1", "ap2"]
    table = run(replace(two_stages(calls := []), fingerprint="new"), tmp_path, workers=1, conditions=["b"])
    assert calls == ["b", "bp1", "bp2"] and list(table.value) == [21, 22]  # no stale rows of a


def test_a_slice_runs_what_it_needs_and_the_rest_can_follow(tmp_path):
    study = two_stages(calls := [])
    assert list(run(study, tmp_path, workers=1, conditions="b", pairs=["p2"], seeds=[0]).value) == [22]
    assert list(run(study, tmp_path, workers=1).value) == [11, 12, 21, 22]
    assert calls == ["b", "bp2", "a", "ap1", "ap2", "bp1"]


def test_an_interrupted_cell_gets_its_folder_back(tmp_path):
    def measure(cell, folder):
        if cell.seed == 1 and not any(folder.iterdir()):
            assert list(read_results(tmp_path / "results.csv").seed) == [0]
            (folder / "checkpoint").touch()
            raise KeyboardInterrupt
        return rows(len(list(folder.iterdir())))

    study = Study("toy", [Cell("a", seed) for seed in range(3)], measure)
    with pytest.raises(KeyboardInterrupt):
        run(study, tmp_path, workers=1)
    assert list(run(study, tmp_path, workers=1).value) == [0, 1, 0]


def test_failed_cells_are_named_and_the_others_kept(tmp_path):
    study = two_stages(calls := [], broken=["a", "bp1"])
    with pytest.raises(CellsFailed, match="4 of 6 cells failed") as caught:
        run(study, tmp_path, workers=1)
    a, ap1, bp1 = (study.key(cell) for cell in (study.cells[0].needs[0], study.cells[0], study.cells[2]))
    assert f"{bp1}: ValueError: no luck" in str(caught.value) and f"{ap1}: it needs {a}" in str(caught.value)
    assert "Traceback" in (tmp_path / "cells" / a / "log.txt").read_text()
    assert calls == ["a", "b", "bp1", "bp2"]
    assert list(read_results(tmp_path / "results.csv").value) == [22]
    assert len(run(two_stages(calls := []), tmp_path, workers=1)) == 4
    assert calls == ["a", "ap1", "ap2", "bp1"]


def test_a_failure_reaches_down_a_chain_of_needs(tmp_path):
    chain = Cell("c", needs=[Cell("b", needs=[Cell("a")])])
    with pytest.raises(CellsFailed, match="(?s)3 of 3.*ZeroDivisionError.*needs a_.*needs b_"):
        run(Study("toy", [chain], lambda *_: 1 / 0), tmp_path, workers=1)


@pytest.mark.parametrize("given", [None, [{"metric": "m", "value": 1}], rows("high")])
def test_a_malformed_table_fails_its_cell(tmp_path, given):
    with pytest.raises(CellsFailed, match="judge, metric and value|high"):
        run(Study("toy", [Cell("a")], lambda *_: given), tmp_path, workers=1)
    assert read_results(tmp_path / "results.csv").empty


def test_text_stays_text_and_comes_back_as_it_was(tmp_path):
    texts = ["=1+1", "+gaze", "-eye", "@SUM(1)", "\t=1", " =1", "\r=1", "'x", "a\n=1", "../é 脸", "NA", "007"]
    values = [-1.5, -np.inf, np.inf, np.nan, 0.1 + 0.2, 1e-300]

    def measure(cell, folder):
        return pd.DataFrame({"judge": cell.pair, "metric": cell.pair, "value": values})

    table = run(Study("toy", [Cell(t, 0, t) for t in texts], measure), tmp_path, workers=1, command="=cmd")
    for column in ("condition", "pair", "judge", "metric"):
        assert list(table[column][::6]) == texts
    np.testing.assert_array_equal(table.value[:6], values)
    with (tmp_path / "results.csv").open(newline="", encoding="utf-8") as file:
        fields = {field for row in csv.reader(file) for field in row}
    assert {field for field in fields if field.lstrip().startswith(tuple("=+-@"))} == {"-1.5"}
    assert len(list(tmp_path.glob("cells/*/work"))) == len(texts)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"pairs": ["p11"]}, "no pair 'p11'. Did you mean 'p1'"),
        ({"conditions": []}, "no cell"),
        ({"workers": 0}, "at least one worker"),
        ({"slurm": {}}, "Cannot use Slurm.*srun"),
    ],
)
def test_mistakes_leave_nothing_behind(tmp_path, monkeypatch, options, message):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match=message):
        run(two_stages(), tmp_path / "out", **options)
    assert not any(tmp_path.iterdir())


def test_settings_must_be_json(tmp_path):
    with pytest.raises(UserError, match="plain JSON"):
        run(Study("toy", [Cell("a", settings={"model": object()})], print), tmp_path)


def test_folders_that_hold_something_else_are_refused(tmp_path):
    (mine := tmp_path / "results.csv").write_text("mine")
    for out in (tmp_path, mine):
        with pytest.raises(UserError, match="not a study's folder"):
            run(two_stages(), out, workers=1)
    assert list(tmp_path.iterdir()) == [mine] and mine.read_text() == "mine"
    run(two_stages(), out := tmp_path / "out", workers=1)
    for change in ({"name": "other"}, {"preset": "laptop"}):
        with pytest.raises(UserError, match="holds the study 'toy' at preset 'smoke'"):
            run(replace(two_stages(), **change), out, workers=1)
    with locked(out), pytest.raises(UserError, match="is writing to"):
        run(two_stages(), out, workers=1)
    next(out.glob("cells/*/result.json")).write_text("[{")
    with pytest.raises(UserError, match="result.json is damaged"):
        run(two_stages(), out, workers=1)


def test_results_are_recorded_only_when_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(studies, "RECORDED", tmp_path / "assets")
    run(two_stages(), out := tmp_path / "out", workers=1, pairs=["p1"])
    with pytest.raises(UserError, match="2 unfinished cells"):
        record("toy", out)
    record("toy", out, whole=False)
    assert list(recorded("toy").value) == [11, 21]
    table = run(two_stages(), out, workers=1)
    assert record("toy", out) == tmp_path / "assets" / "toy.csv" and recorded("toy").equals(table)
    with pytest.raises(UserError, match="no recorded study 'tyo'. Recorded: toy"):
        recorded("tyo")
    with pytest.raises(UserError, match="letters, digits"):
        record("../toy", out)


def test_a_study_is_recorded_in_slices_with_curves_and_strips(tmp_path, monkeypatch):
    def measure(cell, folder):
        fit(Supervised(steps=60), folder)
        keep_strip(folder, torch.full((8, 3, 16, 16), cell.settings["grey"] / 255))
        return [{"judge": "toy", "metric": "grey", "value": cell.settings["grey"]}]

    monkeypatch.setattr(studies, "RECORDED", assets := tmp_path / "assets")
    for condition, grey in ("a", 10), ("b", 20), ("a", 30):
        run(Study("toy", [Cell(condition, settings={"grey": grey})], measure), out := tmp_path / str(grey), workers=1)
        record("toy", out, whole=False)
    table, logs, pictures = recorded("toy"), curves("toy"), strips("toy")
    assert dict(zip(table.condition, table.value, strict=True)) == {"a": 30, "b": 20}
    assert {file.stem for file in (assets / "toy").glob("*.webp")} == set(table.cell)
    assert pictures["a"].shape == (6, 3, 16, 16) and abs(255 * pictures["a"].mean() - 30) < 2
    assert list(logs.condition) == ["b"] * 30 + ["a"] * 30 and list(logs.step[:30]) == list(range(2, 61, 2))
    assert logs.loss[30] == pytest.approx(Run(next(out.glob("cells/*/work"))).log().loss[:2].mean(), rel=1e-3)


def test_one_strip_of_each_condition_ships_and_all_show_the_same_pair(tmp_path, monkeypatch):
    def measure(cell, folder):
        keep_strip(folder, torch.full((8, 3, 16, 16), int(cell.pair) / 255))
        return rows(0)

    monkeypatch.setattr(studies, "RECORDED", assets := tmp_path / "assets")
    cells = [Cell("a", 0, "10"), Cell("a", 1, "90"), Cell("b", 1, "90"), Cell("a", 2, "50")]
    run(Study("toy", cells, measure), tmp_path / "out", workers=1)
    record("toy", tmp_path / "out")
    assert len(list(assets.glob("toy/*"))) == 2 and curves("toy").empty
    assert [float(255 * row.mean()) for row in strips("toy").values()] == pytest.approx([90, 90], abs=2)


def test_workers_have_one_thread_are_reused_and_may_die(tmp_path, monkeypatch, capfd):
    def measure(cell, folder):
        import torch

        print("chatter")
        if cell.condition == "crash":
            os._exit(1)
        return [{"judge": "", "metric": str(os.getpid()), "value": torch.get_num_threads()}]

    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    study = Study("toy", [Cell("crash"), *(Cell("a", seed) for seed in range(6))], measure)
    with pytest.raises(CellsFailed, match="1 of 7 cells failed:\ncrash_.*terminated"):
        run(study, tmp_path, workers=2)
    table = read_results(tmp_path / "results.csv")
    workers = {int(pid) for pid in table.metric}
    assert list(table.seed) == list(range(6)) and set(table.value) == {1}
    assert len(workers) <= 2 and not any(map(psutil.pid_exists, workers))
    assert "chatter" not in capfd.readouterr().out
    assert study.folder(study.cells[1], tmp_path).with_name("log.txt").read_text() == "chatter\n"


ENDLESS = """
import os, sys, time
from minifs.studies.runner import Cell, Study, run

def measure(cell, folder):
    from toys import GAN, fit

    fit(GAN(steps=10**7, save_seconds=600), folder / "run", lambda _: (folder / f"{os.getpid()}.pid").touch())

run(Study("toy", [Cell("a")], measure), sys.argv[1], workers=2)
"""


def wait_for(condition):
    for _ in range(2400):
        if found := condition():
            return found
        time.sleep(0.05)
    pytest.fail("it never happened")


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_workers_save_and_stop_with_their_parent(tmp_path, stop):
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + ENDLESS
    parent = subprocess.Popen([sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parent)
    try:
        worker = psutil.Process(int(wait_for(lambda: list(tmp_path.glob("cells/*/work/*.pid")))[0].stem))
        parent.send_signal(getattr(signal, stop))
        assert parent.wait(120) == -getattr(signal, stop)
        assert wait_for(lambda: has_ended(worker))
        assert Run(next(tmp_path.glob("cells/*/work/run"))).step > 0
    finally:
        parent.kill()


def test_submitit_runs_the_same_cells(tmp_path):
    def measure(cell, folder, *earlier):
        (folder / "job").write_text(os.environ["SUBMITIT_LOCAL_JOB_ID"])
        return [{"judge": "", "metric": "job", "value": int((f / "job").read_text())} for f in earlier]

    study = Study("toy", [Cell("a", pair="p", needs=[first := Cell("a")])], measure)
    table = run(study, tmp_path, slurm={"cluster": "local"})
    assert list(table.value) == [int((study.folder(first, tmp_path) / "job").read_text())]


def test_closing_a_cluster_cancels_its_jobs(tmp_path):
    def task():
        (tmp_path / f"{os.getpid()}.pid").touch()
        time.sleep(600)

    cluster = Cluster(tmp_path / "jobs", {"cluster": "local"}, None)
    # The local executor cancels by SIGINT, and its jobs would inherit a background shell's deafness to that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    cluster.start([task])
    signal.signal(signal.SIGINT, before)
    job = psutil.Process(int(wait_for(lambda: list(tmp_path.glob("*.pid")))[0].stem))
    cluster.close()
    assert wait_for(lambda: has_ended(job))
