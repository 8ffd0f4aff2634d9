"""The ledger's verdicts follow the recorded results, and the recorded results are whole."""

import numpy as np
import pandas as pd
import pytest

from minifs import studies
from minifs.claims import checks, ledger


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
