"""The places of runners and upkeep actors in the tree, and the requests that they serve."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from atenea_actors.capabilities.runners import Runners
from atenea_actors.context import Context
from atenea_actors.control import Handler
from atenea_actors.upkeep import jobs
from atenea_supervision.node import Node
from atenea_wire import commissions as wire
from atenea_wire.hub import Call
from atenea_wire.messages import Request


def _later(module: str, name: str) -> Handler:
    """A service that is never asked does not import it."""

    async def handle(context: Context, call: Call, request: Any) -> int | None:
        handler: Handler = getattr(import_module(f"atenea_actors.{module}"), name)
        return await handler(context, call, request)

    return handle


HANDLERS: dict[type[Request], Handler] = {
    wire.Ask: _later("capabilities.requests", "ask"),
    wire.Task: _later("capabilities.requests", "task"),
    wire.Resume: _later("capabilities.requests", "resume"),
    wire.Select: _later("capabilities.requests", "select"),
    wire.ShowCatalog: _later("capabilities.requests", "catalog"),
    wire.ReadOnlyCommand: _later("capabilities.reports", "serve"),
    wire.Metrics: _later("upkeep.requests", "metrics"),
    wire.BackUp: _later("upkeep.requests", "back_up"),
}


def nodes(context: Context) -> dict[str, list[Node]]:
    """By the path of the group that each belongs in; "" is the root."""
    return {"": [Runners(context)], "upkeep": jobs.nodes(context)}
