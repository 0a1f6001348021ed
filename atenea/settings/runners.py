"""The `[orchestrator.<runner>]` tables."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta

from atenea.settings.decode import Table
from atenea.settings.environment import as_table
from atenea.settings.processes import Process, Text
from atenea.settings.values import Duration, check_absolute

Limit = Annotated[int, Meta(ge=1, le=1_000_000)]


def _ids(prefix: str, names: str) -> tuple[str, ...]:
    return tuple(f"{prefix}.{name}" for name in names.split())


class RunnerProcess(Process, frozen=True):
    """A `[[process]]` block that takes its name from its runner."""

    id: str = "provider"
    instance: Literal["shared", "per_repository"] = "shared"


class RunnerTable(Table, frozen=True):
    implementations: tuple[str, ...] = ()
    timeout: Duration = Duration(90)


class Local(RunnerTable, frozen=True):
    implementations: tuple[str, ...] = ("ripgrep",)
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
    implementations: tuple[str, ...] = _ids(
        "serena", "definition references implementations overview symbol_search"
    )
    endpoint: str = "http://127.0.0.1:40010/mcp"
    process: RunnerProcess | None = None


class Kivgraph(RunnerTable, frozen=True):
    implementations: tuple[str, ...] = _ids(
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


class Tokensave(RunnerTable, frozen=True):
    implementations: tuple[str, ...] = _ids("tokensave", "context calls overview")
    root: str = ""
    process: RunnerProcess | None = None

    def __post_init__(self) -> None:
        check_absolute("root", self.root)


class Desktop(RunnerTable, frozen=True):
    implementations: tuple[str, ...] = _ids(
        "macos", "apps inspect screenshot click move drag scroll type key"
    )
    timeout: Duration = Duration(10)
    process: RunnerProcess | None = None


class Scrapling(RunnerTable, frozen=True):
    implementations: tuple[str, ...] = _ids(
        "scrapling",
        "request fetch stealth extract_request extract_fetch extract_stealth crawl crawl_stealth",
    )
    timeout: Duration = Duration(30)
    process: RunnerProcess | None = None
    spider: RunnerProcess | None = None


class Android(RunnerTable, frozen=True):
    implementations: tuple[str, ...] = (
        *_ids("adb", "devices diagnose screenshot tap swipe type key"),
        "uiautomator.inspect",
        *_ids("scrcpy", "mirror unmirror"),
    )
    timeout: Duration = Duration(15)
    adb_binary: str = "adb"
    scrcpy_binary: str = "scrcpy"
    helper_mode: Literal["auto", "adb", "helper"] = "auto"
    frame_ttl: Duration = Duration(30)
