"""Agents' runs: one in full, and many as a table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec

from atenea.render.progress import COLOURS, status_word
from atenea.render.text import brief, columns, harmless, labelled, paint
from atenea.render.workflow import one_line
from atenea.store.traces import Trace
from atenea.workflow.compiler import usd
from atenea_supervision.logs import timestamp
from atenea_wire.agent import Spent


def as_data(trace: Trace) -> dict[str, Any]:
    """One flat object: the row, and the report under the keys of the wire."""
    row = msgspec.structs.asdict(trace)
    del row["owner"], row["report"], row["so_far"]
    row["started_at"] = timestamp(trace.started_at)
    row["ended_at"] = timestamp(trace.ended_at) if trace.ended_at else None
    report = msgspec.to_builtins(trace.report) or {}
    return row | {"verdict": None, "reason": None, "result": {}} | report


def outcome(done: Sequence[Trace]) -> dict[str, Any]:
    """The answer that stands, its review, and the runs before them."""
    answer = next(trace for trace in reversed(done) if not trace.reviews)
    review = done[-1] if done[-1].reviews else None
    earlier = [as_data(trace) for trace in done[: done.index(answer)]]
    return as_data(answer) | {"review": review and as_data(review), "earlier": earlier}


def verdict_only(done: Sequence[Trace]) -> str:
    return "".join(f"{trace.id}  {trace.type}  {_verdict(trace)}\n" for trace in done)


def detail(trace: Trace, colour: bool) -> str:
    pairs = [("agent", f"{trace.type}  {trace.id}")]
    if trace.run:
        pairs.append(("step", f"{trace.run}/{trace.step}"))
    if trace.retry_of:
        pairs.append(("attempt", f"{trace.attempt}, after {trace.retry_of}"))
    if trace.reviews:
        pairs.append(("reviews", trace.reviews))
    tail = []
    if report := trace.report:
        if report.reason:
            tail.append(("reason", f"{report.reason.kind}: {report.reason.text}"))
        if report.stopped_at:
            tail.append(("stopped at", report.stopped_at))
        if model := report.observed_model or report.requested_model:
            tail.append(("model", model))
        tail += (("notice", notice) for notice in report.notices)
        tail += (("discovered", f"{found.level}: {found.note}") for found in report.discovered)
        tail += (("took", _took(trace)), ("spent", _spent(report.spent)))
        for name, value in report.result.items():
            tail.append(
                (
                    f"  {name}",
                    value.rstrip("\n")
                    if isinstance(value, str)
                    else msgspec.json.encode(value).decode(),
                )
            )
    verdict = paint(_verdict(trace), COLOURS.get(report.verdict if report else ""), colour)
    return labelled(
        [*pairs, ("verdict", verdict), *((label, harmless(text)) for label, text in tail)]
    )


def table(found: Sequence[Trace]) -> str:
    rows = [
        ("ID", "TYPE", "VERDICT", "ATTEMPT", "RETRY OF", "REVIEWS", "STARTED", "TOOK", "SPENT", "")
    ]
    for trace in found:
        report = trace.report
        reason = report and report.verdict != "ok" and report.reason
        rows.append(
            (
                trace.id,
                trace.type,
                _verdict(trace) + "*" * trace.swept,
                str(trace.attempt),
                trace.retry_of or "",
                trace.reviews or "",
                timestamp(trace.started_at)[:19] + "Z",
                _took(trace),
                usd(report.spent.usd)
                if report and report.spent and report.spent.usd is not None
                else "unmeasured" * bool(report and report.spent),
                one_line(f"{reason.kind}: {reason.text}" if reason else trace.task.objective, 60),
            )
        )
    swept = "* nobody saw it end\n" * any(t.swept for t in found)
    return columns(rows) + _in_all(found) + swept


def _in_all(found: Sequence[Trace]) -> str:
    spent = [trace.report.spent for trace in found if trace.report and trace.report.spent]
    prices = [each.usd for each in spent if each.usd is not None]
    if not spent:
        return ""
    unpriced = f", and {len(spent) - len(prices):,} unmeasured" * (len(prices) < len(spent))
    return f"spent in all: {usd(sum(prices)) + unpriced if prices else 'unmeasured'}\n"


def _verdict(trace: Trace) -> str:
    return status_word(trace.report.verdict, trace.report.completeness) if trace.report else "open"


def _took(trace: Trace) -> str:
    seen = trace.ended_at and not trace.swept
    return brief(max(0.0, (trace.ended_at or 0) - trace.started_at)) if seen else ""


def _spent(spent: Spent | None) -> str:
    figures = msgspec.structs.asdict(spent or Spent())
    price, priced_by = figures.pop("usd"), figures.pop("priced_by")
    tokens = [f"{n:,} {name.replace('_', ' ')}" for name, n in figures.items() if n is not None]
    return ", ".join(["unmeasured" if price is None else f"{usd(price)} ({priced_by})", *tokens])
