"""HTTP for the dashboard: the page, signing in, the API, the event stream and /metrics."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
import socket
import ssl
import struct
from collections.abc import AsyncIterator
from functools import partial
from importlib import resources

import msgspec
from aiohttp import web

from atenea.dashboard import access, answers, prometheus
from atenea.dashboard.access import Door
from atenea.settings.dashboard import Dashboard
from atenea.store import incidents
from atenea_actors.context import Context
from atenea_actors.dashboard.api import Api
from atenea_supervision.node import Node
from atenea_wire.failure import Kind

_API = "/api/v1/"
_JSON = "application/json"
_PAGES = "tree infrastructure workflows sessions providers runs incidents catalog live"
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_STATUSES = {Kind.INVALID_INPUT: 400, Kind.NOT_FOUND: 404, Kind.UNSPECIFIED: 500}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Server": "atenea",
}
_UNREAD_MAX_S = 10.0  # A client that takes nothing for this long is dropped.
_IDLE_MAX_S = 75.0
_CHUNK_BYTES = 64 << 10
_LOGIN_MAX_BYTES = 4096
_STREAMS_MAX = 128
_CONNECTIONS_MAX = 256  # To a listener. They need no token, and use up the core's descriptors.
_GOODBYE_S = 0.1


class _Refusal(Exception):
    def __init__(self, status: int, text: str, **headers: str) -> None:
        self.status, self.text, self.headers = status, text, headers


class _Login(msgspec.Struct):
    token: str


class Server:
    def __init__(self, context: Context, node: Node, table: Dashboard) -> None:
        self._table = table
        page = resources.files("atenea.dashboard") / "page"
        self._files = {file.name: file.read_bytes() for file in page.iterdir()}
        self.api = Api(context, node)
        self._listening: list[tuple[asyncio.Server, web.Server]] = []
        self._tickets = access.Tickets()
        self._streams = 0

    async def serve(self, door: Door, sock: socket.socket, tls: ssl.SSLContext | None) -> None:
        logger = logging.Logger("dashboard")  # What a stranger sends to the port is not our news.
        logger.disabled = True
        handler = partial(self._handle, door)
        server = web.Server(
            handler,
            handler_cancellation=True,
            access_log=None,
            logger=logger,
            keepalive_timeout=_IDLE_MAX_S,
        )

        def accept() -> asyncio.Protocol:
            for oldest in server.connections[: 1 - _CONNECTIONS_MAX]:
                oldest.force_close()
            return server()

        self.api.tokens.add(door.token)
        listening = await asyncio.get_running_loop().create_server(accept, sock=sock, ssl=tls)
        self._listening.append((listening, server))

    async def close(self) -> None:
        for listening, _ in self._listening:
            listening.close()
        await self.api.close()
        for _, server in self._listening:
            server.pre_shutdown()
            await server.shutdown(_GOODBYE_S)

    async def _handle(self, door: Door, request: web.BaseRequest) -> web.StreamResponse:
        try:
            return await self._route(door, request)
        except _Refusal as refusal:
            return self._error(refusal.status, refusal.text, refusal.headers)
        except (ConnectionError, web.RequestPayloadError):
            return self._error(400, "the request was cut short")
        except Exception as error:
            failure = incidents.as_failure("dashboard.http", "a request", error)
            return self._error(_STATUSES.get(failure.kind, 503), failure.message)

    def _error(self, status: int, text: str, headers: dict[str, str] | None = None) -> web.Response:
        # Only a signed-in client gets as far as an error that could quote a secret.
        hidden = () if status in (401, 403, 405) else self.api.secrets()
        body = answers.encode({"error": text.encode(errors="replace").decode()}, hidden)
        return _response(body, _JSON, status, headers)

    async def _route(self, door: Door, request: web.BaseRequest) -> web.StreamResponse:
        path = request.path
        if objection := door.objection(request.headers):
            raise _Refusal(403, objection)
        if (request.method, path) == ("POST", f"{_API}auth/login"):
            return await self._log_in(door, request)
        if request.method not in ("GET", "HEAD"):
            raise _Refusal(405, "the dashboard is read-only", Allow="GET, HEAD")
        if path == "/healthz":
            return _response(b'{"status":"ok"}', _JSON)
        if not (path.startswith("/api/") or path == "/metrics"):
            return self._file(door, request)
        lasts_s = _admit(door, request)
        if path == "/metrics":
            text = await self.api.exposition()
            return await _send(request, text.encode(), {"Content-Type": prometheus.CONTENT_TYPE})
        if path == f"{_API}events" and request.method == "GET":
            return await self._stream(request, lasts_s)
        query = answers.parse(path.removeprefix(_API), request.query, self._table.page_limit)
        body = await self.api.answer(query)
        marks = {"ETag": body.tag, "Atenea-Light": body.light}
        if request.headers.get("If-None-Match") == body.tag:
            return web.Response(status=304, headers=_HEADERS | marks)
        return await _send(request, body.data, {"Content-Type": _JSON} | marks)

    def _file(self, door: Door, request: web.BaseRequest) -> web.Response:
        """The page holds no data, so it is open to all. Its link's token is traded at once."""
        first, _, rest = request.path.removeprefix("/").partition("/")
        if first == "static" and (name := rest.rstrip("/")) in self._files:
            return _response(self._files[name], _TYPES[name.rpartition(".")[2]])
        if request.path != "/" and first not in _PAGES.split():
            raise _Refusal(404, "there is no such page")
        token, ticket = request.query.get("token"), request.query.get("ticket")
        if token is None and ticket is None:
            return _response(self._files["index.html"], _TYPES["html"])
        place = request.rel_url.without_query_params("token", "ticket")
        response = web.Response(status=303, headers=_HEADERS | {"Location": str(place)})
        if self._tickets.spend(door, ticket or "") or door.takes(token or ""):
            return self._signed_in(door, request, response)
        return response

    async def _log_in(self, door: Door, request: web.BaseRequest) -> web.Response:
        origin = request.headers.get("Origin")
        if origin and origin.partition("://")[2] != request.host:
            raise _Refusal(403, "another site cannot sign in here")
        if not 0 < (request.content_length or 0) <= _LOGIN_MAX_BYTES:
            raise _Refusal(400, f'send {{"token": "..."}}, in at most {_LOGIN_MAX_BYTES} bytes')
        try:
            async with asyncio.timeout(_UNREAD_MAX_S):
                body = await request.read()
            token = msgspec.json.decode(body, type=_Login).token
        except (ValueError, RecursionError, TimeoutError):
            raise _Refusal(400, 'send {"token": "..."} as JSON') from None
        if not door.takes(token):
            raise _Refusal(401, "that is not the token")
        return self._signed_in(door, request, _response(b'{"data":{"ok":true}}', _JSON))

    def _signed_in(self, door: Door, request: web.BaseRequest, reply: web.Response) -> web.Response:
        reply.set_cookie(
            access.COOKIE,
            access.issue(door.token, "session", self._table.session_ttl),
            max_age=math.ceil(self._table.session_ttl),
            httponly=True,
            secure=door.is_encrypted(request.headers),
            samesite="Strict",
        )
        return reply

    async def _stream(self, request: web.BaseRequest, lasts_s: float) -> web.StreamResponse:
        if self._streams >= _STREAMS_MAX:
            raise _Refusal(503, f"{_STREAMS_MAX} event streams are open already")
        cursor = request.headers.get("Last-Event-ID") or request.query.get("after", "")
        response = web.StreamResponse(headers=_HEADERS | {"Content-Type": "text/event-stream"})
        if request.transport:  # Or the kernel would hold megabytes for one that reads nothing.
            sock = request.transport.get_extra_info("socket")
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _CHUNK_BYTES)
        self._streams += 1
        try:
            async with (
                _dropping(request),
                contextlib.aclosing(self.api.feed.follow(cursor, lasts_s)) as frames,
            ):
                await response.prepare(request)
                async for data in frames:
                    await _write(response, data)
        finally:
            self._streams -= 1
        return response


