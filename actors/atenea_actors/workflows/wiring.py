"""The `workflows` group, and its requests. The engine is imported at the first of them."""

from __future__ import annotations

from functools import cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from atenea_actors.context import Context, SettingsChanged
from atenea_actors.control import Handler
from atenea_supervision.node import Node
from atenea_supervision.supervisor import Group, Supervisor
from atenea_wire import workflows
from atenea_wire.hub import Call
from atenea_wire.messages import Request

if TYPE_CHECKING:
    from atenea_actors.workflows.engine import Engine


class Workflows(Group):
    def __init__(self, context: Context) -> None:
        needs = ("processes", "upkeep")  # Steps use those, and agents are forked from this.
        super().__init__("workflows", escalate=False, actor=WorkflowsSupervisor, needs=needs)
        self.context = context
        context.followers.append(self)

    @cached_property
    def engine(self) -> Engine:
        from atenea_actors.workflows.engine import Engine

        return Engine(self.context, self)


class WorkflowsSupervisor(Supervisor[Workflows]):
    def on_receive(self, message: object) -> Any:
        if not isinstance(message, SettingsChanged):
            super().on_receive(message)
        elif "engine" in vars(self.node):
            self.node.engine.resize_lanes()

    def on_temporary_exit(self, child: Node, error: BaseException | None) -> None:
        self.node.notify()


def engine_of(context: Context) -> Engine:
    group = context.find("workflows")
    assert isinstance(group, Workflows)
    return group.engine


async def _serve(module: str, name: str, context: Context, call: Call, request: Request) -> int:
    handler = getattr(import_module(f"atenea_actors.workflows.{module}"), name)
    return int(await handler(engine_of(context), call, request))


HANDLERS: dict[type[Request], Handler] = {
    workflows.RunAgent: partial(_serve, "single", "run_agent"),
    workflows.Submit: partial(_serve, "requests", "submit"),
    workflows.Launch: partial(_serve, "requests", "launch"),
    workflows.Resume: partial(_serve, "requests", "resume"),
    workflows.Redo: partial(_serve, "requests", "redo"),
    workflows.Propose: partial(_serve, "requests", "propose"),
    workflows.Decide: partial(_serve, "requests", "decide"),
    workflows.Cancel: partial(_serve, "requests", "cancel"),
}


def nodes(context: Context) -> dict[str, list[Node]]:
    return {"": [Workflows(context)]}
