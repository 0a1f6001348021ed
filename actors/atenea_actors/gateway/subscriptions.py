"""Telling one chat that its list of tools has changed, and only when it really has."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from atenea.gateway.menu import Menu
from atenea_actors.gateway.replies import Reply
from atenea_wire.failure import Failure
from atenea_wire.mcp import eras, rpc
from atenea_wire.mcp.rpc import RpcError
from atenea_wire.mcp.serving import Params, Peer

if TYPE_CHECKING:
    from atenea_actors.gateway.chat import Chat

_LISTENERS_MAX = 1024


class _Listener(Struct, eq=False):
    peer: Peer
    digest: str | None  # Of the list that it knows of
    id: rpc.Id | None = None  # Of a modern client's `subscriptions/listen`
    stream: Reply | None = None  # If that request has one of its own


class Subscriptions:
    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._listed: _Listener | None = None  # A legacy client listens from its first list on.
        self._listeners: set[_Listener] = set()
        self._resuming = False

    def listed(self, peer: Peer, menu: Menu) -> None:
        if self._chat.door.stateless:
            return
        news = self._listed is None or self._listed.digest != menu.digest
        self._listed = _Listener(peer, menu.digest)
        for listener in self._listeners:
            listener.digest = menu.digest
        if news:
            self._chat.remember()

    def listen(self, id: rpc.Id, peer: Peer, params: Params, reply: Reply) -> None:
        if len(self._listeners) >= _LISTENERS_MAX:
            raise RpcError(rpc.INVALID_REQUEST, f"{_LISTENERS_MAX:,} subscriptions are open")
        wanted = (params.notifications or {}).get("toolsListChanged") is True
        accepted = {"notifications": {"toolsListChanged": True} if wanted else {}}
        listener = _Listener(peer, self._listed.digest if self._listed else None, id)
        if reply.on_hang_up(lambda: self._listeners.discard(listener)):
            listener.stream = reply
        reply.tell(_tagged("notifications/subscriptions/acknowledged", id, accepted))
        if wanted:
            self._listeners.add(listener)
            self._chat.task(self._catch_up())
        if listener.stream is None:  # From here on it is part of the chat, and outlives this core.
            self._chat.remember()
            reply.answer(b"")

    def drop(self, id: rpc.Id | None) -> None:
        if gone := {listener for listener in self._listeners if listener.id == id}:
            self._listeners -= gone
            self._chat.remember()

    def kept(self) -> tuple[tuple[Peer, str] | None, tuple[tuple[rpc.Id, Peer], ...]]:
        last = self._listed
        listed = (last.peer, last.digest) if last and last.digest else None
        return listed, tuple((one.id, one.peer) for one in self._listeners if one.id is not None)

    def resume(
        self, listed: tuple[Peer, str] | None, listening: tuple[tuple[rpc.Id, Peer], ...]
    ) -> None:
        digest = listed and listed[1]
        self._listed = listed and _Listener(*listed)
        self._listeners = {_Listener(peer, digest, id) for id, peer in listening}
        self._resuming = True
        self._chat.task(self._resume(listed))

    def review(self) -> None:
        chat, last = self._chat, self._listed
        if chat.closing or self._resuming or not chat.counter.loaded:
            return
        for listener in [*self._listeners, *([last] if last else [])]:
            with contextlib.suppress(Failure):  # Its profile is gone; its next request is told.
                nodes = chat.backends(chat.terms(listener.peer)).values()
                chat.counter.wake(node for node in nodes if not node.open_session)
                self._compare(listener, chat.menu_now(listener.peer).digest)

    def close(self) -> None:
        for listener in self._listeners:
            if listener.stream and listener.id is not None:
                done = eras.own_result({"_meta": {eras.SUBSCRIPTION_ID: listener.id}}, eras.MODERN)
                listener.stream.answer(rpc.result(listener.id, done))

    def _compare(self, listener: _Listener, digest: str) -> None:
        known, listener.digest = listener.digest, digest
        if known in (None, digest):
            return
        if listener.id is not None:
            message = _tagged(eras.TOOLS_CHANGED, listener.id, {})
            (listener.stream or self._chat.node.outlet).tell(message)
            return
        self._chat.remember()
        if not listener.peer.modern:
            self._chat.node.outlet.tell(rpc.notification(eras.TOOLS_CHANGED))

    async def _catch_up(self) -> None:
        with contextlib.suppress(Failure):  # Its next request is told.
            await self._chat.counter.load()
        self.review()

    async def _resume(self, listed: tuple[Peer, str] | None) -> None:
        """Backends that are only starting again are no change, so they are waited for first."""
        with contextlib.suppress(Failure):
            await self._chat.counter.load()
            if listed:
                await self._chat.menu(listed[0])
        self._resuming = False
        self.review()


def _tagged(method: str, id: rpc.Id, params: dict[str, Any]) -> bytes:
    return rpc.notification(method, params | {"_meta": {eras.SUBSCRIPTION_ID: id}})
