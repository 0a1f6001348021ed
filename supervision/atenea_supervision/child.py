"""One spawned process and everything under it: its exit, its output and its end."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import math
import os
import signal
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec import Struct

from atenea_supervision import linux
from atenea_supervision.census import census_of
from atenea_supervision.journal import KILL_PATIENCE_S
from atenea_supervision.orphans import Orphans
from atenea_supervision.readers import readers_of

T = TypeVar("T")

_CHUNK_BYTES = 1 << 16
_PIPE_CHUNKS_MAX = 17  # A pipe holds 1 MiB at most; more means that a writer is still going.


class Stopping(Struct, frozen=True):
    signum: int = signal.SIGTERM
    grace_s: float = 5.0


class Drain:
    """Reads a pipe as it fills, so that its writer never blocks."""

    __slots__ = ("_fd", "_on_data", "_readers")

    def __init__(self, fd: int, on_data: Callable[[bytes], None]) -> None:
        self._fd = fd
        self._on_data = on_data
        self._readers = readers_of(asyncio.get_running_loop())
        os.set_blocking(fd, False)
        self._readers.add(fd, self._read)

    def flush(self) -> None:
        """Take what is in the pipe now."""
        for _ in range(_PIPE_CHUNKS_MAX):
            if not self._read():
                break

    def close(self) -> None:
        """Never waits for the end of the pipe, which a stray process could hold open."""
        self.flush()
        self._release()

    def _read(self) -> bool:
        if self._fd < 0:
            return False
        try:
            data = os.read(self._fd, _CHUNK_BYTES)
        except BlockingIOError:
            return False
        if data:
            self._on_data(data)
        else:
            self._release()
        return bool(data)

    def _release(self) -> None:
        if self._fd >= 0:
            self._readers.remove(self._fd)
            os.close(self._fd)
            self._fd = -1


class Feed:
    """Writes `data` to a pipe as fast as it is read, and then closes the pipe."""

    def __init__(self, fd: int, data: bytes) -> None:
        self._fd = fd
        self._left = memoryview(data)
        self._loop = asyncio.get_running_loop()
        os.set_blocking(fd, False)
        self._write()
        if self._fd >= 0:
            self._loop.add_writer(fd, self._write)

    def close(self) -> None:
        if self._fd >= 0:
            self._loop.remove_writer(self._fd)
            os.close(self._fd)
            self._fd = -1

    def _write(self) -> None:
        try:
            self._left = self._left[os.write(self._fd, self._left) :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._left = self._left[:0]
        if not self._left:
            self.close()


class Child:
    def __init__(
        self, pid: int, pidfd: int, mark: int, orphans: Orphans, output: Drain, stopping: Stopping
    ) -> None:
        self.pid = pid
        self.mark = mark
        self.stopping = stopping
        self.started_s = time.monotonic()
        self.exit_code: int | None = None  # Minus the signal's number, if one killed it.
        self.on_exit: Callable[[int], None] | None = None
        self.survivors: list[int] = []
        self._exited_s = math.inf
        self._pidfd = pidfd
        self._orphans = orphans
        self._output = output
        self._waiters: list[asyncio.Future[None]] = []
        self._loop = asyncio.get_running_loop()
        self._readers = readers_of(self._loop)
        self._readers.add(pidfd, self._on_pidfd)

    def signal(self, signum: int) -> None:
        """To the leader alone."""
        if self._pidfd >= 0:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                signal.pidfd_send_signal(self._pidfd, signum)

    async def wait(self, timeout_s: float | None = None) -> bool:
        """Whether the leader exited in time."""
        if self.exit_code is None:
            self._waiters.append(waiter := self._loop.create_future())
            await _until(waiter, timeout_s)
        return self.exit_code is not None

    def members(self, orphans: dict[int, list[int]]) -> list[int]:
        """The pids of the whole tree, given a result of `Orphans.by_mark`."""
        leader = [self.pid] if self.exit_code is None else []
        return linux.with_descendants([*leader, *orphans.get(self.mark, ())])

    async def end(self, politely: Callable[[float], Awaitable[None]] | None = None) -> None:
        """End the whole tree: the leader first, the rest when it exits, and all by the grace.

        `politely` is tried before the signal, and is given half of the grace.
        """
        with contextlib.suppress(OSError):  # Out of descriptors, which is dealt with below
            if self.exit_code is not None and self._orphans.none_since(self._exited_s):
                return self._output.close()
        kill_at_s = time.monotonic() + self.stopping.grace_s
        with contextlib.closing(linux.Grip()) as grip:
            while True:
                try:
                    if self.exit_code is None:
                        await self._end_leader(grip, kill_at_s, politely)
                    await self._end_rest(grip, kill_at_s)
                    break
                except OSError as error:
                    if error.errno not in (errno.EMFILE, errno.ENFILE):
                        raise
                    # Out of descriptors. Ending what we can reach is what frees some.
                    late = time.monotonic() >= kill_at_s
                    self.signal(signal.SIGKILL if late else self.stopping.signum)
                    grip.signal(signal.SIGKILL if late else self.stopping.signum)
                    await asyncio.sleep(0.1)
                    grip.drop_ended()
        return self._output.close()

    async def end_regardless(self) -> None:
        """As `end`, for a `finally` block: a cancellation takes effect only afterwards."""
        await regardless(self.end())

    async def _end_leader(
        self,
        grip: linux.Grip,
        kill_at_s: float,
        politely: Callable[[float], Awaitable[None]] | None,
    ) -> None:
        # Held now, a descendant cannot get away by being orphaned with its mark reset.
        if census_of(self._loop).may_have_children(self.pid):
            grip.take_descendants(self.pid)
        if politely:
            await politely(self.stopping.grace_s / 2)
        self.signal(self.stopping.signum)
        self.signal(signal.SIGCONT)  # A frozen process cannot act on the first.
        if not await self.wait(kill_at_s - time.monotonic()):
            grip.take_descendants(self.pid)
            self.signal(signal.SIGKILL)
            grip.signal(signal.SIGKILL)
            if not await self.wait(KILL_PATIENCE_S):
                self.survivors.append(self.pid)

    async def _end_rest(self, grip: linux.Grip, kill_at_s: float) -> None:
        give_up_at_s = max(kill_at_s, time.monotonic()) + KILL_PATIENCE_S
        # Once the leader has gone, all that is left of the tree is an orphan or under one.
        while grip.pidfds or not self._orphans.none_since(self._exited_s):
            strays = await self._orphans.marked(self.mark)
            new = grip.take(strays, lambda pid: linux.mark_of(pid) == self.mark)
            held = bool(grip.pidfds)
            grip.take_descendants()
            if not held and not new:
                return
            if (now_s := time.monotonic()) >= give_up_at_s:
                self.survivors += grip.pidfds
                return
            late = now_s >= kill_at_s
            grip.signal(signal.SIGKILL if late else self.stopping.signum)
            for pidfd in grip.pidfds.values():
                await readable(pidfd, (give_up_at_s if late else kill_at_s) - time.monotonic())
            grip.drop_ended()

    def _on_pidfd(self) -> None:
        self._readers.remove(self._pidfd)
        os.close(self._pidfd)
        self._pidfd = -1
        self._collect()

    def _collect(self) -> None:
        self._exited(os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]))

    def _exited(self, code: int) -> None:
        self.exit_code, self._exited_s = code, time.monotonic()
        while self._waiters:
            wake(self._waiters.pop())
        if self.on_exit:
            self.on_exit(code)


async def regardless(work: Awaitable[T]) -> T:
    """See `work` through. A cancellation takes effect only afterwards."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
        raise


async def readable(fd: int, timeout_s: float | None = None) -> None:
    """Return when `fd` can be read, which for a pidfd means an exit, or when time is up."""
    loop = asyncio.get_running_loop()
    waiter = loop.create_future()
    loop.add_reader(fd, wake, waiter)
    try:
        await _until(waiter, timeout_s)
    finally:
        loop.remove_reader(fd)


def wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


async def _until(waiter: asyncio.Future[None], timeout_s: float | None) -> None:
    if timeout_s is None:
        return await waiter
    # The loop's timers count whole milliseconds, and a grace must never be cut short.
    timer = waiter.get_loop().call_later(max(timeout_s, 0) + 0.001, wake, waiter)
    try:
        return await waiter
    finally:
        timer.cancel()
