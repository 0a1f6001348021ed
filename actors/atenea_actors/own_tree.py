"""A tree that one command built for itself ends with that command."""

from __future__ import annotations

import asyncio
import contextlib
import os

from atenea_actors.context import Context
from atenea_actors.control import EndpointNode
from atenea_supervision import actor
from atenea_supervision.child import readable

_tasks: set[asyncio.Task[None]] = set()


def end_with(owner_pid: int, context: Context) -> None:
    _tasks.add(asyncio.get_running_loop().create_task(_follow(owner_pid, context)))


async def _follow(owner_pid: int, context: Context) -> None:
    with contextlib.suppress(ProcessLookupError):
        await readable(os.pidfd_open(owner_pid))
    if runs := context.find("workflows"):  # A detached run goes on to its end.
        await runs.until(lambda: not runs.children)
    if isinstance(endpoint := context.find("control/zeromq"), EndpointNode):
        await endpoint.until(lambda: not endpoint.serving)  # Such as the request that cancelled it
    actor.ask_to_stop(context.root)
