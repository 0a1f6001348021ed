"""The work on stored state that a short-lived child does, since it needs DuckDB or takes long."""

from __future__ import annotations

import sys

from msgspec import Struct

from atenea_wire.failure import Kind

ARGV = (sys.executable, "-I", "-m", "atenea.store.chore_child")
LOCK_PATIENCE_S = 5.0
SPARED_MAX = 1000  # Of the runs past their age that can be resumed, and as many commissions


class Flush(Struct, frozen=True, tag=True):
    base: str
    patience_s: float = LOCK_PATIENCE_S


class Compact(Struct, frozen=True, tag=True):
    base: str


class Clear(Struct, frozen=True, tag=True):
    base: str
    capability: str  # Each of the three is "" for any.
    repository: str
    implementation: str


class Expire(Struct, frozen=True, tag=True):
    receipts: str
    before_s: float


class Copy(Struct, frozen=True, tag=True):
    directory: str
    keep: int
    base: str
    receipts: str
    settings_text: str | None
    patience_s: float = LOCK_PATIENCE_S


Chore = Flush | Compact | Clear | Expire | Copy


class Done(Struct, frozen=True):
    message: str  # What was done, or why it was not
    failure: Kind | None = None
    count: int = 0
    path: str | None = None
