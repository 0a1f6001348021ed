"""The loopback proxy through which one call's far side reaches the web.

It makes each connection itself, to an address that the gate has just judged.
"""

from __future__ import annotations

import asyncio
import base64
import contextlib
import hmac
import os
import re
import socket
import struct
from asyncio import StreamReader, StreamWriter
from collections.abc import AsyncIterator, Collection

from atenea.providers.web import bodies
from atenea.providers.web.gate import Endpoint, Gate, endpoint_of
from atenea_wire.failure import Failure, Kind, denied, unavailable

_CONNECTIONS_MAX = 256
_CARRIED_MAX_BYTES = bodies.MAX_BYTES + (1 << 20)  # By one connection, with headers and framing
_CONNECT_TIMEOUT_S = 10.0
_CHUNK_BYTES = 1 << 18
_HEAD_MAX_LINES = 5000  # Of a response, with those of the interim ones before it
_END = b"\r\n\r\n"
_HOP_BY_HOP = (b"proxy-", b"connection:", b"keep-alive:")
_AFTER_AUTHORITY = re.compile(rb"http://[^/?#]*/?(.*)", re.IGNORECASE)
_AT_THE_PROXY = re.compile("tunnel|proxy", re.IGNORECASE)


class Proxy:
    def __init__(self, gate: Gate, only: Collection[str] | None) -> None:
        self.url = ""
        self._reached = False
        self.turned_back: dict[Endpoint, Failure] = {}
        self.overflow: Failure | None = None
        self.gate, self._only = gate, only
        self._user = f"atenea:{os.urandom(16).hex()}"
        self._credential = base64.b64encode(self._user.encode())
        self._tasks: set[asyncio.Task[None]] = set()

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, gate: Gate, only: Collection[str] | None = None) -> AsyncIterator[Proxy]:
        """`only` narrows the gate to these hosts. Leaving cuts every connection."""
        proxy = cls(gate, only)
        try:
            server = await asyncio.start_server(proxy._accept, "127.0.0.1", 0)
        except OSError as error:
            raise unavailable(f"the web gate cannot listen: {error.strerror}") from None
        proxy.url = f"http://{proxy._user}@127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield proxy
        finally:
            server.close()
            for task in proxy._tasks:
                task.cancel()

    async def probe(self, endpoint: Endpoint) -> None:
        """Raises the `Failure` that a far side would run into."""
        (await self._connect(endpoint))[1].close()

    async def vouch(self, url: str, status: int) -> None:
        """Raises `Failure` unless a far side that ended there has a page, and got it from here."""
        try:
            landed = endpoint_of(url)
        except Failure:
            raise unavailable(f"scrapling ended at {url[:100]!r}, which is no page") from None
        if status in (403, 502) and (failure := self.turned_back.get(landed)):
            raise failure
        if self.gate.restricts and not self._reached:
            await self.gate.admit(landed.host)
            raise unavailable("scrapling did not use the gate's proxy, so its answer is withheld")

    def cause(self, url: str, said: str | None) -> Failure | None:
        """What the proxy knows of why a far side failed on `url`, given its words if it had any."""
        failures = list(self.turned_back.values())
        if self.overflow or not failures:
            return self.overflow
        if said is not None and not _AT_THE_PROXY.search(said.replace(url, "")):
            return None
        refusals = [each for each in failures if each.kind is Kind.PERMISSION_DENIED]
        return self.turned_back.get(endpoint_of(url)) or (refusals or failures)[-1]

    def _accept(self, reader: StreamReader, writer: StreamWriter) -> None:
        if len(self._tasks) >= _CONNECTIONS_MAX:
            writer.close()
            return
        self._tasks.add(task := asyncio.ensure_future(self._serve(reader, writer)))
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: writer.close())

    async def _serve(self, reader: StreamReader, writer: StreamWriter) -> None:
        with contextlib.suppress(OSError, EOFError, asyncio.LimitOverrunError, RuntimeError):
            first, *headers = (await reader.readuntil(_END))[:-4].split(b"\r\n")
            if not any(map(self._authorizes, headers)):
                writer.write(_reply(407, b'Proxy-Authenticate: Basic realm="atenea"\r\n'))
                return
            try:
                method, target, version = first.split(b" ")
                tunnel, text = method == b"CONNECT", target.decode()
                endpoint = endpoint_of(f"https://{text}" if tunnel else text)
            except (ValueError, Failure):
                writer.write(_reply(400))
                return
            if not tunnel and not (path := _AFTER_AUTHORITY.match(target)):
                writer.write(_reply(400))
                return
            try:
                upstream, to_upstream = await self._connect(endpoint)
            except Failure as failure:
                self.turned_back[endpoint] = failure
                writer.write(_reply(403 if failure.kind is Kind.PERMISSION_DENIED else 502))
                return
            self._reached = True
            if tunnel:
                writer.write(b"HTTP/1.1 200 OK" + _END)
            else:
                assert path
                to_upstream.write(_last_head(b"%s /%s %s" % (method, path[1], version), headers))
            sending = asyncio.ensure_future(self._copy(reader, to_upstream))
            try:
                if not tunnel:
                    await _relay_head(upstream, writer)
                await self._copy(upstream, writer)
            finally:
                sending.cancel()
                to_upstream.close()

    def _authorizes(self, header: bytes) -> bool:
        named = header.lower().startswith(b"proxy-authorization:")
        return named and hmac.compare_digest(header.split()[-1], self._credential)

    async def _connect(self, endpoint: Endpoint) -> tuple[StreamReader, StreamWriter]:
        host, port = endpoint
        if self._only is not None and host not in self._only:
            raise denied(f"{host} is not the host that the crawl started on")
        addresses = await self.gate.admit(host)
        for address in addresses:
            try:
                async with asyncio.timeout(max(2, _CONNECT_TIMEOUT_S / len(addresses))):
                    return await asyncio.open_connection(address, port, limit=_CHUNK_BYTES)
            except OSError as error:
                reason = os.strerror(error.errno) if error.errno else "it did not answer"
        raise unavailable(f"cannot connect to {host} on port {port}: {reason}")

    async def _copy(self, source: StreamReader, sink: StreamWriter) -> None:
        carried = 0
        with contextlib.suppress(OSError, RuntimeError), contextlib.closing(sink):
            while data := await source.read(_CHUNK_BYTES):
                # A crawl sends many pages down one connection, and bounds each itself.
                if (carried := carried + len(data)) > _CARRIED_MAX_BYTES and not self._only:
                    self.overflow = bodies.too_large()
                    # With a reset, since an orderly end could pass for the end of the page.
                    linger = socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                    sink.get_extra_info("socket").setsockopt(*linger)
                    sink.transport.abort()
                    return
                sink.write(data)
                await sink.drain()


