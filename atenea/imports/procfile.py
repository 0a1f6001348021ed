"""A Procfile, read as foreman and honcho read it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from atenea.imports.draft import Block, Draft
from atenea.imports.quoting import filled, has_placeholder, shell_keys
from atenea.settings.environment import read_env_file
from atenea.settings.processes import PORT, PROCESSES_MAX, Port
from atenea_wire.failure import Failure, invalid

_ENTRY = re.compile(r"([^\s:=]+)\s*:(?!//)\s*(.*)", re.DOTALL)
_READS_PORT = re.compile(r"\$\{?PORT\b")
_SETS_PORT = re.compile(r"""(?<![^\s;&("'])PORT=["']?([0-9]+)""")
_PORT_OPTION = re.compile(r"\s(?:-p|--port)[ =]?[0-9]+\b")


def recognises(name: str, text: str) -> bool:
    if "procfile" in name.lower().split("."):
        return True
    # YAML is `name: value` too, so under any other name every line has to fit.
    entries = [_ENTRY.fullmatch(line) for _, line in _lines(text)]
    fits = bool(entries) and all(entry and entry[2] for entry in entries)
    return fits and not name.endswith((".yml", ".yaml"))


def read(text: str, path: str) -> Draft:
    directory = os.path.dirname(path)
    draft = Draft([])
    commands = _commands(text, draft.notes)
    shared: dict[str, object] = {"cwd": filled(directory)}
    env_port = None
    if os.path.isfile(env_file := os.path.join(directory, ".env")):
        shared["env_file"] = env_file
        env_port = _check_env_file(env_file, draft.notes)
    if os.path.exists(os.path.join(directory, ".foreman")):
        draft.notes.append(".foreman: not carried: set ports with `port` and copies with `each`")

    after_release = [index for index, name in enumerate(commands) if name == "release"]
    for name, command in commands.items():
        lifecycle = "once" if name == "release" else "persistent"
        block = Block(name, shell_keys(command) | {"lifecycle": lifecycle} | shared)
        if name != "release":
            block.needs = after_release
            # One port cannot serve two entries, and `web` has the first claim on it.
            claim = env_port if name == "web" or "web" not in commands else None
            _give_port(block, command, claim)
            env_port = None if "port" in block.keys else env_port
        draft.blocks.append(block)
    return draft


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line that says something, with those that a final backslash joins to it."""
    numbered = enumerate(text.split("\n"), 1)
    for number, line in numbered:
        parts = [line.strip()]
        if not parts[0] or parts[0].startswith("#"):
            continue
        while (len(line) - len(line.rstrip("\\"))) % 2:
            _, line = next(numbered, (0, ""))
            parts.append(line)
        yield number, "\n".join(parts).rstrip()


def _commands(text: str, notes: list[str]) -> dict[str, str]:
    commands: dict[str, str] = {}
    for number, line in _lines(text):
        if not (entry := _ENTRY.fullmatch(line)):
            notes.append(f"line {number}: not carried: it is not of the form `name: command`")
        elif not entry[2]:
            notes.append(f'line {number}: not carried: "{entry[1]}" has no command')
        elif entry[1] in commands:
            raise invalid(f'line {number}: "{entry[1]}" is declared twice; rename or remove one')
        else:
            commands[entry[1]] = entry[2]
        if len(commands) + len(notes) > PROCESSES_MAX:
            raise invalid(f"it has more entries than the limit of {PROCESSES_MAX:,}")
    if not commands:
        raise invalid("nothing to import: no line is of the form `name: command`")
    return commands


def _check_env_file(path: str, notes: list[str]) -> int | None:
    """The PORT that the file sets, if any."""
    if has_placeholder(path):
        raise invalid(f"settings cannot name {path}, which holds a placeholder; move the directory")
    try:
        written = read_env_file(path).get("PORT")
        return int(Port.parse(written)) if written else None
    except Failure as failure:
        notes.append(f"{failure.message}; nothing starts until that is mended")
    except ValueError:
        notes.append("PORT in .env: not carried: it is not a port number")
    return None


def _give_port(block: Block, command: str, fixed: int | None) -> None:
    """Probe a port only where the line shows it in use: a failed probe stops the process."""
    reads = _READS_PORT.search(command)
    if own := _SETS_PORT.search(command):
        if reads:
            # `PORT=80 serve $PORT` is expanded before its own assignment applies.
            block.keys["env"] = {"PORT": own[1]}
        return
    if not reads and (block.name != "web" or _PORT_OPTION.search(command)):
        return
    block.keys["env"] = {"PORT": PORT}
    if fixed:
        block.keys["port"] = fixed
        block.notes.append("`port` is copied from PORT in .env")
    else:
        block.notes.append("Atenea picks PORT and `atenea status` shows it; `port` would fix it")
    if not reads:
        block.keys["ready"] = {"exec": ["true"]}
        block.notes.append(
            "the line does not mention $PORT, so the port is not probed; "
            "delete `ready` if the program listens on it"
        )
