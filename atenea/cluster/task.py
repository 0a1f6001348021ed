"""The Dask task of one step, in a worker's thread. The worker's outpost runs the process."""

from __future__ import annotations

import asyncio
import contextlib
import os
import select
import socket
import subprocess
import sys
import threading
import time
from typing import Any

import distributed

from atenea.cluster.desk import PREFIX
from atenea_wire import cluster

_HEARTBEAT_S = 0.5
_BATCH_S = 0.05
_BATCH_MAX_BYTES = 256 << 10
_CLAIM_RETRY_S = 0.2


class _Outpost:
    """One for each worker process. It sees its socket close if the worker dies."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def hand_over(self, fds: list[int]) -> None:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
                with theirs:
                    argv = [sys.executable, "-I", "-m", "atenea.cluster.outpost"]
                    self._process = subprocess.Popen(
                        argv, stdin=theirs.fileno(), start_new_session=True
                    )
            socket.send_fds(self._socket, [b"."], fds)


_outpost = _Outpost()


def perform(link: str, key: str, name: str, grace_s: float, order: bytes) -> None:
    worker = distributed.get_worker()

    def call(handler: str, **arguments: object) -> Any:
        """None if the scheduler cannot be reached."""

        async def ask() -> Any:
            with contextlib.suppress(OSError):
                async with asyncio.timeout(cluster.LEASE_S + 2):
                    method = getattr(worker.scheduler, PREFIX + handler)
                    return await method(link=link, key=key, name=name, **arguments)

        return asyncio.run_coroutine_threadsafe(ask(), worker.loop.asyncio_loop).result()  # type: ignore[attr-defined]

    place = {"worker": worker.address, "label": str(worker.name), "grace_s": grace_s}
    while (answer := call("claim", **place)) == "later":
        time.sleep(_CLAIM_RETRY_S)
    if answer is None:  # Its link then learns from the desk whether the claim was made.
        raise RuntimeError(f"worker {worker.name} cannot reach the scheduler")
    if answer != "go":
        return
    with contextlib.ExitStack() as ours:
        control, theirs = socket.socketpair()
        (out, their_out), (err, their_err) = os.pipe(), os.pipe()
        ours.enter_context(control)
        for fd in (out, err):
            ours.callback(os.close, fd)
            os.set_blocking(fd, False)
        with theirs, open(their_out, "wb", 0), open(their_err, "wb", 0):
            _outpost.hand_over([theirs.fileno(), their_out, their_err])
        with contextlib.suppress(OSError):
            control.sendall(len(order).to_bytes(4) + order)
        _relay(
            control, {out: cluster.OUT, err: cluster.ERR}, lambda news: call("report", news=news)
        )


def _relay(control: socket.socket, pipes: dict[int, str], report: Any) -> None:
    """Pass output on until the tree has ended. Each byte sent to `control` renews the lease."""
    poller = select.poll()
    for fd in (control.fileno(), *pipes):
        poller.register(fd, select.POLLIN)
    news: list[tuple[str, bytes]] = []
    size, due_s = 0, time.monotonic() + _HEARTBEAT_S
    while True:
        ready = dict(poller.poll(max(0.0, due_s - time.monotonic()) * 1000))
        before = size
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
                outcome = control.recv(1 << 20)
            report([*news, (cluster.ENDED, outcome)])
            return
        if size >= _BATCH_MAX_BYTES or time.monotonic() >= due_s:
            wanted = report(news)
            with contextlib.suppress(OSError):
                if wanted:
                    control.send(b".")
                else:
                    control.shutdown(socket.SHUT_WR)
            news, size, due_s = [], 0, time.monotonic() + _HEARTBEAT_S
