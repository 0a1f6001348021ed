"""A run as it is reported, on the command line and to a chat. It holds no `env`."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from atenea.permissions import repeatable
from atenea.workflow.board import Board
from atenea.workflow.graph import Step
from atenea.workflow.points import Checklist, checklist
from atenea.workflow.record import Gate, Header, Record, State, Status, StepRecord
from atenea_supervision.logs import timestamp
from atenea_wire.agent import Report

ACTIVITY_PAGE = 200
_REDO_NAMED_MAX = 5


class StepView(Struct, gc=False):
    id: str
    status: Status
    attempt: int
    result: dict[str, Any] | None
    reason: str | None
    agent: str | None
    does: str  # An agent's objective, or the command
    lane: str
    effects: tuple[str, ...]
    needs: tuple[str, ...]
    after: tuple[str, ...]
    subject: str | None
    point_id: str | None
    point_title: str | None
    trace_id: str | None
    started_at: str | None
    seconds: float
    queued_s: float
    completeness: float | None
    share_usd: float
    spent_usd: float | None  # None is unmeasured.
    priced_by: str | None
    notices: tuple[str, ...]


class GateView(Struct):
    ordinal: int
    kind: str
    digest: str
    decision: str
    asked_at: str
    answered_at: str | None
    hand: str | None
    reason: str | None
    replaces: tuple[str, ...]
    adds: list[StepView]  # While it waits


class Activity(Struct, frozen=True):
    cursor: int
    at: str
    step: str
    status: Status
    attempt: int
    reason: str | None


class RunView(Struct):
    id: str
    state: State
    task: str
    criterion: str
    repository: str
    root: str
    reason: str | None
    summary: str
    tally: dict[str, int]
    next: list[str]  # What to type
    created_at: str
    seconds: float
    queued_s: float
    critical_path: list[str]
    critical_s: float
    writer_pid: int | None
    grant_usd: float
    allocated_usd: float
    spent_usd: float | None
    plan: Checklist
    gates: list[GateView]
    steps: list[StepView]
    activity: list[Activity] = []
    activity_cursor: int = 0
    activity_has_more: bool = False


def view(record: Record, reports: Mapping[str, Report], now: float) -> RunView:
    """`reports` are by trace id. Without them, agents' steps have no result."""
    header, graph = record.header, record.graph
    board = Board(graph, record.steps, now)
    steps = [_step(s, board.record(s.id), reports) for s in graph.steps]
    for step in steps if board.blocked else ():
        if step.id in board.blocked:
            step.status, step.reason = Status.BLOCKED, board.why_blocked(step.id)
    path, path_s = _critical_path(board)
    running = header.state is State.RUNNING
    tally = board.tally()
    return RunView(
        id=header.id,
        state=header.state,
        task=header.task,
        criterion=graph.criterion,
        repository=header.repository,
        root=header.root,
        reason=header.reason,
        summary=summary(tally),
        tally=tally,
        next=next_commands(record, board),
        created_at=timestamp(header.created_at),
        seconds=round(seconds(header, now), 3),
        queued_s=round(sum(step.queued_s for step in steps), 3),
        critical_path=path,
        critical_s=round(path_s, 3),
        writer_pid=header.owner.pids[0] if running and header.owner else None,
        grant_usd=graph.budget_usd,
        allocated_usd=graph.allocated_usd,
        spent_usd=record.spent_usd,
        plan=checklist(header, board),
        gates=[_gate(gate, record) for gate in record.gates],
        steps=steps,
        activity_cursor=record.changes,
    )


def add_activity(run: RunView, after: int, changes: list[StepRecord]) -> None:
    """`changes` are one page of those that follow the cursor `after`."""
    run.activity = [
        Activity(cursor, timestamp(step.at), step.id, step.status, step.attempt, step.reason)
        for cursor, step in enumerate(changes, after + 1)
    ]
    run.activity_has_more = after + len(changes) < run.activity_cursor
    run.activity_cursor = min(run.activity_cursor, after + len(changes))


