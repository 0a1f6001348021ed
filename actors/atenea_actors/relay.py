"""A process's `listen` port: each connection is a lease, and is relayed once it is ready."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from atenea_actors import ports
from atenea_supervision import probes, shortage
from atenea_supervision.process import Lease, ProcessActor
from atenea_supervision.spawner import Unfit

_CHUNK_BYTES = 1 << 18
_LINGER_S = 1.0  # For a client's last bytes, once the server has closed its side.
_RECONNECT_S = 5.0


class Relay:
    def __init__(
        self, owner: ProcessActor[Any], port: int, target: Callable[[], int | None]
    ) -> None:
        """The port is bound when this returns. Raises OSError if it cannot be."""
        self.port = port
        self._owner = owner
        self._target = target
        self._socket = ports.listen(port)
        self._server: asyncio.Server | None = None
        self._opening = owner.task(self._open())

    def close(self) -> None:
        """Stop accepting. Connections that are open carry on."""
        self._opening.cancel()
        if self._server:
            self._server.close()
        else:
            self._socket.close()

    async def _open(self) -> None:
        self._server = await asyncio.start_server(self._accept, sock=self._socket, backlog=4096)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._owner.task(self._serve(reader, writer)).add_done_callback(lambda _: writer.close())

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with Lease(self._owner.node) as lease, contextlib.suppress(Unfit, OSError):
            shortage.keep_reserve(writer.get_extra_info("socket").fileno())
            far_reader, far_writer = await self._connect(lease)
            upward = asyncio.ensure_future(_copy(reader, far_writer))
            try:
                await _copy(far_reader, writer)
                await asyncio.wait([upward], timeout=_LINGER_S)
            finally:
                upward.cancel()
                far_writer.close()

    async def _connect(self, lease: Lease) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """A refusal may mean that it has just died, or has not bound its port yet."""
        await lease.ready()
        give_up_s = self._owner.loop.time() + _RECONNECT_S
        while True:
            try:
                return await probes.connect(self._target() or 0)
            except ConnectionRefusedError:
                if self._owner.loop.time() > give_up_s:
                    raise
            await asyncio.sleep(0.02)
            await lease.ready()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while data := await reader.read(_CHUNK_BYTES):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
    except (OSError, RuntimeError):  # uvloop raises the second for a transport that has closed.
        writer.close()
