"""One row for each run of an agent: opened before the spawn, and closed with its answer."""

from __future__ import annotations

import sqlite3
from collections.abc import Collection, Iterable
from json import dumps
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from atenea.agents import assignment
from atenea.store import traces_db
from atenea.store.owners import is_held, owner_key
from atenea_supervision.logs import timestamp
from atenea_wire.agent import Costs, Level, PastRun, Reason, Report, Subject, Task, Verdict
from atenea_wire.failure import Kind

_COST_ROWS_MAX = 2000
_AMONG_ROOTS = "json_extract(CAST(json AS TEXT), '$.root') IN (SELECT value FROM json_each(?))"
_SMALL_RESULT_BYTES = 16 << 10


class Trace(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    type: str
    task: Task
    repository: str
    root: str
    owner: str
    started_at: float
    attempt: int = 1
    depth: int = 1
    parent_id: str | None = None
    retry_of: str | None = None
    reviews: str | None = None
    run: str | None = None
    step: str | None = None
    share_usd: float | None = None
    ended_at: float | None = None
    report: Report | None = None  # None while it is open.
    so_far: Report | None = None  # What is known while it is open, should nobody see it end
    swept: bool = False  # Closed by someone who did not see it end.

    def card(self) -> Subject:
        assert self.report is not None
        return assignment.subject_card(self.id, self.type, self.attempt, self.task, self.report)


_TRACE = msgspec.json.Decoder(Trace)
_RESULT = msgspec.json.Decoder(dict[str, Any])


def save(db: sqlite3.Connection, trace: Trace) -> None:
    """The result stands apart, so that a listing need not read it."""
    verdict = result = None
    if report := trace.report:
        verdict, result = report.verdict.value, msgspec.json.encode(report.result)
        trace = replace(trace, report=replace(report, result={}))
    db.execute(
        "INSERT INTO traces VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE"
        " SET verdict = excluded.verdict, json = excluded.json, result = excluded.result",
        (
            trace.id,
            trace.type,
            trace.run,
            trace.started_at,
            verdict,
            msgspec.json.encode(trace),
            result,
        ),
    )


def is_large(trace: Trace) -> bool:
    return len(msgspec.json.encode(trace.report)) > _SMALL_RESULT_BYTES


def get(db: sqlite3.Connection, trace_id: str) -> Trace | None:
    query = "SELECT json, result FROM traces WHERE id = ?"
    row = db.execute(query, (traces_db.as_text(trace_id),)).fetchone()
    if row is None:
        return None
    trace = _TRACE.decode(row[0])
    if trace.report is None:
        return trace
    return replace(trace, report=replace(trace.report, result=_RESULT.decode(row[1])))


def find(
    db: sqlite3.Connection,
    *,
    agent: str | None = None,
    verdict: str | None = None,
    is_open: bool | None = None,
    since: float | None = None,
    roots: Collection[str] | None = None,
    limit: int = 0,
) -> list[Trace]:
    """Newest first, and without their results."""
    agent = agent and traces_db.as_text(agent)
    wanted = {"type = ?": agent, "verdict = ?": verdict, "started_at >= ?": since}
    if roots is not None:
        wanted[_AMONG_ROOTS] = dumps(list(roots))
    given = {clause: value for clause, value in wanted.items() if value is not None}
    openness = {None: "TRUE", True: "verdict IS NULL", False: "verdict IS NOT NULL"}[is_open]
    where = " AND ".join([openness, *given])
    order = "+rowid" if is_open else "rowid"  # The plus keeps it from passing their index over.
    query = f"SELECT json FROM traces WHERE {where} ORDER BY {order} DESC LIMIT ?"
    return [_TRACE.decode(json) for (json,) in db.execute(query, (*given.values(), limit or -1))]


def history(db: sqlite3.Connection, agent: str, root: str) -> list[PastRun]:
    rows = []
    for trace in find(db, agent=agent, is_open=False, limit=assignment.HISTORY_RUNS):
        assert trace.report is not None and trace.ended_at is not None
        # What was found about one repository is no fact about another.
        notes = (
            n for n in trace.report.discovered if trace.root == root or n.level != Level.REPOSITORY
        )
        report = replace(trace.report, discovered=tuple(notes))
        rows.append(
            assignment.past_run(trace.id, trace.task.objective, report, timestamp(trace.ended_at))
        )
    return rows


def costs(
    db: sqlite3.Connection, agents: Iterable[str], repository: str, root: str
) -> Costs | None:
    """From the latest workflow steps of this repository, or of the machine if it has none."""
    query = (
        "SELECT json FROM traces WHERE run NOTNULL AND verdict NOTNULL ORDER BY rowid DESC LIMIT ?"
    )
    every = [_TRACE.decode(json) for (json,) in db.execute(query, (_COST_ROWS_MAX,))]
    here = [trace for trace in every if trace.root == root]
    rows = (
        assignment.CostRow(t.type, t.share_usd or 0.0, spent_usd(t.report)) for t in here or every
    )
    return assignment.cost_table(rows, agents, repository if here else None)


def spent_usd(report: Report | None) -> float | None:
    return report.spent.usd if report and report.spent else None


def sweep(db: sqlite3.Connection, now: float, *, run: str | None = None) -> None:
    """Close the open rows whose owner has gone, and all of `run`, which the caller holds."""
    reason = Reason(Kind.UNAVAILABLE, "nobody saw it end: the Atenea that started it is gone")
    for (json,) in db.execute("SELECT json FROM traces WHERE verdict IS NULL").fetchall():
        trace = _TRACE.decode(json)
        if (run and trace.run == run) or not is_held(owner_key(trace.owner)):
            report = replace(trace.so_far or Report(Verdict.INCOMPLETE), reason=reason)
            save(db, replace(trace, ended_at=now, report=report, so_far=None, swept=True))
