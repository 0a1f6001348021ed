"""What a provider may use: children, far sides and the tools of raw MCP servers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec

from atenea.providers import gauge
from atenea.providers.contract import FarSide, Peek, Ran
from atenea.settings.mcp import McpServer
from atenea.settings.runners import process_id
from atenea_actors.capabilities import children
from atenea_actors.capabilities.runners import RunnerNode, runners_of
from atenea_actors.gateway.backend import BackendNode
from atenea_actors.gateway.backends import backend
from atenea_actors.processes import Processes
from atenea_supervision.node import Node
from atenea_supervision.process import Replace
from atenea_supervision.spawner import Command, Spawner
from atenea_wire.failure import unavailable


class RunnerHost:
    """Is `atenea.providers.contract.Host`."""

    def __init__(self, node: RunnerNode) -> None:
        self._node = node
        self._context = node.context

    async def run(self, command: Command, stdin: bytes = b"", peek: Peek | None = None) -> Ran:
        return await children.run(self._context.spawner, command, stdin, self._node, peek)

    def place(self) -> tuple[Spawner, Node]:
        return self._context.spawner, self._node

    def far_side(self, key: str = "process") -> FarSide:
        group = self._context.find("processes")
        assert isinstance(group, Processes)
        node: Node = group.node_for(process_id(self._node.name, key))
        assert isinstance(node, BackendNode)
        return _FarSide(node)

    def helper(self, name: str, **keys: Any) -> FarSide:
        runner, id = self._node, f"{self._node.name}-{name}"
        server = McpServer(id, expose="raw", tools=("*",), effects=("read",), **keys)
        if (node := runner.helpers.get(id)) is None:
            runner.helpers[id] = node = BackendNode(self._context, server, f"runners/{id}")
            node.kind = "helper"
            runner.needs += (id,)
            runners_of(self._context).add(node)
        assert isinstance(node, BackendNode)
        if node.server != server:
            node.reconfigure(server)
            if node.outdated:
                node.session = None  # Or this call could reach the one that is being replaced.
        return _FarSide(node)

    async def call_tool(self, server: str, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        return await _FarSide(backend(self._context, server)).call(tool, arguments)

    async def tool_inputs(self, server: str, tool: str) -> Sequence[str]:
        return await _FarSide(backend(self._context, server)).inputs(tool)


class _FarSide:
    def __init__(self, node: BackendNode) -> None:
        self._node = node

    async def call(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        reply = await self._node.call(tool, arguments, None)
        gauge.read(self._node.pid)
        if reply.get("isError"):  # Its words will be stored.
            reply = msgspec.json.decode(self._node.redactor.whole(msgspec.json.encode(reply)))
        return reply

    async def tools(self) -> Sequence[str]:
        return await self._node.tool_names()

    async def inputs(self, tool: str) -> Sequence[str]:
        node = self._node
        if tool not in await node.tool_names():
            raise unavailable(f'mcp_server "{node.server.id}" offers no tool "{tool}"')
        assert node.catalog is not None
        schema = msgspec.json.decode(node.catalog.tools[tool].fields["inputSchema"])
        return list(properties) if isinstance(properties := schema.get("properties"), dict) else []

    async def refresh(self) -> None:
        node, before = self._node, self._node.catalog
        node.refetch()
        await node.until(lambda: node.catalog is not before or not node.outdated)

    async def replace(self, reason: str) -> None:
        before = await self._node.until_open()
        self._node.tell(Replace(reason, drain=True))
        await self._node.until_open(before)

    @property
    def version(self) -> str:
        info = self._node.session.server_info if self._node.session else {}
        return " ".join(str(info[key])[:40] for key in ("name", "version") if info.get(key))
