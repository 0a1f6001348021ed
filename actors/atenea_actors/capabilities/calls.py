"""Between commissions and runners: making a call, and what a provider may use while it lasts."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import msgspec
import pykka

from atenea.catalog.model import Implementation
from atenea.commission.attempt import Withdrawn
from atenea.providers import gauge, helpers
from atenea.providers.contract import Answer, Provider, Question
from atenea.providers.registry import built
from atenea.providers.search import job
from atenea_actors.capabilities import children
from atenea_actors.capabilities.runners import RunnerNode, Runners, Use
from atenea_supervision.lifecycle import Phase
from atenea_supervision.spawner import Command
from atenea_wire.failure import Failure, Kind

T = TypeVar("T")
_TOOL_TIMEOUT_S = 90.0  # For a tool whose settings give none
_RESTART_PATIENCE_S = 10.0


class Calls:
    """Is `atenea.commission.attempt.Runners`."""

    def __init__(self, group: Runners) -> None:
        self._group = group

    def unreachable(self, implementation: Implementation) -> str | None:
        name = self._group.context.settings.served_by.get(implementation.id, "")
        node = self._group.children.get(name)
        if not isinstance(node, RunnerNode):
            return "its runner is no longer attached"
        if node.halted or node.state is Phase.DOWN:
            return f"its runner is {node.state.value}; `atenea start {node.path}` starts it"
        if (extra := built(name).extra) and implementation.capability in extra.capabilities:
            try:
                helpers.require(extra.name, "it", extra.module)
            except Failure as failure:
                return failure.message
        return None

    async def call(self, question: Question) -> Answer:
        runner = question.settings.served_by[question.implementation.id]
        answer = await self.use(
            runner, _timeout_s(question), lambda one: gauge.gauged(one.answer(question))
        )
        if answer.indexed is not None:
            known = self._group.memory.indexes.setdefault(question.repository.root, {})
            known[question.implementation.provider] = answer.indexed
        return answer

    async def state_of(self, question: Question) -> str:
        context, node = self._group.context, self._group
        command = Command(job.ARGV, question.repository.root, question.environment)
        runner = question.settings.served_by[question.implementation.id]

        async def look(_: Provider) -> str:
            ran = await children.run(context.spawner, command, msgspec.json.encode(job.Job()), node)
            if ran.code != 0:
                raise Failure(Kind.UNAVAILABLE, f"the sources could not be listed\n{ran.err}")
            owner = node.children.get(runner)
            return f"{ran.out.decode()} {owner.generation if isinstance(owner, RunnerNode) else 0}"

        return await self.use(runner, _timeout_s(question), look)

    async def use(
        self, runner: str, timeout_s: float, work: Callable[[Provider], Coroutine[Any, Any, T]]
    ) -> T:
        """Run `work` inside the runner's actor. Raises `Failure`."""
        node = self._group.children.get(runner)
        gone = Withdrawn(Kind.UNAVAILABLE, f"runner {runner} was stopped before it could answer")
        if node is None or self._group.state is Phase.STOPPING:
            raise gone
        if not await node.until(lambda: node.state is Phase.READY, _RESTART_PATIENCE_S):
            raise gone
        try:
            call: asyncio.Task[T | Failure] = await node.ask(Use(work, timeout_s))
        except pykka.ActorDeadError:
            raise gone from None
        try:
            await asyncio.wait([call])
        finally:
            if call.cancel():  # Its caller has been cancelled.
                await asyncio.wait([call])
        if call.cancelled():
            raise gone
        if error := call.exception():
            crash = f"runner {runner} crashed: {error!r}; see `atenea incidents`"
            raise Failure(Kind.UNSPECIFIED, crash)
        if isinstance(result := call.result(), Failure):
            raise result
        return result


def _timeout_s(question: Question) -> float:
    settings, implementation = question.settings, question.implementation
    if table := settings.file.orchestrator.table(settings.served_by[implementation.id]):
        return table.timeout_for(implementation.capability)
    name, tool = implementation.server_and_tool
    server = settings.servers[name]
    own = (block.timeout for block in server.tool if block.name == tool)
    return next(own, None) or server.timeout or _TOOL_TIMEOUT_S