async def _relay_head(upstream: StreamReader, writer: StreamWriter) -> None:
    """Tells the client that the connection ends here: its next request may be for another host."""
    lines_left, bytes_left = _HEAD_MAX_LINES, _CHUNK_BYTES
    while True:
        lines: list[bytes] = []
        while line := (await upstream.readuntil(b"\n")).rstrip(b"\r\n"):
            lines.append(line)
            lines_left, bytes_left = lines_left - 1, bytes_left - len(line)
            if min(lines_left, bytes_left) < 0:
                raise EOFError
        if not lines:
            raise EOFError
        if not re.match(rb"\S+ 1", lines[0]):  # An interim response says nothing that is needed.
            writer.write(_last_head(lines[0], lines[1:]))
            return


def _last_head(first: bytes, headers: list[bytes]) -> bytes:
    kept = (header for header in headers if not header.lower().startswith(_HOP_BY_HOP))
    return b"\r\n".join((first, *kept, b"Connection: close")) + _END


def _reply(status: int, headers: bytes = b"") -> bytes:
    # With a body, since a browser takes an empty error page for a failure of its own.
    head = b"HTTP/1.1 %d Not relayed\r\n%sContent-Type: text/plain\r\n" % (status, headers)
    return head + b"Content-Length: 11\r\nConnection: close\r\n\r\nnot relayed"
