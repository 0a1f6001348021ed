"""The Dask task of one step, on a worker's event loop. The worker's outpost runs the process."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import select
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


class _Station:
    """One for each worker: its outpost, and its calls to the desk."""

    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self._outpost: subprocess.Popen[bytes] | None = None
        self._calls: list[tuple[tuple[Any, ...], asyncio.Future[Any]]] = []
        self._sending: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        """The outpost sees its socket close if the worker dies."""
        if self._outpost is None or self._outpost.poll() is not None:
            self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                argv = [sys.executable, "-I", "-m", "atenea_actors.workflows.outpost"]
                self._outpost = subprocess.Popen(
                    argv, stdin=theirs.fileno(), start_new_session=True
                )
            self._greeting = asyncio.create_task(asyncio.to_thread(self._socket.recv, 1))
        if not await asyncio.shield(self._greeting):
            raise RuntimeError(
                f"worker {self._worker.name} cannot run steps; its log says why, such as a state "
                "directory that cannot be written"
            )

    def hand_over(self, fds: list[int], start_by_s: float) -> None:
        socket.send_fds(self._socket, [repr(start_by_s).encode()], fds)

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
        await station.open()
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
            station.hand_over(fds, start_by_s)
        with contextlib.suppress(OSError):
            await asyncio.get_running_loop().sock_sendall(control, len(order).to_bytes(4) + order)
        report = functools.partial(station.call, "report", link, key, name)
        last = await _relay(ours.enter_context(select.epoll()), control, pipes, report)
    worker.batched_send(
        {"op": PREFIX + "end", "call": msgspec.msgpack.encode((link, key, name, *last))}
    )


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
