"""What every actor of one tree shares."""

from __future__ import annotations

import os
import time

from msgspec import Struct

from atenea.settings.changes import changes
from atenea.settings.load import Settings
from atenea_actors.events import EventLog
from atenea_actors.file_watch import Watches
from atenea_actors.handover import Handover
from atenea_supervision.node import Node
from atenea_supervision.spawner import Spawner
from atenea_wire.door import Door
from atenea_wire.messages import Change


class SettingsChanged(Struct, frozen=True):
    """To each of `Context.followers`, which then reads `Context.settings`."""


class Context:
    root: Node

    def __init__(
        self,
        spawner: Spawner,
        settings: Settings,
        *,
        run_directory: str,
        door: Door | None,
        resident: bool,
        handover: Handover,
        events: EventLog,
    ) -> None:
        """A tree that is not `resident` serves one command, and starts only what that uses.

        One on a cluster's worker takes no requests, and has no `door`.
        """
        self.spawner = spawner
        self.settings = settings
        self.settings_error: str | None = None
        self.run_directory = run_directory
        self.door = door
        self.resident = resident
        self.handover = handover
        self.events = events
        self.environment = dict(os.environ)
        self.watches = Watches()
        self.followers: list[Node] = []
        self.started_s = time.monotonic()

    def adopt(self, settings: Settings) -> list[Change]:
        """Put new settings in force."""
        found = changes(self.settings, settings)
        self.settings, self.settings_error = settings, None
        self.handover.keep_settings(settings)
        for node in self.followers:
            node.tell(SettingsChanged())
        return found

    def find(self, path: str) -> Node | None:
        node: Node | None = self.root
        for name in path.split("/") if path != self.root.path else ():
            node = node.children.get(name) if node else None
        return node
