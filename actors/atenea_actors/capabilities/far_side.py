"""An `[orchestrator.X.process]`: a managed process that is also an MCP backend.

It is spoken to over stdio, or over HTTP if it has a port.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator

from atenea.gateway.client import connect
from atenea.gateway.target import Redactor, Target
from atenea.settings.environment import as_table
from atenea.settings.mcp import McpServer
from atenea.settings.processes import Process
from atenea_actors.context import Context
from atenea_actors.gateway.backend import BackendNode
from atenea_actors.gateway.backend_actor import Backend
from atenea_actors.managed import ManagedNode, ManagedProcess
from atenea_actors.ports import LOOPBACK
from atenea_supervision.child import Child
from atenea_wire import messages


class FarSideNode(BackendNode):
    """It has all that a `ManagedNode` has, and stands among those."""

    kind = "process"
    promise = ManagedNode.promise

    def __init__(self, context: Context, block: Process, promised_ports: set[int]) -> None:
        path = f"processes/{block.id}"
        self.port: int | None = None
        self.picked = False
        self.promised_ports = promised_ports
        super().__init__(context, _server(block), path)
        self.make_actor = _FarSide
        self.claim = f"{context.settings.source}\0{path}"
        self.configure(block)

    def configure(self, block: Process | McpServer) -> None:
        if isinstance(block, Process):
            self.server = _server(block)
            ManagedNode.configure(self, block)  # type: ignore[arg-type]

    def describe(self, row: messages.Node) -> None:
        super().describe(row)
        ManagedNode.describe(self, row)  # type: ignore[arg-type]
        row.details = {key: item for key, item in (row.details or {}).items() if key != "where"}


def _server(block: Process) -> McpServer:
    return McpServer(block.id, command=(block.id,), expose="raw", tools=("*",), effects=("read",))


class _FarSide(Backend, ManagedProcess):
    node: FarSideNode

    async def prepare(self) -> None:
        await ManagedProcess.prepare(self)
        node = self.node
        url = f"http://{LOOPBACK}:{node.port}/mcp"
        self._target = Target(url=url) if node.port else Target(node.command)
        written = as_table(self._launch.block.env).values()
        node.redactor = Redactor(map(self._launch.text, written))
        await connect.load_transport(self._target)

    def spawn(self) -> Child | None:
        return super().spawn() or super(Backend, self).spawn()

    def said(self, output: bytes) -> None:
        self.on_output(self.node.redactor.stream(output))

    async def until_ready(self) -> None:
        await ManagedProcess.until_ready(self)
        await Backend.until_ready(self)

    def monitors(self) -> Iterator[Callable[[], Awaitable[None]]]:
        yield from ManagedProcess.monitors(self)
        yield from Backend.monitors(self)

    def polite_stop(self, child: Child) -> Callable[[float], Awaitable[None]] | None:
        return ManagedProcess.polite_stop(self, child) or Backend.polite_stop(self, child)
