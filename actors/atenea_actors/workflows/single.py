"""`atenea agent`: one agent outside any run, and its review."""

from __future__ import annotations

import itertools
import os
from functools import partial

from msgspec.structs import replace

from atenea import permissions, repositories
from atenea.confinement import inside
from atenea.models import roles
from atenea.render import traces as render
from atenea.render.status import as_json
from atenea.settings.agents import AgentType
from atenea.settings.decode import suggestion
from atenea.store import traces
from atenea.store.traces import Trace
from atenea.workflow.graph import Step
from atenea.workflow.record import new_id
from atenea_actors.context import Context
from atenea_actors.control import confirmed
from atenea_actors.workflows.agent import AgentNode, Job
from atenea_actors.workflows.engine import Engine
from atenea_actors.workflows.origin import Origin, origin
from atenea_actors.workflows.wiring import engine_of
from atenea_supervision import actor
from atenea_supervision.child import regardless
from atenea_wire.agent import Task, Verdict
from atenea_wire.failure import EXIT_NOT_OK, Failure, Kind, denied, invalid, not_found
from atenea_wire.hub import Call
from atenea_wire.workflows import RunAgent

_CRITERION = "The answer is accurate, and has every field that its type declares"


async def run_agent(context: Context, call: Call, request: RunAgent) -> int:
    caller = request.caller
    repository = repositories.choose(context.settings, request.repository, caller.cwd)
    asker = origin(context.settings, repository, caller.environment())
    agent = _find(asker, request.type)
    reviewer = _find(asker, request.review) if request.review else None
    for flag, text in (("objective", request.objective), ("criterion", request.criterion)):
        if text is not None and not text.strip():
            raise invalid(f"--{flag} is blank")
    files = tuple(_from_root(repository.root, caller.cwd, file) for file in request.files)
    task = Task(request.objective or agent.summary, request.criterion or _CRITERION, files)
    roles.require(filter(None, [reviewer]), asker.settings.file.model, asker.environment)
    for each in filter(None, (agent, reviewer)):
        await _consent(call, each, repository.root, request.confirm)

    session = _Session(engine_of(context), asker)
    problem = await session.work(agent, reviewer, task)
    if request.json:
        call.print(as_json(render.outcome(session.done)))
    elif request.quiet:
        call.print(render.verdict_only(session.done))
    else:
        call.print("\n".join(render.detail(trace, caller.screen.colour) for trace in session.done))
    if problem:
        raise problem
    last = session.done[-1].report
    return 0 if last and last.verdict is Verdict.OK else EXIT_NOT_OK


def _find(asker: Origin, name: str) -> AgentType:
    known = asker.settings.agents
    if name not in known:
        hint = suggestion(name, known) or f" (declared: {', '.join(known)})"
        raise not_found(f'agent "{name}" is not declared{hint}')
    return known[name]


def _from_root(root: str, cwd: str, file: str) -> str:
    """An agent starts in the root, and the shell completes names where the caller stands."""
    below = inside(root, cwd)
    return os.path.join(below, file) if below and os.path.lexists(os.path.join(cwd, file)) else file


async def _consent(call: Call, agent: AgentType, root: str, confirm: bool) -> None:
    effects = ", ".join(agent.effects)
    if confirm:
        if not await confirmed(call, f"Run {agent.name} in {root}? It may cause: {effects}."):
            raise denied(f"{agent.name} was not confirmed, so nothing was run")
    elif not permissions.repeatable(agent.effects):
        raise denied(
            f"{agent.name} may cause {effects}; pass --confirm at a terminal, or run it from a plan"
        )


class _Session:
    def __init__(self, engine: Engine, asker: Origin) -> None:
        self.done: list[Trace] = []
        self._engine = engine
        self._asker = asker
        self._ids = map(f"{new_id()}-{{}}".format, itertools.count(1))

    async def work(
        self, agent: AgentType, reviewer: AgentType | None, task: Task
    ) -> Failure | None:
        """A failed review sends the work back once. Returns what keeps an answer from standing."""
        answer: Trace | None = None
        review: Trace | None = None
        for attempt in (1, 2):
            rejected = (answer.id, review.id) if answer and review else None
            answer, died = await self._run(agent, task, attempt, answer, rejected=rejected)
            if died or reviewer is None:
                return _failure(answer, "") if died else None
            audit = replace(
                task, objective=f"Review what {agent.name} answered to: {task.objective}"
            )
            review, died = await self._run(reviewer, audit, attempt, review, subject_id=answer.id)
            if died:
                return _failure(review, "the answer is unjudged, since its reviewer died: ")
            if review.report and review.report.verdict is not Verdict.FAILED:
                return None
        assert review is not None
        return _failure(review, "the review refused the answer twice: ")

    async def _run(
        self,
        agent: AgentType,
        task: Task,
        attempt: int,
        before: Trace | None,
        *,
        subject_id: str | None = None,
        rejected: tuple[str, str] | None = None,
    ) -> tuple[Trace, bool]:
        engine = self._engine
        step = Step(
            id=next(self._ids),
            agent=agent.name,
            objective=task.objective,
            criterion=task.criterion,
            files=task.files,
            lane=agent.pool,
            effects=agent.effects,
            cwd=self._asker.repository.root,
            timeout_s=agent.limits.max_seconds,
        )
        trace = engine.new_trace(step.id, step, self._asker)
        trace = replace(trace, attempt=attempt, retry_of=before and before.id, reviews=subject_id)
        node = AgentNode(engine, self._asker, step, Job(agent, trace, subject_id, rejected))

        async def close() -> None:
            await engine.group.remove(node)
            engine.group.notify()
            self.done.append(closed := node.close()[1])
            save = partial(traces.save, trace=closed)
            await engine.recorder.write(save, slow=traces.is_large(closed))

        try:
            await engine.recorder.write(partial(traces.save, trace=trace))
            engine.refuse_while_closing()
            engine.group.attach(node)
            actor.start(node)
            await node.until(lambda: node.ref is None)
        finally:
            await regardless(close())
        return self.done[-1], node.answer is None or node.answer.died


def _failure(trace: Trace, preface: str) -> Failure:
    reason = trace.report and trace.report.reason
    return Failure(
        reason.kind if reason else Kind.UNSPECIFIED, preface + (reason.text if reason else "")
    )
