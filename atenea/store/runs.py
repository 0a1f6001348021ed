"""Workflow runs in `traces.db`. A step's changes are appended, and never rewritten."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from atenea import paths
from atenea.confinement import inside
from atenea.store import chores, traces, traces_db
from atenea.store.owners import is_held, run_key
from atenea.workflow import recovery
from atenea.workflow.compiler import step_ids
from atenea.workflow.graph import Graph
from atenea.workflow.record import Amendment, Gate, Header, Record, State, Status, StepRecord
from atenea.workflow.view import ACTIVITY_PAGE, RunView, add_activity, view
from atenea_supervision import linux
from atenea_wire.failure import invalid, not_found

LATEST = "last"
_RECENT_RUNS = 200
_REMOVED_AT_ONCE = 200  # Runs, while every other writer waits

_encode = msgspec.json.Encoder().encode
_STEP = msgspec.json.Decoder(StepRecord)


def save(db: sqlite3.Connection, run_id: str, changes: int, amendment: Amendment) -> None:
    """`changes` is how many changes of steps the run has had before these."""
    if header := amendment.header:
        row = (run_id, header.state.value, time.time(), _encode(header))
        db.execute("REPLACE INTO runs VALUES (?, ?, ?, ?)", row)
    if amendment.graph:
        db.execute("REPLACE INTO graphs VALUES (?, ?)", (run_id, _encode(amendment.graph)))
    if gate := amendment.gate:
        db.execute(
            "INSERT INTO gates VALUES (?, ?, ?, ?)"
            " ON CONFLICT (run, ordinal) DO UPDATE SET json = excluded.json",
            (run_id, gate.ordinal, _encode(gate), amendment.proposal),
        )
    rows = [(run_id, n, _encode(step)) for n, step in enumerate(amendment.steps, changes + 1)]
    db.executemany("INSERT INTO steps VALUES (?, ?, ?)", rows)


def header(db: sqlite3.Connection, name: str) -> Header:
    """`name` is an id, or "last": the newest run of this repository, or else of any."""
    if name == LATEST and (recent := newest(db, _RECENT_RUNS)):
        here = os.getcwd()
        return next((run for run in recent if inside(run.root, here) is not None), recent[0])
    wanted = traces_db.as_text(name).removeprefix("workflows/")
    row = db.execute("SELECT json FROM runs WHERE id = ?", (wanted,)).fetchone()
    if row is None:
        if name == LATEST:
            raise not_found("there is no run yet; `atenea workflow run PLAN` starts one")
        raise not_found(f'there is no run "{name}"; `atenea workflow list` shows them')
    return msgspec.json.decode(row[0], type=Header)


def newest(db: sqlite3.Connection, limit: int) -> list[Header]:
    rows = db.execute("SELECT json FROM runs ORDER BY id DESC LIMIT ?", (limit or -1,))
    return [msgspec.json.decode(json, type=Header) for (json,) in rows]


def load(db: sqlite3.Connection, name: str) -> Record:
    """As it is stored. Call it within a transaction."""
    found = header(db, name)
    gates = db.execute("SELECT json FROM gates WHERE run = ? ORDER BY ordinal", (found.id,))
    record = Record(
        found,
        graph(db, found.id),
        [msgspec.json.decode(json, type=Gate) for (json,) in gates],
    )
    record.apply(Amendment(graph=record.graph, steps=tuple(_changes(db, found.id, 0, -1))))
    return record


def look(
    db: sqlite3.Connection, name: str, *, results: bool = True, activity_after: int | None = None
) -> RunView:
    """As it stands, for someone who does not hold it."""
    run_id, now = header(db, name).id, time.time()
    held = is_held(run_key(run_id))  # Before and after, since it may end or start meanwhile.
    with traces_db.transaction(db, write=False):
        record = load(db, run_id)
        if record.header.state is State.RUNNING and not held and not is_held(run_key(run_id)):
            left = abandoned(db, record, now)
            record.header = left.header or record.header
            record.steps.update((step.id, step) for step in left.steps)
        traced = [step.trace_id for step in record.steps.values() if results and step.trace_id]
        found = (traces.get(db, trace_id) for trace_id in traced)
        run = view(record, {t.id: t.report for t in found if t and t.report}, now)
        if activity_after is not None:
            add_activity(run, activity_after, _changes(db, run_id, activity_after, ACTIVITY_PAGE))
    return run


def look_up(
    name: str, *, results: bool = True, activity_after: int | None = None, path: str | None = None
) -> RunView:
    with traces_db.opened(path) as db:
        return look(db, name, results=results, activity_after=activity_after)


def result(db: sqlite3.Connection, name: str, step_name: str) -> dict[str, Any]:
    run = look(db, name)
    meant = step_ids(graph(db, run.id), [step_name])
    if len(meant) > 1:
        raise invalid(f'step "{step_name}" has copies; name one, like "{meant[0]}"')
    step = next(step for step in run.steps if step.id == meant[0])
    if not step.result:
        raise not_found(f'step "{step.id}" is {step.status}, and has no result')
    return step.result


def refreshed(db: sqlite3.Connection, found: Header) -> Header:
    """Only a run that stopped in good order has its state and tally in its header."""
    if found.tally:
        return found
    run = look(db, found.id, results=False)
    return replace(found, state=run.state, tally=run.tally, seconds=run.seconds)


def graph(db: sqlite3.Connection, run_id: str) -> Graph:
    (json,) = db.execute("SELECT json FROM graphs WHERE run = ?", (run_id,)).fetchone()
    return msgspec.json.decode(json, type=Graph)


def abandoned(db: sqlite3.Connection, record: Record, now: float) -> Amendment:
    """What stands of a run whose owner has gone. Its time counts up to its last change."""
    found = record.header
    last_at = max((step.at for step in record.steps.values()), default=0.0)
    seconds = found.seconds + max(0.0, last_at - (found.started_at or last_at))
    reason = "the Atenea that ran it is gone"
    cut = recovery.abandoned(record, linux.boot_id(), now)
    return Amendment(
        replace(found, state=State.ORPHANED, reason=reason, seconds=seconds),
        steps=_charged(db, record, cut),
    )


def prune(before_s: float) -> int:
    """Delete what last changed before then, with its logs, but for the newest that can go on."""
    with traces_db.opened() as db:
        query = "SELECT changed_at, json FROM runs WHERE changed_at < ? ORDER BY changed_at DESC"
        expired, spared = [], 0
        for changed_at, json in db.execute(query, (before_s,)).fetchall():
            old = msgspec.json.decode(json, type=Header)
            if old.can_go_on and spared < chores.SPARED_MAX:
                spared += 1
            else:
                expired.append((old.id, changed_at))
        starts = range(0, len(expired), _REMOVED_AT_ONCE)
        removed = sum(_remove(db, expired[at : at + _REMOVED_AT_ONCE]) for at in starts)
        stale = (
            "DELETE FROM traces WHERE rowid IN (SELECT rowid FROM traces WHERE verdict NOTNULL"
            " AND started_at < ? AND (run ISNULL OR run NOT IN (SELECT id FROM runs)) LIMIT 5000)"
        )
        while batch := db.execute(stale, (before_s,)).rowcount:  # Others write in between.
            removed += batch
        return removed


def mark_restored(state_root: str) -> None:
    """A run may have gone on after the backup was taken, so its writing steps are in doubt."""
    if not os.path.exists(path := os.path.join(state_root, traces_db.NAME)):
        return
    cause = "its record was restored from a backup"
    with (
        traces_db.explained(path),
        contextlib.closing(traces_db.connect(path)) as db,
        traces_db.transaction(db),
    ):
        query = "SELECT id FROM runs WHERE state IN ('running', 'orphaned', 'aborted', 'unjudged')"
        for (run_id,) in db.execute(query).fetchall():
            record = load(db, run_id)
            restored = replace(record.header, state=State.ABORTED, reason=cause, tally={})
            steps = _charged(db, record, recovery.in_doubt(record, cause, time.time()))
            save(db, run_id, record.changes, Amendment(restored, steps=steps))


def _charged(
    db: sqlite3.Connection, record: Record, cut: Iterable[StepRecord]
) -> tuple[StepRecord, ...]:
    """With what each had been seen to spend in the attempt whose end nobody saw."""

    def charge(step: StepRecord) -> StepRecord:
        was_running = record.step(step.id).status is Status.RUNNING
        trace = traces.get(db, step.trace_id) if was_running and step.trace_id else None
        spent_usd = traces.spent_usd(trace.report or trace.so_far) if trace else None
        if spent_usd is None:
            return step
        return replace(step, spent_usd=(step.spent_usd or 0.0) + spent_usd)

    return tuple(map(charge, cut))


def _remove(db: sqlite3.Connection, expired: list[tuple[str, float]]) -> int:
    """Each is an id and the time of its last change. One that was taken up since then stays."""
    import shutil

    from atenea.store.bulk import at_once

    def idle() -> list[str]:
        query = "SELECT 1 FROM runs WHERE id = ? AND changed_at = ?"
        unchanged = (row[0] for row in expired if db.execute(query, row).fetchone())
        return [run_id for run_id in unchanged if not is_held(run_key(run_id))]

    # Logs first, or a kill would strand them; and no writer waits for this.
    logs = paths.state("logs", "workflows")
    at_once(lambda run_id: shutil.rmtree(f"{logs}/{run_id}", ignore_errors=True), idle())
    with traces_db.transaction(db):
        rows = [(run_id,) for run_id in idle()]
        for table in ("graphs", "gates", "steps"):
            db.executemany(f"DELETE FROM {table} WHERE run = ?", rows)
        db.executemany("DELETE FROM runs WHERE id = ?", rows)
    return len(rows)


def _changes(db: sqlite3.Connection, run_id: str, after: int, limit: int) -> list[StepRecord]:
    query = "SELECT json FROM steps WHERE run = ? AND change > ? ORDER BY change LIMIT ?"
    return [_STEP.decode(json) for (json,) in db.execute(query, (run_id, after, limit))]
