"""Commands that the service answers and draws. This module imports only pyzmq."""

from __future__ import annotations

import contextlib
import os
import select
import sys
import time
from typing import Any

from atenea import paths
from atenea.cli.terminal import screen, write
from atenea_wire import frames, presence
from atenea_wire.client import Call, Interrupted, NotRunning
from atenea_wire.failure import Failure, Kind, invalid

_EVENTS_SHOWN = 1000
_HOME_AND_CLEAR = b"\x1b[H\x1b[J"


def call(op: str, **fields: Any) -> Call:
    return Call(paths.state("run"), op, fields)


def show(kind: bytes, payload: bytes) -> None:
    if kind == frames.OUT:
        write(payload)
    elif kind == frames.ERR:
        sys.stderr.buffer.write(payload)
        sys.stderr.buffer.flush()
    elif kind == frames.GAP:
        print(f"atenea: {int(payload):,} lines were dropped: read them faster", file=sys.stderr)


def relay(op: str, **fields: Any) -> int:
    """Send a request, print what comes back, and return its exit code."""
    with call(op, **fields) as answer:
        for frame in answer:
            show(*frame)
        return answer.exit_code or 0


def service_settings() -> str | None:
    """The file that a running service is on, if it is on one."""
    if presence.is_running(paths.state("run")):
        path = paths.state("run", paths.SETTINGS_IN_FORCE)
        with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
            return os.fsdecode(file.read()) or None
    return None


def status(
    config: str | None,
    names: list[str],
    *,
    json: bool = False,
    watch: bool = False,
    check: bool = False,
) -> int:
    if watch and check:
        raise invalid("--check gives one answer, so it cannot go with --watch")
    if watch:
        return _watch(config, names, json)
    while True:
        try:
            return relay("status", names=names, json=json, check=check, screen=screen())
        except Interrupted:
            continue  # The next core will answer, or the lock will be gone.
        except Failure as failure:
            if not isinstance(failure, NotRunning) and failure.kind is not Kind.TIMEOUT:
                raise
            from atenea.cli import offline

            return offline.status(config, names, failure, json=json, check=check)


def _watch(config: str | None, names: list[str], json: bool) -> int:
    def redraw(picture: bytes) -> None:
        if json:
            write(picture)
        elif (view := screen()).get("terminal"):
            rows = picture.split(b"\n")[: (view["rows"] or 1000) - 1]
            # Lines are cut at the edge, since a wrapped one would scroll the top away.
            write(_HOME_AND_CLEAR + b"\x1b[?7l" + b"\n".join(rows) + b"\x1b[?7h")
        else:
            write(picture + b"\n")

    while True:
        try:
            with call("status", names=names, json=json, watch=True, screen=screen()) as answer:
                for kind, payload in answer:
                    if kind == frames.DATA:
                        redraw(payload)
        except Failure as failure:
            if not isinstance(failure, NotRunning | Interrupted):
                raise
            from atenea.cli import offline

            redraw(offline.picture(offline.look(config, names, NotRunning()), names, json).encode())
            time.sleep(0.5)


def events(
    config: str | None,
    names: list[str],
    *,
    follow: bool = False,
    lines: str | None = None,
    json: bool = False,
) -> int:
    last = _EVENTS_SHOWN if lines is None else how_many(lines)
    return relay("events", names=names, last=last, follow=follow, json=json, screen=screen())


def how_many(lines: str) -> int:
    if not (lines.isascii() and lines.isdigit() and len(lines) < 16):
        raise invalid(f'invalid value for --lines: write a number from 0 up, not "{lines}"')
    return int(lines)


def start(config: str | None, names: list[str], *, json: bool = False) -> int:
    return _operate("start", names, json)


def stop(config: str | None, names: list[str], *, json: bool = False) -> int:
    return _operate("stop", names, json)


def restart(config: str | None, names: list[str], *, json: bool = False) -> int:
    return _operate("restart", names, json)


def _operate(verb: str, names: list[str], json: bool) -> int:
    if not names:
        raise invalid(f"{verb} needs a NAME; `atenea status` lists them, and '*' means all")
    return relay("operate", verb=verb, names=names, json=json)


def reload(config: str | None, *, json: bool = False) -> int:
    named, in_force = paths.named_settings(config), service_settings()
    if named and in_force and os.path.realpath(named) != os.path.realpath(in_force):
        raise invalid(f"the service runs on {in_force}; start it again to change to {named}")
    return relay("reload", json=json)


def shutdown(config: str | None) -> int:
    directory = paths.state("run")
    if not presence.is_running(directory):
        print("the service is not running")
        return 0
    shut_down(directory)
    print("the service has stopped")
    return 0


def shut_down(directory: str) -> None:
    """Return once the keeper has gone, which it does last."""
    keeper = presence.holder(directory, presence.KEEPER)
    with contextlib.suppress(NotRunning):
        while presence.holder(directory, presence.KEEPER) in (keeper, None):
            # A core that dies first is replaced, and the next one has to be told.
            with contextlib.suppress(Interrupted), Call(directory, "shutdown", {}) as answer:
                for _ in answer:
                    pass
                _await_exit(presence.holder(directory, presence.CORE))
                _await_exit(keeper, 0.5)


def _await_exit(pid: int | None, timeout_s: float | None = None) -> None:
    if pid == 0:  # In another pid namespace, where only its lock can be seen.
        time.sleep(0.1)
    elif pid:
        with contextlib.suppress(ProcessLookupError):
            pidfd = os.pidfd_open(pid)
            select.select([pidfd], [], [], timeout_s)
            os.close(pidfd)
