"""Which servers a wrapped client is pointed at, and the report that says so."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from atenea.clients.launch import own_command
from atenea.gateway.target import resolve
from atenea.render.text import columns, harmless
from atenea.settings import profiles
from atenea.settings.environment import as_table
from atenea.settings.load import Settings
from atenea.settings.mcp import McpServer
from atenea.settings.profiles import PRESETS, DesktopProfile
from atenea_wire.mcp.messages import Probed

OWN_ID = "atenea"
_LOCATING = ("ATENEA_CONFIG", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR")
_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)", re.ASCII)
# A port is no secret. Any other variable, even in place of the host, may hold a path or a password.
_UP_TO_PORT = re.compile(r"^https?://[^/?#@$]+:\$\{\w+(:-\d+)?\}(?=/)")


class Entry(Struct, frozen=True):
    """One server, as the client is to reach it. Either `argv` or `url` is set."""

    id: str
    argv: Sequence[str] = ()
    needs_variables: Sequence[str] = ()
    url: str = ""
    url_is_private: bool = False  # Part of it came from the environment.
    headers: Mapping[str, str] = {}


class Verdict(Struct, frozen=True):
    word: Literal["declared", "refused", "held"]
    probed: Probed
    why: str = ""


class Policy(Struct, frozen=True):
    client: str
    profile: DesktopProfile
    named: bool  # Only a profile that was asked for takes servers away from a client.

    @classmethod
    def choose(cls, settings: Settings, client: str, name: str | None) -> Policy:
        if name is not None:
            return cls(client, profiles.choose(settings.profiles, name), named=True)
        for profile in (*settings.file.desktop_profile, *settings.profiles.values()):
            if {client, "*"} & set(profile.clients or [profile.name]):
                return cls(client, profile, named=False)
        return cls(client, settings.profiles["shared"], named=False)

    @property
    def flags(self) -> Sequence[str]:
        return self.profile.client_flags if self.named or self.profile not in PRESETS else ()

    def holds(self, server: McpServer) -> str | None:
        """Why the client is not pointed at this server, however well it answers."""
        profile = self.profile
        if server.raw:
            return f"served as raw.{server.id}.<tool>; {self.client} is not pointed at it"
        if server.id == OWN_ID:
            return "that id is Atenea's own; rename the block"
        if self.client == "codex" and "${" in _UP_TO_PORT.sub("", server.url or ""):
            return (
                "codex takes a URL only on its command line, where other users could read "
                'what its variables hold; move secrets to `headers`, or write expose = "raw"'
            )
        if not self.named:
            return None
        if profile.mcp_mode == "atenea_only":
            return f'the profile "{profile.name}" is atenea_only'
        if server.expose != "on":
            return f'the profile "{profile.name}" hands over only servers with expose = "on"'
        if not {server.id, "*"} & set(profile.direct_mcp):
            return f'it is not in direct_mcp of the profile "{profile.name}"'
        return None

    def judge(self, server: McpServer, probed: Probed) -> Verdict:
        if why := self.holds(server):
            return Verdict("held", probed, why)
        return Verdict("declared" if probed.reachable else "refused", probed)


def entries(
    settings: Settings, named_path: str | None, policy: Policy, verdicts: Sequence[Verdict]
) -> list[Entry]:
    """Atenea itself, then each declared server."""
    atenea = own_command(named_path)
    found = [Entry(OWN_ID, [*atenea, "mcp", "--desktop-profile", policy.profile.name], _LOCATING)]
    for server in (settings.servers[v.probed.id] for v in verdicts if v.word == "declared"):
        if server.command:
            # The launcher applies `env` and `cwd`, so no value has to cross the command line.
            texts = (*server.command, server.cwd or "", *as_table(server.env).values())
            names = dict.fromkeys((*_LOCATING, *_VARIABLE.findall(" ".join(texts))))
            found.append(Entry(server.id, [*atenea, "mcp-exec", server.id], list(names)))
        else:
            target = resolve(server, settings.directory, os.environ)
            url = target.url or ""
            found.append(Entry(server.id, (), (), url, url != server.url, target.headers))
    return found


def report(policy: Policy, verdicts: Sequence[Verdict]) -> str:
    words = ("declared", "refused", "held")
    ordered = sorted(verdicts, key=lambda verdict: (words.index(verdict.word), verdict.probed.id))
    tally = ", ".join(f"{sum(v.word == word for v in verdicts)} {word}" for word in words)
    text = f"wrap {policy.client}  {len(verdicts)} checked: {tally}\n"
    if not verdicts:
        return text
    heads = columns([(v.word, v.probed.id, v.probed.transport, "|") for v in ordered])
    text += "\n"
    for verdict, head in zip(ordered, heads.splitlines(), strict=True):
        probed, head = verdict.probed, head.removesuffix("|")
        name = " ".join(filter(None, (probed.name, probed.version, f"({probed.took_ms}ms)")))
        text += f"  {head}{probed.where}  {name if probed.reachable else '(no handshake)'}\n"
        for line in (*(probed.reason or "").splitlines(), *verdict.why.splitlines()):
            text += f"  {' ' * len(head)}{line}\n"
    text += "\n  Declared means it answered an MCP handshake, not that its tools work.\n"
    return harmless(text)
