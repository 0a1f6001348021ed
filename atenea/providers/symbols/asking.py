"""The fields that questions about symbols share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from atenea.confinement import Confinement, inside
from atenea_wire.failure import invalid

Payload = Mapping[str, Any]
_SNIPPET_MAX_LINES = 200


def number(payload: Payload, key: str, default: int, least: int, most: int) -> int:
    value: int = payload.get(key, default)
    if not least <= value <= most:
        raise invalid(f"{key}: write a number from {least} to {most:,}")
    return value


def depth(payload: Payload) -> int:
    """Of an overview. One that asks for methods means those inside classes."""
    return number(payload, "depth", 100 if payload.get("kind") else 0, 0, 100)


def words(payload: Payload, key: str, most: int) -> str:
    text: str = payload[key].strip()
    if not text:
        raise invalid(f"{key}: it is empty")
    if len(text) > most:
        raise invalid(f"{key}: it is longer than the limit of {most:,} characters")
    return text


def keywords(payload: Payload) -> list[str]:
    found: list[str] = payload.get("keywords", [])
    if len(found) > 16 or any(len(word) > 400 for word in found):
        raise invalid("keywords: give at most 16, each of at most 400 characters")
    return found


def snippet_lines(payload: Payload, default: int) -> int:
    """Zero if no snippet is wanted."""
    lines = number(payload, "snippet_lines", default, 1, _SNIPPET_MAX_LINES)
    return lines if payload.get("include_snippet") else 0


def scope(payload: Payload, root: str) -> list[str]:
    """Empty for the whole repository."""
    found = list(map(Confinement(root, ()).resolve, payload.get("scope", ())))
    return [] if "" in found else found


def covers(scope: Sequence[str], path: str) -> bool:
    return not scope or any(inside(f"/{each}", f"/{path}") is not None for each in scope)


def page(payload: Payload, default: int, most: int) -> slice:
    """For a provider whose cursor is a count of rows."""
    cursor = payload.get("cursor") or "0"
    if not (cursor.isascii() and cursor.isdecimal() and len(cursor) < 10):
        raise invalid("cursor: it is not one that this implementation gave; ask again without it")
    return slice(int(cursor), int(cursor) + number(payload, "limit", default, 1, most))


def more(cursor: object) -> str:
    return f"there are more rows; ask again with cursor={cursor}"
