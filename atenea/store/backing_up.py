"""Taking a backup. Only a chore's child imports this."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from atenea import paths
from atenea.confinement import inside
from atenea.settings.upkeep import BASE_NAME
from atenea.store import backups
from atenea.store.backups import Manifest
from atenea.store.chores import Copy
from atenea.store.files import write_atomically
from atenea.store.spool import Spool, identity
from atenea_wire.failure import unavailable

if TYPE_CHECKING:
    from atenea.store.base import Base

_TRACES = "traces.db"
_SETTINGS = "config/atenea.toml"
# What is of the moment, what is secret, and databases, which are copied by their engines.
_LEFT_OUT = re.compile(
    r"(run|logs|config|service\.log|traces\.db.*)|.*\.(token|lock|tmp|duckdb(\..*)?)", re.DOTALL
)


def take(chore: Copy) -> str:
    os.makedirs(chore.directory, mode=0o700, exist_ok=True)
    lock = os.open(chore.directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return _take(chore, lock)
    finally:
        os.close(lock)


def _take(chore: Copy, directory_fd: int) -> str:
    for name in os.listdir(chore.directory):
        if backups.taken_at(name.removeprefix(".").removesuffix(".partial")) and name[0] == ".":
            shutil.rmtree(os.path.join(chore.directory, name))
    older = backups.names(chore.directory)
    taken = os.listdir(chore.directory)
    while (name := time.strftime(backups.NAME_FORMAT, time.gmtime(time.time()))) in taken:
        time.sleep(1 - time.time() % 1)
    draft, final = (os.path.join(chore.directory, each) for each in (f".{name}.partial", name))
    os.mkdir(draft)
    try:
        _Snapshot(draft, os.path.join(chore.directory, older[0]) if older else None).fill(chore)
        os.rename(draft, final)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    os.fsync(directory_fd)
    for old in older[chore.keep - 1 :]:
        # Renamed first, so that a kill leaves no half of a backup under a backup's name.
        leaving = os.path.join(chore.directory, f".{old}.partial")
        os.rename(os.path.join(chore.directory, old), leaving)
        shutil.rmtree(leaving)
    return final


class _Snapshot:
    def __init__(self, directory: str, previous: str | None) -> None:
        self._directory = directory
        self._previous = previous
        self._before = backups.manifest(previous) if previous else Manifest()
        self._manifest = Manifest()

    def fill(self, chore: Copy) -> None:
        """What the settings keep outside the state root goes under its default name."""
        root = paths.state()
        if os.path.exists(chore.base) or Spool(chore.base).waiting_bytes():
            from atenea.store.base import hold

            hold(chore.base, partial(self._add_base, inside(root, chore.base) or BASE_NAME))
        if os.path.exists(traces := paths.state(_TRACES)):
            self._add_database(_TRACES, (traces, f"{traces}-wal"), partial(_copy_sqlite, traces))
        sources = {name: path for name, path in _files(root) if not path.startswith(chore.base)}
        if inside(root, chore.receipts) is None:
            ours = (each for each in _files(chore.receipts, deep=False) if each[0][:8].isdigit())
            sources |= {f"runs/{name}": path for name, path in ours}
        for name, path in sources.items():
            with contextlib.suppress(FileNotFoundError):  # Retention has just removed it.
                self._add_file(name, path)
        if chore.settings_text is not None:
            write_atomically(self._place(_SETTINGS), chore.settings_text.encode())
            self._count(_SETTINGS)
        write_atomically(self._place(backups.MANIFEST), msgspec.json.encode(self._manifest))

    def _add_base(self, name: str, base: Base) -> None:
        self._add_database(name, (base.path, f"{base.path}.wal"), base.copy_to)
        self._add_file(Spool(name).summary, Spool(base.path).summary)

    def _add_database(self, name: str, files: tuple[str, ...], copy: Callable[[str], None]) -> None:
        state = [found for found in map(identity, files) if found[2]]
        if self._before.databases.get(name) != state or not self._link(name):
            copy(self._place(name))
        self._manifest.databases[name] = state
        self._count(name)

    def _add_file(self, name: str, source: str) -> None:
        status = os.stat(source)
        was = identity(os.path.join(self._previous, name)) if self._previous else None
        if not was or was[1:] != (status.st_mtime_ns, status.st_size) or not self._link(name):
            with open(source, "rb") as original, open(self._place(name), "wb") as copy:
                shutil.copyfileobj(original, copy)
                copy.flush()
                os.utime(copy.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
                os.fsync(copy.fileno())
        self._count(name)

    def _link(self, name: str) -> bool:
        """To the last backup's copy. Not every filesystem can."""
        try:
            os.link(os.path.join(self._previous or "", name), self._place(name))
        except OSError:
            return False
        return True

    def _place(self, name: str) -> str:
        os.makedirs(os.path.dirname(path := os.path.join(self._directory, name)), exist_ok=True)
        return path

    def _count(self, name: str) -> None:
        self._manifest.files += 1
        self._manifest.size_bytes += os.path.getsize(os.path.join(self._directory, name))


def _files(directory: str, prefix: str = "", deep: bool = True) -> Iterator[tuple[str, str]]:
    """Each regular file that belongs in a backup: its name there, and its path."""
    with contextlib.suppress(FileNotFoundError):
        for entry in list(os.scandir(directory)):
            if _LEFT_OUT.fullmatch(name := prefix + entry.name):
                continue
            if entry.is_file(follow_symlinks=False):
                yield name, entry.path
            elif deep and entry.is_dir(follow_symlinks=False):
                yield from _files(entry.path, f"{name}/")


def _copy_sqlite(source: str, target: str) -> None:
    with (
        contextlib.closing(sqlite3.connect(source, timeout=30)) as original,
        contextlib.closing(sqlite3.connect(target)) as copy,
    ):
        try:
            original.backup(copy)
        except sqlite3.DatabaseError as error:
            raise unavailable(f"{source} could not be copied: {error}") from None
