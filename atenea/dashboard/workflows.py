"""Workflow runs as the dashboard serves them: as `workflow show` has them, less the results."""

from __future__ import annotations

import functools
import os
import sqlite3
import time
from datetime import datetime
from typing import Any

from msgspec import structs

from atenea.dashboard import secrets
from atenea.dashboard.answers import Answer, Query, as_needed, page
from atenea.store import runs, traces, traces_db
from atenea.store.owners import is_held, run_key
from atenea.workflow.record import Header, Status
from atenea.workflow.view import RunView, StepView, seconds
from atenea_supervision.logs import timestamp
from atenea_wire.failure import not_found

_READINGS_KEPT = 8


class _Reading:
    """A run between two of its changes."""

    def __init__(self, db: sqlite3.Connection, run_id: str) -> None:
        self.run = run = runs.look(db, run_id, results=False)
        self._read_s = time.monotonic()
        self.steps = {step.id: step for step in run.steps}
        retried = any(step.attempt > 1 for step in run.steps)
        with traces_db.transaction(db, write=False):
            self._latest = runs.load(db, run_id).steps if retried else {}

    @property
    def seconds(self) -> float:
        since_s = time.monotonic() - self._read_s if self.run.state == "running" else 0
        return round(self.run.seconds + since_s, 3)

    @functools.cached_property
    def secrets(self) -> set[str]:
        with traces_db.opened() as db:
            steps = runs.graph(db, self.run.id).steps
        written = [pair for step in steps for pair in step.env.items()]
        written += secrets.in_command("\n".join(" ".join(step.argv) for step in steps))
        return secrets.forms(written, os.environ)

    @functools.cached_property
    def chart(self) -> dict[str, Any]:
        """All that a page draws of every step, in a quarter of the bytes."""
        return _fields(self.run) | {"steps": list(map(self._bar, self.run.steps))}

    def _bar(self, step: StepView) -> dict[str, Any]:
        start_s = step.started_at and datetime.fromisoformat(step.started_at).timestamp()
        latest = self._latest.get(step.id)
        last_s = latest.at - start_s if latest and start_s else step.seconds  # Of the last attempt
        row = {
            "id": step.id,
            "status": step.status,
            "lane": step.lane,
            "waits": [*step.needs, *step.after, *filter(None, [step.subject])] or None,
            "start": start_s if step.status is not Status.PENDING else None,
            "seconds": round(last_s, 3) or None,
            "queued_s": round(step.queued_s, 3) or None,
            "attempt": step.attempt if step.attempt > 1 else None,
            "spent_usd": step.spent_usd,
            "reason": step.reason and step.reason.partition("\n")[0],
        }
        return {key: value for key, value in row.items() if value is not None}


_readings: dict[str, tuple[object, _Reading]] = {}


def reading(db: sqlite3.Connection, name: str) -> _Reading:
    """Reading 10,000 steps takes a tenth of a second, so it is done once for each change."""
    header = runs.header(db, name)
    (last,) = db.execute("SELECT max(change) FROM steps WHERE run = ?", (header.id,)).fetchone()
    gates = db.execute("SELECT json FROM gates WHERE run = ?", (header.id,)).fetchall()
    version = (header, last, gates, is_held(run_key(header.id)))
    kept = _readings.pop(header.id, None)
    _readings[header.id] = (
        kept if kept and kept[0] == version else (version, _Reading(db, header.id))
    )
    if len(_readings) > _READINGS_KEPT:
        del _readings[next(iter(_readings))]
    return _readings[header.id][1]


def answer(query: Query, live: dict[str, Any], hidden: set[str]) -> Answer:
    """Adds the run's own secrets to `hidden`."""
    name, _, part = query.name.partition("/")
    with traces_db.opened() as db:
        if not name:
            headers = as_needed(functools.partial(runs.newest, db), query.limit)
            found = page(map(_listed, headers), query, "created_at")
            for row in found.data:
                if row["state"] == "running" and row["id"] in live:
                    row["tally"] = live[row["id"]]["tally"]
                elif not row["tally"]:  # It has not stopped in good order.
                    read = reading(db, row["id"])
                    run = read.run
                    row |= {"state": run.state, "tally": run.tally, "seconds": read.seconds}
            return found
        read = reading(db, name)
        hidden |= read.secrets
        if not part:
            run = runs.look(db, read.run.id)
            return Answer(_fields(run) | {"steps": list(map(_step, run.steps))})
        if part == "chart":
            return Answer(read.chart | {"seconds": read.seconds})
        if part.startswith("steps/") and (step := read.steps.get(part.removeprefix("steps/"))):
            trace = traces.get(db, step.trace_id) if step.trace_id else None
            if report := trace and trace.report:
                priced_by = report.spent and report.spent.priced_by
                step = structs.replace(step, notices=report.notices, priced_by=priced_by)
            return Answer(_step(step))
    raise not_found(f'run {read.run.id} has no "{part[:200]}"')


def log_path(name: str, step: str, hidden: set[str]) -> str:
    """Only of a step that exists, so no path leads out of the logs. Adds to `hidden` too."""
    with traces_db.opened() as db:
        read = reading(db, name)
    if step not in read.steps:
        raise not_found(f'run {read.run.id} has no step "{step[:200]}"')
    hidden |= read.secrets
    return f"workflows/{read.run.id}/{step}"


def _listed(header: Header) -> dict[str, Any]:
    keys = ("id", "task", "repository", "state", "reason", "tally")
    return {key: getattr(header, key) for key in keys} | {
        "created_at": timestamp(header.created_at),
        "seconds": round(seconds(header, time.time()), 3),
    }


def _fields(run: RunView) -> dict[str, Any]:
    gates = [structs.asdict(gate) | {"adds": list(map(_step, gate.adds))} for gate in run.gates]
    return structs.asdict(run) | {"gates": gates}


def _step(step: StepView) -> dict[str, Any]:
    row = structs.asdict(step)
    result = row.pop("result")
    return row | {"exit_code": result["exit_code"] if result and not step.agent else None}
