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
from atenea.store import backups, bulk
from atenea.store.backups import Gap, Manifest
from atenea.store.chores import Copy
from atenea.store.files import copy_to, remove, sync_filesystem, write_atomically
from atenea.store.spool import Spool, identity
from atenea.store.traces_db import NAME as _TRACES
from atenea.store.traces_db import PATIENCE_S
from atenea_wire.failure import Failure

if TYPE_CHECKING:
    from atenea.store.base import Base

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
            bulk.remove_tree(os.path.join(chore.directory, name))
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
        with contextlib.suppress(OSError):
            bulk.remove_tree(draft)
    os.fsync(directory_fd)
    for old in older[chore.keep - 1 :]:
        # Renamed first, so that a kill leaves no half of a backup under a backup's name.
        leaving = os.path.join(chore.directory, f".{old}.partial")
        os.rename(os.path.join(chore.directory, old), leaving)
        bulk.remove_tree(leaving)
    return final


class _Snapshot:
    """A source that cannot be read costs only itself: its last copy stands in, if it has one."""

    def __init__(self, directory: str, previous: str | None) -> None:
        self._directory = directory
        self._previous = previous
        self._before = backups.manifest(previous) if previous else Manifest()
        self._made = {""}  # Directories
        self._manifest = Manifest()

    def fill(self, chore: Copy) -> None:
        """What the settings keep outside the state root goes under its default name."""
        root = paths.state()
        if os.path.exists(chore.base) or Spool(chore.base).waiting_bytes():
            self._add_base(inside(root, chore.base) or BASE_NAME, chore)
        if os.path.exists(traces := paths.state(_TRACES)):
            try:
                self._add_database(
                    _TRACES, (traces, f"{traces}-wal"), partial(_copy_sqlite, traces)
                )
            except sqlite3.DatabaseError as error:
                self._carry_over(_TRACES, str(error))
        of_the_base = f"{chore.base}."  # Itself, its log and its spool
        sources = {n: path for n, path in _files(root) if not f"{path}.".startswith(of_the_base)}
        if inside(root, chore.receipts) is None:
            ours = (each for each in _files(chore.receipts, deep=False) if each[0][:8].isdigit())
            sources |= {f"runs/{name}": path for name, path in ours}
        for name, path in sources.items():
            self._add_file(name, path)
        if chore.settings_text is not None:
            write_atomically(self._place(_SETTINGS), chore.settings_text.encode(), sync=False)
            self._count(_SETTINGS)
        data = msgspec.json.encode(self._manifest)
        write_atomically(self._place(backups.MANIFEST), data, sync=False)
        sync_filesystem(self._directory)

    def _add_base(self, name: str, chore: Copy) -> None:
        from atenea.store.base import hold

        def add(base: Base) -> None:
            self._add_database(name, (base.path, f"{base.path}.wal"), base.copy_to)
            self._add_file(summary, Spool(base.path).summary)

        summary = Spool(name).summary
        try:
            hold(chore.base, add, chore.patience_s)
        except (Failure, OSError) as error:
            why = error.message if isinstance(error, Failure) else str(error)
            if name in self._manifest.databases:
                raise  # It was read, so the fault is at this end.
            if self._carry_over(name, why.removeprefix(f"{chore.base}: ")) and self._link(summary):
                self._count(summary)

    def _add_database(self, name: str, files: tuple[str, ...], copy: Callable[[str], None]) -> None:
        state = [found for found in map(identity, files) if found[2]]
        if self._before.databases.get(name) != state or not self._link(name):
            copy(self._place(name))
        self._manifest.databases[name] = state
        self._count(name)

    def _add_file(self, name: str, source: str) -> None:
        now = identity(source)
        unchanged = self._previous and now[1:] == identity(f"{self._previous}/{name}")[1:]
        if unchanged and self._link(name):
            self._count(name, now[2])
            return
        try:
            original = open(source, "rb", 0)  # noqa: SIM115 - only this failure is the source's
        except FileNotFoundError:
            return  # Retention has just removed it.
        except OSError as error:
            self._carry_over(name, error.strerror)
            return
        with original:
            self._count(name, copy_to(self._place(name), original.fileno()))

    def _carry_over(self, name: str, why: str | None) -> bool:
        """Whether there was an earlier copy."""
        remove(self._place(name))
        taken = None
        if self._previous and os.path.exists(earlier := f"{self._previous}/{name}"):
            if not self._link(name):
                shutil.copy2(earlier, self._place(name))
            self._count(name)
            gap = self._before.gaps.get(name)
            taken = gap.copy_of if gap else os.path.basename(self._previous)
        self._manifest.gaps[name] = Gap(why or "", taken)
        return taken is not None

    def _link(self, name: str) -> bool:
        """To the last backup's copy. Not every filesystem can."""
        if not self._previous:
            return False
        try:
            os.link(f"{self._previous}/{name}", self._place(name))
        except OSError:
            return False
        return True

    def _place(self, name: str) -> str:
        if (parent := name.rpartition("/")[0]) not in self._made:
            os.makedirs(f"{self._directory}/{parent}", exist_ok=True)
            self._made.add(parent)
        return f"{self._directory}/{name}"

    def _count(self, name: str, size_bytes: int | None = None) -> None:
        self._manifest.files += 1
        self._manifest.size_bytes += size_bytes or os.path.getsize(self._place(name))


def _files(directory: str, prefix: str = "", deep: bool = True) -> Iterator[tuple[str, str]]:
    """Each regular file that belongs in a backup: its name there, and its path."""
    with contextlib.suppress(FileNotFoundError):
        for entry in sorted(os.scandir(directory), key=os.DirEntry.inode):
            if _LEFT_OUT.fullmatch(name := prefix + entry.name):
                continue
            if entry.is_file(follow_symlinks=False):
                yield name, entry.path
            elif deep and entry.is_dir(follow_symlinks=False):
                yield from _files(entry.path, f"{name}/")


def _copy_sqlite(source: str, target: str) -> None:
    with (
        contextlib.closing(
            sqlite3.connect(source, timeout=PATIENCE_S, isolation_level=None)
        ) as original,
        contextlib.closing(sqlite3.connect(target)) as copy,
    ):
        # `backup` would wait for a lock for ever, and copies damaged pages without a word.
        original.executescript("BEGIN; SELECT count(*) FROM sqlite_schema")
        copy.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        original.backup(copy)
        if (found := copy.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(f"it is damaged: {found.splitlines()[-1]}")
