"""What is valid in the settings, but would not work on this machine as it stands."""

from __future__ import annotations

import os
import re
import shutil

from atenea.gateway.grants import ungranted
from atenea.gateway.target import resolve
from atenea.settings.launch import Launch
from atenea.settings.load import Settings
from atenea.settings.mcp import McpServer
from atenea.settings.processes import Process
from atenea_supervision.spawner import Command
from atenea_wire.failure import Failure

_PLACEHOLDER = re.compile(r"\{\{ *(port|each|project) *\}\}", re.IGNORECASE)
_MEMORY_MIN_BYTES = 1 << 20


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
    if not command:
        return None
    return _slip(command, server.max_memory) or (
        None if server.needs_project else _unrunnable(command)
    )


def _problem(block: Process, settings: Settings, environment: dict[str, str]) -> str | None:
    with_ports = (n for n in (block.id, *block.needs) if settings.processes[n].port is not None)
    try:
        launch = Launch(block, settings.directory, environment, dict.fromkeys(with_ports, 1))
        command = launch.command(block.argv)
    except Failure as failure:
        return failure.message
    return _slip(command, block.max_memory) or _unrunnable(command)


def _slip(command: Command, max_memory: int | None) -> str | None:
    if max_memory and max_memory < _MEMORY_MIN_BYTES:
        return f'max_memory is {max_memory:,} bytes; a size takes a unit, as in "512MiB"'
    for text in (*command.argv, command.cwd, *(command.env or {}).values()):
        if left := _PLACEHOLDER.search(text):
            exact = "{{" + left[1].lower() + "}}"
            why = "is not filled in here" if left[0] == exact else f"is not {exact}"
            return f"{left[0]} {why}, so the program gets it as written"
    return None


def _unrunnable(command: Command) -> str | None:
    if not os.path.isdir(command.cwd):
        return f"cwd {command.cwd} is not a directory"
    program = command.argv[0]
    wanted = os.path.join(command.cwd, program) if "/" in program else program
    if not shutil.which(wanted, path=(command.env or {}).get("PATH")):
        hint = "; each argument has to be an item of its own" * (" " in program)
        return f'command "{program}" was not found, or is not executable{hint}'
    return None
