"""The child that reads the stores. It starts at the first question, and ends when they stop."""

from __future__ import annotations

import asyncio
import signal
import socket

import msgspec

from atenea.dashboard.errands import ARGV, LENGTH, Errand, Result
from atenea.store import incidents
from atenea_actors.context import Context
from atenea_supervision.child import Stopping
from atenea_supervision.node import Node
from atenea_supervision.spawner import Command, Unfit
from atenea_wire.failure import Failure, unavailable

_IDLE_S = 60.0
_PATIENCE_S = 30.0
_GOODBYE_S = 0.5
_STDERR_KEPT_BYTES = 2000
_Asked = tuple[bytes, asyncio.Future[Result]]


class Reader:
    def __init__(self, context: Context, shown_on: Node) -> None:
        self._context = context
        self._node = shown_on
        self._queue: asyncio.Queue[_Asked] = asyncio.Queue()
        self._stderr = bytearray()
        self._asked: _Asked

    async def ask(self, errand: Errand) -> Result:
        done: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._queue.put_nowait((msgspec.msgpack.encode(errand), done))
        return await done

    async def run(self) -> None:
        """Until it is cancelled."""
        while True:
            self._asked = await self._queue.get()
            try:
                await self._employ_child()
            except (Unfit, OSError, EOFError) as error:
                said = self._stderr.decode(errors="replace").strip()
                if said:
                    incidents.record("dashboard.reader", said)
                why = "ended" if isinstance(error, EOFError) else f"failed: {error}"
                why += f": {said}" if said else ""
                if isinstance(error, TimeoutError):
                    why = f"gave no answer within {_PATIENCE_S:g} s"
                self._settle(unavailable(f"the dashboard's reader {why}"))

    async def _employ_child(self) -> None:
        self._stderr.clear()
        ours, theirs = socket.socketpair()
        with theirs:
            source, sink = await asyncio.open_unix_connection(sock=ours)
            try:
                self._node.child = child = self._context.spawner.spawn(
                    Command(ARGV, "/", self._context.environment),
                    self._keep_stderr,
                    Stopping(signal.SIGKILL, 0),
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                )
            except BaseException:
                sink.close()
                raise
        try:
            await self._converse(source, sink)
        finally:
            self._node.child = None
            sink.close()  # At which it exits by itself, unless it is busy.
            try:
                await child.wait(_GOODBYE_S)
            finally:
                await child.end_regardless()

    async def _converse(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        while True:
            message, _ = self._asked
            sink.write(LENGTH.pack(len(message)) + message)
            async with asyncio.timeout(_PATIENCE_S):
                (size,) = LENGTH.unpack(await source.readexactly(LENGTH.size))
                self._settle(msgspec.msgpack.decode(await source.readexactly(size), type=Result))
            try:
                async with asyncio.timeout(_IDLE_S):
                    self._asked = await self._queue.get()
            except TimeoutError:
                return
            if source.at_eof():  # It was killed while idle, which is no fault of this errand's.
                self._queue.put_nowait(self._asked)
                return

    def _settle(self, outcome: Result | Failure) -> None:
        if (done := self._asked[1]).done():
            return
        if isinstance(outcome, Failure):
            done.set_exception(outcome)
        else:
            done.set_result(outcome)

    def _keep_stderr(self, data: bytes) -> None:
        self._stderr.extend(data)
        del self._stderr[:-_STDERR_KEPT_BYTES]
