"""The entry point of the agents that ship: an assignment on stdin, a report on stdout.

To run many, call `preload` once and fork: `main` then imports nothing.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Iterable

import msgspec
from msgspec import Struct

from atenea.confinement import SENSITIVE, Confinement, is_sensitive
from atenea.settings.agents import ROLES
from atenea_wire.agent import Context, Report, Subject, Task
from atenea_wire.failure import Failure, invalid, not_found

SENSITIVE_VARIABLE = "ATENEA_SENSITIVE"
_MODULES = {"filereader": "filereader", "reviewer": "reviewer", "plan-check": "plan_check"}

Agent = Callable[[Task, Subject | None, Confinement], Report]


class _Work(Struct, frozen=True):
    """The part of an assignment that these agents read."""

    task: Task
    context: Context = Context()
    subject: Subject | None = None


_WORK = msgspec.json.Decoder(_Work)
_PATTERNS = msgspec.json.Decoder(tuple[str, ...])


def encode_sensitive(patterns: Iterable[str]) -> str:
    """The value of ATENEA_SENSITIVE."""
    return msgspec.json.encode(list(patterns)).decode()


def preload() -> None:
    """Do every import, and compile the sensitive patterns that this environment holds."""
    for name in _MODULES:
        _agent(name)
    for lazy in ("difflib", "encodings.utf_8_sig"):
        importlib.import_module(lazy)
    is_sensitive("", _sensitive())


def main(name: str) -> int:
    """Run one agent on descriptors 0 and 1, leaving nothing buffered. Returns the exit status."""
    try:
        agent = _agent(name)
        with open(0, "rb", buffering=0, closefd=False) as stdin:
            work = _decode(stdin.readall())
        repository = work.context.repository
        files = Confinement(repository.root if repository else os.getcwd(), _sensitive())
    except Failure as failure:
        os.write(2, f"atenea: {failure}\n".encode(errors="replace"))
        return failure.exit_code
    report = agent(work.task, work.subject, files)
    with open(1, "wb", closefd=False) as stdout:
        stdout.write(msgspec.json.encode(report) + b"\n")
    return 0


def _agent(name: str) -> Agent:
    if name in ROLES:
        raise invalid(f"{name} calls a model, under supervision; run `atenea agent {name}`")
    if name not in _MODULES:
        raise not_found(f'"{name}" is not a shipped agent; those are {", ".join(_MODULES)}')
    run: Agent = importlib.import_module(f"atenea.agents.{_MODULES[name]}").run
    return run


def _decode(data: bytes) -> _Work:
    try:
        return _WORK.decode(data)
    except ValueError as error:
        raise invalid(f"stdin does not hold an assignment: {error}") from None


def _sensitive() -> tuple[str, ...]:
    written = os.environ.get(SENSITIVE_VARIABLE)
    try:
        return SENSITIVE if written is None else _PATTERNS.decode(written)
    except ValueError as error:
        raise invalid(f"{SENSITIVE_VARIABLE} is not a JSON list of patterns: {error}") from None
