"""Taking up a run that stopped short: what is in doubt, and what may run again."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from atenea.permissions import repeatable
from atenea.workflow.board import Board
from atenea.workflow.compiler import step_ids
from atenea.workflow.record import Record, State, Status, StepRecord
from atenea_wire.failure import invalid, not_found


def abandoned(record: Record, boot_id: str, now: float) -> tuple[StepRecord, ...]:
    """The steps of a run that nobody holds, where its record cannot be taken at its word."""
    owner = record.header.owner
    if record.header.state is not State.RUNNING or owner is None:
        return ()
    if owner.boot_id != boot_id:  # Its last writes may never have reached the disk.
        return in_doubt(record, "the machine restarted", now)
    return tuple(
        replace(step, status=Status.INTERRUPTED, at=now, reason="Atenea ended while it ran")
        for step in record.steps.values()
        if step.status is Status.RUNNING
    )


def in_doubt(record: Record, cause: str, now: float) -> tuple[StepRecord, ...]:
    """When the end of a record is lost, any unfinished step that writes may have run."""
    reason = f"{cause}, and it may have run"
    return tuple(
        replace(done, status=Status.INTERRUPTED, at=now, reason=reason)
        for step in record.graph.steps
        if (done := record.step(step.id)).status is Status.RUNNING
        or (done.status is Status.PENDING and not repeatable(step.effects))
    )


def resume(record: Record, redo: Sequence[str], failed: bool, now: float) -> tuple[StepRecord, ...]:
    """The steps that go back to pending. One that may have written does so only if named."""
    header = record.header
    if header.state is State.REJECTED:
        raise invalid(f"run {header.id} was rejected: {header.reason}")
    if record.gates[0].decision == "waiting":
        raise invalid(f"run {header.id} was never launched; `atenea workflow launch {header.id}`")
    board = Board(record.graph, record.steps, now)
    named = _to_redo(record, board, redo)
    spoiled = [s.id for s in record.steps.values() if s.status in ("failed", "incomplete")]
    if header.state is State.FINISHED and not (failed and spoiled):
        again = f"`atenea workflow resume {header.id} --failed` reruns its failed and blocked steps"
        more = again if spoiled else "every step is ok"
        raise invalid(f"run {header.id} is finished; {more}")
    for step in record.graph.steps:
        interrupted = record.step(step.id).status is Status.INTERRUPTED
        if interrupted and (step.id in named or repeatable(step.effects)):
            board.send_back(step.id, now, "it is resumed")
    for name in spoiled if failed else ():
        if board.record(name).status is not Status.PENDING:
            board.send_back(name, now, "it is rerun", retries_used=0)
    board.take_up(now)
    return tuple(board.changes)


def _to_redo(record: Record, board: Board, names: Sequence[str]) -> set[str]:
    cut = {step.id for step in record.steps.values() if step.status is Status.INTERRUPTED}
    chosen: set[str] = set()
    for name in names:
        if "*" in name:
            found = {step for step in cut if fnmatchcase(step, name)}
            if not found and name != "*":
                raise not_found(f'--redo: no interrupted step matches "{name}"')
        elif not (found := cut.intersection(meant := step_ids(record.graph, [name]))):
            raise invalid(f'--redo: step "{name}" is {board.status(meant[0])}, not interrupted')
        chosen |= found
    return chosen
