"""The gateway's places in the tree, and the requests that it serves."""

from __future__ import annotations

from importlib import import_module

from atenea_actors.context import Context
from atenea_actors.control import Handler, later
from atenea_actors.gateway.backends import Backends
from atenea_actors.gateway.chats import Chats
from atenea_supervision.node import Node
from atenea_supervision.supervisor import Group
from atenea_wire.mcp import messages
from atenea_wire.messages import Request

_LISTENER = "mcp-http"
_PROBE = "health-probe"


HANDLERS: dict[type[Request], Handler] = {
    messages.Bridge: later("gateway.bridged", "serve"),
    messages.Offer: later("gateway.bridged", "offer"),
    messages.Detect: later("gateway.detecting", "detect"),
    messages.Probe: later("gateway.detecting", "probe"),
}


def nodes(context: Context) -> dict[str, list[Node]]:
    """By the path of the group that each belongs in; "" is the root."""
    backends = Backends(context)
    if not context.resident:
        return {"": [backends]}
    if backends.nodes:
        import_module(f"{__package__}.bridged")  # Or the first chat would wait for it.
    return {
        "": [backends, Chats(context, backends)],
        "control": _listener(context),
        "upkeep": _health_probe(context),
    }


async def follow(context: Context) -> None:
    """After a reload: add, replace or remove what depends on the settings outside `mcp`."""
    if not context.resident:
        return
    for path, name, make in (("control", _LISTENER, _listener), ("upkeep", _PROBE, _health_probe)):
        group = context.find(path)
        assert isinstance(group, Group)
        old, new = group.children.get(name), next(iter(make(context)), None)
        if old and new and old.note == new.note:  # type: ignore[attr-defined]
            continue
        if old:
            await group.remove(old)
        if new:
            group.add(new)


def _listener(context: Context) -> list[Node]:
    if context.settings.file.mcp.address is None:
        return []
    from atenea_actors.gateway.listener import ListenerNode

    return [ListenerNode(_LISTENER, context)]


def _health_probe(context: Context) -> list[Node]:
    """A raw backend is probed by its own actor, and only while it runs."""
    settings = context.settings
    if not settings.file.core.health_probe_every or not settings.servers:
        return []
    from atenea_actors.gateway.detecting import HealthProbeNode

    return [HealthProbeNode(_PROBE, context)]
