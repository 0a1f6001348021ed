r"""From an engine's output to the rows of `code.search`.

Both engines print what ripgrep does with `--heading --null`: for each file `./PATH\0`, then a
line `NUMBER:COLUMN:OFFSET:TEXT` for each match, perhaps a line about a NUL, and a blank line.
"""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from atenea.confinement import is_sensitive
from atenea.providers.contract import Answer, Ran
from atenea.providers.search.query import LINE_MAX_BYTES, Query
from atenea.providers.search.snippets import Snippets
from atenea.render.text import count

_ANSWER_MAX_BYTES = 16 << 20
_ROWS_A_TURN = 500
_AHEAD_MAX_BYTES = 32 << 10  # Of output in one turn
_ROW = re.compile(rb"^([0-9]+):([0-9]+):([0-9]+):(.*)", re.MULTILINE)
_AFTER_ROWS = re.compile(rb"\n(?![0-9])")
_ABOUT_A_NUL = b'(found "\\0" byte'
_BINARY = re.compile(rb': [^\n/]*\(found "\\0" byte around offset [0-9]+\)\n+')


class Listing:
    """`top` is how the engine spells the root, with its slash."""

    def __init__(self, query: Query, root: str, top: str = "./") -> None:
        self._query, self._root, self._top = query, root, os.fsencode(top)
        self._begin()

    def _begin(self) -> None:
        self._reader = _Reader(self._query, self._root, self._top)
        self._matches: list[dict[str, Any]] = []
        self._read_bytes = 0
        self._unread: bytes | None = b""  # None once there is no use in reading ahead

    def read_ahead(self, piece: bytes) -> None:
        """Takes the output as it comes, so that snippets are cut while the engine still runs."""
        if self._unread is None:
            return
        out, self._unread = self._unread + piece, None
        if _ABOUT_A_NUL in out or len(out) > _AHEAD_MAX_BYTES:
            return
        # A file's lines are whole once the next one's name is.
        last = out.rfind(b"\0", 0, max(0, out.rfind(b"\0")))
        end = out.find(b"\n\n", last) + 2 if last >= 0 else 0
        self._read_bytes += end
        if not any(map(self._add, self._reader.rows(out[:end]))):
            self._unread = out[end:]

    async def answer(self, ran: Ran) -> Answer:
        """Ordered by path and line."""
        out, cut = ran.out, None
        if ran.code is None:
            out = out[: out.rfind(b"\n") + 1]
            cut = "the search was stopped early, as it found more than an answer can hold"
        # What was read ahead came in any order, and an answer that is cut keeps the first paths.
        may_be_cut = out.count(b"\n") > self._query.limit
        if self._unread is None or may_be_cut or _ABOUT_A_NUL in out:
            self._begin()
        if (reason := await self._read_rest(out)) and self._read_bytes:
            self._begin()
            reason = await self._read_rest(out)
        self._matches.sort(key=itemgetter("path"))
        notices, reader = [], self._reader
        if reader.snippets.shortened:
            snippets = count(reader.snippets.shortened, "snippet")
            notices.append(f"long lines are cut to {LINE_MAX_BYTES:,} bytes in {snippets}")
        if reader.binary:
            files = count(reader.binary, "file")
            notices.append(
                f"{files} turned binary part of the way in, and the search stopped there"
            )
        if cut := reason or cut:
            cut += "; narrow it with scope or file_types"
        return Answer(result={"matches": self._matches}, notices=notices, cut=cut, confined=True)

    async def _read_rest(self, out: bytes) -> str | None:
        for row in self._reader.rows(out[self._read_bytes :]):
            if reason := self._add(row):
                return reason
            if len(self._matches) % _ROWS_A_TURN == 0:
                await asyncio.sleep(0)
        return None

    def _add(self, row: dict[str, Any]) -> str | None:
        """Or say why there is no room for it."""
        if len(self._matches) == self._query.limit:
            return f"the answer was cut at match_limit, {self._query.limit:,} matches"
        if self._reader.size_bytes > _ANSWER_MAX_BYTES:
            return f"the answer was cut at {_ANSWER_MAX_BYTES >> 20} MiB"
        self._matches.append(row)
        return None


class _Reader:
    def __init__(self, query: Query, root: str, top: bytes) -> None:
        self._root, self._top = os.fsencode(os.path.join(root, "")), top
        self._targets = [top + os.fsencode(target) for target in query.targets if target]
        self._sensitive = query.sensitive
        self.snippets = Snippets(root, query.context_lines)
        self.binary = self.size_bytes = 0

    def rows(self, out: bytes) -> Iterator[dict[str, Any]]:
        files = self._files(out) if _ABOUT_A_NUL in out else self._text_files(out)
        named = [(file[0].decode("utf-8", "backslashreplace"), file) for file in files]
        for path, (name, block, binary) in sorted(named):
            if is_sensitive(path, self._sensitive):
                continue
            self.binary += binary
            for number, digits, offset, line in _ROW.findall(block):
                around = self.snippets.around(name, int(offset), column := int(digits), line)
                self.size_bytes += len(around) + len(name)
                snippet = around.decode("utf-8", "replace")
                yield {"path": path, "line": int(number), "column": column, "snippet": snippet}

    def _text_files(self, out: bytes) -> Iterator[tuple[bytes, bytes, bool]]:
        """As `_files`, and three times as fast, for output that holds no message about a NUL."""
        heading, *chunks = out.split(b"\0")
        top = len(self._top)
        for chunk in chunks:
            block, _, following = chunk.partition(b"\n\n")
            yield heading[top:], block, False
            heading = following

    def _files(self, out: bytes) -> Iterator[tuple[bytes, bytes, bool]]:
        """Each file's path and lines, and whether the search met a NUL in it.

        A name may look like a message about a NUL, so one is read only where no name can stand.
        """
        heading, *chunks = out.split(b"\0")
        for chunk in chunks:
            path, sure = heading.lstrip(b"\n"), True
            # A file that was asked for by name may get that message, and no heading.
            while b"\n" in path and (end := sum(_said(path, each) for each in self._targets)):
                path, sure = path[end:], False
            end = found.end() if (found := _AFTER_ROWS.search(chunk)) else len(chunk)
            heading = chunk[end:]
            heading = heading[(binary := _said(heading, path)) :]
            name = path[len(self._top) :]
            if sure or os.path.realpath(whole := self._root + name) == whole:
                yield name, chunk[:end], bool(binary)


def _said(text: bytes, path: bytes) -> int:
    """The length of the message about a NUL in `path` that `text` begins with, or 0."""
    message = text.startswith(path) and _BINARY.match(text, len(path))
    return message.end() if message else 0
