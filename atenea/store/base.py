"""The measurement base in DuckDB. Only a chore's child imports this.

Each step is either one transaction or one rename, and a batch's name is committed with its
rows, so a kill at any point loses and doubles nothing.
"""

from __future__ import annotations

import fcntl
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import msgspec
import tenacity

from atenea.funnel.evidence import BLAMELESS, STREAK, Measurement, Outcome, Tally
from atenea.store import incidents, spool
from atenea.store.chores import LOCK_PATIENCE_S, Clear
from atenea.store.files import remove
from atenea.store.formats import check_format
from atenea.store.spool import Spool, Summary
from atenea_wire.failure import unavailable

T = TypeVar("T")
FORMAT = 1

# Builds keep the machine, and no query may fetch an extension.
_LIMITS = {"threads": 1, "memory_limit": "256MB", "autoinstall_known_extensions": False}
_SQL_TYPES = {str: "VARCHAR", int: "BIGINT", int | None: "BIGINT", float: "DOUBLE", bool: "BOOLEAN"}
_COLUMNS = {field.name: _SQL_TYPES[field.type] for field in msgspec.structs.fields(Measurement)}
_DAMAGED = re.compile(
    r"not a valid DuckDB|corrupt|checksum|could not read (all|enough) bytes|failed to deserialize",
    re.IGNORECASE,
)

KEY = "capability, implementation, repository, tool_version, setup"
# Each figure of a rollup: how it comes from measurements, and how it comes from finer rollups.
FIGURES = {
    "provider": ("max(provider)", "max"),
    "attempts": ("count(*)", "sum"),
    "failures": ("count(*) FILTER (NOT ok)", "sum"),
    "duration_us_sum": ("sum(duration_us)", "sum"),
    "duration_us_max": ("max(duration_us)", "max"),
    "tokens_sum": ("sum(tokens)", "sum"),
    "peak_rss_max": ("max(peak_rss_bytes)", "max"),
    "rss_samples": ("count(peak_rss_bytes)", "sum"),
    "ok_attempts": ("count(*) FILTER (ok)", "sum"),
    "ok_duration_us_sum": ("sum(if(ok, duration_us, 0))", "sum"),
    "ok_tokens_sum": ("sum(if(ok, tokens, 0))", "sum"),
    "out_of_scope": ("sum(out_of_scope)", "sum"),
    "complete": ("count(*) FILTER (complete)", "sum"),
    "accepted": ("count(*) FILTER (complete AND out_of_scope = 0)", "sum"),
    "last_seen": ("max(happened_at)", "max"),
}
FROM_MEASUREMENTS = ", ".join(f"{how} AS {name}" for name, (how, _) in FIGURES.items())
FROM_ROLLUPS = ", ".join(f"{how}({name}) AS {name}" for name, (_, how) in FIGURES.items())


class _Foreign(Exception):
    """A sound database that some other program made."""


