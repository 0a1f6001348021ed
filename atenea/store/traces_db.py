"""Opening `traces.db`, which holds agents' traces and workflow runs."""

from __future__ import annotations

import contextlib
import os
import sqlite3
from collections.abc import Iterator

from atenea import paths
from atenea_wire.failure import unavailable

FORMAT = 1
NAME = "traces.db"
PATIENCE_S = 30.0  # For another process's write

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
        db = sqlite3.connect(path, PATIENCE_S, isolation_level=None, check_same_thread=False)
        try:
            _prepare(db, path)
        except BaseException:
            db.close()
            raise
    return db


@contextlib.contextmanager
def opened(path: str | None = None) -> Iterator[sqlite3.Connection]:
    """For a command. Reading where nothing was ever recorded creates nothing."""
    named, path = path, path or paths.state(NAME)
    if named and not os.path.isfile(named):
        raise unavailable(f"{named} is not a file")
    with (
        explained(path),
        contextlib.closing(connect(path) if os.path.exists(path) else _empty()) as db,
    ):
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
        raise unavailable(f"{path}: {error}") from None


def _create(path: str) -> None:
    """Whole or not at all: two that switch one file to WAL at once do not wait for each other."""
    draft = f"{path}.{os.urandom(4).hex()}.tmp"
    os.close(os.open(draft, os.O_CREAT | os.O_EXCL, 0o600))
    try:
        with (
            explained(path),
            contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as db,
        ):
            db.execute("PRAGMA journal_mode = OFF")
            with transaction(db):
                _define(db)
            db.execute("PRAGMA journal_mode = WAL")
        with contextlib.suppress(FileExistsError):
            os.link(draft, path)
    finally:
        os.unlink(draft)


def _empty() -> sqlite3.Connection:
    db = sqlite3.connect(":memory:", isolation_level=None)
    _define(db)
    return db


def _define(db: sqlite3.Connection) -> None:
    for statement in _TABLES:
        db.execute(statement)
    db.execute(f"PRAGMA user_version = {FORMAT}")


def _prepare(db: sqlite3.Connection, path: str) -> None:
    (found,) = db.execute("PRAGMA user_version").fetchone()
    if found != FORMAT:
        remedy = "upgrade Atenea" if found > FORMAT else "move it out of the way"
        raise unavailable(
            f"{path} has format {found}, and this version reads format {FORMAT}; {remedy}"
        )
    db.execute("PRAGMA journal_mode = WAL")  # A copy from a backup may have lost it.
    db.execute("PRAGMA synchronous = NORMAL")
