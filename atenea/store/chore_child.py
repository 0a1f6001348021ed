"""Reads a `Chore` on stdin, does it, and prints `Done`. It may be killed at any point."""

from __future__ import annotations

import os
import sqlite3
import sys
import time

import msgspec

from atenea.render.text import count
from atenea.store import chores
from atenea.store.chores import Done
from atenea_supervision import backfill
from atenea_wire.failure import Failure, Kind

_NICENESS = 10


def perform(chore: chores.Chore) -> Done:
    match chore:
        case chores.Expire():
            from atenea.store import commissions, receipts, runs

            removed = commissions.expire(chore.receipts, chore.before_s)
            receipts.expire(chore.before_s)
            removed += runs.prune(chore.before_s)
            return Done(f"removed {count(removed, 'record')}", count=removed)
        case chores.Copy():
            from atenea.store import backing_up

            path = backing_up.take(chore)
            return Done(f"took {os.path.basename(path)}", path=path)
    from atenea.store import base, ladder

    match chore:
        case chores.Flush():
            verb, rows = "stored", base.hold(chore.base, lambda it: it.loaded, chore.patience_s)
        case chores.Compact():
            verb, rows = "folded", base.hold(chore.base, lambda it: ladder.compact(it, time.time()))
        case chores.Clear():
            verb, rows = "cleared", base.hold(chore.base, lambda it: it.clear(chore))
    return Done(f"{verb} {count(rows, 'measurement')}", count=rows)


def main() -> None:
    backfill.supply()
    os.umask(0o077)
    os.nice(_NICENESS)
    try:
        done = perform(msgspec.json.decode(sys.stdin.buffer.read(), type=chores.Chore))
    except Failure as failure:
        done = Done(failure.message, failure.kind)
    except (OSError, sqlite3.DatabaseError) as error:
        done = Done(str(error), Kind.UNAVAILABLE)
    sys.stdout.buffer.write(msgspec.json.encode(done))


if __name__ == "__main__":
    main()
