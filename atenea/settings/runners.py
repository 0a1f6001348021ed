"""The `[orchestrator.<runner>]` tables."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta, structs

from atenea.settings.decode import Table
from atenea.settings.environment import as_table
from atenea.settings.mcp import is_http_url
from atenea.settings.processes import Process, Ready, Text
from atenea.settings.values import Duration, check_absolute

Limit = Annotated[int, Meta(ge=1, le=1_000_000)]


def ids(prefix: str, names: str) -> tuple[str, ...]:
    return tuple(f"{prefix}.{name}" for name in names.split())


class RunnerProcess(Process, frozen=True):
    """A `[[process]]` block that takes its name from its runner."""

    id: str = "provider"
    instance: Literal["shared", "per_repository"] = "shared"

    def problems(self) -> Iterator[str]:
        if self.id != "provider":
            yield "id: the process takes its name from its runner, so write none"
        if self.instance != "shared":
            yield 'instance: one process serves every repository, so it can only be "shared"'
        if self.lifecycle == "once":
            yield 'lifecycle: a server is "persistent" or "on_demand"'
        if self.each:
            yield "each: a runner has one such process"


def process_id(runner: str, key: str) -> str:
    return runner if key == "process" else f"{runner}-{key.removesuffix('_process')}"


class RunnerTable(Table, frozen=True):
    implementations: tuple[str, ...] = ()
    timeout: Duration = Duration(90)

    def timeout_for(self, capability: str) -> float:
        return self.timeout

    def far_sides(self) -> dict[str, RunnerProcess]:
        """The MCP servers that it declares, by key."""
        keys = structs.asdict(self).items()
        return {key: block for key, block in keys if isinstance(block, RunnerProcess)}

    def companions(self) -> dict[str, Process]:
        """Its other processes, by key."""
        return {}

    def problems(self) -> Iterator[str]:
        """What keeps it from being attached. Each begins with a key."""
        for key, block in self.far_sides().items():
            yield from (f"{key}.{problem}" for problem in block.problems())


class Local(RunnerTable, frozen=True):
    implementations: tuple[str, ...] = ("ripgrep", *ids("treesitter", "overview search context"))
    timeout: Duration = Duration(30)
    match_limit: Limit = 10_000
    skip_dirs: tuple[str, ...] = (".git",)

    def __post_init__(self) -> None:
        for name in self.skip_dirs:
            if name in ("", ".", "..") or "/" in name or not name.isprintable():
                raise ValueError(f"skip_dirs: {name!r} is not the name of a directory")


class Omp(RunnerTable, frozen=True):
    implementations: tuple[str, ...] = ("ripgrep",)
    timeout: Duration = Duration(30)
    binary: Text = "omp"
    match_limit: Limit = 10_000


class ClaudeCode(RunnerTable, frozen=True):
    implementations: tuple[str, ...] = ("claude.search",)
    source: Literal["", "auto", "terminal", "app"] = "auto"
    terminal_binary: str = "claude"
    app_binary: str = ""
    binary: str = ""


class Codex(ClaudeCode, frozen=True):
    implementations: tuple[str, ...] = ("codex.search",)
    terminal_binary: str = "codex"


class Serena(RunnerTable, frozen=True):
    implementations: tuple[str, ...] = ids(
        "serena", "definition references implementations overview symbol_search"
    )
    endpoint: str = "http://127.0.0.1:40010/mcp"
    process: RunnerProcess | None = None


class Kivgraph(RunnerTable, frozen=True):
    implementations: tuple[str, ...] = ids(
        "kivgraph",
        "cross_repo_consumers definition references overview get intent_search dependencies "
        "status impact index implementations search source symbol_impact repositories "
        "ensure_fresh context",
    )
    endpoint: str | None = None
    token: str | None = None
    binary: str = "kivgraph"
    index_timeout: Duration = Duration(30 * 60)
    index_env: tuple[str, ...] = ()
    auto_reindex_registered: bool = False
    dashboard: str = ""
    process: RunnerProcess | None = None
    dashboard_process: RunnerProcess | None = None

    def __post_init__(self) -> None:
        as_table(self.index_env)

    def timeout_for(self, capability: str) -> float:
        """A call that may build the graph has time for that, and for what it asks around it."""
        builds = capability in ("repository.index", "graph.ensure_fresh")
        if builds or self.auto_reindex_registered:
            return self.index_timeout + 2 * self.timeout
        return self.timeout

    def far_sides(self) -> dict[str, RunnerProcess]:
        return {"process": self.process} if self.process else {}

    def companions(self) -> dict[str, Process]:
        if not (viewer := self.dashboard_process):
            return {}
        keys = {key: getattr(viewer, key) for key in Process.__struct_fields__}
        keys["ready"] = viewer.ready or Ready(http=self.dashboard)
        return {"dashboard_process": Process(**keys)}

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        if self.endpoint is not None and self.process:
            yield "endpoint: write either `endpoint`, for its daemon, or a `process`"
        if self.token is not None and self.endpoint is None:
            yield "token: it is for the daemon, so write `endpoint` too"
        if self.endpoint is not None and not ("${" in self.endpoint or is_http_url(self.endpoint)):
            yield "endpoint: write an http:// or https:// URL with a host"
        if not (self.token or "").isprintable():
            yield "token: write it on one line"
        if self.dashboard and not is_http_url(self.dashboard):
            yield "dashboard: write an http:// or https:// URL with a host"
        if viewer := self.dashboard_process:
            yield from (f"dashboard_process.{problem}" for problem in viewer.problems())
            if not viewer.port or viewer.port != urlsplit(self.dashboard).port:
                yield "dashboard_process.port: write the port that `dashboard` names"


class Tokensave(RunnerTable, frozen=True):
    implementations: tuple[str, ...] = ids("tokensave", "context calls overview")
    root: str = ""
    process: RunnerProcess | None = None

    def __post_init__(self) -> None:
        check_absolute("root", self.root)

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        if not self.process:
            yield "process is required: tokensave has no process to launch, and no address to dial"
        if not self.root:
            yield "root is required: the paths that tokensave reports are relative to it"
