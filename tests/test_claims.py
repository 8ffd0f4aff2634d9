"""The ledger's verdicts follow the recorded results, and it and `docs/papers.md` leave out no part of a paper."""

import pkgutil
import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import minifs

from minifs import studies
from minifs.claims import checks, ledger
from minifs.claims.papers import CLAIMS
from minifs.methods import amazingft, ghost, liae
from minifs.settings import Settings
from minifs.studies import runner

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs" / "papers.md").read_text(encoding="utf-8")


def numbers(kind, text):
    """Every number that "Table 1" or "Tables 3–5" names."""
    spans = re.findall(rf"{kind}s?\.? (\d+)(?:–(\d+))?", text)
    return {n for first, last in spans for n in range(int(first), int(last or first) + 1)}


def test_every_claim_has_a_verdict_and_a_command():
    rows = pd.DataFrame(ledger())
    assert (
        len(rows) >= 30 and rows["paper"].nunique() == 5 and rows["claim"].is_unique and rows.map(bool).all(axis=None)
    )
    assert set(rows["verdict"]) <= {"holds", "does not hold", "inconclusive", "not testable here"}
    assert not rows["measured"].str.contains(r"\bnan\b").any()
    eyes = rows.set_index("claim").loc["Table 2: each swap differs from real clips in naming the eyes"]
    assert eyes["verdict"] == "does not hold" and "gaze against real: p = 0.004" in eyes["measured"]


@pytest.mark.parametrize(
    ("others", "verdict"),
    [(["worse"], "holds"), (["worse", "noisy"], "inconclusive"), (["noisy", "better"], "does not hold")],
)
def test_a_verdict_follows_planted_results(monkeypatch, others, verdict):
    values = {"ours": [1, 5, 9], "worse": [2, 6.1, 9.9], "better": [0, 4.1, 7.9], "noisy": [4, 3, 9.5]}
    rows = [(name, seed, value) for name, three in values.items() for seed, value in enumerate(three)]
    table = pd.DataFrame(rows, columns=["condition", "seed", "value"]).assign(metric="error", command="minifs ablate x")
    monkeypatch.setattr(checks, "recorded", lambda _: table)
    assert checks.difference("ghost", "error", "ours", others, below=0)().verdict == verdict


def test_the_ledger_says_what_was_trained_and_how_well_it_swaps():
    table = studies.recorded("amazingft").query("metric == 'identity_retrieval' and condition == 'no-gan'")
    (block,) = [block for block in minifs("claims")[1].split("\n\n") if "the GAN lowers FID" in block]
    assert "our small variant of AmazingFT" in block and f"{table['value'].mean():.0%} by no-gan" in block


@pytest.mark.parametrize(
    ("name", "condition", "metric"),
    [
        ("ghost", "1-block", "identity_retrieval"),
        ("amazingft", "2-scales", "attention_error_percent"),
        ("pipeline", "source-9x", "identity_retrieval"),
        ("forensics", "reenactment", "entropy_change_bits"),
    ],
)
def test_a_cell_of_a_study_gives_the_metrics_that_were_recorded(name, condition, metric, tmp_path):
    study = import_module(f"minifs.studies.{name}").study("smoke", {})
    table = runner.run(study, tmp_path, conditions=[condition], seeds=[0], workers=1)
    recorded = studies.recorded(name).query("condition == @condition")
    assert metric in set(recorded["metric"]) <= set(table["metric"]) and np.isfinite(table["value"]).all()


@pytest.mark.parametrize("name", studies.STUDIES)
def test_each_recorded_study_has_three_seeds_or_pairs_and_its_provenance(name):
    table = studies.recorded(name)
    assert table.groupby("condition")["cell"].nunique().min() >= 3 and np.isfinite(table["value"]).all()
    assert (
        table["command"].str.startswith(f"minifs ablate {name}").all()
        and table["commit"].str.fullmatch(r"\w{7,}").all()
    )


def test_the_recorded_gaze_study_has_the_papers_design():
    assert checks.gaze_model("gaze_error_teacher_deg").df == 44


@pytest.mark.parametrize(
    ("paper", "equations", "tables", "figures"),
    [("Gaze paper", 7, 3, 7), ("GHOST", 6, 7, 11), ("Forensics paper", 8, 2, 4), ("AmazingFT", 7, 5, 8)],
)
def test_no_numbered_part_of_a_paper_is_left_out(paper, equations, tables, figures):
    section = re.search(rf"### (The )?{paper}\n(.*?)\n#", PAGE, re.S | re.I).group(2)
    for kind, count in {"Eq": equations, "Table": tables, "Fig": figures}.items():
        assert numbers(kind, section) == set(range(1, count + 1)), kind
    assert numbers("Table", " ".join(claim for claim, *_ in CLAIMS[paper])) == set(range(1, tables + 1))


def test_each_hypothesis_has_a_row():
    named = {re.split("[,:]", claim)[0] for claim, *_ in CLAIMS["Gaze paper"]}
    assert named >= {"H1", "H2.1", "H2.2", "H3.1", "H3.2", "H3.3"}


def test_the_page_names_functions_tests_and_lessons_that_exist():
    rows = [line.split("|")[2:5] for line in PAGE.splitlines() if line.startswith("|") and " -k " in line]
    assert len(rows) > 30
    for functions, tests, lessons in rows:
        assert all(callable(pkgutil.resolve_name(f"minifs.{name}")) for name in functions.split("`")[1::2])
        for file, word in re.findall(r"`(\S+) -k (\w+)`", tests):
            assert re.search(rf"def test_\w*{word}", (ROOT / "tests" / file).read_text(encoding="utf-8")), (file, word)
        assert all(any(ROOT.glob(f"notebooks/{int(n):02}_*.ipynb")) for n in lessons.split(","))


def test_the_page_names_files_that_exist_and_every_setting_in_which_laptop_departs():
    for file in re.findall(r"`((?:papers|models|losses|methods)/\w+\.py)`", PAGE):
        assert (ROOT / "minifs" / file).is_file(), file
    sizes = {"size", "latent", "code", "encoder", "decoder", "mask", "width", "widest", "critic", "grid", "tokens"}
    schedule = {*vars(Settings()), "second_stage", "growth_steps", "people", "each"}
    for presets in liae.PRESETS, ghost.PRESETS, amazingft.PRESETS:
        departing = {name for name, _ in vars(presets["laptop"]).items() - vars(presets["paper"]).items()}
        assert not [name for name in departing - sizes - schedule if f"`{name}`" not in PAGE]
