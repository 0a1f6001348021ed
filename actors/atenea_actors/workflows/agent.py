"""One run of an agent, as an actor: the assignment goes in, and an answer always comes out."""

from __future__ import annotations

import asyncio
import contextlib
import os
import sqlite3
import sys
import time
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from atenea.agents import assignment, report
from atenea.agents.report import Answer, ReportScanner
from atenea.agents.shipped import SENSITIVE_VARIABLE, encode_sensitive
from atenea.settings.agents import ROLES, SELF, AgentType
from atenea.store import traces
from atenea.store.traces import Trace
from atenea.workflow.board import Ending
from atenea.workflow.graph import Step
from atenea.workflow.record import Status
from atenea_actors.workflows.origin import PARENT_VARIABLE, Origin
from atenea_actors.workflows.step import StepActor, StepNode
from atenea_supervision.child import Drain, Feed
from atenea_supervision.spawner import Command
from atenea_wire import messages
from atenea_wire.agent import OUTPUT_MAX_BYTES, Assignment, Level, Reason, Report, Verdict
from atenea_wire.failure import Kind, unavailable

if TYPE_CHECKING:
    from atenea_actors.workflows.engine import Engine

_EXIT_PATIENCE_S = 2.0  # From a whole report to the exit
_JUDGED_ON_LOOP_MAX_BYTES = 1 << 16
_STDERR_LINES = 10
_LINE_MAX_CHARACTERS = 500
_CUT = "it was cut short"
_ANSWERED = ("verdict", "result", "reason", "discovered", "completeness", "stopped_at")
_STATUSES = {Verdict.OK: Status.OK, Verdict.FAILED: Status.FAILED}


class Job(Struct, frozen=True):
    agent: AgentType
    trace: Trace  # Stored already, and open
    subject_id: str | None = None
    rejected: tuple[str, str] | None = None  # See `StepRecord`.
    budget_usd: float | None = None
    commission_usd: float | None = None
    refusal: Reason | None = None  # It ends with this, and never starts.


class AgentNode(StepNode):
    def __init__(self, engine: Engine, origin: Origin, step: Step, job: Job) -> None:
        super().__init__(engine.context, origin, step, job.trace.run, step.cwd, _actor_for)
        self.engine = engine
        self.job = job
        self.answer: Answer | None = None
        self.stdout = bytearray()
        self.so_far: Report | None = None  # What has been seen of a model's turn

    def describe(self, row: messages.Node) -> None:
        super().describe(row)
        if so_far := self.so_far:
            model, spent = so_far.observed_model or so_far.requested_model, so_far.spent
            row.details = {**(row.details or {}), "model": model, "spent": spent}
            row.note = f"{row.note}, asking {model}"

    def close(self) -> tuple[Ending, Trace]:
        """A death keeps the last of its stderr, and what it spent."""
        lost = self.ending.lost
        cause = (Kind.UNAVAILABLE, self.ending.reason) if lost else (Kind.CANCELED, None)
        answer = self.answer or report.death(cause[0], cause[1] or _CUT, bytes(self.stdout))
        said, reason = answer.report, answer.report.reason
        if answer.died and not said.spent:  # It may have printed that when it was told to stop.
            said = replace(said, spent=report.spent_in(bytes(self.stdout)))
        if so_far := self.so_far:
            answered = {name: getattr(said, name) for name in _ANSWERED}
            said = replace(so_far, **answered, notices=(*so_far.notices, *said.notices))
        if answer.died and reason and (lines := self.log.last_lines(_STDERR_LINES)):
            text = "\n".join([reason.text, *(line[-_LINE_MAX_CHARACTERS:] for line in lines)])
            said = replace(said, reason=(reason := Reason(reason.kind, text)))
        status = (
            _STATUSES.get(said.verdict, Status.INCOMPLETE) if self.answer else self.ending.status
        )
        told = reason and self.answer and status is not Status.OK
        ending = Ending(
            status,
            f"{reason.kind}: {reason.text}" if told and reason else None,
            completeness=said.completeness,
            spent_usd=traces.spent_usd(said),
            died=bool(self.answer and self.answer.died),
            lost=lost,
        )
        return ending, replace(self.job.trace, ended_at=time.time(), report=said, swept=lost)


def _actor_for(node: AgentNode) -> AgentStep:
    if node.job.agent.shipped not in ROLES:
        return AgentStep(node)
    from atenea_actors.workflows.model_step import ModelStep

    return ModelStep(node)


