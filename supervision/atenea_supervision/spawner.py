"""Starting processes, each with a mark of its own."""

from __future__ import annotations

import asyncio
import errno
import heapq
import itertools
import os
import signal
import time
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from atenea_supervision import backfill, claims, linux, shortage
from atenea_supervision.child import Child, Drain, Stopping
from atenea_supervision.journal import SERIAL_BITS, sweep_abandoned
from atenea_supervision.keeper import Tenure
from atenea_supervision.orphans import Orphans
from atenea_supervision.readers import readers_of

_SLICE_S = 0.02
_PASSING = {*shortage.ERRNOS, errno.EAGAIN, errno.ETXTBSY}
# Python ignores the first two, and whoever started us may have ignored the others.
_RESET = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


class Command(Struct, frozen=True):
    argv: Sequence[str]
    cwd: str = "."
    env: Mapping[str, str] | None = None  # None: this process's own.


class Unfit(Exception):
    """A process cannot start or go on. `fatal` means that trying again cannot help."""

    def __init__(self, reason: str, *, fatal: bool = False) -> None:
        super().__init__(reason)
        self.fatal = fatal


class Spawner:
    """Use it only from the event loop's thread: a spawn briefly sets process-wide state."""

    def __init__(self, tenure: Tenure) -> None:
        self.tenure = tenure
        self.orphans = Orphans(tenure.keeper_pid)
        self._loop = asyncio.get_running_loop()
        readers_of(self._loop)  # Now, since a spawn may take the last descriptor.
        self._serials = itertools.count()
        self._home = os.open(".", os.O_PATH)
        self._null = os.open(os.devnull, os.O_RDONLY)
        self.is_leaving: Callable[[], bool] = lambda: False  # Whether the whole tree is stopping
        self._frozen: set[int] = set()
        self._slice_ends_s: float | None = None
        self._tickets = itertools.count()  # One that has to wait again keeps its place.
        self._queue: list[tuple[int, asyncio.Future[None]]] = []

    async def turn(self) -> None:
        """Await this before a spawn, and a thousand in a row leave time for everything else."""
        ticket = next(self._tickets)
        while not self._slice_has_room():
            heapq.heappush(self._queue, (ticket, waiter := self._loop.create_future()))
            await waiter

    def next_mark(self) -> int:
        return self.tenure.journal.nonce << SERIAL_BITS | next(self._serials) % (1 << SERIAL_BITS)

    def spawn(
        self,
        command: Command,
        on_output: Callable[[bytes], None],
        stopping: Stopping = Stopping(),  # noqa: B008 - frozen
        *,
        stdin: int | None = None,
        stdout: int | None = None,
        stderr: int | None = None,
    ) -> Child:
        """Start `command` in a session of its own.

        `on_output` gets its stdout and its stderr, unless a descriptor is given for them.
        """
        self.tenure.journal.note_grace(stopping.grace_s)
        mark = self.next_mark()
        try:
            reader, writer = os.pipe()
            try:
                shortage.keep_reserve(writer)
                streams = (stdin or self._null, stdout or writer, stderr or writer)
                pid = self._start(command, mark, streams)
            except BaseException:
                os.close(reader)
                raise
            finally:
                os.close(writer)  # Which also frees a descriptor for the pidfd.
        except OSError as error:
            reason = f"cannot run {command.argv[0]}: {error.strerror}"
            raise Unfit(reason, fatal=error.errno not in _PASSING) from None
        return Child(
            pid, os.pidfd_open(pid), mark, self.orphans, Drain(reader, on_output), stopping
        )

    async def run(self, command: Command, timeout_s: float) -> tuple[int | None, bytes]:
        """Run a short command, and end its tree. The code is None if it ran out of time."""
        output = bytearray()

        def keep_last(data: bytes) -> None:
            output.extend(data)
            del output[:-4096]

        child = self.spawn(command, keep_last, Stopping(signal.SIGKILL, 0))
        try:
            await child.wait(timeout_s)
            code = child.exit_code
        finally:
            await child.end_regardless()
        return code, bytes(output)

    def frozen(self) -> set[int]:
        """The pids of the leaders that are suspended."""
        self._frozen = set(filter(linux.is_frozen, {*self._frozen, *linux.newly_frozen_children()}))
        return self._frozen

    def claim(self, key: str, take: bool = True) -> bool:
        """Become, or cease to be, the only owner on this journal directory that may run `key`."""
        return claims.hold(self.tenure.claims_fd, key, take)

    async def sweep_abandoned(self) -> int:
        return await asyncio.to_thread(sweep_abandoned, self.tenure.journal.directory)

    def _start(self, command: Command, mark: int, streams: Sequence[int]) -> int:
        env = os.environ if command.env is None else command.env
        try:
            os.chdir(command.cwd)
        except OSError as error:
            reason = f"cannot enter the directory {command.cwd}: {error.strerror}"
            raise Unfit(reason, fatal=True) from None
        unmarked = linux.set_mark(mark)
        try:
            program = _find(command.argv[0], env.get("PATH", os.defpath))
            return backfill.posix_spawn(
                program,
                command.argv,
                env,
                file_actions=[(os.POSIX_SPAWN_DUP2, fd, to) for to, fd in enumerate(streams)],
                setsid=True,
                setsigmask=(),
                setsigdef=_RESET,
            )
        except FileNotFoundError:
            what = "its #! interpreter" if os.path.exists(program) else "it"
            where = "" if os.path.isabs(program) else f" in {command.cwd}"
            raise Unfit(f"cannot run {program}: {what} does not exist{where}", fatal=True) from None
        except ValueError as error:  # A NUL character, or an unusable variable name.
            raise Unfit(f"cannot run {command.argv[0]!r}: {error}", fatal=True) from None
        finally:
            linux.set_mark(unmarked)
            os.fchdir(self._home)

    def _slice_has_room(self) -> bool:
        if self._slice_ends_s is None:
            self._slice_ends_s = time.monotonic() + _SLICE_S
            self._loop.call_soon(self._end_slice)
        return time.monotonic() < self._slice_ends_s

    def _end_slice(self) -> None:
        self._slice_ends_s = None
        for _ in range(min(32, len(self._queue))):
            if not (waiter := heapq.heappop(self._queue)[1]).done():
                waiter.set_result(None)
        if self._queue:
            self._loop.call_soon(self._slice_has_room)


def _find(program: str, path: str) -> str:
    if "/" in program:
        return program
    for directory in path.split(os.pathsep):
        candidate = os.path.join(directory or ".", program)
        if os.access(candidate, os.X_OK) and os.path.isfile(candidate):
            return candidate
    raise Unfit(f'command "{program}" was not found on PATH={path}', fatal=True)
