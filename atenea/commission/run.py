"""Carrying a commission out in waves, and keeping its receipt."""

from __future__ import annotations

import asyncio
import time

from atenea import permissions
from atenea.commission import plans, typed
from atenea.commission.records import (
    Discovery,
    FunnelTrace,
    Outcome,
    Permission,
    Phase,
    Receipt,
    Report,
    Step,
    StepReceipt,
    Verdict,
)
from atenea.commission.step import Dispatcher, Terms, fail
from atenea.permissions import Effect
from atenea.render.text import count
from atenea.store import commissions
from atenea_supervision.logs import timestamp
from atenea_wire.failure import Failure, Kind, unavailable

# A chat's question that changes nothing, and is answered within this, has its receipt written once.
_BRIEF_S = 1.0


class Commission:
    def __init__(self, dispatcher: Dispatcher, terms: Terms, receipt: Receipt) -> None:
        self._dispatcher = dispatcher
        self._terms = terms
        self._settings = terms.settings
        self._receipt = receipt
        receipt.session, receipt.session_client = terms.session, terms.session_client
        self._standing = set(terms.standing())
        receipt.effects = self._granted()
        self._outcomes: dict[str, Outcome] = {}
        self._waves: list[tuple[list[Step], float]] = []  # With the milliseconds that each took
        self._notices: list[str] = []
        self._began_s = time.perf_counter()
        capabilities = self._settings.catalog.capabilities
        effects = {e for step in receipt.plan.steps for e in capabilities[step.capability].effects}
        self._repeatable, self._writes = permissions.repeatable(effects), Effect.WRITE in effects

    async def run(self) -> None:
        """The receipt is closed however this ends."""
        receipt, stopped, opening = self._receipt, True, None
        if self._repeatable and receipt.session:
            opening = asyncio.get_running_loop().call_later(_BRIEF_S, self._save)
        elif self._repeatable:
            self._save()
        elif not (await asyncio.to_thread(self._save, sync=True) if self._writes else self._save()):
            raise unavailable(f"{self._notices[0]}, so nothing that has lasting effects was run")
        try:
            await self._run_waves()
            if receipt.kind == "task" and all(s.phase == "explore" for s in receipt.plan.steps):
                for step in list(receipt.plan.steps):
                    explored = self._outcomes[step.id]
                    receipt.plan.steps.append(plans.work_after(self._settings, step, explored))
                self._save()
                await self._run_waves()
            stopped = False
        finally:
            if opening:
                opening.cancel()
            failed = any(step.verdict == "failed" for step in receipt.steps)
            receipt.verdict = "failed" if failed else "canceled" if stopped else "ok"
            receipt.closed = True
            self._save()

    def report(self) -> Report:
        receipt = self._receipt
        steps = [self._outcomes[step.id] for wave, _ in self._waves for step in wave]
        charges = [step.charged_usd for step in steps if step.charged_usd is not None]
        phases = []
        for name in dict.fromkeys(step.phase for step in steps):
            own = [step.spent_ms for step in steps if step.phase == name]
            elapsed_ms = sum(ms for wave, ms in self._waves if any(s.phase == name for s in wave))
            phases.append(Phase(name, len(own), round(sum(own), 3), round(elapsed_ms, 3)))
        work = (step.matches or 0 for step in receipt.steps if step.id.startswith("search-"))
        return Report(
            run=receipt.id,
            task=receipt.task,
            verdict=receipt.verdict or "canceled",
            matches=sum(work) if receipt.kind == "task" else None,
            spent_ms=round(sum(step.spent_ms for step in steps), 3),
            elapsed_ms=_since_ms(self._began_s),
            charged_usd=sum(charges) if charges else None,
            phases=phases,
            discoveries=[found for step in steps for found in step.discoveries],
            waves=[[step.id for step in wave] for wave, _ in self._waves],
            notices=self._notices,
            steps=steps,
        )

    async def _run_waves(self) -> None:
        receipt = self._receipt
        while True:
            ended = {step.id: step.verdict for step in receipt.steps}
            waiting = (step for step in receipt.plan.steps if step.id not in ended)
            wave = [step for step in waiting if ended.keys() >= set(step.needs)]
            if not wave:
                return
            wave.sort(key=lambda step: step.id)
            await self._run_wave(wave, ended)

    async def _run_wave(self, wave: list[Step], ended: dict[str, Verdict]) -> None:
        blocked = {s.id: need for s in wave for need in s.needs if ended[need] != "ok"}
        left_usd = max(0.0, self._receipt.budget_usd - self._receipt.spent_usd)
        share_usd = left_usd / max(1, len(wave) - len(blocked))
        room = asyncio.Semaphore(self._settings.file.orchestrator.max_parallel or len(wave))
        for step in wave:
            self._outcomes[step.id] = _canceled(step, 0 if step.id in blocked else share_usd)

        async def take_turn(step: Step) -> None:
            async with room:
                await self._run_step(step, blocked.get(step.id))

        began_s = time.perf_counter()
        try:
            async with asyncio.TaskGroup() as tasks:
                for step in wave:
                    tasks.create_task(take_turn(step))
        finally:
            self._waves.append((wave, _since_ms(began_s)))

    async def _run_step(self, step: Step, blocked_by: str | None) -> None:
        receipt, outcome, began_s = self._receipt, self._outcomes[step.id], time.perf_counter()
        step.permission = Permission(receipt.task, self._granted(), outcome.share_usd)
        try:
            if blocked_by:
                fail(outcome, Failure(Kind.UNSPECIFIED, f"blocked, since {blocked_by} failed"))
            else:
                repository = plans.repository_of(self._settings, receipt, step.repository)
                await self._dispatcher.run(receipt.id, step, repository, self._terms, outcome)
        finally:
            outcome.spent_ms, outcome.closed_at = _since_ms(began_s), timestamp(time.time())
            if step.phase == "explore" and outcome.verdict == "ok":
                outcome.discoveries.append(_found(outcome))
            receipt.spent_usd += outcome.charged_usd or 0
            receipt.steps.append(_line(outcome))
        if len(receipt.steps) < len(receipt.plan.steps):
            self._save()

    def _granted(self) -> tuple[str, ...]:
        held = {Effect.READ, *self._standing.intersection(self._terms.standing())}
        return tuple(e.value for e in Effect if e in held or e in self._receipt.allowed)

    def _save(self, *, sync: bool = False) -> bool:
        """A full disk costs the receipt, and not the answer."""
        self._receipt.updated = timestamp(time.time())
        try:
            if directory := self._settings.file.orchestrator.receipts_directory:
                commissions.write(directory, typed.redacted(self._receipt), sync=sync)
        except OSError as error:
            self._notices = [f"the receipt could not be written in {directory}: {error.strerror}"]
            return False
        return True


