"""One run of an agent that calls a model. The model's program is the step's own child."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from atenea.agents import report
from atenea.agents.report import Answer
from atenea.agents.thinking import Thinker
from atenea.catalog.model import Capability
from atenea.commission.attempt import parts
from atenea.confinement import Confinement
from atenea.models import client, files, roles
from atenea.models.meter import Meter
from atenea.models.toolbox import Tool, Toolbox
from atenea.models.turn import Seen, Turn
from atenea.permissions import Effect, repeatable
from atenea.providers.contract import Ran
from atenea.providers.registry import built
from atenea.settings.agents import ROLES
from atenea.store import traces
from atenea_actors.capabilities import children
from atenea_actors.workflows.agent import AgentNode, AgentStep
from atenea_actors.workflows.origin import PARENT_VARIABLE
from atenea_supervision.spawner import Command
from atenea_wire.agent import Report, Verdict
from atenea_wire.failure import Failure, Kind, invalid

_RANKED_RUNS_MAX = 200


class ModelStep(AgentStep):
    def __init__(self, node: AgentNode) -> None:
        super().__init__(node)
        self._settings = node.origin.settings
        self._seen = Seen()
        self._written: list[str] = []

    async def carry_out(self, ports: dict[str, str]) -> None:
        node, job, table = self.node, self.node.job, self._settings.file.model
        environment = node.origin.environment | ports | job.agent.env
        environment[PARENT_VARIABLE] = job.trace.id
        route = roles.route(table, ROLES[job.agent.shipped or ""], environment)
        work = await self.assignment()
        thinker, ceiling_usd = Thinker(job.agent, work), self._settings.file.orchestrator.budget_usd
        share_usd = ceiling_usd if job.budget_usd is None else job.budget_usd
        if plain := thinker.without_asking(share_usd):
            return self.answer(Answer(plain))
        backend = table.backend or "claude"
        meter = Meter(backend, share_usd, work.limits.max_tokens)
        try:
            grant_usd = min(job.commission_usd or ceiling_usd, ceiling_usd)
            question = thinker.question(self._settings.agents, grant_usd)
        except UnicodeEncodeError:
            raise invalid("the task is not UTF-8, so no model can be given it") from None
        turn = Turn(
            transport=route.transport,
            program=client.locate([table.binary or backend], environment, "binary under [model]"),
            name=thinker.name,
            models=await self._ranked(route.models, thinker.name),
            effort=route.effort,
            instructions=thinker.instructions,
            prompt=question,
            fields=thinker.fields,
            tools=Toolbox(self._tools(thinker, environment), meter),
            thread_id=job.rejected and await node.engine.recorder.read(self._earlier_thread),
            timeout_s=table.timeout,
            environment=environment,
            meter=meter,
            seen=self._seen,
            place=(node.context.spawner, node),
        )
        node.amend = partial(self._with_what_was_seen, turn)
        self.began()
        try:
            answer = await client.ask(turn)
        except Failure as failure:  # A service may quote the key that it refuses.
            raise Failure(failure.kind, "\n".join(parts(failure)).strip()) from None
        said = thinker.report(answer, turn.tools.turned_down > 0)
        return self.answer(report.judge(msgspec.json.encode(said), job.agent, 0))

    def _with_what_was_seen(self, turn: Turn, said: Report) -> Report:
        seen, notices = self._seen, [*self._seen.notices, *said.notices]
        if seen.model != seen.requested_model and seen.model in turn.models:
            notices.append(f"{seen.model} answered in place of {seen.requested_model}")
        if self._written:
            notices.append(f"it wrote {', '.join(self._written)}")
        return replace(
            said,
            spent=turn.meter.spent(),
            notices=tuple(notices),
            thread_id=seen.thread_id,
            turn_id=seen.turn_id,
            requested_model=seen.requested_model,
            observed_model=seen.model,
            requested_reasoning_effort=turn.effort or None,
            observed_reasoning_effort=seen.effort,
        )

    def _earlier_thread(self, db: sqlite3.Connection) -> str | None:
        earlier = self.node.job.rejected and traces.get(db, self.node.job.rejected[0])
        return earlier.report.thread_id if earlier and earlier.report else None

    async def _ranked(self, models: tuple[str, ...], name: str) -> tuple[str, ...]:
        if len(models) < 2:
            return models
        # A plan is never made by a cheaper model for being cheaper.
        costs = (
            {}
            if name == "plan"
            else await self.node.engine.recorder.read(partial(self._costs, models))
        )
        order, decision = roles.rank(models, costs)
        self._seen.notices.append(decision)
        return order

    def _costs(self, models: tuple[str, ...], db: sqlite3.Connection) -> dict[str, list[float]]:
        """Of this type's whole and successful workflow steps in this repository, by model."""
        own, costs = self.node.job.trace, defaultdict(list)
        for trace in traces.find(db, agent=own.type, verdict=Verdict.OK, limit=_RANKED_RUNS_MAX):
            said, usd = trace.report, traces.spent_usd(trace.report)
            if (
                said
                and usd is not None
                and trace.run
                and trace.root == own.root
                and not said.partial
            ):
                model = (
                    said.observed_model if said.observed_model in models else said.requested_model
                )
                costs[model or ""].append(usd)
        return costs

    def _tools(self, thinker: Thinker, environment: dict[str, str]) -> Iterator[Tool]:
        if not thinker.reads_files:
            return
        root, effects = self.node.origin.repository.root, {Effect.READ, *self.node.step.effects}
        settings = files.hiding_more(self._settings, root)
        bounds = Confinement(root, settings.sensitive)
        yield from files.reading(bounds, self._run, environment)
        if thinker.name == "implement" and Effect.WRITE in effects:
            yield from files.writing(bounds, self._written)
        if thinker.name != "explore":
            return
        free = (name for name, runner in settings.served_by.items() if not built(runner).paid)
        served = {settings.catalog.implementations[name].capability for name in free}
        for name in sorted(served - {*settings.file.orchestrator.client_denied_capabilities}):
            capability = settings.catalog.capability(name)
            if effects.issuperset(capability.effects):
                text = " ".join(filter(None, (capability.summary, capability.semantics)))
                use, acts = partial(self._ask, capability), not repeatable(capability.effects)
                yield Tool(name.replace(".", "_"), text, capability.input, use, acts)

    async def _run(self, command: Command, stdin: bytes) -> Ran:
        return await children.run(self.node.context.spawner, command, stdin, self.node)

    async def _ask(self, capability: Capability, payload: dict[str, Any]) -> str:
        """A commission under the step's grant. It has no money, since the share is the model's."""
        from atenea.commission import plans
        from atenea.commission.run import Commission
        from atenea.commission.step import Terms
        from atenea_actors.capabilities.requests import claimed
        from atenea_actors.capabilities.runners import runners_of

        node, context = self.node, self.node.context
        receipt = plans.ask(context.settings, capability.id, node.origin.repository, payload, "")
        receipt.budget_usd = 0.0
        grant, trace = frozenset(node.step.effects), node.job.trace
        settings = files.hiding_more(context.settings, node.origin.repository.root)
        terms = Terms(settings, node.origin.environment, lambda: grant, trace.id, trace.type)
        commission = Commission(runners_of(context).dispatcher, terms, receipt)
        with claimed(context, receipt.id):
            await commission.run()
        (step,) = commission.report().steps
        if step.failure:
            kind = Kind(step.failure_kind or Kind.UNSPECIFIED)
            raise Failure(kind, step.failure.partition(": ")[2])
        notes = [*(found.note for found in step.discoveries), *step.notices]
        return "\n".join([*notes, msgspec.json.encode(step.result).decode()])
