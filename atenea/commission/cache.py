"""The result cache: whole answers by key, and one call for all who ask the same at once."""

from __future__ import annotations

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from msgspec import Struct

from atenea.settings.orchestrator import ResultCache as Limits

T = TypeVar("T")
CACHED = ("code.context",)


class _Entry(Struct, Generic[T]):
    value: T
    size_bytes: int
    stored_s: float


class _Flight(Struct, Generic[T]):
    task: asyncio.Task[T]
    waiters: int = 0


class ResultCache(Generic[T]):
    def __init__(self, size_of: Callable[[T], int | None]) -> None:
        """`size_of` gives None for a value that must not be kept."""
        self._size_of = size_of
        self._entries: OrderedDict[bytes, _Entry[T]] = OrderedDict()  # Least recently used first
        self._flights: dict[bytes, _Flight[T]] = {}

    async def get(
        self, key: bytes, compute: Callable[[], Coroutine[Any, Any, T]], limits: Limits
    ) -> tuple[T, bool]:
        """The value, and whether it was another caller's work."""
        self._trim(limits)
        if entry := self._entries.get(key):
            self._entries.move_to_end(key)
            return entry.value, True
        shared = key in self._flights
        if not shared:
            self._flights[key] = _Flight(asyncio.create_task(compute()))
        flight = self._flights[key]
        flight.waiters += 1
        try:
            value = await asyncio.shield(flight.task)
        finally:
            flight.waiters -= 1
            if not flight.waiters:
                del self._flights[key]
                flight.task.cancel()
        if (size := self._size_of(value)) is not None and size <= limits.max_bytes:
            self._entries[key] = _Entry(value, size, time.monotonic())
            self._trim(limits)
        return value, shared

    def _trim(self, limits: Limits) -> None:
        oldest_s = time.monotonic() - limits.ttl
        for key in [key for key, entry in self._entries.items() if entry.stored_s < oldest_s]:
            del self._entries[key]
        total = sum(entry.size_bytes for entry in self._entries.values())
        while len(self._entries) > limits.max_entries or total > limits.max_bytes:
            total -= self._entries.popitem(last=False)[1].size_bytes
