"""The page in real Chromium."""

import os
import shutil
import signal

import pytest

from dashboard_harness import Dashboard
from harness import PATIENCE_S, block, process
from mcp_harness import Client, backend
from planning import held, plan, release, started, step

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
PAGES = ("", "tree", "workflows", "sessions", "providers", "runs", "live", "incidents", "catalog")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    assert chromium, "this needs chromium on PATH; see .ci/packages"
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture
def page(browser):
    """Afterwards, no script may have failed, and nothing been fetched from elsewhere."""
    faults = []
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_S * 1000)
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        context.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        context.on("request", lambda r: "//127.0.0.1:" in r.url or faults.append(r.url))
        yield context.new_page()
    assert faults == []


def shows(page, text, within="main"):
    page.locator(within, has_text=text).first.wait_for()


def test_changes_show_in_ten_tabs_with_no_reload(atenea, page):
    board = Dashboard(atenea)
    atenea.start(board.table, process("victim", restart_limit=0))
    page.goto(atenea("dashboard").stdout.strip())
    shows(page, "All that should run is running")
    assert page.url == f"{board.url}/"
    assert page.evaluate("document.cookie") == ""
    page.evaluate("window.unreloaded = true")
    # More than the six connections that a browser allows a host
    others = [page.context.new_page() for _ in range(9)]
    for other in others:
        other.goto(f"{board.url}/tree")
    os.kill(atenea.wait("victim")["pid"], signal.SIGKILL)
    shows(page, "atenea restart victim")
    for other in others:
        shows(other, "down", "tr:has-text('victim')")
        other.close()

    steps = held("first"), step("second", "echo boom; exit 1", needs=["first"])
    running = atenea.spawn("workflow", "run", plan(atenea, *steps, top='task = "Build it"'))
    started(atenea, "first")
    page.get_by_role("link", name="Build it").click()
    page.locator(".timeline .bar.busy").wait_for()
    release(atenea, "first")
    shows(page, "--failed")
    assert running.wait(PATIENCE_S) == 6
    assert page.locator(".bar.critical").count() == page.locator(".box").count() == 2
    page.locator(".box.bad").click()
    shows(page, "boom", ".log")

    atenea.shut_down()
    shows(page, "Connection lost", "#connection")
    atenea.start()
    page.locator("#connection p").wait_for(state="detached")
    assert page.evaluate("window.unreloaded")


def test_markup_and_escape_codes_stay_text(atenea, page):
    board, text = Dashboard(atenea), f"\x1b[31m{MARKUP}\x1b]0;title\x07"
    (atenea.dir / "text").write_text(text + "\n")
    atenea.start(board.table, process("bad", "cat text; exit 1", restart_limit=0), backend("files"))
    chat = Client(atenea, name=MARKUP)
    tool = {"name": "new", "description": text, "inputSchema": {"type": "object"}}
    chat.call("raw.files.add", tools=[tool])
    chat.call(MARKUP)
    saying = block("step", id="say", run=["cat", atenea.dir / "text"])
    atenea("workflow", "run", plan(atenea, saying, top=f'task = "{MARKUP}"'))
    page.goto(f"{board.url}/?token={board.token}")
    for path in ("", "tree/processes/bad", "workflows/last?step=say", "sessions", "catalog"):
        response = page.goto(f"{board.url}/{path}")
        assert "default-src 'none'" in response.headers["content-security-policy"]
        shows(page, MARKUP)
        assert page.locator("main img, main script").count() == 0
        assert "[31m" not in page.inner_text("main")


def test_it_works_by_keyboard_in_the_dark_on_a_phone(atenea, page):
    board = Dashboard(atenea)
    atenea.start('extends = "builtin"', board.table, process("web"), process("db"))
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{board.url}/tree")
    shows(page, "Sign in")
    for token, outcome in (("wrong", "not the token"), (board.token, "web")):
        page.fill("input", token)
        page.keyboard.press("Enter")
        shows(page, outcome)
    page.keyboard.type("/db")
    page.locator("td", has_text="processes/db").wait_for()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    shows(page, "State history")

    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
    for path in PAGES:
        page.goto(f"{board.url}/{path}")
        page.locator("h1").wait_for()
        assert page.locator(".problem").count() == 0, page.inner_text("main")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        if path == "workflows":
            shows(page, "atenea workflow run")