def seconds(header: Header, now: float) -> float:
    running = header.state is State.RUNNING and header.started_at
    return header.seconds + (max(0.0, now - (header.started_at or now)) if running else 0)


def summary(tally: Mapping[str, int]) -> str:
    return ", ".join(f"{number:,} {status}" for status, number in tally.items())


def next_commands(record: Record, board: Board) -> list[str]:
    header, gate = record.header, record.open_gate
    commands = []
    if gate:
        verb = "launch" if gate.kind == "launch" else "approve"
        commands += [f"{verb} {header.id}", f"reject {header.id} --reason TEXT"]
    if header.state in (State.ORPHANED, State.ABORTED, State.UNJUDGED, State.FINISHED):
        statuses = {step.status for step in record.steps.values()}
        flags = ["--failed"] if statuses & {Status.FAILED, Status.INCOMPLETE} else []
        doubtful = [
            step.id
            for step in record.steps.values()
            if step.status is Status.INTERRUPTED and not repeatable(board.step(step.id).effects)
        ]
        flags += [f"--redo {n}" for n in (["'*'"] if doubtful[_REDO_NAMED_MAX:] else doubtful)]
        if flags or header.state is not State.FINISHED:
            commands.append(" ".join([f"resume {header.id}", *flags]))
    return [f"atenea workflow {command}" for command in commands]


def _step(step: Step, done: StepRecord, reports: Mapping[str, Report]) -> StepView:
    report = reports.get(done.trace_id or "") if done.status is not Status.PENDING else None
    result = report.result if report else None
    if done.exit_code is not None and done.status is not Status.PENDING:
        result = {"exit_code": done.exit_code}
    script = step.argv[2] if step.argv[:2] == ("/bin/sh", "-ec") and step.argv[2:] else None
    return StepView(
        step.id,
        done.status,
        done.attempt,
        result,
        done.reason,
        step.agent,
        step.objective if step.agent else script or shlex.join(step.argv),
        step.lane,
        step.effects,
        step.needs,
        step.after,
        step.subject,
        step.point.id if step.point else None,
        step.point.title if step.point else None,
        done.trace_id,
        timestamp(done.started_at) if done.started_at else None,
        done.seconds,
        done.queued_s,
        done.completeness,
        step.share_usd,
        done.spent_usd,
        report.spent.priced_by if report and report.spent else None,
        report.notices if report else (),
    )


def _gate(gate: Gate, record: Record) -> GateView:
    adds = []
    if gate.graph:
        kept = {step.id for step in record.graph.steps}.difference(gate.replaces)
        adds = [_step(s, StepRecord(s.id), {}) for s in gate.graph.steps if s.id not in kept]
    return GateView(
        gate.ordinal,
        gate.kind,
        gate.digest,
        gate.decision,
        timestamp(gate.asked_at),
        timestamp(gate.answered_at) if gate.answered_at else None,
        gate.hand,
        gate.reason,
        gate.replaces,
        adds,
    )


def _critical_path(board: Board) -> tuple[list[str], float]:
    """The chain of steps whose times add up to the most. No number of lanes could beat it."""
    total_s: dict[str, float] = {}
    previous: dict[str, str] = {}
    ran = (done for step in board.graph.steps if (done := board.record(step.id)).started_at)
    for done in sorted(ran, key=lambda done: done.started_at or 0):
        earlier = (name for name in board.step(done.id).waits_for if name in total_s)
        if longest := max(earlier, key=total_s.__getitem__, default=None):
            previous[done.id] = longest
        total_s[done.id] = done.seconds + (total_s[longest] if longest else 0)
    path = [max(total_s, key=total_s.__getitem__)] if total_s else []
    for name in path:  # It grows as it is walked.
        if name in previous:
            path.append(previous[name])
    return path[::-1], total_s[path[0]] if path else 0.0
