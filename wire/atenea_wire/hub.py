"""The service's end of the channel: the calls that come through its door. Not for threads."""

from __future__ import annotations

import asyncio
import os
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Union

import msgspec
import zmq

from atenea_wire import frames
from atenea_wire.door import Door
from atenea_wire.failure import Failure, Kind, invalid, unavailable
from atenea_wire.messages import Request, Shutdown
from atenea_wire.version import VERSION

_BACKLOG_MAX_BYTES = 1 << 20
_RETRY_S = 0.02
_BATCH_MAX = 256
_MORE = int(zmq.SNDMORE | zmq.NOBLOCK)
_LAST = int(zmq.NOBLOCK)
_EVENTS, _READABLE = int(zmq.EVENTS), int(zmq.POLLIN)
# pyzmq's own methods, without the Python layer that would double their cost
_send, _get = zmq.backend.Socket.send, zmq.backend.Socket.get


class Call:
    """One client's request. Sending never blocks, whatever the client does."""

    def __init__(self, hub: Hub, identity: bytes, pid: int) -> None:
        self.pid = pid
        self.open = True
        self.on_data: Callable[[bytes], None] | None = None
        self.on_gone: Callable[[], object] | None = None  # The client left before the end.
        self.backlog_bytes = 0
        self._hub = hub
        self._identity = identity
        self._backlog: deque[tuple[bytes, bytes]] = deque()
        self._dropped = 0
        self._pidfd = -1

    def send(self, kind: bytes, payload: bytes, *, lossy: bool = False) -> None:
        """A `lossy` frame is dropped when the client is far behind, and it is told how many."""
        if not self.open:
            return
        if lossy and self.backlog_bytes > _BACKLOG_MAX_BYTES:
            self._dropped += 1
            return
        self._report_gap()
        self._queue(kind, payload)

    def print(self, text: str, *, kind: bytes = frames.OUT, lossy: bool = False) -> None:
        self.send(kind, text.encode(errors="replace"), lossy=lossy)

    def end(self, exit_code: int = 0) -> None:
        self.send(frames.END, b"%d" % exit_code)
        self._release()

    def fail(self, failure: Failure) -> None:
        message = failure.message.encode(errors="replace").decode()
        self.send(frames.FAIL, msgspec.json.encode({"kind": failure.kind, "message": message}))
        self._release()

    def _watch_client(self) -> None:
        """ROUTER does not say when a peer leaves, but the kernel says when its process does."""
        if not self.open or not self.pid:  # In another pid namespace, a failed send will tell.
            return
        try:
            self._pidfd = os.pidfd_open(self.pid)
        except ProcessLookupError:
            self._hub.loop.call_soon(self._gone)
        except OSError:  # No descriptor to spare
            self._hub.loop.call_later(10 * _RETRY_S, self._watch_client)
        else:
            self._hub.loop.add_reader(self._pidfd, self._gone)

    def _report_gap(self) -> None:
        if dropped := self._dropped:
            self._dropped = 0
            self._queue(frames.GAP, b"%d" % dropped)

    def _queue(self, kind: bytes, payload: bytes) -> None:
        self._backlog.append((kind, payload))
        self.backlog_bytes += len(payload)
        if len(self._backlog) == 1:
            self._flush()

    def _flush(self) -> None:
        try:
            while self._backlog:
                self._hub._transmit(self._identity, *self._backlog[0])
                self.backlog_bytes -= len(self._backlog.popleft()[1])
        except zmq.Again:
            self._hub.loop.call_later(_RETRY_S, self._flush)
        except zmq.ZMQError:
            self._gone()
        else:
            self._report_gap()

    def _gone(self) -> None:
        self._backlog.clear()
        self.backlog_bytes = self._dropped = 0
        if self.open:
            self._release()
            if self.on_gone:
                self.on_gone()

    def _release(self) -> None:
        self.open = False
        self._hub.calls.pop(self._identity, None)
        if self._pidfd >= 0:
            self._hub.loop.remove_reader(self._pidfd)
            os.close(self._pidfd)
            self._pidfd = -1


class Hub:
    def __init__(
        self,
        door: Door,
        requests: Iterable[type[Request]],
        on_request: Callable[[Call, Request], None],
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self.calls: dict[bytes, Call] = {}
        self._decoder = msgspec.json.Decoder(Union[*requests])
        self._on_request = on_request
        self._pump_due = False
        self._socket = door.socket
        self._is_open = True
        self.loop.add_reader(self._socket.fileno(), self._pump)
        self._pump_soon()

    def close(self) -> None:
        """What arrives from now on waits for the next hub on this door."""
        for call in list(self.calls.values()):
            call.send(frames.CUT, b"")
            call._release()
        self._is_open = False
        self.loop.remove_reader(self._socket.fileno())

    def _transmit(self, identity: bytes, kind: bytes, payload: bytes) -> None:
        self._pump_soon()  # The descriptor is edge-triggered, and a send can swallow the edge.
        _send(self._socket, identity, _MORE)
        _send(self._socket, kind, _MORE)
        _send(self._socket, payload, _LAST)

    def _pump_soon(self) -> None:
        if not self._pump_due:
            self._pump_due = True
            self.loop.call_soon(self._pump)

    def _pump(self) -> None:
        self._pump_due, socket = False, self._socket
        for _ in range(_BATCH_MAX):
            if not self._is_open or not _get(socket, _EVENTS) & _READABLE:  # type: ignore[operator]
                return
            identity, parts = socket.recv(), [socket.recv(copy=False)]
            while parts[-1].more:
                parts.append(socket.recv(copy=False))
            if len(parts) == 3:
                self._deliver(identity, *parts)
        self._pump_soon()

    def _deliver(
        self, identity: bytes, version: zmq.Frame, kind: zmq.Frame, payload: zmq.Frame
    ) -> None:
        if call := self.calls.get(identity):
            if kind.bytes == frames.DATA and call.on_data:
                call.on_data(payload.bytes)
        elif kind.bytes == frames.REQUEST:
            # libzmq ends this with the peer's pid, as the kernel gives it.
            pid = int(str(payload.get("Peer-Address")).rpartition(":")[2])
            call = self.calls[identity] = Call(self, identity, pid)
            try:
                request = self._admit(version.bytes, payload.bytes)
            except Failure as failure:
                call.fail(failure)
                return
            call.send(frames.ACK, b"")
            if call.open:
                call._watch_client()
                self._on_request(call, request)

    def _admit(self, version: bytes, payload: bytes) -> Request:
        request: Request | msgspec.DecodeError
        try:
            request = self._decoder.decode(payload)
        except msgspec.DecodeError as error:
            request = error
        if version != frames.HELLO and not isinstance(request, Shutdown):
            raise unavailable(
                f"this command is version {version.decode(errors='replace')} and the service is "
                f"version {VERSION}; run `atenea shutdown`, then start the service again"
            )
        if not isinstance(request, Request):
            raise invalid(f"the service cannot read the request: {request}")
        if time.monotonic() > request.deadline_s:
            raise Failure(Kind.TIMEOUT, "the request arrived after its deadline")
        return request
