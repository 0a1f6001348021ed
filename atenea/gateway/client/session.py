"""A client's side of one MCP connection, in either era: ids, progress and cancellation.

A subclass carries the bytes. Nothing here knows of chats, so anything may call a server with it.
"""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from typing import Any, Protocol

from msgspec import Raw

from atenea.gateway.client.inquest import Inquest
from atenea_wire.failure import Failure, Kind
from atenea_wire.mcp import eras, rpc
from atenea_wire.mcp.http import Mirrors
from atenea_wire.mcp.rpc import Fields, Message, RpcError

_LISTEN = "subscriptions/listen"
_UNCANCELLABLE = ("initialize", "server/discover", "ping")  # They are only forgotten.


class Unsent(Failure):
    """The server cannot have acted on the request, so another session may be given it."""

    def __init__(self, message: str) -> None:
        super().__init__(Kind.UNAVAILABLE, message)


class Waiter(Protocol):
    """Hears of exactly one of `answered` and `failed`, unless it cancels first."""

    params: dict[str, Any]  # As they were sent

    def answered(self, message: Message) -> None: ...
    def failed(self, failure: Failure) -> None: ...
    def progressed(self, params: Fields) -> None: ...


class Owner:
    """Hears what a server does unasked. Override what you need."""

    def said(self, output: bytes) -> None:
        """Log messages, and output that is no message."""

    def tools_changed(self) -> None: ...

    def asked(self, session: Session, request: Message) -> bool:
        """Whether it takes on a request of the server's, which it then answers with `post`."""
        return False

    def withdrew(self, id: rpc.Id) -> None:
        """The server no longer wants an answer to this request of its own."""

    def broke(self, session: Session, reason: str, *, forgotten: bool = False) -> None:
        """The session is of no more use. `forgotten`: the server is well, but has lost it."""


