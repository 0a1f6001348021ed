"""A turn of Codex's app server."""

from __future__ import annotations

import itertools
from collections import deque
from typing import Any

from msgspec import Struct, field

from atenea.catalog.fields import json_schema
from atenea.models import codex
from atenea.models.meter import Count
from atenea.models.program import Program, workdir
from atenea.models.refusals import Refusal, refusal
from atenea.models.toolbox import SERVER
from atenea.models.turn import Turn, only_object
from atenea_wire.failure import unavailable
from atenea_wire.mcp.rpc import METHOD_NOT_FOUND
from atenea_wire.version import VERSION

_EARLY_MAX = 10_000
_QUESTIONS_MAX = 100  # An answer that it does not read holds a descriptor.


class _Tokens(codex.Tokens, rename="camel"):
    input_tokens: Count = 0
    cached_input_tokens: Count = 0
    cache_write_input_tokens: Count = 0
    output_tokens: Count = 0


class _Usage(Struct):
    last: _Tokens
    total: _Tokens  # Of the thread, earlier turns included


class _Error(Struct, rename="camel"):
    message: str = ""
    additional_details: str | None = None
    codex_error_info: dict[str, Any] | str | None = None

    def refusal(self) -> Refusal:
        info = self.codex_error_info
        causes = info.values() if isinstance(info, dict) else ()
        statuses = (cause.get("httpStatusCode") for cause in causes if isinstance(cause, dict))
        status = next((each for each in statuses if isinstance(each, int)), None)
        status = status or {"unauthorized": 401, "badRequest": 400}.get(str(info))
        return refusal("codex", f"{self.message} {self.additional_details or ''}", status)


class _Named(Struct):
    id: str
    status: Any = None
    error: _Error | None = None


class _Config(Struct):
    mcp_servers: dict[str, Any] | None = None


class _Body(Struct, rename="camel"):
    """Of the results and the notifications, the members that are read."""

    thread: _Named | None = None
    turn: _Named | None = None
    turn_id: str | None = None
    item: codex.Item | None = None
    token_usage: _Usage | None = None
    error: _Error | str | None = None
    will_retry: bool = False
    model: str | None = None
    to_model: str | None = None
    reasoning_effort: str | None = None
    config: _Config | None = None


class _Line(Struct):
    id: int | str | None = None
    method: str | None = None
    params: _Body = field(default_factory=_Body)
    result: _Body = field(default_factory=_Body)
    error: _Error | None = None


async def ask(turn: Turn) -> dict[str, Any]:
    program = Program(turn, "codex", _Line, ("thread/tokenUsage/updated", "turn/completed"))
    async with program.running(["app-server", *codex.overrides()]):
        text = await _Session(turn, program).converse()
        program.dismiss()
    return only_object(text, "codex")


class _Session:
    def __init__(self, turn: Turn, program: Program[_Line]) -> None:
        self._turn = turn
        self._program = program
        self._ids = itertools.count(1)
        self._early: deque[_Line] = deque()  # Notifications that overtook an answer
        self._questions = itertools.count(1)

    async def converse(self) -> str:
        turn, seen = self._turn, self._turn.seen
        client = {"name": "atenea", "version": VERSION}
        wishes = {"experimentalApi": True}  # For `environments`
        await self._need("initialize", {"clientInfo": client, "capabilities": wishes})
        self._program.send({"method": "initialized"})
        opened = await self._open_thread()
        seen.thread_id = opened.thread.id if opened.thread else None
        seen.model, seen.effort = opened.model, opened.reasoning_effort
        asked = {
            "threadId": seen.thread_id,
            "input": [{"type": "text", "text": turn.prompt}],
            "effort": turn.effort or None,
            "environments": [],  # No machine to act on, and so no tool that needs one
            "outputSchema": codex.strict(json_schema(turn.fields)),
        }
        started = await self._need("turn/start", asked)
        seen.turn_id = started.turn.id if started.turn else None
        return await self._follow()

    async def _open_thread(self) -> _Body:
        turn, seen = self._turn, self._turn.seen
        # The user's own servers would give the model effects that its step does not hold.
        config = (await self._need("config/read", {"includeLayers": False})).config
        servers = {name: {"enabled": False} for name in (config and config.mcp_servers) or ()}
        if turn.tools.names:  # Under a name of the user's, it would inherit that one's keys.
            servers[f"{SERVER}_turn" if SERVER in servers else SERVER] = codex.tool_server(turn)
        effort = {"model_reasoning_effort": turn.effort} if turn.effort else {}
        thread = {
            "model": seen.requested_model,
            "cwd": workdir(),
            "approvalPolicy": "never",
            "developerInstructions": turn.instructions,
            "config": {"mcp_servers": servers} | effort,
        }
        if turn.thread_id:
            resumed = await self._call("thread/resume", thread | {"threadId": turn.thread_id})
            if not resumed.error:
                return resumed.result
            seen.notices.append(f"thread {turn.thread_id} is gone, so a new one was begun")
        return await self._need(
            "thread/start", thread | {"ephemeral": not turn.durable, "environments": []}
        )

    async def _follow(self) -> str:
        turn, seen = self._turn, self._turn.seen
        usage, text, counted = turn.meter.begin(), "", None
        while True:
            line = self._early.popleft() if self._early else await self._next()
            news = line.params
            if (news.turn.id if news.turn else news.turn_id) != seen.turn_id:
                continue  # A resumed thread replays its last turn's usage.
            if news.item:
                codex.refuse_own_tools(news.item.type)
                if line.method == "item/completed" and news.item.type == "agentMessage":
                    text = news.item.text
            elif news.token_usage and news.token_usage.total != counted:
                counted = news.token_usage.total
                news.token_usage.last.add_to(usage)
                seen.progressed()
                turn.meter.check()
            elif isinstance(news.error, _Error) and news.will_retry:
                seen.retrying(news.error.refusal())
            elif line.method == "model/rerouted":
                seen.model = news.to_model
            elif line.method == "turn/completed" and news.turn:
                if news.turn.status == "completed":
                    return text
                raise (news.turn.error or _Error(f"the turn was {news.turn.status}")).refusal()

    async def _need(self, method: str, params: object) -> _Body:
        answer = await self._call(method, params)
        if answer.error:
            raise unavailable(
                f"codex refused {method}; check its settings and version\n{answer.error.message}"
            )
        return answer.result

    async def _call(self, method: str, params: object) -> _Line:
        self._program.send({"id": (id := next(self._ids)), "method": method, "params": params})
        while (line := await self._next()).id != id:
            self._early.append(line)
            if len(self._early) > _EARLY_MAX:
                raise unavailable(f"codex talks on and never answers {method}; check its version")
        return line

    async def _next(self) -> _Line:
        """Nobody is there to answer its questions, so each is refused."""
        while (line := await self._program.next()).method and line.id is not None:
            if next(self._questions) > _QUESTIONS_MAX:
                raise unavailable(
                    f"codex keeps asking {line.method}, and nobody is there to answer"
                )
            error = {"code": METHOD_NOT_FOUND, "message": "this client answers no requests"}
            self._program.send({"id": line.id, "error": error})
        return line
