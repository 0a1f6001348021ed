"""The record that lets a later start end what a killed owner left running.

A journal holds the boot id and the owner's nonce, which is the upper half of every mark that
the owner gives out. It is locked for as long as the owner's keeper or core lives.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import signal
import time
from collections.abc import Callable, Iterator

from atenea_supervision import linux

FORMAT = 1
SERIAL_BITS = 32
KILL_PATIENCE_S = 10.0  # What outlives SIGKILL for this long is stuck in the kernel, or not ours.
_RECORD_BYTES = 160  # Fixed, so that a rewrite is one write and needs no more disk.


class JournalError(Exception):
    pass


class Journal:
    def __init__(self, directory: str, name: str | None = None) -> None:
        self.directory = directory
        self.nonce = int.from_bytes(os.urandom(4)) >> 2 | 1 << 30
        self._path = os.path.join(directory, f"{name or self.nonce}.journal")
        self._grace_s = 0.0
        with _exclusive(directory):
            self._fd = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            fcntl.flock(self._fd, fcntl.LOCK_EX)
            self._write()

    def note_grace(self, grace_s: float) -> None:
        """A sweep cannot tell one process from another, so it gives all the longest grace."""
        if grace_s > self._grace_s:
            self._grace_s = float(grace_s)
            with contextlib.suppress(OSError):  # A full disk must not prevent the spawn.
                self._write()

    def sweep(self, adopted: Callable[[], list[int]] = list, *, hurry: bool = False) -> int:
        """End all that this owner started, and the processes that `adopted` lists."""
        grace_s = json.loads(os.pread(self._fd, _RECORD_BYTES, 0))["grace_s"]
        return _end_marked(self.nonce, 0 if hurry else grace_s, adopted)

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path)
        os.close(self._fd)

    def _write(self) -> None:
        record = {
            "format": FORMAT,
            "boot_id": linux.boot_id(),
            "nonce": self.nonce,
            "grace_s": self._grace_s,
        }
        os.pwrite(self._fd, json.dumps(record).encode().ljust(_RECORD_BYTES), 0)


def await_release(directory: str, name: str) -> None:
    """A killed process drops its locks one by one, so its journal can outlast its others."""
    path = os.path.join(directory, f"{name}.journal")
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)


def sweep_abandoned(directory: str) -> int:
    """End what the owners of unlocked journals left behind. Returns how many processes."""
    ended = 0
    with _exclusive(directory):
        for name in os.listdir(directory):
            if name.endswith(".journal"):
                with contextlib.suppress(BlockingIOError, FileNotFoundError):  # Its owner's.
                    ended += _sweep_one(os.path.join(directory, name))
    return ended


def _sweep_one(path: str) -> int:
    with open(path, "rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            record = json.load(file)
        except ValueError:
            record = {}  # Cut short by a power loss or a full disk: nothing of it runs.
        if record.get("format", FORMAT) > FORMAT:
            raise JournalError(
                f"{path} has format {record['format']}, and this version reads format {FORMAT}"
            )
        ended = 0
        if record.get("boot_id") == linux.boot_id():
            ended = _end_marked(record["nonce"], record["grace_s"], list)
        os.unlink(path)
        return ended


def _end_marked(nonce: int, grace_s: float, adopted: Callable[[], list[int]]) -> int:
    def marked(pid: int) -> bool:
        return linux.mark_of(pid) >> SERIAL_BITS == nonce

    kill_at_s = time.monotonic() + grace_s
    give_up_at_s = kill_at_s + KILL_PATIENCE_S
    found: set[int] = set()
    me = os.getpid()
    with contextlib.closing(linux.Grip()) as grip:
        while (now_s := time.monotonic()) < give_up_at_s:
            new = grip.take((pid for pid in linux.all_pids() if pid != me and marked(pid)), marked)
            new |= grip.take(adopted(), lambda pid: linux.parent_of(pid) == me)
            grip.take_descendants()
            if not grip.pidfds and not new:
                break
            found.update(grip.pidfds)
            late = now_s >= kill_at_s
            grip.signal(signal.SIGKILL if late else signal.SIGTERM)
            until_s = give_up_at_s if late else kill_at_s
            while grip.pidfds and (left_s := until_s - time.monotonic()) > 0:
                grip.drop_ended(left_s)
    return len(found)


@contextlib.contextmanager
def _exclusive(directory: str) -> Iterator[None]:
    """One at a time, so that nobody starts work while another's sweep is half done."""
    fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield
    finally:
        os.close(fd)
