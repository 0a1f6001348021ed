"""`atenea logs`. It reads the files itself, so it works without a service and never slows one."""

from __future__ import annotations

import fnmatch
import itertools
import os
import sys
import time
from collections import deque
from collections.abc import Iterable

from atenea import names, paths
from atenea.cli import terminal, thin
from atenea.cli.naming import known_names
from atenea.render.status import as_json
from atenea.render.text import harmless
from atenea.store.logs import Line, Reader, merged, of_runs, on_disk, with_the_newest
from atenea_supervision.logs import timestamp
from atenea_wire.failure import Failure, Kind, invalid
from atenea_wire.messages import Named

_FOLLOW_FROM_LAST = 20
_RUNS_SEARCHED = 20
_HELD_OPEN_MAX = 500
_KINDS_WITH_OUTPUT = ("process", "mcp", "log")


def logs(
    config: str | None,
    names: list[str],
    *,
    follow: bool = False,
    lines: str | None = None,
    timestamps: bool = False,
    path: bool = False,
    json: bool = False,
) -> int:
    if not names:
        raise invalid("logs needs a NAME; `atenea status` lists them")
    last = None if lines is None else thin.how_many(lines)
    if follow and last is None:
        last = _FOLLOW_FROM_LAST
    selection = Selection(config, names, None if path else last)
    if path:
        print_paths(selection, json)
    else:
        print_logs(selection, last, follow=follow, timestamps=timestamps, json=json)
    return 0


class Selection:
    """The logs that some names mean. A group means all under it, even those yet to appear."""

    def __init__(self, config: str | None, wanted: list[str], last: int | None) -> None:
        """With `last`, it leaves out the runs that are too old to hold one of so many lines."""
        self.began_s = time.time()
        known = {entry.path: entry for entry in known_names(config)}
        known.setdefault("workflows", Named("workflows", "supervisor"))
        for path in on_disk(but="workflows"):
            known[path] = Named(path, "log", known[path].family if path in known else None)
            while path := path.rpartition("/")[0]:
                known.setdefault(path, Named(path, "supervisor"))
        # Steps are looked up by run, since their ids come again in every run.
        known = {path: entry for path, entry in known.items() if not path.startswith("workflows/")}
        self._roots: list[str] = []
        for name in wanted:
            try:
                self._roots += names.resolve([name], list(known.values()))
            except Failure as failure:
                if failure.kind is not Kind.NOT_FOUND or not (steps := _steps(name)):
                    raise
                self._roots += steps
                known |= {path: Named(path, "log") for path in steps}
        self._has_every_run = not {"workflows", names.ROOT}.isdisjoint(self._roots)
        if self._has_every_run:
            steps = on_disk("workflows") if last is None else of_runs(last)
            known |= {path: Named(path, "log") for path in steps}
        self.paths = self._among(p for p, e in known.items() if e.kind in _KINDS_WITH_OUTPUT)
        self.is_single = len(self._roots) == 1 and self.paths == self._roots
        if not self.paths and not self._has_every_run:
            raise invalid(f"{', '.join(self._roots)}: only processes and steps have output")

    def _among(self, candidates: Iterable[str]) -> list[str]:
        roots = set(self._roots)
        everything = names.ROOT in roots
        return [
            p
            for p in candidates
            if everything
            or p in roots
            or p.partition("/")[0] in roots
            or p.rpartition("/")[0] in roots
        ]

    def on_disk(self) -> list[str]:
        """All that may have been written to since it was made."""
        steps = of_runs(since_s=self.began_s) if self._has_every_run else []
        return self.paths + on_disk(but="workflows") + steps

    def directories(self) -> set[str]:
        """Those to watch, and no more: each run that is kept has one, and a watch has a cost."""
        if names.ROOT in self._roots:
            return {paths.private_dir("logs")}
        split = (root.split("/") for root in self._roots)
        tops = {tuple(parts[: 2 if parts[0] == "workflows" else 1]) for parts in split}
        return {paths.private_dir("logs", *top) for top in tops}

    def of_files(self, files: Iterable[str]) -> list[str]:
        root = paths.state("logs")
        return self._among({os.path.relpath(file, root).rpartition(".log")[0] for file in files})


