"""The dashboard as a part of the service: switching it, its faults, and its command."""

import socket
import sys
from pathlib import Path
from urllib.parse import urlsplit

from dashboard_harness import NODE, Dashboard
from harness import PROGRAMS, process
from in_process import here


def test_it_follows_the_settings_and_its_faults_are_its_own(atenea):
    board = Dashboard(atenea, session_ttl="90m")
    atenea.settings(process("a"))
    atenea.start(before=[sys.executable, PROGRAMS / "faulty_atenea.py", "crash"])
    core, bystander = atenea.status()["pid"], atenea.wait("a")["pid"]
    assert "aiohttp" not in Path(f"/proc/{core}/maps").read_text()
    assert "`enabled = true`" in here(atenea, "dashboard", code=4).stderr

    with socket.create_server(("127.0.0.1", board.port)):
        atenea.settings(board.table, process("a"))
        here(atenea, "reload")
        assert "address already in use" in atenea.wait(NODE, "down")["reason"]
    atenea.wait(NODE)
    browser = {"BROWSER": "sh -c 'echo \"$0\" >>opened' %s"}
    assert (
        atenea("dashboard", "atenea", env=browser).stdout == f"{board.url}/?token={board.token}\n"
    )
    opened = (atenea.home / "opened").read_text().strip()
    assert board.token not in opened
    twice = [board.fetch(f"/?{urlsplit(opened).query}", token=False) for _ in range(2)]
    assert [bool(each.getheader("Set-Cookie")) for each in twice] == [True, False]
    assert "Max-Age=5400" in twice[0].getheader("Set-Cookie")
    assert board.url in atenea("dashboard", "atenea", "--check", env=browser).stdout
    assert (atenea.home / "opened").read_text().strip() == opened

    for crashes in (1, 2, 3):
        assert board.fetch("/healthz").status == 200
        with atenea.call("signal", signum=28, names=[NODE]) as call:
            list(call)
        atenea.until(lambda status, n=crashes: atenea.node(NODE, status)["restarts"] == n)
        atenea.wait(NODE, "ready" if crashes < 3 else "down")
        if crashes == 1:
            assert not board.fetch(f"/?{urlsplit(opened).query}").getheader("Set-Cookie")
    assert (atenea.status()["pid"], atenea.node("a")["pid"]) == (core, bystander)

    atenea.settings(process("a"))
    here(atenea, "reload")
    atenea.until(lambda status: not atenea.node("control/dashboard", status))
    socket.create_server(("127.0.0.1", board.port)).close()


def test_publishing_runs_tailscale_only_when_applied(atenea):
    board = Dashboard(atenea)
    atenea.settings(board.table)
    (fake := atenea.home / "tailscale").write_text('#!/bin/sh\necho "$@" >>ran\n')
    fake.chmod(0o755)
    words, env = ("dashboard", "publish", "tailscale"), {"PATH": str(atenea.home)}
    arguments = f"serve --bg --https=443 {board.url}\n"
    assert here(atenea, *words, env=env).stdout.startswith(f"tailscale {arguments}")
    here(atenea, *words, "--apply", env=env)
    assert (atenea.home / "ran").read_text() == arguments
