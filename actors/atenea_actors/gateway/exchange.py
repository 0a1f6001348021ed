"""One HTTP request's response."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable

from aiohttp import web
from msgspec import Struct

from atenea_actors.gateway.replies import LOSSY_FROM_BYTES, UNREAD_MAX_BYTES, Reply
from atenea_wire.mcp import http, rpc

_PLAIN_ANSWER_S = 10.0  # A slower answer becomes a stream, as clients give up on silence.
_HEARTBEAT_S = 15.0
_LARGE_BYTES = 1 << 16
_STATUSES = {
    rpc.METHOD_NOT_FOUND: 404,
    **dict.fromkeys((rpc.PARSE_ERROR, rpc.INVALID_REQUEST, rpc.INVALID_PARAMS), 400),
    **dict.fromkeys((rpc.HEADER_MISMATCH, rpc.MISSING_CAPABILITY, rpc.UNSUPPORTED_VERSION), 400),
}


class Backlog(Struct):
    """How much more one chat's large answers may hold while they wait to be read."""

    room_bytes: int


class Exchange(Reply):
    """One response: plain JSON if its answer is all there is to say, and else a stream."""

    def __init__(self, backlog: Backlog, *, modern: bool) -> None:
        self.status = 200
        self.messages: deque[bytes] = deque()
        self.size_bytes = 0
        self.done = False
        self.streams = False
        self.cancel: Callable[[], None] | None = None
        self.waiter: asyncio.Future[None] | None = None
        self._modern = modern
        self._backlog = backlog
        self._held_bytes = 0

    def answer(self, message: bytes) -> None:
        if not self.done:
            self.done = True
            if len(message) > _LARGE_BYTES:
                self._held_bytes = len(message)
                self._backlog.room_bytes -= len(message)
            self._queue(message)

    def tell(self, message: bytes, *, lossy: bool = False) -> None:
        if not self.done and self.size_bytes < (LOSSY_FROM_BYTES if lossy else UNREAD_MAX_BYTES):
            self.streams = True
            self._queue(message)

    def defer(self) -> None:
        self.status = 503
        self.answer(b"")

    def refuse(self, id: rpc.Id | None, error: rpc.Error) -> None:
        if self._modern or id is None:
            self.status = _STATUSES.get(error.code, 200)
        super().refuse(id, error)

    def on_hang_up(self, cancel: Callable[[], None]) -> bool:
        if self._modern:  # A legacy client cancels by saying so.
            self.cancel = cancel
        return self._modern

    def has_room(self, size_bytes: int) -> bool:
        return size_bytes < self._backlog.room_bytes

    def close(self) -> None:
        self._backlog.room_bytes += self._held_bytes
        if not self.done:
            self.done = True
            if self.cancel:
                self.cancel()

    async def news(self, timeout_s: float) -> None:
        loop = asyncio.get_running_loop()
        self.waiter = loop.create_future()
        timer = loop.call_later(timeout_s, self._queue, b"")
        try:
            await self.waiter
        finally:
            timer.cancel()

    def _queue(self, message: bytes) -> None:
        if message:
            self.messages.append(message)
            self.size_bytes += len(message)
        if self.waiter and not self.waiter.done():
            self.waiter.set_result(None)


async def respond(request: web.BaseRequest, exchange: Exchange) -> web.StreamResponse:
    try:
        can_stream = http.EVENT_STREAM in request.headers.get("Accept", http.EVENT_STREAM)
        if not (exchange.done or exchange.streams):
            await exchange.news(_PLAIN_ANSWER_S)
        while not (can_stream or exchange.done or request.method == "GET"):
            exchange.messages.clear()
            await exchange.news(_HEARTBEAT_S)
        if not exchange.done or (exchange.streams and can_stream):
            return await _stream(request, exchange)
        if not exchange.messages:
            return web.Response(status=202 if exchange.status == 200 else exchange.status)
        body = exchange.messages[-1]
        response = web.Response(status=exchange.status, body=body, content_type=http.JSON)
        if len(body) > _LARGE_BYTES:  # It counts as unread until it is written.
            await response.prepare(request)
            await response.write_eof()
        return response
    finally:
        exchange.close()


async def _stream(request: web.BaseRequest, exchange: Exchange) -> web.StreamResponse:
    headers = {"Content-Type": http.EVENT_STREAM, "Cache-Control": "no-cache"}
    response = web.StreamResponse(headers=headers | {"X-Accel-Buffering": "no"})
    await response.prepare(request)
    while exchange.messages or not exchange.done:
        ready, exchange.messages, exchange.size_bytes = exchange.messages, deque(), 0
        await response.write(b"".join(map(http.event, ready)) or b":\n\n")
        if not (exchange.messages or exchange.done):
            await exchange.news(_HEARTBEAT_S)
    await response.write_eof()
    return response
