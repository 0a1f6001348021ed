"""What providers and agents have cost, over time."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import itertools
import os
import time
from collections import defaultdict
from typing import Any

from atenea.dashboard.frugal import frugal
from atenea.store import commissions, spool, traces_db
from atenea.store.spool import Spool
from atenea_supervision.logs import timestamp
from atenea_wire.failure import unavailable

_HOUR_S = 3600
_HOURS = 7 * 24  # For as long as the base keeps each attempt
_DAYS = 30
_COMMISSIONS_MAX = 5000
_FIGURES = ("attempts", "failures", "ok_duration_us", "tokens")


@frugal
def attempts(base: str) -> list[dict[str, Any]]:
    """By implementation and hour: what the base holds, and what is on its way there."""
    waiting = Spool(base)
    start_s = int(time.time() // _HOUR_S - _HOURS + 1) * _HOUR_S
    totals: defaultdict[tuple[str, int], list[int]] = defaultdict(lambda: [0] * len(_FIGURES))
    with contextlib.ExitStack() as held:
        with contextlib.suppress(FileNotFoundError):
            lock = held.enter_context(open(waiting.path("lock"), "rb"))
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                raise unavailable("the measurements are being stored; ask again") from None
        stored, loaded = _stored(base, spool.identity(base), start_s)
        files = [waiting.path(name) for name in waiting.batches() if name not in loaded]
        fresh = [
            (
                r.implementation,
                int(r.happened_at // _HOUR_S),
                1,
                not r.ok,
                r.ok * r.duration_us,
                r.tokens,
            )
            for file in (*files, waiting.live)
            for r in spool.rows(spool.read_from(file))
            if r.happened_at >= start_s
        ]
    for name, hour, *figures in (*stored, *fresh):
        totals[name, hour] = [a + b for a, b in zip(totals[name, hour], figures, strict=True)]
    return [
        {"implementation": name, "at": timestamp(hour * _HOUR_S)}
        | dict(zip(_FIGURES, figures, strict=True))
        for (name, hour), figures in sorted(totals.items())
    ]


@functools.lru_cache(1)
def _stored(base: str, version: object, start_s: int) -> tuple[list[Any], set[str]]:
    """The hourly totals, and the batches that are among them."""
    if not os.path.exists(base):
        return [], set()
    import duckdb

    query = """SELECT implementation, epoch_us(happened_at) // 3600000000, count(*),
            count(*) FILTER (NOT ok), sum(if(ok, duration_us, 0)), sum(tokens)
        FROM measurement WHERE epoch_us(happened_at) >= ? GROUP BY ALL"""
    config: dict[str, Any] = {"threads": 1, "autoinstall_known_extensions": False}
    try:
        with duckdb.connect(base, read_only=True, config=config) as db:
            loaded = {name for (name,) in db.execute("SELECT name FROM batch").fetchall()}
            return db.execute(query, [start_s * 1_000_000]).fetchall(), loaded
    except duckdb.Error as error:
        raise unavailable(str(error).partition("\n")[0]) from None


@frugal
def spending(receipts: str | None) -> list[dict[str, Any]]:
    """Dollars by day in UTC, for each agent type and implementation that reported a price."""
    start_s = (time.time() // 86400 - _DAYS + 1) * 86400
    totals: defaultdict[tuple[str, str], float] = defaultdict(float)
    with traces_db.opened() as db:
        for day, agent, usd in db.execute(
            "SELECT date(started_at, 'unixepoch'), type,"
            " sum(json_extract(CAST(json AS TEXT), '$.report.spent.usd')) AS usd"
            " FROM traces WHERE started_at >= ? GROUP BY 1, 2 HAVING usd NOTNULL",
            (start_s,),
        ):
            totals[day, agent] += usd
    start = timestamp(start_s)
    newest = commissions.newest_first(receipts) if receipts else ()
    recent = itertools.takewhile(lambda receipt: receipt.started >= start, newest)
    for receipt in itertools.islice(recent, _COMMISSIONS_MAX):
        for attempt in (attempt for step in receipt.steps for attempt in step.attempts):
            if attempt.charged_usd is not None:
                totals[receipt.started[:10], attempt.implementation] += attempt.charged_usd
    return [{"day": day, "by": by, "usd": usd} for (day, by), usd in sorted(totals.items())]
