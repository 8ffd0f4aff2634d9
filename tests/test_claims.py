"""The ledger's verdicts follow the recorded results, and it and `docs/papers.md` leave out no part of a paper."""

import json
import pkgutil
import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import minifs

from minifs import UserError, studies
from minifs.claims import checks, ledger, rules
from minifs.claims.papers import CLAIMS, SHAPE
from minifs.claims.results import GAZE, Results
from minifs.methods import amazingft, ghost, liae
from minifs.settings import Settings
from minifs.studies import gaze, runner
from minifs.studies.records import record

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs" / "papers.md").read_text(encoding="utf-8")
LEARNT = {"identity_retrieval": 0.9, "identity_to_source": 0.6}
COMPARISONS = [c.check for claims in CLAIMS.values() for c in claims if isinstance(c.check, checks.Comparison)]


def numbers(kind, text):
    """Every number that "Table 1" or "Tables 3–5" names."""
    spans = re.findall(rf"{kind}s?\.? (\d+)(?:–(\d+))?", text)
    return {n for first, last in spans for n in range(int(first), int(last or first) + 1)}


def planted(study, cells, steps=4000):
    """The results of a study whose `cells` map each condition to its metrics: one value, or one for each seed."""
    rows = [
        (name, seed, metric, value, f"{name}{seed}")
        for name, metrics in cells.items()
        for metric, values in ({"steps": steps} | LEARNT | metrics).items()
        for seed, value in enumerate(np.broadcast_to(values, 3))
    ]
    table = pd.DataFrame(rows, columns=["condition", "seed", "metric", "value", "cell"])
    return Results(study, table.assign(pair="", command=f"minifs ablate {study}"))


def test_every_claim_has_a_verdict_and_is_counted_once():
    rows = pd.DataFrame(ledger())
    assert len(rows) >= 30 and rows["paper"].nunique() == 5 and rows["claim"].is_unique and rows["id"].is_unique
    assert rows[["paper", "claim", "reported", "measured", "scale", "verdict", "command"]].map(bool).all(axis=None)
    assert set(rows["verdict"]) <= set(rules.VERDICTS) and not rows["measured"].str.contains(r"\bnan\b").any()
    assert all(any(ROOT.glob(f"notebooks/{n:02}_*.ipynb")) for n in rows["lesson"])
    eyes = rows.set_index("id").loc["gaze-eyes-named"]
    assert (eyes["verdict"], eyes["agrees"]) == ("does not hold", False)
    assert re.search(r"p = 0.004\d* for gaze against real", eyes["measured"])
    compared = [(c.study, c.metric, frozenset([a, b])) for c in COMPARISONS for a in c.conditions for b in c.than]
    assert len(compared) == len(set(compared))


def test_each_claim_compares_conditions_that_its_study_has():
    for name in "gaze", "ghost", "amazingft":
        grid = {cell.condition for cell in import_module(f"minifs.studies.{name}").study("smoke", {}).cells}
        assert {condition for check in COMPARISONS if check.study == name for condition in check.names} <= grid


@pytest.mark.parametrize(
    ("others", "verdict"),
    [
        (["worse"], "holds"),
        (["worse", "noisy"], "inconclusive"),
        (["noisy", "better"], "does not hold"),
        (["barely worse"], "no difference that matters"),
        (["at the margin"], "inconclusive"),
        (["longer"], "inconclusive"),
        (["diverged"], "inconclusive"),
        (["never run"], "inconclusive"),
    ],
)
def test_a_verdict_follows_planted_results(others, verdict):
    ours, noise = np.array([1, 5, 9]), np.array([0, 0.01, -0.01])
    gaps = {"unet": 0, "worse": 1, "better": -1, "noisy": 200 * noise, "barely worse": 0.1, "at the margin": 0.2}
    cells = {name: {SHAPE: ours + gap + noise * (name != "unet")} for name, gap in gaps.items()}
    cells |= {"longer": cells["worse"] | {"steps": 8000}, "diverged": cells["worse"] | {"diverged": 1}}
    assert checks.lower("ghost", SHAPE, "unet", *others)(planted("ghost", cells)).verdict == verdict


