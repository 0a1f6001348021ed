"""Showing a run to the command that started it, until it ends. It ends with that command too."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence

from atenea.render import progress
from atenea.render import workflow as render
from atenea.render.status import as_json
from atenea.store import runs
from atenea.workflow.graph import Point
from atenea.workflow.points import checklist, point_state, steps_by_point
from atenea.workflow.record import State, Status, StepRecord
from atenea.workflow.view import next_commands
from atenea_actors.workflows.engine import reported
from atenea_actors.workflows.origin import hand
from atenea_actors.workflows.run import Cut, RunNode
from atenea_wire import frames, workflows
from atenea_wire.failure import EXIT_CODES, EXIT_NOT_OK, Kind, unavailable
from atenea_wire.hub import Call

_BATCH_S = 0.05
_REDRAW_S = 0.25


async def follow(node: RunNode, call: Call, request: workflows.AboutRun) -> int:
    def hear(data: bytes) -> None:
        if data == frames.CANCEL:
            node.tell(Cut(Kind.CANCELED, f"canceled by {hand('cli')}"))

    call.on_data = hear
    display = _Display(node, call, request)
    try:
        await node.until(lambda: node.ref is None)
    finally:
        node.tell(Cut(Kind.CANCELED, "the command that ran it is gone"))
        display.close()
    record = node.held.record
    header = record.header
    if header.state is State.RUNNING:
        cause = f"its record cannot be written: {node.problem}" if node.problem else node.reason
        raise unavailable(
            f"run {header.id} broke off: {cause}\n`atenea workflow resume {header.id}` continues it"
        )
    if request.json:
        call.print(await reported(header.id, lambda: as_json(runs.look_up(header.id))))
    else:
        points = checklist(header, node.board)
        call.print(
            render.outcome(record, points, next_commands(record, node.board), request.caller.screen)
        )
    if header.state is State.ABORTED and node.cut:
        return EXIT_CODES[node.cut.kind]
    return 0 if header.tally.keys() == {Status.OK} else EXIT_NOT_OK


class _Display:
    """A line for each change. A terminal gets those that matter, above a live view of the lanes."""

    def __init__(self, node: RunNode, call: Call, request: workflows.AboutRun) -> None:
        self._node = node
        self._call = call
        self._screen = request.caller.screen
        self._kind = frames.ERR if request.json else frames.OUT
        self._live = self._screen.terminal and not request.json
        self._colour = self._screen.colour and not request.json
        self._loop = asyncio.get_running_loop()
        self._lines = [render.opening(node.held.record)]
        self._blocked: set[str] = set()
        self._point_states: dict[str, str] = {}
        self._moved: dict[Point, None] = {}  # Their steps have changed since the last lines.
        self._graph = node.board.graph
        self._members = steps_by_point(self._graph)
        self._gates = len(node.held.record.gates) - bool(node.held.record.open_gate)
        self._drawn_rows = 0
        self._timer: asyncio.TimerHandle | None = None
        node.followers.append(self._hear)
        node.watch(self._soon)
        self._flush()

    def close(self) -> None:
        self._node.followers.remove(self._hear)
        self._node.unwatch(self._soon)
        self._flush(last=True)

    def _hear(self, changes: Sequence[StepRecord], output: dict[str, list[str]]) -> None:
        for change in changes:
            if not (self._live and change.status is Status.RUNNING):
                self._lines.append(progress.change(change, self._colour))
            if change.status is Status.FAILED and change.id in output:
                self._lines.append(progress.output(self._node.name, change.id, output[change.id]))
            self._note_point(change.id)
        self._soon()

    def _note_point(self, step_id: str) -> None:
        if point := self._node.board.step(step_id).point:
            self._moved[point] = None

    def _soon(self) -> None:
        if self._timer is None:
            self._timer = self._loop.call_later(_BATCH_S, self._flush)

    def _flush(self, last: bool = False) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        self._add_derived_news()
        text, self._lines = "".join(self._lines), []
        if self._live and (text or last or not self._call.backlog_bytes):
            node = self._node
            running = [node.board.record(name) for name in node.children]
            rows = (
                []
                if last
                else progress.lanes(node.board, node.lanes, running, self._screen, time.time())
            )
            text = progress.redraw(self._drawn_rows, text, rows)
            self._drawn_rows = len(rows)
        if text:
            self._call.print(text, kind=self._kind)
        if self._live and not last:
            self._timer = self._loop.call_later(_REDRAW_S, self._flush)

    def _add_derived_news(self) -> None:
        """What is no change of a step's record: blocked steps, points and gates."""
        board, record = self._node.board, self._node.held.record
        if board.blocked.keys() != self._blocked:
            for name in board.blocked:
                if name not in self._blocked:
                    news = StepRecord(name, Status.BLOCKED, reason=board.why_blocked(name))
                    self._lines.append(progress.change(news, self._colour))
                    self._note_point(name)
            self._blocked = set(board.blocked)
        if board.graph is not self._graph:  # A proposal was approved.
            self._graph, self._members = board.graph, steps_by_point(board.graph)
            self._moved |= dict.fromkeys(record.header.points)
        for point in () if self._node.is_over else self._moved:
            state = point_state(self._members[point.id], board, record.header.state)
            if state != self._point_states.get(point.id, "pending"):
                self._point_states[point.id] = state
                self._lines.append(progress.point(point, state))
        self._moved.clear()
        if (gate := record.open_gate) and gate.ordinal >= self._gates:
            self._gates = gate.ordinal + 1
            self._lines.append(
                f"gate {gate.ordinal} waits, and no step starts meanwhile"
                f" → atenea workflow show {record.header.id}\n"
            )
