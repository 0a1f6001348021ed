"""The lines around a match, read from its file.

An engine is not asked for them, since that slows ripgrep by a tenth on every file that it reads.
"""

from __future__ import annotations

import codecs
import os

from atenea.providers.search.query import LINE_MAX_BYTES, is_utf16

_MARGIN_BYTES = 32 << 10  # Context is looked for this far from a match.
_HELD_BYTES = 3 * _MARGIN_BYTES
_UTF16_MAX_BYTES = 8 << 20
_LEAD_BYTES = 200  # Of a long line, how much is shown before its match
_READ_ONLY = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_MORE = "…".encode()
_CR = ord("\r")  # As a number, it is looked for four times as fast.
_CONTINUATIONS = bytes(range(0x80, 0xC0))


class Snippets:
    """One file at a time. Offsets count its text as the engines do: UTF-8, with no BOM."""

    def __init__(self, root: str, reach: int) -> None:
        self.shortened = 0  # Snippets that hold only a part of some line
        self._root = os.fsencode(root) + b"/"
        self._reach = reach
        self._name, self._text, self._base = b"", b"", 0
        self._to_the_end = False

    def around(self, name: bytes, offset: int, column: int, line: bytes) -> bytes:
        """`line`, which starts at `offset`, is the matching line as the engine printed it."""
        if name != self._name:
            self._name, self._text, self._base, self._to_the_end = name, b"", 0, False
            if self._reach:
                self._load(offset)
        # Most are short lines, with more on both sides.
        text, start, cuts = self._text, offset - self._base, self._reach + 1
        window = start - LINE_MAX_BYTES if start > LINE_MAX_BYTES else 0
        above = text[window:start].rsplit(b"\n", cuts)
        below = text[start : start + LINE_MAX_BYTES].split(b"\n", cuts)
        if len(above) > cuts < len(below) and below[0] == line:
            whole = b"\n".join(above[1:-1] + below[:-1])
            if len(whole) <= LINE_MAX_BYTES and _CR not in whole:
                return whole
        return self._with_care(offset, column, line)

    def _with_care(self, offset: int, column: int, line: bytes) -> bytes:
        before, after = self._context(offset, line[:LINE_MAX_BYTES]) if self._reach else (b"", b"")
        if len(whole := before + line + after) <= LINE_MAX_BYTES and _CR not in whole:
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
        for _ in range(self._reach):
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
            self._load(offset)
        return offset - self._base

    def _load(self, offset: int) -> None:
        base = offset - _MARGIN_BYTES if offset > _MARGIN_BYTES else 0
        try:
            fd = os.open(self._root + self._name, _READ_ONLY)
            try:
                data = os.pread(fd, 3 if base else _HELD_BYTES, 0)
                ended = len(data) < _HELD_BYTES
                if base or data >= b"\xef":  # Far from the top, or perhaps with a byte order mark
                    data, base, ended = _text_from(fd, base, data)
            finally:
                os.close(fd)
        except OSError:  # It has gone since it was searched.
            data, base, ended = b"", 0, True
        self._text, self._base, self._to_the_end = data, base, ended


def _text_from(fd: int, base: int, head: bytes) -> tuple[bytes, int, bool]:
    """Text that holds `base`, where it starts, and whether the file ends with it."""
    if is_utf16(head):
        return os.pread(fd, _UTF16_MAX_BYTES, 0).decode("utf-16", "replace").encode(), 0, True
    data = os.pread(fd, _HELD_BYTES, base + 3 * head.startswith(codecs.BOM_UTF8))
    return data, base, len(data) < _HELD_BYTES


def _shorten(line: bytes) -> bytes:
    if len(line) <= LINE_MAX_BYTES:
        return line.removesuffix(b"\r")
    end = LINE_MAX_BYTES
    while line[end] in _CONTINUATIONS and end > LINE_MAX_BYTES - 3:  # Between two characters
        end -= 1
    return line[:end] + _MORE
