"""Grounds for calling a process unfit, which every kind of managed process shares."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator

from atenea.render.text import amount
from atenea_supervision import usage
from atenea_supervision.process import ProcessNode
from atenea_supervision.spawner import Unfit
from atenea_wire.failure import Failure

_MEMORY_CHECK_S = 1.0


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
