"""What Atenea adds to the web, desktop and Android far sides, measured side by side.

Run it with the checkout's Python. It needs the packages of .ci/packages, and installs Scrapling as
the slower tests do. Everything runs in a loopback-only network namespace. Arguments name parts.
"""

import contextlib
import json
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from PIL import Image

TESTS = Path(__file__).resolve().parent.parent / "tests"
sys.path += [str(TESTS), str(TESTS / "reach")]

from test_android import SERIAL, Phone  # noqa: E402

from desk_harness import Desk  # noqa: E402
from reach_harness import PUBLIC, Site, attaching, shut_in, table  # noqa: E402

ROUNDS = 40


def compare(atenea, name, ours, theirs, rounds=ROUNDS, before=dict):
    """`before` makes the keywords for `ours`, and is not timed.

    The core's CPU time tells what is added where the far side's own time varies by more.
    """
    threads, times, warm = Path(f"/proc/{atenea.status()['pid']}/task"), ([], []), rounds // 10

    def used_ms():
        cpu_ns = sum(int(each.read_text().split()[0]) for each in threads.glob("*/schedstat"))
        return cpu_ns / 1e6

    for _ in range(rounds + warm):
        for work, taken in zip((partial(ours, **before()), theirs), times, strict=True):
            cpu_ms, began = used_ms(), time.perf_counter()
            work()
            taken.append(((time.perf_counter() - began) * 1000, used_ms() - cpu_ms))
    (through, cpu), (alone, _) = (
        map(statistics.median, zip(*t[warm:], strict=True)) for t in times
    )
    print(f"{name:<36} {alone:7.1f} ms alone {through - alone:+7.1f} added {cpu:6.1f} core's CPU")


def direct(stack, atenea, argv, env):
    """Calls a far side's tools with nothing in between."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    child = stack.enter_context(subprocess.Popen([*atenea.network.enter, *argv], env=env, **pipes))

    def call(tool, **arguments):
        params = {"name": tool, "arguments": arguments}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        child.stdin.write(json.dumps(request).encode() + b"\n")
        child.stdin.flush()
        result = json.loads(child.stdout.readline())["result"]
        assert not result.get("isError"), result
        return result["structuredContent"]

    return call


def relayed(stack, atenea, kind, argv):
    """Calls through relay.py, and through `cat` in the place of the bridge."""
    relay = [sys.executable, Path(__file__).with_name("relay.py"), kind, *argv]
    return direct(stack, atenea, ["sh", "-c", '"$@" | cat', "sh", *relay], atenea.env)


def asking(chat, tool, **fixed):
    """Only the answer's arrival is timed, and not a second decoding of its text."""

    def ask(**more):
        answer = chat.call(tool, **fixed, **more)
        assert not answer["result"]["isError"], answer

    return ask


def web(atenea, stack):
    paragraph = "<p>" + "words " * 160 + "</p>"
    pages = {f"/{size}": "<title>t</title>" + paragraph * size for size in (1, 500)}
    for n in range(250):
        pages[f"/p{n}"] = paragraph * 10 + "".join(
            f"<a href=p{n * 20 + i}>a</a>" for i in range(21)
        )
    site = stack.enter_context(Site(atenea.network, PUBLIC, pages))
    python = atenea.install_the_web_extra()
    atenea.start(attaching("scrapling"), table("web", denied=["127.0.0.1"]))
    chat, terms = atenea.chat(), {"timeout_s": 30, "proxy": "", "browser": shutil.which("chromium")}
    call = partial(
        direct(stack, atenea, [python, "-m", "atenea_helper.spider"], atenea.env), **terms
    )

    def read(name, path, level, implementation, rounds=ROUNDS, **more):
        asked, tool = {"url": site.url + path, "format": "text"}, name.partition(",")[0]
        ours = asking(chat, tool, **asked, **more, _atenea_prefer=f"scrapling.{implementation}")
        selectors = [field["selector"] for field in more.get("fields", ())]
        compare(
            atenea,
            name,
            ours,
            partial(call, "read", **asked, level=level, selectors=selectors),
            rounds,
        )

    read("web.fetch, 1 kB", "/1", "request", "request")
    read("web.fetch, 500 kB", "/500", "request", "request")
    large = {"url": site.url + "/500", "format": "text", "level": "request", "selectors": []}
    floor = relayed(stack, atenea, "fetch", [python, "-m", "atenea_helper.spider"])
    ours, theirs = (partial(each, "read", **large, **terms) for each in (floor, call))
    compare(atenea, "the same through a bare relay", ours, theirs)
    fields = [{"name": name, "selector": name} for name in ("title", "a", "p")]
    read("web.extract, 3 fields", "/p0", "request", "extract_request", fields=fields)
    read("web.fetch, by browser", "/1", "fetch", "fetch", 3)
    read("web.fetch, by stealth", "/1", "stealth", "stealth", 1)
    for size, id, level, rounds in (
        (25, "crawl", "request", 15),
        (250, "crawl", "request", 3),
        (5, "crawl_stealth", "stealth", 1),
    ):
        asked = {"start_url": site.url + "/p0", "max_pages": size}
        ours = asking(chat, "web.crawl", **asked, _atenea_prefer=f"scrapling.{id}")
        theirs = partial(call, "crawl", **asked, level=level, until_s=time.monotonic() + 600)
        compare(atenea, f"web.crawl, {size} pages by {level}", ours, theirs, rounds)


