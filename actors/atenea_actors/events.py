"""The event stream: every change of state with its reason. Crashes also go to the notebook."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from atenea.render.text import harmless, paint
from atenea.store import incidents
from atenea_actors.history import KEPT_MAX, History
from atenea_supervision.node import Node, Observer
from atenea_wire.messages import Event

_BATCH_S = 0.02
_CALM_S = 10.0
_CALM_WAITS_MAX = 3
_COLOURS = {"ready": "green", "down": "red", "restarting": "amber", "refused": "red"}

Listener = Callable[[list[Event]], None]


class EventLog(Observer):
    def __init__(self, on_calm: Callable[[], object]) -> None:
        """`on_calm` is called after each burst of changes, and now and then during a long one."""
        self._on_calm = on_calm
        self._is_calm = True
        self.history = History()
        self._unheard = 0  # Listeners are served later, off the path from a crash to its restart.
        self._listeners: list[Listener] = []

    def add(self, path: str, state: str, reason: str | None = None, pid: int | None = None) -> None:
        self.history.add(path, state, pid, reason)
        if self._is_calm:
            self._is_calm = False
            self._await_calm(0, 0)
        if self._listeners:
            self._unheard += 1
            if self._unheard == 1:
                asyncio.get_running_loop().call_later(_BATCH_S, self.flush)
            elif self._unheard == KEPT_MAX:
                self.flush()

    def listen(self, listener: Listener) -> None:
        self.flush()  # What is already history is not news to the newcomer.
        self._listeners.append(listener)

    def unlisten(self, listener: Listener) -> None:
        self.flush()
        self._listeners.remove(listener)

    def flush(self) -> None:
        events, self._unheard = self.history.after(self.history.last - self._unheard), 0
        for listener in tuple(self._listeners) if events else ():
            listener(events)

    def changed(self, node: Node) -> None:
        self.add(node.path, node.state.value, node.reason, node.pid)

    def crashed(self, node: Node, error: BaseException) -> None:
        incidents.record("actor.crash", f"{node.path}: {type(error).__name__}: {error}", error)

    def incident(self, node: Node, detail: str) -> None:
        incidents.record("actor.fault", f"{node.path}: {detail}")

    def _await_calm(self, serial: int, waits: int) -> None:
        if (latest := self.history.last) == serial or waits == _CALM_WAITS_MAX:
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
