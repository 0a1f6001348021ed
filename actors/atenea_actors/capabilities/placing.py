"""The node for a process block. A service without a provider's process imports none of that."""

from __future__ import annotations

from typing import cast

from atenea.settings.processes import Process
from atenea.settings.runners import RunnerProcess
from atenea_actors.context import Context
from atenea_actors.managed import ManagedNode


def node_of(context: Context, block: Process, promised_ports: set[int]) -> ManagedNode:
    if not isinstance(block, RunnerProcess):
        return ManagedNode(context, block, promised_ports)
    from atenea_actors.capabilities.far_side import FarSideNode

    return cast(ManagedNode, FarSideNode(context, block, promised_ports))
