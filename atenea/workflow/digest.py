"""What a gate's approval is an approval of."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

import msgspec

from atenea.workflow.graph import Graph

SHOWN_CHARACTERS = 12


def digest(graph: Graph, replaces: Iterable[str] = ()) -> str:
    """SHA-256, in hex, of the whole graph and the ids that it replaces.

    For a proposal, pass the graph that `expand` returned. The order of steps matters, and the
    order of `replaces` does not. A graph read back from its record has the same digest.
    """
    data = msgspec.json.encode((graph, sorted(set(replaces))), order="deterministic")
    return hashlib.sha256(data).hexdigest()
