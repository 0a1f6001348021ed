"""The peak memory of the processes that answer a call.

It is read from /proc while they live. The figure that `wait4` gives is of no use, since a child
made by vfork inherits the peak of the service.
"""

from __future__ import annotations

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Iterator
from contextvars import ContextVar

from atenea.providers.contract import Answer

_FIRST_S, _APART_MAX_S = 0.002, 0.25
_PEAK = re.compile(rb"\nVmHWM:\s*([0-9]+) kB")
_readings: ContextVar[list[int] | None] = ContextVar("readings", default=None)


async def gauged(answering: Awaitable[Answer]) -> Answer:
    """Await it in a task of its own."""
    readings: list[int] = []
    _readings.set(readings)
    answer = await answering
    answer.peak_rss_bytes = max(readings, default=None)
    return answer


def read(pid: int | None) -> None:
    """Count this process towards the call in hand, if there is one."""
    if pid and (readings := _readings.get()) is not None:
        with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb", 0) as status:
            if found := _PEAK.search(status.read(4096)):
                readings[:] = [max([*readings, int(found[1]) << 10])]


@contextlib.contextmanager
def following(pid: int) -> Iterator[None]:
    """For a child that will exit: the last reading is from the second half of its life."""

    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle | None = None

    def look(wait_s: float) -> None:
        nonlocal timer
        read(pid)
        timer = loop.call_later(wait_s, look, min(2 * wait_s, _APART_MAX_S))

    if _readings.get() is not None:
        timer = loop.call_later(_FIRST_S, look, _FIRST_S)
    try:
        yield
    finally:
        if timer:
            timer.cancel()