class Session(ABC):
    def __init__(self, owner: Owner) -> None:
        self.owner = owner
        self.version = ""  # The handshake sets this and the next three.
        self.modern = False
        self.server_info: dict[str, Any] = {}
        self.capabilities: dict[str, Any] = {}
        self.pending: dict[int, Waiter] = {}
        self.heard = 0  # How many messages the server has sent
        self.abandoned_at = -1  # `heard`, when a request was last given up on
        self._last_id = 0
        self._inquest: Inquest | None = None
        self._ended: Failure | None = None

    @abstractmethod
    def post(self, line: bytes, method: str | None = None) -> None:
        """Send a notification, or an answer to the server."""

    @abstractmethod
    def _send(self, id: int, line: bytes, method: str, params: Any, mirrors: Mirrors) -> None:
        """Raises `Failure` if it cannot."""

    @abstractmethod
    async def close(self) -> None: ...

    async def watch(self) -> None:
        """Hear of changes to the tools until cancelled, where that takes an open request."""
        if self.modern and self.announces_changes:
            while True:
                try:
                    wanted = {"notifications": {"toolsListChanged": True}}
                    await self.request(_LISTEN, wanted)
                except RpcError:
                    self.capabilities["tools"] = {}
                    return
                except Failure:
                    pass
                await asyncio.sleep(1)
                self.owner.tools_changed()  # Nobody was listening meanwhile.

    @property
    def announces_changes(self) -> bool:
        tools = self.capabilities.get("tools")
        return isinstance(tools, dict) and tools.get("listChanged") is True

    def begin(
        self,
        waiter: Waiter,
        method: str,
        params: dict[str, Any],
        *,
        progress: bool = False,
        capabilities: object = rpc.EMPTY,
        mirrors: Mirrors | None = None,
    ) -> int:
        """Send a request, and return its id. Raises `Failure` if it cannot be sent."""
        if self._ended:
            raise Unsent(self._ended.message)
        self._last_id = id = self._last_id + 1
        if progress:
            params.setdefault("_meta", {})["progressToken"] = id
        if self.modern or method == "server/discover":
            meta = params.setdefault("_meta", {})
            meta[eras.PROTOCOL_VERSION] = eras.MODERN
            meta[eras.CLIENT_CAPABILITIES] = capabilities
            meta[eras.CLIENT_INFO] = eras.IDENTITY
        self._send(id, rpc.request(id, method, params), method, params, mirrors or {})
        self.pending[id], waiter.params = waiter, params
        return id

    def cancel(self, id: int, reason: str) -> None:
        """A late answer is dropped."""
        if self.pending.pop(id, None):
            self.abandoned_at = self.heard
            if self._inquest:
                self._inquest.explain_one()
            self._withdraw(id, reason)

    async def request(
        self, method: str, params: dict[str, Any], mirrors: Mirrors | None = None
    ) -> Raw:
        """The result. Raises `RpcError` for the server's refusal, and `Failure` for no answer."""
        waiter = _Future(method)
        id = self.begin(waiter, method, params, mirrors=mirrors)
        try:
            message = await waiter.future
        except asyncio.CancelledError:
            if method in _UNCANCELLABLE and id in self.pending:
                del self.pending[id]
                if self._inquest:
                    self._inquest.explain_one()
            self.cancel(id, "no longer wanted")
            raise
        if error := message.error:
            raise RpcError(error.code, error.message, error.data or None)
        return message.result

    def awaited(self) -> set[int]:
        """The pending requests that any server answers in time."""
        return self._pending_but("ping", _LISTEN)

    def count_unanswered(self) -> int:
        """Pings too, which some servers never answer."""
        return len(self._pending_but(_LISTEN))

    def abort(self, failure: Failure) -> None:
        """Fail all that is pending, and send nothing more."""
        self._ended = self._ended or failure
        for id in list(self.pending):
            self.fail(id, failure)

    def fail(self, id: object, failure: Failure) -> None:
        if isinstance(id, int) and (waiter := self.pending.pop(id, None)):
            waiter.failed(failure)

    def _pending_but(self, *methods: str) -> set[int]:
        return {
            id
            for id, waiter in self.pending.items()
            if not (isinstance(waiter, _Future) and waiter.method in methods)
        }

    def _withdraw(self, id: int, reason: str) -> None:
        method = "notifications/cancelled"
        self.post(rpc.notification(method, {"requestId": id, "reason": reason}), method)

    def _receive(self, message: Message) -> None:
        self.heard += 1
        if message.method is None:
            if waiter := self.pending.pop(message.id, None):  # type: ignore[arg-type]
                waiter.answered(message)
            elif message.error and not isinstance(message.id, int | str):
                self._complained(message.error)
        elif isinstance(message.id, int | str):  # Its ids are its own, even where they equal ours.
            self._answer(message.id, message)
        elif message.method == "notifications/progress":
            params = rpc.peek(message.params, Fields) or {}
            if waiter := self.pending.get(rpc.peek(params.get("progressToken"), int)):
                waiter.progressed(params)
        elif message.method == eras.TOOLS_CHANGED:
            self.owner.tools_changed()
        elif message.method == "notifications/message":
            self.owner.said(bytes(message.params) + b"\n")
        elif message.method == "notifications/cancelled":
            params = rpc.peek(message.params, Fields) or {}
            if (id := rpc.peek(params.get("requestId"), rpc.Id)) is not None:
                self.owner.withdrew(id)

    def _complained(self, error: rpc.Error) -> None:
        """With no id, which is how a server answers a request that it cannot parse."""
        self.owner.said(rpc.error(None, error) + b"\n")
        if self.version:
            self._inquest = self._inquest or Inquest(self)
            self._inquest.open()
        elif len(self.pending) == 1:  # It may take no ping before its handshake.
            self.pending.popitem()[1].answered(Message(error=error))

    def _answer(self, id: rpc.Id, request: Message) -> None:
        if request.method == "ping":
            self.post(rpc.result(id, rpc.EMPTY))
        elif not self.owner.asked(self, request):
            refusal = rpc.Error(rpc.METHOD_NOT_FOUND, f"{request.method} is not offered")
            self.post(rpc.error(id, refusal))


class _Future:
    params: dict[str, Any]

    def __init__(self, method: str) -> None:
        self.method = method
        self.future: asyncio.Future[Message] = asyncio.get_running_loop().create_future()

    def answered(self, message: Message) -> None:
        if not self.future.done():
            self.future.set_result(message)

    def failed(self, failure: Failure) -> None:
        if not self.future.done():
            self.future.set_exception(failure)

    def progressed(self, params: Fields) -> None: ...
