r"""From an engine's output to the rows of `code.search`.

Both engines print what ripgrep does with `--heading --null`: for each file `./PATH\0`, then a
line `NUMBER:COLUMN:OFFSET:TEXT` for each match.
"""

from __future__ import annotations

import asyncio
import re
from collections.abc import Iterator
from typing import Any

from atenea.confinement import is_sensitive
from atenea.providers.contract import Answer, Ran
from atenea.providers.search.query import LINE_MAX_BYTES, Query
from atenea.providers.search.snippets import Snippets
from atenea.render.text import count

_ANSWER_MAX_BYTES = 16 << 20
_ROWS_A_TURN = 500
_ROW = re.compile(rb"^([0-9]+):([0-9]+):([0-9]+):(.*)", re.MULTILINE)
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
    if reader.snippets.shortened:
        snippets = count(reader.snippets.shortened, "snippet")
        notices.append(f"long lines are cut to {LINE_MAX_BYTES:,} bytes in {snippets}")
    if reader.binary:
        files = count(reader.binary, "file")
        notices.append(f"{files} turned binary part of the way in, and the search stopped there")
    cut = cut and f"{cut}; narrow it with scope or file_types"
    return Answer(result={"matches": matches}, notices=notices, cut=cut, confined=True)


class _Reader:
    def __init__(self, query: Query, root: str) -> None:
        self._sensitive = query.sensitive
        self.snippets = Snippets(root, query.context_lines)
        self.binary = self.size_bytes = 0

    def rows(self, out: bytes) -> Iterator[dict[str, Any]]:
        for name, block, binary in sorted(_files(out)):
            path = name.decode(errors="backslashreplace")
            if is_sensitive(path, self._sensitive):
                continue
            self.binary += binary
            self.snippets.visit(name)
            for number, column, offset, line in _ROW.findall(block):
                around = self.snippets.around(int(offset), int(column), line)
                self.size_bytes += len(around) + len(name)
                snippet = around.decode(errors="replace")
                yield {"path": path, "line": int(number), "column": int(column), "snippet": snippet}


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
