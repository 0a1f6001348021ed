"""Every table that a settings file may hold. A table that is not here is refused."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta

from atenea.settings.agents import AgentBlock
from atenea.settings.decode import Table
from atenea.settings.mcp import Mcp, McpServer
from atenea.settings.orchestrator import Orchestrator
from atenea.settings.processes import Process
from atenea.settings.profiles import DesktopProfile
from atenea.settings.repositories import RepositoryBlock, Security
from atenea.settings.values import Delay, Duration, Size
from atenea.settings.workflow import Workflow


class Core(Table, frozen=True):
    shutdown_grace: Duration = Duration(10)
    health_probe_every: Delay = Delay(15 * 60)


class Logs(Table, frozen=True):
    max_size: Size = Size(10 << 20)
    keep: Annotated[int, Meta(ge=0, le=1000)] = 3

    def __post_init__(self) -> None:
        if self.max_size < 1024:
            raise ValueError("max_size: must be at least 1KiB")


class SettingsFile(Table, frozen=True):
    contract: str
    extends: Literal["builtin"] | None = None
    core: Core = Core()
    logs: Logs = Logs()
    process: tuple[Process, ...] = ()
    repository: tuple[RepositoryBlock, ...] = ()
    security: Security = Security()
    agent: tuple[AgentBlock, ...] = ()
    workflow: Workflow = Workflow()
    orchestrator: Orchestrator = Orchestrator()
    mcp: Mcp = Mcp()
    mcp_server: tuple[McpServer, ...] = ()
    desktop_profile: tuple[DesktopProfile, ...] = ()
