"""How each client takes servers for one run, with nothing written to its files."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from atenea.clients import opencode_config
from atenea.clients.handover import OWN_ID, Entry
from atenea.settings.profiles import DesktopProfile

_CODEX_VALUED = (
    *("-c", "--config", "-m", "--model", "-p", "--profile", "-C", "--cd", "-s", "--sandbox"),
    *("-a", "--ask-for-approval", "-i", "--image", "--add-dir", "--enable", "--disable"),
)


class Overlay(Struct, frozen=True):
    config: str  # What `--emit-config` prints
    arguments: list[str]  # The user's included
    env: dict[str, str]


class Secrets(dict[str, str]):
    """Variables for the client to fill in, which keep values out of argv and of the overlay."""

    def keep(self, entry: Entry, what: str, value: str) -> str:
        name = re.sub(r"\W", "_", f"ATENEA_MCP_{entry.id}_{what}").upper()
        while name in self:
            name += "_"
        self[name] = value
        return name

    def remote(self, entry: Entry, spelling: str) -> dict[str, Any]:
        """`spelling` is how the client refers to the variable `%s`."""
        url = spelling % self.keep(entry, "URL", entry.url) if entry.url_is_private else entry.url
        headers = {name: spelling % self.keep(entry, name, v) for name, v in entry.headers.items()}
        return {"url": url, "headers": headers} if headers else {"url": url}


def claude(entries: Sequence[Entry], _: DesktopProfile, arguments: Sequence[str]) -> Overlay:
    secrets = Secrets()
    servers = {
        entry.id: {"type": "stdio", "command": entry.argv[0], "args": entry.argv[1:]}
        if entry.argv
        else {"type": "http", **secrets.remote(entry, "${%s}")}
        for entry in entries
    }
    config = json.dumps({"mcpServers": servers}, separators=(",", ":"))
    # The flag swallows every bare word after it. `--` stops that, but would make later options
    # into words too; and behind a subcommand the flag is not accepted.
    if not arguments or arguments[0].startswith("-"):
        flags = ["--mcp-config", config]
    elif any(word.startswith("-") for word in arguments):
        flags = [f"--mcp-config={config}"]
    else:
        flags = ["--mcp-config", config, "--"]
    return Overlay(config, [*flags, *arguments], secrets)


def codex(entries: Sequence[Entry], profile: DesktopProfile, arguments: Sequence[str]) -> Overlay:
    """One override for each server: one for the whole table would drop the user's own."""
    secrets, overrides = Secrets(), []
    for entry in entries:
        table: dict[str, Any]
        if entry.argv:
            # Codex passes a server almost none of its environment.
            table = {"command": entry.argv[0], "args": entry.argv[1:]}
            table["env_vars"] = entry.needs_variables
        else:
            table = {"url": entry.url}
            if headers := {name: secrets.keep(entry, name, v) for name, v in entry.headers.items()}:
                table["env_http_headers"] = headers
        table["required"] = True  # Or it goes ahead without a server that is slow to start.
        if entry.id == OWN_ID:
            table["startup_timeout_sec"] = _number(profile.startup_timeout)
            table["tool_timeout_sec"] = _number(profile.tool_timeout)
            if _is_codex_exec(arguments):
                # With nobody to ask, it would refuse calls that `client_effects` allows.
                table["default_tools_approval_mode"] = "approve"
        overrides.append(f"mcp_servers.{entry.id}={_inline(table)}")
    flags = [word for override in overrides for word in ("-c", override)]
    return Overlay("\n".join(overrides), [*flags, *arguments], secrets)


def opencode(
    entries: Sequence[Entry], profile: DesktopProfile, arguments: Sequence[str]
) -> Overlay:
    secrets = Secrets()
    servers: dict[str, dict[str, Any]] = {
        entry.id: {"type": "local", "command": entry.argv}
        if entry.argv
        else {"type": "remote", **secrets.remote(entry, "{env:%s}")}
        for entry in entries
    }
    servers[OWN_ID]["timeout"] = round(1000 * max(profile.startup_timeout, profile.tool_timeout))
    config = json.dumps({"mcp": servers}, separators=(",", ":"))
    # OpenCode pastes a variable into the JSON text before it parses that.
    env = {name: json.dumps(value)[1:-1] for name, value in secrets.items()}
    env[opencode_config.VARIABLE] = opencode_config.merge(
        os.environ.get(opencode_config.VARIABLE), config
    )
    return Overlay(config, list(arguments), env)


CARRIERS: dict[str, Callable[[Sequence[Entry], DesktopProfile, Sequence[str]], Overlay]] = {
    "claude": claude,
    "codex": codex,
    "opencode": opencode,
}


def _is_codex_exec(arguments: Sequence[str]) -> bool:
    for before, word in zip(["", *arguments], arguments, strict=False):
        if word == "--" or not (word.startswith("-") or before in _CODEX_VALUED):
            return word in ("exec", "e")
    return False


def _number(seconds: float) -> float:
    return int(seconds) if seconds.is_integer() else float(seconds)


def _inline(value: object) -> str:
    """TOML on one line, where every string, number and list is spelled as in JSON."""
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    keys = (key if re.fullmatch(r"[\w-]+", key, re.ASCII) else _inline(key) for key in value)
    pairs = (f"{key}={_inline(item)}" for key, item in zip(keys, value.values(), strict=True))
    return "{" + ",".join(pairs) + "}"
