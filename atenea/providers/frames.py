"""Frames: what ties an action to the screenshot that it was planned on."""

from __future__ import annotations

import os
import time
from typing import Generic, TypeVar

from atenea.settings.values import format_duration
from atenea_wire.failure import invalid

T = TypeVar("T")
_KEPT_MAX = 256


class Frames(Generic[T]):
    def __init__(self) -> None:
        self._kept: dict[str, tuple[float, T]] = {}

    def add(self, frame: T) -> str:
        self._kept[id := os.urandom(16).hex()] = time.monotonic(), frame
        if len(self._kept) > _KEPT_MAX:
            del self._kept[next(iter(self._kept))]
        return id

    def get(self, id: str, ttl_s: float) -> T:
        if id not in self._kept:
            raise invalid(
                "frame_id: the frame is unknown or spent; take a fresh screenshot. "
                "Frames last between commands only while the service runs"
            )
        taken_s, frame = self._kept[id]
        if time.monotonic() - taken_s > ttl_s:
            age = format_duration(ttl_s)
            raise invalid(f"frame_id: the frame expired after {age}; take a fresh screenshot")
        return frame

    def spend(self, id: str) -> None:
        del self._kept[id]
