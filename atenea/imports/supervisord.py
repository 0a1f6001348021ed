"""What the programs of a supervisord.conf mean as `[[process]]` blocks."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from atenea.imports.draft import Block, Draft
from atenea.imports.quoting import MARK, command_keys, filled, needs_shell, reference, references
from atenea.imports.supervisord_file import Names, Options, Section, boolean, expand, read_sections
from atenea.settings.decode import located, suggestion
from atenea.settings.environment import script_index
from atenea.settings.processes import PROCESSES_MAX
from atenea.settings.values import Signal
from atenea_wire.failure import Failure, invalid

_OWN_COMMANDS = "Atenea has its own socket and commands"
_SECTIONS_LEFT = {
    "unix_http_server": _OWN_COMMANDS,
    "inet_http_server": _OWN_COMMANDS,
    "supervisorctl": _OWN_COMMANDS,
    "rpcinterface": _OWN_COMMANDS,
    "ctlplugin": _OWN_COMMANDS,
    "eventlistener": "it speaks supervisord's event protocol; see `atenea events -f --json`",
    "fcgi-program": "Atenea does not hand a FastCGI socket to a program",
}
_OPTIONS_LEFT = {
    r"user": "processes run as the user who runs Atenea",
    r"priority": "processes start together; write `needs` where one must wait for another",
    r"(stop|kill)asgroup": "a stop signals the leader first, and always ends its whole tree",
    r"std(out|err)_\w+|redirect_stderr": "both streams go to Atenea's own log; see `atenea logs`",
    r"logfile(_\w+)?|loglevel|childlogdir|nocleanup|strip_ansi|silent": "Atenea keeps its own logs",
    r"minfds": "Atenea raises its own descriptor limit",
    r"umask": "processes inherit the umask of the service",
    r"serverurl": "there is no supervisord to call",
    r"nodaemon|pidfile|identifier|minprocs": "it concerns supervisord itself",
}
# No duration may be zero, and without a delay a program that exits at once would spin.
_ALWAYS_STABLE = {"stable_after": "1us", "restart_delay": "1s"}
_QUOTED_OR_REFERENCE = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|\0(\w+)\0""", re.DOTALL)


class _Inherited(NamedTuple):
    """What [supervisord] gives every program."""

    env: dict[str, str]
    names: Names
    cwd: str


def recognises(name: str, text: str) -> bool:
    titles = r"supervisord|include|(?:program|group|eventlistener|fcgi-program):.*"
    return re.search(rf"^[^\S\n]*\[(?:{titles})\]", text, re.MULTILINE) is not None


def read(text: str, path: str) -> Draft:
    draft = Draft([])
    sections = read_sections(text, path, draft.notes)
    with located("[supervisord]"):
        inherited = _inherited(sections.pop("supervisord", {}), os.path.dirname(path), draft.notes)
    groups = _groups(sections, inherited.names, draft.notes)
    for title, options in sections.items():
        kind, _, program = title.partition(":")
        if kind == "program" and program.strip():
            for group in groups.get(title, [None]):
                with located(f"[{title}]"):
                    _add_program(draft, options, program.strip(), group, inherited)
            draft.notes += [
                f"[{title}]: not in the group {other}, but the glob {other}-* selects it"
                for other in (program[: dash.start()] for dash in re.finditer("-", program))
                if f"group:{other}" in sections and title not in groups
            ]
        elif not title.startswith("group:"):
            reason = _SECTIONS_LEFT.get(kind, "supervisord ignores it")
            draft.notes.append(f"[{title}]: not carried: {reason}")
    if not draft.blocks:
        raise invalid("; ".join(["nothing to import: no [program:NAME] runs", *draft.notes]))
    return draft


def _inherited(options: Options, here: str, notes: list[str]) -> _Inherited:
    section = Section(options, {}, [])
    directory = section.text("directory")
    written = section.text("environment")
    # supervisord expands this one value twice, so a percent sign is written %%%% there.
    with contextlib.suppress(Failure):
        written = expand(written, {"here": here})
    env = section.environment(written)
    if directory and section.flag("nodaemon", "false"):
        section.notes.append("directory: not carried: supervisord ignores it under nodaemon")
        directory = ""
    notes += [f"[supervisord] {note}" for note in (*section.notes, *_left_over(section))]
    return _Inherited(env, section.names, _absolute(directory, here))


