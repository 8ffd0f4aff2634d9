"""The design of a survey, its stimuli and its widget, and the statistics against the gaze paper and other libraries."""

import json
import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.proportion import power_proportions_2indep

from minifs import UserError
from minifs.avatars import Scene, portraits
from minifs.geometry import to_uint8
from minifs.media.images import read_image, write_image
from minifs.media.marks import caption, is_marked
from minifs.media.video import Frame, Video, rewrite_video, write_video
from minifs.perception import analysis, read_codebook, read_ratings, read_survey
from minifs.perception.analysis import PAPER_EYES, PAPER_JUDGED_FAKE, from_counts
from minifs.perception.answers import pool, tabulate
from minifs.perception.design import ADJECTIVES, Codebook
from minifs.perception.simulation import Effect, simulate
from minifs.perception.stimuli import has_caption, make_survey, write_middle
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


def test_power_agrees_with_statsmodels():
    rng = np.random.default_rng(0)
    for (a, b), n in zip(rng.uniform(0.1, 0.9, (10, 2)), rng.integers(20, 500, 10), strict=True):
        assert analysis.power(a, b, n) == pytest.approx(power_proportions_2indep(a - b, b, n).power)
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


def test_a_stimulus_is_the_middle_ten_seconds(tmp_path):
    def levels(clip):
        write_middle(clip, tmp_path / "cut.mp4")
        return [round(frame.image.mean() / 10) for frame in Video(tmp_path / "cut.mp4")]

    write_video(tmp_path / "a.mp4", (np.full((16, 16, 3), 10 * n, np.uint8) for n in range(20)), 1)
    assert levels(tmp_path / "a.mp4") == list(range(5, 15))
    video = Video(tmp_path / "a.mp4")
    held = [Frame(f.image, f.time, f.duration * (3 if f.time == 8 else 1)) for f in video if f.time not in (9, 10)]
    rewrite_video(tmp_path / "uneven.mp4", held, video)
    assert levels(tmp_path / "uneven.mp4") == [5, 6, 7, 8, 8, 8, 11, 12, 13, 14]
    write_video(tmp_path / "short.mp4", [frame.image for frame in video][:3], 1)
    assert levels(tmp_path / "short.mp4") == [0, 1, 2]


@pytest.fixture(scope="module")
def face():
    return to_uint8(portraits([Scene(3)], 160)[0].images)[0]


@pytest.mark.parametrize("height", [160, 131])
def test_a_caption_is_refused(tmp_path, face, height):
    write_video(tmp_path / "a.mp4", [caption(face[:height])] * 2)
    with pytest.raises(UserError, match="--no-label"):
        make_survey({"a": {"x": tmp_path / "a.mp4"}}, tmp_path / "survey", face_size=None)
    assert not has_caption(face[:height]) and not (tmp_path / "survey").exists()


def test_a_survey_gives_nothing_away(tmp_path, face):
    write_image(picture := tmp_path / "face.png", face, synthetic=False)
    files, words = {"anna": {"real": picture}, "benoît": {"method-1": picture, "method-2": picture}}, '</script>"\n😀'
    book = make_survey(files, tmp_path / "s", face_size=24, consent=words, references={"benoît": [picture] * 2})
    assert read_codebook(tmp_path / "s/codebook.toml") == book
    page = (tmp_path / "s/page/index.html").read_text("utf-8")
    data = json.loads(re.search("const survey = (.*);", page)[1])
    assert data["consent"] == words and page.count("</script>") == 1 and len(data["referenced"]) == 2
    assert not re.search("anna|beno|method-", page + str([file.name for file in (tmp_path / "s/page").iterdir()]))
    assert all(is_marked(tmp_path / "s/page" / name) for name in book.stimuli)

    real, swap, _ = (read_image(tmp_path / "s/page" / name).astype(float) for name in book.stimuli)
    sharpness = [np.square(np.diff(image[60:100, 60:100], axis=0)).mean() for image in (real, swap)]
    assert sharpness[0] < 0.8 * sharpness[1] and (real[:, :15] == face[:, :15]).all() and (swap == face).all()
    with pytest.raises(UserError, match="already holds a survey"):
        make_survey(files, tmp_path / "s", face_size=None)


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
        for name, box in rater.inputs.items():
            (box["eyes"] if name == "attributes" else box).value = True if name == "attributes" else value
        rater.button.click()
        assert read_survey(folder).attrs["dropped"] == ({"unfinished": 1} if value == 2 else {})
    ratings = read_ratings(folder, book)
    assert ratings.set_index("stimulus")[scale].equals(pd.Series([2.0, 5.0], rater.order))
    assert "Thank you" in rater.children[0].value
