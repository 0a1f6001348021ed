"""Grounds for calling a process unfit, which every kind of managed process shares."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

from atenea.render.text import amount
from atenea_supervision import linux, probes, shortage, usage
from atenea_supervision.process import ProcessActor, ProcessNode
from atenea_supervision.spawner import Unfit
from atenea_wire.failure import Failure

_MEMORY_CHECK_S = 1.0
_MISSES_MAX = 3


async def check_health(
    actor: ProcessActor[Any], probe: probes.Probe, every_s: float, again_s: float | None = None
) -> None:
    """A monitor. Three misses in a row are a failure; `again_s` hastens the check after one."""
    node, misses = actor.node, 0
    await node.until(lambda: node.is_ready)
    while misses < _MISSES_MAX:
        await asyncio.sleep(min(every_s, again_s) if misses and again_s else every_s)
        try:
            # First, since the kernel accepts connections on behalf of a frozen process.
            if node.pid and linux.is_frozen(node.pid):
                raise probes.Miss("the process is suspended")
            await probe(min(max(every_s, 1.0), 10.0))
            misses = 0
        except (probes.Miss, OSError, Unfit) as miss:
            if shortage.of(miss):  # Ours, which says nothing of its health.
                continue
            misses += 1
            problem = f"missed {misses} of {_MISSES_MAX} health checks: {miss}"
        actor.note(problem if misses else None)
    raise Unfit(problem)


async def guard_memory(node: ProcessNode, limit_bytes: int) -> None:
    """A monitor for `max_memory`."""
    while child := node.child:
        await asyncio.sleep(_MEMORY_CHECK_S)
        with contextlib.suppress(OSError):  # Out of descriptors: look again later.
            members = child.members(node.spawner.orphans.by_mark())
            if used := usage.memory_above(members, limit_bytes):
                raise Unfit(f"used {amount(used)}, above its max_memory of {limit_bytes!s}")


@contextlib.contextmanager
def as_unfit() -> Iterator[None]:
    """A block that cannot be filled in stays so however often it is tried."""
    try:
        yield
    except Failure as failure:
        raise Unfit(failure.message, fatal=True) from None
    except ValueError as error:
        raise Unfit(str(error), fatal=True) from None
    except OSError as error:
        raise Unfit(f"cannot start: {error.strerror}") from None
