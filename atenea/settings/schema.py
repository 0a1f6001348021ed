"""Every table that a settings file may hold. A table that is not here is refused."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta

from atenea.catalog.model import Capability, Implementation, Selector
from atenea.permissions import parse_effects
from atenea.settings.agents import AgentBlock
from atenea.settings.dashboard import Dashboard
from atenea.settings.decode import Table
from atenea.settings.mcp import Mcp, McpServer
from atenea.settings.model import Model
from atenea.settings.orchestrator import Orchestrator, ResultCache
from atenea.settings.processes import Process
from atenea.settings.profiles import DesktopProfile
from atenea.settings.reach import Android, Desktop, Web
from atenea.settings.repositories import RepositoryBlock, Security
from atenea.settings.upkeep import Backup, Metrics, Retention
from atenea.settings.values import Delay, Duration, Size
from atenea.settings.workflow import Workflow
from atenea_wire.agent import Level


class Core(Table, frozen=True):
    shutdown_grace: Duration = Duration(10)
    health_probe_every: Delay = Delay(15 * 60)


class Logs(Table, frozen=True):
    max_size: Size = Size(10 << 20)
    keep: Annotated[int, Meta(ge=0, le=1000)] = 3

    def __post_init__(self) -> None:
        if self.max_size < 1024:
            raise ValueError("max_size: must be at least 1KiB")


class LocalAgents(Table, frozen=True):
    """The most that an agent type declared by a repository may hold."""

    effects: tuple[str, ...] = ("read",)
    context: tuple[str, ...] = ("repository",)
    max_duration: Duration | None = None
    max_tokens: Annotated[int, Meta(ge=0)] = 0  # Zero: the limit of the type that it runs.

    def __post_init__(self) -> None:
        parse_effects(self.effects)
        if unknown := [word for word in self.context if word not in Level.__members__.values()]:
            levels = ", ".join(Level)
            raise ValueError(f'context: unknown level "{unknown[0]}"; choose from {levels}')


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
    local_agents: LocalAgents = LocalAgents()
    result_cache: ResultCache = ResultCache()
    selector: Selector = Selector()
    metrics: Metrics = Metrics()
    retention: Retention = Retention()
    backup: Backup = Backup()
    model: Model = Model()
    dashboard: Dashboard = Dashboard()
    web: Web = Web()
    desktop: Desktop = Desktop()
    android: Android = Android()
    capability: tuple[Capability, ...] = ()
    implementation: tuple[Implementation, ...] = ()

    def __post_init__(self) -> None:
        if "desktop" in self.orchestrator.runners:
            self.desktop.check_attached()