def _since_ms(began_s: float) -> float:
    return round((time.perf_counter() - began_s) * 1000, 3)


def _canceled(step: Step, share_usd: float) -> Outcome:
    """What a step's outcome is until it has another."""
    scope = step.payload.get("scope")
    return Outcome(
        id=step.id,
        phase=step.phase,
        capability=step.capability,
        repository=step.repository,
        verdict="canceled",
        spent_ms=0,
        closed_at=timestamp(time.time()),
        share_usd=share_usd,
        scope=scope if isinstance(scope, list) else [],
    )


def _found(outcome: Outcome) -> Discovery:
    where = f", under {', '.join(areas)}" if (areas := plans.areas(outcome)) else ""
    matches = count(len(plans.hits(outcome)), "match", "matches")
    return Discovery("repository", f"{outcome.repository} has {matches}{where}")


def _line(outcome: Outcome) -> StepReceipt:
    return StepReceipt(
        id=outcome.id,
        capability=outcome.capability,
        repository=outcome.repository,
        implementation=outcome.implementation,
        verdict=outcome.verdict,
        review=outcome.review,
        failure=outcome.failure,
        failure_kind=outcome.failure_kind,
        raw=outcome.raw,
        discoveries=outcome.discoveries,
        duration_ms=outcome.spent_ms,
        tokens=sum(attempt.tokens for attempt in outcome.attempts),
        peak_rss=outcome.attempts[-1].peak_rss_bytes if outcome.attempts else None,
        tool_version=outcome.attempts[-1].tool_version if outcome.attempts else "",
        spent_usd=outcome.charged_usd,
        spent_usd_known=outcome.charged_usd is not None,
        overspend_usd=outcome.overspent_usd,
        matches=len(plans.hits(outcome)) if outcome.phase == "work" else None,
        attempts=outcome.attempts,
        funnel=FunnelTrace("kept" if outcome.funnel else "none", outcome.funnel),
        closed_at=outcome.closed_at,
    )
