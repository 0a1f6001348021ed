"""The `omp` runner: text search by `omp grep`.

omp prints no columns, cuts long lines, and passes over large files without a word. So it says
which files match, and those and the large ones are then read for their rows.
"""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Iterator

from atenea.confinement import Confinement
from atenea.providers import local
from atenea.providers.contract import Answer, Host, Provider, Question, Versions, find_program
from atenea.providers.search.job import Job
from atenea.providers.search.pattern import Pattern
from atenea.providers.search.query import Query, read_query
from atenea_supervision.spawner import Command
from atenea_wire.failure import unavailable

_SEARCHED_MAX_BYTES = 4 << 20
_TARGETS_MAX = 4  # omp takes one path and most of a second, so more are searched from the root.
_LINE_NUMBER = re.compile(r":[0-9]+:(?: |$)")


def create(host: Host) -> Provider:
    return _Omp(host)


class _Omp:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._versions = Versions(host)

    async def answer(self, question: Question) -> Answer:
        table, root = question.settings.file.orchestrator.omp, question.repository.root
        bounds = Confinement(root, question.settings.sensitive)
        query = read_query(question.payload, bounds, (".git",), table.match_limit)
        Pattern(query)  # omp would search for a bad expression as literal text.
        environment = {k: v for k, v in question.environment.items() if k != "FORCE_COLOR"}
        if not (omp := find_program(table.binary, environment)):
            raise unavailable(
                f'"{table.binary}" was not found on PATH={environment.get("PATH", "")}; install '
                'it, or write runners = ["local"] under [orchestrator]'
            )
        files: set[str] = set()
        limited = False
        asking = asyncio.ensure_future(self._versions.of(omp, environment))
        try:
            for target in query.targets if len(query.targets) <= _TARGETS_MAX else [""]:
                path = os.path.join(root, target)
                # From /, since its runtime obeys the bunfig.toml and .env of where it starts.
                head, body = await self._grep(
                    Command([omp, *_arguments(query), path], "/", environment)
                )
                limited |= "Limit reached: true" in head
                files.update(_paths(body, target) if os.path.isdir(path) else [target])
            version = await asking
        finally:
            asking.cancel()
            await asyncio.gather(asking, return_exceptions=True)
        job = Job(query, frozenset(files), _SEARCHED_MAX_BYTES)
        answer = await local.scan(self._host, question, job)
        if limited and not answer.cut:
            answer.cut = f"omp stopped at match_limit, {query.limit:,} matches; narrow the search"
        answer.tool_version = version
        return answer

    async def _grep(self, command: Command) -> tuple[str, str]:
        """Its totals, and its rows."""
        ran = await self._host.run(command)
        if ran.code != 0:
            raise unavailable(f"omp failed with status {ran.code}\n{ran.err}".strip())
        _, found, rest = (b"\n" + ran.out).decode(errors="replace").partition("\nTotal matches: ")
        if not found:
            raise unavailable("omp's output has no `Total matches` line; is it `omp grep`?")
        head, _, body = rest.partition("\n\n")
        return head, body


def _arguments(query: Query) -> list[str]:
    text = query.text if query.regex else re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", query.text)
    words = ["grep", "-C", "0", "-l", str(query.limit + 1)]
    if query.suffixes:
        words += ["-g", "*.{" + ",".join(suffix[1:] for suffix in query.suffixes) + "}"]
    if query.whole_word:
        text = rf"(?:^|\W)(?:{text})(?:\W|$)"
    # Always in a group, since omp obeys a bare --help even after the --.
    return [*words, "--", f"(?{'' if query.match_case else 'i'}:{text})"]


def _paths(body: str, target: str) -> Iterator[str]:
    """Each way to read a row as PATH:LINE: TEXT, since a name may look like that too."""
    for row in body.split("\n"):
        for mark in _LINE_NUMBER.finditer(row, 0, 4200):
            yield os.path.join(target, row[: mark.start()])
