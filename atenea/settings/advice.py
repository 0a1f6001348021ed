"""What is valid in the settings, but would not work on this machine as it stands."""

from __future__ import annotations

import os
import shutil

from atenea.gateway.grants import ungranted
from atenea.gateway.target import resolve
from atenea.settings.launch import Launch
from atenea.settings.load import Settings
from atenea.settings.mcp import McpServer
from atenea.settings.processes import Process
from atenea_supervision.spawner import Command
from atenea_wire.failure import Failure


def warnings(settings: Settings) -> list[str]:
    """Judged in the caller's environment, which may not be the service's."""
    environment = dict(os.environ)
    problems = (
        (name, _problem(b, settings, environment)) for name, b in settings.processes.items()
    )
    found = [f'process "{name}": {problem}' for name, problem in problems if problem]
    for id, server in settings.servers.items():
        short = ungranted(server, settings.file.orchestrator.client_grant)
        for problem in filter(None, (_server_problem(server, settings, environment), short)):
            found.append(f'mcp_server "{id}": {problem}')
    return found


def _server_problem(
    server: McpServer, settings: Settings, environment: dict[str, str]
) -> str | None:
    try:
        command = resolve(server, settings.directory, environment, "/").command
    except Failure as failure:
        return failure.message
    return _unrunnable(command) if command and not server.needs_project else None


def _problem(block: Process, settings: Settings, environment: dict[str, str]) -> str | None:
    with_ports = (n for n in (block.id, *block.needs) if settings.processes[n].port is not None)
    try:
        launch = Launch(block, settings.directory, environment, dict.fromkeys(with_ports, 1))
        command = launch.command(block.argv)
    except Failure as failure:
        return failure.message
    return _unrunnable(command)


def _unrunnable(command: Command) -> str | None:
    if not os.path.isdir(command.cwd):
        return f"cwd {command.cwd} is not a directory"
    program = command.argv[0]
    wanted = os.path.join(command.cwd, program) if "/" in program else program
    if not shutil.which(wanted, path=(command.env or {}).get("PATH")):
        hint = "; each argument has to be an item of its own" * (" " in program)
        return f'command "{program}" was not found, or is not executable{hint}'
    return None
