"""What backends ask of a client: sampling, elicitation and roots, across the two eras."""

from __future__ import annotations

import asyncio
import os
from typing import TYPE_CHECKING, Any

from msgspec import Raw, Struct

from atenea.gateway.client.session import Session
from atenea_actors.gateway.call import Call
from atenea_actors.gateway.raw import Line
from atenea_actors.gateway.replies import Outlet, Reply
from atenea_wire.failure import unavailable
from atenea_wire.mcp import eras, rpc
from atenea_wire.mcp.rpc import Fields, Message, RpcError
from atenea_wire.mcp.serving import Params, Peer

if TYPE_CHECKING:
    from atenea_actors.gateway.chat import Chat

_OPEN_MAX = 64
_PARKED_S = 600.0
_STATE = "atenea-"  # Begins every `requestState` of the gateway's own.


class _Request(Struct):
    method: str
    params: Raw = rpc.EMPTY


class _Parked(Struct):
    """A call to a legacy backend, whose modern client was told to come back with answers."""

    call: Call
    session: Session
    asked: dict[str, Message]
    expiry: asyncio.TimerHandle


class Questions:
    """Those that one client has yet to answer."""

    def __init__(self, outlet: Outlet) -> None:
        self._outlet = outlet
        self._open: dict[str, asyncio.Future[Message]] = {}
        self._parked: dict[str, _Parked] = {}

    @property
    def is_full(self) -> bool:
        asked = sum(len(parked.asked) for parked in self._parked.values())
        return len(self._open) + asked >= _OPEN_MAX

    async def ask(self, method: str, params: Raw, via: Reply | None) -> Message:
        """Of a legacy client."""
        id, way = _token(), via or self._outlet
        self._open[id] = asyncio.get_running_loop().create_future()
        way.tell(rpc.request(id, method, params))
        try:
            return await self._open[id]
        except asyncio.CancelledError:
            self._outlet.tell(rpc.notification("notifications/cancelled", {"requestId": id}))
            raise
        finally:
            del self._open[id]

    async def ask_all(self, call: Call, requests: Raw | None) -> Raw:
        """A modern backend's `inputRequests`, as `inputResponses`. Raises `Failure`."""
        wanted = rpc.peek(requests or rpc.EMPTY, dict[str, _Request])
        if wanted is None or len(wanted) > _OPEN_MAX:
            raise unavailable(f"{call.name} asked for input in a form that cannot be relayed")
        responses = {}
        for key, request in wanted.items():
            if eras.INPUTS.get(request.method) not in call.terms.peer.inputs:
                raise unavailable(f"{call.name} needs {request.method}, which this client lacks")
            answer = await self.ask(request.method, request.params, call.reply)
            if answer.error:
                raise unavailable(f"the client refused {request.method}: {answer.error.message}")
            responses[key] = answer.result
        return Raw(rpc.encode(responses)) if responses else rpc.ABSENT

    def hear(self, message: Message) -> None:
        answer = self._open.get(message.id) if isinstance(message.id, str) else None
        if answer and not answer.done():
            answer.set_result(message)

    def park(self, call: Call, session: Session, asked: dict[str, Message]) -> None:
        if (reply := call.detach()) is None:  # It is asked once it has answered the others.
            next(parked for parked in self._parked.values() if parked.call is call).asked |= asked
            return
        expiry = call.chat.loop.call_later(_PARKED_S, self._expire, state := _token())
        self._parked[state] = _Parked(call, session, asked, expiry)
        requests = {key: _Request(one.method or "", one.params) for key, one in asked.items()}
        result = {"resultType": "input_required", "inputRequests": requests, "requestState": state}
        reply.answer(rpc.result(call.id, eras.own_result(result, eras.MODERN)))

    def resume(self, id: rpc.Id, params: Params, reply: Reply) -> bool:
        """Whether this request goes on with a parked call. Raises `RpcError`."""
        state = rpc.peek(params.request_state, str) or ""
        if not state.startswith(_STATE):
            return False
        parked = self._parked.get(state)
        arguments = rpc.peek(params.arguments or params.input, Any) or {}
        if parked is None or (params.name, arguments) != _what(parked.call):
            raise RpcError(rpc.INVALID_PARAMS, "requestState has expired, or is another call's")
        self._parked.pop(state).expiry.cancel()
        call, responses = parked.call, rpc.peek(params.input_responses, Fields) or {}
        for key in parked.asked.keys() & responses.keys():
            parked.session.post(_answer(parked.asked.pop(key), responses[key], None))
        call.params.meta = params.meta
        call.attach(id, reply)
        if parked.asked and call.open:
            self.park(call, parked.session, parked.asked)
        return True

    def _expire(self, state: str) -> None:
        parked = self._parked.pop(state)
        for request in parked.asked.values():
            error = rpc.Error(rpc.INTERNAL_ERROR, "the client did not answer")
            parked.session.post(_answer(request, rpc.ABSENT, error))
        parked.call.cancel("its client never came back with the input")


class Visit:
    """A chat, as its own `per_chat` backend sees it. A shared one could not say whom it asks."""

    line: Line

    def __init__(self, chat: Chat, peer: Peer) -> None:
        self.project = chat.door.project
        self.inputs = peer.inputs
        self._chat = chat
        self._modern = peer.modern
        self._relays: dict[asyncio.Task[None], object] = {}  # With the id of each one's request

    def asked(self, session: Session, request: Message) -> bool:
        questions = self._chat.questions
        if eras.INPUTS.get(request.method or "") not in self.inputs or questions.is_full:
            return False
        # The request does not say which call it serves, and any will carry it to the client.
        call = next((raw.call for raw in reversed(self.line.sent)), None)
        if not self._modern:
            task = self._chat.task(self._relay(session, request, call.reply if call else None))
            self._relays[task] = request.id
            task.add_done_callback(self._relays.pop)
        elif call:
            questions.park(call, session, {_token(): request})
        return call is not None or not self._modern

    def withdraw(self, id: rpc.Id | None = None) -> None:
        for task, asked in self._relays.items():
            if id in (None, asked):
                task.cancel()

    async def _relay(self, session: Session, request: Message, via: Reply | None) -> None:
        answer = await self._chat.questions.ask(request.method or "", request.params, via)
        session.post(_answer(request, answer.result, answer.error))


def _token() -> str:
    return _STATE + os.urandom(12).hex()


def _what(call: Call) -> tuple[str | None, object]:
    return call.params.name, rpc.peek(call.params.arguments, Any)


def _answer(request: Message, result: Raw, error: rpc.Error | None) -> bytes:
    assert isinstance(request.id, int | str)
    return rpc.error(request.id, error) if error else rpc.result(request.id, result)
