"""What an owner remembers about providers from one call to the next."""

from __future__ import annotations

import time

from msgspec import structs

from atenea import repositories
from atenea.catalog.model import Capability
from atenea.funnel.evidence import Evidence, Measurement
from atenea.funnel.standing import Knowledge
from atenea.settings.load import Settings
from atenea.settings.repositories import Repository
from atenea.store.marks import MarkBook
from atenea.store.spool import Ledger
from atenea_wire.failure import Kind


class Memory:
    def __init__(self) -> None:
        self.marks = MarkBook()
        self.ledgers: dict[str, Ledger] = {}  # By base: running work keeps its settings.
        self.indexes: dict[str, dict[str, bool]] = {}  # As `detect` found, by root and provider

    def ledger(self, settings: Settings) -> Ledger:
        base = settings.file.metrics.base
        return self.ledgers.get(base) or self.ledgers.setdefault(base, Ledger(base))

    def knowledge(self, settings: Settings) -> Knowledge:
        measuring = settings.file.metrics.enabled
        evidence = self.ledger(settings).evidence() if measuring else Evidence()
        return Knowledge(settings, evidence, self.marks.read(), time.time())

    def record(self, settings: Settings, row: Measurement) -> None:
        if settings.file.metrics.enabled:
            self.ledger(settings).record(row, settings.file.metrics.buffer_limit)
        if row.subject:
            return  # One site's refusal says nothing about the next site.
        if row.ok:
            self.marks.clear(row.implementation, row.repository)
        elif row.failure_kind == Kind.UNAVAILABLE:
            stale_after_s = settings.file.selector.health_stale_after
            self.marks.mark(row.implementation, row.repository, row.failure, stale_after_s)

    def forget_marks(self, settings: Settings, capability: str, root: str, name: str) -> None:
        """Each of the three is "" for any."""
        for each in settings.catalog.implementations.values():
            if capability in ("", each.capability) and name in ("", each.id):
                for marked in [root] if root else list(self.marks.read().down.get(each.id, ())):
                    self.marks.clear(each.id, marked)

    def facts(self, settings: Settings, repository: Repository, asked: Capability) -> Repository:
        """`repository` as the funnel should see it. `settings` hold its overlay."""
        if settings.overlay:
            repository = settings.overlay.repository
        if any(each.constraints.languages for each in settings.catalog.implementing(asked.id)):
            repository = structs.replace(repository, languages=repositories.languages(repository))
        ready = dict.fromkeys(repository.indexed_by, True) | self.indexes.get(repository.root, {})
        return structs.replace(repository, indexed_by=tuple(p for p in ready if ready[p]))
