"""The studies' grids have the designs that the docs state."""

from collections import Counter
from dataclasses import asdict, replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch

from minifs import UserError, studies
from minifs.checkpoints import Checkpoints, Diverged
from minifs.evaluation import Trial, unseen_pairs
from minifs.evaluation.measure import CONTROLS, JUDGES
from minifs.studies import gaze, ghost, labels, recipes, records, runner

LONG = {"steps": "6000", "decay_steps": "6000"}


def test_every_metric_of_a_swap_has_a_name_in_words():
    assert set(JUDGES) <= set(labels.NAMES) and labels.label("eyes_psnr_db") == "PSNR of the eyes (dB)"


def test_each_gaze_condition_has_three_pretrainings_that_share_the_pairs_evenly():
    cells = [cell for cell in gaze.study("laptop", LONG).cells if cell.condition not in CONTROLS]
    counts = Counter((cell.condition, cell.needs[0].settings["seed"]) for cell in cells)
    wanted = dict.fromkeys([*gaze.CONDITIONS, "best"], 4) | dict.fromkeys([*gaze.VARIANTS, *gaze.BEST_WITHOUT], 1)
    assert counts == {(name, seed): count for name, count in wanted.items() for seed in range(3)}
    assert len({(cell.pair, cell.seed) for cell in cells}) == 12
    best, *others = (cell for cell in cells if cell.pair == "6>0" and cell.settings["condition"] == "best")
    changed = [name for cell in others for name, _ in cell.settings.items() - best.settings.items()]
    assert changed == [name for name in gaze.liae.LIAESettings.FORMERLY if name.startswith("best_")]


def test_a_lucky_pretraining_misleads_the_model_over_pairs_but_not_the_one_over_seeds():
    rng, luck = np.random.default_rng(0), {("gaze", 0): -0.6}
    rows = [
        (name, seed, str(pair), luck.get((name, seed), 0) + rng.normal(0, 0.02))
        for seed, pairs in enumerate(gaze.SEEDS)
        for pair in pairs
        for name in gaze.CONDITIONS
    ]
    table = pd.DataFrame(rows, columns=["condition", "seed", "pair", "value"]).assign(metric="log_error")
    pairs, seeds = (model.contrasts.loc["gaze", "dfl"] for model in gaze.models(table, "error").values())
    assert (pairs["df"], seeds["df"]) == (44, 8) and pairs["p"] < 0.01 and seeds["p"] > 0.1


def test_the_distilled_ghost_learns_from_its_own_seeds_unet():
    students = ghost.study("laptop", {}).select(condition="1-block-distilled")
    assert [(cell.needs[0].condition, cell.needs[0].seed) for cell in students] == [("unet", n) for n in range(3)]


@pytest.mark.parametrize(
    ("method", "stage", "step"), [("ghost", "second_stage", 3000), ("amazingft", "growth_steps", 1800)]
)
def test_a_papers_recipe_changes_only_in_size_and_the_ladder_leads_from_it_to_ours(method, stage, step, monkeypatch):
    published, laptop = recipes.PRESETS[method]["paper"], recipes.PRESETS[method]["laptop"]
    cell = recipes.study("laptop", LONG, f"{method}-paper").cells[9]
    paper = published.restore({name: value for name, value in cell.settings.items() if name != "test_pairs"})
    sizes = {"size", "width", "widest", "critic", "grid", "tokens", "people", "each", "steps", "save_seconds"}
    assert {name for name, _ in asdict(paper).items() - asdict(published).items()} - sizes == {stage}
    assert (paper.size, paper.steps, getattr(paper, stage), paper.decay_steps) == (laptop.size, 6000, step, 0)

    monkeypatch.setitem(recipes.PRESETS[method], "laptop", retuned := replace(laptop, clip=7))
    rungs = recipes.ladder(*recipes.ends(method, "laptop", {}))
    assert list(rungs.values())[-1] == retuned and any(name.endswith("-clip") for name in rungs)
    changed = [name for a, b in pairwise(rungs.values()) for name, _ in asdict(b).items() - asdict(a).items()]
    assert len(changed) == len(set(changed)) and not set(changed) & sizes
    with pytest.raises(UserError, match="sets rate"):
        recipes.study("laptop", {"rate": 1}, f"{method}-paper")


@pytest.mark.parametrize(
    ("name", "condition", "good"), [("ghost-paper", "unet", 2), ("amazingft-ladder", "0-paper", 0)]
)
def test_a_diverged_training_is_recorded_with_its_last_good_swaps(name, condition, good, tmp_path, monkeypatch):
    def check(self, *given, **options):
        if self.step > good:
            raise Diverged("planted")

    monkeypatch.setattr(Checkpoints, "check", check)
    table = studies.ablate(name, tmp_path, "smoke", [condition], seeds=[0], workers=1, changes={"save_seconds": 0})
    values = table[table["condition"] == condition].set_index("metric")["value"]
    assert (values["diverged"], values["steps"], "identity_retrieval" in values) == (1, good, bool(good))
    monkeypatch.setattr(studies, "RECORDED", tmp_path / "assets")
    records.record(name, tmp_path, whole=False)
    pictures, trial = records.strips(name), Trial.of(unseen_pairs(4), size=32)
    assert len(records.curves(name)) == good and (condition in pictures) == bool(good)
    for row, truth in {"source": trial.portraits.images, "target": trial.target.images}.items():
        assert (pictures[row] - truth).abs().mean() < 0.03


def test_the_figure_of_strips_puts_each_conditions_swaps_under_its_name(tmp_path):
    greys = {"true swap": 0.8, "b": 0.6, "a": 0.4, "no swap": 0.2}

    def measure(cell, folder):
        sources = torch.zeros(1, 3, 16, 16) if cell.condition == "no swap" else None
        records.keep_strip(folder, torch.full((2, 3, 16, 16), greys[cell.condition]), sources)
        return [{"judge": "", "metric": "", "value": 0}]

    runner.run(runner.Study("toy", list(map(runner.Cell, greys)), measure), tmp_path, workers=1)
    shown = {ax.get_title(): ax.images[0].get_array().mean() for ax in records.show_strips(tmp_path, ["a"]).axes[:4]}
    assert shown == pytest.approx({"source": 0, "target": 0.2, "a": 0.4, "true swap": 0.8}, abs=0.02)
    with pytest.raises(UserError, match="no learning curves"):
        records.plot_curves(tmp_path)


def test_what_ships_beside_the_tables_is_small():
    assert sum(file.stat().st_size for file in studies.RECORDED.glob("*/*")) < 2e6