def _groups(sections: dict[str, Options], names: Names, notes: list[str]) -> dict[str, list[str]]:
    """The groups that each program's section is in. It runs once for each."""
    groups: dict[str, list[str]] = {}
    for title, options in sections.items():
        if not title.startswith("group:"):
            continue
        section = Section(options, names, [])
        with located(f"[{title}]"):
            listed = section.value("programs", "", str, "a list").split(",")
            for program in filter(None, map(str.strip, listed)):
                if not {f"program:{program}", f"fcgi-program:{program}"} & sections.keys():
                    declared = (other.partition(":")[2] for other in sections)
                    hint = suggestion(program, declared)
                    raise invalid(f'programs: "{program}" is not declared{hint}')
                groups.setdefault(f"program:{program}", []).append(title.partition(":")[2].strip())
        if not any(listed):
            section.notes.append("programs: not carried: it lists none")
        notes += [f"[{title}] {note}" for note in (*section.notes, *_left_over(section))]
    return groups


def _add_program(
    draft: Draft, options: Options, program: str, group: str | None, inherited: _Inherited
) -> None:
    notes: list[str] = []
    names = {**inherited.names, "program_name": program, "group_name": group or program}
    section = Section(options, names, notes)
    copies, first = section.number("numprocs", 1), section.number("numprocs_start", 0)
    if len(draft.blocks) + copies > PROCESSES_MAX:
        raise invalid(f"this brings the processes above the limit of {PROCESSES_MAX:,}")
    if copies == 0:
        draft.notes += [f"[program:{program}] {note}" for note in notes]
        draft.notes.append(f"[program:{program}]: not carried: numprocs is 0")
        return
    policy = _policy(section)
    blocks = []
    for number in range(first, first + copies):
        section.names = names | {"process_num": number, "numprocs": copies}
        env = inherited.env | section.environment(section.text("environment"))
        name = section.value("process_name", "%(program_name)s", str, "a name")
        identity = {"SUPERVISOR_PROCESS_NAME": name, "SUPERVISOR_GROUP_NAME": group or program}
        keys = _launch(section, env, identity, inherited.cwd)
        blocks.append(Block(_full_name(name, program, group), keys | policy))
    if len({block.name for block in blocks}) < copies:
        raise invalid("process_name: must hold %(process_num)d when numprocs is above 1")
    blocks[0].notes = [*dict.fromkeys(notes), *_left_over(section)]
    draft.blocks += blocks


def _full_name(name: str, program: str, group: str | None) -> str:
    """supervisorctl's GROUP:NAME, spelled so that the glob `GROUP-*` stands for `GROUP:*`."""
    if name.startswith(f"{group}-" if group else program):
        return name
    return f"{group or program}-{name}"


def _launch(
    section: Section, env: dict[str, str], identity: dict[str, str], inherited_cwd: str
) -> dict[str, object]:
    directory = section.text("directory")
    cwd = _absolute(directory, inherited_cwd)
    if not directory.startswith(("/", "~", MARK)):
        section.notes.append("directory: no absolute one is written, so check `cwd`")
    command = section.text("command")
    env = {name: value for name, value in identity.items() if name in command} | env
    if variables := dict.fromkeys(references(" ".join([command, cwd, *env.values()]))):
        section.notes.append(f"needs {', '.join(variables)} in the environment of the service")

    argv = _words(command, section.notes)
    if "/" in argv[0]:
        argv[0] = _absolute(argv[0], cwd)
    umask = section.value("umask", "", lambda text: text and f"{int(text, 8):03o}", "octal")
    first = f"umask {umask}; " if umask else ""
    if any(f"{MARK}*" in word for word in argv):
        first += "set -f; "  # Split into words, but match no files.
    if first or needs_shell(argv):
        argv = _read_past_env(argv, env)
    return command_keys(argv, first) | {
        "cwd": filled(cwd),
        "env": {name: filled(value) for name, value in env.items()},
    }


