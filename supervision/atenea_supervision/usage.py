"""The memory and CPU of a whole process tree."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Collection
from weakref import WeakKeyDictionary

from msgspec import Struct

from atenea_supervision import linux
from atenea_supervision.child import Child

_WINDOW_MIN_S = 0.5  # The kernel counts CPU in steps of 10 ms, so less says little.


class Usage(Struct, frozen=True):
    memory_bytes: int
    cpu_s: float
    cpu_percent: float  # Since the reading before, or since the start.
    at_s: float


_baselines: WeakKeyDictionary[Child, Usage] = WeakKeyDictionary()


def measure(child: Child, orphans: dict[int, list[int]]) -> Usage:
    each = [linux.footprint(pid) for pid in child.members(orphans)]
    memory_bytes, cpu_s = sum(size for size, _ in each), sum(used_s for _, used_s in each)
    now_s = time.monotonic()
    before = _baselines.get(child)
    if before and now_s - before.at_s < _WINDOW_MIN_S:
        return Usage(memory_bytes, cpu_s, before.cpu_percent, now_s)
    before = before or Usage(0, 0.0, 0.0, child.started_s)
    percent = max(0.0, cpu_s - before.cpu_s) / max(now_s - before.at_s, 0.01) * 100
    _baselines[child] = Usage(memory_bytes, cpu_s, percent, now_s)
    return _baselines[child]


def memory_above(pids: Collection[int], limit_bytes: int) -> int | None:
    """What these processes use, if it is above the limit. Pages that they share count once."""
    # The resident size is cheap to read and never too low, so it settles the usual case.
    if sum(linux.footprint(pid)[0] for pid in pids) <= limit_bytes:
        return None
    import psutil

    used = 0
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            used += psutil.Process(pid).memory_full_info().pss
    return used if used > limit_bytes else None
