"""The event log as server-sent events, which resume where a reader left off."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import AsyncGenerator, Callable, Collection, Iterable

import msgspec

from atenea.dashboard import answers
from atenea_actors.events import EventLog
from atenea_wire.messages import Event

_HEARTBEAT_S = 15.0
_GATHER_S = 0.1  # A burst goes out in one write.
_OPENING = b"retry: 1000\n\n"


class Feed:
    """Readers have no queues: each is a position in the one history, so none can grow."""

    def __init__(self, log: EventLog, secrets: Callable[[], Collection[str]]) -> None:
        self._log = log
        self._secrets = secrets
        self._epoch = os.urandom(4).hex()  # A new core counts from one again.
        self._news = asyncio.Event()
        self._drawn: tuple[tuple[int, int], bytes] = (0, 0), b""
        self._closed = False
        log.listen(self._hear)
        self.history = log.history

    @property
    def last(self) -> int:
        return self.history.last

    def close(self) -> None:
        self._log.unlisten(self._hear)
        self._closed = True
        self._news.set()

    async def follow(self, cursor: str, lasts_s: float) -> AsyncGenerator[bytes]:
        """From after `cursor`: an event's id, or its `seq`. Without one, from now."""
        ends_s = time.monotonic() + lasts_s
        epoch, _, serial = cursor.rpartition("-")
        known = epoch in ("", self._epoch) and serial.isdecimal() and len(serial) < 20
        position = (int(serial) if known else -1) if cursor else self.last
        yield _OPENING if cursor else f"id: {self._epoch}-{position}\n".encode() + _OPENING
        while not self._closed and (left_s := ends_s - time.monotonic()) > 0:
            news, last = self._news, self.last
            if not last - len(self.history) <= position <= last:
                yield self._frame(position := last, b"{}", "event: reset\n")
            elif position < last:
                yield self._between(position, position := last)
                await asyncio.sleep(_GATHER_S)
            else:
                try:
                    async with asyncio.timeout(min(left_s, _HEARTBEAT_S)):
                        await news.wait()
                except TimeoutError:
                    yield b": heartbeat\n\n"

    def _hear(self, _: Iterable[Event]) -> None:
        self._news.set()
        self._news = asyncio.Event()

    def _between(self, after: int, last: int) -> bytes:
        if self._drawn[0] != (after, last):
            body = answers.encode(self.history.after(after), self._secrets())
            each = enumerate(msgspec.json.decode(body, type=list[msgspec.Raw]), after + 1)
            self._drawn = (after, last), b"".join(self._frame(n, bytes(raw)) for n, raw in each)
        return self._drawn[1]

    def _frame(self, serial: int, data: bytes, kind: str = "") -> bytes:
        return f"{kind}id: {self._epoch}-{serial}\ndata: ".encode() + data + b"\n\n"
