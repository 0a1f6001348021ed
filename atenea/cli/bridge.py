"""`atenea mcp`: find or start the service, and relay. Every client runs one, so it stays thin."""

from __future__ import annotations

import fcntl
import os
import sys
import time
from typing import Any

from atenea import paths
from atenea_wire import presence
from atenea_wire.client import PATIENCE_S
from atenea_wire.failure import Failure, unavailable
from atenea_wire.mcp.relay import Relay

_PASSED_ON = ("HOME", "PATH", "LANG", "ATENEA_CONFIG")


def mcp(
    config: str | None,
    *,
    desktop_profile: str | None = None,
    grant: str | None = None,
    plain_names: bool = False,
) -> int:
    fields = opening(config, desktop_profile, grant, plain_names)
    directory = paths.state("run")
    if not presence.is_running(directory):
        _start_service(fields["config"])
    if os.isatty(0):
        _say("this speaks MCP to a client on stdin and stdout; `atenea mcp --check` tries it")

    def record(tool: str, code: str | None, text: str) -> None:
        from atenea.gateway import unserved

        if memento := fields.get("memento"):
            unserved.record(memento, tool, code, text)

    Relay(directory, fields, record).run()
    return 0


def opening(
    config: str | None, profile: str | None, grant: str | None, plain_names: bool
) -> dict[str, Any]:
    """The fields of a `Bridge` request."""
    try:
        cwd = os.getcwdb().hex()
    except FileNotFoundError:
        cwd = None
    return {
        "cwd": cwd,
        "config": paths.named_settings(config),
        "profile": profile,
        "grant": None if grant is None else grant.replace(",", " ").split(),
        "plain_names": plain_names,
    }


def _start_service(config: str | None) -> None:
    """It outlives this client, and so must inherit neither its directory nor its secrets."""
    import subprocess

    from atenea import systemd

    directory = paths.private_dir("run")
    with open(os.path.join(directory, "starting.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Clients often start several bridges at once.
        if presence.is_running(directory):
            return
        if systemd.unit_installed():
            _say("the service was not running; starting its systemd unit")
            _start_unit(directory)
            return
        _say("the service was not running; starting it (`atenea shutdown` stops it)")
        env = {k: v for k, v in os.environ.items() if k in _PASSED_ON or k.startswith("XDG_")}
        started = subprocess.run(
            [sys.executable, "-P", "-m", "atenea", "run", "--detach"],
            cwd="/",
            env=env | ({"ATENEA_CONFIG": config} if config else {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            start_new_session=True,
        )
        if started.returncode and not presence.is_running(directory):
            said = started.stderr.decode(errors="replace").strip().removeprefix("atenea: ")
            raise unavailable(f"the service did not start: {said}")


def _start_unit(directory: str) -> None:
    from atenea import systemd

    try:
        systemd.start_unit()
    except Failure as failure:
        advice = "`atenea run --detach` starts the service without systemd"
        raise unavailable(f"{failure.message}; {advice}") from None
    give_up_s = time.monotonic() + PATIENCE_S
    while not presence.is_running(directory):
        if time.monotonic() > give_up_s:
            raise unavailable(
                "the systemd unit did not start the service; see `atenea service status`"
            )
        time.sleep(0.01)  # The kernel offers no event for a lock that is taken.


def _say(text: str) -> None:
    print(f"atenea: {text}", file=sys.stderr, flush=True)
