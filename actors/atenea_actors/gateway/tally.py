"""Counts of calls, for `status`."""

from __future__ import annotations

from msgspec import Struct, structs

from atenea.render.text import count
from atenea_wire import messages


class Tally(Struct):
    calls: int = 0
    errors: int = 0  # Refusals too
    in_flight: int = 0

    def show(self, row: messages.Node) -> str:
        """Put the figures in the row's details, and return them in words."""
        row.details = row.details | structs.asdict(self)
        calls, errors = count(self.calls, "call"), count(self.errors, "error")
        return f"{calls}, {errors}, {self.in_flight:,} in flight"
