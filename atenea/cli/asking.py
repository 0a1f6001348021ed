"""Sending `ask`, `select` and their kin. This module imports only pyzmq."""

from __future__ import annotations

import os
from typing import Any

from atenea.cli import work
from atenea_wire.failure import denied, invalid

_PAYLOAD_MAX_BYTES = 16 << 20
# For each command: the field that its argument fills, its flags, and its options
_FORMS = {
    "ask": ("capability", ("json", "trace"), ("repo", "prefer", "set", "allow")),
    "task": ("text", ("json", "trace"), ("allow",)),
    "select": ("capability", ("json",), ("repo", "prefer")),
    "catalog": ("capability", ("json",), ()),
    "metrics": (None, ("json",), ("capability", "implementation", "repository")),
}
_REPEATED = ("set", "allow")


def shortcut(config: str | None, words: list[str]) -> int | None:
    """Takes the usual forms of the commands above. Anything else is typer's to judge."""
    command, rest = words[0], iter(words[1:])
    lacking, flags, options = _FORMS[command]
    fields: dict[str, Any] = {}
    for word in rest:
        name, equals, text = word.removeprefix("--").partition("=")
        if not word.startswith("-") and lacking:
            fields[lacking], lacking = word, None
        elif word.startswith("--") and name in flags and not equals:
            fields[name] = True
        elif word.startswith("--") and name in options:
            if (value := text if equals else next(rest, None)) is None:
                return None
            fields[name] = [*fields.get(name, ()), value] if name in _REPEATED else value
        else:
            return None
    return None if lacking and command != "catalog" else send(config, command, **fields)


def send(config: str | None, op: str, **fields: Any) -> int:
    for value in fields.values():
        for text in value if isinstance(value, list) else [value]:
            if isinstance(text, str) and text.encode(errors="replace").decode() != text:
                raise invalid(f"{text[:80]!a} is not UTF-8 text")
    if not 0 <= (fields.get("budget") or 0) < float("inf"):
        raise invalid("--budget: write a number of dollars, zero or more")
    if fields.get("confirm") and not os.isatty(0):
        raise denied("--confirm needs a terminal to ask on")
    given = {name: value for name, value in fields.items() if value is not None}
    return work.perform(config, op, given, work.confirm)


def read_payload(path: str) -> str:
    from atenea.settings.decode import located, read_text

    with located(f"--payload {path}"):
        return read_text("/dev/stdin" if path == "-" else path, _PAYLOAD_MAX_BYTES)
