"""What a reload does to go from one reading of the settings to another."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

import msgspec

from atenea.render.text import columns
from atenea.settings.load import Settings
from atenea.settings.mcp import McpServer
from atenea.settings.processes import Process
from atenea_wire.messages import Change

Block = TypeVar("Block", Process, McpServer)


def changes(old: Settings | None, new: Settings) -> list[Change]:
    """With no `old`, what starting the service would do."""
    found = _of_group("processes", old.processes if old else {}, new.processes)
    found += _of_group("mcp", old.servers if old else {}, new.servers)
    if old:
        was, now = msgspec.structs.asdict(old.file), msgspec.structs.asdict(new.file)
        tables = (key for key in now if key not in ("contract", "extends", "process", "mcp_server"))
        found += [Change("update", f"[{key}]") for key in tables if was[key] != now[key]]
    return found


def _of_group(group: str, old: Mapping[str, Block], new: Mapping[str, Block]) -> list[Change]:
    found = [Change("stop", f"{group}/{name}") for name in old if name not in new]
    for name, block in new.items():
        path = f"{group}/{name}"
        if name not in old:
            found.append(Change("add" if block.policy.mode == "on_demand" else "start", path))
        elif not block.launches_like(old[name]):
            found.append(Change("restart", path))
        elif block != old[name]:
            found.append(Change("update", path))
    return found


def describe(found: list[Change]) -> str:
    return columns([(change.action, change.path) for change in found]) or "nothing changes\n"
