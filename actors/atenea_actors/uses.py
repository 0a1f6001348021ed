"""The leases of `atenea use`. They last as long as its command, whatever happens to the core."""

from __future__ import annotations

import asyncio
import contextlib
import os

from atenea_actors.context import Context
from atenea_actors.handover import Use
from atenea_actors.managed import ManagedNode
from atenea_actors.processes import Processes
from atenea_supervision import linux
from atenea_supervision.process import Lease


def begin(context: Context, pid: int, nodes: list[ManagedNode]) -> None:
    before = context.handover.uses.get(pid)  # One `use` can become another.
    ports = (before.ports if before else {}) | {node.name: node.port for node in nodes}
    if _hold(context, pid, use := Use(linux.birth(pid), ports), nodes):
        context.handover.uses[pid] = use
        context.handover.save()


def take_over(context: Context, group: Processes) -> None:
    """Before the tree starts. A command cannot be told of a new port, so each keeps its own."""
    for pid, use in list(context.handover.uses.items()):
        nodes = [group.nodes[name] for name in use.ports if name in group.nodes]
        if not _hold(context, pid, use, nodes):
            del context.handover.uses[pid]
            continue
        for node in nodes:
            if node.block.port == 0 and (port := use.ports[node.name]):
                node.promise(port)


def _hold(context: Context, pid: int, use: Use, nodes: list[ManagedNode]) -> bool:
    if linux.birth(pid) != use.born:
        return False
    try:
        pidfd = os.pidfd_open(pid)
    except ProcessLookupError:
        return False
    loop, held = asyncio.get_running_loop(), contextlib.ExitStack()
    for node in nodes:
        held.enter_context(Lease(node)).in_flight = True
    held.callback(context.handover.save)
    held.callback(context.handover.uses.pop, pid, None)
    held.callback(os.close, pidfd)
    held.callback(loop.remove_reader, pidfd)
    loop.add_reader(pidfd, held.close)
    return True
