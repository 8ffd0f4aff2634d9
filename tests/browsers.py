"""One small interface to Chromium and to stock Firefox, with real clicks and key presses.

Playwright drives only its own build of Firefox, so Firefox is driven through WebDriver BiDi, the W3C protocol.
"""

import base64
import json
import shutil
import subprocess
import time
from contextlib import closing, contextmanager

import websocket
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
PATIENCE = 120  # seconds
KEYS = {"Tab": "\ue004", "Enter": "\ue007", "End": "\ue010", "Home": "\ue011", "ArrowRight": "\ue014"}


def until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, what
        time.sleep(0.05)
    return result


class Tab:
    def wait(self, script):
        return until(lambda: self.run(script), script)

    def shows(self, selector):
        return self.wait(f"document.querySelector({selector!r})?.checkVisibility()")

    def text(self, selector):
        self.shows(selector)
        return self.run(f"document.querySelector({selector!r}).textContent")

    def click(self, selector):
        self.shows(selector)
        middle = "e.scrollIntoView({block: 'center'}); const b = e.getBoundingClientRect(); return [b.x + b.width / 2,"
        middle += "b.y + b.height / 2].map(Math.round)"
        self.tap(*self.run(f"(e => {{ {middle} }})(document.querySelector({selector!r}))"))


class ChromiumTab(Tab):
    def __init__(self, context, downloads):
        self.page = page = context.new_page()
        page.on("dialog", lambda dialog: dialog.accept())
        page.on("download", lambda download: download.save_as(downloads / download.suggested_filename))
        self.goto, self.run, self.tap, self.back = page.goto, page.evaluate, page.mouse.click, page.go_back
        self.reload, self.front, self.close = page.reload, page.bring_to_front, page.close
        self.screenshot = page.screenshot

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def resize(self, width, height):
        self.page.set_viewport_size({"width": width, "height": height})


class FirefoxTab(Tab):
    def __init__(self, send):
        context = send("browsingContext.create", type="tab")["context"]
        self.send = lambda method, **more: send(method, context=context, target={"context": context}, **more)
        self.goto = lambda url: self.send("browsingContext.navigate", url=url, wait="complete")
        self.reload = lambda: self.send("browsingContext.reload", wait="complete")
        self.back = lambda: self.send("browsingContext.traverseHistory", delta=-1)
        self.front = lambda: self.send("browsingContext.activate")
        self.close = lambda: self.send("browsingContext.close")
        self.screenshot = lambda: base64.b64decode(self.send("browsingContext.captureScreenshot")["data"])

    def run(self, script):
        reply = self.send("script.evaluate", expression=f"JSON.stringify(({script}) ?? null)", awaitPromise=False)
        assert reply["type"] == "success", reply
        return json.loads(reply["result"]["value"])

    def tap(self, x, y):
        actions = [{"type": "pointerMove", "x": x, "y": y}]
        actions += [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self.send("input.performActions", actions=[{"type": "pointer", "id": "mouse", "actions": actions}])

    def press(self, *keys):
        actions = [{"type": kind, "value": KEYS.get(key, key)} for key in keys for kind in ("keyDown", "keyUp")]
        self.send("input.performActions", actions=[{"type": "key", "id": "keys", "actions": actions}])

    def resize(self, width, height):
        self.send("browsingContext.setViewport", viewport={"width": width, "height": height})


@contextmanager
def chromium(profile, downloads):
    """Gives a function that opens a tab. All tabs share one profile."""
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch_persistent_context(profile, executable_path=CHROMIUM)) as context,
    ):
        context.set_default_timeout(1000 * PATIENCE)
        yield lambda: ChromiumTab(context, downloads)


@contextmanager
def firefox(profile, downloads):
    """Gives a function that opens a tab. All tabs share one profile."""
    settings = {"browser.download.folderList": 2, "browser.download.dir": str(downloads)}
    settings |= {"browser.download.alwaysOpenPanel": False, "dom.ipc.processPrelaunch.enabled": False}
    settings |= {"network.dns.disabled": True}  # the pages are local files, and Firefox's own services stay offline
    (profile / "user.js").write_text("".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in settings.items()))

    def send(method, **params):
        socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        reply = json.loads(socket.recv())  # no event is subscribed to, so each message answers the last command
        assert reply["type"] == "success", reply
        return reply["result"]

    command = [FIREFOX, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command) as process:
        try:
            server = profile / "WebDriverBiDiServer.json"
            port = json.loads(until(lambda: server.exists() and server.read_text(), "Firefox did not start"))["ws_port"]
            address = f"ws://127.0.0.1:{port}/session"
            with closing(websocket.create_connection(address, PATIENCE, suppress_origin=True)) as socket:
                send("session.new", capabilities={"alwaysMatch": {"unhandledPromptBehavior": "accept"}})
                yield lambda: FirefoxTab(send)
        finally:
            process.terminate()
