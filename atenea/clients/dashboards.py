"""The web pages that declared servers have, and short names for them in the hosts file."""

from __future__ import annotations

import ipaddress
import os
import re
from urllib.parse import urlsplit

from msgspec import Struct

from atenea.clients import pages
from atenea.clients.launch import declared
from atenea.settings.load import Settings
from atenea_wire.failure import denied, invalid, not_found, unavailable

_BEGIN, _END = "# BEGIN atenea dashboards", "# END atenea dashboards"
_BLOCK = re.compile(rf"^{_BEGIN}[ \t\r]*\n.*?^{_END}[ \t\r]*(?:\n|\Z)", re.MULTILINE | re.DOTALL)
_ASKS_FOR_LOGIN = (401, 403)


class Hosts(Struct, frozen=True):
    path: str
    block: str
    changed: bool  # The file differed from what it should be.
    written: bool
    skipped: dict[str, str]  # Why, by id


def reachable_url(settings: Settings, server_id: str) -> str:
    viewer = settings.file.orchestrator.kivgraph.dashboard if server_id == "kivgraph" else ""
    url = viewer or declared(settings, server_id).dashboard
    if url is None:
        raise not_found(f'mcp_server "{server_id}" has no `dashboard`')
    status, _ = pages.get(url)
    if status >= 400 and status not in _ASKS_FOR_LOGIN:
        raise unavailable(f"{url} answers with HTTP status {status}")
    return url


def update_hosts(settings: Settings, path: str, *, write: bool) -> Hosts:
    """Every byte outside the block is kept."""
    with open(path, "rb") as file:
        old = os.fsdecode(file.read())
    before, *after = _BLOCK.split(old)
    if old.count(_BEGIN) != len(after) or old.count(_END) != len(after):
        raise invalid(f'{path}: the lines "{_BEGIN}" and "{_END}" do not pair up; mend that first')
    rest = "".join(after)
    block, skipped = _block(settings, before + rest)
    if block and before and not before.endswith("\n"):
        before += "\n"
    new = before + block + rest
    if write and new != old:
        _overwrite(path, new, settings)
    return Hosts(path, block, new != old, write and new != old, skipped)


def describe(hosts: Hosts) -> str:
    """What is not part of the block is a comment, so all of it is fit for a hosts file."""
    notes = [f"{name} is left out: {why}" for name, why in hosts.skipped.items()]
    if not (hosts.block or notes):
        notes.append("no mcp_server has a `dashboard`")
    outcome = "would change" if hosts.changed else "is up to date"
    notes.append(f"{hosts.path} {'was updated' if hosts.written else outcome}")
    return hosts.block + "".join(f"# {note}\n" for note in notes)


def _block(settings: Settings, others: str) -> tuple[str, dict[str, str]]:
    lines = others.lower().splitlines()
    taken = {"localhost"} | {name for line in lines for name in line.partition("#")[0].split()[1:]}
    block, skipped = "", {}
    for server in settings.servers.values():
        if server.dashboard is None:
            continue
        host = urlsplit(server.dashboard).hostname or ""
        try:
            address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
        except ValueError:
            skipped[server.id] = f"its dashboard has a name already, {host}"
            continue
        if server.id.lower() in taken:
            skipped[server.id] = "another line already gives that name"
        else:
            block += f"{address} {server.id}\n"
            taken.add(server.id.lower())
    return block and f"{_BEGIN}\n{block}{_END}\n", skipped


def _overwrite(path: str, text: str, settings: Settings) -> None:
    """In place: in a container /etc/hosts is a mount point, which a rename cannot replace."""
    try:
        with open(path, "r+b") as file:
            data = os.fsencode(text)
            os.posix_fallocate(file.fileno(), 0, len(data) or 1)  # A full disk fails here.
            file.write(data)
            file.truncate()
    except PermissionError:
        config = f" --config {settings.path}" if settings.path else ""
        raise denied(f"cannot write {path}; run `sudo atenea{config} dashboard hosts`") from None
