"""A user's own method: the example of docs/extending.md, run from the page, and the mistakes that are named."""

import json
import re
import runpy
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pytest
import torch
from commands import answer, refusal

from minifs import UserError
from minifs.evaluation import Trial, score, unseen_pairs
from minifs.evaluation.measure import difference
from minifs.media.marks import is_marked
from minifs.methods import load_swapper
from minifs.methods.own import names_code
from minifs.methods.restorer import Restored
from minifs.studies import pipeline
from minifs.swap import NoSwap

PAGE = Path(__file__).parents[1] / "docs" / "extending.md"
SHORTER = {":500]": ":8]", "steps=600": "steps=3", "pairs(100)": "pairs(2)", "count 100": "count 2"}
SHORTER |= {"--preset laptop": "--preset smoke --seed 0 --workers 1"}


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    for name in ("tiny", "mine", "neighbour"):
        sys.modules.pop(name, None)


@pytest.fixture(scope="module")
def trial():
    return Trial.of(unseen_pairs(2))


def test_the_pages_example_trains_swaps_and_is_scored():
    text = PAGE.read_text(encoding="utf-8")
    for full, short in SHORTER.items():
        assert full in text
        text = text.replace(full, short)
    method, usage, commands = re.findall(r"```\w+\n(.*?)```", text, re.DOTALL)
    Path("tiny.py").write_text(method, encoding="utf-8")
    runpy.run_path("tiny.py", run_name="__main__")
    load_swapper("tiny:TinySwapper")  # as in a script, the folder's modules can now be imported
    exec(usage, names := {})
    ours = names["table"].set_index(["condition", "metric"])["value"]
    gap = ours["tiny", "gaze_error_deg"] - ours["ghost", "gaze_error_deg"]
    assert ours["tiny minus ghost", "gaze_error_deg"] == pytest.approx(gap) and is_marked("swap.png")

    swapped, scored, _ = (answer(line.removeprefix("minifs ")) for line in commands.splitlines())
    saved = pd.read_csv("report/scores.csv").set_index(["condition", "metric"])["value"]
    assert swapped["swapped"] == 1 and scored["gaze_error_deg"] == pytest.approx(ours["ghost", "gaze_error_deg"], 1e-3)
    assert saved["tiny.py:TinySwapper minus ghost", "gaze_error_deg"] == pytest.approx(gap)
    study = pd.read_csv("study/results.csv").set_index(["condition", "metric"])["value"]
    assert study["tiny:TinySwapper", "true_swap_psnr_db"] < study["adaptive", "true_swap_psnr_db"]

    header = json.loads(Path("runs/tiny/settings.json").read_text())
    Path("runs/tiny/settings.json").write_text(json.dumps(header | {"method": "mine:make"}))
    Path("mine.py").write_text("open('imported', 'w').close()")
    assert "module:name" in refusal("evaluate --model runs/tiny") and not Path("imported").exists()


@dataclass
class Returns(NoSwap):
    output: Any = None

    def __call__(self, target, code):
        return self.output(target.images, torch.ones_like(target.images[:, :1]))


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (lambda x, m: x, "two torch tensors.*gave: Tensor"),
        (lambda x, m: (x.numpy(), m), "gave: ndarray, Tensor"),
        (lambda x, m: (x.permute(0, 2, 3, 1), m), r"images have the shape \(1, 64, 64, 3\).*\(1, 3, 64, 64\)"),
        (lambda x, m: (x, m[:, 0]), r"masks have the shape \(1, 64, 64\)"),
        (lambda x, m: (2 * x - 1, m), r"images run from -0.*\(x \+ 1\) / 2"),
        (lambda x, m: (x, (255 * m).byte()), "masks run from 255 to 255.*x / 255"),
        (lambda x, m: (x / 0 * 0, m), "NaN"),
    ],
)
@pytest.mark.parametrize("restored", [False, True])
def test_a_wrong_output_is_named(trial, output, cause, restored):
    swapper = Returns(output=output)
    with pytest.raises(UserError, match=cause):
        trial.swap(Restored(swapper) if restored else swapper)


def test_the_swapper_at_fault_is_named():
    with pytest.raises(UserError, match="'second'.*NaN"):
        score({"first": NoSwap(), "second": Returns(output=lambda x, m: (x, m * torch.nan))}, unseen_pairs(1))


def test_a_swapper_of_another_size_is_resized_to_the_trial(trial):
    assert torch.equal(trial.swap(NoSwap(96)), trial.target.images)
    warp = load_swapper("warp")
    large, small = trial.swap(warp), trial.swap(type(warp)(64))
    assert (large - small).abs().mean() < 0.25 * (small - trial.target.images).abs().mean()


def test_differences_are_paired():
    faces = pd.DataFrame({"condition": [*"aaabbb"], "pair": [1, 2, 3] * 2, "gaze_error_deg": [10, 20, 30, 11, 22, 33]})
    rows = difference(faces.assign(nearer_source=[0, 1, 1, 1, 1, 1]), "b", "a").set_index("metric")
    # Student's t for two degrees of freedom is 4.303. The differences are 1, 2, 3 and 1, 0, 0.
    assert rows.loc["gaze_error_deg", ["value", "high"]].tolist() == pytest.approx([2, 2 + 4.303 / 3**0.5], abs=1e-3)
    assert rows.loc["nearer_source", "low"] == pytest.approx((1 - 4.303) / 3, abs=1e-3)


def test_a_studys_cells_follow_what_the_swapper_draws():
    plain, darker = (Returns(output=lambda x, m, power=power: (x**power, m)) for power in (1, 2))
    assert pipeline.behaviour(plain) == pipeline.behaviour(plain) != pipeline.behaviour(darker)


def test_only_a_name_of_code_is_imported(monkeypatch):
    assert all(map(names_code, ["m:make", "my.methods:Swapper", r"C:\work\my method.py:make", "~/a.py:make"]))
    assert not any(map(names_code, ["ghost", r"C:\runs\pair", "C:/runs/pair", "runs/a:b", "runs/12:30"]))
    monkeypatch.setattr("os.path.isdir", lambda path: str(path) == "pair:best")
    assert not names_code("pair:best")


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("absent:make", "No module named 'absent'"),
        ("absent.py:make", "absent.py does not exist"),
        ("mine:maker", "no attribute 'maker'"),
        ("mine:broken", r"ZeroDivisionError in .*mine.py, line 2"),
        ("mine:dict", "not a swapper: it has no size, one_shot, encode"),
    ],
)
def test_a_swapper_that_cannot_be_loaded_is_one_message(model, cause):
    Path("neighbour.py").write_text("from builtins import dict")
    Path("mine.py").write_text("from neighbour import dict\ndef broken(): 1 / 0")
    assert re.search(cause, refusal(f"evaluate --model {model}"))
