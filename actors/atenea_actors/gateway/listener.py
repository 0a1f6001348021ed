"""The actor behind `[mcp] listen`: it holds the port and the token."""

from __future__ import annotations

import asyncio
import os
import socket
from importlib import import_module
from typing import TYPE_CHECKING

from atenea import paths
from atenea.render.text import count
from atenea.store import tokens
from atenea_actors.context import Context
from atenea_actors.traits import Described
from atenea_supervision.actor import Actor
from atenea_supervision.lifecycle import Phase
from atenea_supervision.node import Node
from atenea_wire import messages

if TYPE_CHECKING:
    from atenea_actors.gateway.streamable import Streamable

_TOKEN = "mcp.token"
_RETRY_S = 1.0


class ListenerNode(Node, Described):
    def __init__(self, name: str, context: Context) -> None:
        super().__init__(name, Listener, kind="endpoint")
        assert context.settings.file.mcp.address is not None
        self.context = context
        self.host, self.port = context.settings.file.mcp.address
        self.note = f"http://{context.settings.file.mcp.listen}/mcp"
        self.server: Streamable | None = None

    def describe(self, row: messages.Node) -> None:
        row.listen, row.note = self.port, self.note
        if strangers := self.server and self.server.strangers:
            row.details = {"turned_away": strangers}
            row.note += f", {count(strangers, 'request')} refused for a bad token, Host or Origin"
        if self.state is Phase.DOWN:
            row.retry_in_s, row.hint = _RETRY_S, "change `listen` under [mcp], or free the port"


class Listener(Actor[ListenerNode]):
    """A port that is taken is no crash: one here would take the whole core down."""

    def __init__(self, node: ListenerNode) -> None:
        super().__init__(node)
        self._socket: socket.socket | None = None
        self._token = ""
        self._problem = self._open()  # Now, since a service that answers has its ports.

    def announce(self, phase: Phase) -> None:
        down = self._problem and phase is Phase.READY
        self.node.publish(Phase.DOWN if down else phase, self._problem)

    def on_start(self) -> None:
        self.task(self._serve())

    async def release(self) -> None:
        server, self.node.server = self.node.server, None
        if server:
            await server.close()
        if self._socket:
            self._socket.close()

    async def _serve(self) -> None:
        while self._socket is None:
            await asyncio.sleep(_RETRY_S)
            self._problem = self._open()
            self.announce(Phase.READY)
        # Importing aiohttp takes 0.1 s, during which connections wait in the backlog.
        module = await asyncio.to_thread(import_module, f"{__package__}.streamable")
        self.node.server = server = module.Streamable(self.node.context, self._token)
        await server.serve(self._socket)

    def _open(self) -> str | None:
        node = self.node
        try:
            self._token = tokens.keep(_TOKEN)
        except OSError as error:
            return f"cannot keep its token in {paths.state(_TOKEN)}: {error.strerror}"
        try:
            family = socket.AF_INET6 if ":" in node.host else socket.AF_INET
            address = (node.host, node.port)
            self._socket = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
        except OSError as error:
            return f"cannot listen on port {node.port}: {os.strerror(error.errno or 0).lower()}"
        return None
