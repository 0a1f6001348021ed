"""What the scanning child is asked to do."""

from __future__ import annotations

import sys

from msgspec import Struct

from atenea.providers.search.query import Query

ARGV = (sys.executable, "-I", "-m", "atenea.providers.search.scan")


class Job(Struct, frozen=True):
    query: Query | None = None  # None asks for a fingerprint of the sources.
    only: frozenset[str] | None = None  # If given, only these files are read...
    or_above_bytes: int = 0  # ...and those larger than this.
