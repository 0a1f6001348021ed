"""Which leaders have children, when hundreds are stopped at once.

A look under each takes a quarter of such a stop. One at every other process takes far less.
"""

from __future__ import annotations

import asyncio
import functools
import os

from atenea_supervision import linux

_BURST_MIN = 50


class Census:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._asked = 0  # In this turn of the loop, which is as long as a count is trusted
        self._parents: set[int] | None = None

    def may_have_children(self, pid: int) -> bool:
        self._asked += 1
        if self._asked == 1:
            self._loop.call_soon(self._forget)
        elif self._asked == _BURST_MIN:
            leaders = set(linux.children(os.getpid()))
            if len(others := set(linux.all_pids()) - leaders) < len(leaders):
                self._parents = set(map(linux.parent_of, others))
        return self._parents is None or pid in self._parents

    def _forget(self) -> None:
        self._asked, self._parents = 0, None


census_of = functools.lru_cache(1)(Census)
