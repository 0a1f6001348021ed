"""The `[[desktop_profile]]` block and its presets: what one kind of client is offered."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import field

from atenea.settings.decode import Table, located, refuse_repeats, suggestion
from atenea.settings.mcp import McpServer
from atenea.settings.processes import Text
from atenea.settings.repositories import check_slug
from atenea.settings.values import Duration
from atenea_wire.failure import invalid

Client = Literal["claude", "chatgpt", "codex", "opencode", "omp", "*"]

_DEVICE = "agent-device"
_DEVICE_PREFIX = f"raw.{_DEVICE}."
_DEVICE_CORE = frozenset(
    (
        *("devices", "capabilities", "doctor", "apps", "appstate", "boot", "open", "close"),
        *("snapshot", "screenshot", "find", "click", "fill", "type", "press", "back", "home"),
        *("scroll", "swipe", "wait"),
    )
)


class DesktopProfile(Table, frozen=True):
    name: str
    mcp_mode: Literal["atenea_only", "hybrid"]
    fallback: Literal["diagnostic", "none"]
    clients: tuple[Client, ...] = ()
    direct_mcp: tuple[Text, ...] = ()
    enabled_tools: tuple[Text, ...] = ()
    disabled_tools: tuple[Text, ...] = ()
    raw_catalogs: dict[str, str] = field(default_factory=dict)
    client_flags: tuple[Text, ...] = ()
    startup_timeout: Duration = Duration(10)
    tool_timeout: Duration = Duration(60)

    def __post_init__(self) -> None:
        check_slug("name", self.name)
        if "*" in self.direct_mcp and len(self.direct_mcp) > 1:
            raise ValueError('direct_mcp: "*" stands alone')
        if self.direct_mcp and self.mcp_mode != "hybrid":
            raise ValueError('direct_mcp applies only with mcp_mode = "hybrid"')

    def hides(self, tool: str) -> str | None:
        """The key that keeps the tool with this full name from a chat, if one does."""
        if self.enabled_tools and not any(fnmatchcase(tool, p) for p in self.enabled_tools):
            return "enabled_tools"
        if any(fnmatchcase(tool, pattern) for pattern in self.disabled_tools):
            return "disabled_tools"
        narrowed = tool.startswith(_DEVICE_PREFIX) and self.raw_catalogs.get(_DEVICE) != "full"
        if narrowed and tool.removeprefix(_DEVICE_PREFIX) not in _DEVICE_CORE:
            return "raw_catalogs"
        return None


PRESETS = (
    DesktopProfile(
        "claude",
        "atenea_only",
        "diagnostic",
        ("claude",),
        raw_catalogs={_DEVICE: "core"},
        client_flags=("--strict-mcp-config",),
    ),
    DesktopProfile(
        "chatgpt", "atenea_only", "diagnostic", ("chatgpt", "codex"), raw_catalogs={_DEVICE: "core"}
    ),
    DesktopProfile(
        "shared",
        "hybrid",
        "diagnostic",
        ("claude", "chatgpt", "codex", "opencode", "omp"),
        direct_mcp=("*",),
        raw_catalogs={_DEVICE: "core"},
    ),
    DesktopProfile(
        "agent-device-full",
        "atenea_only",
        "diagnostic",
        ("claude", "chatgpt", "codex", "opencode", "omp"),
        raw_catalogs={_DEVICE: "full"},
    ),
)


def link(
    blocks: Sequence[DesktopProfile], servers: Mapping[str, McpServer]
) -> dict[str, DesktopProfile]:
    """The presets, then the file's own. A block replaces the preset with its name whole."""
    refuse_repeats("desktop_profile", (block.name for block in blocks))
    for block in blocks:
        with located(f'desktop_profile "{block.name}"'):
            _check_servers(block, servers)
    return {profile.name: profile for profile in (*PRESETS, *blocks)}


def choose(profiles: Mapping[str, DesktopProfile], name: str) -> DesktopProfile:
    if name not in profiles:
        hint = suggestion(name, profiles) or f" (there are: {', '.join(profiles)})"
        raise invalid(f'desktop profile "{name}" is not declared{hint}')
    return profiles[name]


def _check_servers(profile: DesktopProfile, servers: Mapping[str, McpServer]) -> None:
    for name in profile.direct_mcp:
        if name != "*" and (name not in servers or servers[name].expose != "on"):
            raise invalid(f'direct_mcp: "{name}" is not an mcp_server with expose = "on"')
    for name, catalog in profile.raw_catalogs.items():
        if name != _DEVICE and (name not in servers or not servers[name].raw):
            raise invalid(f'raw_catalogs: "{name}" is not an mcp_server with expose = "raw"')
        known = ("core", "full") if name == _DEVICE else ("full",)
        if catalog not in known:
            raise invalid(
                f'raw_catalogs: {name} has no catalog "{catalog}"; write {" or ".join(known)}'
            )
