"""A session with a child process, over its stdin and stdout."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from collections.abc import Callable
from typing import Any

from atenea.gateway.client.session import Owner, Session, Unsent
from atenea_supervision.child import Child, Stopping
from atenea_supervision.spawner import Command, Spawner, Unfit
from atenea_wire.failure import unavailable
from atenea_wire.mcp import rpc
from atenea_wire.mcp.http import Mirrors
from atenea_wire.mcp.lines import MESSAGE_MAX_BYTES, TOO_LARGE, Splitter, Unread
from atenea_wire.mcp.rpc import RpcError

_CHUNK_BYTES = 1 << 16
_PIPE_BYTES = 1 << 20  # The most that a pipe can hold
_UNREAD_MAX_BYTES = 2 * MESSAGE_MAX_BYTES
_EXIT_PATIENCE_S = 0.5  # A closed pipe mostly means an exit, whose status says more.
_LONG_LINE_PATIENCE_S = 5.0
_FLOOD_LINES = 64  # In one read, beyond the answers that were due
_FLOOD_REST = 20  # A flood gets one part in this many of the loop's time.
_NOISE_MAX_BYTES = 4096


class StdioSession(Session):
    def __init__(
        self,
        owner: Owner,
        spawner: Spawner,
        command: Command,
        stopping: Stopping,
        on_stderr: Callable[[bytes], None],
    ) -> None:
        """Raises `Unfit`. The caller ends `child`, and calls `abort` when it exits."""
        super().__init__(owner)
        self._loop = asyncio.get_running_loop()
        self._lines = Splitter()
        self._unwritten = bytearray()
        self._long_line: asyncio.TimerHandle | None = None
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            try:
                stdin, self._input = os.pipe()
                theirs.callback(os.close, stdin)
                ours.callback(os.close, self._input)
                self._output, stdout = os.pipe()
            except OSError as error:
                raise Unfit(f"cannot run {command.argv[0]}: {error.strerror}") from None
            theirs.callback(os.close, stdout)
            ours.callback(os.close, self._output)
            self.child: Child = spawner.spawn(
                command, on_stderr, stopping, stdin=stdin, stdout=stdout
            )
            ours.pop_all()
        os.set_blocking(self._input, False)
        os.set_blocking(self._output, False)
        self._resume()

    def post(self, line: bytes, method: str | None = None) -> None:
        if len(self._unwritten) < _UNREAD_MAX_BYTES:
            with contextlib.suppress(Unsent):
                self._write(line)

    async def hang_up(self, patience_s: float) -> None:
        """End its input, which is how a server is asked to leave, and give it time to."""
        self._write_some()
        self._close_input()
        await self.child.wait(min(patience_s, _EXIT_PATIENCE_S))

    def take_last_words(self) -> None:
        """After an exit: an answer that is still in the pipe is an answer."""
        with contextlib.suppress(BlockingIOError):
            if self._output >= 0:
                self._take(self._lines.feed(os.read(self._output, _PIPE_BYTES)))

    async def close(self) -> None:
        self.abort(unavailable("it was stopped"))
        self._close_input()
        self._close_output()

    def _send(self, id: int, line: bytes, method: str, params: Any, mirrors: Mirrors) -> None:
        if len(self._unwritten) + len(line) > _UNREAD_MAX_BYTES:
            raise unavailable(f"it has left {len(self._unwritten) >> 20} MiB of requests unread")
        self._write(line)

    def _write(self, line: bytes) -> None:
        if self._input < 0:
            raise Unsent("it closed its stdin")
        line += b"\n"
        if self._unwritten:
            self._unwritten += line
            return
        if self.pending:  # It is busy anyway, so one write serves all that come in this turn.
            self._unwritten += line
            self._loop.call_soon(self._write_soon)
            return
        try:
            written = os.write(self._input, line)
        except BlockingIOError:
            written = 0
        except BrokenPipeError:
            self._input_broke()
            raise Unsent("it closed its stdin") from None
        if written < len(line):
            self._unwritten += memoryview(line)[written:]
            self._loop.add_writer(self._input, self._write_more)

    def _write_soon(self) -> None:
        self._write_some()
        if self._unwritten:
            self._loop.add_writer(self._input, self._write_more)

    def _write_more(self) -> None:
        self._write_some()
        if not self._unwritten and self._input >= 0:
            self._loop.remove_writer(self._input)

    def _write_some(self) -> None:
        try:
            if self._unwritten:
                del self._unwritten[: os.write(self._input, self._unwritten)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._input_broke()

    def _input_broke(self) -> None:
        self._close_input()
        self._break_in(_EXIT_PATIENCE_S, "it closed its stdin")

    def _read(self) -> None:
        try:
            data = os.read(self._output, _CHUNK_BYTES)
        except BlockingIOError:
            return
        if not data:
            self._close_output()
            self._break_in(_EXIT_PATIENCE_S, "it closed its stdout")
            return
        lines = self._lines.feed(data)
        if len(lines) <= _FLOOD_LINES or len(lines) <= len(self.pending):
            self._take(lines)
            return
        began_s = time.perf_counter()
        self._loop.remove_reader(self._output)
        self._take(lines)
        self._loop.call_later((time.perf_counter() - began_s) * _FLOOD_REST, self._resume)

    def _take(self, lines: list[bytes | Unread]) -> None:
        noise = []
        for line in lines:
            if isinstance(line, Unread):
                self._drop_long(line)
            elif b"{" not in line:
                noise.append(line)
            else:
                try:
                    message = rpc.decode(line)
                except RpcError as flaw:
                    if Unread(line).is_answer:
                        self.fail(flaw.id, unavailable(f"its answer is {flaw}"))
                    noise.append(line)
                    continue
                if message.jsonrpc or message.result or message.error:
                    self._receive(message)
                else:
                    noise.append(line)  # A structured log line, say.
        if noise := [line for line in noise if line.strip() and len(line) < _NOISE_MAX_BYTES]:
            self.owner.said(b"\n".join(noise) + b"\n")

    def _drop_long(self, line: Unread) -> None:
        if self._long_line:
            self._long_line.cancel()
        if line.tail is None:
            reason = f"it wrote a line that is {TOO_LARGE}, and never ended it"
            self._long_line = self._break_in(_LONG_LINE_PATIENCE_S, reason)
        if line.is_answer:
            self.fail(line.id, unavailable(f"its answer is {TOO_LARGE}"))

    def _break_in(self, delay_s: float, reason: str) -> asyncio.TimerHandle:
        return self._loop.call_later(delay_s, self.owner.broke, self, reason)

    def _resume(self) -> None:
        if self._output >= 0:
            self._loop.add_reader(self._output, self._read)

    def _close_input(self) -> None:
        if self._input >= 0:
            self._loop.remove_writer(self._input)
            os.close(self._input)
            self._input, self._unwritten = -1, bytearray()

    def _close_output(self) -> None:
        if self._output >= 0:
            self._loop.remove_reader(self._output)
            os.close(self._output)
            self._output, self._lines = -1, Splitter()
