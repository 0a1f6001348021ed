"""The gateway's requests on the channel, and what answers them."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from atenea_wire.messages import Request
from atenea_wire.work import Work


class Bridge(Request, frozen=True):
    """Opens a chat; see `atenea_wire.mcp.stream`."""

    cwd: str | None = None  # In hexadecimal, since it need not be UTF-8.
    config: str | None = None  # The settings file that the bridge was told to use, if any
    profile: str | None = None
    grant: tuple[str, ...] | None = None
    plain_names: bool = False
    memento: str | None = None  # The last that an earlier core gave this bridge


class Offer(Request, frozen=True):
    """Answered with `Offered`: what a chat opened like this would be given."""

    bridge: Bridge


class Offered(Struct, frozen=True):
    pid: int
    settings: str
    grant: list[str]
    tools: list[str]
    owners: list[str]  # Of each tool: Atenea, or a server's id
    unanswered: list[str]  # Why each backend whose tools are missing has none
    warnings: list[str]


class Detect(Work, frozen=True):
    """Answered with `Detected`."""

    indexes: bool = False
    repo: str | None = None


class Probe(Work, frozen=True):
    """Try `[[mcp_server]]` blocks that no file declares. Answered with a list of `Probed`."""

    blocks: tuple[dict[str, Any], ...] = ()
    directory: str = "/"


class Probed(Struct, kw_only=True, omit_defaults=True):
    """One handshake with one server."""

    id: str
    transport: str
    where: str
    expose: str
    reachable: bool
    took_ms: int
    pinned_path: bool  # Its `env` sets PATH, so it does not depend on who starts it.
    dashboard: str | None = None
    name: str | None = None
    version: str | None = None
    protocol: str | None = None
    reason: str | None = None  # Lines after the first are its last output.
    tools: list[str] | None = None


class Index(Struct, frozen=True, omit_defaults=True):
    repository: str
    provider: str
    ready: bool
    hint: str | None = None
    error: str | None = None


class Detected(Struct, frozen=True):
    answered_by: dict[str, Any]
    servers: list[Probed]
    indexes: list[Index]
