"""A model's command-line program as a supervised child, spoken to in lines of JSON."""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import signal
from collections import deque
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from typing import Generic, TypeVar

import msgspec

from atenea import paths
from atenea.models.turn import Turn
from atenea.providers import gauge
from atenea_supervision import linux
from atenea_supervision.child import Child, Drain, Feed, Stopping
from atenea_supervision.spawner import Command, Unfit
from atenea_wire.failure import Failure, unavailable
from atenea_wire.mcp.lines import Splitter

E = TypeVar("E")

_LINE_MAX_BYTES = 16 << 20
_LAST_WORDS_MAX_BYTES = 2 << 20  # Of what it prints while it is being stopped
_LOG_LINE_MAX_BYTES = 64 << 10
_STDERR_KEPT_BYTES = 2048
_STOPPING = Stopping(signal.SIGTERM, 2.0)


class _Head(msgspec.Struct):
    type: str = ""
    method: str = ""


def workdir() -> str:
    """Where every program starts. Outside the repository, it finds nothing planted there."""
    return paths.private_dir("models")


class Program(Generic[E]):
    """Its stdout is a stream of events of the type `E`."""

    child: Child

    def __init__(self, turn: Turn, name: str, event: type[E], vital: Collection[str]) -> None:
        """An event that does not decode is skipped, unless its type or method is `vital`."""
        self._vital = vital
        self._turn = turn
        self._name = name
        self._decode = msgspec.json.Decoder(event).decode
        self._owned = contextlib.ExitStack()
        self._stdin = -1
        self._lines: deque[bytes] = deque()
        self._splitter = Splitter(_LINE_MAX_BYTES)
        self._room_bytes = math.inf
        self._stderr = bytearray()
        self._failure: Failure | None = None
        self._stirred = asyncio.Event()
        self._unfinished_stderr = b""
        # Hears each line of stderr, and says whether an error may quote it. It may raise `Failure`.
        self.on_log: Callable[[bytes], bool] = lambda _: True

    @contextlib.asynccontextmanager
    async def running(
        self, arguments: Sequence[str], env: Mapping[str, str] = {}
    ) -> AsyncIterator[None]:
        """Its whole tree has ended when this does."""
        (spawner, node), cwd = self._turn.place, workdir()
        environment = {**self._turn.environment, **env, "PWD": cwd}
        command = Command([self._turn.program, *arguments], cwd, environment)
        await spawner.turn()
        with self._owned:
            try:
                with contextlib.ExitStack() as theirs:
                    stdin, self._stdin = os.pipe()
                    theirs.callback(os.close, stdin)
                    self._owned.callback(self.close_stdin)
                    reader, stdout = os.pipe()
                    theirs.callback(os.close, stdout)
                    self._output = Drain(reader, self._on_stdout)
                    self._owned.callback(self._output.close)
                    self.child = spawner.spawn(
                        command, self._on_stderr, _STOPPING, stdin=stdin, stdout=stdout
                    )
            except (Unfit, OSError) as error:
                raise unavailable(str(error)) from None
            self.child.on_exit = lambda _: self._stirred.set()
            self._turn.tools.program_pid = self.child.pid
            node.child = self.child
            node.publish(node.state, node.reason)
            try:
                with gauge.following(self.child.pid):
                    yield
            finally:
                self._room_bytes = _LAST_WORDS_MAX_BYTES
                try:
                    await self.child.end_regardless()
                finally:
                    if node.child is self.child:
                        node.child = None

    def dismiss(self) -> None:
        """It has nothing left to save, and a graceful exit would take up to two seconds."""
        self.child.stopping = Stopping(signal.SIGKILL, 0)

    def send(self, message: object) -> None:
        """One line. Send the next only when this one is answered, or is short."""
        self.write(msgspec.json.encode(message) + b"\n")

    def write(self, data: bytes) -> None:
        self._owned.callback(Feed(os.dup(self._stdin), data).close)

    def close_stdin(self) -> None:
        """What was written still arrives."""
        if self._stdin >= 0:
            os.close(self._stdin)
            self._stdin = -1

    async def next(self) -> E:
        """Raises `Failure` at the end of the stream. A line that was cut short is no event."""
        node = self._turn.place[1]
        node.child = node.child or self.child  # A tool's child may have taken its place.
        while True:
            if failure := self._failure:
                self._failure = None
                raise failure
            while self._lines:
                line = self._lines.popleft()
                try:
                    return self._decode(line)
                except (ValueError, RecursionError) as error:
                    self._skip(line, error)
            if self.child.exit_code is not None:
                self._output.flush()
                if not self._lines:
                    await self.child.end_regardless()  # Which reads the last of its stderr.
                    raise self._failure or self._unended(self.child.exit_code)
            else:
                self._stirred.clear()
                await self._stirred.wait()

    def unread(self) -> Iterator[E]:
        """Once it has ended, the events that `next` never got to."""
        while self._lines:
            with contextlib.suppress(ValueError, RecursionError):
                yield self._decode(self._lines.popleft())

    @property
    def stderr(self) -> str:
        kept = (self._stderr + self._unfinished_stderr)[-_STDERR_KEPT_BYTES:]
        return kept.decode(errors="replace").strip()

    def _skip(self, line: bytes, error: Exception) -> None:
        """A lost count of tokens would lift a limit, and a lost ending would look like a hang."""
        with contextlib.suppress(ValueError, RecursionError):
            head = msgspec.json.decode(line, type=_Head)
            if (name := head.type or head.method) in self._vital:
                raise unavailable(
                    f'{self._name}\'s "{name}" event cannot be read; check its version\n{error}'
                )

    def _unended(self, code: int) -> Failure:
        text = (
            f"{self._name} ended ({linux.describe_exit(code)}) before its stream did, so there is "
            f"no answer; check that {self._turn.program} runs and is up to date"
        )
        return unavailable(f"{text}\n{self.stderr}".strip())

    def _on_stdout(self, data: bytes) -> None:
        self._room_bytes -= len(data)
        for line in self._splitter.feed(data) if self._room_bytes > 0 else ():
            if not isinstance(line, bytes):
                limit = f"the limit of {_LINE_MAX_BYTES >> 20} MiB"
                self._failure = unavailable(f"{self._name} printed a line above {limit}")
            elif b"{" in line:
                self._lines.append(line)
        self._stirred.set()

    def _on_stderr(self, data: bytes) -> None:
        *whole, rest = (self._unfinished_stderr + data).split(b"\n")
        self._unfinished_stderr = rest[-_LOG_LINE_MAX_BYTES:]
        for line in whole:
            try:
                if self.on_log(line):
                    self._stderr += line + b"\n"
            except Failure as failure:
                self._failure = failure
                self._stirred.set()
        del self._stderr[:-_STDERR_KEPT_BYTES]
