"""The `local` runner: symbols, and text search by ripgrep or, without it, by Atenea's own."""

from __future__ import annotations

import os
import re

import msgspec

from atenea.confinement import Confinement
from atenea.providers.contract import Answer, Host, Provider, Question, Ran, Versions, find_program
from atenea.providers.search import job
from atenea.providers.search.listing import Listing
from atenea.providers.search.query import LINE_MAX_BYTES, Query, read_query
from atenea_supervision.spawner import Command
from atenea_wire.failure import invalid, unavailable
from atenea_wire.version import VERSION

_FLAGS = (
    *("--no-config", "--hidden", "--no-messages", "--no-ignore-messages", "--color=never"),
    *("--heading", "--with-filename", "--null", "--line-number", "--column", "--byte-offset"),
    *(f"--max-columns={LINE_MAX_BYTES + 2}", "--max-columns-preview"),
)
_NAME_OR_SUFFIX = re.compile(r"[\w.-]+|\*\.\w+")
_BAD_PATTERN = re.compile("regex|pattern|is not allowed", re.IGNORECASE)


def create(host: Host) -> Provider:
    return _Local(host)


class _Local:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._versions = Versions(host)

    async def answer(self, question: Question) -> Answer:
        if question.implementation.capability != "code.search":
            from atenea.providers.symbols import provider

            return await provider.answer(self._host, question)
        table, root = question.settings.file.orchestrator.local, question.repository.root
        bounds = Confinement(root, question.settings.sensitive)
        query = read_query(question.payload, bounds, table.skip_dirs, table.match_limit)
        if rg := find_program("rg", question.environment):
            version = await self._versions.of(rg, question.environment)
            # Under a relative scope, ripgrep before 15 misreads the ignore files above it.
            top = os.path.join(root, "") if any(query.targets) else "./"
            command = Command([rg, *_arguments(query, top)], root, question.environment)
            listing, ran = Listing(query, root, top), Ran(1, b"", "")
            if query.targets:
                ran = await self._host.run(command, peek=listing.read_ahead)
            answer = await _read(ran, listing, rg)
        else:
            version, answer = f"atenea {VERSION}", await scan(self._host, question, job.Job(query))
        answer.tool_version = version
        return answer


async def scan(host: Host, question: Question, work: job.Job) -> Answer:
    assert work.query is not None
    root = question.repository.root
    ran = await host.run(Command(job.ARGV, root, question.environment), msgspec.json.encode(work))
    return await _read(ran, Listing(work.query, root), "the built-in search")


async def _read(ran: Ran, listing: Listing, engine: str) -> Answer:
    if ran.code == 2 and _BAD_PATTERN.search(ran.err):
        cause = "".join(re.findall(r"\nerror:( .*)", ran.err)[-1:])  # A summary has only one line.
        raise invalid("query: " + ran.err.replace("\n", f"{cause}\n", 1))
    if ran.code not in (None, 0) and (ran.err or ran.code not in (1, 2)):
        raise unavailable(f"{engine} failed with status {ran.code}\n{ran.err}".strip())
    answer = await listing.answer(ran)
    if ran.code == 2:
        answer.notices.append("some files or directories could not be read, and were not searched")
    return answer


def _arguments(query: Query, top: str) -> list[str]:
    words = [*_FLAGS, f"--max-count={query.limit + 1}"]
    words += ["--fixed-strings"] * (not query.regex) + ["--word-regexp"] * query.whole_word
    words += ["--ignore-case"] * (not query.match_case)
    for name in query.skip_dirs:  # In a worktree, .git is a file.
        escaped = re.sub(r"[^\w.]", r"\\\g<0>", name)
        words.append(f"--glob=!{escaped}" + "/" * (name != ".git"))
    # These cost nothing to pass over unopened. `Listing` leaves out all that is sensitive.
    words += [f"--glob=!{each}" for each in query.sensitive if _NAME_OR_SUFFIX.fullmatch(each)]
    if query.suffixes:  # As a type, since a glob would outrank the ignore files.
        words += [f"--type-add=asked:*{suffix}" for suffix in query.suffixes] + ["--type=asked"]
    return [*words, "--regexp", query.text, "--", *(top + target for target in query.targets)]
