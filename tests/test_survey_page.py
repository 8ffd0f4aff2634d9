"""The survey's page as viewers use it, in Chromium and in Firefox."""

import browsers
import numpy as np
import pytest

from minifs.media.video import write_video
from minifs.perception import read_ratings
from minifs.perception.design import ADJECTIVES
from minifs.perception.stimuli import make_survey

pytestmark = pytest.mark.browser
RECORDS = "Object.values(localStorage).map(JSON.parse)"


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    folder = tmp_path_factory.mktemp("survey")
    write_video(clip := folder / "a.mp4", [np.full((48, 64, 3), 90, np.uint8)] * 3)
    book = make_survey({"a": {"x": clip, "y": clip}, "b": {"real": clip}}, folder / "s", face_size=None)
    return book, (folder / "s/page/index.html").as_uri()


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request, tmp_path_factory):
    if not getattr(browsers, request.param.upper()):
        pytest.skip(f"install {request.param}, and put it on the PATH")
    profile, downloads = tmp_path_factory.mktemp("profile"), tmp_path_factory.mktemp("downloads")
    with getattr(browsers, request.param)(profile, downloads) as new_tab:
        yield new_tab, new_tab(), downloads


@pytest.fixture
def tab(browser, survey):
    _, tab, downloads = browser
    for file in downloads.iterdir():
        file.unlink()
    tab.front()
    tab.resize(1280, 720)
    tab.goto(survey[1])
    tab.run("localStorage.clear()")
    tab.reload()
    return tab


def start(tab, seat, reply=None):
    tab.click("#seat")
    tab.press(*str(seat), "Tab", " ", "Enter")
    if reply:
        tab.click(reply)


def watch(tab):
    assert (
        tab.wait("document.querySelector('video')?.ended || document.querySelector('#shown #note')?.textContent")
        is True
    )


def rate(tab, point):
    """By keyboard from the slider on: 100, the first part of the face, and the same point on each scale."""
    watch(tab)
    tab.click("[type=range]")
    tab.press("End", "Tab", " ", *["Tab"] * 9, *[" ", *["ArrowRight"] * (point - 1), "Tab"] * 5, "Enter")


def tab_to_next(tab):
    browsers.until(lambda: tab.press("Tab") or tab.run("document.activeElement.id == 'next'"), "Tab never reaches Next")
    tab.press("Enter")


def saved(tab, browser, count):
    """The folder of downloads, once it holds so many whole files."""
    whole = lambda: [file.suffix == ".json" and file.stat().st_size > 0 for file in browser[2].iterdir()]  # noqa: E731
    browsers.until(lambda: tab.run("true") and whole() == [True] * count, "nothing was saved")
    return browser[2]


def test_viewers_who_share_a_computer_each_consent_and_are_never_merged(tab, browser, survey):
    start(tab, 1)
    rate(tab, 1)
    tab.reload()  # the first viewer has walked away, and the second types the same number
    tab.click("#seat")
    tab.press("1", "Enter")
    assert tab.run("[trial.hidden, dialog.open]") == [True, False]  # not without consent
    tab.click("#agree"), tab.click("#begin"), tab.click("#no")
    assert tab.text("#count").startswith("1 of 2")
    rate(tab, 2), rate(tab, 2)

    tab.click("#leave")  # without saving
    assert "not been saved" in tab.text("#query")
    tab.click("#yes")
    assert "not saved: 1" in tab.text("#summary")
    start(tab, 1, "#no")
    tab.shows("#count")
    tab.run("(now => { Date.now = () => now() + 121_000 })(Date.now)")  # the third walks away from the open page
    assert tab.text("#status") == "The survey was paused." and not tab.run("agree.checked")
    start(tab, 2)
    tab.click("#other")
    start(tab, 2, "#yes")
    rate(tab, 3), rate(tab, 3)
    tab.click("#save")
    saved(tab, browser, 1)
    tab.click("#leave")
    tab.click("#sets .unsaved .save")
    ratings = read_ratings(saved(tab, browser, 2), survey[0])
    seen = ratings.groupby("weird")["condition"].agg(lambda names: " ".join(sorted(names))).to_dict()
    assert seen == {2: "real x", 3: "real y"} and ratings.groupby("viewer")["weird"].nunique().tolist() == [1, 1]
    assert (ratings["fake"] == 100).all() and (ratings["hair"] == 1).all()


