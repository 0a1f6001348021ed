"""The function of every task. It travels as source, since a scheduler or a worker may lack Atenea.

To pickle it as a function, at each hop of each task, would cost a tenth of a short step.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

_LOAD = "__import__('sys').modules.get(n) or exec(s, g := {}) or g['install'](n, s)"


async def _perform(wanted: str, call: bytes) -> None:
    try:
        from atenea_wire.version import VERSION as found
    except ImportError:
        found = ""
    if found != wanted:
        from distributed import get_worker

        has = f"has Atenea {found}" if found else "lacks Atenea"
        raise RuntimeError(f"worker {get_worker().name} {has}; install version {wanted} there")
    from atenea.cluster.task import perform

    await perform(call)


class _Task(functools.partial):  # type: ignore[type-arg]
    """A partial, because Dask looks inside one to see that it is a coroutine function."""

    origin: dict[str, str]

    def __reduce__(self) -> tuple[Any, ...]:
        return eval, (_LOAD, dict(self.origin))


def install(name: str, source: str) -> Any:
    """`name` ends with the version. It is kept among the modules, so `source` runs only once."""
    task: Any = _Task(_perform, name.rpartition(" ")[2])
    task.origin, task.__name__ = {"n": name, "s": source}, "atenea"
    return sys.modules.setdefault(name, task)
