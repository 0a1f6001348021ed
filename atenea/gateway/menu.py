"""The list of tools that one kind of chat is offered."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Raw, Struct

from atenea.gateway import aliases
from atenea.gateway.client.catalog import Catalog
from atenea.gateway.terms import Terms
from atenea.gateway.tools import Tool
from atenea_wire.mcp import rpc


class Menu(Struct, frozen=True):
    tools: Raw
    digest: str
    full_names: dict[str, str]  # By the name that is listed, in the list's order


def compose(terms: Terms, own: Iterable[Tool], catalogs: Mapping[str, Catalog]) -> Menu:
    """Atenea's own tools, and then those of each backend, which `catalogs` holds by id."""
    ours = {tool.name: _describe(tool) for tool in own if not tool.withheld}
    theirs: dict[str, dict[str, Any]] = {}
    for id, catalog in catalogs.items():
        server = terms.settings.servers[id]
        for name, tool in catalog.tools.items():
            if server.allows(name):
                theirs[f"raw.{id}.{name}"] = entry = dict[str, Any](tool.fields)
                entry.pop("execution", None)  # It would ask for tasks, which are not relayed.
                if tool.legacy_output_schema and not terms.peer.modern:
                    entry["outputSchema"] = tool.legacy_output_schema
    names = [*sorted(ours), *sorted(theirs)]
    if terms.profile:
        names = [name for name in names if not terms.profile.hides(name)]
    shown = {full: name for name, full in aliases.assign(names, plain=terms.plain_names).items()}
    entries = ours | theirs
    for name in names:
        entries[name]["name"] = shown[name]
    encoded = rpc.encode([entries[name] for name in names])
    digest = hashlib.sha256(encoded).hexdigest()[:16]
    return Menu(Raw(encoded), digest, {shown[name]: name for name in names})


def _describe(tool: Tool) -> dict[str, Any]:
    entry = {"name": tool.name, "description": tool.description, "inputSchema": tool.input_schema}
    output = {"outputSchema": tool.output_schema} if tool.output_schema else {}
    return entry | output | {"annotations": {"readOnlyHint": tool.read_only}}
