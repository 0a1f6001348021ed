"""One run of an agent that calls a model. The model's program is the step's own child."""

from __future__ import annotations

import asyncio
import contextlib
import sqlite3
from collections import defaultdict
from functools import partial

import msgspec
from msgspec.structs import replace

from atenea.agents import report
from atenea.agents.report import Answer
from atenea.agents.thinking import Thinker
from atenea.catalog.model import Capability
from atenea.confinement import Confinement
from atenea.models import files, roles
from atenea.models.meter import unpriced_usd
from atenea.models.roles import Route
from atenea.permissions import Effect
from atenea.providers.registry import built
from atenea.settings.agents import ROLES
from atenea.store import traces
from atenea_actors.workflows.agent import AgentNode, AgentStep
from atenea_actors.workflows.asking import Asking, Brief, use_capability
from atenea_actors.workflows.origin import PARENT_VARIABLE
from atenea_wire.agent import Report, Verdict
from atenea_wire.failure import Failure, denied, invalid

_RANKED_RUNS_MAX = 200


class ModelStep(AgentStep):
    def __init__(self, node: AgentNode) -> None:
        super().__init__(node)
        self._settings = node.origin.settings
        self._unsaved = asyncio.Event()

    async def carry_out(self, ports: dict[str, str]) -> None:
        node, job, table = self.node, self.node.job, self._settings.file.model
        role = ROLES[job.agent.shipped or ""]
        route = roles.route(table, role, node.origin.environment | job.agent.env)
        thinker = Thinker(job.agent, await self.assignment())
        ceiling_usd = self._settings.file.orchestrator.budget_usd
        share_usd = ceiling_usd if job.budget_usd is None else job.budget_usd
        if plain := thinker.without_asking(share_usd):
            return self.answer(Answer(plain))
        if job.trace.retry_of:
            share_usd -= await node.engine.recorder.read(self._lost_usd)
            if share_usd <= 0:
                raise denied(
                    "its lost attempts may have used all of its share; "
                    "`atenea workflow resume --failed` gives it that again"
                )
        try:
            grant_usd = min(job.commission_usd or ceiling_usd, ceiling_usd)
            question = thinker.question(self._settings.agents, grant_usd)
        except UnicodeEncodeError:
            raise invalid("the task is not UTF-8, so no model can be given it") from None
        route, notices = await self._ranked(route, thinker.name)
        brief = Brief(
            thinker=thinker,
            question=question,
            table=table,
            route=route,
            notices=notices,
            thread_id=job.rejected and await node.engine.recorder.read(self._earlier_thread),
            share_usd=share_usd,
            capabilities=self._capabilities() if thinker.name == "explore" else {},
        )
        self.task(self._save_progress())
        said = await self.ask(brief, ports)
        return self.answer(report.judge(msgspec.json.encode(said), job.agent, 0))

    async def ask(self, brief: Brief, ports: dict[str, str]) -> Report:
        node, job, origin = self.node, self.node.job, self.node.origin
        environment = origin.environment | ports | job.agent.env | {PARENT_VARIABLE: job.trace.id}
        root = origin.repository.root
        asking = Asking(
            brief,
            Confinement(root, files.hiding_more(self._settings, root).sensitive),
            environment,
            (node.context.spawner, node),
            partial(use_capability, node.context, origin.repository, origin.environment, brief),
            self.note,
        )
        self.began()
        return await asking.report()

    def note(self, so_far: Report) -> None:
        self.node.so_far = so_far
        if so_far.spent or so_far.notices:
            self._unsaved.set()

    async def _save_progress(self) -> None:
        """So that a kill of this Atenea does not lose what was spent, or written."""
        while await self._unsaved.wait():
            self._unsaved.clear()
            trace = replace(self.node.job.trace, so_far=self.node.so_far)
            with contextlib.suppress(Failure):  # The run reports a record that cannot be written.
                await self.node.engine.recorder.write(partial(traces.save, trace=trace))

    def _lost_usd(self, db: sqlite3.Connection) -> float:
        """The run subtracts only what was priced, and a lost turn may never have named a price."""
        usd, trace = 0.0, self.node.job.trace
        while trace.retry_of and (earlier := traces.get(db, trace.retry_of)) and earlier.swept:
            usd += unpriced_usd(earlier.report.spent) if earlier.report else 0
            trace = earlier
        return usd

    def _earlier_thread(self, db: sqlite3.Connection) -> str | None:
        earlier = self.node.job.rejected and traces.get(db, self.node.job.rejected[0])
        return earlier.report.thread_id if earlier and earlier.report else None

    async def _ranked(self, route: Route, name: str) -> tuple[Route, tuple[str, ...]]:
        """With a notice of the choice, if there was one to make."""
        if len(models := route.models) < 2:
            return route, ()
        # A plan is never made by a cheaper model for being cheaper.
        costs = (
            {}
            if name == "plan"
            else await self.node.engine.recorder.read(partial(self._costs, models))
        )
        order, decision = roles.rank(models, costs)
        return replace(route, models=order), (decision,)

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

    def _capabilities(self) -> dict[str, Capability]:
        """Those that a free runner serves, and that the step's effects cover."""
        settings, effects = self._settings, {Effect.READ, *self.node.step.effects}
        free = (name for name, runner in settings.served_by.items() if not built(runner).paid)
        served = {settings.catalog.implementations[name].capability for name in free}
        allowed = sorted(served - {*settings.file.orchestrator.client_denied_capabilities})
        capabilities = map(settings.catalog.capability, allowed)
        return {each.id: each for each in capabilities if effects.issuperset(each.effects)}
