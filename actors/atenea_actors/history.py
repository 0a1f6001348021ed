"""The latest events, packed: as objects, they would hold and scatter several MiB."""

from __future__ import annotations

import marshal
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice

from atenea_supervision.logs import timestamp
from atenea_wire.messages import Event

KEPT_MAX = 10_000
_BLOCK = 100

_Record = tuple[int, float, str, str, int | None, str | None]


class History:
    def __init__(self) -> None:
        self.last = 0  # The `seq` of the newest
        self._loose: list[_Record] = []
        self._blocks: deque[bytes] = deque(maxlen=KEPT_MAX // _BLOCK)

    def __len__(self) -> int:
        return min(self.last, KEPT_MAX)

    def add(self, path: str, state: str, pid: int | None, reason: str | None) -> None:
        self.last += 1
        self._loose.append((self.last, time.time(), path, state, pid, reason))
        if len(self._loose) == _BLOCK:
            self._blocks.append(marshal.dumps(self._loose))
            self._loose = []

    def newest_first(self, is_wanted: Callable[[str], object] = lambda _: True) -> Iterator[Event]:
        """`is_wanted` is given each one's path. Use the result before anything is added."""
        blocks = chain([self._loose], map(marshal.loads, reversed(self._blocks)))
        records = islice(chain.from_iterable(map(reversed, blocks)), KEPT_MAX)
        for seq, at_s, path, state, pid, reason in records:
            if is_wanted(path):
                yield Event(seq, timestamp(at_s), path, state, pid, reason)

    def after(self, seq: int) -> list[Event]:
        return list(islice(self.newest_first(), self.last - seq))[::-1]
