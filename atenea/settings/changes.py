"""What a reload does to go from one reading of the settings to another."""

from __future__ import annotations

import msgspec

from atenea.render.text import columns
from atenea.settings.load import Settings
from atenea_wire.messages import Change


def changes(old: Settings | None, new: Settings) -> list[Change]:
    """With no `old`, what starting the service would do."""
    before = old.processes if old else {}
    found = [Change("stop", f"processes/{name}") for name in before if name not in new.processes]
    for name, block in new.processes.items():
        path = f"processes/{name}"
        if name not in before:
            found.append(Change("add" if block.lifecycle == "on_demand" else "start", path))
        elif not block.launches_like(before[name]):
            found.append(Change("restart", path))
        elif block != before[name]:
            found.append(Change("update", path))
    if old:
        was, now = msgspec.structs.asdict(old.file), msgspec.structs.asdict(new.file)
        tables = (key for key in now if key not in ("contract", "extends", "process"))
        found += [Change("update", f"[{key}]") for key in tables if was[key] != now[key]]
    return found


def describe(found: list[Change]) -> str:
    return columns([(change.action, change.path) for change in found]) or "nothing changes\n"
