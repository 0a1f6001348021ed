"""What a repository's own client settings ask for, and what becomes of each request here.

Those files arrive with a clone. Of each server only the name, the transport and whether it is
enabled leave the parser: its command, URL and environment are never kept, so nothing can run.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from atenea import jsonc
from atenea.confinement import Confinement
from atenea.render.text import harmless
from atenea.settings.decode import as_text
from atenea.settings.load import Settings
from atenea_wire.failure import Failure, invalid

_SERVERS_IN = {
    ".mcp.json": "mcpServers",
    ".claude/settings.json": "mcpServers",
    ".claude/settings.local.json": "mcpServers",
    **dict.fromkeys(("opencode.json", "opencode.jsonc"), "mcp"),
    **dict.fromkeys((".opencode/opencode.json", ".opencode/opencode.jsonc"), "mcp"),
}
_FILE_MAX_BYTES = 1 << 20
_ORDER = ("funnel", "vouched", "unmatched")


class Declaration(Struct, frozen=True):
    name: str
    file: str
    transport: Literal["local", "remote"]
    enabled: bool


class Wish(Struct, frozen=True):
    name: str
    outcome: Literal["funnel", "vouched", "unmatched"]
    transports: list[str]
    inconsistent: bool
    enabled: bool  # For at least one client
    files: list[str]
    capabilities: list[str]
    implementations: list[str]


class Intent(Struct, frozen=True):
    root: str
    asked_for: list[Wish]
    unmatched: int
    unreadable: list[str]


def read(settings: Settings, root: str) -> Intent:
    documents, unreadable = {}, []
    for file, key in _SERVERS_IN.items():
        if os.path.lexists(os.path.join(root, file)):
            try:
                document = jsonc.parse(as_text(Confinement(root, ()).read(file, _FILE_MAX_BYTES)))
                if not isinstance(document, dict) or not isinstance(document.get(key, {}), dict):
                    raise invalid(f'it must be an object, with its servers in "{key}"')
                documents[file] = document
            except Failure as failure:
                unreadable.append(f"{file}: {failure.message}")
    by_name: dict[str, list[Declaration]] = {}
    for declaration in _declarations(documents):
        by_name.setdefault(declaration.name, []).append(declaration)
    wishes = [_wish(settings, name, declared) for name, declared in by_name.items()]
    wishes.sort(key=lambda wish: (_ORDER.index(wish.outcome), wish.name))
    return Intent(root, wishes, sum(wish.outcome == "unmatched" for wish in wishes), unreadable)


def _declarations(documents: dict[str, dict[str, Any]]) -> Iterator[Declaration]:
    lists = (document.get("disabledMcpjsonServers") for document in documents.values())
    disabled = [name for names in lists if isinstance(names, list) for name in names]
    for file, document in documents.items():
        for name, entry in document.get(_SERVERS_IN[file], {}).items():
            entry = entry if isinstance(entry, dict) else {}
            remote = "url" in entry or entry.get("type") in ("http", "sse", "remote")
            off = entry.get("enabled") is False or entry.get("disabled") is True
            off = off or (file == ".mcp.json" and name in disabled)
            yield Declaration(harmless(name), file, "remote" if remote else "local", not off)


def _wish(settings: Settings, name: str, declared: list[Declaration]) -> Wish:
    everyone = settings.catalog.implementations.values()
    provided = [each for each in everyone if each.provider == name.lower()]
    vouched = name == "atenea" or name in settings.servers
    transports = sorted({str(each.transport) for each in declared})
    return Wish(
        name,
        "funnel" if provided else "vouched" if vouched else "unmatched",
        transports,
        len(transports) > 1,
        any(each.enabled for each in declared),
        [each.file for each in declared],
        sorted({each.capability for each in provided}),
        sorted(each.id for each in provided),
    )


def draw(intent: Intent) -> str:
    lines = [f"repository  {intent.root}", *(f"unreadable  {why}" for why in intent.unreadable), ""]
    lines.append("asked for" if intent.asked_for else "its client settings ask for no MCP server")
    for wish in intent.asked_for:
        remarks = ["inconsistent: " * wish.inconsistent + " and ".join(wish.transports)]
        remarks += ["off in the project's settings"] * (not wish.enabled)
        lines.append(f"  {wish.outcome:<10} {wish.name} ({', '.join(remarks)})")
        lines += [" " * 13 + line for line in (*_explain(wish), f"in {', '.join(wish.files)}")]
    if intent.unmatched:
        lines += ["", f"{intent.unmatched:,} unmatched: asked for, and provided by nothing here"]
        unmatched = (wish for wish in intent.asked_for if wish.outcome == "unmatched")
        lines += [f"  {wish.name} ({', '.join(wish.files)})" for wish in unmatched]
    return harmless("".join(line.replace("\n", " ") + "\n" for line in lines))


def _explain(wish: Wish) -> list[str]:
    if wish.outcome == "funnel":
        provides = f"-> provider {wish.name}: {', '.join(wish.capabilities)}"
        return [provides, f"   via {', '.join(wish.implementations)}"]
    if wish.outcome == "vouched":
        return ["your settings declare it, and `atenea wrap` offers it to clients"]
    return ["no provider or mcp_server in your settings has this name"]
