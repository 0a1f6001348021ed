"""Running a tree as the core: the event loop, the stop signals, and the keeper's death."""

from __future__ import annotations

import asyncio
import os
import signal
from collections.abc import Callable

import uvloop

from atenea_supervision import actor
from atenea_supervision.child import readable
from atenea_supervision.keeper import EXIT_CRASHED, Tenure, keep, stop_signals
from atenea_supervision.lifecycle import Phase
from atenea_supervision.node import Node
from atenea_supervision.spawner import Spawner


def supervise(build: Callable[[Spawner], Node], directory: str) -> int:
    """Run the tree that `build` makes, under a keeper, until a signal stops it."""
    os.makedirs(directory, mode=0o700, exist_ok=True)
    return keep(lambda tenure: run_core(build, tenure), directory)


def run_core(build: Callable[[Spawner], Node], tenure: Tenure) -> int:
    """The body of a core. The process exits right after it, so the loop is left open."""
    return uvloop.new_event_loop().run_until_complete(_serve(build, tenure))


async def _serve(build: Callable[[Spawner], Node], tenure: Tenure) -> int:
    loop = asyncio.get_running_loop()
    root = build(spawner := Spawner(tenure))
    spawner.is_leaving = lambda: root.state is Phase.STOPPING
    actor.start(root)
    for signum in stop_signals():
        loop.add_signal_handler(signum, actor.ask_to_stop, root)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    orphaned = loop.create_task(_keeper_death(tenure.keeper_pid))
    orphaned.add_done_callback(lambda _: actor.ask_to_stop(root))
    await root.until(lambda: root.ref is None)
    return 0 if root.state is Phase.STOPPED else EXIT_CRASHED


async def _keeper_death(keeper_pid: int) -> None:
    try:
        pidfd = os.pidfd_open(keeper_pid)
    except ProcessLookupError:
        return
    if os.getppid() == keeper_pid:  # Otherwise the pid is already someone else's.
        await readable(pidfd)
