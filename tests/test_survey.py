"""Reading answers, from Qualtrics and from our own files, and the command that reports them."""

import csv
import io
import json
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from commands import answer

from minifs import UserError
from minifs.perception import analyse, design, qualtrics, read_codebook, read_ratings, read_survey
from minifs.perception.analysis import PAPER_EYES
from minifs.perception.answers import Answers, Rating
from minifs.perception.report import describe
from minifs.perception.simulation import Effect, simulate

BOOK = """
survey = "abc"
missing = ["-99"]
[stimuli]
1 = { scene = "anna", condition = "real" }
2 = { scene = "ben", condition = "DFL+em" }
[columns]
fake = "{}_Q1_1"
attributes = "{}_Q2"
weird = "{}_Q3_1"
[choices.attributes]
1 = "hair"
2 = "eyes"
3 = "mouth"
Augen = "eyes"
"Kinn, Kiefer" = "jaw"
"""
TAGS = ["1_Q1_1", "1_Q2", "1_Q3_1", "2_Q1_1", "2_Q2", "2_Q3_1"]
GOOD = ["10", "1,2,3", "2", "80", "2", "6"]
PERSONAL = ["198.51.100.7", "Müller", "48.1371"]


def export(path, rows, tags=TAGS, legacy=False, above=(), encoding="utf-8", delimiter=","):
    """Each row is (status, finished, answers). The first is row 4 of the file, or row 3 of a legacy one."""
    head = ["V7", "V10", "V6", "V3"] if legacy else ["Status", "Finished", "IPAddress", "RecipientLastName"]
    head += ["LocationLatitude", *tags]
    lines = [*above, head, ["Antworttyp", "Beendet", "IP", "Empfänger", "Breite", *["Eine\nFrage"] * len(tags)]]
    lines += [] if legacy else [[json.dumps({"ImportId": tag.replace("Q", "QID")}) for tag in head]]
    lines += [[status, finished, *PERSONAL, *answers] for status, finished, answers in rows]
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=delimiter).writerows(line + [""] * legacy for line in lines)
    return path


@pytest.fixture
def file(tmp_path):
    return tmp_path / "export.csv"


@pytest.fixture
def codebook(tmp_path):
    (tmp_path / "codebook.toml").write_text(BOOK)
    return tmp_path / "codebook.toml"


@pytest.fixture
def book(codebook):
    return read_codebook(codebook)


@pytest.mark.parametrize("name", ["sample.csv", "sample_legacy.csv"])
def test_the_real_exports_load_without_their_personal_columns(real_data, name):
    table = read_survey(real_data / "qualtrics" / name)
    assert table[["Q1", "Q2"]].to_numpy().tolist() == [["2", "Hello World!"]]
    assert set(table) <= {"row", "Q1", "Q2", "Q2 - Topics"}


@pytest.mark.parametrize(
    "form",
    [{}, {"legacy": True, "encoding": "utf-8-sig"}, {"delimiter": "\t", "encoding": "utf-16"}]
    + [{"delimiter": ";", "encoding": "cp1252"}, {"above": [["Our class"], []]}],
)
def test_every_form_of_export_gives_the_same_ratings(file, book, form):
    rows = [("0", "1", GOOD), ("IP Address", "TRUE", ["50.0", "Augen,Kinn, Kiefer", "-99", "72,5", "", ""])]
    ratings = read_ratings(export(file, rows, **form), book)
    assert ratings[["viewer", "condition", "fake", "hair", "eyes", "jaw", "weird", "judged_fake"]].to_csv().split() == [
        ",viewer,condition,fake,hair,eyes,jaw,weird,judged_fake",
        "0,1,real,10.0,1.0,1.0,0.0,2.0,0.0",
        "1,1,DFL+em,80.0,0.0,1.0,0.0,6.0,1.0",
        "2,2,real,50.0,0.0,1.0,1.0,,",
        "3,2,DFL+em,72.5,,,,,1.0",
    ]


def test_a_multi_select_may_have_a_column_for_each_choice(file, book):
    tags = ["1_Q1_1", "1_Q2_1", "1_Q2_2", "1_Q2_3", "1_Q2_3_TEXT", *TAGS[2:]]
    rows = [("0", "1", ["10", *cells, "its ears", *GOOD[2:]]) for cells in (["0", "1", "1"], ["", "Augen", ""])]
    real = read_ratings(export(file, rows, tags), book).query("condition == 'real'")
    assert real[["hair", "eyes", "mouth"]].to_numpy().tolist() == [[0, 1, 1], [0, 1, 0]]


