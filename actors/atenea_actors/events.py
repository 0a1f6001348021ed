"""The event stream: every change of state with its reason. Crashes also go to the notebook."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Callable

from atenea.render.text import harmless, paint
from atenea.store import incidents
from atenea_supervision.logs import timestamp
from atenea_supervision.node import Node, Observer
from atenea_wire.messages import Event

HISTORY_MAX = 10_000
_BATCH_S = 0.02
_CALM_S = 10.0
_CALM_WAITS_MAX = 3
_COLOURS = {"ready": "green", "down": "red", "restarting": "amber", "refused": "red"}

_Record = tuple[int, float, str, str, int | None, str | None]
Listener = Callable[[list[Event]], None]


class EventLog(Observer):
    def __init__(self, on_calm: Callable[[], object]) -> None:
        """`on_calm` is called after each burst of changes, and now and then during a long one."""
        self._on_calm = on_calm
        self._is_calm = True
        # Tuples, and listeners served later, keep this off the path from a crash to its restart.
        self._history: deque[_Record] = deque(maxlen=HISTORY_MAX)
        self._pending: list[_Record] = []
        self._serials = itertools.count(1)
        self._listeners: list[Listener] = []

    def add(self, path: str, state: str, reason: str | None = None, pid: int | None = None) -> None:
        record = (next(self._serials), time.time(), path, state, pid, reason)
        self._history.append(record)
        if self._is_calm:
            self._is_calm = False
            self._await_calm(0, 0)
        if self._listeners:
            if not self._pending:
                asyncio.get_running_loop().call_later(_BATCH_S, self.flush)
            self._pending.append(record)

    def history(self) -> list[Event]:
        return list(map(_event, self._history))

    def listen(self, listener: Listener) -> None:
        self.flush()  # What is already history is not news to the newcomer.
        self._listeners.append(listener)

    def unlisten(self, listener: Listener) -> None:
        self.flush()
        self._listeners.remove(listener)

    def flush(self) -> None:
        events, self._pending = list(map(_event, self._pending)), []
        for listener in tuple(self._listeners) if events else ():
            listener(events)

    def changed(self, node: Node) -> None:
        self.add(node.path, node.state.value, node.reason, node.pid)

    def crashed(self, node: Node, error: BaseException) -> None:
        incidents.record("actor.crash", f"{node.path}: {type(error).__name__}: {error}", error)

    def incident(self, node: Node, detail: str) -> None:
        incidents.record("actor.fault", f"{node.path}: {detail}")

    def _await_calm(self, serial: int, waits: int) -> None:
        if (latest := self._history[-1][0]) == serial or waits == _CALM_WAITS_MAX:
            self._is_calm = True
            self._on_calm()
        else:
            asyncio.get_running_loop().call_later(_CALM_S, self._await_calm, latest, waits + 1)


def draw(event: Event, colour: bool) -> str:
    state = paint(f"{event.state:<10}", _COLOURS.get(event.state), colour)
    cause, *output = harmless(event.reason or "").split("\n")
    pid = f"pid {event.pid}" if event.pid else ""
    line = f"{event.at}  {state}  " + "  ".join(filter(None, (harmless(event.path), pid, cause)))
    return "\n    > ".join([line, *output[-3:]]) + "\n"


def _event(record: _Record) -> Event:
    serial, at_s, *rest = record
    return Event(serial, timestamp(at_s), *rest)  # type: ignore[arg-type]
