"""The slots that all runs share. Runs that wait for a lane take turns, one step each."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

Waiter = Callable[[], None]  # Stands for a run, and is called when it should ask again.


class Lanes:
    def __init__(self, ceilings: Mapping[str, int]) -> None:
        self.ceilings = dict(ceilings)  # 0 is no ceiling.
        self.busy: Counter[str] = Counter()
        self._waiting: defaultdict[str, dict[Waiter, None]] = defaultdict(dict)

    def resize(self, ceilings: Mapping[str, int]) -> None:
        """A lane shrinks as its steps end. One that is dropped stays for the runs that have it."""
        self.ceilings.update(ceilings)
        for lane in self._waiting:
            self._call_next(lane)

    def take(self, lane: str, waiter: Waiter) -> bool:
        """A slot, or else a place in the queue, which is kept until `leave` or a later `take`."""
        waiting = self._waiting[lane]
        if not self._has_room(lane) or next(iter(waiting), waiter) != waiter:
            waiting[waiter] = None
            return False
        self.busy[lane] += 1
        self.leave(lane, waiter)
        return True

    def leave(self, lane: str, waiter: Waiter) -> None:
        if waiter in (waiting := self._waiting[lane]):
            del waiting[waiter]
            self._call_next(lane)

    def release(self, lane: str) -> None:
        self.busy[lane] -= 1
        self._call_next(lane)

    def _has_room(self, lane: str) -> bool:
        return not 0 < self.ceilings[lane] <= self.busy[lane]

    def _call_next(self, lane: str) -> None:
        if (waiting := self._waiting[lane]) and self._has_room(lane):
            next(iter(waiting))()