def test_previews_tests_spam_and_unfinished_responses_are_dropped_and_counted(file):
    flags = [("1", "1"), ("Survey Preview", "True"), ("2", "1"), ("Spam", "True"), ("0", "False"), ("0", "1")]
    table = read_survey(export(file, [(*pair, [*GOOD, "P17"]) for pair in flags], [*TAGS, "PanelID"]))
    assert table.to_numpy().tolist() == [[9, *GOOD]]  # the embedded PanelID is gone too
    assert table.attrs["dropped"] == {"preview": 2, "test": 1, "spam": 1, "unfinished": 1}


@pytest.mark.parametrize(
    "column, cell", [(0, "101"), (0, "=1+1"), (1, "123"), (1, "1,4"), (1, "1.2"), (5, "0"), (5, "2.5"), (5, "Weird")]
)
def test_an_answer_that_the_codebook_lacks_names_its_row_and_column(file, codebook, tmp_path, column, cell):
    export(file, [("0", "1", GOOD), ("0", "1", [*GOOD[:column], cell, *GOOD[column + 1 :]])])
    with pytest.raises(UserError, match=f"row 5, column {TAGS[column]}: the codebook has no answer"):
        analyse(file, codebook, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "old, new, message",
    [
        ('"DFL+em"', '"=cmd|x"', "stimuli.2.condition: a name starts with a letter"),
        ('"ben"', '"a;=1"', "stimuli.2.scene: a name"),
        ("weird =", "wierd =", "Did you mean 'weird'"),
        ('survey = "abc"', "format = 2", "reads only format 1"),
        ('survey = "abc"', 'format = "1"', "it is '1', but must be the number 1, without quotes"),
        ("missing", "mising", "mising: Extra inputs"),
        ('"mouth"', '"lips"', "gives 'lips' as an answer"),
        ("{}_Q3_1", "RecipientLastName", "has 0 such columns"),
        ("{}_Q3_1", "1_Q3_1", "twice"),
        ("[columns]", "[columns", "line 7"),
    ],
)
def test_a_wrong_codebook_is_explained(file, codebook, old, new, message):
    codebook.write_text(BOOK.replace(old, new))
    with pytest.raises(UserError, match=message):
        read_ratings(export(file, [("0", "1", GOOD)]), read_codebook(codebook))


def test_a_broken_export_is_explained(file, book):
    whole = export(file, [("0", "1", GOOD)]).read_bytes()
    cases = {b"a,b\n1,2\n": "not a Qualtrics export", whole[: whole.index(b"2,3")]: "cut short"}
    cases |= {whole.replace(b'"1,2,3"', b"1,2,3"): "row 4: there are more cells"}
    cases |= {whole[:-7]: "row 4: it is cut short", whole.replace(b"80", b"\xe4"): "column 2_Q1_1: this is not UTF-8"}
    cases |= {whole.replace(b"\n0,1,", b"\n77,1,"): "row 4, column Status"}
    for stray in b"Exported by Anna\r\n", b"Total,1", b",,,,,45\r\n":
        cases |= {whole + stray: "row 5, column Status: this row, .* is not a response"}
    cases |= {whole.replace(b"\n0,1,", b"\n8,1,"): "no usable ratings. Responses left out: 1 spam"}
    for content, message in cases.items():
        file.write_bytes(content)
        with pytest.raises(UserError, match=message):
            read_ratings(file, book)


def test_a_survey_past_the_limits_is_refused(file, codebook, tmp_path):
    with pytest.raises(UserError, match="limit of 10,000 responses"):
        read_survey(export(file, [("0", "1", GOOD)] * (qualtrics.MOST_VIEWERS + 1)))
    with file.open("ab") as grown:
        grown.truncate(design.MOST_BYTES + 1)
    with pytest.raises(UserError, match="limit of 20 MB"):
        read_survey(file)
    file.rename(tmp_path / "answers.json")
    with pytest.raises(UserError, match="10,000 files, 20 MB"):
        read_survey(tmp_path)
    codebook.write_text("[stimuli]\n" + "".join(f'{n} = {{scene = "a", condition = "c{n}"}}\n' for n in range(31)))
    with pytest.raises(UserError, match="limit is 30 conditions"):
        read_codebook(codebook)


