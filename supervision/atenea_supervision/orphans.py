"""Finding the processes whose parents have gone, and whose they are."""

from __future__ import annotations

import asyncio
import os
import time

from atenea_supervision import linux

_ROUNDS_MAX = 8


class Orphans:
    def __init__(self, keeper_pid: int) -> None:
        self._keeper_pid = keeper_pid
        self._pid = os.getpid()
        self._none_at_s = 0.0
        self._latest: tuple[float, dict[int, list[int]]] = (0.0, {})

    def none_since(self, since_s: float) -> bool:
        """Whether there was no orphan at all at some moment since then. This is the usual case."""
        if self._none_at_s <= since_s:
            now_s = time.monotonic()
            if linux.thread_children(self._keeper_pid, self._keeper_pid) == [self._pid]:
                self._none_at_s = now_s
        return self._none_at_s > since_s

    async def marked(self, mark: int) -> list[int]:
        """The orphans with this mark. All who ask in one turn of the loop share one look."""
        asked_s = time.monotonic()
        await asyncio.sleep(0)
        if self._latest[0] <= asked_s:
            self._latest = (time.monotonic(), self.by_mark())
        return self._latest[1].get(mark, [])

    def by_mark(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        seen: set[int] = set()
        # One that exits while we look hands its children over, so look until nothing is new.
        for _ in range(_ROUNDS_MAX):
            if not (new := set(self._candidates()) - seen):
                break
            seen |= new
            for pid in new:
                found.setdefault(linux.mark_of(pid), []).append(pid)
        return found

    def _candidates(self) -> list[int]:
        adopted = linux.thread_children(self._keeper_pid, self._keeper_pid)
        # With the keeper dead, orphans go to some other reaper and could be anywhere.
        return adopted if self._pid in adopted else linux.all_pids()
