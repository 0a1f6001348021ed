"""The `processes` group: one actor for each block, kept in step with the settings."""

from __future__ import annotations

import asyncio

from atenea.settings.load import Settings
from atenea_actors.context import Context
from atenea_actors.following import DeclaredGroup, Following
from atenea_actors.managed import BlockChanged, ManagedNode
from atenea_supervision.lifecycle import Order
from atenea_wire.failure import not_found


class Processes(DeclaredGroup):
    def __init__(self, context: Context) -> None:
        super().__init__("processes", context, ProcessesSupervisor)
        self.nodes: dict[str, ManagedNode] = {}
        self._promised_ports: set[int] = set()
        if context.resident:
            for node in self.create(list(context.settings.processes)):
                self.attach(node)

    def node_for(self, name: str) -> ManagedNode:
        """A tree that serves one command has a process only from its first use."""
        if name not in self.nodes:
            if name not in self.context.settings.processes:
                raise not_found(f'process "{name}" is no longer declared')
            for node in self.create([name]):
                self.add(node)
        return self.nodes[name]

    def create(self, names: list[str]) -> list[ManagedNode]:
        """Nodes for these blocks and all that they need, less those that exist."""
        blocks = self.context.settings.processes
        created = []
        for name in names:
            if name not in self.nodes:
                self.nodes[name] = ManagedNode(self.context, blocks[name], self._promised_ports)
                created.append(self.nodes[name])
                names += blocks[name].needs
        for node in created:
            self.link(node)
        return created

    def link(self, node: ManagedNode) -> None:
        node.requires = tuple(self.nodes[name] for name in node.block.needs)


class ProcessesSupervisor(Following[Processes]):
    async def follow(self, settings: Settings) -> None:
        group = self.node
        removed = [group.nodes.pop(n) for n in list(group.nodes) if n not in settings.processes]
        kept = list(group.nodes.values())
        group.create(list(settings.processes))
        for node in kept:
            before, block = node.block, settings.processes[node.name]
            node.configure(block)
            group.link(node)
            if block != before:
                node.tell(BlockChanged(relaunch=not block.launches_like(before)))
        # The old go first: a block that was renamed may need the port of its former self.
        await asyncio.gather(*map(group.remove, removed))
        for node in removed:
            group.context.handover.keep_order(node.path, Order.NONE)
        for name in settings.processes:
            if name not in group.children:
                group.attach(group.nodes[name])
                self.start_child(group.nodes[name])
        group.children = {name: group.children[name] for name in settings.processes}
