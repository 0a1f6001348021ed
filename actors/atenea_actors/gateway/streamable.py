"""Streamable HTTP at /mcp. A legacy session is a chat; modern requests all share one."""

from __future__ import annotations

import asyncio
import hmac
import logging
import os
import re
import socket
import time
from collections import deque

from aiohttp import web

from atenea.gateway.terms import Door
from atenea.store import incidents
from atenea_actors.context import Context
from atenea_actors.gateway.chat import Chat, open_chat
from atenea_actors.gateway.chats import Chats
from atenea_actors.gateway.counter import counter_of
from atenea_actors.gateway.exchange import Backlog, Exchange, respond
from atenea_actors.gateway.replies import SHUTTING_DOWN, UNREAD_MAX_BYTES
from atenea_wire.failure import Kind
from atenea_wire.mcp import eras, http, rpc, serving
from atenea_wire.mcp.lines import MESSAGE_MAX_BYTES, TOO_LARGE, Unread
from atenea_wire.mcp.rpc import Message, RpcError

_LOOPBACK = r"(?:localhost|127(?:\.[0-9]{1,3}){3}|\[::1\])(?::[0-9]+)?"
_HOST = re.compile(_LOOPBACK, re.IGNORECASE)
_ORIGIN = re.compile(rf"https?://{_LOOPBACK}", re.IGNORECASE)
_SESSIONS_MAX = 1024
_SESSION_IDLE_S = 3600.0
_STREAM_GONE_S = 30.0  # A client that lets its stream stay closed for this long has left.
_GOODBYE_S = 0.25
_SEEN_BYTES = 1024
_HELD_MAX = 64  # Messages for a session that has no stream open


class _Refusal(Exception):
    def __init__(self, status: int, text: str, code: int = rpc.INVALID_REQUEST) -> None:
        self.status = status
        self.error = rpc.Error(code, text)
        self.id: rpc.Id | None = None
        self.seen = b""  # What was read of a body that is too large


class _Session:
    chat: Chat

    def __init__(self, door: Door) -> None:
        self.unread = Backlog(UNREAD_MAX_BYTES * (8 if door.stateless else 1))
        self.stream: Exchange | None = None
        self.requests = 0
        self.timer: asyncio.TimerHandle | None = None
        self.expires_s = time.monotonic() + _SESSION_IDLE_S
        self._held: deque[bytes] = deque(maxlen=_HELD_MAX)

    def tell(self, message: bytes) -> None:
        if self.stream:
            self.stream.tell(message)
        elif message not in self._held:
            self._held.append(message)

    def keep(self, memento: bytes) -> None:
        """The next core answers 404, at which the client shakes hands again."""

    def open_stream(self) -> Exchange:
        if self.stream:
            self.stream.answer(b"")
        self.stream = stream = Exchange(self.unread, modern=False)
        stream.streams = True
        while self._held:
            stream.tell(self._held.popleft())
        return stream

    def end(self) -> None:
        self.chat.finish()
        if self.timer:
            self.timer.cancel()
        if self.stream:
            self.stream.answer(b"")


