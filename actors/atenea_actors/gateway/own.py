"""Where Atenea's own tools come from. A module is imported when a chat first needs its tools."""

from __future__ import annotations

import asyncio
import os
from functools import partial
from importlib import import_module

from msgspec import Struct, structs

from atenea.gateway.tools import Tool, ToolCall, reachable, schema_of
from atenea.repositories import languages
from atenea.settings.repositories import Repository
from atenea_actors.context import Context
from atenea_wire.failure import denied

# Each has `tools(context) -> Iterable[Tool]`.
MODULES: tuple[str, ...] = ("atenea_actors.workflows.tools", "atenea_actors.capabilities.tools")


class _NoArguments(Struct, forbid_unknown_fields=True):
    pass


async def load() -> None:
    """Before `tools`, so that the loop does not stand still for the imports."""
    for module in MODULES:
        await asyncio.to_thread(import_module, module)


def tools(context: Context) -> dict[str, Tool]:
    """By name, on the settings now in force."""
    found = [tool for module in MODULES for tool in import_module(module).tools(context)]
    found.append(
        Tool(
            name="catalog.repositories",
            description="List the repositories that this chat may name.",
            input_schema=schema_of(_NoArguments),
            handler=partial(_repositories, context),
            read_only=True,
        )
    )
    by_name = {tool.name: tool for tool in found}
    for name in by_name.keys() & context.settings.file.orchestrator.client_denied_capabilities:
        refusal = denied(f"{name} is in client_denied_capabilities under [orchestrator]")
        by_name[name] = structs.replace(by_name[name], withheld=refusal)
    return by_name


async def _repositories(context: Context, call: ToolCall) -> object:
    call.parse(_NoArguments)
    found = reachable(context.settings, call.chat).values()
    return {"repositories": await asyncio.to_thread(list, map(_describe, found))}


def _describe(repository: Repository) -> dict[str, object]:
    return {
        "id": repository.id,
        "path": repository.root,
        "languages": languages(repository) if os.path.isdir(repository.root) else (),
        "indexed_by": repository.indexed_by,
    }
