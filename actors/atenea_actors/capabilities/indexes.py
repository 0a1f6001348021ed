"""`detect`: which providers hold an index of which repository."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence

from atenea import repositories
from atenea.commission.attempt import parts
from atenea.commission.review import conforming
from atenea.providers.contract import Question
from atenea.settings import overlay
from atenea.settings.repositories import Repository
from atenea_actors.capabilities.calls import Calls
from atenea_actors.capabilities.runners import runners_of
from atenea_actors.context import Context
from atenea_wire.failure import Failure
from atenea_wire.mcp.messages import Index
from atenea_wire.work import Caller

_STATUS = "graph.status"  # A provider that implements it can be asked.


async def indexes(context: Context, caller: Caller, repo_id: str | None) -> list[Index]:
    covered = list(context.settings.repositories.values())
    if repo_id or not covered:
        covered = [repositories.choose(context.settings, repo_id, caller.cwd)]
    return await look(context, covered, caller.environment())


async def look(
    context: Context, covered: Sequence[Repository], environment: Mapping[str, str]
) -> list[Index]:
    """What a provider says replaces `indexed_by` for as long as this tree runs."""
    settings = context.settings
    attached = (settings.catalog.implementations[name] for name in settings.served_by)
    providers = sorted({each.provider for each in attached if each.constraints.requires_index})
    found = []
    for repository in covered:
        found += await asyncio.gather(
            *(_ask(context, p, repository, environment) for p in providers)
        )
    return found


async def _ask(
    context: Context, provider: str, repository: Repository, environment: Mapping[str, str]
) -> Index:
    group = runners_of(context)
    try:
        settings = overlay.applied(context.settings, repository, environment)
        able = (
            each for each in settings.catalog.implementing(_STATUS) if each.provider == provider
        )
        if not (asked := next((each for each in able if each.id in settings.served_by), None)):
            facts = settings.overlay.repository if settings.overlay else repository
            hint = f"as indexed_by has it; {provider} has no {_STATUS} to ask"
            return Index(repository.id, provider, provider in facts.indexed_by, hint)
        answer = await Calls(group).call(Question(asked, {}, repository, settings, environment, 0))
        result = conforming(settings.catalog.capability(_STATUS), answer.result)
    except Failure as failure:
        return Index(repository.id, provider, False, error=parts(failure)[0])
    rows = result.get("snapshot")
    ready = isinstance(rows, list) and any(isinstance(r, dict) and r.get("symbols") for r in rows)
    ready = ready and answer.indexed is not False
    group.memory.indexes.setdefault(repository.root, {})[provider] = ready
    hint = f"its index is empty, or lacks this repository; build it with {provider}'s own tool"
    return Index(repository.id, provider, ready, None if ready else hint)
