"""What `status` says of the orchestrator."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from atenea.commission.memory import Memory
from atenea.funnel.standing import Knowledge
from atenea.settings import load
from atenea.settings.decode import parse_toml, read_text
from atenea.settings.load import Settings
from atenea_wire.failure import Failure
from atenea_wire.messages import Orchestration, ProviderHealth


def declared(settings: Settings) -> Orchestration:
    """For when no service runs."""
    return describe(settings, Memory())


def describe(settings: Settings, memory: Memory) -> Orchestration:
    table, catalog = settings.file.orchestrator, settings.catalog
    served = [catalog.implementations[name] for name in settings.served_by]
    unserved: dict[str, list[str]] = {}
    for each in catalog.implementations.values():
        if each.id not in settings.served_by:
            unserved.setdefault(each.provider, []).append(each.id)
    overview = Orchestration(
        runners=settings.runners,
        capabilities=len(catalog.capabilities),
        serves=sorted({each.capability for each in served}),
        no_runner=unserved,
        standing=list(dict.fromkeys(("read", *table.effects))),
        clients=sorted(table.client_grant, key=lambda effect: (effect != "read", effect)),
        clients_inherited=table.client_effects is None,
        max_parallel=table.max_parallel,
        budget_usd=table.budget_usd,
        receipts=table.receipts_directory,
        measuring=settings.file.metrics.enabled,
        missing=_missing(settings),
        look_then_act=settings.file.desktop.look_then_act,
    )
    try:
        knowledge = memory.knowledge(settings)
    except Failure as failure:
        overview.problem = failure.message
        return overview
    variants = knowledge.evidence.tallies.values()
    overview.attempts = sum(tally.attempts for each in variants for tally in each.values())
    overview.health = list(_health(knowledge))
    return overview


def _health(knowledge: Knowledge) -> Iterator[ProviderHealth]:
    """Wherever an attached implementation has been seen to work or to fail lately."""
    settings = knowledge.settings
    places = {(key[2], key[1], subject) for key, subject in knowledge.evidence.recent}
    places |= {(name, root, "") for name, roots in knowledge.marks.down.items() for root in roots}
    names = {each.root: each.id for each in settings.repositories.values()}
    for name, root, subject in sorted(places):
        if runner := settings.served_by.get(name):
            health = knowledge.health(settings.catalog.implementations[name], root, subject)
            if health.state == "alive" or health.failed_at:
                where = names.get(root, root)
                yield ProviderHealth(name, runner, where, subject, health.state, health.reason)


def _missing(settings: Settings) -> list[str]:
    """Shipped implementations of capabilities that the file keeps. Dropping one is a decision."""
    catalog = settings.catalog
    if settings.path is None or settings.file.extends or not catalog.capabilities:
        return []
    shipped = _shipped().items()
    return [
        n for n, of in shipped if of in catalog.capabilities and n not in catalog.implementations
    ]


@functools.cache
def _shipped() -> dict[str, str]:
    blocks = parse_toml(read_text(load.CATALOG_PATH))["implementation"]
    return {block["id"]: block["capability"] for block in blocks}