def _steps(name: str) -> list[str]:
    """The paths that RUN, RUN/STEP or STEP means. The last is of the newest run that has it."""
    from atenea.store import runs, traces_db

    run, _, step = name.removeprefix("workflows/").partition("/")
    named = None
    with traces_db.opened() as db:
        try:
            candidates, pattern = [named := runs.header(db, run)], step or "*"
        except Failure:
            candidates, pattern = runs.newest(db, _RUNS_SEARCHED), name
        for header in candidates:
            graph = runs.graph(db, header.id)
            if ids := graph.families.get(pattern) or fnmatch.filter(
                [s.id for s in graph.steps], pattern
            ):
                return [f"workflows/{header.id}/{found}" for found in ids]
    if named:
        from atenea.workflow.compiler import step_ids

        step_ids(graph, [step])  # Which says what it may have meant.
    return []


def print_paths(selection: Selection, json: bool) -> None:
    files = [paths.log_file(path) for path in selection.paths]
    print(as_json(files) if json else "".join(f"{file}\n" for file in files), end="")


def print_logs(
    selection: Selection, last: int | None, *, follow: bool, timestamps: bool, json: bool
) -> None:
    readers: dict[str, Reader] = {}

    def reader(path: str) -> Reader:
        return readers.setdefault(path, Reader(path, holding=len(readers) < _HELD_OPEN_MAX))

    printer = _Printer(selection, timestamps, json)
    shown = set(selection.paths) if last is None else with_the_newest(selection.paths, last)
    lines = merged(
        reader(path).history(last if path in shown else 0, whole_lines=follow)
        for path in selection.paths
        if follow or path in shown
    )
    printer.print(lines if last is None else deque(lines, last))
    if not follow:
        return
    import watchfiles

    began = timestamp(selection.began_s).encode()

    def news(path: str) -> Iterable[Line]:
        if path in readers:
            return readers[path].news()
        # It may be of an old run that has been resumed.
        return itertools.dropwhile(lambda line: line.stamp < began, reader(path).news())

    # The first timeout comes once the watch is set up, and catches what was written before that.
    watch = watchfiles.watch(
        *selection.directories(),
        watch_filter=None,
        step=20,
        debounce=100,
        rust_timeout=500,
        yield_on_timeout=True,
    )
    for round_number, changes in enumerate(watch):
        files = [file for _, file in changes]
        if round_number == 0 or any(map(os.path.isdir, files)):
            files += map(paths.log_file, selection.on_disk())
        printer.print(merged(map(news, selection.of_files(files))))


class _Printer:
    def __init__(self, selection: Selection, timestamps: bool, json: bool) -> None:
        self._timestamps = timestamps
        self._json = json
        self._labelled = not selection.is_single
        self._width = max((len(self._name(path)) for path in selection.paths), default=0)
        self._terminal = sys.stdout.isatty()

    def print(self, lines: Iterable[Line]) -> None:
        drawn = map(self._draw, lines)
        while text := b"".join(itertools.islice(drawn, 1024)):
            # A pipe gets the very bytes; a terminal gets nothing that it would obey.
            terminal.write(
                harmless(text.decode(errors="replace")).encode() if self._terminal else text
            )

    def _draw(self, line: Line) -> bytes:
        if self._json:
            text = line.text.decode(errors="replace")
            fields = {"at": line.stamp.decode().strip(), "path": line.path, "line": text}
            return as_json(fields).encode()
        label = f"{self._name(line.path):{self._width}} | ".encode() if self._labelled else b""
        return b"".join((line.stamp if self._timestamps else b"", label, line.text, b"\n"))

    @staticmethod
    def _name(path: str) -> str:
        return path.rpartition("/")[2]
