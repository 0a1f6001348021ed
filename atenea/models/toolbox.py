"""The tools of one turn, served to its program over MCP. A model has no others."""

from __future__ import annotations

import asyncio
import contextlib
import os
import socket
import struct
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import Any

from msgspec import UNSET, Struct

from atenea.catalog.fields import Field, json_schema, validate
from atenea.models.meter import Meter
from atenea_supervision import linux
from atenea_wire.failure import Failure, denied, not_found
from atenea_wire.mcp import eras, rpc
from atenea_wire.mcp.rpc import RpcError
from atenea_wire.mcp.serving import Params, greeted

SERVER = "atenea"
RESULT_MAX_CHARACTERS = 48_000
_REQUEST_MAX_BYTES = 16 << 20
_CALL_BYTES = 1000  # The least that the request behind a call is taken to cost
_RELAY = os.path.join(os.path.dirname(__file__), "relay.py")
_ENOUGH = (
    "Your reading allowance is used. Call no more tools: answer now from what you have, and say "
    "what you did not get to."
)


class Tool(Struct, frozen=True):
    name: str
    description: str
    inputs: Sequence[Field]
    use: Callable[[dict[str, Any]], Awaitable[str]]  # Raises `Failure`.
    acts: bool = False  # It changes something, and so is not reading.


class Toolbox:
    def __init__(self, tools: Iterable[Tool], meter: Meter) -> None:
        self.has_acted = False
        self.turned_down = 0  # Calls that were refused for want of allowance
        self.program_pid = 0  # Only it and its descendants are served.
        self._tools = {tool.name: tool for tool in tools}
        self._meter = meter
        self._address = f"atenea-tools-{os.urandom(16).hex()}"

    @property
    def names(self) -> list[str]:
        return list(self._tools)

    @property
    def argv(self) -> list[str]:
        """The MCP server to give the program."""
        return [sys.executable, "-I", "-S", _RELAY, self._address]

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """No call outlasts this."""
        if not self._tools:
            yield
            return
        clients: list[asyncio.Task[None]] = []

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            if not self._is_of_the_program(writer.get_extra_info("socket")):
                writer.close()
                return
            clients.append(client := asyncio.create_task(self._serve(reader, writer)))
            client.add_done_callback(lambda _: writer.close())

        address = f"\0{self._address}"  # Abstract, so that a kill leaves no file behind.
        server = await asyncio.start_unix_server(accept, address, limit=_REQUEST_MAX_BYTES)
        try:
            yield
        finally:
            server.close()
            for client in clients:
                client.cancel()
            for outcome in await asyncio.gather(*clients, return_exceptions=True):
                if isinstance(outcome, Exception):
                    raise outcome

    def _is_of_the_program(self, peer: socket.socket) -> bool:
        """Anyone can read the address, such as another agent that holds fewer effects."""
        pid, uid, _ = struct.unpack(
            "iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        )
        while pid and pid != self.program_pid:
            pid = linux.parent_of(pid)
        return bool(pid and uid == os.geteuid())

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """One call at a time, so that writes keep their order."""
        with contextlib.suppress(
            ConnectionError, asyncio.IncompleteReadError, asyncio.LimitOverrunError
        ):
            while True:
                if answer := await self._answer(await reader.readuntil()):
                    writer.write(answer + b"\n")
                    await writer.drain()

    async def _answer(self, line: bytes) -> bytes | None:
        id = None
        try:
            request = rpc.decode(line)
            if request.method is None or request.id is UNSET or (id := request.id) is None:
                return None
            params = rpc.read(request.params, Params)
            return rpc.result(id, await self._result(request.method, params))
        except RpcError as error:
            return rpc.error(error.id if id is None else id, error.error)

    async def _result(self, method: str, params: Params) -> dict[str, Any]:
        match method:
            case "initialize":
                version = greeted(params).version
                offer = {"capabilities": {"tools": {}}, "serverInfo": eras.IDENTITY}
                return {"protocolVersion": version, **offer}
            case "ping":
                return {}
            case "tools/list":
                return {"tools": list(map(_listed, self._tools.values()))}
            case "tools/call":
                arguments = rpc.read(params.arguments or rpc.EMPTY, dict[str, Any], "arguments")
                try:
                    text, failed = await self._use(params.name or "", arguments), False
                except Failure as failure:
                    text, failed = str(failure), True
                text = text.encode(errors="replace").decode()
                return {"content": [{"type": "text", "text": text}], "isError": failed}
        raise RpcError(rpc.METHOD_NOT_FOUND, f"there is no method {method}")

    async def _use(self, name: str, arguments: dict[str, Any]) -> str:
        if not (tool := self._tools.get(name)):
            raise not_found(f'there is no tool "{name}"; you have {", ".join(self._tools)}')
        self._meter.check()  # A turn that is being stopped does nothing more.
        if not tool.acts and not self._meter.may_read:
            self.turned_down += 1
            raise denied(_ENOUGH)
        self._meter.handed_bytes += _CALL_BYTES
        arguments = validate(tool.inputs, arguments)
        self.has_acted |= tool.acts
        self._meter.handed_bytes += len(str(arguments)) * tool.acts
        text = await tool.use(arguments)
        if len(text) > RESULT_MAX_CHARACTERS:
            text = f"{text[:RESULT_MAX_CHARACTERS]}\n[cut here; ask for less at a time]"
        self._meter.handed_bytes += len(text)
        return text


def _listed(tool: Tool) -> dict[str, Any]:
    return {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": json_schema(tool.inputs),
        "annotations": {"readOnlyHint": not tool.acts},
    }
