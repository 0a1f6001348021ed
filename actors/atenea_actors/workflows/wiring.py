"""The `workflows` group, and its requests. The engine is imported at the first of them."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from atenea_actors.context import Context, SettingsChanged
from atenea_actors.control import Handler, later
from atenea_supervision.node import Node
from atenea_supervision.supervisor import Group, Supervisor
from atenea_wire import workflows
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


HANDLERS: dict[type[Request], Handler] = {
    workflows.RunAgent: later("workflows.single", "run_agent"),
    workflows.Submit: later("workflows.requests", "submit"),
    workflows.Launch: later("workflows.requests", "launch"),
    workflows.Resume: later("workflows.requests", "resume"),
    workflows.Redo: later("workflows.requests", "redo"),
    workflows.Propose: later("workflows.requests", "propose"),
    workflows.Decide: later("workflows.requests", "decide"),
    workflows.Cancel: later("workflows.requests", "cancel"),
}


def nodes(context: Context) -> dict[str, list[Node]]:
    return {"": [Workflows(context)]}
