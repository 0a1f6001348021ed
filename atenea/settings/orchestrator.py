"""The `[orchestrator]` table, and which runner answers for which implementation."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping
from typing import Annotated

from msgspec import Meta, structs

from atenea import paths
from atenea.catalog.model import Catalog, Implementation
from atenea.permissions import Effect, parse_effects
from atenea.providers.registry import BUILT
from atenea.settings import reach_runners
from atenea.settings import runners as tables
from atenea.settings.decode import Table, suggestion
from atenea.settings.mcp import McpServer
from atenea.settings.processes import Process
from atenea.settings.values import Duration, check_absolute
from atenea_wire.failure import invalid


class ResultCache(Table, frozen=True):
    max_entries: Annotated[int, Meta(gt=0)] = 128
    max_bytes: Annotated[int, Meta(gt=0)] = 4 << 20
    ttl: Duration = Duration(300)


class Orchestrator(Table, frozen=True):
    max_parallel: Annotated[int, Meta(ge=0, le=100)] = 4
    budget_usd: Annotated[float, Meta(ge=0, le=sys.float_info.max)] = 0.90
    effects: tuple[str, ...] = ()
    client_effects: tuple[str, ...] | None = None  # None: the same as `effects`.
    client_denied_capabilities: tuple[str, ...] = (
        *(f"desktop.{action}" for action in ("move", "drag", "scroll", "click", "type", "key")),
        *(f"android.{action}" for action in ("tap", "swipe", "type", "key", "mirror", "unmirror")),
    )
    runners: tuple[str, ...] = ("local",)
    checkpoints: bool = True
    checkpoint_dir: str = ""
    local: tables.Local = tables.Local()
    omp: tables.Omp = tables.Omp()
    claudecode: tables.ClaudeCode = tables.ClaudeCode()
    codex: tables.Codex = tables.Codex()
    kivgraph: tables.Kivgraph = tables.Kivgraph()
    tokensave: tables.Tokensave = tables.Tokensave()
    desktop: reach_runners.Desktop = reach_runners.Desktop()
    scrapling: reach_runners.Scrapling = reach_runners.Scrapling()
    android: reach_runners.Android = reach_runners.Android()
    serena: tables.Serena = tables.Serena()

    def __post_init__(self) -> None:
        parse_effects(self.effects)
        try:
            parse_effects(self.client_effects or ())
        except ValueError as error:
            raise ValueError(f"client_{error}") from None
        check_absolute("checkpoint_dir", self.checkpoint_dir)
        for name in self.runners:
            if problem := self._unattachable(name):
                raise ValueError(f'runners: "{name}" {problem}')

    def _unattachable(self, name: str) -> str | None:
        choices = f"; this version has {', '.join(BUILT)}"
        if name == "serena":
            return "is retired; take it out of the list"
        if name not in BUILT:
            return f"is not a runner{suggestion(name, BUILT) or choices}"
        return "is listed twice" if self.runners.count(name) > 1 else None

    @property
    def client_grant(self) -> frozenset[str]:
        """The most that a chat may hold. Reading needs no grant, so it is always there."""
        written = self.effects if self.client_effects is None else self.client_effects
        return frozenset((Effect.READ.value, *written))

    @property
    def receipts_directory(self) -> str | None:
        return (self.checkpoint_dir or paths.state("runs")) if self.checkpoints else None

    def table(self, runner: str) -> tables.RunnerTable | None:
        """None for a provider that is made of MCP tools."""
        return getattr(self, runner) if runner in self.runners else None

    def how_to_attach(self, implementations: Collection[str]) -> str:
        """To follow a sentence. Empty if no runner lists any of them."""
        listing = (r for r in BUILT if {*getattr(self, r).implementations} & {*implementations})
        names = " or ".join(f'"{runner}"' for runner in listing)
        return names and f"; add {names} to `runners` under [orchestrator]"

    def processes(self) -> dict[str, Process]:
        """Those of the attached runners, by id. Raises `Failure` for a table that is unfit."""
        found: dict[str, Process] = {}
        for runner in self.runners:
            table: tables.RunnerTable = getattr(self, runner)
            if problem := next(table.problems(), None):
                raise invalid(f"orchestrator.{runner}.{problem}")
            for key, block in {**table.far_sides(), **table.companions()}.items():
                id = tables.process_id(runner, key)
                found[id] = structs.replace(block, id=id)
        return found


def link(table: Orchestrator, catalog: Catalog, servers: Mapping[str, McpServer]) -> dict[str, str]:
    """The runner of each implementation that has one. A tool's runner is named by its provider."""
    served = {}
    for each in catalog.implementations.values():
        if each.tool:
            _check_tool(each, servers)
            served[each.id] = each.provider
    for runner in table.runners:
        for name in getattr(table, runner).implementations:
            if not (listed := catalog.implementations.get(name)):
                continue
            if listed.tool:
                raise invalid(
                    f'implementation "{name}" names a tool, so take it out of '
                    f"orchestrator.{runner}.implementations"
                )
            if served.setdefault(name, runner) != runner:
                raise invalid(
                    f'runners "{served[name]}" and "{runner}" both answer for "{name}"; '
                    "attach one, or take it out of one's `implementations`"
                )
            if listed.capability not in BUILT[runner].capabilities:
                raise invalid(
                    f'orchestrator.{runner}.implementations: "{name}" implements '
                    f"{listed.capability}, which {runner} cannot run"
                )
    return served


def _check_tool(implementation: Implementation, servers: Mapping[str, McpServer]) -> None:
    where = f'implementation "{implementation.id}"'
    name, tool = implementation.server_and_tool
    if name not in servers:
        raise invalid(
            f'{where}: tool: mcp_server "{name}" is not declared{suggestion(name, servers)}'
        )
    if not servers[name].raw or servers[name].per_chat:
        raise invalid(f'{where}: tool: mcp_server "{name}" must be shared, with expose = "raw"')
    if not servers[name].allows(tool):
        raise invalid(f'{where}: tool: "{tool}" is not among the `tools` of mcp_server "{name}"')
    if implementation.provider in BUILT:
        raise invalid(f'{where}: provider: "{implementation.provider}" is the name of a runner')
