"""Writing another tool's text so that Atenea reads it back as the same text.

While a file is translated, a reference to an environment variable travels inside strings as its
name between two NULs, which no input may hold. Everything else in a string is literal.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

from atenea.settings.environment import script_index

MARK = "\0"
# A star marks a reference whose value is to be split into words.
_REFERENCE = re.compile(r"\0(\*?)(\w+)\0")
_PLACEHOLDER = re.compile(r"(\{\{(?:port|each))(\}\})")
# Settings have no escape for a placeholder, or for a `$` just before a reference. The default
# of a variable that nobody sets spells both.
_UNSET = "${ATENEA_UNSET:-"


def reference(name: str, *, split: bool = False) -> str:
    return f"{MARK}{'*' * split}{name}{MARK}"


def references(text: str) -> list[str]:
    return [name for _, name in _REFERENCE.findall(text)]


def has_placeholder(text: str) -> bool:
    return _PLACEHOLDER.search(text) is not None


def filled(text: str) -> str:
    """For a key in which Atenea fills in `${NAME}`, `{{port}}` and `{{each}}`."""
    text = text.replace("${", "$${")
    text = _PLACEHOLDER.sub(rf"\1{_UNSET}}}\2", text)
    text = re.sub(r"(?<!\$)(\$+)(?=\0)", rf"{_UNSET}\1}}", text)
    return _REFERENCE.sub(r"${\2}", text)


def shell_keys(line: str) -> dict[str, object]:
    """The keys that hand `line` to `sh -c`."""
    return command_keys(["/bin/sh", "-c", line]) if has_placeholder(line) else {"run": line}


def needs_shell(argv: Sequence[str]) -> bool:
    """Whether `command` and `args` cannot say it: they neither split a value nor touch a script."""
    script = script_index(argv)
    if script is not None and (MARK in argv[script] or has_placeholder(argv[script])):
        return True
    return any(split for word in argv for split, _ in _REFERENCE.findall(word))


def command_keys(argv: Sequence[str], first: str = "") -> dict[str, object]:
    """The keys that run `argv`, after the shell commands in `first`."""
    if first or needs_shell(argv):
        return {"run": f"{first}exec {' '.join(map(_shell_word, argv))}"}
    script = script_index(argv)
    command, *args = (word if i == script else filled(word) for i, word in enumerate(argv))
    return {"command": command, "args": args} if args else {"command": command}


def _shell_word(word: str) -> str:
    pieces = _REFERENCE.split(word)
    spelled = _shell_literal(pieces[0])
    for split, name, literal in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        value = f"${{{name}?}}"  # The question mark makes an unset variable an error.
        spelled += (value if split else f'"{value}"') + _shell_literal(literal)
    return spelled or "''"


def _shell_literal(text: str) -> str:
    return _PLACEHOLDER.sub(r"\1''\2", shlex.quote(text)) if text else ""