class AgentStep(StepActor[AgentNode]):
    def __init__(self, node: AgentNode) -> None:
        super().__init__(node)
        self._pipes = contextlib.ExitStack()
        self._scanner = ReportScanner()
        self._stderr_bytes = 0
        self._has_spoken = asyncio.Event()  # It has reported, exited or printed too much.

    async def perform(self, ports: dict[str, str]) -> None:
        if refusal := self.node.job.refusal:
            return self.fall_short(refusal.kind, refusal.text)
        return await self.carry_out(ports)

    async def assignment(self) -> Assignment:
        job = self.node.job
        if job.subject_id or job.rejected or job.agent.context != (Level.REPOSITORY,):
            return await self.node.engine.recorder.read(self._assignment)
        return self._assignment(None)

    async def carry_out(self, ports: dict[str, str]) -> None:
        node, job = self.node, self.node.job
        work = assignment.encode(await self.assignment())
        try:
            output = await self._spawn(work, ports)
        except OSError as error:
            raise unavailable(f"cannot start {job.agent.name}: {error.strerror}") from None
        assert node.child is not None
        node.child.on_exit = lambda _: self._has_spoken.set()
        self.began()
        if node.child.exit_code is None:
            await self._has_spoken.wait()
        self.disarm()
        await node.child.wait(_EXIT_PATIENCE_S if self._scanner.complete else 0)
        output.flush()
        judged = bytes(node.stdout), job.agent, node.child.exit_code
        small = len(node.stdout) <= _JUDGED_ON_LOOP_MAX_BYTES
        self.answer(
            report.judge(*judged) if small else await asyncio.to_thread(report.judge, *judged)
        )

    def fall_short(self, kind: Kind, text: str) -> None:
        self.answer(report.death(kind, text, bytes(self.node.stdout)))

    async def release(self) -> None:
        await super().release()
        self._pipes.close()

    def answer(self, answer: Answer) -> None:
        if not self.closing and not self.actor_stopped.is_set():
            self.node.answer = report.within(self.node.job.budget_usd, answer)
            self.finish()

    def _assignment(self, db: sqlite3.Connection | None) -> Assignment:
        """The store is read only for the parts that this run is owed."""
        node, job = self.node, self.node.job
        settings, repository = node.origin.settings, node.origin.repository

        def stored(trace_id: str) -> Trace:
            if not (db and (trace := traces.get(db, trace_id)) and trace.report):
                raise unavailable(f"the answer {trace_id} is no longer on record")
            return trace

        rejected = None
        if job.rejected:
            own, review = map(stored, job.rejected)
            assert review.report is not None and review.report.reason is not None
            rejected = assignment.rejected_card(own.card(), review.id, review.report.reason)
        levels = job.agent.context
        context = assignment.context_for(
            job.agent,
            repository,
            repositories=settings.repositories,
            costs=traces.costs(db, settings.agents, repository.id, repository.root)
            if db and Level.WORKSPACE in levels
            else None,
            history=traces.history(db, job.agent.name, job.trace.root)
            if db and Level.HISTORY in levels
            else (),
        )
        return assignment.assignment(
            job.trace.id,
            job.agent,
            node.step.task,
            context,
            effects=node.step.effects,
            limits=node.step.limits,
            depth=node.origin.depth,
            parent_id=node.origin.parent_id,
            budget_usd=job.budget_usd,
            commission_usd=job.commission_usd,
            subject=stored(job.subject_id).card() if job.subject_id else None,
            rejected=rejected,
        )

    async def _spawn(self, work: bytes, ports: dict[str, str]) -> Drain:
        node, agent = self.node, self.node.job.agent
        own = {SENSITIVE_VARIABLE: encode_sensitive(node.origin.settings.sensitive)}
        with contextlib.ExitStack() as theirs:
            stdin, feed = os.pipe()
            theirs.callback(os.close, stdin)
            self._pipes.callback(Feed(feed, work).close)
            reader, stdout = os.pipe()
            theirs.callback(os.close, stdout)
            self._pipes.callback((output := Drain(reader, self._on_stdout)).close)
            if agent.shipped:
                await node.engine.warm.fork(
                    node, agent.shipped, own, stdin, stdout, self._on_stderr
                )
            else:
                program = (
                    [sys.executable, "-I", "-m", "atenea"]
                    if agent.command == SELF
                    else [agent.command]
                )
                own[PARENT_VARIABLE] = node.job.trace.id
                env = node.origin.environment | ports | agent.env | own
                command = Command([*program, *agent.args], node.workdir, env)
                node.child = node.context.spawner.spawn(
                    command, self._on_stderr, self.stopping, stdin=stdin, stdout=stdout
                )
        return output

    def _on_stdout(self, data: bytes) -> None:
        stdout = self.node.stdout
        if len(stdout) <= OUTPUT_MAX_BYTES:
            stdout += data
            if self._scanner.feed(data) or len(stdout) > OUTPUT_MAX_BYTES:
                self._has_spoken.set()

    def _on_stderr(self, data: bytes) -> None:
        self.node.log.write(data)
        self._stderr_bytes += len(data)
        if self._stderr_bytes > OUTPUT_MAX_BYTES:
            limit = f"{OUTPUT_MAX_BYTES >> 20} MiB"
            self.fall_short(Kind.UNAVAILABLE, f"it wrote more than the limit of {limit} to stderr")
