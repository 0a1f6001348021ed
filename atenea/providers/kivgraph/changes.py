"""Which lines differ from a git revision. Nothing that the repository configures is run."""

from __future__ import annotations

import codecs
import os
import re
import sys
from collections.abc import Mapping

from atenea.providers.contract import Host, Ran, find_program
from atenea.repositories import git_root
from atenea_supervision.spawner import Command
from atenea_wire.failure import invalid, not_found, unavailable

Span = tuple[int, int]
WHOLE: Span = (1, sys.maxsize)
_DIFF = (
    *("diff-index", "--relative", "--no-renames", "--no-ext-diff", "--no-textconv", "--no-color"),
    "--ignore-submodules=all",
)
_TARGET = re.compile(rb'^\+\+\+ (?:"b/(.*)"|b/(.*?))\t?$', re.MULTILINE)
_HUNK = re.compile(rb"^@@ -\S+ \+(\d+)(?:,(\d+))? @@", re.MULTILINE)


class _Git:
    def __init__(self, host: Host, root: str, environment: Mapping[str, str]) -> None:
        if not (top := git_root(root)):
            raise invalid(f"{root} is not in a git repository, so it has no baseline")
        if not (program := find_program("git", environment)):
            raise unavailable("git was not found on PATH")
        self._host, self._root, self._program = host, root, program
        self._environment = {k: v for k, v in environment.items() if not k.startswith("GIT_")}
        self._environment |= {"GIT_WORK_TREE": top, "GIT_ALLOW_PROTOCOL": "none"}
        self.overrides = {"core.fsmonitor": "false", "core.hooksPath": os.devnull}

    async def run(self, *words: str) -> Ran:
        environment = self._environment | {"GIT_CONFIG_COUNT": str(len(self.overrides))}
        for at, (key, value) in enumerate(self.overrides.items()):
            environment |= {f"GIT_CONFIG_KEY_{at}": key, f"GIT_CONFIG_VALUE_{at}": value}
        ran = await self._host.run(Command([self._program, *words], self._root, environment))
        if ran.code not in (0, 1):
            why = "the changes are too large" if ran.code is None else ran.err
            raise unavailable(f"git {words[0]} failed: {why}")
        return ran

    async def listed(self, *words: str) -> list[bytes]:
        return (await self.run(*words)).out.split(b"\0")[:-1]


async def since(
    host: Host, root: str, environment: Mapping[str, str], baseline: str
) -> dict[str, list[Span]]:
    """By file, the lines that now differ. A file that has gone, or is binary, has none."""
    if baseline.startswith("-") or not baseline.isprintable():
        raise invalid(f"baseline: {baseline!r} is not a revision")
    git = _Git(host, root, environment)
    for key in await git.listed("config", "-z", "--name-only", "--get-regexp", r"^filter\."):
        git.overrides[os.fsdecode(key)] = ""
    found = await git.run("rev-parse", "--verify", "--quiet", f"{baseline}^{{commit}}")
    if found.code:
        raise not_found(f'baseline: git knows no revision "{baseline}"')
    commit = found.out.decode().strip()
    counts = await git.listed(*_DIFF, "--numstat", "-z", commit, "--")
    spans: dict[bytes, list[Span]] = {row.split(b"\t", 2)[2]: [] for row in counts}
    patch = await git.run(*_DIFF, "--unified=0", commit, "--")
    for part in patch.out.split(b"\ndiff --git "):
        if target := _TARGET.search(part.partition(b"\n@@")[0]):
            path = codecs.escape_decode(target[1])[0] if target[1] else target[2]
            hunks = ((int(at), int(lines or 1)) for at, lines in _HUNK.findall(part))
            spans[path] = [(at, at + lines - 1) for at, lines in hunks]
    untracked = await git.listed("ls-files", "--others", "--exclude-standard", "-z")
    spans |= {path: [WHOLE] for path in untracked}
    return {path.decode(errors="replace"): spans[path] for path in sorted(spans)}


def touches(span: Span, first: int, last: int) -> bool:
    """A deletion is an empty span, (N, N - 1), and follows line N."""
    return span[0] <= last and max(span) >= first
