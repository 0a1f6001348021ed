"""The gateway's places in the tree, and the requests that it serves."""

from __future__ import annotations

from atenea_actors.context import Context
from atenea_actors.control import Handler
from atenea_supervision.node import Node
from atenea_wire.messages import Request

HANDLERS: dict[type[Request], Handler] = {}


def nodes(context: Context) -> dict[str, list[Node]]:
    """By the path of the group that each belongs in; "" is the root."""
    return {}
