"""The client's end of the channel. It imports pyzmq and nothing else that takes time."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

import zmq

from atenea_wire import frames, presence
from atenea_wire.failure import Failure, Kind

PATIENCE_S = 10.0
_LOCK_CHECK_MS = 50
_CONNECTED = zmq.EVENT_HANDSHAKE_SUCCEEDED


class NotRunning(Failure):
    def __init__(self) -> None:
        super().__init__(Kind.UNAVAILABLE, "the service is not running; start it with `atenea run`")


class Interrupted(Failure):
    """The request was sent, and the core went away before it answered."""

    def __init__(self) -> None:
        super().__init__(Kind.UNAVAILABLE, "the service stopped before it answered")


class Call:
    """One request, and the frames that answer it."""

    def __init__(
        self, directory: str, op: str, fields: dict[str, Any], patience_s: float = PATIENCE_S
    ) -> None:
        """Waits for a service that is starting, and raises `NotRunning` if there is none."""
        if not presence.is_running(directory):
            raise NotRunning
        self.exit_code: int | None = None
        self._patience_s = patience_s
        self._deadline_s: float | None = time.monotonic() + patience_s
        self._directory_fd = os.open(directory, os.O_PATH)
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context.instance()
        self.socket = context.socket(zmq.DEALER)
        self.socket.linger = 0
        self.socket.reconnect_ivl = 10
        self.socket.rcvhwm = 64
        # Once connected, any event means that the core has gone.
        self.monitor = self.socket.get_monitor_socket(_CONNECTED | zmq.EVENT_DISCONNECTED)
        try:
            self._connect(directory)
            request = {"op": op, "deadline_s": self._deadline_s, **fields}
            self.send(json.dumps(request, ensure_ascii=False).encode(), frames.REQUEST)
        except BaseException:
            self.close()
            raise

    def send(self, payload: bytes, kind: bytes = frames.DATA) -> None:
        try:
            self.socket.send_multipart([frames.HELLO, kind, payload], zmq.NOBLOCK)
        except zmq.Again:
            raise Interrupted from None

    def receive(self, timeout_s: float | None = None) -> tuple[bytes, bytes] | None:
        """The next frame, or None if time ran out. END sets `exit_code`, and FAIL is raised."""
        if self._deadline_s is not None:
            timeout_s = max(0.0, self._deadline_s - time.monotonic())
        zmq.select([self.socket, self.monitor], [], [], timeout_s)
        gone = self.monitor.poll(0)  # Read first: a last frame arrives before the disconnection.
        if not self.socket.poll(0):
            if gone:
                raise Interrupted
            if self._deadline_s is not None:
                raise self._timeout()
            return None
        kind, payload = self.socket.recv_multipart()
        self._deadline_s = None
        if kind == frames.CUT:
            raise Interrupted
        if kind == frames.FAIL:
            failure = json.loads(payload)
            raise Failure(Kind(failure["kind"]), failure["message"])
        if kind == frames.END:
            self.exit_code = int(payload)
        return kind, payload

    def __iter__(self) -> Iterator[tuple[bytes, bytes]]:
        while self.exit_code is None:
            if frame := self.receive():
                yield frame

    def answer(self) -> bytes:
        """The first DATA frame."""
        return next(payload for kind, payload in self if kind == frames.DATA)

    def close(self) -> None:
        self.socket.disable_monitor()  # An event with no reader would block libzmq's only thread.
        self.monitor.close(0)
        self.socket.close()
        os.close(self._directory_fd)

    def __enter__(self) -> Call:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self, directory: str) -> None:
        """Nothing is sent before this, so nothing is queued for a service that may come later.

        ZMQ_IMMEDIATE does the same, but discards the unread end of an answer at a disconnection.
        """
        assert self._deadline_s is not None
        self.socket.connect(presence.address(self._directory_fd))
        while not (self.monitor.poll(_LOCK_CHECK_MS) and self._next_event() == _CONNECTED):
            if not presence.is_running(directory):
                raise NotRunning
            if time.monotonic() > self._deadline_s:
                raise self._timeout()

    def _next_event(self) -> int:
        return int.from_bytes(self.monitor.recv_multipart()[0][:2], sys.byteorder)

    def _timeout(self) -> Failure:
        return Failure(
            Kind.TIMEOUT,
            f"the service holds its lock but did not answer within {self._patience_s:g}s",
        )