@pytest.mark.parametrize("form", [{"delimiter": "\t", "encoding": "utf-16"}, {"legacy": True, "encoding": "utf-8-sig"}])
def test_the_command_gives_the_papers_statistics_and_nothing_personal(file, tmp_path, monkeypatch, form):
    stimuli = "".join(f'{name} = {{scene = "a", condition = "{name}"}}\n' for name in PAPER_EYES)
    (tmp_path / "book.toml").write_text(f'[columns]\nfake = "{{}}_Q1"\nattributes = "{{}}_Q2"\n[stimuli]\n{stimuli}')
    rows = [
        ("0", "1", [c for eyes, fake in PAPER_EYES.values() for c in (90 * (n < fake), "Eyes" if n < eyes else "Nose")])
        for n in range(208)
    ]
    rows += [("Survey Preview", "True", rows[0][2]), ("IP Address", "False", rows[0][2])]
    export(file, rows, [f"{name}_Q{n}" for name in PAPER_EYES for n in (1, 2)], **form)
    monkeypatch.chdir(tmp_path)
    result = answer(f"survey {file.name} --codebook=book.toml --out=out")
    assert result["dropped"] == {"preview": 1, "unfinished": 1}
    assert (result["viewers"], result["simulated"]) == (208, False)
    assert result["tests_eyes_if_fake"][0]["statistic"] == pytest.approx(16.27, abs=0.005)
    eyes = pd.read_csv("out/table2.csv").query("attribute == 'eyes'")
    assert eyes["judged_fake"].round(2).tolist() == [37.50, 71.23, 67.41, 62.94]
    written = str(result) + "".join(path.read_text("utf-8") for path in (tmp_path / "out").glob("*.csv"))
    assert "judged_fake.png" in result["files"] and not any(secret in written for secret in PERSONAL)


def test_a_file_of_format_1_is_read(tmp_path, book):
    rating = '{"fake": 70, "attributes": ["eyes", "jaw"], "weird": 5}'
    head = '"format": 1, "survey": "abc", "viewer": "00112233aabbccdd", "group": 0, "finished": true'
    (tmp_path / "a.json").write_text(f'{{{head}, "ratings": {{"2": {rating}}}}}')
    (row,) = read_ratings(tmp_path / "a.json", book).to_dict("records")
    assert [row[name] for name in ("condition", "fake", "eyes", "nose", "weird")] == ["DFL+em", 70, 1, 0, 5]
    assert read_survey(tmp_path)["2.fake"].tolist() == [70]


def test_pooling_counts_each_viewer_once(tmp_path, book):
    first, second, quitter = (Answers(survey="abc", ratings={"1": Rating(fake=n)}) for n in (10, 20, 30))
    for answers in first, second, quitter:
        answers.save(tmp_path / "early")
    for answers in first, second:
        answers.ratings["2"], answers.finished = Rating(fake=90), True
        answers.save(tmp_path / "late")
    (tmp_path / "._answers.json").write_bytes(b"\0\5")
    ratings = read_ratings(tmp_path, book)
    assert sorted(ratings["fake"]) == [10, 20, 90, 90] and set(ratings["viewer"]) == {1, 2}
    assert ratings.attrs["dropped"] == {"repeated": 2, "unfinished": 1}


@pytest.mark.parametrize(
    "change, message",
    [
        ({"survey": "xyz"}, "different surveys"),
        ({"simulated": True}, "is simulated"),
        ({"format": 2}, "reads only format 1"),
        ({"ratings": {"1": {"fake": 11}}}, "disagrees"),
        ({"ratings": {"1": {"weird": 8}}}, "b.json is not a file of answers: ratings.1.weird"),
        ({"ratings": {"1": {"fake": 10}, "9": {}}}, "stimuli that the codebook lacks"),
    ],
)
def test_answers_that_do_not_belong_are_refused(tmp_path, book, change, message):
    answers = Answers(survey="abc", finished=True, ratings={"1": Rating(fake=10)})
    answers.save(tmp_path)
    (tmp_path / "b.json").write_text(json.dumps(answers.model_dump() | change))
    with pytest.raises(UserError, match=message):
        read_ratings(tmp_path, book)


