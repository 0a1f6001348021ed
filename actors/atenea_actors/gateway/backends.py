"""The `mcp` group, kept in step with the settings. It imports the rest only when that is used."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from atenea import report
from atenea.settings.load import Settings
from atenea.settings.mcp import McpServer
from atenea_actors.context import Context
from atenea_actors.following import DeclaredGroup, Following
from atenea_actors.traits import Described
from atenea_supervision.lifecycle import Order
from atenea_supervision.node import Node
from atenea_supervision.supervisor import Group, ReplaceChild, StopChild
from atenea_wire import messages
from atenea_wire.failure import invalid, not_found
from atenea_wire.mcp.messages import Probed

if TYPE_CHECKING:
    from atenea_actors.gateway.backend import BackendNode
    from atenea_actors.gateway.per_chat import PerChat


def backend(context: Context, id: str) -> BackendNode:
    """The shared backend with this id, for calls of the core's own. Raises `Failure`."""
    from atenea_actors.gateway.backend import BackendNode

    group = context.find("mcp")
    assert isinstance(group, Backends)
    server = context.settings.servers.get(id)
    if server is None or not server.raw:
        raise not_found(f'no mcp_server "{id}" is declared with expose = "raw"')
    if not isinstance(node := group.node_for(server), BackendNode):
        raise invalid(f'mcp_server "{id}" is per_chat, so only a chat can call it')
    return node


class Backends(DeclaredGroup, Described):
    def __init__(self, context: Context) -> None:
        super().__init__("mcp", context, BackendsSupervisor)
        self.nodes: dict[str, BackendNode | PerChat] = {}
        self.probed: dict[str, Probed] = {}  # The latest probe of each server that is not raw
        self.on_change: Callable[[], None] = lambda: None  # In what chats would be offered
        for server in self.wanted():
            self.attach(self.create(server))

    def wanted(self) -> list[McpServer]:
        """A tree that serves one command has a backend only from its first use."""
        servers = self.context.settings.servers.values()
        return [server for server in servers if server.raw and self.context.resident]

    def node_for(self, server: McpServer) -> BackendNode | PerChat:
        if server.id not in self.nodes:
            node = self.create(server)
            if node.name not in self.children:  # Or else it is added once its namesake has gone.
                self.add(node)
        return self.nodes[server.id]

    def create(self, server: McpServer) -> Node:
        from atenea_actors.gateway.backend import BackendNode
        from atenea_actors.gateway.per_chat import PerChat

        if server.per_chat:
            self.nodes[server.id] = PerChat(self.context, server)
        else:
            self.nodes[server.id] = node = BackendNode(self.context, server, f"mcp/{server.id}")
            node.on_catalog = lambda: self.on_change()
        return self.nodes[server.id]

    def describe(self, row: messages.Node) -> None:
        report.complete_servers(row, self.context.settings, self.probed)


class BackendsSupervisor(Following[Backends]):
    def on_receive(self, message: object) -> Any:
        if isinstance(message, StopChild | ReplaceChild):  # An operator's, for a per_chat server
            order = Order.HALT if isinstance(message, StopChild) else Order.NONE
            self.node.context.handover.keep_order(message.node.path, order)
        super().on_receive(message)

    def start_child(self, child: Node) -> None:
        halted = self.node.context.handover.orders.get(child.path) is Order.HALT
        if not (halted and isinstance(child, Group)):
            super().start_child(child)

    async def follow(self, settings: Settings) -> None:
        from atenea_actors.gateway import wiring

        group, context = self.node, self.node.context
        removed = []
        for id, node in list(group.nodes.items()):
            server = settings.servers.get(id)
            if server and server.raw and server.per_chat == node.server.per_chat:
                node.reconfigure(server)
            else:
                removed.append(group.nodes.pop(id))
        before = group.in_force.servers
        kept = {id for id, server in settings.servers.items() if server == before.get(id)}
        group.probed = {id: found for id, found in group.probed.items() if id in kept}
        for server in group.wanted():
            group.node_for(server)
        group.on_change()
        await asyncio.gather(*map(group.remove, removed), wiring.follow(context))
        for node in removed:
            context.handover.keep_order(node.path, Order.NONE)
        for id in group.nodes.keys() - group.children.keys():
            group.add(group.nodes[id])
