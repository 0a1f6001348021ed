"""Measurements on their way to the base, and what has been learned from them, without DuckDB.

Beside the base lies a directory. Every owner appends to its `live.jsonl`. A flush renames that
to a batch, loads the batch into the base, replaces `summary.json` with the base's aggregates,
and only then deletes the batch. So what is known is always the summary, the batches that it
does not name, and the live file.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from collections import deque
from collections.abc import Iterator

import msgspec

from atenea.funnel.evidence import Evidence, Measurement, Outcome, Tally
from atenea.store.files import write_atomically
from atenea.store.formats import refuse_newer

FORMAT = 1
_ROW = msgspec.json.Decoder(Measurement)


class Summary(msgspec.Struct):
    format: int = FORMAT
    batches: list[str] = []  # Already counted, and perhaps not deleted yet
    tallies: list[Tally] = []
    outcomes: list[Outcome] = []


class Spool:
    def __init__(self, base: str) -> None:
        self.base = base
        self.directory = f"{base}.spool"
        self.live = f"{self.directory}/live.jsonl"
        self.summary = f"{self.directory}/summary.json"

    def create(self) -> None:
        os.makedirs(os.path.dirname(self.base), mode=0o700, exist_ok=True)
        os.makedirs(self.directory, mode=0o700, exist_ok=True)

    def append(self, row: Measurement) -> None:
        """Never waits. Raises OSError, and then the row is not in the spool."""
        # The first newline parts it from a row that a full disk tore.
        line = b"\n" + msgspec.json.encode(row) + b"\n"
        while True:
            try:
                fd = os.open(self.live, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            except FileNotFoundError:
                self.create()
                continue
            with open(fd, "ab", 0) as file, contextlib.suppress(BlockingIOError, FileNotFoundError):
                fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
                if os.fstat(fd).st_ino == os.stat(self.live).st_ino:  # Or a flush has taken it.
                    while len(line) > 1:
                        line = line[file.write(line) :]
                    return

    def seal(self) -> list[str]:
        """Turn the live file into a batch. Returns every batch, once nobody writes to it."""
        with contextlib.suppress(FileNotFoundError):
            name = f"batch-{time.time_ns()}-{os.urandom(4).hex()}.jsonl"
            os.rename(self.live, self.path(name))
        for name in (names := self.batches()):
            with open(self.path(name), "rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
        return names

    def batches(self) -> list[str]:
        try:
            return sorted(name for name in os.listdir(self.directory) if name.startswith("batch-"))
        except OSError:
            return []

    def path(self, name: str) -> str:
        return f"{self.directory}/{name}"

    def waiting_bytes(self) -> int:
        return sum(identity(path)[2] for path in (self.live, *map(self.path, self.batches())))

    def read_summary(self) -> Summary | None:
        data = read_from(self.summary)
        refuse_newer(self.summary, data, FORMAT)
        try:
            return msgspec.json.decode(data, type=Summary)
        except ValueError:
            return None

    def write_summary(self, summary: Summary) -> None:
        write_atomically(self.summary, msgspec.json.encode(summary))


def rows(data: bytes) -> Iterator[Measurement]:
    for line in data.split(b"\n"):
        if line:
            try:
                yield _ROW.decode(line)
            except ValueError:
                continue  # Torn. Its writer was told, and has kept the row.


def read_from(path: str, offset: int = 0) -> bytes:
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            return os.pread(fd, max(0, os.fstat(fd).st_size - offset), offset)
        finally:
            os.close(fd)
    except OSError:
        return b""


def identity(path: str) -> tuple[int, int, int]:
    """Its inode, time and size, or zeros."""
    try:
        status = os.stat(path)
    except OSError:
        return 0, 0, 0
    return status.st_ino, status.st_mtime_ns, status.st_size


class Ledger:
    """One owner's view of all that every owner has measured."""

    def __init__(self, base: str) -> None:
        self.spool = Spool(base)
        self.held: deque[Measurement] = deque()  # Those that could not be written yet
        self.dropped = 0
        self.problem: str | None = None
        self._evidence = Evidence()
        self._seen: object = None
        self._offset = 0
        self._summarized = False

    def record(self, row: Measurement, buffer_limit: int) -> None:
        self.held.append(row)
        self.write_held()
        if self.held:
            self._evidence.learn(row)
        while len(self.held) > buffer_limit:
            self.held.popleft()
            self.dropped += 1

    def write_held(self) -> None:
        try:
            while self.held:
                self.spool.append(self.held[0])
                self.held.popleft()
                if self.problem:
                    self._seen = None  # It was learned while it was held.
            self.problem = None
        except OSError as error:
            self.problem = error.strerror

    def needs_flush(self) -> bool:
        self.evidence()
        unsummarized = not self._summarized and os.path.exists(self.spool.base)
        return unsummarized or bool(self.spool.waiting_bytes())

    def evidence(self) -> Evidence:
        """Up to date. A flush may move files meanwhile, and then the reading starts again."""
        layout = self._layout()
        while True:
            if layout != self._seen:
                self._reload(layout[1])
            tail = read_from(self.spool.live, self._offset)
            self._seen, layout = layout, self._layout()
            if layout == self._seen:
                break
        whole = tail[: tail.rfind(b"\n") + 1]
        self._offset += len(whole)
        for row in rows(whole):
            self._evidence.learn(row)
        return self._evidence

    def _layout(self) -> tuple[object, list[str]]:
        return identity(self.spool.summary), self.spool.batches()

    def _reload(self, batches: list[str]) -> None:
        found = self.spool.read_summary()
        summary, self._summarized = found or Summary(), found is not None
        self._evidence, self._offset = Evidence(summary.tallies, summary.outcomes), 0
        for name in batches:
            if name not in summary.batches:
                for row in rows(read_from(self.spool.path(name))):
                    self._evidence.learn(row)
        for row in self.held:
            self._evidence.learn(row)