def desktop(atenea, stack):
    desk = Desk(atenea, stack)
    form = desk.form("Demo", 100, 100)
    rules = table("desktop", applications=["Demo"], look_then_act=True)
    atenea.start(attaching("desktop"), rules, env={"DISPLAY": desk.env["DISPLAY"]})
    chat, app = atenea.chat(), {"app": "demo-main", "bundle_id": "Demo", "pid": form.pid}
    call = direct(stack, atenea, [sys.executable, "-m", "atenea_helper.x11"], desk.env)
    compare(atenea, "desktop.apps", asking(chat, "desktop.apps"), partial(call, "list_apps"))
    limits = {"roles": [], "budget_ms": 5000, "max_nodes": 2000, "max_bytes": 9999, "max_depth": 60}
    for id, more in {"desktop.screenshot": {}, "desktop.inspect": limits}.items():
        theirs = partial(call, id.partition(".")[2], **app, **more)
        compare(atenea, id, asking(chat, id, application="Demo"), theirs)
    frame_id = chat.ok("desktop.screenshot", application="Demo")["frame_id"]
    frame = call("screenshot", **app)["frame"]
    for id, more in {
        "desktop.move": {"x": 9, "y": 9},
        "desktop.scroll": {"x": 9, "y": 9, "dy": 1},
        "desktop.drag": {"from_x": 9, "from_y": 9, "to_x": 99, "to_y": 19},
        "desktop.click": {"x": 9, "y": 75},
        "desktop.key": {"key": "a"},
        "desktop.type": {"text": "twenty letters or so"},
    }.items():
        ours = asking(chat, id, application="Demo", frame_id=frame_id, **more)
        compare(atenea, id, ours, partial(call, id.partition(".")[2], **app, frame=frame, **more))
    command = partial(atenea, "desktop", "apps", cwd=atenea.home / "project")
    compare(atenea, "atenea desktop apps", command, partial(call, "list_apps"), 5)


def android(atenea, stack):
    """Alone is the adb commands that the work needs, one after another."""
    phone = Phone(atenea)

    def adb(*commands):
        for words in commands:
            subprocess.run(
                [atenea.home / "adb", *words.split()], env=atenea.env, capture_output=True
            )

    def ours(id, **more):
        return asking(phone.chat, id, serial=SERIAL, **more)

    listing, on = "devices -l", f"-s {SERIAL}"
    capture, dump = f"{on} exec-out screencap -p", f"{on} exec-out uiautomator dump /dev/tty"
    compare(atenea, "android.devices", asking(phone.chat, "android.devices"), partial(adb, listing))
    compare(atenea, "android.diagnose", ours("android.diagnose"), partial(adb, listing))
    compare(atenea, "android.inspect", ours("android.inspect"), partial(adb, dump))
    screenshot = ours("android.screenshot"), partial(adb, capture)
    compare(atenea, "android.screenshot, 3 kB at once", *screenshot)
    for id, more in {
        "android.tap": {"x": 1, "y": 1},
        "android.swipe": {"from_x": 1, "from_y": 1, "to_x": 9, "to_y": 9},
        "android.key": {"key": "back"},
        "android.type": {"text": "words"},
    }.items():
        commands = listing, capture, *[dump] * ("text" in more), f"{on} shell input tap 1 1"
        theirs, framed = partial(adb, *commands), lambda: {"frame_id": phone.frame()}
        compare(atenea, id, ours(id, **more), theirs, ROUNDS // 2, framed)
    phone.show(capture_s=0.1)  # A device takes longer than that, and the host is idle meanwhile.
    compare(atenea, "android.screenshot, 3 kB in 0.1 s", *screenshot)
    pixels = random.Random(1).randbytes(500_000)
    Image.frombytes("L", (500, 1000), pixels).save(atenea.home / "screen.png")
    compare(atenea, "android.screenshot, 500 kB in 0.1 s", *screenshot)
    floor = relayed(stack, atenea, "screenshot", [atenea.home / "adb", *capture.split()])
    compare(atenea, "the same through a bare relay", partial(floor, ""), screenshot[1])
    mirror, unmirror = ours("android.mirror"), ours("android.unmirror")
    compare(atenea, "android.mirror and unmirror", lambda: (mirror(), unmirror()), os.getpid, 3)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the service is stopped
    for name in sys.argv[1:] or ("web", "desktop", "android"):
        with (
            tempfile.TemporaryDirectory() as home,
            shut_in(Path(home)) as atenea,
            contextlib.ExitStack() as stack,
        ):
            globals()[name](atenea, stack)
