"""The places of runners and upkeep actors in the tree, and the requests that they serve."""

from __future__ import annotations

from atenea_actors.capabilities.runners import Runners
from atenea_actors.context import Context
from atenea_actors.control import Handler, later
from atenea_actors.upkeep import jobs
from atenea_supervision.node import Node
from atenea_wire import commissions as wire
from atenea_wire.messages import Request

HANDLERS: dict[type[Request], Handler] = {
    wire.Ask: later("capabilities.requests", "ask"),
    wire.Task: later("capabilities.requests", "task"),
    wire.Resume: later("capabilities.requests", "resume"),
    wire.Select: later("capabilities.requests", "select"),
    wire.ShowCatalog: later("capabilities.requests", "catalog"),
    wire.ReadOnlyCommand: later("capabilities.reports", "serve"),
    wire.Metrics: later("upkeep.requests", "metrics"),
    wire.BackUp: later("upkeep.requests", "back_up"),
}


def nodes(context: Context) -> dict[str, list[Node]]:
    """By the path of the group that each belongs in; "" is the root."""
    return {"": [Runners(context)], "upkeep": jobs.nodes(context)}
