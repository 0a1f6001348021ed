"""The Dask task of one step, on a worker's event loop. The worker's outpost runs the process."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any

import distributed
import msgspec

from atenea.cluster.desk import PREFIX
from atenea_supervision.child import readable
from atenea_wire import cluster

_HEARTBEAT_S = 0.5
_BATCH_S = 0.05
_BATCH_MAX_BYTES = 256 << 10
_CLAIM_RETRY_S = 0.2


class _Outpost:
    """One spawn of it, under its keeper. It sees its socket close if the worker dies."""

    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.setblocking(False)
        with theirs:
            argv = [sys.executable, "-I", "-m", "atenea_actors.workflows.outpost"]
            self._keeper = subprocess.Popen(argv, stdin=theirs.fileno(), start_new_session=True)
        self.is_sound = True
        self.greeted = asyncio.get_running_loop().create_future()
        self.ended = asyncio.create_task(self._watch())

    async def hand_over(self, fds: list[int], start_by_s: float) -> None:
        """If it has ended, the step ends as a lost one does."""
        with contextlib.suppress(OSError):
            while True:
                with contextlib.suppress(BlockingIOError):  # Hundreds of steps may begin at once.
                    socket.send_fds(self._socket, [repr(start_by_s).encode()], fds)
                    return
                await asyncio.sleep(_BATCH_S)

    async def _watch(self) -> None:
        """Ends it if it is stuck, and returns once its keeper has ended what it left."""
        try:
            with self._socket:
                await readable(self._socket.fileno())
                cores = socket.recv_fds(self._socket, 1, 1)[1]
                self.greeted.set_result(bool(cores))
                for core in cores:
                    os.set_inheritable(core, False)
                    await self._while_it_answers(core)
                    with contextlib.suppress(ProcessLookupError):
                        signal.pidfd_send_signal(core, signal.SIGKILL)
                    os.close(core)
        finally:
            self.is_sound = False
            if not self.greeted.done():
                self.greeted.set_result(False)
        while self._keeper.poll() is None:
            self._keeper.send_signal(signal.SIGCONT)
            await asyncio.sleep(_BATCH_S)

    async def _while_it_answers(self, core: int) -> None:
        silent_s = 0  # Counted in sleeps, so that a pause of the worker is not taken for one
        with contextlib.suppress(ConnectionError):
            while silent_s < cluster.LEASE_S and not await _has_ended(core, 1):
                silent_s += 1
                with contextlib.suppress(BlockingIOError):
                    while self._socket.recv(1):
                        silent_s = 0
                with contextlib.suppress(BlockingIOError):
                    self._socket.send(b"?")


async def _has_ended(pidfd: int, patience_s: float) -> bool:
    await readable(pidfd, patience_s)
    (poller := select.poll()).register(pidfd)
    return bool(poller.poll(0))


class _Station:
    """One for each worker: its outpost, and its calls to the desk."""

    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self._outpost: _Outpost | None = None
        self._calls: list[tuple[tuple[Any, ...], asyncio.Future[Any]]] = []
        self._sending: set[asyncio.Task[None]] = set()

    async def open(self) -> _Outpost:
        """A new outpost greets only once it has ended whatever an earlier one left."""
        if self._outpost and not self._outpost.is_sound:
            await asyncio.wait([self._outpost.ended])
        if self._outpost is None or self._outpost.ended.done():
            self._outpost = _Outpost()
        outpost = self._outpost
        if not await asyncio.shield(outpost.greeted):
            raise RuntimeError(
                f"worker {self._worker.name} cannot run steps; its log says why, such as a state "
                "directory that cannot be written"
            )
        return outpost

    async def outlast(self, outpost: _Outpost) -> None:
        """Return once nothing is left of the steps of an outpost that is ending."""
        await asyncio.wait([outpost.ended])
        with contextlib.suppress(RuntimeError):
            await self.open()

    def call(self, *words: object) -> asyncio.Future[Any]:
        """None if the scheduler cannot be reached. Calls that are made together travel together."""
        if not self._calls:
            self._sending.add(task := asyncio.create_task(self._send()))
            task.add_done_callback(self._sending.discard)
        self._calls.append((words, answer := asyncio.get_running_loop().create_future()))
        return answer

    async def _send(self) -> None:
        await asyncio.sleep(0)
        calls, self._calls = self._calls, []
        answers = [None] * len(calls)
        try:
            with contextlib.suppress(OSError):
                async with asyncio.timeout(cluster.LEASE_S + 2):
                    serve = getattr(self._worker.scheduler, PREFIX + "serve")
                    answers = await serve(
                        calls=msgspec.msgpack.encode([words for words, _ in calls])
                    )
        finally:
            for (_, future), answer in zip(calls, answers, strict=True):
                if not future.done():
                    future.set_result(answer)


_station = functools.cache(_Station)


async def perform(packed: bytes) -> None:
    link, key, name, grace_s, order = msgspec.msgpack.decode(packed)
    worker = distributed.get_worker()
    station = _station(worker)
    claim = ("claim", link, key, name, worker.address, str(worker.name), grace_s)
    while True:
        outpost = await station.open()
        start_by_s = time.monotonic() + cluster.LEASE_S / 2  # An older "go" may have been revoked.
        if (answer := await station.call(*claim)) != "later":
            break
        await asyncio.sleep(_CLAIM_RETRY_S)
    if answer != "go":  # Its link sees the task finish, and asks the desk what became of it.
        return
    with contextlib.ExitStack() as ours:
        control, theirs = socket.socketpair()
        ours.enter_context(control).setblocking(False)
        pipes = {}
        with contextlib.ExitStack() as handed:
            fds = [handed.enter_context(theirs).fileno()]
            for kind in (cluster.OUT, cluster.ERR):
                reader, writer = os.pipe()
                ours.callback(os.close, reader)
                handed.callback(os.close, writer)
                pipes[reader] = kind
                fds.append(writer)
            await outpost.hand_over(fds, start_by_s)
        with contextlib.suppress(OSError):
            await asyncio.get_running_loop().sock_sendall(control, len(order).to_bytes(4) + order)
        report = functools.partial(station.call, "report", link, key, name)
        news, outcome = await _relay(ours.enter_context(select.epoll()), control, pipes, report)
    if not outcome:  # Its outpost is lost, and it counts as running for as long as it may be.
        sweep = asyncio.create_task(station.outlast(outpost))
        while not (await asyncio.wait([sweep], timeout=_HEARTBEAT_S))[0]:
            await report([])
    last = msgspec.msgpack.encode((link, key, name, news, outcome))
    worker.batched_send({"op": PREFIX + "end", "call": last})


async def _relay(
    poller: select.epoll,
    control: socket.socket,
    pipes: dict[int, str],
    report: Callable[[list[tuple[str, bytes]]], Awaitable[list[bytes] | None]],
) -> tuple[list[tuple[str, bytes]], bytes]:
    """Pass output on until the tree has ended. Returns the rest of it, and the outcome.

    Each frame that is sent to `control` renews the lease.
    """
    for fd in (control.fileno(), *pipes):
        poller.register(fd, select.EPOLLIN)
    news: list[tuple[str, bytes]] = []
    size, pause_s, due_s = 0, _HEARTBEAT_S, time.monotonic() + _HEARTBEAT_S
    while True:
        await readable(poller.fileno(), due_s - time.monotonic())
        ready, before = dict(poller.poll(0)), size
        for fd in ready.keys() & pipes.keys():
            if data := os.read(fd, _BATCH_MAX_BYTES):
                news.append((pipes[fd], data))
                size += len(data)
                due_s = min(due_s, time.monotonic() + _BATCH_S)
            else:
                poller.unregister(fd)
        if control.fileno() in ready and size == before:  # Its pipes are empty by now.
            outcome = b""
            with contextlib.suppress(ConnectionError):
                outcome = control.recv(1 << 16)
            return news, outcome
        if size >= _BATCH_MAX_BYTES or time.monotonic() >= due_s:
            told = await report(news)
            with contextlib.suppress(OSError):
                if told is None:
                    control.shutdown(socket.SHUT_WR)
                else:
                    await asyncio.get_running_loop().sock_sendall(control, cluster.frame(told))
            # What it said may be a question, whose answer only the next report can fetch.
            pause_s = _BATCH_S if news else min(2 * pause_s, _HEARTBEAT_S)
            news, size, due_s = [], 0, time.monotonic() + pause_s
