"""A cache for readings that grow with a store: the dearer one was, the longer it is kept."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_KEPT_FACTOR = 50  # So that a reading takes at most 2 % of a CPU
_CHEAP_S = 0.005  # One that takes less is always fresh.


def frugal(read: Callable[P, T]) -> Callable[P, T]:
    kept: dict[object, tuple[float, T]] = {}

    @functools.wraps(read)
    def reuse(*args: P.args, **kwargs: P.kwargs) -> T:
        for key in [key for key, (until_s, _) in kept.items() if until_s < time.monotonic()]:
            del kept[key]
        if (key := (args, *kwargs.items())) in kept:
            return kept[key][1]
        began_s = time.process_time()
        found = read(*args, **kwargs)
        if (cost_s := time.process_time() - began_s) > _CHEAP_S:
            kept[key] = time.monotonic() + cost_s * _KEPT_FACTOR, found
        return found

    return reuse
