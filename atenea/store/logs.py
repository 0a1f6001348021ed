"""Reading logs back: the last lines of several, in order of time, and what comes after."""

from __future__ import annotations

import contextlib
import heapq
import math
import os
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from atenea import paths
from atenea_supervision.logs import STAMP, generations, timestamp
from atenea_wire.failure import Failure

_CHUNK_BYTES = 1 << 16


class Line(NamedTuple):
    stamp: bytes
    path: str
    text: bytes  # Without its newline


def on_disk(under: str = "", but: str = "") -> list[str]:
    """The node paths that have a log, leaving out the group `but`."""
    root = paths.state("logs") + "/"
    found = []
    for folder, folders, files in os.walk(root + under):
        if folder == root and but in folders:
            folders.remove(but)
        found += [f"{folder[len(root) :]}/{name[:-4]}" for name in files if name.endswith(".log")]
    return sorted(found)


def of_runs(last: int = 0, since_s: float = math.inf) -> list[str]:
    """Steps' logs: of the runs that can hold the last so many lines, or one newer than `since_s`.

    A run that has ended writes no more, so the older ones are not looked into.
    """
    from atenea.store import traces_db

    ended_s: dict[str, float] = {}
    with contextlib.suppress(Failure), traces_db.opened() as db:
        ended_s.update(db.execute("SELECT id, changed_at FROM runs WHERE state != 'running'"))
    try:
        names = os.listdir(paths.state("logs", "workflows"))
    except FileNotFoundError:
        return []
    found: list[str] = []
    newest_s: list[float] = []  # A heap of when the last so many logs changed
    for until_s, run in sorted(((ended_s.get(n, math.inf) + 1, n) for n in names), reverse=True):
        if until_s < since_s and len(newest_s) == last and (not last or until_s < newest_s[0]):
            break
        found += (logs := on_disk(f"workflows/{run}"))
        for at_s in _changed_s(logs).values():
            (heapq.heappush if len(newest_s) < last else heapq.heappushpop)(newest_s, at_s)
    return sorted(found)


def merged(streams: Iterable[Iterable[Line]]) -> Iterator[Line]:
    return heapq.merge(*streams, key=lambda line: line.stamp)


def with_the_newest(logs: list[str], last: int) -> set[str]:
    """Those that can hold one of the last so many lines. No line is newer than its file."""
    changed_s = _changed_s(logs)
    newest = heapq.nlargest(last, changed_s, key=changed_s.__getitem__)
    stamps = [line.stamp for path in newest for line in Reader(path).history(1)]
    if not last or len(stamps) < last:
        return set(logs) if last else set()
    from_stamp = min(stamps).decode()
    return {path for path, at_s in changed_s.items() if timestamp(at_s + 1) >= from_stamp}


def _changed_s(logs: list[str]) -> dict[str, float]:
    changed_s = {}
    for path in logs:
        with contextlib.suppress(FileNotFoundError):
            changed_s[path] = os.path.getmtime(paths.log_file(path))
    return changed_s


class Reader:
    """One node's log. `history` ends exactly where `news` begins."""

    def __init__(self, path: str, *, holding: bool = True) -> None:
        """Without `holding` it keeps no descriptor, and misses the end of a file that expires."""
        self.path = path
        self._holding = holding
        self._filename = paths.log_file(path)
        self._file: BinaryIO | None = None
        self._identity: os.stat_result | None = None
        self._offset = 0
        self._held = b""  # A line still being written
        self._stamp = b""

    def history(self, last: int | None, *, whole_lines: bool = False) -> Iterator[Line]:
        """The `last` lines, or all. With `whole_lines`, an unfinished one is left to `news`."""
        names = generations(self._filename)
        start = (len(names) - 1, 0) if last is None else _find_start(names, last)
        for index in range(start[0], -1, -1):
            with contextlib.suppress(FileNotFoundError):
                self._open(names[index], start[1] if index == start[0] else 0)
                yield from self._read_on()
                if index or not whole_lines:
                    yield from self._rest()
        if not whole_lines:
            self.close()

    def news(self) -> Iterator[Line]:
        """Whole lines written since the last look, through any number of rotations."""
        names = generations(self._filename)
        newer = len(names)
        if ours := self._identity:
            newer = next((i for i, name in enumerate(names) if _is_file(name, ours)), newer)
            yield from self._read_on()
        for name in reversed(names[:newer]):
            yield from self._rest()
            with contextlib.suppress(FileNotFoundError):
                self._open(name, 0)
                yield from self._read_on()

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def _open(self, name: str, offset: int) -> None:
        file = open(name, "rb")  # noqa: SIM115 - kept open to follow it through a rename
        self.close()
        self._file, self._identity, self._offset = file, os.fstat(file.fileno()), offset

    def _next_chunk(self) -> bytes:
        ours = self._identity
        assert ours is not None
        for name in () if self._file else generations(self._filename):
            if _is_file(name, ours):
                self._open(name, self._offset)
        chunk = os.pread(self._file.fileno(), _CHUNK_BYTES, self._offset) if self._file else b""
        self._offset += len(chunk)
        if not self._holding:
            self.close()
        return chunk

    def _read_on(self) -> Iterator[Line]:
        while chunk := self._next_chunk():
            *lines, self._held = (self._held + chunk).split(b"\n")
            yield from map(self._parse, lines)

    def _rest(self) -> Iterator[Line]:
        held, self._held = self._held, b""
        if held:
            yield self._parse(held)

    def _parse(self, raw: bytes) -> Line:
        if match := STAMP.match(raw):  # A line continued from an older file has no stamp.
            self._stamp, raw = match[0], raw[match.end() :]
        return Line(self._stamp, self.path, raw)


def _is_file(name: str, status: os.stat_result) -> bool:
    try:
        return os.path.samestat(os.stat(name), status)
    except FileNotFoundError:
        return False


def _find_start(names: list[str], lines: int) -> tuple[int, int]:
    """The file, and the offset in it, where the last so many lines begin."""
    for index, name in enumerate(names):
        with contextlib.suppress(FileNotFoundError), open(name, "rb") as file:
            size = file.seek(0, os.SEEK_END)
            if lines == 0:
                return index, size
            end = size - 1  # The last byte belongs to the last line, newline or not.
            while end > 0:
                begin = max(0, end - _CHUNK_BYTES)
                chunk = os.pread(file.fileno(), end - begin, begin)
                if (found := chunk.count(b"\n")) >= lines:
                    return index, begin + len(chunk.rsplit(b"\n", lines)[0]) + 1
                lines, end = lines - found, begin
            lines -= bool(size)
            if lines == 0:
                return index, 0
    return len(names) - 1, 0
