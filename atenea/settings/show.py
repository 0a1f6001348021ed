"""The settings as they are in force, in the form that users write them."""

from __future__ import annotations

from typing import Any

import msgspec

from atenea.settings.decode import Document
from atenea.settings.environment import as_table
from atenea.settings.load import Settings
from atenea.settings.processes import Port, Process
from atenea.settings.values import Delay, Duration, Signal, Size

_SECRET_TABLES = ("env", "headers")


def effective(settings: Settings) -> Document:
    processes = tuple(map(_with_defaults, settings.processes.values()))
    document: Document = _plain(msgspec.structs.replace(settings.file, process=processes))
    return document


def _with_defaults(block: Process) -> Process:
    """Spell out the defaults that depend on the lifecycle."""
    policy = block.policy
    return msgspec.structs.replace(
        block,
        restart_limit=policy.restart_limit,
        ready_timeout=Duration(policy.ready_timeout_s) if policy.ready_timeout_s else None,
        idle_timeout=Duration(policy.idle_timeout_s or 0) if policy.mode == "on_demand" else None,
    )


def _plain(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        fields = zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True)
        return {
            key: dict.fromkeys(as_table(item), "(hidden)")
            if key in _SECRET_TABLES
            else _plain(item)
            for key, item in fields
            if item not in (None, (), {})
        }
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    if isinstance(value, Delay | Size | Signal):
        return str(value)
    return int(value) if isinstance(value, Port) else value
