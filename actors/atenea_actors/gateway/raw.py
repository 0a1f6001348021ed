"""A chat's calls to one backend: held until it is up, sent under new ids, and never replayed."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from msgspec import Raw

from atenea.gateway.client.catalog import Tool
from atenea.gateway.client.session import Session, Unsent
from atenea.settings.decode import suggestion
from atenea_actors.gateway.admission import admits_raw
from atenea_actors.gateway.backend import SENDS_MAX, BackendNode
from atenea_actors.gateway.call import Call
from atenea_wire.failure import Failure, denied, not_found, unavailable
from atenea_wire.mcp import eras, rpc
from atenea_wire.mcp.rpc import Fields, Message

if TYPE_CHECKING:
    from atenea_actors.gateway.chat import Chat

# Most servers take requests in order, so a chat with no such limit could make all others wait.
_SENT_MAX = 128
_SENT_MAX_STATELESS = 1024
_ROUNDS_MAX = 16
_COMPARED_MAX = 500  # For a suggestion, which costs the loop 20 microseconds a name.
_TRUE = Raw(b"true")


def refuse_unknown(call: Call, known: Iterable[str], why: str | None = None) -> None:
    name = call.name[:200]
    hint = f": {why}" if why else suggestion(name, itertools.islice(known, _COMPARED_MAX))
    failure = not_found(f'there is no tool "{name}"{hint}')
    if call.terms.profile and call.terms.profile.fallback == "diagnostic":
        call.fail(failure, "unknown_tool")
    else:
        call.refuse(rpc.Error(rpc.INVALID_PARAMS, failure.message), "unknown_tool")


class Line:
    """Calls leave in the order in which they came."""

    def __init__(self, chat: Chat, node: BackendNode) -> None:
        self.chat = chat
        self.node = node
        self.sent: dict[RawCall, None] = {}
        self.waiting: dict[RawCall, None] = {}
        self.spoiled: Session | None = None  # It took no more, which the node has yet to learn.
        self._width = _SENT_MAX_STATELESS if chat.door.stateless else _SENT_MAX
        self._waker: asyncio.Task[None] | None = None
        self._pumping = False

    def submit(self, raw: RawCall) -> None:
        raw.call.stop = raw.withdraw
        self.waiting[raw] = None
        self.pump()

    def pump(self) -> None:
        if self._pumping:
            return
        self._pumping = True
        try:
            while self.waiting and len(self.sent) < self._width:
                session = self.node.open_session
                if session is None or session is self.spoiled:
                    self._waker = self._waker or self.chat.task(self._wake())
                    return
                del self.waiting[raw := next(iter(self.waiting))]
                raw.send(session)
        finally:
            self._pumping = False

    async def _wake(self) -> None:
        try:
            await self.node.until_open(self.spoiled)
        except Failure as failure:
            waiting, self.waiting = self.waiting, {}
            for raw in waiting:
                raw.call.fail(failure)
        self._waker = None
        self.pump()


class RawCall:
    params: dict[str, Any]

    def __init__(self, call: Call, line: Line, name: str, timeout_s: float | None) -> None:
        self.call = call
        self._timeout_s = timeout_s
        self._line = line
        self._name = name
        self._sends = self._rounds = 0
        self._session: Session
        self._tool: Tool
        self._id = 0

    def send(self, session: Session) -> None:
        call, node, params = self.call, self._line.node, self.call.params
        catalog = node.catalog
        assert catalog is not None
        if (tool := catalog.tools.get(self._name)) is None:
            allowed = filter(node.server.allows, catalog.tools)
            known = (f"raw.{node.server.id}.{name}" for name in allowed)
            flaw = catalog.withheld.get(self._name)
            refuse_unknown(call, known, flaw and f"it is withheld, because {flaw}")
            return
        if call.terms.settings is not self._line.chat.context.settings and not self._still_may():
            return
        onward: dict[str, Any] = {"name": self._name, "arguments": params.arguments}
        if params.meta and (meta := eras.onward_meta(params.meta)):
            onward["_meta"] = meta
        if session.modern and params.input_responses:
            onward["inputResponses"] = params.input_responses
        if session.modern and params.request_state:
            onward["requestState"] = params.request_state
        self._session, self._tool = session, tool
        call.mark_sent()
        if self._timeout_s:  # The wait for a start has a limit of its own.
            call.limit(self._timeout_s, "its `timeout`")
        self._line.sent[self] = None
        node.hold()
        try:
            self._id = session.begin(
                self,
                "tools/call",
                onward,
                progress=params.meta is not None and "progressToken" in params.meta,
                capabilities=call.terms.peer.inputs,
                mirrors=tool.mirrors,
            )
        except Failure as failure:
            self.failed(failure)

    def withdraw(self, reason: str) -> None:
        self._line.waiting.pop(self, None)
        if self in self._line.sent:
            self._session.cancel(self._id, reason)
            self._land()

    def progressed(self, params: Fields) -> None:
        self.call.progress(params)

    def answered(self, message: Message) -> None:
        call, version = self.call, self.call.terms.peer.version
        if message.error:
            call.refuse(eras.call_error(message.error, version), "tool_failure", theirs=True)
        elif (result := rpc.fields_of(message.result)) is None:
            call.fail(unavailable(f"{self._line.node.server.id}: its result is not an object"))
        elif version != eras.MODERN and eras.needs_input(result):
            task = call.chat.task(self._gather_input(result))
            call.stop = lambda _: task.cancel()
        else:
            is_error = result.get("isError") == _TRUE
            wrapped = self._tool.legacy_output_schema is not None
            call.succeed(eras.call_result(result, version, wrapped), is_error)
        self._land()

    def failed(self, failure: Failure) -> None:
        line, id = self._line, self._line.node.server.id
        self._sends += 1
        if isinstance(failure, Unsent) and self._sends < SENDS_MAX:
            line.spoiled, self.call.sent = self._session, self._rounds > 0
            line.waiting = {self: None, **line.waiting}
        else:
            self.call.fail(Failure(failure.kind, f"{id}: {failure.message}"))
        self._land()

    def _land(self) -> None:
        line = self._line
        del line.sent[self]
        line.node.let_go()
        if line.waiting:
            line.pump()

    def _still_may(self) -> bool:
        """What a reload took away while the call waited is taken from it too."""
        call, chat = self.call, self._line.chat
        try:
            call.terms = chat.terms(call.terms.peer)
            server = call.terms.settings.servers.get(id := self._line.node.server.id)
            if server is None or not server.raw:
                raise denied(f'mcp_server "{id}" is no longer declared with expose = "raw"')
            admits_raw(call, server, self._name)
        except Failure as failure:
            call.fail(failure)
        return call.open

    async def _gather_input(self, result: Fields) -> None:
        """A modern backend wants the call repeated with answers. A legacy client cannot."""
        call = self.call
        self._rounds += 1
        try:
            if self._rounds > _ROUNDS_MAX:
                raise unavailable(f"{call.name} asked for input more than {_ROUNDS_MAX} times")
            responses = await call.chat.questions.ask_all(call, result.get("inputRequests"))
        except Failure as failure:
            call.fail(failure)
            return
        call.params.input_responses = responses
        call.params.request_state = result.get("requestState", rpc.ABSENT)
        self._line.submit(self)
