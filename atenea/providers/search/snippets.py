"""The lines around a match, read from its file.

An engine is not asked for them, since that slows ripgrep by a tenth on every file that it reads.
"""

from __future__ import annotations

import codecs
import os

from atenea.providers.search.query import LINE_MAX_BYTES, is_utf16

_MARGIN_BYTES = 32 << 10  # Context is looked for this far from a match.
_UTF16_MAX_BYTES = 8 << 20
_LEAD_BYTES = 200  # Of a long line, how much is shown before its match
_READ_ONLY = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_MORE = "…".encode()
_CONTINUATIONS = bytes(range(0x80, 0xC0))


class Snippets:
    """One file at a time. Offsets count its text as the engines do: UTF-8, with no BOM."""

    def __init__(self, root: str, reach: int) -> None:
        self.shortened = 0  # Snippets that hold only a part of some line
        self._root = os.fsencode(root) + b"/"
        self._steps = range(reach)
        self._name, self._text, self._base = b"", b"", 0
        self._to_the_end = False

    def around(self, name: bytes, offset: int, column: int, line: bytes) -> bytes:
        """`line`, which starts at `offset`, is the matching line as the engine printed it."""
        if name != self._name:
            self._name, self._text, self._base, self._to_the_end = name, b"", 0, False
        before, after = self._context(offset, line[:LINE_MAX_BYTES]) if self._steps else (b"", b"")
        if len(whole := before + line + after) <= LINE_MAX_BYTES and b"\r" not in whole:
            return whole
        lines = [*before.split(b"\n")[:-1], line, *after.split(b"\n")[1:]]
        self.shortened += any(len(each) > LINE_MAX_BYTES for each in lines)
        shown = [_shorten(each) for each in lines]
        if len(line) > LINE_MAX_BYTES and column > LINE_MAX_BYTES - _LEAD_BYTES:
            start = self._seek(offset + column - 1) - _LEAD_BYTES
            if part := self._text[start : start + LINE_MAX_BYTES + 1].partition(b"\n")[0]:
                shown[before.count(b"\n")] = _MORE + _shorten(part).lstrip(_CONTINUATIONS)
        return b"\n".join(shown)

    def _context(self, offset: int, line: bytes) -> tuple[bytes, bytes]:
        """What comes before the line, and after it. Nothing, if the file has changed since."""
        start = first = self._seek(offset)
        text = self._text
        if not text.startswith(line, start):
            return b"", b""
        end = last = text.find(b"\n", start, start + _MARGIN_BYTES)
        final = len(text) - 1
        for _ in self._steps:
            if first and ((found := text.rfind(b"\n", 0, first - 1) + 1) or not self._base):
                first = found if start - found <= _MARGIN_BYTES else first
            if 0 <= last < final:
                found = text.find(b"\n", last + 1)
                last = final + 1 if found < 0 else found
        return text[first:start], text[end:last]

    def _seek(self, offset: int) -> int:
        """Where `offset` is in `_text`, which is made to hold a margin on both its sides."""
        at = offset - self._base
        covered = self._to_the_end or at + _MARGIN_BYTES <= len(self._text)
        if not covered or (self._base and at < _MARGIN_BYTES):
            self._text, self._base, self._to_the_end = b"", 0, True
            try:
                fd = os.open(self._root + self._name, _READ_ONLY)
                try:
                    self._read(fd, offset - _MARGIN_BYTES if offset > _MARGIN_BYTES else 0)
                finally:
                    os.close(fd)
            except OSError:
                pass  # It has gone since it was searched.
        return offset - self._base

    def _read(self, fd: int, base: int) -> None:
        size = 3 * _MARGIN_BYTES
        start = os.pread(fd, 3 if base else size, 0)
        if not base and start < b"\xef":  # Most files: near the top, and with no byte order mark
            self._text, self._to_the_end = start, len(start) < size
            return
        bom = 3 * start.startswith(codecs.BOM_UTF8)
        if is_utf16(start):
            self._text = os.pread(fd, _UTF16_MAX_BYTES, 0).decode("utf-16", "replace").encode()
            return
        data = os.pread(fd, size, base + bom) if base else start
        self._text, self._base = data if base else data[bom:], base
        self._to_the_end = len(data) < size


def _shorten(line: bytes) -> bytes:
    if len(line) <= LINE_MAX_BYTES:
        return line.removesuffix(b"\r")
    end = LINE_MAX_BYTES
    while line[end] in _CONTINUATIONS and end > LINE_MAX_BYTES - 3:  # Between two characters
        end -= 1
    return line[:end] + _MORE
