"""One call to one provider: run it, check its charge, review its answer, and measure it."""

from __future__ import annotations

import math
import re
import time
from typing import Protocol

from msgspec import Struct

from atenea.catalog.model import Capability, Implementation
from atenea.commission import review
from atenea.commission.memory import Memory
from atenea.commission.records import Attempt
from atenea.confinement import Confinement
from atenea.funnel.evidence import Measurement
from atenea.funnel.standing import setup_of
from atenea.providers.contract import Answer, Charged, Question
from atenea.render.text import count
from atenea_wire.failure import Failure, Kind, denied

_ROUNDING_USD = 1e-9
_MESSAGE_MAX, _RAW_MAX = 500, 2000
_SECRET = re.compile(
    r"(?i)(\bbearer\s+|(?:key|token|secret|password)[\"']?\s*[=:]\s*[\"']?"
    r"|://[^\s/:@]+:(?!\d{1,5}(?![^\s/@]*@|\w)))"  # A URL's password, and not its port
    r"[^\s\"'@&]+"
)


class Withdrawn(Failure):
    """Its runner was stopped, or its index is unfit: nothing to hold against the provider."""


class Runners(Protocol):
    def unreachable(self, implementation: Implementation) -> str | None:
        """Why its runner cannot take a call now."""

    async def call(self, question: Question) -> Answer: ...

    async def state_of(self, question: Question) -> str:
        """What changes when the sources do, or when the provider is replaced."""


class Tried(Struct):
    attempt: Attempt
    answer: Answer | None = None  # Also one that failed its review
    failure: Failure | None = None
    sifted: bool = False


async def attempt(
    runners: Runners,
    memory: Memory,
    capability: Capability,
    question: Question,
    run_id: str,
    step_id: str,
) -> Tried:
    implementation, settings = question.implementation, question.settings
    tried = Tried(record := Attempt(implementation.id, 0))
    began_s, strays = time.perf_counter(), 0
    try:
        try:
            tried.answer = answer = await runners.call(question)
        finally:
            record.duration_ms = round((time.perf_counter() - began_s) * 1000, 3)
        record.tool_version, record.tokens = answer.tool_version, answer.tokens
        record.peak_rss_bytes = answer.peak_rss_bytes
        _check_charge(record, answer.charged_usd, question.share_usd)
        strays = _review(tried, capability, question)
    except Failure as failure:
        if isinstance(failure, Charged):
            record.tokens, record.charged_usd = failure.tokens, failure.charged_usd
        tried.failure = failure
        record.failure_kind, record.failure = failure.kind.value, parts(failure)[0]
        if isinstance(failure, Withdrawn):
            return tried
    key = (capability.id, question.repository.root, implementation.id)
    # A provider that fails cannot say its version, which is then taken to be unchanged.
    version = (
        record.tool_version if tried.answer else memory.knowledge(settings).evidence.version(key)
    )
    row = Measurement(
        happened_at=time.time(),
        run_id=run_id,
        step_id=step_id,
        capability=capability.id,
        implementation=implementation.id,
        provider=implementation.provider,
        repository=question.repository.root,
        subject=capability.subject(question.payload),
        tool_version=version,
        setup=setup_of(settings, implementation),
        duration_us=round(record.duration_ms * 1000),
        tokens=record.tokens,
        peak_rss_bytes=record.peak_rss_bytes,
        ok=tried.failure is None,
        complete=tried.failure is None and tried.answer is not None and not tried.answer.cut,
        failure_kind=record.failure_kind or "",
        failure=record.failure or "",
        raw=parts(tried.failure)[1] if tried.failure else "",
        out_of_scope=strays,
    )
    memory.record(settings, row)
    return tried


def parts(failure: Failure) -> tuple[str, str]:
    """Its first line, and the provider's own words that follow, both fit to be stored."""
    text = failure.message[: _MESSAGE_MAX + 2 * _RAW_MAX].encode(errors="replace").decode()
    message, _, raw = _SECRET.sub(r"\1(hidden)", text).partition("\n")
    return message[:_MESSAGE_MAX], raw[:_RAW_MAX]


def _check_charge(record: Attempt, charged: float | None, share: float) -> None:
    if charged is None:
        return
    if not math.isfinite(charged) or charged < 0:
        raise denied(f"{record.implementation} reported a charge of {charged}, which is no sum")
    record.charged_usd = charged
    if charged > share + _ROUNDING_USD:
        raise denied(f"{record.implementation} charged ${charged:.4f} of a ${share:.4f} share")


def _review(tried: Tried, capability: Capability, question: Question) -> int:
    """Returns how many rows were out of scope."""
    answer = tried.answer
    assert answer is not None
    try:
        answer.result = review.conforming(capability, answer.result)
    except Failure as failure:
        whose = f"the answer of {question.implementation.id} does not fit {capability.id}"
        raise Failure(Kind.UNSPECIFIED, f"{whose}: {failure.message}") from None
    if not answer.cut and (answer.result.get("truncated") or answer.result.get("next_cursor")):
        answer.cut = "the provider says that this is not the whole answer"
    if answer.confined:
        return 0
    bounds = Confinement(question.repository.root, question.settings.sensitive)
    sieve = review.Sieve(capability, question.payload, bounds)
    answer.result = sieve.sift(answer.result)
    tried.sifted = bool(sieve.strays or sieve.withheld)
    if sieve.strays:
        answer.notices.append(f"left out {count(sieve.strays, 'row')} from outside the scope")
    return sieve.strays
