"""Atenea's own dashboard, from the command line: its link, and publishing it to a tailnet."""

from __future__ import annotations

import shlex
import shutil
import subprocess
from urllib.parse import urlencode

import msgspec

from atenea import paths, report
from atenea.clients import pages
from atenea.dashboard import access
from atenea.settings.dashboard import Dashboard
from atenea.store import tokens
from atenea_wire import frames
from atenea_wire.client import Call
from atenea_wire.failure import invalid, not_found, unavailable
from atenea_wire.messages import Report

_NODE = "control/dashboard/web-server"
_OFF = "the dashboard is off; write `enabled = true` under [dashboard]"


class Place(msgspec.Struct, frozen=True):
    url: str
    lan_url: str | None


def locate() -> Place:
    """The service says where, since another program may hold the port that the file names."""
    with Call(paths.state("run"), "status", {"json": True, "names": ["control/"]}) as call:
        text = b"".join(payload for kind, payload in call if kind == frames.OUT)
    status = msgspec.json.decode(text, type=Report)
    node = next((each for each in report.walk(status.tree) if each.path == _NODE), None)
    if node is None:
        if status.settings_error:
            raise unavailable(
                f"the dashboard is off, and the settings are refused: {status.settings_error}"
            )
        raise unavailable(f"{_OFF} in {status.settings}")
    if node.state != "ready":
        why = f": {node.reason}" if node.reason else f"; `atenea start {_NODE}` starts it"
        raise unavailable(f"the dashboard is {node.state}{why}")
    place = msgspec.convert(node.details, Place)
    if (code := pages.get(f"{place.url}healthz")[0]) != 200:
        raise unavailable(f"{place.url}healthz answers with HTTP status {code}")
    return place


def link(place: Place) -> str:
    return f"{place.url}?{urlencode({'token': _token()})}"


def link_for_browser(place: Place) -> str:
    """Other users can read a browser's arguments, so this one works once, within a minute."""
    return f"{place.url}?ticket={access.issue(_token(), 'ticket', access.TICKET_S)}"


def _token() -> str:
    try:
        return tokens.read(path := paths.state(access.TOKEN_FILE))
    except FileNotFoundError:
        raise not_found(f"{path} is gone; `atenea restart {_NODE}` makes a new one") from None


def serve_command(table: Dashboard) -> list[str]:
    if not table.enabled:
        raise invalid(_OFF)
    if table.access == "loopback":
        raise invalid('a tailnet would be refused; write access = "tailscale" under [dashboard]')
    return ["tailscale", "serve", "--bg", "--https=443", f"http://{table.address}"]


def publish(command: list[str]) -> None:
    """On this terminal's stderr, since Tailscale may ask for HTTPS to be enabled first."""
    if not shutil.which(command[0]):
        raise not_found("tailscale is not on PATH")
    if code := subprocess.run(command, stdout=2, check=False).returncode:
        raise unavailable(f"`{shlex.join(command)}` ended with status {code}")
