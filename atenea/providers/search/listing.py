r"""From an engine's output to the rows of `code.search`.

Both engines print what ripgrep does with `--heading --null`: for each file `./PATH\0`, then a
line `NUMBER:COLUMN:OFFSET:TEXT` for each match and `NUMBER-OFFSET-TEXT` for each line of context.
"""

from __future__ import annotations

import asyncio
import codecs
import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any

from atenea.confinement import Confinement, is_sensitive
from atenea.providers.contract import Answer, Ran
from atenea.providers.search.query import LINE_MAX_BYTES, Query, is_utf16
from atenea.render.text import count
from atenea_wire.failure import Failure

_ANSWER_MAX_BYTES = 16 << 20
_LEAD_BYTES = 200  # Of a long line, how much is shown before its match
_ROWS_A_TURN = 1000
_ROW = re.compile(rb"^([0-9]+)(?::([0-9]+):([0-9]+):|-[0-9]+-)(.*)", re.MULTILINE)
_BINARY = re.compile(rb'.*\(found "\\0" byte around offset [0-9]+\)\n+', re.DOTALL)


async def answer(ran: Ran, query: Query, root: str) -> Answer:
    """Ordered by path and line, so that a cut answer is the same each time."""
    reader = _Reader(query, root)
    matches: list[dict[str, Any]] = []
    out = ran.out
    cut = None
    if ran.code is None:
        out = out[: out.rfind(b"\n") + 1]
        cut = "the search was stopped early, as it found more than an answer can hold"
    for row in reader.rows(out):
        if len(matches) == query.limit:
            cut = f"the answer was cut at match_limit, {query.limit:,} matches"
            break
        if reader.size_bytes > _ANSWER_MAX_BYTES:
            cut = f"the answer was cut at {_ANSWER_MAX_BYTES >> 20} MiB"
            break
        matches.append(row)
        if len(matches) % _ROWS_A_TURN == 0:
            await asyncio.sleep(0)
    notices = []
    if reader.long_lines:
        lines = count(reader.long_lines, "long line")
        notices.append(f"snippets show only {LINE_MAX_BYTES:,} bytes of {lines}")
    if reader.binary:
        files = count(reader.binary, "file")
        notices.append(f"{files} turned binary part of the way in, and the search stopped there")
    cut = cut and f"{cut}; narrow it with scope or file_types"
    return Answer(result={"matches": matches}, notices=notices, cut=cut, confined=True)


class _Reader:
    def __init__(self, query: Query, root: str) -> None:
        self._query = query
        self._root = root
        self.long_lines = self.binary = self.size_bytes = 0

    def rows(self, out: bytes) -> Iterator[dict[str, Any]]:
        for name, block, binary in sorted(_files(out)):
            if not is_sensitive(os.fsdecode(name), self._query.sensitive):
                self.binary += binary
                yield from self._file(name, block)

    def _file(self, name: bytes, block: bytes) -> Iterator[dict[str, Any]]:
        path = name.decode(errors="backslashreplace")
        reach = self._query.context_lines
        # The lines around a match are its neighbours here, unless a file's edge comes first.
        rows: list[tuple[bytes, bytes, bytes, bytes]] = _ROW.findall(
            block, 0, _ANSWER_MAX_BYTES * 2
        )
        texts = [
            (text if len(text) <= LINE_MAX_BYTES else self._shorten(text)).removesuffix(b"\r")
            for _, _, _, text in rows
        ]
        for index, (number, column, offset, text) in enumerate(rows):
            if not column:
                continue
            first = max(0, index - reach)
            around = texts[first : index + reach + 1]
            if len(text) > LINE_MAX_BYTES and int(column) > LINE_MAX_BYTES - _LEAD_BYTES:
                with contextlib.suppress(Failure, OSError):
                    window = self._window(name, int(offset) + int(column) - 1)
                    around[index - first] = window or around[index - first]
            snippet = b"\n".join(around).decode(errors="replace")
            self.size_bytes += len(snippet) + len(path)
            yield {"path": path, "line": int(number), "column": int(column), "snippet": snippet}

    def _shorten(self, text: bytes) -> bytes:
        self.long_lines += 1
        return text[:LINE_MAX_BYTES] + "…".encode()

    def _window(self, name: bytes, match_offset: int) -> bytes | None:
        """The part of a long line that holds its match."""
        with Confinement(self._root, self._query.sensitive).open(os.fsdecode(name)) as file:
            start = file.read(3)
            if is_utf16(start):
                return None  # The offset counts transcoded bytes.
            file.seek(match_offset - _LEAD_BYTES + (3 if start == codecs.BOM_UTF8 else 0))
            text, ended, _ = file.read(LINE_MAX_BYTES).partition(b"\n")
        more = not ended and len(text) == LINE_MAX_BYTES
        return "…".encode() + text.removesuffix(b"\r") + ("…".encode() if more else b"")


def _files(out: bytes) -> Iterator[tuple[bytes, bytes, bool]]:
    """Each file's path and lines, and whether the search met a NUL in it.

    A path may hold newlines, but it starts with ./ and a numbered line does not.
    """
    heading, *chunks = out.split(b"\0")
    for chunk in chunks:
        path = heading[message.end() :] if (message := _message(heading)) else heading
        end = chunk.find(b"\n./") + 1 or len(chunk)
        heading = chunk[end:]
        yield path[2:], chunk[:end], heading.startswith(path + b": ") and bool(_message(heading))


def _message(heading: bytes) -> re.Match[bytes] | None:
    return _BINARY.match(heading) if b"\n" in heading else None