def _admit(door: Door, request: web.BaseRequest) -> float:
    """For how many seconds more. The token itself does not expire."""
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer" and door.takes(token):
        return math.inf
    if left_s := door.seconds_left("session", request.cookies.get(access.COOKIE, "")):
        return left_s
    text = "this needs the token; `atenea dashboard` prints a link that signs in"
    raise _Refusal(401, text, **{"WWW-Authenticate": "Bearer"})


def _response(
    body: bytes, kind: str, status: int = 200, headers: dict[str, str] | None = None
) -> web.Response:
    headers = _HEADERS | (headers or {})
    return web.Response(
        body=body, status=status, content_type=kind, charset="utf-8", headers=headers
    )


async def _send(
    request: web.BaseRequest, body: bytes, headers: dict[str, str]
) -> web.StreamResponse:
    if len(body) <= _CHUNK_BYTES or request.method == "HEAD":
        return web.Response(body=body, headers=_HEADERS | headers)
    response = web.StreamResponse(headers=_HEADERS | headers)
    response.content_length = len(body)
    async with _dropping(request):
        await response.prepare(request)
        await _write(response, body)
    return response


async def _write(response: web.StreamResponse, data: bytes) -> None:
    for start in range(0, len(data), _CHUNK_BYTES):
        async with asyncio.timeout(_UNREAD_MAX_S):
            await response.write(data[start : start + _CHUNK_BYTES])


@contextlib.asynccontextmanager
async def _dropping(request: web.BaseRequest) -> AsyncIterator[None]:
    """Hang up if time runs out, with no wait for what is unsent."""
    try:
        yield
    except (TimeoutError, ConnectionError):
        if request.transport and not request.transport.is_closing():
            sock = request.transport.get_extra_info("socket")
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            request.transport.abort()
