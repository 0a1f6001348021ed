"""Receipts that a bridge writes itself, for calls that it hands to no core."""

from __future__ import annotations

import os
import time

import msgspec

from atenea.store import receipts
from atenea_supervision.logs import timestamp
from atenea_wire.mcp.serving import Memento


def record(memento: str, tool: str, code: str | None, text: str) -> None:
    """With no `code`, its client cancelled it."""
    chat = msgspec.json.decode(memento, type=Memento)
    if chat.receipts:
        id, client = os.urandom(8).hex(), chat.greeter.name if chat.greeter else None
        at = timestamp(time.time())
        receipts.add_from_outside(receipts.turned_away(id, at, chat.name, client, tool, code, text))
