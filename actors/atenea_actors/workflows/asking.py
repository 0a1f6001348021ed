"""An agent's turn, on whichever machine runs its program: the service's own, or a worker."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from atenea.agents.thinking import Thinker
from atenea.catalog.model import Capability
from atenea.commission import plans
from atenea.commission.attempt import parts
from atenea.commission.records import Receipt
from atenea.commission.run import Commission
from atenea.commission.step import Terms
from atenea.confinement import Confinement
from atenea.models import client, files
from atenea.models.meter import Meter
from atenea.models.roles import Route
from atenea.models.toolbox import Tool, Toolbox
from atenea.models.turn import Seen, Turn
from atenea.permissions import Effect, repeatable
from atenea.settings.model import Model
from atenea.settings.repositories import Repository
from atenea_actors.capabilities import children
from atenea_actors.capabilities.runners import runners_of
from atenea_actors.context import Context
from atenea_supervision.node import Node
from atenea_supervision.spawner import Spawner
from atenea_wire.agent import Report, Verdict
from atenea_wire.failure import Failure, Kind


class Brief(Struct, frozen=True, kw_only=True):
    """What the service decides about a turn. Nothing in it depends on where that runs."""

    thinker: Thinker
    question: str
    table: Model
    route: Route  # With its models in the order to try them
    notices: tuple[str, ...]
    thread_id: str | None
    share_usd: float
    capabilities: dict[str, Capability]  # To offer as tools


class Asking:
    def __init__(
        self,
        brief: Brief,
        bounds: Confinement,
        environment: Mapping[str, str],
        place: tuple[Spawner, Node],
        use: Callable[[str, dict[str, Any]], Awaitable[str]],
        on_progress: Callable[[Report], None],
    ) -> None:
        """`use` answers a capability. `on_progress` hears what is known, whenever that grows."""
        table, limits = brief.table, brief.thinker.work.limits
        backend = table.backend or "claude"
        self._brief = brief
        self._on_progress = on_progress
        self._told: Report | None = None
        self._written: list[str] = []
        meter = Meter(backend, brief.share_usd, limits.max_tokens, self._tell)
        self._turn = Turn(
            transport=brief.route.transport,
            program=client.locate([table.binary or backend], environment, "binary under [model]"),
            name=brief.thinker.name,
            models=brief.route.models,
            effort=brief.route.effort,
            instructions=brief.thinker.instructions,
            prompt=brief.question,
            fields=brief.thinker.fields,
            tools=Toolbox(self._tools(bounds, environment, place, use), meter),
            thread_id=brief.thread_id,
            timeout_s=table.timeout,
            environment=environment,
            meter=meter,
            seen=Seen(brief.route.models[0], notices=[*brief.notices]),
            place=place,
        )

    async def report(self) -> Report:
        """Raises `Failure`. However it ends, `on_progress` has heard what was spent."""
        try:
            self._tell()
            answer = await client.ask(self._turn)
        except Failure as failure:  # A service may quote the key that it refuses.
            raise Failure(failure.kind, "\n".join(parts(failure)).strip()) from None
        finally:
            self._tell()
        return self._brief.thinker.report(answer, self._turn.tools.turned_down > 0)

    def _tell(self) -> None:
        turn = self._turn
        seen, notices = turn.seen, [*turn.seen.notices]
        if seen.model != seen.requested_model and seen.model in turn.models:
            notices.append(f"{seen.model} answered in place of {seen.requested_model}")
        if self._written:
            notices.append(f"it wrote {', '.join(self._written)}")
        so_far = Report(
            Verdict.INCOMPLETE,
            spent=turn.meter.spent(),
            notices=tuple(notices),
            thread_id=seen.thread_id,
            turn_id=seen.turn_id,
            requested_model=seen.requested_model,
            observed_model=seen.model,
            requested_reasoning_effort=turn.effort or None,
            observed_reasoning_effort=seen.effort,
        )
        if so_far != self._told:
            self._told = so_far
            self._on_progress(so_far)

    def _wrote(self, path: str) -> None:
        if path not in self._written:
            self._written.append(path)
            self._tell()

    def _tools(
        self,
        bounds: Confinement,
        environment: Mapping[str, str],
        place: tuple[Spawner, Node],
        use: Callable[[str, dict[str, Any]], Awaitable[str]],
    ) -> Iterator[Tool]:
        thinker, (spawner, node) = self._brief.thinker, place
        if thinker.reads_files:
            run = partial(children.run, spawner, shown_on=node)
            yield from files.reading(bounds, run, environment)
        if thinker.name == "implement" and Effect.WRITE in thinker.work.effects:
            yield from files.writing(bounds, self._wrote)
        for name, capability in self._brief.capabilities.items():
            text = " ".join(filter(None, (capability.summary, capability.semantics)))
            acts = not repeatable(capability.effects)
            yield Tool(name.replace(".", "_"), text, capability.input, partial(use, name), acts)


async def use_capability(
    context: Context,
    repository: Repository,
    environment: Mapping[str, str],
    brief: Brief,
    capability: str,
    payload: dict[str, Any],
    on_receipt: Callable[[Receipt], None] = lambda _: None,
) -> str:
    """A commission under the step's grant. It has no money, since the share is the model's."""
    from atenea_actors.capabilities.requests import claimed

    work = brief.thinker.work
    receipt = plans.ask(context.settings, capability, repository, payload, "")
    receipt.budget_usd = 0.0
    settings = files.hiding_more(context.settings, repository.root)
    terms = Terms(settings, environment, lambda: work.effects, work.id, work.type)
    commission = Commission(runners_of(context).dispatcher, terms, receipt)
    with claimed(context, receipt.id):
        try:
            await commission.run()
        finally:
            on_receipt(receipt)
    (step,) = commission.report().steps
    if step.failure:
        kind = Kind(step.failure_kind or Kind.UNSPECIFIED)
        raise Failure(kind, step.failure.partition(": ")[2])
    notes = [*(found.note for found in step.discoveries), *step.notices]
    return "\n".join([*notes, msgspec.json.encode(step.result).decode()])
