"""The four upkeep actors: what each does, and how it knows when it last did."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time

from atenea import paths
from atenea.render.text import count
from atenea.store import backups, chores, incidents
from atenea.store.spool import Ledger, Spool, identity
from atenea_actors.capabilities.runners import runners_of
from atenea_actors.context import Context
from atenea_actors.upkeep.rhythm import Upkeep
from atenea_supervision.node import Node
from atenea_wire import messages
from atenea_wire.failure import Failure

# A command without a service leaves its few measurements in the spool, where they count as well.
_WORTH_A_FLUSH_BYTES = 128 << 10
_LAST_PATIENCE_S = 1.0


def nodes(context: Context) -> list[Node]:
    flusher = Flusher("metrics-flusher", context)
    if not context.resident:
        return [flusher]
    others = Compactor("metrics-compactor", context), Backup("backup", context)
    return [flusher, *others, Retention("retention", context)]


def _has_history(context: Context) -> bool:
    file = context.settings.file
    places = (Spool(file.metrics.base).directory, file.metrics.base, _receipts_directory(context))
    return any(map(os.path.exists, (*places, paths.state("traces.db"), paths.state("receipts"))))


def _receipts_directory(context: Context) -> str:
    """Where they are, even if no more are written."""
    return context.settings.file.orchestrator.checkpoint_dir or paths.state("runs")


def _touch(path: str) -> None:
    with contextlib.suppress(OSError):  # Then it is only done again too soon.
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
        os.utime(path)


class Flusher(Upkeep):
    _drops_reported = 0

    @property
    def every_s(self) -> float | None:
        metrics = self.context.settings.file.metrics
        return metrics.flush if metrics.enabled else None

    @property
    def _ledgers(self) -> list[Ledger]:
        memory = runners_of(self.context).memory
        memory.ledger(self.context.settings)
        return list(reversed(memory.ledgers.values()))  # A base that was left delays no other.

    def chore(self) -> chores.Chore | None:
        self._write_held(last=False)
        waiting = (chores.Flush(each.spool.base) for each in self._ledgers if each.needs_flush())
        return next(waiting, None)

    def recall(self) -> float | None:
        return identity(Spool(self.context.settings.file.metrics.base).summary)[1] / 1e9 or None

    async def finish(self) -> None:
        """What cannot be stored now stays in the spool for the next owner."""
        self._write_held(last=True)
        least_bytes = 1 if self.context.resident else _WORTH_A_FLUSH_BYTES
        for ledger in self._ledgers if self.every_s else ():
            if ledger.spool.waiting_bytes() >= least_bytes:
                with contextlib.suppress(Failure, TimeoutError):
                    async with asyncio.timeout(self.context.settings.file.core.shutdown_grace):
                        await self.run(chores.Flush(ledger.spool.base, _LAST_PATIENCE_S))

    def _write_held(self, *, last: bool) -> None:
        """Drops go in the notebook when they begin, and in full once it can surely be written."""
        for ledger in (ledgers := self._ledgers):
            ledger.write_held()
        dropped = sum(each.dropped + len(each.held) * last for each in ledgers)
        is_over = last or not any(each.problem for each in ledgers)
        if dropped > self._drops_reported and (is_over or not self._drops_reported):
            self._drops_reported = dropped
            lost = count(dropped, "measurement")
            incidents.record(
                "metrics.dropped", f"{lost} in all could not be written, and were lost"
            )

    def describe(self, row: messages.Node) -> None:
        super().describe(row)
        for ledger in self._ledgers:
            if ledger.problem:
                row.well = False
                row.reason = (
                    f"{ledger.spool.directory} cannot be written: {ledger.problem}; "
                    f"{len(ledger.held):,} measurements are held in memory, "
                    f"and {ledger.dropped:,} were dropped"
                )


class Compactor(Upkeep):
    @property
    def every_s(self) -> float | None:
        metrics = self.context.settings.file.metrics
        return metrics.compact if metrics.enabled else None

    @property
    def _spool(self) -> Spool:
        return Spool(self.context.settings.file.metrics.base)

    def chore(self) -> chores.Chore | None:
        return chores.Compact(base) if os.path.exists(base := self._spool.base) else None

    def recall(self) -> float | None:
        return identity(self._spool.path("compacted"))[1] / 1e9 if self.chore() else None

    def remember(self) -> None:
        _touch(self._spool.path("compacted"))


class Retention(Upkeep):
    _MARK = "retention.mark"

    @property
    def every_s(self) -> float | None:
        retention = self.context.settings.file.retention
        return retention.every if retention.keep else None

    def chore(self) -> chores.Chore | None:
        before_s = time.time() - self.context.settings.file.retention.keep
        chore = chores.Expire(_receipts_directory(self.context), before_s)
        return chore if _has_history(self.context) else None

    def recall(self) -> float | None:
        return identity(paths.state(self._MARK))[1] / 1e9 if self.chore() else None

    def remember(self) -> None:
        _touch(paths.state(self._MARK))


class Backup(Upkeep):
    @property
    def every_s(self) -> float | None:
        backup = self.context.settings.file.backup
        return backup.every if backup.enabled else None

    def chore(self) -> chores.Copy:
        settings, table = self.context.settings, self.context.settings.file.backup
        base, receipts = settings.file.metrics.base, _receipts_directory(self.context)
        text = settings.text if settings.path else None
        return chores.Copy(table.directory, table.keep, base, receipts, text)

    def recall(self) -> float | None:
        kept = backups.names(self.context.settings.file.backup.directory)
        return backups.taken_at(kept[0]) if kept else 0 if _has_history(self.context) else None

    def describe(self, row: messages.Node) -> None:
        super().describe(row)
        table = self.context.settings.file.backup
        if table.enabled:
            kept = backups.names(table.directory)
            row.details |= {"directory": table.directory, "kept": len(kept), "keep": table.keep}
            row.note = f"{row.note}, {len(kept)} of {table.keep} kept"
            # A name counts whole seconds, and a copy takes a few.
            late_s = 2 * table.every + 10
            if row.well and self.last_at and time.time() - self.last_at > late_s:
                row.well, row.hint = False, "atenea backup now"
                row.reason = "the newest backup is more than two periods old"
            elif row.well and kept and (flaw := _flaw(f"{table.directory}/{kept[0]}")):
                row.well, row.reason, row.hint = False, f"in {kept[0]}, {flaw}", "atenea backup now"


def _flaw(backup: str) -> str | None:
    try:
        return backups.manifest(backup).flaw
    except Failure as failure:
        return failure.message