@pytest.mark.parametrize(
    ("ssim", "identity", "verdict"),
    [(0.9, 0.6, "holds"), (0.9, 0.5, "inconclusive"), (0.7, 0.5, "does not hold"), (0.7, 0.7, "inconclusive")],
)
def test_swapping_less_wins_no_claim(ssim, identity, verdict):
    cells = {"full": {"ssim_to_target": ssim, "identity_to_source": identity}, "no-gan": {"ssim_to_target": 0.8}}
    assert (
        checks.higher("amazingft", "ssim_to_target", "full", "no-gan")(planted("amazingft", cells)).verdict == verdict
    )


def test_the_rules_know_each_metric_on_which_no_swap_beats_the_true_swap():
    tables = pd.concat([studies.recorded("ghost"), studies.recorded("gaze").query("metric == 'gaze_detector_auc'")])
    means = tables.pivot_table("value", "metric", "condition")[["no swap", "true swap"]].dropna()
    for name in means.index.intersection(list(rules.METRICS)):
        better = 1 if re.search("psnr|ssim|identity", name) else -1
        idle, true = better * means.loc[name]
        assert rules.METRICS[name].idle == (better if idle > true else 0), name


@pytest.mark.parametrize(
    ("baseline", "verdict"),
    [({}, "holds"), ({"identity_retrieval": 0.74}, "not learnt"), ({"eye_in_head_error_deg": 17}, "not learnt")],
)
def test_a_gaze_verdict_needs_a_baseline_that_swaps_and_moves_its_eyes(baseline, verdict):
    errors = {"dfl": np.array([8.0, 9, 10]), "gaze": np.array([6, 6.9, 7.4])}
    cells = {name: {GAZE: e, f"log_{GAZE}": np.log(e), "eye_in_head_error_deg": e} for name, e in errors.items()}
    cells |= {"dfl": cells["dfl"] | baseline, "constant gaze": {"eye_in_head_error_deg": 18}}
    finding = checks.lower("gaze", GAZE, "gaze", "dfl")(planted("gaze", cells))
    assert finding.verdict == verdict and "-24.8%" in finding.measured


def test_an_untrained_baseline_gets_not_learnt_however_clear_the_difference(tmp_path, monkeypatch):
    table = studies.ablate("ghost-paper", out := tmp_path / "out", "smoke", ["unet"], seeds=[0], workers=1)
    untrained = table.query("condition == 'unet' and metric == 'identity_retrieval'")["value"].item()
    rows = json.loads(minifs(f"claims --results {out} --json")[1])
    assert len(rows) == 7 and {row["yours"]["verdict"] for row in rows} == {"not learnt"}
    assert (rows[0]["yours"]["recipe"], rows[0]["yours"]["steps"], rows[0]["yours"]["agrees"]) == ("paper", 3, None)

    monkeypatch.setattr(studies, "RECORDED", tmp_path / "assets")
    record("ghost-paper", out, whole=False)
    assert [(row["id"], row["verdict"]) for row in ledger(ids=["ghost-unet"])] == [
        ("ghost-unet", "not testable here"),
        ("ghost-unet-paper", "not learnt"),
    ]
    for retrieval, verdict in (untrained, "not learnt"), (0.75, "holds"):
        cells = {"unet": {SHAPE: 2, "identity_retrieval": retrieval}, "resnet": {SHAPE: 4}}
        assert checks.lower("ghost", SHAPE, "unet", "resnet")(planted("ghost", cells)).verdict == verdict


def test_the_text_begins_with_a_summary_and_says_what_was_trained():
    table = studies.recorded("amazingft").query("metric == 'identity_retrieval' and condition == 'full'")
    summary, block, *_ = (" ".join(block.split()) for block in minifs("claims amazingft-gan-fid")[1].split("\n\n"))
    assert summary.startswith("AmazingFT. Judged on our recipe: 1 ") and "lesson 9" in block and " steps." in block
    assert "our small variant of AmazingFT" in block and f"retrieves {table['value'].mean():.1%} of" in block
    assert {row["paper"] for row in ledger("forensics")} == {"Forensics paper"}


