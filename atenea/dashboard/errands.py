"""What the core asks of the reader child, and what comes back."""

from __future__ import annotations

import struct
import sys
from typing import Any

from msgspec import Struct

from atenea.dashboard.answers import Query
from atenea_wire.failure import Kind

ARGV = (sys.executable, "-I", "-m", "atenea.dashboard.reader_child")
LISTS = ("calls", "tools", "history", "spending", "incidents", "backups")
ROUTES = (*LISTS, "workflows", "logs", "sessions", "runs", "traces")
LENGTH = struct.Struct("!I")  # Before each message, which is MessagePack


class Errand(Struct, frozen=True):
    query: Query
    hidden: set[str]
    base: str
    backups: str
    receipts: str | None
    live: dict[str, Any]  # The details of the chats or runs that are in the tree, by name


class Result(Struct, frozen=True):
    body: bytes  # JSON, or the failure's message
    cpu_s: float
    failure: Kind | None = None
