"""Replacing this process with a client, or with a server that a client asked for."""

from __future__ import annotations

import os
import shutil
import sys
from typing import NoReturn

from atenea.become import become
from atenea.gateway.target import resolve
from atenea.settings.decode import located, suggestion
from atenea.settings.load import Settings
from atenea.settings.mcp import McpServer
from atenea_wire.failure import denied, invalid, not_found


def own_command(settings_path: str | None) -> list[str]:
    """Runs this Atenea on these settings, from any directory and with any PATH."""
    script = os.path.abspath(sys.argv[0])
    program = [sys.executable, "-I", "-m", "atenea"] if script.endswith(".py") else [script]
    return [*program, "--config", settings_path] if settings_path else program


def installed(program: str) -> str:
    if found := shutil.which(program):
        return found
    raise not_found(f"{program} is not installed: it is not on PATH={os.environ.get('PATH', '')}")


def declared(settings: Settings, server_id: str) -> McpServer:
    if server_id not in settings.servers:
        known = ", ".join(settings.servers) or "none"
        hint = suggestion(server_id, settings.servers) or f" (declared: {known})"
        raise not_found(f'mcp_server "{server_id}" is not declared in {settings.source}{hint}')
    return settings.servers[server_id]


def become_server(settings: Settings, server_id: str) -> NoReturn:
    server = declared(settings, server_id)
    with located(f'mcp_server "{server_id}"'):
        if server.raw:
            raise denied(
                'with expose = "raw" it is reached through `atenea mcp`, '
                "which enforces its `tools` and `effects`"
            )
        if server.command is None:
            raise invalid("it has a `url`, so there is no command to run")
        command = resolve(server, settings.directory, os.environ).command
        assert command and command.env is not None
        try:
            os.chdir(command.cwd)
        except OSError as error:
            raise invalid(f"cannot enter the directory {command.cwd}: {error.strerror}") from None
        become(command.argv, command.env)
