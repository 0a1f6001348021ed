"""Watching children's pipes and pidfds through one epoll.

The loop's own `add_reader` and `remove_reader` take eight system calls a descriptor, and these two.
"""

from __future__ import annotations

import asyncio
import functools
import select
from collections.abc import Callable

_BATCH_MAX = 256


class Readers:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._epoll = select.epoll()
        self._callbacks: dict[int, Callable[[], object]] = {}
        loop.add_reader(self._epoll.fileno(), self._call_ready)

    def add(self, fd: int, callback: Callable[[], object]) -> None:
        self._epoll.register(fd, select.EPOLLIN)
        self._callbacks[fd] = callback

    def remove(self, fd: int) -> None:
        del self._callbacks[fd]
        self._epoll.unregister(fd)

    def _call_ready(self) -> None:
        ready = [(fd, self._callbacks[fd]) for fd, _ in self._epoll.poll(0, _BATCH_MAX)]
        for fd, callback in ready:
            if self._callbacks.get(fd) is callback:  # An earlier one may have reused the number.
                callback()


readers_of = functools.lru_cache(1)(Readers)