def test_a_released_study_gets_verdicts_and_mistakes_get_a_message(tmp_path):
    rows = ledger(results=(released := ROOT / "tests" / "data" / "released" / "study"))
    assert len(rows) == 9 and {row["yours"]["verdict"] for row in rows} == {"inconclusive"}  # it ran only a control
    for options, message in [
        ({"paper": "gost"}, "Did you mean 'ghost'"),
        ({"ids": ["gaze-los"]}, "Did you mean 'gaze-loss'"),
        ({"paper": "ghost", "ids": ["gaze-loss"]}, "No claim matches"),
        ({"results": tmp_path}, "not a study's folder"),
        ({"results": released, "paper": "ghost"}, "None of these claims"),
    ]:
        with pytest.raises(UserError, match=message):
            ledger(**options)


def test_the_docs_state_the_margins_that_are_used():
    page = (ROOT / "docs" / "studies.md").read_text(encoding="utf-8")
    stated = {name: float(n) for name, n in re.findall(r"^\| `(\w+)` \| ([\d.]+) \|", page, re.M)}
    assert stated == {name: metric.margin for name, metric in rules.METRICS.items()}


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
    assert gaze.models(studies.recorded("gaze"), "gaze_error_teacher_deg")["pairs"].df == 44


@pytest.mark.parametrize(
    ("paper", "equations", "tables", "figures"),
    [("Gaze paper", 7, 3, 7), ("GHOST", 6, 7, 11), ("Forensics paper", 8, 2, 4), ("AmazingFT", 7, 5, 8)],
)
def test_no_numbered_part_of_a_paper_is_left_out(paper, equations, tables, figures):
    section = re.search(rf"### (The )?{paper}\n(.*?)\n#", PAGE, re.S | re.I).group(2)
    for kind, count in {"Eq": equations, "Table": tables, "Fig": figures}.items():
        assert numbers(kind, section) == set(range(1, count + 1)), kind
    assert numbers("Table", " ".join(claim.claim for claim in CLAIMS[paper])) == set(range(1, tables + 1))


def test_each_hypothesis_has_a_row():
    named = {re.split("[,:]", claim.claim)[0] for claim in CLAIMS["Gaze paper"]}
    assert named >= {"H1", "H2.1", "H2.2", "H3.1", "H3.2", "H3.3"}


def test_the_page_names_functions_tests_and_lessons_that_exist():
    rows = [line.split("|")[2:5] for line in PAGE.splitlines() if line.startswith("|") and " -k " in line]
    assert len(rows) > 30
    for functions, tests, lessons in rows:
        assert all(callable(pkgutil.resolve_name(f"minifs.{name}")) for name in functions.split("`")[1::2])
        for file, word in re.findall(r"`(\S+) -k (\w+)`", tests):
            assert re.search(rf"def test_\w*{word}", (ROOT / "tests" / file).read_text(encoding="utf-8")), (file, word)
        assert all(any(ROOT.glob(f"notebooks/{int(n):02}_*.ipynb")) for n in re.findall(r"\d+", lessons))


def test_the_page_names_files_that_exist_and_every_setting_in_which_laptop_departs():
    for file in re.findall(r"`((?:papers|models|losses|methods)/\w+\.py)`", PAGE):
        assert (ROOT / "minifs" / file).is_file(), file
    sizes = {"size", "latent", "code", "encoder", "decoder", "mask", "width", "widest", "critic", "grid", "tokens"}
    schedule = {*vars(Settings()), "second_stage", "growth_steps", "people", "each"}
    for presets in liae.PRESETS, ghost.PRESETS, amazingft.PRESETS:
        departing = {name for name, _ in vars(presets["laptop"]).items() - vars(presets["paper"]).items()}
        assert not [name for name in departing - sizes - schedule if f"`{name}`" not in PAGE]