def test_every_output_of_a_simulation_says_so(tmp_path, file, codebook, book, monkeypatch):
    titles = []
    monkeypatch.setattr("minifs.perception.report.save_figure", lambda f, _: titles.append(f.axes[0].get_title()))
    for answers in simulate(book, {"real": Effect(0.3), "DFL+em": Effect(0.8)}, 20):
        answers.save(tmp_path / "answers")
    assert analyse(tmp_path / "answers", codebook, tmp_path / "out")["simulated"]
    assert len(titles) == 3 and all("SIMULATED" in title for title in titles)
    assert [pd.read_csv(path)["simulated"].all() for path in (tmp_path / "out").glob("*.csv")] == [True] * 9
    (tmp_path / "out/uncanniness.png").write_text("mine")
    with pytest.raises(UserError, match="uncanniness.png already exists"):
        analyse(export(file, [("0", "1", GOOD)]), codebook, tmp_path / "out")
    (tmp_path / "out/uncanniness.png").unlink()
    result = analyse(file, codebook, tmp_path / "out")  # real answers, which leave none of the simulation's tables
    assert "SIMULATED" not in titles[-1] and "tests_uncanniness.csv" not in result["files"]
    assert sorted(path.name for path in (tmp_path / "out").glob("[!.]*")) == result["files"]


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_every_hand_in_is_read_or_named(tmp_path, codebook, book, capsys):
    a, b, c, d, e = (
        Answers(survey="abc", finished=True, ratings={"1": Rating(fake=n)}).model_dump_json() for n in range(5)
    )
    site = {"anna/answers.json": c, "__MACOSX/._answers.json": "\0", "ben.zip": zipped({"a.json": d}), "cy.pdf": "%PDF"}
    files = {
        "a.json.txt": a.encode("utf-8-sig"),
        "mine": b.encode(),
        "site.ZIP": zipped(site),
        "e.txt": e.encode("utf-16"),
    }
    files |= {"answers.json.rtf": b"{\\rtf1 hello}", "empty.zip": zipped({}), "nothing.txt": b""}
    (folder := tmp_path / "in").mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    (folder / "link").symlink_to(tmp_path)
    result = analyse(folder, codebook, tmp_path / "out")
    names = [Path(message.split(" is ")[0]).name for message in result["skipped"]]
    assert result["viewers"] == 5 and names == ["answers.json.rtf", "empty.zip", "link", "nothing.txt", "cy.pdf"]
    assert "files skipped: 5" in describe(result) and capsys.readouterr().err.count("Skipped: ") == 5
    assert [sorted(read_ratings(folder / name, book)["fake"]) for name in ("a.json.txt", "site.ZIP")] == [[0], [2, 3]]
    for content, message in (files["site.ZIP"][:-30], "is damaged"), (zipped({"a.json": " " * 20_000_001}), "20 MB"):
        (folder / "site.ZIP").write_bytes(content)
        with pytest.raises(UserError, match=message):
            read_survey(folder)


def test_a_survey_stored_by_an_earlier_release_opens(tmp_path):
    """The files were written by minifs 0.2.0. Viewer n gave real, dfl and gaze 10, 90 and 60, each plus n."""
    stored = Path(__file__).parent / "data" / "survey-0.2"
    book = read_codebook(stored / "codebook.toml")
    for file in (stored / "answers").glob("*.json"):
        answers = json.loads(file.read_bytes())
        assert set(answers["ratings"]) == set(book.groups()[answers["group"]])
    sliders = read_ratings(stored / "answers", book).groupby("condition", observed=True)["fake"].mean()
    assert sliders.to_dict() == {"dfl": 91.5, "gaze": 61.5, "real": 11.5}
    (tmp_path / "book.toml").write_text((stored / "codebook.toml").read_text().replace('"real"', '"Real"'))
    for codebook in stored / "codebook.toml", tmp_path / "book.toml":
        row = analyse(stored / "answers", codebook, tmp_path / "out")["table1"][-1]
        assert [row[name] for name in ("viewers", "real_mean", "swap_mean")] == [2, 1.5, 5.5]
