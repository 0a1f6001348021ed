"""The retention ladder: older measurements are kept at an ever coarser grain."""

from __future__ import annotations

import os

from atenea.store.base import FROM_MEASUREMENTS, FROM_ROLLUPS, KEY, Base

_ATTEMPTS_KEPT_DAYS = 7
_RUNGS = (("hour", "day", 7), ("day", "week", 30), ("week", "month", 180))  # After so many days


def compact(base: Base, now_s: float) -> int:
    """Returns how many attempts were folded. No total changes."""
    now = f"make_timestamp({int(now_s * 1e6)})"
    closed = f"NOT folded AND happened_at < date_trunc('hour', {now})"
    moves = " ".join(
        f"WHEN grain = '{fine}' AND bucket < {now} - INTERVAL {days} DAY THEN '{coarse}'"
        for fine, coarse, days in _RUNGS
    )
    base.run("BEGIN")
    base.run(
        f"""INSERT INTO rollup BY NAME
        SELECT 'hour' AS grain, date_trunc('hour', happened_at) AS bucket, {KEY},
            {FROM_MEASUREMENTS}
        FROM measurement WHERE {closed} GROUP BY ALL"""
    )
    folded = base.change(f"UPDATE measurement SET folded = true WHERE {closed}")
    changed = folded + base.change(
        f"""DELETE FROM measurement
        WHERE folded AND happened_at < {now} - INTERVAL {_ATTEMPTS_KEPT_DAYS} DAY"""
    )
    for _ in _RUNGS:
        changed += base.change(
            f"""UPDATE rollup SET grain = CASE {moves} END,
                bucket = date_trunc(CASE {moves} END, bucket)
            WHERE CASE {moves} END IS NOT NULL"""
        )
    if not changed:
        base.run("ROLLBACK")
    else:
        base.run(
            f"""CREATE TEMP TABLE merged AS
                SELECT grain, bucket, {KEY}, {FROM_ROLLUPS} FROM rollup GROUP BY ALL;
            DELETE FROM rollup"""
        )
        base.run("INSERT INTO rollup BY NAME FROM merged ORDER BY bucket; COMMIT; CHECKPOINT")
    base.summarize([])
    sizes = "SELECT free_blocks, total_blocks FROM pragma_database_size() WHERE database_name = ?"
    ((free, total),) = base.run(sizes, "base")
    if changed or free * 2 > total:
        # DuckDB reuses free blocks, and gives none back.
        base.copy_to(draft := f"{base.path}.new")
        os.replace(draft, base.path)
    return folded
