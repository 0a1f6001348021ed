"""Saying beforehand which calls the clients' grant does not cover, and what to change."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from atenea.permissions import Effect
from atenea.settings.mcp import McpServer


def how_to_grant(effects: Iterable[str]) -> str:
    quoted = ", ".join(f'"{effect}"' for effect in effects)
    return f"add {quoted} to client_effects under [orchestrator] in the settings"


def ungranted(server: McpServer, grant: Collection[str]) -> str | None:
    """Which of a raw server's calls every chat would be refused, and the remedy."""
    declared = {block.name: block.effects for block in server.tool}
    rest = [name for name in server.tools or () if name not in declared]
    declared |= dict.fromkeys(rest, server.effects or ())
    for block in server.tool:
        declared[block.name] += tuple(effect for rule in block.rule for effect in rule.effects)
    short = [name for name, effects in declared.items() if not set(effects).issubset(grant)]
    if not short:
        return None
    missing = [e for e in Effect if e not in grant and any(e in declared[n] for n in short)]
    which = ", ".join(short[:3]) + (f" and {len(short) - 3:,} more" if len(short) > 3 else "")
    if "*" in short or len(short) == len(declared):
        which = "its tools"
    return f"calls to {which} are refused until you {how_to_grant(missing)}"
