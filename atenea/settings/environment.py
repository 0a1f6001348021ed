"""`env`, `env_file` and `${NAME}` references."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Mapping, Sequence

from atenea.settings.decode import located, read_text
from atenea_wire.failure import invalid

Env = tuple[str, ...] | dict[str, str | int | bool]

_REFERENCE = re.compile(r"\$\$\{|\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}")
_SHELLS = frozenset({"sh", "bash", "dash", "ash", "zsh", "ksh", "fish"})
_TAKES_VALUE = re.compile(r"[-+][a-zA-Z]*[oO]|--rcfile|--init-file")  # As in -o pipefail
_SCRIPT_FLAG = re.compile(r"-[a-zA-Z]*c[a-zA-Z]*")


def as_table(env: Env) -> dict[str, str]:
    """An `env` key in either form. Raises ValueError, and never quotes a value."""
    if isinstance(env, dict):
        table = {k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in env.items()}
    else:
        for number, entry in enumerate(env, 1):
            if "=" not in entry:
                raise ValueError(f"env: entry {number} is not of the form NAME=value")
        table = dict(entry.split("=", 1) for entry in env)
    for name, value in table.items():
        if not name or "=" in name or "\0" in name + value:
            raise ValueError(f"env: {name!r} is an empty name, or holds = or a NUL character")
    return table


def read_env_file(path: str) -> dict[str, str]:
    from dotenv.parser import parse_stream

    table = {}
    with located(f"env_file {path}"):
        for entry in parse_stream(io.StringIO(read_text(path), newline=None)):
            if entry.error or (entry.key and entry.value is None):
                raise invalid(f"line {entry.original.line} is not of the form NAME=value")
            if entry.key and entry.value is not None:
                table[entry.key] = entry.value
    return table


def substitute(text: str, variables: Mapping[str, str]) -> str:
    """Fill in `${NAME}` and `${NAME:-default}`. `$${` stands for a literal `${`."""

    def value(match: re.Match[str]) -> str:
        name, default = match.groups()
        if name is None:
            return "${"
        if default is not None:
            return variables.get(name) or default
        if name not in variables:
            raise invalid(f"${{{name}}} is not set; set it, or write ${{{name}:-default}}")
        return variables[name]

    return _REFERENCE.sub(value, text) if "${" in text else text


def substitute_argv(argv: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    """As `substitute`, but a shell's `-c` script is left to its shell.

    A value pasted into a script would be run as code.
    """
    script = script_index(argv)
    return [word if i == script else substitute(word, variables) for i, word in enumerate(argv)]


def script_index(argv: Sequence[str]) -> int | None:
    """Where the script is in `sh -c SCRIPT`, also behind a wrapper such as `env` or `nice`."""
    shell = flag = False
    for index, word in enumerate(argv):
        if not shell:
            shell, flag = os.path.basename(word) in _SHELLS, False
        elif word.startswith(("-", "+")):
            flag = flag or _SCRIPT_FLAG.fullmatch(word) is not None
        elif not _TAKES_VALUE.fullmatch(argv[index - 1]):
            if flag:
                return index
            shell = os.path.basename(word) in _SHELLS  # A script file: the rest are its own.
    return None


def port_variable(process_id: str) -> str:
    return "ATENEA_PORT_" + re.sub(r"[^A-Z0-9]", "_", process_id.upper())
