"""The answers that come from disk. The reader child gives them, since they may take long."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from msgspec import Struct, structs

from atenea.commission.records import Receipt, StepReceipt
from atenea.dashboard import calls, history, workflows
from atenea.dashboard.answers import Answer, Query, as_needed, page, window
from atenea.dashboard.errands import Errand
from atenea.dashboard.frugal import frugal
from atenea.dashboard.secrets import QUOTING, mask
from atenea.render.text import harmless
from atenea.render.traces import as_data
from atenea.store import backups, commissions, incidents, logs, traces, traces_db
from atenea_wire.failure import not_found

_LOG_LINES = 200
_LINE_MAX_CHARS = 2000
_ANSWERED = ("result", "raw", "discovered", "discoveries")  # Keys that hold what was found


class _Line(Struct):
    at: str
    line: str


def _logs(errand: Errand) -> Answer:
    """The core has checked that any path but a step's is in the tree."""
    path = errand.query.name
    if path.startswith("workflows/") and path.count("/") > 1:
        _, run, step = path.split("/", 2)
        path = workflows.log_path(run, step, errand.hidden)
    rows = []
    for line in logs.Reader(path).history(_LOG_LINES):
        # A progress bar redraws its line after a carriage return.
        text = line.text.rstrip(b"\r").rpartition(b"\r")[2].decode(errors="replace")
        if len(text) > _LINE_MAX_CHARS:  # Masked first, or the cut could leave half a secret.
            text = mask(harmless(text), errand.hidden)[:_LINE_MAX_CHARS] + "…"
        rows.append(_Line(line.stamp.decode().strip(), text))
    return Answer(rows)


def _sessions(errand: Errand) -> Answer:
    query, live = errand.query, errand.live
    if query.name:
        found = calls.chat(query)
        if not found and query.name not in live:
            raise not_found(f'there is no chat "{query.name[:80]}" among the recent ones')
        return Answer(_session(query.name, found, live))
    past = {row["id"]: row for row in calls.chats(query)}
    return Answer(*window([_session(id, past.get(id), live) for id in live | past], query))


def _session(id: str, figures: dict[str, Any] | None, live: dict[str, Any]) -> dict[str, Any]:
    return {"id": id, "connected": id in live, **(figures or {}), **live.get(id, {})}


@frugal
def _commissions(directory: str | None, query: Query) -> Answer:
    if not query.name:
        found = commissions.newest_first(directory) if directory else ()
        return page(map(_commission, found), query, "started")
    if not directory:
        raise not_found("no receipts are kept, since the settings say checkpoints = false")
    return Answer(_commission(commissions.read(directory, query.name)))


def _commission(receipt: Receipt) -> dict[str, Any]:
    row = structs.asdict(receipt)
    del row["plan"]  # It holds the payloads.
    return row | {"steps": list(map(_step, receipt.steps))}


def _step(step: StepReceipt) -> dict[str, Any]:
    row = _unanswered(msgspec.to_builtins(step))
    for each in (row, *row.get("attempts", ())):
        if each.get("failure_kind") in QUOTING:
            each["failure"] = each["failure_kind"]
    if step.failure_kind in QUOTING:
        row.get("review", {}).pop("reason", None)
    return row


def _unanswered(row: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in row.items() if key not in _ANSWERED}


def _traces(errand: Errand) -> Answer:
    query = errand.query
    with traces_db.opened() as db:
        if query.name:
            if (trace := traces.get(db, query.name)) is None:
                raise not_found(f'there is no trace "{query.name[:80]}"')
            return Answer(_unanswered(as_data(trace)))
        verdict = query.verdict or None
        found = as_needed(lambda limit: traces.find(db, verdict=verdict, limit=limit), query.limit)
        return page((_unanswered(as_data(trace)) for trace in found), query, "started_at")


def _incidents(errand: Errand) -> Answer:
    def newest_first() -> Iterator[dict[str, Any]]:
        every, unread = incidents.read(unread_only=False), incidents.count_unread()
        for number in range(len(every), 0, -1):
            marks = {"id": str(number), "unread": number > len(every) - unread}
            yield marks | structs.asdict(every[number - 1])

    return page(newest_first(), errand.query, "at")


ROUTES: dict[str, Callable[[Errand], Answer]] = {
    "workflows": lambda errand: workflows.answer(errand.query, errand.live, errand.hidden),
    "logs": _logs,
    "sessions": _sessions,
    "calls": lambda errand: calls.listed(errand.query),
    "tools": lambda errand: Answer(*window(calls.tools(errand.query), errand.query)),
    "runs": lambda errand: _commissions(errand.receipts, errand.query),
    "traces": _traces,
    "history": lambda errand: Answer(history.attempts(errand.base)),
    "spending": lambda errand: Answer(history.spending(errand.receipts)),
    "incidents": _incidents,
    "backups": lambda errand: Answer(*window(backups.describe(errand.backups), errand.query)),
}
