"""A process block with its placeholders filled in, as it stands at one spawn."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from atenea.settings.environment import (
    as_table,
    port_variable,
    read_env_file,
    substitute,
    substitute_argv,
)
from atenea.settings.processes import PORT, Process
from atenea_supervision.spawner import Command


def place(path: str, directory: str) -> str:
    """A path from the settings file, made absolute."""
    return os.path.normpath(os.path.join(directory, os.path.expanduser(path)))


class Launch:
    """Raises `Failure` for an unset variable or a bad `env_file`, which is read anew each time."""

    def __init__(
        self,
        block: Process,
        directory: str,
        environment: Mapping[str, str],
        ports: Mapping[str, int],
    ) -> None:
        """`ports` holds, by id, the block's own port and those of its needs."""
        self.block = block
        self.ports = ports
        self.port = ports.get(block.id)
        self._variables = dict(environment)
        if block.env_file:
            self._variables |= read_env_file(place(self._with_port(block.env_file), directory))
        self._variables |= {port_variable(name): str(port) for name, port in ports.items()}
        self._env = self._variables | {k: self.text(v) for k, v in as_table(block.env).items()}
        self._cwd = place(self.text(block.cwd), directory)

    def text(self, written: str) -> str:
        return substitute(self._with_port(written), self._variables)

    def command(self, argv: Sequence[str]) -> Command:
        """The process itself, or a probe or stop command beside it."""
        program, *args = substitute_argv(list(map(self._with_port, argv)), self._variables)
        return Command([os.path.expanduser(program), *args], self._cwd, self._env)

    def _with_port(self, written: str) -> str:
        return written.replace(PORT, str(self.port))
