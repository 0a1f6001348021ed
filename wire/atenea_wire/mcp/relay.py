"""The bridge's end of `atenea_wire.mcp.stream`: stdio on one side, and any core on the other.

It reads JSON only when something has gone wrong, and imports pyzmq and nothing else that is slow.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import zmq

from atenea_wire import frames
from atenea_wire.client import PATIENCE_S, Call, Interrupted, NotRunning
from atenea_wire.failure import Failure, Kind
from atenea_wire.mcp import stream
from atenea_wire.mcp.lines import TOO_LARGE, Splitter, Unread, expect_large_messages

_CHUNK_BYTES = 1 << 16
_UNWRITTEN_MAX_BYTES = 16 << 20  # Beyond this, a client that does not read is not read either.
_RETRY_S = 0.05
_RETRY_IDLE_S = 1.0
_ABSENCE_S = 10.0  # A service that is away for less is being restarted, and calls wait for it.
_LAST_CALLS_S = 3.0  # After the end of input, the wait for each further answer
_LAST_LIST_S = 10.0
_PEEK_S = 1.0
_SMALL_BYTES = 4096
_OPEN_MAX_LINES = 4 * stream.WINDOW_LINES  # Calls alone never get here: a core refuses them sooner.
_INVALID_REQUEST, _INTERNAL_ERROR = -32600, -32603
_MORE, _LAST = int(zmq.SNDMORE | zmq.NOBLOCK), int(zmq.NOBLOCK)
_EVENTS, _READABLE = int(zmq.EVENTS), int(zmq.POLLIN)
# pyzmq's own methods, without the Python layer that would double their cost
_send, _get = zmq.backend.Socket.send, zmq.backend.Socket.get


class Relay:
    def __init__(
        self, directory: str, fields: dict[str, Any], record: Callable[[str, str | None, str], None]
    ) -> None:
        """`record` is given the tool, error code and reason of each call that reaches no core."""
        self._record = record
        self._directory = directory
        self._fields = fields
        self._poll = select.poll()
        self._lines = Splitter()
        self._call: Call | None = None
        self._monitor_fd = -1
        self._is_open = False
        self._was_open = False
        self._count = 0
        self._unsent: deque[bytes] = deque()
        self._sent: dict[int, bytes] = {}  # By number, until settled
        self._window_bytes = 0  # Of both
        self._unwritten = bytearray()
        self._untold_bytes = 0  # Received from this core, and not yet reported as taken
        self._retry_at_s = 0.0
        self._absent_since_s: float | None = None
        self._leave_at_s: float | None = None  # Set at the end of input.
        self._peek_at_s: float | None = None  # Set while the window is full.
        self._watched = (0, 0)

    def run(self) -> None:
        """Until the client leaves. Raises `Failure` if the first core refuses the chat."""
        expect_large_messages()
        self._connect(PATIENCE_S)
        was_blocking = os.get_blocking(1)
        os.set_blocking(1, os.isatty(1))
        self._poll.register(0, 0)
        self._poll.register(1, 0)
        try:
            while self._turn():
                pass
            self._fail_all(list(self._sent.values()), why := "the client's input ended first")
            self._fail_held(why)
        finally:
            os.set_blocking(1, was_blocking)

    def _turn(self) -> bool:
        self._exchange()
        timeout_s = None if self._call else self._reconnect()
        if self._call and timeout_s is not None:
            return True
        if self._leave_at_s is not None and not self._unwritten:
            left_s = self._leave_at_s - time.monotonic()
            if left_s <= 0 or not (self._sent or self._unsent or not self._was_open):
                return False
            timeout_s = min(timeout_s or left_s, left_s)
        if (peek_in_s := self._watch_client()) is not None:
            timeout_s = min(timeout_s or peek_in_s, peek_in_s)
        for fd, events in self._poll.poll(timeout_s and timeout_s * 1000):
            if fd == 0:
                self._read()
            elif fd == 1:
                if events != select.POLLOUT:
                    raise BrokenPipeError
                self._write(b"")
            elif fd == self._monitor_fd and self._call and self._call.monitor.poll(0):
                self._exchange(sending=False)  # Its last frames arrive before the disconnection.
                self._lose(Interrupted().message)
        return True

    def _watch_client(self) -> float | None:
        """Returns the time until a client whose window is full is read all the same."""
        lines, peek_in_s = len(self._sent) + len(self._unsent), None
        if lines < stream.WINDOW_LINES and self._window_bytes < stream.WINDOW_BYTES:
            self._peek_at_s = None
        else:
            self._peek_at_s = self._peek_at_s or time.monotonic() + _PEEK_S
            peek_in_s = max(0.0, self._peek_at_s - time.monotonic()) or None
        has_room = (
            peek_in_s is None
            and lines < _OPEN_MAX_LINES
            and len(self._unwritten) < _UNWRITTEN_MAX_BYTES
        )
        wanted = (has_room and self._leave_at_s is None, bool(self._unwritten))
        if wanted != self._watched:
            self._watched = wanted
            self._poll.register(0, select.POLLIN)
            if not wanted[0]:
                self._poll.unregister(0)
            self._poll.register(1, select.POLLOUT if wanted[1] else 0)
        return peek_in_s

    def _read(self) -> None:
        try:
            data = os.read(0, _CHUNK_BYTES)
        except BlockingIOError:
            return
        except ConnectionResetError:
            data = b""
        overfull = self._window_bytes >= stream.WINDOW_BYTES
        for line in self._lines.feed(data or b"\n"):
            self._peek_at_s = None
            if isinstance(line, Unread):
                if line.tail is not None:
                    self._refuse(line, _INVALID_REQUEST, f"the message is {TOO_LARGE}")
            elif overfull and len(line) > _SMALL_BYTES:
                why = f"this chat has {stream.WINDOW_BYTES >> 20} MiB of requests open"
                self._refuse(Unread(line, line), _INTERNAL_ERROR, f"{why}; wait for some to end")
            elif line and not line.isspace():
                self._unsent.append(line)
                self._window_bytes += len(line)
        if not data:
            self._linger()

    def _refuse(self, line: Unread, code: int, text: str) -> None:
        if (tool := line.tool) is not None:
            self._record(
                tool, "unavailable" if code == _INTERNAL_ERROR else "invalid_arguments", text
            )
        if line.is_answer:  # Its id is the service's, which is who must hear of it.
            error = {"jsonrpc": "2.0", "id": line.id, "error": {"code": code, "message": text}}
            self._unsent.append(instead := json.dumps(error).encode())
            self._window_bytes += len(instead)
        else:
            self._answer(line.id, code, text)

    def _linger(self) -> None:
        """A client that is piped into the bridge still expects its answers."""
        lists = any(b'"tools/list"' in line[:200] for line in (*self._sent.values(), *self._unsent))
        self._leave_at_s = time.monotonic() + (_LAST_LIST_S if lists else _LAST_CALLS_S)

    def _write(self, data: bytes) -> None:
        try:
            if self._unwritten or not data:
                self._unwritten += data
                del self._unwritten[: os.write(1, self._unwritten)]
            elif (written := os.write(1, data)) < len(data):
                self._unwritten += memoryview(data)[written:]
        except BlockingIOError:
            self._unwritten = self._unwritten or bytearray(data)

    def _exchange(self, *, sending: bool = True) -> None:
        """Ends by finding nothing to read, which is what arms the socket's descriptor."""
        while call := self._call:
            socket = call.socket
            if sending and self._is_open:
                self._send_what_waits(socket)
            if not _get(socket, _EVENTS) & _READABLE:  # type: ignore[operator]
                return
            kind, payload = socket.recv(), socket.recv()
            if kind == frames.DATA:
                self._take(payload)
            elif kind == frames.CUT:
                self._lose(Interrupted().message)
            elif kind == frames.END:
                self._lose(None)
                if int(payload) == stream.CRASHED:
                    self._retry_at_s += _RETRY_IDLE_S
            elif kind == frames.FAIL:
                failure = json.loads(payload)
                if not self._was_open:
                    raise Failure(Kind(failure["kind"]), failure["message"])
                refused = not self._is_open
                self._lose(failure["message"])
                if refused:
                    self._fail_held(failure["message"])
                self._retry_at_s = time.monotonic() + _RETRY_IDLE_S

    def _send_what_waits(self, socket: zmq.Socket[bytes]) -> None:
        try:
            while self._untold_bytes - len(self._unwritten) >= stream.TAKEN_BYTES:
                _transmit(socket, stream.TAKEN)
                self._untold_bytes -= stream.TAKEN_BYTES
            while self._unsent:
                _transmit(socket, self._unsent[0])
                self._count += 1
                self._sent[self._count] = self._unsent.popleft()
        except zmq.Again:
            pass  # The descriptor will say when there is room.

    def _take(self, payload: bytes) -> None:
        head, _, message = payload.partition(b" ")
        if head == stream.MEMENTO:
            self._fields["memento"] = message.decode()
            return
        if message:
            self._untold_bytes += len(message)
            self._write(message + b"\n")
        if head == stream.OPEN:
            self._is_open = self._was_open = True
        elif head != stream.TELL:
            self._window_bytes -= len(self._sent.pop(int(head), b""))
            if self._leave_at_s is not None:
                self._leave_at_s = max(self._leave_at_s, time.monotonic() + _LAST_CALLS_S)

    def _connect(self, patience_s: float) -> None:
        fields = self._fields | {"deadline_s": time.monotonic() + 3600}
        self._call = call = Call(self._directory, "bridge", fields, patience_s)
        self._monitor_fd = call.monitor.fileno()
        self._poll.register(call.socket.fileno(), select.POLLIN)
        self._poll.register(self._monitor_fd, select.POLLIN)
        self._absent_since_s, self._count, self._untold_bytes = None, 0, 0
        if call.monitor.poll(0):  # Which also arms its descriptor.
            self._lose(None)

    def _lose(self, why: str | None) -> None:
        """With no `why`, the core acted on nothing that is open."""
        if (call := self._call) is None:
            return
        self._poll.unregister(call.socket.fileno())
        self._poll.unregister(self._monitor_fd)
        call.close()
        self._retry_at_s = time.monotonic() + _RETRY_S
        self._call, self._is_open = None, False
        sent, self._sent = list(self._sent.values()), {}
        for line in reversed(sent):
            if why is None or all(m.get("method") != "tools/call" for m in _messages(line)):
                self._unsent.appendleft(line)
            else:
                self._window_bytes -= len(line)
                self._fail_all([line], f"{why}; the call may or may not have run")

    def _reconnect(self) -> float:
        """Returns how long to wait before the next try. It never starts a service."""
        self._sift_held()
        if (left_s := self._retry_at_s - time.monotonic()) > 0:
            return left_s
        try:
            self._connect(_RETRY_S)
        except NotRunning as failure:
            self._absent_since_s = self._absent_since_s or time.monotonic()
            if time.monotonic() - self._absent_since_s > _ABSENCE_S:
                self._fail_held(failure.message)
                return _RETRY_IDLE_S
        except Failure:
            self._absent_since_s = None  # It holds its lock, so a core is on its way.
        return _RETRY_S

    def _sift_held(self) -> None:
        """A call that is cancelled while it waits never runs, and a ping needs no core."""
        small = {line: _messages(line) for line in self._unsent if len(line) < _SMALL_BYTES}
        cancelled = [
            message["params"].get("requestId")
            for message, *_ in small.values()
            if message.get("method") == "notifications/cancelled"
            and isinstance(message.get("params"), dict)
        ]
        for line in list(self._unsent) if cancelled or b'"ping"' in b"".join(small) else ():
            message, *more = small.get(line) or _messages(line)
            if more or "id" not in message:
                continue
            if message.get("method") == "ping":
                self._emit({"jsonrpc": "2.0", "id": message["id"], "result": {}})
            elif message.get("method") == "tools/call" and message["id"] in cancelled:
                self._record(_tool(message), None, "its client cancelled it")
            else:
                continue
            self._unsent.remove(line)
            self._window_bytes -= len(line)

    def _fail_held(self, why: str) -> None:
        held, self._unsent, self._window_bytes = list(self._unsent), deque(), 0
        for message in (message for line in held for message in _messages(line)):
            if message.get("method") == "tools/call":
                self._record(_tool(message), "unavailable", why)
        self._fail_all(held, why)

    def _fail_all(self, lines: list[bytes], why: str) -> None:
        for line in lines:
            for message in _messages(line):
                if "method" in message and "id" in message:
                    self._answer(message["id"], _INTERNAL_ERROR, f"{Kind.UNAVAILABLE}: {why}")

    def _answer(self, id: object, code: int, text: str) -> None:
        self._emit({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": text}})

    def _emit(self, message: dict[str, Any]) -> None:
        self._write(json.dumps(message).encode() + b"\n")


def _transmit(socket: zmq.Socket[bytes], payload: bytes) -> None:
    _send(socket, frames.HELLO, _MORE)
    _send(socket, frames.DATA, _MORE)
    _send(socket, payload, _LAST)


def _tool(call: dict[str, Any]) -> str:
    name = call["params"].get("name") if isinstance(call.get("params"), dict) else None
    return name if isinstance(name, str) else ""


def _messages(line: bytes) -> list[dict[str, Any]]:
    """One, or those of a batch. An empty one stands for what cannot be read."""
    with contextlib.suppress(ValueError, RecursionError):
        value = json.loads(line.decode("utf-8-sig", "replace"))
        items = value if isinstance(value, list) else [value]
        return [item for item in items if isinstance(item, dict)] or [{}]
    return [{}]
