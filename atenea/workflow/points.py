"""The checklist: the state of each point, derived from the steps that carry it."""

from __future__ import annotations

import re
from collections import defaultdict

from msgspec import Struct

from atenea.workflow.board import Board
from atenea.workflow.graph import Graph
from atenea.workflow.record import Header, State, Status
from atenea_supervision.logs import timestamp

_SEGMENTS = 20
_SPOILED = {Status.FAILED, Status.INCOMPLETE, Status.INTERRUPTED, Status.BLOCKED}
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~]")


class PointView(Struct, frozen=True):
    id: str
    title: str
    state: str
    evidence: list[str]
    retired: bool
    updated_at: str | None


class Checklist(Struct, frozen=True):
    revision: int
    points: list[PointView]
    accepted: int
    total: int  # Retired points do not count.
    percent: int
    bar: str
    markdown: str


def checklist(header: Header, board: Board) -> Checklist:
    members = steps_by_point(board.graph) if header.points else {}
    points = []
    for point in header.points:
        state = point_state(members[point.id], board, header.state)
        steps = list(map(board.record, members[point.id]))
        proofs = [step.trace_id or f"{header.id}/{step.id}" for step in steps]
        changed_at = max((step.at for step in steps), default=0)
        updated_at = timestamp(changed_at) if changed_at else None
        evidence = proofs if state == "accepted" else []
        points.append(PointView(point.id, point.title, state, evidence, not steps, updated_at))
    accepted = sum(point.state == "accepted" for point in points)
    total = sum(not point.retired for point in points)
    percent, filled = (accepted * scale // max(total, 1) for scale in (100, _SEGMENTS))
    bar = "█" * filled + "░" * (_SEGMENTS - filled)
    lines = [f"> **Progress:** `{bar}` {percent} % · {accepted}/{total} points accepted", ">"]
    markdown = "\n".join([*lines, *map(_item, points)]) if points else "no points are defined"
    return Checklist(header.revision, points, accepted, total, percent, bar, markdown)


def steps_by_point(graph: Graph) -> defaultdict[str, list[str]]:
    members = defaultdict(list)
    for step in graph.steps:
        if step.point:
            members[step.point.id].append(step.id)
    return members


def plain(text: str) -> str:
    """Text that Markdown shows as it is, on one line."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _item(point: PointView) -> str:
    remark = "" if point.state in ("accepted", "pending") else f" ({point.state.replace('_', ' ')})"
    mark = "x" if point.state == "accepted" else " "
    return f"> - [{mark}] **{point.id}.** {plain(point.title)}{remark}"


def point_state(step_ids: list[str], board: Board, run: State) -> str:
    if not (steps := list(map(board.record, step_ids))):
        return "retired"
    partial = any(step.completeness is not None and step.completeness < 1 for step in steps)
    unfinished = [step for step in steps if step.status is not Status.OK]
    if not unfinished and not partial:
        return "accepted"
    stopped = run not in (State.RUNNING, State.UNLAUNCHED)
    if stopped or partial or any(board.status(step.id) in _SPOILED for step in unfinished):
        return "blocked"
    agents = (board.graph.agents.get(board.step(step.id).agent or "") for step in unfinished)
    if len(unfinished) < len(steps) and all(agent and agent.pool == "review" for agent in agents):
        return "pending_review"
    return "in_progress" if any(step.attempt for step in steps) else "pending"
