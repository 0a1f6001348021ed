"""Making the program of a `run` line the process that Atenea watches and signals."""

from __future__ import annotations

import re

_WORD = (
    r"""(?:[^\s;&|(){}`'"\\#]|'[^']*'|"(?:[^"\\]|\\.)*"|\\."""  # Plain, quoted or escaped
    r"""|\$?\{\{\w+\}\}|(?<=\$)\{[^{}]*\}|(?<=[<>])&)"""  # {{port}}, ${NAME} or 2>&1
)
_TOKEN = re.compile(rf"[ \t]*(?:(?P<word>(?>{_WORD}+))|(?P<end>&&|\|\||;|\n))", re.DOTALL)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
# With any of these the shell has work of its own to do, before or after the last command.
_CONTROL = frozenset({"if", "while", "until", "for", "case", "trap", "alias", "!", ".", "eval"})
_BUILTINS = frozenset(
    [
        ":",
        "[",
        "break",
        "cd",
        "command",
        "continue",
        "echo",
        "exec",
        "exit",
        "export",
        "false",
        "getopts",
        "hash",
        "kill",
        "printf",
        "pwd",
        "read",
        "readonly",
        "return",
        "set",
        "shift",
        "test",
        "times",
        "true",
        "type",
        "ulimit",
        "umask",
        "unset",
        "wait",
    ]
)


def with_exec(line: str) -> str:
    """`line` with `exec` before its last command, where that changes nothing else.

    Otherwise the shell would stay as the leader, and take the signals meant for the program.
    """
    if "<<" in line:  # A here-document's lines are no commands.
        return line
    position, end = 0, len(line.rstrip())
    program: re.Match[str] | None = None
    while position < end:
        if not (token := _TOKEN.match(line, position)):
            return line
        position = token.end()
        if token["end"]:
            program = None
        elif program is None and token["word"] != "\\\n" and not _ASSIGNMENT.match(token["word"]):
            program = token
            if token["word"] in _CONTROL:
                return line
    if (
        program is None
        or program["word"] in _BUILTINS
        or not {"<", ">"}.isdisjoint(program["word"])
    ):
        return line
    return f"{line[: program.start('word')]}exec {line[program.start('word') :]}"
