"""The settings as they are in force, in the form that users write them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec

from atenea.settings.decode import Document
from atenea.settings.environment import as_table
from atenea.settings.load import Settings
from atenea.settings.mcp import without_secrets
from atenea.settings.processes import Port, Process
from atenea.settings.values import Delay, Duration, Signal, Size

_HIDDEN = "(hidden)"


def effective(settings: Settings) -> Document:
    theirs = settings.file.orchestrator.processes()  # Shown in their runners' tables
    processes = tuple(with_defaults(p) for p in settings.processes.values() if p.id not in theirs)
    document: Document = plain(msgspec.structs.replace(settings.file, process=processes))
    return document


def with_defaults(block: Process) -> Process:
    """Spell out the defaults that depend on the lifecycle."""
    policy = block.policy
    return msgspec.structs.replace(
        block,
        restart_limit=policy.restart_limit,
        ready_timeout=Duration(policy.ready_timeout_s) if policy.ready_timeout_s else None,
        idle_timeout=Duration(policy.idle_timeout_s or 0) if policy.mode == "on_demand" else None,
    )


def _stated(table: msgspec.Struct) -> Iterator[tuple[str, Any]]:
    """An empty list is stated wherever leaving it out would mean something else."""
    keys, values = table.__struct_encode_fields__, msgspec.structs.astuple(table)
    defaults = dict(zip(reversed(keys), reversed(table.__struct_defaults__), strict=False))
    for key, item in zip(keys, values, strict=True):
        if item is not None and not (item == () and defaults.get(key) == ()):
            yield key, item


def _entry(key: str, item: Any) -> Any:
    if key in ("env", "headers"):
        return dict.fromkeys(as_table(item), _HIDDEN)
    if key in ("url", "endpoint", "http") and item != (bare := without_secrets(item)):
        return f"{bare} (credentials and query hidden)"
    if key == "index_env":
        return [f"{name}={_HIDDEN}" for name in as_table(item)]
    return _HIDDEN if key == "token" and item else plain(item)


def plain(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        shown = {key: _entry(key, item) for key, item in _stated(value)}
        return {key: item for key, item in shown.items() if item != {}}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return list(map(plain, value))
    if isinstance(value, Delay | Size | Signal):
        return str(value)
    return int(value) if isinstance(value, Port) else value
