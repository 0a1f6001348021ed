"""Opening `traces.db`, which holds agents' traces and workflow runs."""

from __future__ import annotations

import contextlib
import fcntl
import os
import sqlite3
from collections.abc import Iterator

from atenea import paths
from atenea.store.files import remove
from atenea_wire.failure import not_found, unavailable

FORMAT = 1
NAME = "traces.db"
PATIENCE_S = 30.0  # For another process's write
# A copy from a backup may have lost its journal mode.
_WRITING = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL"

# Each value named `json` is one struct of atenea.workflow.record or atenea.store.traces.
_TABLES = (
    """CREATE TABLE runs (
        id TEXT PRIMARY KEY, state TEXT NOT NULL, changed_at REAL NOT NULL, json BLOB NOT NULL)""",
    "CREATE TABLE graphs (run TEXT PRIMARY KEY, json BLOB NOT NULL)",
    """CREATE TABLE gates (
        run TEXT, ordinal INTEGER, json BLOB NOT NULL, proposal TEXT,
        PRIMARY KEY (run, ordinal))""",
    """CREATE TABLE steps (
        run TEXT, change INTEGER, json BLOB NOT NULL, PRIMARY KEY (run, change)) WITHOUT ROWID""",
    """CREATE TABLE traces (
        id TEXT PRIMARY KEY, type TEXT NOT NULL, run TEXT, started_at REAL NOT NULL, verdict TEXT,
        json BLOB NOT NULL, result BLOB)""",
    "CREATE INDEX traces_by_type ON traces (type)",
    "CREATE INDEX open_traces ON traces (run) WHERE verdict IS NULL",
)


def connect(path: str | None = None) -> sqlite3.Connection:
    """Creates it if need be. A commit survives a kill; only a synced one survives a power cut."""
    path = path or os.path.join(paths.private_dir(), NAME)
    if not os.path.exists(path):
        _create(path)
    with explained(path):
        return _open(path, "mode=rw", after=_WRITING)


@contextlib.contextmanager
def opened(path: str | None = None) -> Iterator[sqlite3.Connection]:
    """For a command. It creates nothing where nothing was recorded, and only reads a `path`."""
    own = paths.state(NAME)
    with explained(path or own), contextlib.closing(_copy(path) if path else _own(own)) as db:
        yield db


@contextlib.contextmanager
def transaction(db: sqlite3.Connection, *, write: bool = True) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
    with db:
        yield


@contextlib.contextmanager
def explained(path: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        if isinstance(error, sqlite3.ProgrammingError | sqlite3.IntegrityError):
            raise
        raise unavailable(f"{path}: {_cause(error, path)}") from None


def as_text(word: str) -> str:
    """A word from the command line, which SQLite would refuse unless it is UTF-8."""
    return word.encode(errors="replace").decode()


def _cause(error: sqlite3.DatabaseError, path: str) -> str:
    if type(error) is sqlite3.DatabaseError:  # Damage; all else has a subclass.
        return (
            f"{error}; with the service shut down, restore a backup or move the file out of the way"
        )
    # With no room for its index, SQLite says only that it cannot open the file, or "I/O error".
    with contextlib.suppress(OSError):
        room = os.statvfs(os.path.dirname(path))
        if room.f_blocks and not room.f_bavail and "full" not in str(error):
            return f"{error}; its disk is full"
    return str(error)


def _open(path: str, options: str, *, before: str = "", after: str = "") -> sqlite3.Connection:
    escaped = os.path.abspath(path).translate({ord(c): f"%{ord(c):x}" for c in "%?#"})
    with contextlib.ExitStack() as unless_ready:
        db = sqlite3.connect(
            f"file://{escaped}?{options}",
            timeout=PATIENCE_S,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        unless_ready.callback(db.close)
        db.executescript(before)
        _check_format(db, path)
        db.executescript(after)
        unless_ready.pop_all()
    return db


def _own(path: str) -> sqlite3.Connection:
    if not os.path.exists(path):
        return _empty()
    try:
        return _open(path, "mode=rw", after=_WRITING)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_IOERR_SHMSIZE:
            raise
    # The disk has no room for the log's index, which a sole user can keep in memory.
    return _open(path, "mode=rw", before="PRAGMA locking_mode = EXCLUSIVE", after=_WRITING)


def _copy(path: str) -> sqlite3.Connection:
    """With no log beside it nobody has it open, and reading leaves no file there."""
    if not os.path.isfile(path):
        raise not_found(f"--traces: {path} is not a file")
    in_use = os.path.exists(f"{os.path.realpath(path)}-wal")
    return _open(path, "mode=ro" if in_use else "immutable=1")


def _create(path: str) -> None:
    """Whole or not at all: two that switch one file to WAL at once do not wait for each other."""
    directory = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        fcntl.flock(directory, fcntl.LOCK_EX)
        if os.path.exists(path):
            return
        # The log of a file that was moved away would be replayed into the new one.
        remove(draft := f"{path}.tmp", f"{path}-wal", f"{path}-shm")
        os.close(os.open(draft, os.O_CREAT | os.O_EXCL, 0o600))
        with (
            explained(path),
            contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as db,
        ):
            db.execute("PRAGMA journal_mode = OFF")
            with transaction(db):
                _define(db)
            db.execute("PRAGMA journal_mode = WAL")
        os.rename(draft, path)
    finally:
        os.close(directory)


def _empty() -> sqlite3.Connection:
    db = sqlite3.connect(":memory:", isolation_level=None)
    _define(db)
    return db


def _define(db: sqlite3.Connection) -> None:
    for statement in _TABLES:
        db.execute(statement)
    db.execute(f"PRAGMA user_version = {FORMAT}")


def _check_format(db: sqlite3.Connection, path: str) -> None:
    (found,) = db.execute("PRAGMA user_version").fetchone()
    if found != FORMAT:
        remedy = "upgrade Atenea" if found > FORMAT else "move it out of the way"
        raise unavailable(
            f"{path} has format {found}, and this version reads format {FORMAT}; {remedy}"
        )
