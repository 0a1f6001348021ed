"""A provider with no code of its own: each implementation names a tool of an MCP server."""

from __future__ import annotations

import contextlib

import msgspec

from atenea.providers.contract import Answer, Host, Provider, Question
from atenea.providers.replies import text_of
from atenea_wire.failure import Failure, Kind

_ROOT = "root"  # A tool that declares this argument is given the repository's path in it.


def create(host: Host) -> Provider:
    return _Tools(host)


class _Tools:
    def __init__(self, host: Host) -> None:
        self._host = host

    async def answer(self, question: Question) -> Answer:
        server, tool = question.implementation.server_and_tool
        arguments = question.payload
        if _ROOT in await self._host.tool_inputs(server, tool):
            arguments = arguments | {_ROOT: question.repository.root}
        reply = await self._host.call_tool(server, tool, arguments)
        name, text = question.implementation.tool, text_of(reply)
        if reply.get("isError"):
            raise Failure(Kind.UNSPECIFIED, f"{name} reported an error\n{text}".strip())
        result = reply.get("structuredContent")
        if result is None:  # A server that predates structured results writes them as text.
            with contextlib.suppress(msgspec.DecodeError, RecursionError):
                result = msgspec.json.decode(text)
        if not isinstance(result, dict):
            raise Failure(Kind.UNSPECIFIED, f"{name} gave no structured result\n{text}".strip())
        return Answer(result=result, tool_version=question.implementation.cost.tool_version)
