"""An `[[mcp_server]]` block with its placeholders filled in, as it stands at one start."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from msgspec import Struct

from atenea import secrecy
from atenea.gateway.client.proxy import proxy_for
from atenea.settings.environment import as_table, read_env_file, substitute, substitute_argv
from atenea.settings.launch import place
from atenea.settings.mcp import PROJECT, McpServer, is_http_url
from atenea_supervision.spawner import Command
from atenea_wire.failure import invalid

_SECRET_MIN_CHARS = 6  # Hiding "1" or "true" would garble every line and protect nothing.
_HIDDEN = b"(hidden)"


class Target(Struct, frozen=True):
    """Either `command` or `url` is set."""

    command: Command | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    proxy: str | None = None
    secrets: tuple[str, ...] = ()  # The values of `env`, `env_file` and `headers`


def resolve(
    server: McpServer, directory: str, environment: Mapping[str, str], project: str | None = None
) -> Target:
    """`directory` is the settings file's. Raises `Failure` for what cannot be filled in."""
    filed = read_env_file(place(server.env_file, directory)) if server.env_file else {}
    environment = {**environment, **filed}
    if server.command is None:
        return _remote(server, environment, filed)
    if server.needs_project and project is None:
        raise invalid(f"it uses {PROJECT}, so its client must be started inside a git repository")
    env = {name: substitute(text, environment) for name, text in as_table(server.env).items()}
    written = [substitute(server.cwd or ".", environment)]
    written += substitute_argv(server.command, environment)
    # Last, so that nothing in a directory's name is taken for a variable.
    cwd, program, *args = (word.replace(PROJECT, project or "") for word in written)
    argv = [os.path.expanduser(program), *args]
    command = Command(argv, place(cwd, directory), {**environment, **env})
    return Target(command, secrets=(*env.values(), *filed.values()))


def _remote(server: McpServer, variables: Mapping[str, str], filed: dict[str, str]) -> Target:
    url = substitute(server.url or "", variables)
    headers = {name: substitute(text, variables) for name, text in server.headers.items()}
    if not is_http_url(url):
        raise invalid("url: with its variables filled in, it is not an http or https URL")
    for name, value in headers.items():
        if not value.isprintable():
            flaw = "holds a line break or an invisible character"
            raise invalid(f"headers: with its variables filled in, {name} {flaw}")
        if name.lower() == "authorization" and "@" in urlsplit(url).netloc:
            raise invalid(f"url: it holds a user, and `headers` has {name}; keep only one")
    # A server that complains of "Bearer TOKEN" may quote the token alone.
    tokens = [value.rpartition(" ")[2] for value in headers.values()]
    secrets = (*headers.values(), *tokens, *secrecy.in_command(url), *filed.values())
    return Target(url=url, headers=headers, proxy=proxy_for(url, variables), secrets=secrets)


class Redactor:
    """Takes secrets out of what a server says, before that reaches a log or a message."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        values = [each for whole in secrets for each in (whole, *secrecy.url_passwords(whole))]
        long_enough = (value for value in values if len(value) >= _SECRET_MIN_CHARS)
        spelled = {os.fsencode(text) for value in long_enough for text in secrecy.spellings(value)}
        self._secrets = sorted(spelled, key=len, reverse=True)
        self._held = b""

    def text(self, text: str) -> str:
        return self.whole(text.encode(errors="replace")).decode(errors="replace")

    def whole(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret, _HIDDEN)
        return data

    def stream(self, data: bytes) -> bytes:
        """An end that could be the start of a secret is held back until the next piece."""
        data = self.whole(self._held + data)
        cut = min((_overlap_at(data, secret) for secret in self._secrets), default=len(data))
        self._held = data[cut:]
        return data[:cut]


def _overlap_at(data: bytes, secret: bytes) -> int:
    at = max(0, len(data) - len(secret))
    while (at := data.find(secret[:1], at)) >= 0:
        if secret.startswith(data[at:]):
            return at
        at += 1
    return len(data)
