r"""From an engine's output to the rows of `code.search`.

Both engines print what ripgrep does with `--heading --null`: for each file `./PATH\0`, then a
line `NUMBER:COLUMN:OFFSET:TEXT` for each match, perhaps a line about a NUL, and a blank line.
"""

from __future__ import annotations

import asyncio
import os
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
_AFTER_ROWS = re.compile(rb"\n(?![0-9])")
_ABOUT_A_NUL = b'(found "\\0" byte'
_BINARY = re.compile(rb': [^\n/]*\(found "\\0" byte around offset [0-9]+\)\n+')


async def answer(ran: Ran, query: Query, root: str, top: str) -> Answer:
    """Ordered by path and line. `top` is how the engine spells the root, with its slash."""
    reader = _Reader(query, root, os.fsencode(top))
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
    def __init__(self, query: Query, root: str, top: bytes) -> None:
        self._root, self._top = os.fsencode(os.path.join(root, "")), top
        self._targets = [top + os.fsencode(target) for target in query.targets if target]
        self._sensitive = query.sensitive
        self.snippets = Snippets(root, query.context_lines)
        self.binary = self.size_bytes = 0

    def rows(self, out: bytes) -> Iterator[dict[str, Any]]:
        files = self._files(out) if _ABOUT_A_NUL in out else self._text_files(out)
        for name, block, binary in sorted(files):
            path = name.decode("utf-8", "backslashreplace")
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
