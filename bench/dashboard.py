"""The dashboard with 1,000 processes and a 10,000-step run, in real Chromium.

ATENEA_BIN=path/to/atenea .venv/bin/python bench/dashboard.py
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
from playwright.sync_api import BrowserContext, Page, sync_playwright

from common import Row, main, now
from gateways import ECHO_SERVER, AteneaStdio, join, series

SERIES_S = 6  # Two of a tab's polls
URL = "http://127.0.0.1:8788"
PROCESSES, STEPS, CLIENTS, KILLS = 1000, 10_000, 16, 9
PAGES = ("", "tree", "tree/processes", "workflows", "workflows/last", "sessions", "providers")
PAGES += ("live", "incidents", "catalog")
AFTER_PAINT = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
NOTE_LONG_TASKS = """window.longest = 0; new PerformanceObserver((tasks) => {
    for (const task of tasks.getEntries()) longest = Math.max(longest, task.duration);
}).observe({type: "longtask"})"""


class Dashboard(AteneaStdio):
    name = "dashboard"

    def json(self, *words: str) -> Any:
        return json.loads(subprocess.check_output([self.atenea, *words, "--json"], env=self.env))

    def plan(self, name: str, steps: int) -> Path:
        """In layers of 100, each step waiting for one of the layer before."""
        blocks = (
            f'[[step]]\nid = "s{n}"\nrun = ["true"]\n' + f'needs = ["s{n - 100}"]\n' * (n >= 100)
            for n in range(steps)
        )
        return self.write(f"{name}.toml", f'task = "{name}"\n' + "".join(blocks))


def measure(peer: Dashboard, args: argparse.Namespace) -> Iterator[Row]:
    copies = json.dumps([str(number) for number in range(PROCESSES)])
    peer.declare(
        [sys.executable, str(ECHO_SERVER)],
        f'[dashboard]\nenabled = true\n[[process]]\nid = "p"\neach = {copies}\n'
        'command = "sleep"\nargs = ["9999"]\nlifecycle = "persistent"\nrestart_limit = 0\n',
    )
    settings = peer.work / ".config/atenea/atenea.toml"
    settings.write_text('extends = "builtin"\n' + settings.read_text())
    peer.run([peer.atenea, "run", "--detach"])
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        context = browser.new_context()
        context.add_init_script(NOTE_LONG_TASKS)
        page = context.new_page()
        page.goto(peer.json("dashboard")["url"])
        yield large_run(peer, page)
        clients = join(peer, CLIENTS)
        series(clients, 12_000, 5)
        yield {"draw_ms": {f"/{path}": draw_ms(page, path) for path in PAGES}}
        if args.pictures:
            for path in ("workflows/last", "tree"):
                draw_ms(page, path)
                page.screenshot(path=f"{args.pictures}/{path.partition('/')[0]}.png")
        yield shown_after(peer, page)
        page.close()
        yield cost_of_tabs(peer, context, clients, args.rounds)
    peer.run([peer.atenea, "shutdown"])


def large_run(peer: Dashboard, page: Page) -> Row:
    """Watched while it runs. The longest task is how long the page could not answer a key."""
    running = peer.spawn([peer.atenea, "workflow", "run", peer.plan("large", STEPS)])
    page.get_by_role("link", name="large").click()
    page.locator(".heading .badge", has_text="finished").wait_for(timeout=120_000)
    assert running.wait() == 0
    return {"longest_task_ms": page.evaluate("longest")}


def draw_ms(page: Page, path: str) -> int:
    """The slower of two loads, from the request until after the first paint with data."""
    times = []
    for _ in range(2):
        page.goto(f"{URL}/{path}", wait_until="commit")
        page.wait_for_function("() => document.querySelector('h1')")
        times.append(page.evaluate(f"{AFTER_PAINT}.then(() => performance.now())"))
    return round(max(times))


def shown_after(peer: Dashboard, page: Page) -> Row:
    def wait_for(text: str) -> None:
        page.wait_for_function("t => document.body.textContent.includes(t)", arg=text)

    draw_ms(page, "")
    kills, runs = [], []
    for number, node in enumerate(peer.json("status", "processes")["tree"]["children"][:KILLS], 1):
        began = now()
        os.kill(node["pid"], signal.SIGKILL)
        wait_for(f"{number} unwell")
        kills.append(now() - began)
        plan, began = peer.plan(f"small-{number}", 1), now()
        running = peer.spawn([peer.atenea, "workflow", "run", plan])
        wait_for(f"small-{number}")
        runs.append(now() - began)
        running.wait()
    return {
        "kill_shown_max_ms": round(max(kills) * 1e3),
        "run_shown_max_ms": round(max(runs) * 1e3),
    }


def cost_of_tabs(peer: Dashboard, context: BrowserContext, clients: Any, rounds: int) -> Row:
    """Ten tabs, each on another page and all visible, against none, in turns."""
    ratios, rates = [], []
    core = psutil.Process(peer.json("status")["pid"])
    for number in range(rounds):
        rates.append(series(clients, 10**9, SERIES_S)["calls_s"])
        tabs = [context.new_page() for _ in PAGES]
        for tab, path in zip(tabs, PAGES, strict=True):
            tab.goto(f"{URL}/{path}")
        time.sleep(1.5)
        if number == 0:  # With no calls meanwhile, all of the service's CPU is for the tabs.
            service = [core, *filter(_reads, core.children())]
            before_s = _cpu_s(service)
            time.sleep(SERIES_S)
            share = (_cpu_s(service) - before_s) / SERIES_S
        ratios.append(round(series(clients, 10**9, SERIES_S)["calls_s"] / rates[-1], 3))
        for tab in tabs:
            tab.close()
        time.sleep(0.5)
    return {
        "calls_s": rates,
        "with_tabs": statistics.median(ratios),
        "each_round": ratios,
        "tabs_cpu_pct": round(share * 100, 1),
    }


def _cpu_s(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def _reads(process: psutil.Process) -> bool:
    return "atenea.dashboard.reader_child" in process.cmdline()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--pictures", metavar="DIR", help="keep screenshots of the large pages")
    sys.exit(main([Dashboard], measure, parser))
