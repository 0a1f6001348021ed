"""The `processes` group: one actor for each block, kept in step with the settings."""

from __future__ import annotations

import asyncio

from atenea.settings.load import Settings
from atenea.settings.processes import Process
from atenea_actors.capabilities.placing import node_of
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
                self.nodes[name] = node_of(self.context, blocks[name], self._promised_ports)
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
        # A runner's process and a [[process]] of the same id take different kinds of node.
        kinds = {name: type(block) for name, block in settings.processes.items()}
        gone = [
            name for name, node in group.nodes.items() if kinds.get(name) is not type(node.block)
        ]
        removed = list(map(group.nodes.pop, gone))
        kept = list(group.nodes.values())
        group.create(list(settings.processes))
        for node in kept:
            before, block = node.block, settings.processes[node.name]
            node.configure(block)
            group.link(node)
            if block != before:
                node.tell(BlockChanged(relaunch=not block.launches_like(before)))
        # A block that was renamed may need the port or the lock of its former self.
        self._add_new(but=set().union(*(_traits(node.block) for node in removed)))
        await asyncio.gather(*map(group.remove, removed))
        for node in removed:
            group.context.handover.keep_order(node.path, Order.NONE)
        self._add_new(but=set())
        group.children = {name: group.children[name] for name in settings.processes}

    def _add_new(self, but: set[object]) -> None:
        for name, node in self.node.nodes.items():
            if name not in self.node.children and but.isdisjoint(_traits(node.block)):
                self.node.attach(node)
                self.start_child(node)


def _traits(block: Process) -> set[object]:
    return {block.command or block.run, *filter(None, (block.port, block.listen))}
