"""MCP calls, from their receipts: the list, and figures by tool and by chat."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import structs

from atenea.dashboard.answers import Answer, Query, as_needed, page
from atenea.dashboard.frugal import frugal
from atenea.dashboard.secrets import QUOTING
from atenea.store import receipts_query
from atenea.store.receipts import Receipt

RECENT_MAX = 10_000  # The figures are of this many calls.
_ERRORS = ("failed", "refused")
_read = frugal(receipts_query.select)


def listed(query: Query) -> Answer:
    found = as_needed(lambda limit: _select(query, limit), query.limit)
    return page(map(structs.asdict, found), query, "at")


def tools(query: Query) -> list[dict[str, Any]]:
    """The busiest first."""
    return _by_tool(_select(query, RECENT_MAX))


def chats(query: Query) -> list[dict[str, Any]]:
    """The latest first."""
    return [
        {"id": chat, "client": group[0].client, **_figures(group)}
        for chat, group in _grouped(_select(query, RECENT_MAX), "chat").items()
    ]


def chat(query: Query) -> dict[str, Any] | None:
    own = [receipt for receipt in _select(query, RECENT_MAX) if receipt.chat == query.name]
    if not own:
        return None
    details = {"tools": _by_tool(own), "recent": own[: query.limit]}
    return {"id": query.name, "client": own[0].client, **_figures(own), **details}


def _select(query: Query, limit: int) -> list[Receipt]:
    filters = {k: getattr(query, k) or None for k in ("tool", "server", "chat", "verdict", "since")}
    found = _read(**filters, limit=limit)
    return [structs.replace(r, failure=None) if r.error_code in QUOTING else r for r in found]


def _by_tool(found: Iterable[Receipt]) -> list[dict[str, Any]]:
    rows = [{"tool": tool, **_figures(group)} for tool, group in _grouped(found, "tool").items()]
    return sorted(rows, key=lambda row: (-row["calls"], row["tool"]))


def _grouped(found: Iterable[Receipt], key: str) -> dict[str, list[Receipt]]:
    groups = defaultdict(list)
    for receipt in found:
        groups[getattr(receipt, key)].append(receipt)
    return groups


def _figures(group: Sequence[Receipt]) -> dict[str, Any]:
    times_ms = sorted(each.duration_ms for each in group if each.duration_ms is not None)
    errors = [each for each in group if each.verdict in _ERRORS]

    def percentile(share: float) -> float | None:
        return times_ms[math.ceil(share * len(times_ms)) - 1] if times_ms else None

    return {
        "calls": len(group),
        "errors": len(errors),
        "p50_ms": percentile(0.5),
        "p95_ms": percentile(0.95),
        "max_ms": percentile(1),
        "last_at": group[0].at,
        "last_error": errors[0].failure or errors[0].error_code if errors else None,
    }