def test_erased_answers_stay_erased(tab, browser, survey):
    start(tab, 1)
    rate(tab, 1)
    second = browser[0]()
    second.goto(survey[1])
    start(second, 1, "#yes")
    watch(second)
    tab.front()
    assert "another tab" in tab.text("#status")
    start(tab, 1, "#yes")
    rate(tab, 1)
    tab.click("#erase")
    assert "lost for good" in tab.text("#query")
    tab.click("#no")
    tab.click("#erase")
    tab.click("#yes")
    tab.wait("!localStorage.length")
    start(tab, 2)
    tab.shows("#count")
    tab.goto(survey[1] + "?elsewhere")
    second.front()
    second.shows("#start")
    second.reload()
    assert second.run(f"{RECORDS}.map(r => [r.seat, r.answers.ratings])") == [[2, {}]]
    second.click("#summary"), second.click("#sets .erase"), second.click("#yes")
    second.wait("!localStorage.length")
    second.close()
    tab.front()
    tab.back()
    tab.wait("!location.search && document.getElementById('start')?.checkVisibility()")
    assert tab.run("[localStorage.length, history.state]") == [0, None]


def test_a_reload_keeps_the_entries_and_stopping_gives_the_debrief(tab):
    start(tab, 1)
    assert tab.text("output") == "Not set yet"
    tab.click("[type=range]")
    assert tab.text("output") == "50: cannot decide"
    tab.press("ArrowRight", "ArrowRight")
    tab.click("[value=none]"), tab.click("[value=eyes]"), tab.click("#weird [value='6']")
    tab.reload()
    start(tab, 1, "#yes")
    assert tab.text("output") == "52: more likely a swap"
    assert tab.run("[...new FormData(trial)]") == [["fake", "52"], ["attributes", "eyes"], ["weird", "6"]]
    tab.click("#stop"), tab.click("#yes")
    assert "Thank you" in tab.text("#debrief") and tab.run("[localStorage.length, handing.hidden]") == [0, True]


def test_practice_can_be_neither_kept_nor_saved(tab, survey):
    tab.goto(survey[1] + "?practice")
    start(tab, 1)
    rate(tab, 1), rate(tab, 1)
    tab.shows("#debrief")
    assert tab.run("[localStorage.length, handing.hidden]") == [0, True] and "practice" in tab.text("#practice")


def test_the_page_works_on_a_phone_and_by_keyboard_alone(tab):
    tab.resize(360, 640)
    tab.press("Tab", "1", "Tab", " ", "Enter")
    watch(tab)
    targets = "[...trial.querySelectorAll('label, button, [type=range]')].map(e => e.getBoundingClientRect())"
    assert tab.run(f"Math.min(...{targets}.flatMap(box => [box.width, box.height]))") >= 44
    assert tab.run("document.documentElement.scrollWidth <= innerWidth")
    steps = {"fake": ["Home"], "attributes": [" "]} | dict.fromkeys(ADJECTIVES, [" "])
    for name, keys in steps.items():  # Next leads to each question that is still open
        tab_to_next(tab)
        top, bottom, place = tab.run("(b => [b.top, b.bottom, note.parentNode.id])(note.getBoundingClientRect())")
        assert 0 <= top < bottom <= 640 and place == name
        tab.press(*keys)
    tab_to_next(tab)
    assert tab.text("#count").startswith("2 of 2") and tab.run("[document.activeElement.id, scrollY]") == ["count", 0]
    (rating,) = tab.run(RECORDS)[0]["answers"]["ratings"].values()
    assert rating == {"fake": 0, "attributes": ["hair"]} | dict.fromkeys(ADJECTIVES, 1)


def test_the_page_lists_no_file_twice(tab, survey):
    groups = tab.run("survey.groups")
    assert sorted(sum(groups, [])) == sorted(survey[0].stimuli) and len(groups) == 2
