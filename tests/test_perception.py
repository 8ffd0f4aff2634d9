"""The design of a survey, its widget, and the statistics against the gaze paper and cases worked by hand."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from minifs import UserError
from minifs.media.images import write_image
from minifs.media.video import write_video
from minifs.perception import analysis, read_ratings, read_survey
from minifs.perception.analysis import PAPER_EYES, PAPER_JUDGED_FAKE, from_counts
from minifs.perception.answers import pool, tabulate
from minifs.perception.design import ADJECTIVES, Codebook
from minifs.perception.simulation import Effect, simulate
from minifs.perception.stimuli import make_survey
from minifs.perception.widget import Rater


def codebook(scenes, study="detection"):
    stimuli = {f"{scene} {c}": {"scene": scene, "condition": c} for scene, versions in scenes.items() for c in versions}
    return Codebook(stimuli=stimuli, study=study)


def test_the_papers_tests_follow_from_its_counts():
    tests = analysis.compare(from_counts(PAPER_EYES, "eyes"), "eyes").droplevel("test")
    assert tests.loc[("all", "all"), "statistic"] == pytest.approx(16.27, abs=0.005)
    pairs = [("gaze", "dfl"), ("em", "dfl"), ("gaze", "em"), ("gaze", "real")]
    assert tests.loc[pairs, "p"].round(3).tolist() == [0.134, 0.488, 0.436, 0.004]


def test_the_papers_intervals_follow_from_its_counts():
    def intervals(counts):
        return analysis.shares(from_counts(counts, "x"), "x")[["low", "high"]].round(2).to_numpy().tolist()

    assert intervals(PAPER_EYES)[1:] == [[63.89, 78.58], [59.50, 75.31], [55.02, 70.85]]
    printed = np.array([[14.74, 25.65], [64.48, 76.86], [60.43, 73.22], [64.48, 76.86]])
    assert intervals(PAPER_JUDGED_FAKE) == pytest.approx(printed, abs=0.011)  # 64.486 is printed as 64.48


def test_the_tables_of_a_case_worked_by_hand():
    book = codebook({"a": ["real"], "b": ["x"], "c": ["x"]})
    rows = [
        {"viewer": viewer, "stimulus": name, "fake": fake, "attributes": [part], "detail": min(value, 5)}
        | dict.fromkeys(ADJECTIVES, value)
        for viewer in range(1, 7)
        for name, fake, part, value in [("a real", 0, "nose", 1), ("b x", 51, "eyes", viewer), ("c x", 50, "jaw", 3)]
    ]
    table = analysis.scored(tabulate(rows, book))
    first = analysis.table1(table).loc["uncanniness"]  # the viewers' means for swaps are 2, 2.5, ... 4.5
    assert first[["viewers", "real_mean", "swap_mean", "difference"]].tolist() == [6, 1, 3.25, 2.25]
    assert first["swap_sd"] == pytest.approx(3.5**0.5 / 2) and first["p"] == pytest.approx(2 / 2**6)
    assert analysis.shares(table, "judged_fake").loc["x", ["count", "of"]].tolist() == [6, 6]  # ties are dropped
    assert analysis.table2(table).loc[("eyes", "x"), ["judged_fake", "total"]].tolist() == [100, 50]
    assert analysis.table3(table).loc[("weird", "x")].tolist() == pytest.approx([12, 3.25, (18.25 / 11) ** 0.5])
    assert analysis.opinions(table).loc[("x", "detail"), ["viewers", "mean"]].tolist() == pytest.approx([6, 38 / 12])
    assert analysis.compare(table, "uncanniness")["p_viewers"].iloc[1] == pytest.approx(2 / 2**6)


def test_power_agrees_with_a_case_worked_by_hand():
    # z = (0.25 √n - 1.96 √(2 × 0.625 × 0.375)) / √(0.25 + 0.1875), which is 0.644 at n = 50 and 1.282 at 76.7.
    assert analysis.power(0.5, 0.75, 50) == pytest.approx(0.740, abs=5e-4)
    assert analysis.viewers_needed(0.75, 0.5, each=1, target=0.9) == 77
    needed = analysis.viewers_needed(0.71, 0.63, each=1.4)
    assert analysis.power(0.71, 0.63, 1.4 * (needed - 1)) < 0.8 <= analysis.power(0.71, 0.63, 1.4 * needed)
    with pytest.raises(UserError, match="No number of viewers"):
        analysis.viewers_needed(0.5, 0.5, 2)


def test_the_analysis_recovers_what_a_simulation_was_told():
    book = codebook({scene: ["a", "b"] for scene in "wxyz"})
    table = analysis.scored(pool(simulate(book, {"a": Effect(0.2, 0.9, 3), "b": Effect(0.7, 0.4, 5)}, 400), book))
    means = table.groupby("condition", observed=True)[["judged_fake", "eyes", "uncanniness"]].mean()
    assert means.to_numpy() == pytest.approx(np.array([[0.2, 0.9, 3], [0.7, 0.4, 5]]), rel=0.05, abs=0.05)


def test_the_papers_design_is_counterbalanced():
    methods = ["dfl", "em", "gaze"]
    scenes = {f"{sex}{n}": methods[n:] + methods[:n] if n < 3 else ["real"] for sex in "fm" for n in range(4)}
    groups = codebook(scenes).groups()
    for group in groups:  # each pair once, and each condition once for each gender
        assert [name.split()[0] for name in group] == list(scenes)
        assert sorted(name[0] + name.split()[1] for name in group) == [s + c for s in "fm" for c in [*methods, "real"]]
    assert Counter(Counter(sum(groups, [])).values()) == {1: 18, 3: 2}
    assert [len(group) for group in codebook(scenes, "opinion").groups()] == [20]


def test_any_design_shows_the_versions_of_a_scene_equally_often():
    for sizes in np.random.default_rng(0).integers(1, 5, (20, 5)):
        groups = codebook({f"s{n}": "abcd"[:size] for n, size in enumerate(sizes)}).groups()
        for size, seen in zip(sizes, zip(*groups, strict=True), strict=True):
            assert list(Counter(seen).values()) == [len(groups) // size] * size


@pytest.fixture
def face():
    return np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)


def fill(rater, value):
    for name, box in rater.inputs.items():
        (box["eyes"] if name == "attributes" else box).value = True if name == "attributes" else value
    rater.button.click()


@pytest.mark.parametrize("study, scale", [("detection", "weird"), ("uncanniness", "weird"), ("opinion", "detail")])
def test_the_widget_saves_each_answer_at_once(tmp_path, face, study, scale):
    write_image(tmp_path / "a.png", face)
    write_video(tmp_path / "b.mp4", [face])
    files = {"a": {"real": tmp_path / "a.png"}, "b": {"x": tmp_path / "b.mp4"}}
    book = make_survey(files, tmp_path / "s", study, face_size=None, consent="<b>")
    rater, folder = Rater(tmp_path / "s"), tmp_path / "s/answers"
    assert "&lt;b&gt;" in rater.children[0].value
    rater.button.click()
    rater.button.click()
    assert "answer every question" in rater.note.value and not folder.exists()
    for value in 2, 5:
        fill(rater, value)
        assert read_survey(folder).attrs["dropped"] == ({"unfinished": 1} if value == 2 else {})
    ratings = read_ratings(folder, book)
    assert ratings.set_index("stimulus")[scale].equals(pd.Series([2.0, 5.0], rater.order))
    assert "Thank you" in rater.children[0].value


@pytest.fixture
def survey(tmp_path, face):
    write_image(picture := tmp_path / "a.png", face)
    make_survey({"a": {"real": picture}, "b": {"x": picture}}, tmp_path / "s", face_size=None)
    return tmp_path / "s"


def test_practice_in_the_widget_is_never_saved(survey):
    rater = Rater(survey, practice=True)
    rater.button.click()
    fill(rater, 2), fill(rater, 3)
    assert rater.answers.finished and not list(survey.rglob("answers*"))


def test_the_widget_asks_who_is_there_after_a_pause(survey):
    rater = Rater(survey)
    rater.button.click()
    fill(rater, 2)
    rater.shown_at -= 121
    fill(rater, 3)
    assert rater.other in rater.children and len(rater.answers.ratings) == 1
    rater.other.click()
    assert rater.children[0].value.count("Taking part is up to you") == 1
    rater.button.click()
    fill(rater, 4)
    rater.stop.click(), rater.same.click()
    fill(rater, 5)
    ratings = read_ratings(survey / "answers", rater.book)
    assert ratings["weird"].tolist() == [4, 5] and ratings.attrs["dropped"] == {"unfinished": 1}

    quitter = Rater(survey)
    quitter.button.click()
    fill(quitter, 6)
    quitter.stop.click(), quitter.erase.click()
    assert len(list((survey / "answers").glob("*.json"))) == 2
