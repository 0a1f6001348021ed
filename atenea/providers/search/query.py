"""One text search, as every engine is given it."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from atenea.confinement import Confinement, inside, is_sensitive
from atenea_wire.failure import Failure, denied, invalid, not_found

LINE_MAX_BYTES = 1000  # Of one line in a snippet
SNIFF_BYTES = 64 << 10  # A NUL this early makes a file binary; ripgrep reads in such blocks.
_QUERY_MAX_BYTES = 16 << 10
_CONTEXT_MAX_LINES = 100
_LIST_MAX = 1000
_SLASHES_MAX = 20_000  # Each part of a path is looked up on the disk.
_EXTENSION = re.compile(r"(?:\*?\.)?([\w+-][\w.+-]{0,99})")


class Query(Struct, frozen=True, kw_only=True):
    text: str
    regex: bool
    match_case: bool
    whole_word: bool
    context_lines: int
    suffixes: tuple[str, ...]  # Each with its dot
    targets: tuple[str, ...]  # Relative to the root, none inside another; "" is the root.
    skip_dirs: tuple[str, ...]
    sensitive: tuple[str, ...]
    limit: int


def read_query(
    payload: Mapping[str, Any], bounds: Confinement, skip_dirs: tuple[str, ...], limit: int
) -> Query:
    text = payload.get("query")
    if not isinstance(text, str) or not text:
        raise invalid("query: it is empty")
    if "\n" in text or "\0" in text:
        raise invalid("query: a match lies on one line of text, so it holds no newline or NUL")
    if len(text.encode()) > _QUERY_MAX_BYTES:
        raise invalid(f"query: it is longer than the limit of {_QUERY_MAX_BYTES:,} bytes")
    context_lines = payload.get("context_lines", 2)
    if not 0 <= context_lines <= _CONTEXT_MAX_LINES:
        raise invalid(f"context_lines: write a number from 0 to {_CONTEXT_MAX_LINES}")
    suffixes = tuple(map(_suffix, listed(payload, "file_types")))
    return Query(
        text=text,
        regex=payload.get("regex", False),
        match_case=payload.get("match_case", True),
        whole_word=payload.get("whole_word", False),
        context_lines=context_lines,
        suffixes=suffixes,
        targets=read_scope(payload, bounds, skip_dirs, suffixes),
        skip_dirs=skip_dirs,
        sensitive=bounds.sensitive,
        limit=limit,
    )


def read_scope(
    payload: Mapping[str, Any],
    bounds: Confinement,
    skip_dirs: tuple[str, ...],
    suffixes: tuple[str, ...],
) -> tuple[str, ...]:
    """As `Query.targets`."""
    if not (scope := listed(payload, "scope")):
        return ("",)
    found = {_target(path, bounds) for path in scope}
    targets: list[str] = []
    for path in sorted((p for p in found if p is not None), key=lambda p: p.split("/")):
        covered = targets and inside(f"/{targets[-1]}", f"/{path}") is not None
        if not covered and _searchable(path, bounds, skip_dirs, suffixes):
            targets.append(path)
    return tuple(targets)


def listed(payload: Mapping[str, Any], key: str) -> list[str]:
    entries: list[str] = payload.get(key, [])
    if len(entries) > _LIST_MAX:
        raise invalid(f"{key}: it has more than the limit of {_LIST_MAX:,} entries")
    if sum(entry.count("/") for entry in entries) > _SLASHES_MAX:
        raise invalid(f"{key}: its entries have more than the limit of {_SLASHES_MAX:,} slashes")
    return entries


def _suffix(written: str) -> str:
    if not (match := _EXTENSION.fullmatch(written)):
        raise invalid(f'file_types: {written[:80]!r} is not an extension; give each alone, as "py"')
    return f".{match[1]}"


def _target(path: str, bounds: Confinement) -> str | None:
    """None for a sensitive path, which a search passes over in silence."""
    try:
        relative = Confinement(bounds.root, ()).resolve(path)
    except Failure as failure:
        raise Failure(failure.kind, f"scope: {failure.message}") from None
    if relative.encode(errors="replace").decode() != relative:
        raise invalid(f"scope: {path} leads to a name that is not UTF-8; search its parent")
    spelled = os.path.normpath(path)
    hidden = any(is_sensitive(name, bounds.sensitive) for name in (relative, spelled))
    return None if relative and hidden else relative


def _searchable(
    path: str, bounds: Confinement, skip_dirs: tuple[str, ...], suffixes: tuple[str, ...]
) -> bool:
    """An engine takes a path that it is given as it is, so its filters are applied here."""
    try:
        mode = os.stat(os.path.join(bounds.root, path)).st_mode
    except PermissionError:
        raise denied(f"scope: {path} cannot be read") from None
    except OSError:
        raise not_found(f"scope: {path} does not exist in {bounds.root}") from None
    if not set(path.split("/")).isdisjoint(skip_dirs):
        return False
    if stat.S_ISDIR(mode):
        return True
    with bounds.open(path) as file:
        start = file.read(SNIFF_BYTES)
    return path.endswith(suffixes or "") and (is_utf16(start) or b"\0" not in start)


def is_utf16(start: bytes) -> bool:
    return start.startswith((b"\xff\xfe", b"\xfe\xff"))
