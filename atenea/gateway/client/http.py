"""A session with a server over streamable HTTP. No reason quotes the URL: it may hold a secret."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Coroutine
from typing import Any
from urllib.parse import urljoin, urlsplit

import aiohttp
from msgspec import Raw

from atenea.gateway.client.session import Owner, Session, Unsent
from atenea_wire.failure import Failure, unavailable
from atenea_wire.mcp import eras, http, rpc
from atenea_wire.mcp.lines import MESSAGE_MAX_BYTES, TOO_LARGE
from atenea_wire.mcp.rpc import RpcError

_CONNECT_S = 10.0
_GOODBYE_S = 1.0
_POSTS_MAX = 1024  # Notifications and answers on their way
_REDIRECTS = (301, 302, 303, 307, 308)
_MOVES_MAX = 5
_PROXY_LOGIN = "the user and password in the proxy's URL"
_OWN_HEADERS = ("content-type", "accept", http.VERSION.lower())
_UNREACHED = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
)
_TROUBLE = (aiohttp.ClientError, OSError, ValueError)


class HttpSession(Session):
    def __init__(self, owner: Owner, url: str, headers: dict[str, str], proxy: str | None) -> None:
        super().__init__(owner)
        # Not the session's own headers, which aiohttp would also show to a proxy, unencrypted.
        self._written = {k: v for k, v in headers.items() if k.lower() not in _OWN_HEADERS}
        self._url = url
        self._way = " through the proxy" if proxy else ""
        self._moves = 0
        self._session_id: str | None = None
        self._requests: dict[int, asyncio.Task[None]] = {}
        self._posts: set[asyncio.Task[None]] = set()
        self._greeting: asyncio.Task[None] | None = None
        self._client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),  # Servers allow 5 s.
            proxy=proxy,
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_S),
        )

    def post(self, line: bytes, method: str | None = None) -> None:
        if len(self._posts) < _POSTS_MAX and not self._client.closed:
            task = self._aside(self._deliver(line, self._headers(method)))
            if method == "notifications/initialized":
                self._greeting = task

    async def watch(self) -> None:
        if self.modern:
            return await super().watch()
        if self._greeting:
            await asyncio.wait([self._greeting])
        was_open = False
        while not self._ended:
            events = http.EventReader()
            with contextlib.suppress(*_TROUBLE, Failure, OverflowError):
                async with self._get(None) as response:
                    if response.content_type != http.EVENT_STREAM:
                        if was_open:
                            await self._check_remembered(response, await self._body(response))
                        return None
                    if was_open:
                        self.owner.tools_changed()  # Nobody was listening meanwhile.
                    was_open = True
                    await self._read_events(response, events, None)
            await asyncio.sleep(max(events.retry_s, 1.0))
        return None

    async def close(self) -> None:
        self.abort(unavailable("it was stopped"))
        for task in self._requests.values():
            task.cancel()
        try:
            with contextlib.suppress(*_TROUBLE):
                async with asyncio.timeout(_GOODBYE_S):
                    await asyncio.gather(*self._posts, return_exceptions=True)
                    await self._say_goodbye()
        finally:
            await self._client.close()

    async def _say_goodbye(self) -> None:
        if self._session_id and not self._client.closed:
            headers, self._session_id = self._headers(None), None
            async with self._client.delete(self._url, headers=headers, allow_redirects=False):
                pass

    def _send(self, id: int, line: bytes, method: str, params: Any, mirrors: http.Mirrors) -> None:
        headers = self._headers(method)
        if self.modern and method == "tools/call":
            texts = {http.NAME: params["name"]}
            if mirrors:
                texts |= http.mirrored(mirrors, Raw(rpc.encode(params.get("arguments"))))
            headers |= {name: http.to_header(text) for name, text in texts.items()}
        self._requests[id] = task = asyncio.create_task(self._exchange(id, line, headers))
        task.add_done_callback(lambda _: self._requests.pop(id))

    def _withdraw(self, id: int, reason: str) -> None:
        if not self.modern:
            super()._withdraw(id, reason)
        if task := self._requests.get(id):
            task.cancel()

    def _headers(self, method: str | None) -> dict[str, str]:
        headers = {"Content-Type": http.JSON, "Accept": f"{http.JSON}, {http.EVENT_STREAM}"}
        headers |= self._written
        if self.modern or method == "server/discover":
            headers[http.VERSION] = eras.MODERN
            return headers | ({http.METHOD: method} if method else {})
        if self.version:
            headers[http.VERSION] = self.version
        return headers | ({http.SESSION: self._session_id} if self._session_id else {})

    def _aside(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._posts.add(task := asyncio.create_task(work))
        task.add_done_callback(self._posts.discard)
        return task

    def _post(self, line: bytes, headers: dict[str, str]) -> Any:
        # A redirect would take the headers, and what secrets they hold, to another address.
        return self._client.post(self._url, data=line, headers=headers, allow_redirects=False)

    def _get(self, after: str | None) -> Any:
        headers = self._headers(None) | ({"Last-Event-ID": after} if after else {})
        return self._client.get(self._url, headers=headers, allow_redirects=False)

    async def _deliver(self, line: bytes, headers: dict[str, str]) -> None:
        with contextlib.suppress(*_TROUBLE):
            async with asyncio.timeout(_CONNECT_S), self._post(line, headers):
                pass

    async def _exchange(self, id: int, line: bytes, headers: dict[str, str]) -> None:
        failure = unavailable("it ended its response without an answer")
        try:
            if self._greeting and not self._greeting.done():
                await asyncio.wait([self._greeting])  # Connections keep no order between them.
            await self._converse(id, line, headers)
        except Failure as refusal:
            failure = refusal
        except OverflowError:
            failure = unavailable(f"its answer is {TOO_LARGE}")
        except _UNREACHED as error:
            failure = Unsent(f"cannot connect{self._way}: {_cause(error)}")
            self.owner.broke(self, failure.message)
        except _TROUBLE as error:
            failure = unavailable(f"the connection broke: {_cause(error)}")
        finally:
            self.fail(id, failure)

    async def _converse(self, id: int, line: bytes, headers: dict[str, str]) -> None:
        events = http.EventReader()
        async with self._post(line, headers) as response:
            if response.status in _REDIRECTS:
                self._move(response)
                await self._converse(id, line, headers)
                return
            if not self.version and http.METHOD not in headers:
                self._session_id = response.headers.get(http.SESSION)
            if response.status != 200 or response.content_type != http.EVENT_STREAM:
                await self._read_whole(response, id)
                return
            await self._read_events(response, events, id)
        # A legacy server may close the stream early, and expect to be asked for the rest.
        while id in self.pending and (after := events.last_id) and not self.modern:
            await asyncio.sleep(events.retry_s)
            events.last_id = None
            with contextlib.suppress(*_TROUBLE):  # The request did arrive, so it is not `Unsent`.
                async with self._get(after) as response:
                    await self._read_events(response, events, id)

    def _move(self, response: aiohttp.ClientResponse) -> None:
        """Many servers send /mcp on to /mcp/. Raises `Failure` for all but such a move."""
        here = urlsplit(self._url)
        there = urlsplit(urljoin(self._url, response.headers.get("Location", "")))
        self._moves += 1
        near = all(getattr(here, k) == getattr(there, k) for k in ("scheme", "hostname", "port"))
        if self.version or response.status < 307 or not near or self._moves > _MOVES_MAX:
            raise unavailable(
                f"it redirects (HTTP status {response.status}); write its final address in `url`"
            )
        self._url = there._replace(netloc=here.netloc).geturl()

    async def _read_whole(self, response: aiohttp.ClientResponse, id: int) -> None:
        body = await self._body(response)
        # Without a tunnel, a status may be the proxy's or the server's.
        unsure = bool(self._way) and response.url.scheme == "http"
        status = f"HTTP status {response.status}{self._way if unsure else ''}"
        if response.status in (401, 403):
            advice = f"its `headers`, and {_PROXY_LOGIN}" if unsure else "its `headers`"
            raise unavailable(f"{status}; check {advice}")
        if response.status == 407:
            raise unavailable(f"{status}; check {_PROXY_LOGIN}")
        await self._check_remembered(response, body)
        try:
            message = rpc.decode(body)
        except RpcError as flaw:
            if response.status == 200:
                raise unavailable(f"its answer is {flaw}") from None
            message = rpc.Message()
        if not (message.result or message.error):
            raise unavailable(f"{status}, with no answer")
        message.id = id  # An error about the request as a whole has none.
        self._receive(message)

    async def _check_remembered(self, response: aiohttp.ClientResponse, body: bytes) -> None:
        # The protocol says 404. Servers built on its examples say 400.
        lost = response.status == 404 or (response.status == 400 and b"session" in body.lower())
        if lost and self._session_id:
            self.owner.broke(self, reason := "it has forgotten the session", forgotten=True)
            raise Unsent(reason)

    async def _body(self, response: aiohttp.ClientResponse) -> bytes:
        body = bytearray()
        async for chunk in response.content.iter_any():
            body += chunk
            if len(body) > MESSAGE_MAX_BYTES:
                raise OverflowError
        return bytes(body)

    async def _read_events(
        self, response: aiohttp.ClientResponse, events: http.EventReader, id: int | None
    ) -> None:
        async for chunk in response.content.iter_any():
            for count, data in enumerate(events.feed(chunk), 1):
                with contextlib.suppress(RpcError):
                    message = rpc.decode(data)
                    if message.error and not isinstance(message.id, int | str):
                        message.id = id  # The stream says which request it is about.
                    self._receive(message)
                if count % 64 == 0:
                    await asyncio.sleep(0.005)  # A flood must leave time for the others.
            if id is not None and id not in self.pending:
                return


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientHttpProxyError):
        advice = f"; check {_PROXY_LOGIN}" if error.status in (401, 407) else ""
        return f"HTTP status {error.status}{advice}"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its host name is not known"
    if isinstance(error, aiohttp.ClientSSLError):
        return "its TLS certificate or handshake was refused"
    if isinstance(error, OSError) and error.errno and error.errno > 1:
        return os.strerror(error.errno).lower()
    return "no answer in time" if isinstance(error, TimeoutError) else type(error).__name__
