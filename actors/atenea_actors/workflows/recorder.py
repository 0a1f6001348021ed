"""The core's way into `traces.db`, which never makes the event loop wait.

A small commit only appends to the write-ahead log, which is quicker than a trip to a thread.
Whatever could wait, for a lock or for the disk, goes to the one thread.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from atenea import paths
from atenea.store import traces, traces_db
from atenea_supervision.child import regardless
from atenea_wire.failure import unavailable

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]

_COMMITS_PER_CHECKPOINT = 1000
_LOG_MAX_BYTES = 16 << 20


class Recorder:
    def __init__(self) -> None:
        self._path = paths.state(traces_db.NAME)
        self._db: sqlite3.Connection | None = None
        self._thread = ThreadPoolExecutor(1, "traces")
        self._in_thread = 0
        self._commits = 0
        self._inode = 0

    async def write(self, work: Work[T], *, slow: bool = False, sync: bool = False) -> T:
        """In one transaction. Raises `Failure` if it could not be stored."""
        self._commits += 1
        if self._db and not (slow or sync or self._in_thread or self._is_checkpoint_due()):
            try:
                with traces_db.transaction(self._db):
                    return work(self._db)
            except sqlite3.DatabaseError:
                pass  # Locked, or worse: the thread waits for the one and reports the other.
        return await self._away(work, write=True, sync=sync)

    async def read(self, work: Work[T]) -> T:
        return await self._away(work, write=False, sync=False)

    def _is_checkpoint_due(self) -> bool:
        return self._commits > _COMMITS_PER_CHECKPOINT

    def _is_log_long(self) -> bool:
        with contextlib.suppress(OSError):
            return os.path.getsize(f"{self._path}-wal") > _LOG_MAX_BYTES
        return False

    def _refuse_if_replaced(self) -> None:
        """SQLite would go on writing to the old file, which no command can read."""
        with contextlib.suppress(FileNotFoundError):
            if os.stat(self._path).st_ino == self._inode:
                return
        raise unavailable(
            f"{self._path} was removed or replaced while in use; shut Atenea down and run it again"
        )

    async def _away(self, work: Work[T], *, write: bool, sync: bool) -> T:
        self._in_thread += 1
        try:
            loop = asyncio.get_running_loop()
            return await regardless(loop.run_in_executor(self._thread, self._do, work, write, sync))
        finally:
            self._in_thread -= 1

    def _do(self, work: Work[T], write: bool, sync: bool) -> T:
        with traces_db.explained(self._path):
            db = self._db or self._open()
            if sync:
                self._refuse_if_replaced()
            db.execute(f"PRAGMA busy_timeout = {traces_db.PATIENCE_S * 1000:.0f}")
            db.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            try:
                if write and (self._is_checkpoint_due() or self._is_log_long()):
                    self._commits = 0
                    db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                with traces_db.transaction(db, write=write):
                    return work(db)
            finally:
                db.execute("PRAGMA busy_timeout = 0")
                db.execute("PRAGMA synchronous = NORMAL")

    def _open(self) -> sqlite3.Connection:
        db = traces_db.connect()
        db.execute("PRAGMA wal_autocheckpoint = 0")
        db.execute("PRAGMA cache_size = -256")  # KiB, held for good; the kernel has the pages too.
        db.execute(f"PRAGMA journal_size_limit = {_LOG_MAX_BYTES}")
        # A tree that serves one command exits without closing it, so its log is folded in here.
        db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        with traces_db.transaction(db):
            traces.sweep(db, time.time())
        self._db, self._inode = db, os.stat(self._path).st_ino
        return db
