"""A `per_chat` server's place in the tree, with one backend under it for each chat that uses it."""

from __future__ import annotations

from atenea import paths
from atenea.settings.mcp import McpServer
from atenea_actors.context import Context
from atenea_actors.gateway.backend import BackendNode, Guest
from atenea_actors.gateway.tally import Tally
from atenea_actors.traits import Described
from atenea_supervision import actor
from atenea_supervision.lifecycle import Order
from atenea_supervision.logs import Log, Rotation
from atenea_supervision.supervisor import Group
from atenea_wire import messages


class PerChat(Group, Described):
    kind = "mcp"

    def __init__(self, context: Context, server: McpServer) -> None:
        super().__init__(server.id, escalate=False)
        self.context = context
        self.tally = Tally()
        self.log = Log(paths.log_file(f"mcp/{server.id}"))  # Chats come and go; files would stay.
        self.reconfigure(server)

    def reconfigure(self, server: McpServer) -> None:
        self.server = server
        logs = self.context.settings.file.logs
        self.log.rotation = Rotation(logs.max_size, logs.keep)
        for child in self.children.values():
            assert isinstance(child, BackendNode)
            child.reconfigure(server)

    @property
    def halted(self) -> bool:
        return self.context.handover.orders.get(f"mcp/{self.name}") is Order.HALT

    def admit(self, chat: str, guest: Guest) -> BackendNode:
        node = _Instance(self.context, self.server, f"{self.path}/{chat}")
        node.guest, node.tally = guest, self.tally
        node.log, node.shared_log = Log(), self.log
        self.add(node)
        return node

    def dismiss(self, node: BackendNode) -> None:
        node.temporary = True  # So it leaves the tree once it has stopped.
        if node.ref is None:
            self.detach(node)
        actor.ask_to_stop(node)

    def describe(self, row: messages.Node) -> None:
        row.details = {"transport": self.server.transport, "where": self.server.where}
        row.note = f"one for each chat, {self.tally.show(row)}"
        if self.halted:
            row.reason, row.hint = "stopped by an operator", f"atenea start {self.name}"


class _Instance(BackendNode):
    parent: PerChat

    def obstacle(self) -> str | None:
        if self.parent.halted:
            return f"{self.name} was stopped by an operator"
        if self.life.closing and not (self.temporary or self.parent.temporary):
            return None  # An operator is restarting them all.
        return super().obstacle()
