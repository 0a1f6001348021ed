"""The names under which tools are listed, so that no client loses or refuses one.

An alias depends on its tool's full name alone, so it never comes to mean another tool.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable

# Clients put up to 13 characters in front (`mcp__atenea__`), and the strictest allow 60 in all.
LENGTH_MAX = 47
REFUSE_DOTS = frozenset({"claude-ai"})  # Clients, by the name that they give

_DIGITS = 8
_UNPLAIN = re.compile(r"[^A-Za-z0-9_-]")
_DOTTED = re.compile(r"[A-Za-z0-9_.-]+")
# With no _ before its last dot, a name can be read back once its dots have become _.
_REVERSIBLE = re.compile(r"(?:raw\.|(?!raw\.))[A-Za-z0-9-]+\.[A-Za-z0-9_-]+")


def assign(names: Iterable[str], *, plain: bool) -> dict[str, str]:
    """The full name behind each name to list. `plain`: only letters, digits, _ and -."""
    listed: dict[str, str] = {}
    taken = set()
    # Most clients turn dots into _ themselves, and then keep one of two names that have met.
    for name in sorted(names, key=lambda name: not _REVERSIBLE.fullmatch(name)):
        flat = name.replace(".", "_")
        fits = (_REVERSIBLE if plain else _DOTTED).fullmatch(name) and len(name) <= LENGTH_MAX
        if fits and flat not in taken:
            taken.add(flat)
            listed[flat if plain else name] = name
        else:
            listed[hashed(name)] = name
    return listed


def hashed(name: str) -> str:
    """Its two ends, which say most, and a digest of the whole."""
    flat, room = _UNPLAIN.sub("_", name), LENGTH_MAX - _DIGITS - 1
    if len(flat) > room:
        flat = f"{flat[: room // 3]}_{flat[room // 3 + 1 - room :]}"
    return f"{flat}_{hashlib.sha256(name.encode()).hexdigest()[:_DIGITS]}"
