"""Gates: what a run asks before it starts or grows, and what each answer changes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from atenea.agents.assignment import AT_CEILING
from atenea.models.meter import UNPRICED
from atenea.settings.load import Settings
from atenea.settings.repositories import Repository
from atenea.workflow import placement
from atenea.workflow.board import Board
from atenea.workflow.compiler import TOLERANCE_USD, expand, step_ids, usd
from atenea.workflow.digest import digest
from atenea.workflow.graph import Graph, Point
from atenea.workflow.plan import parse_plan
from atenea.workflow.record import (
    Amendment,
    Gate,
    Header,
    Record,
    State,
    Status,
    StepRecord,
    new_id,
)
from atenea_wire.failure import denied, invalid

EXPANSIONS_MAX = 3


def create(
    graph: Graph, text: str, repository: Repository, from_chat: bool, now: float
) -> Amendment:
    header = Header(
        id=new_id(),
        task=graph.task,
        repository=repository.id,
        root=repository.root,
        from_chat=from_chat,
        created_at=now,
        points=_points(graph),
        tally={Status.PENDING.value: len(graph.steps)},
    )
    gate = Gate(ordinal=0, kind="launch", digest=digest(graph), asked_at=now)
    return Amendment(header, graph, gate, text)


def propose(
    record: Record, text: str, name: str, replaces: Sequence[str], settings: Settings, now: float
) -> Amendment:
    header = record.header
    if header.state in (State.FINISHED, State.REJECTED):
        raise invalid(f"run {header.id} is {header.state}, so it cannot grow; start a new one")
    _refuse_second_gate(record)
    if sum(gate.kind == "approve" for gate in record.gates) >= EXPANSIONS_MAX:
        raise invalid(f"expansions exhausted ({EXPANSIONS_MAX} of {EXPANSIONS_MAX})")
    replaced = step_ids(record.graph, replaces)
    for step in map(record.step, replaced):
        if step.attempt or step.status is not Status.PENDING:
            raise invalid(f'step "{step.id}" has started, so it cannot be replaced')
    graph = expand(
        record.graph,
        parse_plan(text, name),
        replaced,
        agents=settings.agents,
        lanes=settings.lanes,
        processes=settings.processes,
        process_families=settings.families,
        trusted=True,
    )
    placement.check(graph, settings)
    gate = Gate(
        ordinal=len(record.gates),
        kind="approve",
        digest=digest(graph, replaced),
        asked_at=now,
        replaces=replaced,
        graph=graph,
    )
    return Amendment(gate=gate, proposal=text)


def waiting(record: Record) -> Gate:
    if gate := record.open_gate:
        return gate
    raise invalid(f"run {record.header.id} is {record.header.state}, and no gate of it waits")


def named(record: Record, ordinal: int, shown: str) -> Gate:
    """The gate that an answer means, which must be the one that was read."""
    if not 0 <= ordinal < len(record.gates):
        raise invalid(f"run {record.header.id} has no gate {ordinal}")
    if shown.lower() != (gate := record.gates[ordinal]).digest:
        raise invalid(f"that is not the whole digest of gate {ordinal}; read the gate again")
    return gate


def approve(record: Record, hand: str, now: float) -> Amendment:
    gate = waiting(record)
    graph, header = gate.graph or record.graph, record.header
    if digest(graph, gate.replaces) != gate.digest:
        raise denied(f"the plan behind gate {gate.ordinal} has changed since it was put forward")
    answered = replace(gate, decision="approved", answered_at=now, hand=hand, graph=None)
    if gate.graph is None:
        return Amendment(gate=answered)
    points = tuple({point.id: point for point in (*header.points, *_points(graph))}.values())
    board = Board(graph, record.steps, now)
    if gate.replaces:
        board.take_up(now)
    tally = board.tally() if header.tally else {}  # A live run keeps none in its header.
    header = replace(header, revision=header.revision + 1, points=points, tally=tally)
    return Amendment(header, graph, answered, steps=tuple(board.changes))


def reject(record: Record, reason: str | None, hand: str, now: float) -> Amendment:
    gate = waiting(record)
    if not reason or not reason.strip():
        raise invalid("a rejection needs a reason")
    gate = replace(gate, decision="rejected", answered_at=now, hand=hand, reason=reason, graph=None)
    if gate.kind != "launch":
        return Amendment(gate=gate)
    header = replace(record.header, state=State.REJECTED, reason=reason, ended_at=now)
    return Amendment(header, gate=gate)


def redo(
    record: Record, shares: Mapping[str, float], grant_usd: float | None, hand: str, now: float
) -> Amendment:
    """Give larger shares to steps that their share cut short. Asking for it is its approval."""
    _refuse_second_gate(record)
    graph = record.graph
    grant_usd = graph.budget_usd if grant_usd is None else grant_usd
    if not graph.budget_usd <= grant_usd < math.inf:
        raise invalid(f"--grant: it can only be raised, from {usd(graph.budget_usd)}")
    shares = {step: share for name, share in shares.items() for step in step_ids(graph, [name])}
    board = Board(graph, record.steps, now)
    for name, share in shares.items():
        had, done = board.step(name).share_usd, board.record(name)
        if not _ran_out(done, had):
            raise invalid(
                f'step "{name}" is {board.status(name)}, and was not cut short by its share; '
                f"`atenea workflow resume {record.header.id} --failed` reruns other steps"
            )
        if not had < share < math.inf:
            raise invalid(f'step "{name}": the new share must be above {usd(had)}')
    steps = tuple(replace(s, share_usd=shares.get(s.id, s.share_usd)) for s in graph.steps)
    graph = replace(graph, steps=steps, budget_usd=grant_usd)
    needed = max(graph.allocated_usd, (record.spent_usd or 0) + sum(shares.values()))
    if needed > grant_usd + TOLERANCE_USD:
        raise invalid(f"this needs a grant of {usd(needed)}, not {usd(grant_usd)}; pass --grant")
    for name in shares:
        board.send_back(name, now, "it is redone with a larger share")
    gate = Gate(
        ordinal=len(record.gates),
        kind="redo",
        digest=digest(graph),
        decision="approved",
        asked_at=now,
        answered_at=now,
        hand=hand,
    )
    header = replace(record.header, state=State.ABORTED, revision=record.header.revision + 1)
    return Amendment(header, graph, gate, steps=tuple(board.changes))


def _ran_out(done: StepRecord, share_usd: float) -> bool:
    if done.status is not Status.INCOMPLETE or not share_usd:
        return False
    return (done.spent_usd or 0) >= share_usd * AT_CEILING or UNPRICED in (done.reason or "")


def _refuse_second_gate(record: Record) -> None:
    if gate := record.open_gate:
        raise invalid(f"gate {gate.ordinal} ({gate.kind}) is waiting; answer it first")


def _points(graph: Graph) -> tuple[Point, ...]:
    return tuple(dict.fromkeys(step.point for step in graph.steps if step.point))
