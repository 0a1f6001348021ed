"""What `atenea run` prints. A thread writes it, so that a stalled terminal stalls nothing else."""

from __future__ import annotations

import contextlib
import os
import queue
import threading
from collections import Counter

from atenea_actors import events
from atenea_wire.messages import Event

_BACKLOG_MAX = 1000
_BURST_MAX = 20
_LAST_WORDS_S = 0.5


class Console:
    def __init__(self) -> None:
        self._colour = os.isatty(1) and not os.environ.get("NO_COLOR")
        self._queue: queue.Queue[str | None] = queue.Queue(_BACKLOG_MAX)
        self._dropped = False
        self._thread = threading.Thread(target=self._write, name="console", daemon=True)
        self._thread.start()

    def say(self, text: str) -> None:
        try:
            self._queue.put_nowait("(some lines were dropped)\n" * self._dropped + text)
            self._dropped = False
        except queue.Full:
            self._dropped = True

    def show(self, batch: list[Event]) -> None:
        news = [event for event in batch if _is_news(event)]
        text = "".join(events.draw(event, self._colour) for event in news[:_BURST_MAX])
        if rest := Counter(event.state for event in news[_BURST_MAX:]):
            tally = ", ".join(f"{number:,} {state}" for state, number in rest.items())
            text += f"... and {tally}; `atenea events` has them all\n"
        if text:
            self.say(text)

    def close(self) -> None:
        with contextlib.suppress(queue.Full):
            self._queue.put_nowait(None)
            self._thread.join(_LAST_WORDS_S)

    def _write(self) -> None:
        with contextlib.suppress(OSError):  # The reader has gone; supervision goes on.
            while (text := self._queue.get()) is not None:
                data = text.encode(errors="replace")
                while data:
                    data = data[os.write(1, data) :]


def _is_news(event: Event) -> bool:
    """Leave out the routine of Atenea's own actors, and the steps between two states."""
    if event.state in ("starting", "stopping"):
        return event.state == "stopping" and event.reason not in (None, "shut down")
    if "/" not in event.path or event.path.startswith(("upkeep/", "control/")):
        return event.reason is not None
    return not event.path.startswith(("workflows/", "chats/"))
