"""One message a line. On the bridge's path, so it imports nothing that takes time."""

from __future__ import annotations

import json
import re

MESSAGE_MAX_BYTES = 64 << 20
TOO_LARGE = f"larger than the limit of {MESSAGE_MAX_BYTES >> 20} MiB for one message"
_EDGE_BYTES = 1024
_STRING = rb'"(?:[^"\\]|\\.)*"'
_PAIR = rb"\s*" + _STRING + rb"\s*:\s*" + _STRING + rb"\s*"
_ID = rb'\s*"id"\s*:\s*(-?\d+|' + _STRING + rb")\s*"
# Only pairs of plain strings may stand between the id and the outer brace, so it is no inner one.
_ID_FIRST = rb"\s*\{(?:" + _PAIR + rb",)*" + _ID + rb","
_ID_LAST = rb"," + _ID + rb"(?:," + _PAIR + rb")*\}\s*\Z"
_ANSWER_FIRST = rb"\s*\{(?:" + _PAIR + rb",|" + _ID + rb',)*\s*"(?:result|error)"'
_CALL = rb'"method"\s*:\s*"tools\\?/call"'
_NAME = rb'"name"\s*:\s*(' + _STRING + rb")\s*"
# First in `params`, just before `arguments`, or last in all
_NAMES = (rb'"params"\s*:\s*\{\s*' + _NAME, _NAME + rb',\s*"arguments"', _NAME + rb"\}\s*\}\s*\Z")


def expect_large_messages() -> None:
    """Once glibc has freed a block like this, it keeps up to twice as much for reuse.

    Otherwise each copy of a large message goes to fresh pages, which doubles the cost of relaying.
    """
    bytes(6 << 20)


class Unread:
    """The two ends of a line that is too long, or too broken, to be read."""

    def __init__(self, head: bytes, tail: bytes | None = None) -> None:
        self.head = head[:_EDGE_BYTES]
        self.tail = None if tail is None else tail[-_EDGE_BYTES:]  # None: it has not ended yet.

    @property
    def id(self) -> int | str | None:
        match = re.match(_ID_FIRST, self.head) or re.search(_ID_LAST, self.tail or b"")
        try:
            return json.loads(match[1]) if match else None
        except ValueError:
            return None

    @property
    def tool(self) -> str | None:
        """None if it shows no sign of being a call, and empty if the name is out of sight."""
        ends = b"%b\n%b" % (self.head, self.tail or b"")
        if not re.search(_CALL, ends):
            return None
        match = next(filter(None, (re.search(pattern, ends) for pattern in _NAMES)), None)
        try:
            return str(json.loads(match[1])) if match else ""
        except ValueError:
            return ""

    @property
    def is_answer(self) -> bool:
        return re.match(_ANSWER_FIRST, self.head) is not None


class Splitter:
    """Splits on the byte LF alone, and never holds more than the limit.

    A line above the limit comes out as an `Unread` twice: when it passes the limit, since it may
    never end, and when it ends.
    """

    def __init__(self, limit_bytes: int = MESSAGE_MAX_BYTES) -> None:
        self._limit_bytes = limit_bytes
        self._partial = bytearray()
        self._head: bytes | None = None  # Of the line that is being dropped

    def feed(self, data: bytes) -> list[bytes | Unread]:
        *whole, rest = data.split(b"\n")
        if not (rest or self._partial) and len(data) <= self._limit_bytes:
            return whole  # type: ignore[return-value]
        found: list[bytes | Unread] = []
        for piece in whole:
            if not self._partial and len(piece) <= self._limit_bytes:
                found.append(piece)
                continue
            self._gather(piece, found)
            line, self._partial = bytes(self._partial), bytearray()
            found.append(line if self._head is None else Unread(self._head, line))
            self._head = None
        self._gather(rest, found)
        return found

    def _gather(self, piece: bytes, found: list[bytes | Unread]) -> None:
        self._partial += piece
        if self._head is None and len(self._partial) > self._limit_bytes:
            self._head = bytes(self._partial[:_EDGE_BYTES])
            found.append(Unread(self._head))
        if self._head is not None:
            self._partial = self._partial[-_EDGE_BYTES:]
