"""The ledger's verdicts follow the recorded results, and it and `docs/papers.md` leave out no part of a paper."""

import pkgutil
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from minifs import studies
from minifs.claims import checks, ledger
from minifs.claims.papers import CLAIMS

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
    assert set(rows["verdict"]) == {"holds", "does not hold", "inconclusive", "not testable here"}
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
    assert checks.difference("x", "error", "ours", others, below=0)().verdict == verdict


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