def _words(command: str, notes: list[str]) -> list[str]:
    """supervisord splits a command after filling variables in; `args` are split beforehand."""

    def mark_if_split(match: re.Match[str]) -> str:
        if not (name := match[1]):
            return match[0]
        value = os.environ.get(name, "unset")
        split = value.split() != [value]
        if split:
            notes.append(f"command: {name} is not one word now, so a shell splits it at spaces")
        else:
            notes.append(f"command: {name} stays one word; to split it, import with several in it")
        return reference(name, split=split)

    try:
        argv = shlex.split(_QUOTED_OR_REFERENCE.sub(mark_if_split, command))
    except ValueError as error:
        hint = "a ; or # after a space begins a comment, even inside quotes"
        raise invalid(f"command: {str(error).lower()} ({hint})") from None
    if not argv or not argv[0]:
        raise invalid("command: missing or empty")
    if (script := script_index(argv)) is not None:
        for name in references(argv[script]):
            notes.append(f"command: {name} is pasted into the script as code, as supervisord does")
    return argv


def _read_past_env(argv: list[str], env: dict[str, str]) -> list[str]:
    """A shell sees `env` already applied, so hand it the service's values under other names."""
    for name in references("".join(argv)):
        if env.get(name, reference(name)) != reference(name):
            env[alias := f"ATENEA_OUTER_{name}"] = reference(name)
            argv = [re.sub(rf"(\0\*?){name}\0", rf"\g<1>{alias}{MARK}", word) for word in argv]
    return argv


def _absolute(path: str, base: str) -> str:
    """A path that begins with a variable is taken to be absolute."""
    if path.startswith(MARK):
        return path
    path = re.sub(r"^(\.(/+|$))+", "", os.path.expanduser(path))
    return os.path.join(base, path) if path else base


def _policy(section: Section) -> dict[str, object]:
    autostart = section.flag("autostart", "true")
    restarts = section.value("autorestart", "unexpected", _restarts, "true, false or unexpected")
    start_s, retries = section.number("startsecs", 1), section.number("startretries", 3)
    stop_s = section.number("stopwaitsecs", 10)
    stop_signal = str(section.value("stopsignal", "TERM", Signal.parse, "a signal, such as TERM"))
    expected = section.value("exitcodes", "0", _exit_codes, "numbers with commas between them")
    note = section.notes.append
    if expected != {0}:
        note("exitcodes: not carried: 0 is the only success, and only for a job")

    keys: dict[str, object] = {"lifecycle": "persistent" if autostart else "on_demand"}
    # supervisord has no jobs. People write one as a program that may exit at once and stay down.
    job = start_s == 0 and restarts is not True and (restarts is False or 0 in expected)
    if job and autostart:
        keys["lifecycle"] = "once"
        if restarts is None:
            keys["restart_limit"] = retries
        note('taken for a job, as startsecs is 0; for a server write lifecycle = "persistent"')
    elif job or restarts is False:
        keys["restart_limit"] = 0
        note("autorestart, startretries: never retried, and it shows as down after any exit")
    else:
        # Atenea counts the restart after a stable run as a retry, and supervisord does not.
        keys["restart_limit"] = max(retries, 1)
        if retries == 0:
            note("startretries: raised to 1, since with 0 it would never be restarted")
        keys |= {"stable_after": f"{start_s}s"} if start_s else _ALWAYS_STABLE
        if restarts is None:
            note(
                "autorestart=unexpected (the default): not carried: it restarts after exit 0 too; "
                'for a job write lifecycle = "once"'
            )
    if stop_signal != "TERM":
        keys["stop_signal"] = stop_signal
    return keys | {"stop_grace": f"{stop_s}s" if stop_s else "1ms"}


def _restarts(text: str) -> bool | None:
    return None if text.lower() == "unexpected" else boolean(text)


def _exit_codes(text: str) -> set[int]:
    return {int(code) for code in text.split(",") if code.strip()}


def _left_over(section: Section) -> Iterator[str]:
    """A note for the options that nothing read, those with one reason together."""
    by_reason: dict[str, list[str]] = {}
    for key in section.unread():
        reasons = (why for pattern, why in _OPTIONS_LEFT.items() if re.fullmatch(pattern, key))
        by_reason.setdefault(next(reasons, "supervisord ignores it"), []).append(key)
    for reason, keys in by_reason.items():
        yield f"{', '.join(keys)}: not carried: {reason}"