class Streamable:
    def __init__(self, context: Context, token: str) -> None:
        self.strangers = 0  # Refused requests that bore no token, and so get no receipt
        self._context = context
        self._token = token.encode()
        self._sessions: dict[str, _Session] = {}
        self._stateless: dict[Door, _Session] = {}
        logger = logging.Logger("mcp-http")  # What a stranger sends to the port is not our news.
        logger.disabled = True
        self._server = web.Server(
            self._handle, handler_cancellation=True, access_log=None, logger=logger
        )
        self._listening: asyncio.Server | None = None

    async def serve(self, listening: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        self._listening = await loop.create_server(
            self._server, sock=listening, backlog=socket.SOMAXCONN
        )
        await loop.create_future()

    async def close(self) -> None:
        if self._listening:
            self._listening.close()
        for session in (*self._sessions.values(), *self._stateless.values()):
            session.end()
        self._server.pre_shutdown()
        await self._server.shutdown(_GOODBYE_S)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            self._admit(request)
            if request.path.rstrip("/") != "/mcp":
                raise _Refusal(404, "MCP is served at /mcp")
            if request.method == "POST":
                return await self._post(request)
            if request.method not in ("GET", "DELETE") or http.SESSION not in request.headers:
                return web.Response(status=405, headers={"Allow": "POST"})
            id, session = self._session(request)
            if request.method == "GET":
                return await self._listen(request, id, session)
            self._end(id)
            return web.Response()
        except _Refusal as refusal:
            challenge = {"WWW-Authenticate": "Bearer"} if refusal.status == 401 else None
            body = rpc.error(refusal.id, refusal.error)
            return web.Response(
                status=refusal.status, body=body, content_type=http.JSON, headers=challenge
            )
        except (ConnectionError, web.RequestPayloadError):
            return web.Response(status=400)
        except Exception as error:
            failure = incidents.as_failure("gateway.http", "a request", error)
            body = rpc.error(None, rpc.Error(rpc.INTERNAL_ERROR, failure.message))
            status = 500 if failure.kind is Kind.UNSPECIFIED else 503
            return web.Response(status=status, body=body, content_type=http.JSON)

    def _admit(self, request: web.BaseRequest) -> None:
        headers = request.headers
        origin = headers.get("Origin")
        if not _HOST.fullmatch(headers.get("Host", "")) or (
            origin and not _ORIGIN.fullmatch(origin)
        ):
            self.strangers += 1
            raise _Refusal(403, "only a loopback Host and Origin are served")
        scheme, _, token = headers.get("Authorization", "").partition(" ")
        offered = token.strip().encode(errors="replace")
        if scheme.lower() != "bearer" or not hmac.compare_digest(offered, self._token):
            self.strangers += 1
            raise _Refusal(401, "send `Authorization: Bearer` and the token in the file mcp.token")

    async def _post(self, request: web.BaseRequest) -> web.StreamResponse:
        body = b""
        try:
            return await self._take(request, body := await _body(request))
        except _Refusal as refusal:
            self._record(request, body or refusal.seen, refusal)
            raise

    def _record(self, request: web.BaseRequest, body: bytes, refusal: _Refusal) -> None:
        """A call that no chat took."""
        try:
            tool = serving.tool_called(message := rpc.decode(body))
            refusal.id = message.id if isinstance(message.id, int | str) else None
        except RpcError as flaw:
            tool, refusal.id = Unread(body, body).tool, flaw.id
        if tool is not None:
            chats = self._context.find("chats")
            assert isinstance(chats, Chats)
            session = self._sessions.get(request.headers.get(http.SESSION, ""))
            name, greeter = (
                (session.chat.node.name, session.chat.greeter) if session else ("http", None)
            )
            counter_of(chats).turn_away(name, greeter, tool, refusal.error)

    async def _take(self, request: web.BaseRequest, body: bytes) -> web.StreamResponse:
        version = request.headers.get(http.VERSION)
        if http.SESSION in request.headers and version != eras.MODERN:
            if version is not None and version not in eras.LEGACY:
                raise _Refusal(400, f"that {http.VERSION} is not supported")
            _, session = self._session(request)
            session.chat.receive(body, exchange := Exchange(session.unread, modern=False))
            session.requests += 1
            try:
                return await respond(request, exchange)
            finally:
                session.requests -= 1
                session.expires_s = time.monotonic() + _SESSION_IDLE_S
        try:
            message = rpc.decode(body)
            if message.method == "initialize" and version != eras.MODERN:
                return await self._initialize(request, message)
            params = rpc.read(message.params, serving.Params)
            _check_headers(request, message, params)
            session = await self._stateless_session(_door(request, stateless=True))
            _check_mirrors(request, session.chat, message, params)
        except RpcError as flaw:
            refusal = _Refusal(400, "")
            refusal.error = flaw.error
            raise refusal from None
        session.chat.take(message, exchange := Exchange(session.unread, modern=True))
        return await respond(request, exchange)

    async def _initialize(self, request: web.BaseRequest, message: Message) -> web.StreamResponse:
        if len(self._sessions) >= _SESSIONS_MAX:
            idle = [id for id, other in self._sessions.items() if not other.requests]
            if not idle:
                raise _Refusal(503, f"{_SESSIONS_MAX:,} sessions are busy", rpc.INTERNAL_ERROR)
            self._end(min(idle, key=lambda id: self._sessions[id].expires_s))
        session = await self._open(_door(request, stateless=False))
        session.chat.take(message, exchange := Exchange(session.unread, modern=False))
        if session.chat.greeter is None:
            session.end()
            return await respond(request, exchange)
        self._sessions[id := os.urandom(16).hex()] = session
        self._expire(id)
        return web.Response(
            body=exchange.messages[0], content_type=http.JSON, headers={http.SESSION: id}
        )

    async def _listen(
        self, request: web.BaseRequest, id: str, session: _Session
    ) -> web.StreamResponse:
        stream = session.open_stream()
        session.requests += 1
        try:
            return await respond(request, stream)
        finally:
            session.requests -= 1
            if session.stream is stream:  # This is the only sign that a killed client leaves.
                session.stream, session.expires_s = None, time.monotonic() + _STREAM_GONE_S
                self._expire(id)

    async def _open(self, door: Door) -> _Session:
        session = _Session(door)
        if (chat := await open_chat(self._context, door, session)) is None:
            raise _Refusal(503, SHUTTING_DOWN, rpc.INTERNAL_ERROR)
        session.chat = chat
        return session

    async def _stateless_session(self, door: Door) -> _Session:
        if door not in self._stateless or self._stateless[door].chat.node.chat is None:
            if door.profile and door.profile not in self._context.settings.profiles:
                raise RpcError(rpc.INVALID_PARAMS, "the profile in the URL is not declared")
            self._stateless[door] = await self._open(door)
        return self._stateless[door]

    def _session(self, request: web.BaseRequest) -> tuple[str, _Session]:
        session = self._sessions.get(id := request.headers[http.SESSION])
        if session is None or session.chat.node.chat is None:
            raise _Refusal(404, "that session has ended; send `initialize` again")
        return id, session

    def _expire(self, id: str) -> None:
        """End the session if its time is up, or else look again then."""
        if session := self._sessions.get(id):
            left_s = _SESSION_IDLE_S if session.requests else session.expires_s - time.monotonic()
            if session.timer:
                session.timer.cancel()
            if left_s <= 0:
                self._end(id)
            else:
                session.timer = asyncio.get_running_loop().call_later(left_s, self._expire, id)

    def _end(self, id: str) -> None:
        self._sessions.pop(id).end()


def _door(request: web.BaseRequest, *, stateless: bool) -> Door:
    query = request.query
    if query.keys() - {"profile", "names"} or query.get("names", "plain") != "plain":
        raise RpcError(rpc.INVALID_PARAMS, "the URL takes only ?profile=NAME and ?names=plain")
    plain = query.get("names") == "plain"
    return Door(profile=query.get("profile"), plain_names=plain, stateless=stateless)


async def _body(request: web.BaseRequest) -> bytes:
    content = request.content
    if "Expect" in request.headers:
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0
    pieces = [content.read_nowait()]
    size_bytes = len(pieces[0])
    while size_bytes <= MESSAGE_MAX_BYTES:
        if content.at_eof():
            return b"".join(pieces)
        if size_bytes and (request.content_length or 0) > MESSAGE_MAX_BYTES:
            break  # Its beginning says which request it is.
        pieces.append(await content.readany())
        size_bytes += len(pieces[-1])
    refusal = _Refusal(413, f"the message is {TOO_LARGE}")
    refusal.seen = b"".join(pieces[:2])[:_SEEN_BYTES]
    raise refusal


def _check_headers(request: web.BaseRequest, message: Message, params: serving.Params) -> None:
    """Whatever stands between a client and the gateway may have acted on the headers alone."""
    headers = request.headers
    version = rpc.peek((params.meta or {}).get(eras.PROTOCOL_VERSION), str)
    if version is None and headers.get(http.VERSION) in (None, *eras.LEGACY):
        raise RpcError(rpc.INVALID_REQUEST, f"send `initialize` first, and then its {http.SESSION}")
    wanted = {http.VERSION: version, http.METHOD: message.method}
    if message.method == "tools/call":
        wanted[http.NAME] = params.name
    for name, value in wanted.items():
        if value is not None and http.from_header(headers.get(name, "").strip()) != value:
            raise RpcError(
                rpc.HEADER_MISMATCH, f"the header {name} is missing, or is not the body's"
            )


def _check_mirrors(
    request: web.BaseRequest, chat: Chat, message: Message, params: serving.Params
) -> None:
    if message.method != "tools/call" or not params.name:
        return
    tool = chat.raw_tool(params.name)
    if tool is None or not tool.mirrors:
        return
    wanted = http.mirrored(tool.mirrors, params.arguments)
    for name in tool.mirrors:
        given = request.headers.get(name)
        if http.from_header(given) != wanted.get(name) or (given and name not in wanted):
            raise RpcError(
                rpc.HEADER_MISMATCH, f"the header {name} is missing, or is not the body's"
            )
