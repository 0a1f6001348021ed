"""What Atenea adds to the web, desktop and Android far sides, measured side by side.

Run it with the Python of an installation that has the `web` and `desktop` extras, and pytest.
It needs the packages of .ci/packages. Everything runs in a loopback-only network namespace.
"""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent / "tests"
sys.path += [str(TESTS), str(TESTS / "reach")]

from test_android import SERIAL, Phone  # noqa: E402
from test_real_desktop import Desk  # noqa: E402

from reach_harness import PUBLIC, Site, attaching, shut_in, table  # noqa: E402

ROUNDS = 40


def compare(name, ours, theirs):
    times = ([], [])
    for _ in range(ROUNDS + 3):
        for work, taken in zip((ours, theirs), times, strict=True):
            began = time.perf_counter()
            work()
            taken.append((time.perf_counter() - began) * 1000)
    through, alone = (statistics.median(taken[3:]) for taken in times)
    print(f"{name:<28} {alone:7.1f} ms alone {through:7.1f} through Atenea {through - alone:+6.1f}")


def direct(stack, atenea, argv, env):
    """Calls a far side's tools with nothing in between."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    child = stack.enter_context(subprocess.Popen([*atenea.network.enter, *argv], env=env, **pipes))

    def send(**message):
        child.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        child.stdin.flush()
        return "id" in message and json.loads(child.stdout.readline())["result"]

    def call(tool, **arguments):
        result = send(id=1, method="tools/call", params={"name": tool, "arguments": arguments})
        assert not result.get("isError"), result
        return result["structuredContent"]

    hello = {"protocolVersion": "2025-06-18", "clientInfo": {"name": "bench", "version": "1"}}
    send(id=0, method="initialize", params=hello | {"capabilities": {}})
    send(method="notifications/initialized")
    return call


def web(atenea, stack):
    paragraph = "<p>" + "words " * 160 + "</p>"
    pages = {f"/{size}": "<title>t</title>" + paragraph * size for size in (1, 500)}
    site = stack.enter_context(Site(atenea.network, PUBLIC, pages))
    atenea.start(attaching("scrapling"), table("web", denied=["127.0.0.1"]))
    chat = atenea.chat()
    call = direct(stack, atenea, [Path(sys.executable).with_name("scrapling-mcp")], atenea.env)
    for path in pages:
        url = site.url + path
        compare(
            f"web.fetch, {path[1:]} kB",
            lambda url=url: chat.ok("web.fetch", url=url, _atenea_prefer="scrapling.request"),
            lambda url=url: call("make_request", url=url, extraction_type="text"),
        )
    assert chat.ok("web.crawl", start_url=url, _atenea_prefer="scrapling.crawl")["pages"]


def desktop(atenea, stack):
    desk = Desk(atenea, stack)
    desk.form("Demo", 100, 100)
    rules = table("desktop", applications=["Demo"], look_then_act=True)
    atenea.start(attaching("desktop"), rules, env={"DISPLAY": desk.env["DISPLAY"]})
    chat, app = atenea.chat(), {"app": "demo-main", "bundle_id": "Demo"}
    call = direct(stack, atenea, [Path(sys.executable).with_name("atenea-x11")], desk.env)

    def look():
        return chat.ok("desktop.screenshot", application="Demo")["frame_id"]

    compare("desktop.screenshot", look, lambda: call("screenshot", **app))
    id, frame = look(), call("screenshot", **app)["frame"]
    compare(
        "desktop.click",
        lambda: chat.ok("desktop.click", application="Demo", frame_id=id, x=9, y=175),
        lambda: call("click", **app, frame=frame, x=9, y=175),
    )


def android(atenea, _):
    phone = Phone(atenea)

    def adb(*words):
        subprocess.run([atenea.home / "adb", *words], env=atenea.env, capture_output=True)

    compare(
        "android.devices", lambda: phone.chat.ok("android.devices"), lambda: adb("devices", "-l")
    )
    capture = ("-s", SERIAL, "exec-out", "screencap", "-p")
    compare("android.screenshot", phone.frame, lambda: (adb("devices", "-l"), adb(*capture)))


if __name__ == "__main__":
    for part in (web, desktop, android):
        with (
            tempfile.TemporaryDirectory() as home,
            shut_in(Path(home)) as atenea,
            contextlib.ExitStack() as stack,
        ):
            part(atenea, stack)
