"""A live run, as an actor: it records each change, and then starts the steps that may start."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from atenea import permissions
from atenea.settings.values import format_duration
from atenea.store.traces import Trace
from atenea.workflow.board import Board, Ending
from atenea.workflow.compiler import TOLERANCE_USD, usd
from atenea.workflow.graph import Step
from atenea.workflow.record import Amendment, State, Status, StepRecord
from atenea.workflow.view import seconds, summary
from atenea_actors.traits import Described, Guarded
from atenea_actors.workflows.origin import Origin
from atenea_actors.workflows.step import Lingers, StepNode
from atenea_supervision import actor
from atenea_supervision.node import Node
from atenea_supervision.supervisor import Group, Supervisor
from atenea_wire import messages
from atenea_wire.agent import Reason
from atenea_wire.failure import Failure, Kind

if TYPE_CHECKING:
    from atenea_actors.workflows.engine import Engine, Held

_STARTS_PER_TURN = 16
_WRITE_RETRY_S = 1.0
_OUTPUT_LINES = 20
_UNJUDGED = "nobody saw how far its interrupted steps got, and those that may write wait for --redo"

# Hears each stored change, and the last output of the steps that did not end well.
Follower = Callable[[Sequence[StepRecord], dict[str, list[str]]], None]


class Cut(Struct, frozen=True):
    """End the run now. Its running steps become `interrupted`."""

    kind: Kind
    reason: str


class Amended(Struct, frozen=True):
    """Its gates or its graph have changed."""


class RunNode(Group, Described, Guarded):
    kind = "workflow"

    def __init__(self, engine: Engine, held: Held, origin: Origin, fail_fast: bool) -> None:
        super().__init__(held.record.header.id, actor=Run, temporary=True)
        self.engine = engine
        self.held = held
        self.origin = origin
        self.fail_fast = fail_fast
        self.board = Board(held.record.graph, held.record.steps, time.time())
        self.lanes = engine.lanes_at(origin.depth)
        self.followers: list[Follower] = []
        self.cut: Cut | None = None
        self.problem: str | None = None  # Why its record cannot be written
        self.is_over = False

    def describe(self, row: messages.Node) -> None:
        record = self.held.record
        row.state = "running" if row.state == "ready" else row.state
        row.uptime_s = round(time.time() - (record.header.started_at or 0), 3)
        tally = self.board.tally()
        row.note = f"{' '.join(record.header.task.split())[:60]}: {summary(tally)}"
        row.details = {"task": record.header.task, "tally": tally}
        if self.problem:
            row.well, row.reason = False, f"its record cannot be written: {self.problem}"
        elif gate := record.open_gate:
            row.reason, row.hint = f"gate {gate.ordinal} waits", f"atenea workflow show {self.name}"

    def refusal(self, verb: str) -> str:
        again = "" if verb == "stop" else f", and `atenea workflow resume {self.name}` continues it"
        return f"{self.path} is a run; `atenea workflow cancel {self.name}` stops it{again}"


class Run(Supervisor[RunNode]):
    def __init__(self, node: RunNode) -> None:
        super().__init__(node)
        self._stirred = asyncio.Event()
        self._stir = self._stirred.set
        self._running: dict[str, StepNode] = {}  # Each holds a slot.
        self._ended: list[StepNode] = []
        self._lingering: list[str] = []
        self._unstored: list[Trace] = []
        self._output: dict[str, list[str]] = {}
        self._first_failure: str | None = None
        self._spent_usd = node.held.record.spent_usd or 0.0
        self._reserved_usd: dict[str, float] = {}
        self._limit: asyncio.TimerHandle | None = None
        limits = node.held.record.graph.limits
        self._left_s = limits.max_seconds if limits else None

    def on_start(self) -> None:
        self._driving = self.task(self._drive())

    def on_receive(self, message: object) -> Any:
        match message:
            case Cut() if self.node.cut is None:
                self.node.cut = message
                self._cut_steps()
            case Lingers(step_id):
                self._lingering.append(step_id)
                self._stir()
            case Cut() | Amended():
                self._stir()
            case _:
                super().on_receive(message)

    def on_temporary_exit(self, child: Node, error: BaseException | None) -> None:
        assert isinstance(child, StepNode)
        if error is not None:
            child.ending = Ending(Status.INTERRUPTED, f"its actor crashed: {error!r}")
        self.node.lanes.release(self._running.pop(child.name).step.lane)
        self._ended.append(child)
        self._stir()

    async def wind_down(self) -> None:
        """Steps in flight get `shutdown_grace`, and no other starts."""
        context = self.node.engine.context
        grace_s = context.settings.file.core.shutdown_grace if context.resident else 0
        self.after(grace_s, Cut(Kind.UNAVAILABLE, "Atenea was stopped"))
        self._stir()
        await self._driving

    async def release(self) -> None:
        node = self.node
        await super().release()
        self._count_time(False)
        for step in self._running.values():
            node.lanes.release(step.step.lane)
        for lane in node.lanes.ceilings:
            node.lanes.leave(lane, self._stir)
        node.is_over = True
        node.held.node = None
        node.engine.let_go(node.held)

    async def _drive(self) -> None:
        node = self.node
        while True:
            self._stirred.clear()
            await node.engine.context.spawner.turn()
            async with node.held.lock:  # Whoever asks or answers at a gate holds it meanwhile.
                self._note_endings()
                starting = self._choose()
                if not self._running and not self._has_more():
                    node.is_over = True
                    await self._store(self._closing_words())
                    break
                if node.board.changes or self._lingering:
                    await self._store(Amendment())
                for step in starting:
                    if node.cut or self.closing:
                        self.on_temporary_exit(step, None)
                    else:
                        node.attach(step)
                        self.start_child(step)
                self._count_time(bool(self._running) or not node.held.record.open_gate)
            await self._stirred.wait()
        if not self.closing:
            self.finish()

    def _note_endings(self) -> None:
        node, now = self.node, time.time()
        ended, self._ended = self._ended, []
        node.board.failing_fast = self._first_failure is not None  # A gate may renew the board.
        for step in ended:
            ending, trace = step.close()
            if trace:
                self._unstored.append(trace)
                self._reserved_usd.pop(step.name, None)
                self._spent_usd += ending.spent_usd or 0.0
            elif ending.status is Status.FAILED:
                self._output[step.name] = step.log.last_lines(_OUTPUT_LINES)
            if ending.status is Status.INTERRUPTED and not ending.reason:
                why = node.cut.reason if node.cut else step.ending.reason or self._first_failure
                ending = replace(ending, reason=why)
            stands = node.board.end(step.step, ending, now)
            spoiled = stands in (Status.FAILED, Status.INCOMPLETE)
            if spoiled and node.fail_fast and not self._first_failure:
                self._first_failure = f"--fail-fast, since {step.name} is {stands}"
                node.board.failing_fast = True
                self._cut_steps()

    def _cut_steps(self) -> None:
        for step in self._running.values():
            if self.node.cut or not step.step.after:  # --fail-fast lets clean-up finish.
                actor.ask_to_stop(step)
        self._stir()

    def _is_frozen(self) -> bool:
        return bool(self.node.cut or self.closing or self.node.held.record.open_gate)

    def _has_more(self) -> bool:
        if self.node.cut or self.closing:
            return False
        return self.node.held.record.open_gate is not None or any(self.node.board.queued.values())

    def _choose(self) -> list[StepNode]:
        """Take a slot for each step that may start, and a place in the queue for the rest."""
        board, lanes, now = self.node.board, self.node.lanes, time.time()
        frozen, skipped = self._is_frozen(), board.skipped
        remote = self.node.origin.settings.file.workflow.remote
        chosen: list[StepNode] = []
        for lane in lanes.ceilings:
            while not frozen and (step := board.next_in(lane, now)):
                if len(chosen) >= _STARTS_PER_TURN:
                    self._stir()
                    break
                if not lanes.take(lane, self._stir):
                    break
                chosen.append(self._prepare(step, now))
                self._running[step.id] = chosen[-1]
                if remote and lane in remote.lanes:
                    from atenea_actors.workflows.remote import send_away

                    send_away(chosen[-1], self.node.engine)
            else:
                lanes.leave(lane, self._stir)
        if board.skipped != skipped:  # Which may have freed clean-up in a lane already passed.
            self._stir()
        return chosen

    def _prepare(self, step: Step, now: float) -> StepNode:
        node, board = self.node, self.node.board
        graph, context = board.graph, node.engine.context
        if step.agent is None:
            board.start(step, now)
            return StepNode(context, node.origin, step, node.name, graph.workdir)
        from atenea_actors.workflows.agent import AgentNode, Job

        before, agent = board.record(step.id), graph.agents[step.agent]
        trace_id = f"{node.name}-{node.held.record.changes + len(board.changes) + 1}"
        subject_id = board.record(step.subject).trace_id if step.subject else None
        left_usd = graph.budget_usd - self._spent_usd - sum(self._reserved_usd.values())
        share_usd = (
            step.share_usd if step.share_usd <= left_usd + TOLERANCE_USD else max(0.0, left_usd)
        )
        if share_usd:
            self._reserved_usd[step.id] = share_usd
        trace = replace(
            node.engine.new_trace(trace_id, step, node.origin),
            attempt=board.start(step, now, trace_id).attempt,
            retry_of=before.trace_id,
            reviews=subject_id if agent.pool == "review" else None,
            run=node.name,
            step=step.id,
            share_usd=share_usd,
        )
        self._unstored.append(trace)
        refusal = self._refusal(step, share_usd)
        job = Job(agent, trace, subject_id, before.rejected, share_usd, graph.budget_usd, refusal)
        return AgentNode(node.engine, node.origin, step, job)

    def _refusal(self, step: Step, share_usd: float) -> Reason | None:
        node = self.node
        if step.share_usd and share_usd <= TOLERANCE_USD:
            of = f"{usd(self._spent_usd)} of {usd(node.board.graph.budget_usd)}"
            return Reason(Kind.PERMISSION_DENIED, f"nothing is left of the grant ({of} spent)")
        if node.origin.from_chat:  # A grant that was revoked meanwhile holds from here on.
            granted = node.engine.context.settings.file.orchestrator.client_grant
            try:
                permissions.require(f'step "{step.id}"', step.effects, granted, "client_effects")
            except Failure as failure:
                return Reason(failure.kind, failure.message)
        return None

    def _closing_words(self) -> Amendment:
        node, now = self.node, time.time()
        header, tally = node.held.record.header, node.board.tally()
        state, reason = State.FINISHED, None
        if Status.INTERRUPTED in tally:
            state, reason = State.UNJUDGED, _UNJUDGED
        if self.closing and node.cut is None:
            node.cut = Cut(Kind.UNAVAILABLE, "Atenea was stopped")
        unfinished = Status.PENDING in tally or Status.INTERRUPTED in tally
        late = node.cut and node.cut.kind is Kind.TIMEOUT and Status.INCOMPLETE in tally
        if node.cut and (unfinished or late or node.held.record.open_gate):
            state, reason = State.ABORTED, node.cut.reason
        elif self._first_failure and (unfinished or node.board.skipped):
            state, reason = State.ABORTED, self._first_failure
        total_s = seconds(header, now)
        return Amendment(
            replace(header, state=state, reason=reason, ended_at=now, seconds=total_s, tally=tally)
        )

    async def _store(self, amendment: Amendment) -> None:
        """Nothing starts until this is done, so a full disk only delays the run."""
        node = self.node
        changes = tuple(node.board.changes)
        # Only the record hears of these yet: what follows them waits until their trees are gone.
        early = (node.board.record(name) for name in self._lingering if name in node.children)
        steps = (*changes, *(replace(step, status=Status.OK, exit_code=0) for step in early))
        self._lingering.clear()
        amendment = replace(amendment, steps=steps)
        while True:
            try:
                await node.held.commit(amendment, self._unstored)
                break
            except Failure as failure:
                node.problem = failure.message
                if node.cut:
                    self.finish()
                await asyncio.sleep(_WRITE_RETRY_S)
        node.problem = None
        node.board.changes.clear()
        self._unstored.clear()
        output, self._output = self._output, {}
        for follower in node.followers:
            follower(changes, output)

    def _count_time(self, active: bool) -> None:
        """`max_duration` stands still while the run only waits at a gate."""
        if active and self._left_s is not None and not self._limit:
            limits = self.node.board.graph.limits
            assert limits is not None
            passed = f"it passed its max_duration of {format_duration(limits.max_seconds)}"
            self._limit = self.after(self._left_s, Cut(Kind.TIMEOUT, passed))
        elif not active and self._limit:
            self._left_s = self._limit.when() - self.loop.time()
            self._limit.cancel()
            self._limit = None
