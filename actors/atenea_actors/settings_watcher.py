"""The actor that reloads the settings when their file is saved."""

from __future__ import annotations

import asyncio
import os
import time

from atenea import paths
from atenea.settings import load
from atenea_actors.context import Context
from atenea_actors.file_watch import PathWatch
from atenea_supervision import shortage
from atenea_supervision.actor import Actor
from atenea_supervision.node import Node
from atenea_wire.failure import Failure
from atenea_wire.messages import Change

# Half of a file can be valid settings, and loading it would stop the other half's processes.
SETTLE_S = 1.0
_EVENT_PATH = "settings"


async def reload(context: Context) -> list[Change]:
    """Reread the file now. A `Failure` leaves the last good settings in force."""
    before = context.settings
    path = before.path or load.locate(None)
    try:
        text = await asyncio.to_thread(load.read, path)
        if (text, path) == (before.text, before.path):
            context.settings_error = None
            return []
        settings = await asyncio.to_thread(load.parse, text, path)
    except Failure as failure:
        if shortage.of(failure):  # Which says nothing of the file.
            raise
        if context.settings_error != failure.message:
            context.events.add(_EVENT_PATH, "refused", failure.message)
        context.settings_error = failure.message
        raise
    if context.settings is not before:  # Another reload overtook this one.
        return await reload(context)
    found = context.adopt(settings)
    summary = ", ".join(f"{change.action} {change.path}" for change in found[:8])
    more = f" and {len(found) - 8:,} more" if len(found) > 8 else ""
    context.events.add(_EVENT_PATH, "reloaded", summary + more or "nothing changes")
    return found


class SettingsWatcher(Actor[Node]):
    def __init__(self, context: Context, node: Node) -> None:
        super().__init__(node)
        self._context = context
        self._path = context.settings.path or paths.default_settings()
        self._watch = PathWatch(context.watches, [self._path], self.post)
        self._touched = asyncio.Event()

    def on_start(self) -> None:
        self.task(self._follow())

    def on_receive(self, message: object) -> None:
        self._touched.set()

    def on_stop(self) -> None:
        self._watch.close()

    async def _follow(self) -> None:
        while True:
            await self._touched.wait()
            await self._let_settle()
            self._touched.clear()
            try:
                await reload(self._context)
            except Failure as failure:  # `status` shows what is wrong with the file.
                if shortage.of(failure):
                    self._touched.set()

    async def _let_settle(self) -> None:
        version = self._version()
        # The file's own time shortens only the first wait, since the wall clock can step.
        age_s = time.time() - version[0] / 1e9 if version else 0
        wait_s = SETTLE_S - min(max(age_s, 0), SETTLE_S / 2)
        while True:
            await asyncio.sleep(wait_s)
            if version == (version := self._version()):
                return
            wait_s = SETTLE_S

    def _version(self) -> tuple[int, int, int] | None:
        try:
            status = os.stat(self._path)
        except OSError:
            return None
        return status.st_ctime_ns, status.st_size, status.st_ino
