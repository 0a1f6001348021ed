"""The `[[mcp_server]]` block and the `[mcp]` table."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta, field, structs

from atenea.permissions import parse_effects
from atenea.settings.decode import Table, refuse_repeats
from atenea.settings.environment import Env, as_table, script_index
from atenea.settings.processes import Argv, Text
from atenea.settings.values import Delay, Duration, Size
from atenea_supervision.lifecycle import Mode, Policy

PROJECT = "{{project}}"
EVERY_TOOL = ("*",)
ID = re.compile(r"\w[\w-]{0,63}", re.ASCII)
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
PROBE_TIMEOUT_S = 10.0
_DNS_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", re.IGNORECASE)
_OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_LISTEN = re.compile(rf"(127(?:\.{_OCTET}){{3}}|localhost|\[::1\]):([0-9]{{1,5}})")
# A change to any other key applies to the running server.
_LAUNCH_KEYS = (
    *("url", "command", "env", "env_file", "headers", "cwd"),
    *("protocol_mode", "raw", "per_chat"),
)
_RAW_KEYS = (
    *("instance", "tools", "effects", "tool", "lifecycle", "idle_timeout", "restart_limit"),
    *("restart_delay", "stable_after", "ready_timeout", "max_memory", "revive_after"),
)
_COMMAND_KEYS = ("env", "cwd", "max_memory", "stop_grace")

Effects = Annotated[tuple[str, ...], Meta(min_length=1)]


class Rule(Table, frozen=True):
    when: Annotated[dict[str, str], Meta(min_length=1)]
    effects: Effects

    def __post_init__(self) -> None:
        parse_effects(self.effects)


class ToolBlock(Table, frozen=True):
    name: Text
    effects: Effects
    timeout: Duration | None = None
    rule: tuple[Rule, ...] = ()

    def __post_init__(self) -> None:
        parse_effects(self.effects)


class McpServer(Table, frozen=True):
    id: str
    url: str | None = None
    command: Argv | None = None
    env: Env = ()
    env_file: Text | None = None
    headers: dict[str, str] = field(default_factory=dict)
    cwd: Text | None = None
    working_directory: Text | None = None  # Another name for `cwd`, and moved there.
    dashboard: str | None = None
    timeout: Duration | None = None
    protocol_mode: Literal["auto", "legacy", "modern-pin"] = "auto"
    expose: Literal["off", "on", "raw"] = "off"
    instance: Literal["shared", "per_chat"] | None = None
    tools: tuple[Text, ...] | None = None
    effects: tuple[str, ...] | None = None
    tool: tuple[ToolBlock, ...] = ()
    lifecycle: Literal["on_demand", "persistent"] | None = None
    idle_timeout: Duration | None = None
    restart_limit: Annotated[int, Meta(ge=0)] | None = None
    restart_delay: Delay | None = None
    stable_after: Duration | None = None
    ready_timeout: Duration | None = None
    stop_grace: Duration | None = None
    max_memory: Size | None = None
    revive_after: Duration | None = None

    def __post_init__(self) -> None:
        if not ID.fullmatch(self.id):
            raise ValueError(
                "id: use letters, digits, _ and -, up to 64 characters; "
                "a dot would make raw.<id>.<tool> ambiguous"
            )
        if self.working_directory is not None:
            if self.cwd is not None:
                raise ValueError("working_directory is another name for cwd; write only one")
            structs.force_setattr(self, "cwd", self.working_directory)
            structs.force_setattr(self, "working_directory", None)
        parse_effects(self.effects or ())
        for problems in (self._endpoint_problems(), self._exposure_problems()):
            if problem := next(problems, None):
                raise ValueError(problem)

    def _endpoint_problems(self) -> Iterator[str]:
        """None of these quotes a value, which may be a secret."""
        if (self.url is None) == (self.command is None):
            yield "write either `url` or `command`"
        if self.url is not None:
            if "${" not in self.url and not is_http_url(self.url):
                yield "url: write an http:// or https:// URL with a host"
            for key in self._written(_COMMAND_KEYS):
                yield f"{key} applies only to a `command`"
        elif self.headers:
            yield "headers applies only to a `url`"
        argv = self.command or ()
        if any(not word.strip() or "\0" in word for word in argv):
            yield "command: an item is blank, or holds a NUL character"
        for name, value in self.headers.items():
            if not HEADER_NAME.fullmatch(name):
                yield f"headers: {name!r} is not a header name"
            if not value.isprintable():
                yield f"headers: {name!r} holds a line break or an invisible character"
        unfilled = (self.url, self.env_file, *as_table(self.env).values(), *self.headers.values())
        if any(PROJECT in (text or "") for text in unfilled):
            yield f"{PROJECT} is filled in only in `cwd` and `command`"
        if (script := script_index(argv)) is not None and PROJECT in argv[script]:
            yield f"command: a shell would run {PROJECT} as code; pass it as an argument"
        if self.needs_project and not self.per_chat:
            yield f'{PROJECT} differs from chat to chat, so it needs instance = "per_chat"'
        if self.dashboard is not None:
            if not is_http_url(self.dashboard) or "@" in urlsplit(self.dashboard).netloc:
                yield "dashboard: write an http:// or https:// URL with a host and no credentials"
            if not _DNS_LABEL.fullmatch(self.id):
                yield "dashboard: the id becomes a host name, so use only letters, digits and -"

    def _exposure_problems(self) -> Iterator[str]:
        if not self.raw:
            for key in self._written(_RAW_KEYS):
                yield f'{key} applies only with expose = "raw"'
            return
        if not self.tools:
            yield 'expose = "raw" needs `tools`: list those to offer, or write ["*"] for all'
        if not self.effects:
            yield 'expose = "raw" needs `effects`: what its tools may cause, such as ["read"]'
        tools = self.tools or ()
        if tools != EVERY_TOOL and any("*" in name for name in tools):
            yield 'tools: "*" stands alone, and is not a pattern'
        for key, names in (("tools", tools), ("tool", [block.name for block in self.tool])):
            if len(set(names)) < len(names):
                yield f'{key}: "{next(n for n in names if names.count(n) > 1)}" is listed twice'
        for block in self.tool:
            if not self.allows(block.name):
                yield f'tool "{block.name}" has a block, but is not in `tools`'
        if self.lifecycle == "persistent" and self.idle_timeout is not None:
            yield 'idle_timeout applies only with lifecycle = "on_demand"'
        if self.lifecycle == "persistent" and self.per_chat:
            yield 'a "per_chat" server starts with its chat, so it cannot be "persistent"'

    def _written(self, keys: Sequence[str]) -> list[str]:
        return [key for key in keys if getattr(self, key) not in (None, (), {})]

    @property
    def raw(self) -> bool:
        return self.expose == "raw"

    @property
    def per_chat(self) -> bool:
        return self.instance == "per_chat"

    @property
    def needs_project(self) -> bool:
        return any(PROJECT in text for text in (self.cwd or "", *(self.command or ())))

    @property
    def transport(self) -> str:
        return "stdio" if self.command else "http"

    @property
    def where(self) -> str:
        """Fit to show: a URL loses its credentials and its query."""
        if self.command:
            return " ".join(self.command)
        return without_secrets(self.url or "")

    @property
    def probe_timeout_s(self) -> float:
        return self.timeout or PROBE_TIMEOUT_S

    @property
    def stop_grace_s(self) -> float:
        return self.stop_grace or 5.0

    @property
    def policy(self) -> Policy:
        return Policy(
            mode=Mode(self.lifecycle or "on_demand"),
            restart_limit=2 if self.restart_limit is None else self.restart_limit,
            restart_delay_s=self.restart_delay,
            stable_after_s=self.stable_after or 30,
            ready_timeout_s=self.ready_timeout or 60,
            idle_timeout_s=self.idle_timeout,
            revive_after_s=self.revive_after or 30,
        )

    @property
    def launch(self) -> list[object]:
        return [getattr(self, key) for key in _LAUNCH_KEYS]

    def allows(self, tool: str) -> bool:
        return self.tools == EVERY_TOOL or tool in (self.tools or ())

    def launches_like(self, other: McpServer) -> bool:
        """Whether a server started from `other` can stand for one started from this block."""
        return self.launch == other.launch


class Mcp(Table, frozen=True):
    listen: str | None = None

    def __post_init__(self) -> None:
        match = _LISTEN.fullmatch(self.listen or "")
        if self.listen is not None and not (match and 0 < int(match[2]) < 65536):
            raise ValueError('listen: write a loopback address and a port, like "127.0.0.1:8790"')

    @property
    def address(self) -> tuple[str, int] | None:
        if self.listen is None:
            return None
        host, _, port = self.listen.rpartition(":")
        return "127.0.0.1" if host == "localhost" else host.strip("[]"), int(port)


def without_secrets(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@|[?#].*", "", url)


def is_http_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def link(servers: Sequence[McpServer]) -> dict[str, McpServer]:
    refuse_repeats("mcp_server", (server.id for server in servers))
    return {server.id: server for server in servers}
