"""The lessons' widgets in JupyterLab, driven in Chromium."""

import json
import os
import secrets
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from browsers import CHROMIUM
from playwright.sync_api import expect, sync_playwright

NOTEBOOKS = Path(__file__).parent.parent / "notebooks"
PATIENCE_MS = 300_000
pytestmark = [pytest.mark.browser, pytest.mark.skipif(not CHROMIUM, reason="install Chromium, and put it on the PATH")]
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 1280, "height": 1000})
        page.set_default_timeout(PATIENCE_MS)
        yield page
        browser.close()


@pytest.fixture
def run_lesson(page, tmp_path):
    """Start JupyterLab. The function opens a lesson, cut off after the cell that holds `until`, and runs it."""
    private = {f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    environment = os.environ | private | {"MINIFS_PRESET": "smoke", "JUPYTER_TOKEN": secrets.token_hex()}
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"]
    offline = ["--LabApp.news_url=None", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    command = [sys.executable, "-m", "jupyterlab", *options, *offline, "--LabApp.extension_manager=readonly"]

    def run(name, until):
        book = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4)
        last = next(n for n, cell in enumerate(book.cells) if cell.cell_type == "code" and until in cell.source)
        book.cells = book.cells[: last + 1]
        nbformat.write(book, tmp_path / f"{name}.ipynb")
        while not list((tmp_path / "RUNTIME").glob("jpserver-*.html")):  # written just after the .json
            assert server.poll() is None, "JupyterLab did not start"
            time.sleep(0.2)
        found = json.loads(next((tmp_path / "RUNTIME").glob("jpserver-*.json")).read_bytes())
        page.goto(f"{found['url']}lab/tree/{name}.ipynb?token={found['token']}")
        page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'")
        page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")

    with subprocess.Popen(command, cwd=tmp_path, env=environment) as server:
        yield run
        server.terminate()


def test_a_slider_redraws_the_face(page, run_lesson):
    run_lesson("01_faces", until="explore(")
    picture = page.locator("img.widget-image")
    expect(picture).to_have_js_property("naturalWidth", 224)
    before, address = picture.screenshot(), picture.get_attribute("src")
    page.locator(".widget-slider", has_text="head_yaw").get_by_role("slider").press("End")
    expect(picture).not_to_have_attribute("src", address)
    expect(picture).to_have_js_property("complete", True)
    assert picture.screenshot() != before


def test_the_rater_records_what_is_clicked_and_saves_no_practice(page, run_lesson, tmp_path):
    run_lesson("11_uncanniness", until="Rater(")
    page.get_by_role("button", name="I agree").click()
    page.get_by_role("button", name="Next", exact=True).click()
    expect(page.get_by_text("Please answer every question")).to_be_visible()
    for n in 1, 2, 3:
        expect(page.get_by_text(f"{n} of 3.")).to_be_visible()
        expect(page.locator("video")).to_have_js_property("videoWidth", 192)
        page.get_by_role("slider").press("End")
        page.get_by_role("checkbox", name="Eyes", exact=True).check()
        for scale in range(5):
            page.locator(".widget-toggle-buttons").nth(scale).get_by_role("button", name=str(n)).click()
        page.get_by_role("button", name="Next", exact=True).click()
    expect(page.locator("video")).to_have_count(0)
    answers = json.loads(page.get_by_text("A viewer's file would hold this").inner_text().partition(": ")[2])
    assert len(list(tmp_path.glob("runs/*/survey/codebook.toml"))) == 1 and not list(tmp_path.rglob("answers-*"))
    said = [(rating["fake"], rating["attributes"], rating["weird"]) for rating in answers["ratings"].values()]
    assert answers["finished"] and said == [(100, ["eyes"], n) for n in (1, 2, 3)]