class Base:
    def __init__(self, path: str, connection: duckdb.DuckDBPyConnection) -> None:
        self.path = path
        self.loaded = 0  # Rows that came from the spool when it was opened
        self._db = connection
        self._spool = Spool(path)

    def run(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        return self._db.execute(sql, parameters).fetchall()

    def change(self, sql: str, *parameters: object) -> int:
        """How many rows the statement changed."""
        return int(self.run(sql, *parameters)[0][0])

    def load_spool(self) -> None:
        batches = self._spool.seal()
        if batches:
            known = {name for (name,) in self.run("SELECT name FROM batch")}
            self.run("BEGIN")
            self.loaded = sum(self._load(name) for name in batches if name not in known)
            self.run("DELETE FROM batch")
            self.run(f"INSERT INTO batch SELECT unnest({_literal(batches)})")
            self.run("COMMIT; CHECKPOINT")
        if batches or self._spool.read_summary() is None:
            self.summarize(batches)
        for name in batches:
            os.unlink(self._spool.path(name))

    def _load(self, name: str) -> int:
        whole = list(spool.rows(Path(self._spool.path(name)).read_bytes()))
        with open(os.memfd_create("batch"), "wb") as file:
            file.write(msgspec.json.Encoder().encode_lines(whole))
            file.flush()
            return self.change(
                f"""INSERT INTO measurement BY NAME
                SELECT * REPLACE (make_timestamp((happened_at * 1e6)::BIGINT) AS happened_at)
                FROM read_ndjson('/proc/self/fd/{file.fileno()}', columns = {_COLUMNS})"""
            )

    def summarize(self, batches: list[str]) -> None:
        """Write what the funnel ranks from."""
        tallies = self.run(
            f"""SELECT {", ".join(Tally.__struct_fields__[:-1])}, epoch_us(last_seen) / 1e6 FROM (
                SELECT {KEY}, {FROM_ROLLUPS} FROM (
                    SELECT * FROM rollup UNION ALL BY NAME
                    SELECT {KEY}, {FROM_MEASUREMENTS} FROM measurement WHERE NOT folded
                    GROUP BY ALL
                ) GROUP BY ALL)"""
        )
        outcomes = self.run(
            f"""SELECT {", ".join(Outcome.__struct_fields__)} FROM (
                SELECT * REPLACE (epoch_us(happened_at) / 1e6 AS happened_at) FROM measurement
                WHERE rowid IN (
                    SELECT unnest(arg_max(rowid, happened_at, {STREAK})) FROM measurement
                    WHERE failure_kind NOT IN {BLAMELESS}
                        AND happened_at > make_timestamp({time.time_ns() // 1000}) - INTERVAL 1 DAY
                    GROUP BY capability, repository, implementation, subject)
            ) ORDER BY happened_at"""
        )
        found = [Tally(*row) for row in tallies], [Outcome(*row) for row in outcomes]
        self._spool.write_summary(Summary(spool.FORMAT, batches, *found))

    def clear(self, chore: Clear) -> int:
        """Returns how many attempts were forgotten."""
        wanted = (chore.capability, chore.repository, chore.implementation)
        where = "$1 IN ('', capability) AND $2 IN ('', repository) AND $3 IN ('', implementation)"
        self.run("BEGIN")
        rolled = self.run(f"DELETE FROM rollup WHERE {where} RETURNING attempts", *wanted)
        recent = self.change(f"DELETE FROM measurement WHERE NOT folded AND {where}", *wanted)
        self.run(f"DELETE FROM measurement WHERE {where}", *wanted)
        self.run("COMMIT; CHECKPOINT")
        self.summarize([])
        return recent + sum(int(attempts) for (attempts,) in rolled)

    def copy_to(self, path: str) -> None:
        """Through the engine: the live file is never read, and the copy has no dead space."""
        _remove(path)
        try:
            self.run(f"ATTACH {_literal(path)} AS copy (TYPE duckdb)")
            self.run("COPY FROM DATABASE base TO copy; CHECKPOINT copy; DETACH copy")
        except duckdb.Error:
            _remove(path)
            raise


def hold(path: str, work: Callable[[Base], T], patience_s: float = LOCK_PATIENCE_S) -> T:
    """Become the base's one owner, load the spool into it, and do `work`."""
    waiting = Spool(path)
    waiting.create()
    waiting.read_summary()  # Refuses one of a newer format.
    with open(waiting.path("lock"), "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            try:
                return _use(path, work, patience_s)
            except (duckdb.Error, _Foreign) as error:
                _set_aside(path, error)
            return _use(path, work, patience_s)
        except duckdb.Error as error:
            raise unavailable(f"{path}: {_explain(error)}") from None


def _use(path: str, work: Callable[[Base], T], patience_s: float) -> T:
    config: dict[str, Any] = _LIMITS | {"temp_directory": f"{path}.spool/spill"}
    with duckdb.connect(config=config) as connection:
        base = Base(path, connection)
        if not os.path.exists(path):
            _create(base)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_locked),
            stop=tenacity.stop_after_delay(patience_s),
            wait=tenacity.wait_fixed(0.1),
            reraise=True,
        )
        retrying(base.run, f"ATTACH {_literal(path)} AS base (TYPE duckdb); USE base")
        try:
            check_format(path, base.run("SELECT max(format) FROM meta")[0][0], FORMAT)
        except duckdb.CatalogException:
            raise _Foreign("it was not made by this program") from None
        base.load_spool()
        return work(base)


def _create(base: Base) -> None:
    """Whole or not at all."""
    _remove(draft := f"{base.path}.new")
    columns = _COLUMNS | {"happened_at": "TIMESTAMP", "folded": "BOOLEAN DEFAULT false"}
    figures = dict.fromkeys(FIGURES, "BIGINT") | {"provider": "VARCHAR", "last_seen": "TIMESTAMP"}
    rollup = {"grain": "VARCHAR", "bucket": "TIMESTAMP"} | dict.fromkeys(KEY.split(", "), "VARCHAR")
    tables = {"measurement": columns, "rollup": rollup | figures, "batch": {"name": "VARCHAR"}}
    base.run(f"ATTACH {_literal(draft)} AS draft (TYPE duckdb); BEGIN")
    for table, types in tables.items():
        base.run(f"CREATE TABLE draft.{table} ({', '.join(map(' '.join, types.items()))})")
    base.run(f"CREATE TABLE draft.meta AS SELECT {FORMAT} AS format")
    base.run("COMMIT; CHECKPOINT draft; DETACH draft")
    _remove(base.path)  # A log without its base would be replayed into the new one.
    remove(Spool(base.path).summary)
    os.rename(draft, base.path)


def _is_locked(error: BaseException) -> bool:
    return isinstance(error, duckdb.IOException) and "Could not set lock" in str(error)


def _explain(error: BaseException) -> str:
    if _is_locked(error):
        holder = re.search(r"\(PID \d+\)", str(error))
        return f"another program{f' {holder[0]}' if holder else ''} has it open; nothing is lost"
    return str(error).partition("\n")[0]


def _set_aside(path: str, error: Exception) -> None:
    """Raises `error` again unless it says that the file itself is bad."""
    if "replaying WAL" in str(error):
        bad = [f"{path}.wal"]  # No batch is deleted before a checkpoint, so it held nothing else.
    elif isinstance(error, _Foreign) or _DAMAGED.search(str(error).replace(path, "")):
        bad = [path, f"{path}.wal"]
    else:
        raise error
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    for name in filter(os.path.exists, bad):
        os.rename(name, f"{name}.corrupt-{stamp}")
    incidents.record(
        "metrics.corrupt", f"{bad[0]}.corrupt-{stamp} was set aside: {_explain(error)}"
    )


def _remove(path: str) -> None:
    remove(path, f"{path}.wal")


def _literal(value: str | list[str]) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return "'" + value.replace("'", "''") + "'"
