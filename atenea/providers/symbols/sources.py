"""A repository's source lines, for snippets and for what stands at a position."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from atenea.confinement import Confinement
from atenea.providers.search.query import is_utf16
from atenea.providers.symbols.asking import Payload
from atenea_wire.failure import Failure, invalid, not_found

_LINE_MAX_CHARS = 1000
_BODIES_MAX_CHARS = 64 << 10
_IDENTIFIER = re.compile(r"[\w$]+")


class Declaration(Protocol):
    name: str
    kind: str
    line: int
    end_line: int


D = TypeVar("D", bound=Declaration)


class Position(Struct, frozen=True):
    path: str
    line: int
    word: str  # The identifier there, if there is one
    name: str  # As the question gave it, or ""
    lines: list[str]


class Sources:
    """It reads files, so the core uses it from a thread."""

    def __init__(self, bounds: Confinement) -> None:
        self._bounds = bounds
        self._files: dict[str, list[str]] = {}

    def lines(self, path: str) -> list[str]:
        if path not in self._files:
            data = self._bounds.read(path)
            text = data.decode("utf-16" if is_utf16(data) else "utf-8-sig", "replace")
            text = text.replace("\r\n" if "\n" in text else "\r", "\n")
            self._files[path] = text.removesuffix("\n").split("\n")
        return self._files[path]

    def snippet(self, path: str, line: int, lines: int) -> str:
        """Empty for a file that may not be read."""
        try:
            wanted = self.lines(path)[max(line, 1) - 1 : max(line, 1) - 1 + lines]
        except Failure:
            return ""
        return "\n".join(text[:_LINE_MAX_CHARS] for text in wanted)

    def add_snippets(self, rows: Sequence[dict[str, Any]], lines: int) -> None:
        for row in rows:
            if text := self.snippet(row["path"], row["line"], lines):
                row["snippet"] = text

    def bodies(self, found: Sequence[tuple[str, Declaration]], lines: int) -> dict[str, Any]:
        """The snippets of a `code.context`, from each declaration and its file."""
        rows: list[dict[str, Any]] = []
        room = _BODIES_MAX_CHARS
        for at, (path, each) in enumerate(found):
            code = self.snippet(path, each.line, min(lines, each.end_line - each.line + 1))
            if (room := room - len(code)) < 0:
                return {"snippets": rows, "source_trimmed": len(found) - at}
            rows.append({"name": each.name, "path": path, "line": each.line, "code": code})
        return {"snippets": rows}

    def position(self, payload: Payload) -> Position:
        written, line, column = payload["file"], payload["line"], payload["column"]
        lines = self.lines(written)
        if not 1 <= line <= len(lines):
            raise invalid(f"line: {written} has lines 1 to {len(lines):,}")
        if column < 1:
            raise invalid("column: columns count from 1")
        words = _IDENTIFIER.finditer(lines[line - 1], 0, column + _LINE_MAX_CHARS)
        word = next((match[0] for match in words if match.start() < column <= match.end()), "")
        name = re.split(r"\.|::", payload.get("name", ""))[-1]
        return Position(self._bounds.resolve(written), line, word, name, lines)

    def outline(self, path: str, found: Sequence[Declaration], depth: int) -> list[dict[str, Any]]:
        """Rows of `symbol.overview`, from spans: a graph knows neither nesting nor columns."""
        rows: list[dict[str, Any]] = []
        holders: list[Declaration] = []
        for each in sorted(found, key=lambda each: (each.line, -each.end_line)):
            while holders and not _holds(holders[-1], each):
                holders.pop()
            if len(holders) <= depth:
                named = _find(each.name, self.snippet(path, each.line, 1))
                row = {"name": each.name, "kind": each.kind, "line": each.line}
                row |= {"column": named + 1 if named >= 0 else 1, "end_line": each.end_line}
                rows.append(row | ({"parent": holders[-1].name} if holders else {}))
            holders.append(each)
        return rows


def _holds(outer: Declaration, inner: Declaration) -> bool:
    alike = (outer.line, outer.end_line) == (inner.line, inner.end_line)
    return inner.end_line <= outer.end_line and not alike


def _find(name: str, text: str) -> int:
    return next((match.start() for match in _IDENTIFIER.finditer(text) if match[0] == name), -1)


async def meant(
    at: Position, declared: Sequence[D], used_by: Callable[[D], Awaitable[Sequence[D]]]
) -> tuple[D, str | None]:
    """The symbol at a position: one declared there, or one that the code around it uses.

    Failing both it is the innermost declaration, which comes with a remark that says so.
    """
    around = [each for each in declared if each.line <= at.line <= each.end_line]
    if not around:
        raise not_found(f"the graph has no declaration that spans {at.path}:{at.line}")
    around.sort(key=lambda each: each.end_line - each.line)
    wanted, inner = at.name or at.word, around[0]
    namesake = next((each for each in around if each.name == wanted), None)
    if namesake:
        above = at.lines[namesake.line - 1 : at.line - 1]
        if at.word != wanted or all(_find(wanted, text) < 0 for text in above):
            return namesake, None
    used = [each for each in await used_by(inner) if each.name == wanted] if wanted else []
    if len(used) > 1:
        raise invalid(
            f'{inner.name} uses {len(used)} symbols named "{wanted}", and the graph does not say '
            "which is where; ask at the declaration of the one that you mean"
        )
    if found := next(iter(used), namesake):
        return found, None
    if at.name:
        raise not_found(f'the graph has no "{at.name}" at {at.path}:{at.line}, but {inner.name}')
    if inner.line == at.line or not wanted:
        return inner, None
    return inner, f'the graph has no "{wanted}" at {at.path}:{at.line}, which is in {inner.name}'
