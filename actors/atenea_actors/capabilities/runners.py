"""The `runners` group: one actor for each attached provider, which owns its calls in flight."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from atenea.commission.memory import Memory
from atenea.providers.registry import built
from atenea.settings.load import Settings
from atenea.settings.runners import process_id
from atenea.settings.values import format_duration
from atenea_actors.context import Context
from atenea_actors.following import DeclaredGroup, Following
from atenea_actors.traits import Described
from atenea_supervision.actor import Actor
from atenea_supervision.lifecycle import RUNNING, Phase
from atenea_supervision.node import Node
from atenea_supervision.process import Replace
from atenea_supervision.supervisor import ReplaceChild, StartChild, StopChild
from atenea_wire import messages
from atenea_wire.failure import Failure, Kind

if TYPE_CHECKING:
    from atenea.commission.step import Dispatcher
    from atenea.providers.contract import Provider


class Use(Struct, frozen=True):
    """Answered with a task, whose result is that of `work`, or the `Failure` that it raised."""

    work: Callable[[Provider], Coroutine[Any, Any, Any]]
    timeout_s: float


def runners_of(context: Context) -> Runners:
    group = context.root.children["runners"]
    assert isinstance(group, Runners)
    return group


class Runners(DeclaredGroup):
    def __init__(self, context: Context) -> None:
        # The flusher outlasts it, to store what the last calls measure.
        super().__init__("runners", context, _Supervisor, needs=("upkeep",))
        self.memory = Memory()
        for name in context.settings.runners:
            self.attach(RunnerNode(name, context))

    @cached_property
    def dispatcher(self) -> Dispatcher:
        from atenea.commission.step import Dispatcher
        from atenea_actors.capabilities.calls import Calls

        return Dispatcher(Calls(self), self.memory)


class _Supervisor(Following[Runners]):
    def on_receive(self, message: object) -> Any:
        match message:
            case StopChild(RunnerNode() as runner):
                runner.halted = True
            case StartChild(RunnerNode() as runner) | ReplaceChild(RunnerNode() as runner):
                self._give_fresh_start(runner, replace=isinstance(message, ReplaceChild))
        super().on_receive(message)

    def start_child(self, child: Node) -> None:
        if not (isinstance(child, RunnerNode) and child.halted):
            super().start_child(child)

    def _give_fresh_start(self, runner: RunnerNode, *, replace: bool) -> None:
        """An operator has named it."""
        settings, runner.halted = self.node.context.settings, False
        self.node.memory.marks.pardon(runner.implementations)
        listed = (settings.catalog.implementations[name] for name in runner.implementations)
        paths = {f"mcp/{each.server_and_tool[0]}" for each in listed if each.tool}
        if table := settings.file.orchestrator.table(runner.name):
            paths.update(f"processes/{process_id(runner.name, key)}" for key in table.far_sides())
        for path in paths:
            backend = self.node.context.find(path)
            if backend and (replace or backend.state not in RUNNING):
                backend.tell(Replace(f"{runner.path} was restarted"))

    async def follow(self, settings: Settings) -> None:
        group, wanted = self.node, settings.runners
        for name in wanted:
            if name not in group.children:
                group.attach(node := RunnerNode(name, group.context))
                self.start_child(node)
        runners = (node for node in group.children.values() if isinstance(node, RunnerNode))
        surplus = [node for node in runners if node.name not in wanted]
        await asyncio.gather(*map(group.remove, surplus))


class RunnerNode(Node, Described):
    def __init__(self, name: str, context: Context) -> None:
        super().__init__(name, _Runner, kind="runner")
        self.context = context
        self.generation = 0
        self.halted = False  # By an operator
        self.calls: set[asyncio.Task[Any]] = set()
        self.helpers: dict[str, Node] = {}  # Its siblings, which end with its actor

    @property
    def implementations(self) -> list[str]:
        return [name for name, by in self.context.settings.served_by.items() if by == self.name]

    def describe(self, row: messages.Node) -> None:
        row.details = {"implementations": self.implementations, "in_flight": len(self.calls)}
        row.note = f"serves {', '.join(self.implementations) or 'nothing'}"
        if self.calls:
            row.note += f", {len(self.calls):,} in flight"
        if self.halted:
            row.reason, row.hint = "stopped by an operator", f"atenea start {self.path}"


class _Runner(Actor[RunnerNode]):
    def on_start(self) -> None:
        self.node.generation += 1

    @cached_property
    def _provider(self) -> Provider:
        from atenea_actors.capabilities.host import RunnerHost

        provider: Provider = import_module(built(self.node.name).module).create(
            RunnerHost(self.node)
        )
        return provider

    def on_receive(self, message: object) -> asyncio.Task[Any]:
        assert isinstance(message, Use)
        call = self.task(self._serve(message, self._provider))
        self.node.calls.add(call)
        call.add_done_callback(self.node.calls.discard)
        return call

    async def _serve(self, use: Use, provider: Provider) -> Any:
        try:
            async with asyncio.timeout(use.timeout_s):
                return await use.work(provider)
        except TimeoutError:
            waited = format_duration(use.timeout_s)
            return Failure(Kind.TIMEOUT, f"runner {self.node.name} did not answer within {waited}")
        except Failure as failure:
            return failure

    async def wind_down(self) -> None:
        """A shutdown or a reload lets calls finish. An operator's order ends them."""
        context = self.node.context
        if self.node.calls and (self.node.temporary or context.root.state is Phase.STOPPING):
            await asyncio.wait(self.node.calls, timeout=context.settings.file.core.shutdown_grace)

    async def release(self) -> None:
        node = self.node
        if (provider := vars(self).get("_provider")) is None:
            return
        from atenea.providers.contract import Closing

        helpers, node.helpers, node.needs = node.helpers, {}, ()
        await asyncio.gather(*map(runners_of(node.context).remove, helpers.values()))
        if isinstance(provider, Closing):
            await provider.close()
