"""One step: the funnel, the checks, and the chosen provider or the next in line."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Collection, Mapping
from functools import partial

import msgspec
from msgspec import Struct

from atenea import permissions
from atenea.catalog.fields import validate
from atenea.catalog.model import Capability
from atenea.commission import review
from atenea.commission.attempt import Runners, Tried, attempt, parts
from atenea.commission.cache import CACHED, ResultCache
from atenea.commission.memory import Memory
from atenea.commission.records import Discovery, Outcome, Review, Step
from atenea.confinement import Confinement
from atenea.funnel.evidence import BLAMELESS
from atenea.funnel.select import Selection, select
from atenea.funnel.standing import setup_of
from atenea.permissions import Effect
from atenea.providers.contract import Question
from atenea.providers.registry import built
from atenea.settings import overlay
from atenea.settings.load import Settings
from atenea.settings.repositories import Repository
from atenea_wire.failure import Failure, denied, invalid


class Terms(Struct, frozen=True):
    """On whose behalf a commission runs."""

    settings: Settings
    environment: Mapping[str, str]
    standing: Callable[[], Collection[str]]  # Read at each dispatch, so that a revocation applies
    session: str | None = None
    session_client: str | None = None


class Dispatcher:
    def __init__(self, runners: Runners, memory: Memory) -> None:
        self._runners = runners
        self._memory = memory
        self._cache = ResultCache(_cached_size)

    def choose(self, step: Step, repository: Repository, settings: Settings) -> Selection:
        """`settings` hold the repository's overlay."""
        capability = settings.catalog.capability(step.capability)
        facts = self._memory.facts(settings, repository, capability)
        knowledge = self._memory.knowledge(settings)
        return select(
            capability, facts, step.payload, step.prefer, knowledge, self._runners.unreachable
        )

    async def run(
        self, run_id: str, step: Step, repository: Repository, terms: Terms, outcome: Outcome
    ) -> None:
        """Fills `outcome` in as it goes, so that a cancelled step still shows what it did."""
        try:
            await self._run(run_id, step, repository, terms, outcome)
        except Failure as failure:
            fail(outcome, failure)
        else:
            outcome.verdict, outcome.review = "ok", Review("ok", "ok")

    async def _run(
        self, run_id: str, step: Step, repository: Repository, terms: Terms, outcome: Outcome
    ) -> None:
        settings = overlay.applied(terms.settings, repository, terms.environment)
        capability = settings.catalog.capability(step.capability)
        selection = self.choose(step, repository, settings)
        outcome.funnel, outcome.dropped = selection.stages, selection.dropped
        outcome.notices += selection.notices
        if selection.failure:
            raise selection.failure
        payload = validate(capability.input, step.payload)
        granted, share = step.permission.effects, step.permission.budget_usd
        permissions.require(capability.id, capability.effects, granted)
        if not os.path.isdir(repository.root):
            raise invalid(f'repository "{repository.id}": {repository.root} is not a directory')
        review.check_paths(capability, payload, Confinement(repository.root, settings.sensitive))
        tried = None
        ranking = list(selection.ranking)
        if share <= 0 and not step.prefer:  # With no money, a free provider still answers.
            ranking.sort(key=lambda ranked: built(settings.served_by[ranked.implementation]).paid)
        for candidate in ranking:
            implementation = settings.catalog.implementations[candidate.implementation]
            question = Question(
                implementation,
                payload,
                repository,
                settings,
                terms.environment,
                share,
                terms.session,
                partial(_charge, outcome),
            )
            effects = {*capability.effects, *_tool_effects(question)}
            paid = built(settings.served_by[implementation.id]).paid
            if tried is None:
                permissions.require(implementation.id, sorted(effects), granted)
                if paid and share <= 0:
                    raise denied(f"{implementation.id} costs money, and the budget is spent")
            elif paid or not effects <= {Effect.READ, *granted}:
                continue
            else:
                outcome.notices.append(
                    f"{outcome.implementation} failed ({tried.attempt.failure}), "
                    f"so {implementation.id} was asked"
                )
            outcome.implementation = implementation.id
            tried = await self._try(run_id, step, capability, question, outcome)
            acted = not effects.isdisjoint((Effect.WRITE, Effect.DEVICE))
            if not tried.failure or tried.failure.kind in BLAMELESS or acted:
                break
        assert tried is not None
        _conclude(outcome, tried)

    async def _try(
        self, run_id: str, step: Step, capability: Capability, question: Question, outcome: Outcome
    ) -> Tried:
        call = partial(attempt, self._runners, self._memory, capability, question, run_id, step.id)
        if capability.id in CACHED and permissions.repeatable(capability.effects):
            settings, implementation = question.settings, question.implementation
            key = (
                (step.permission.effects, settings.sensitive, question.repository.root),
                (capability, question.payload, implementation, setup_of(settings, implementation)),
                await self._runners.state_of(question),
            )
            text = msgspec.json.encode(key, order="sorted", enc_hook=str)
            digest = hashlib.blake2b(text).digest()
            tried, shared = await self._cache.get(digest, call, settings.file.result_cache)
            if shared:
                outcome.cached = not tried.failure
                return tried
        else:
            tried = await call()
        outcome.attempts.append(tried.attempt)
        if (charged := tried.attempt.charged_usd) is not None:
            _charge(outcome, charged)
        return tried


def _charge(outcome: Outcome, usd: float) -> None:
    outcome.charged_usd = (outcome.charged_usd or 0) + usd
    if (over_usd := round(outcome.charged_usd - outcome.share_usd, 9)) > 0:
        outcome.overspent_usd = over_usd


def fail(outcome: Outcome, failure: Failure) -> None:
    message, raw = parts(failure)
    outcome.verdict, outcome.failure_kind = "failed", failure.kind.value
    outcome.failure, outcome.raw = f"{failure.kind}: {message}", raw or None
    outcome.review = outcome.review or Review("failed", "failed", message)


def _conclude(outcome: Outcome, tried: Tried) -> None:
    if tried.failure:
        if tried.answer:
            outcome.review = Review("ok", "failed", tried.attempt.failure, disagreed=True)
        raise tried.failure
    assert tried.answer is not None
    outcome.result = tried.answer.result
    outcome.notices += tried.answer.notices
    outcome.discoveries += (Discovery("repository", note) for note in tried.answer.discoveries)
    if tried.answer.cut:
        outcome.truncated = True
        outcome.discoveries.append(Discovery("repository", tried.answer.cut))


def _tool_effects(question: Question) -> tuple[str, ...]:
    """A tool's own effects count too, whatever the capability declares."""
    if not question.implementation.tool:
        return ()
    from atenea.gateway.terms import block_of, ruled

    name, tool = question.implementation.server_and_tool
    server = question.settings.servers[name]
    if block := block_of(server, tool):
        return ruled(block, msgspec.Raw(msgspec.json.encode(question.payload)))[0]
    return server.effects or ()


def _cached_size(tried: Tried) -> int | None:
    if tried.failure or tried.sifted or tried.answer is None or tried.answer.cut:
        return None
    return len(msgspec.json.encode(tried.answer.result))
