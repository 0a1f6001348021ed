"""The `chats` group, and what its chats share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from atenea.permissions import Effect
from atenea_actors.context import Context
from atenea_actors.gateway.backends import Backends
from atenea_actors.traits import Described
from atenea_supervision.supervisor import Group
from atenea_wire import messages

if TYPE_CHECKING:
    from atenea_actors.gateway.counter import Counter


class Chats(Group, Described):
    def __init__(self, context: Context, backends: Backends) -> None:
        # A shutdown lets calls finish, so what they run on stops afterwards.
        super().__init__("chats", escalate=False, needs=("mcp", "runners"))
        self.context = context
        self.backends = backends
        self.counter: Counter | None = None  # From the first chat on

    def describe(self, row: messages.Node) -> None:
        orchestrator = self.context.settings.file.orchestrator
        grant = [effect.value for effect in Effect if effect in orchestrator.client_grant]
        inherited = orchestrator.client_effects is None
        row.details = {"grant": grant, "inherited": inherited}
        if self.counter and (book := self.counter.book).lost:
            row.details["receipts_lost"] = book.lost
            row.note = f"{book.lost:,} receipts lost"
            if book.problem:
                row.well, row.reason = False, f"receipts cannot be written: {book.problem}"
