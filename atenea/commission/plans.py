"""What each kind of commission sets out to do."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any, Literal

from atenea import permissions, repositories
from atenea.catalog.fields import validate
from atenea.commission import typed
from atenea.commission.records import Outcome, Plan, Receipt, Step
from atenea.funnel.select import preferred
from atenea.settings.decode import located
from atenea.settings.load import Settings
from atenea.settings.repositories import Repository
from atenea.store.commissions import new_id
from atenea_supervision.logs import timestamp
from atenea_wire.failure import denied, invalid
from atenea_wire.version import CONTRACT

SEARCH = "code.search"
_AREAS_MAX = 100  # With hits in more directories than this, a scope would narrow nothing.


def ask(
    settings: Settings, name: str, repository: Repository, payload: dict[str, Any], prefer: str
) -> Receipt:
    """A bad question is refused here, and leaves no receipt."""
    capability = settings.catalog.capability(name)
    with located(name):
        payload = validate(capability.input, payload)
    if prefer:
        preferred(settings.catalog, name, prefer)
    step = Step(f"ask-{repository.id}", name, repository.id, payload, prefer)
    return _open(settings, "ask", Plan(f"{name} in {repository.id}", [step]), [repository])


def task(settings: Settings, text: str, covered: Sequence[Repository]) -> Receipt:
    """Only its first phase, since the second depends on what that finds."""
    if not text.strip():
        raise invalid("the task is empty; give the text to look for")
    payload: dict[str, Any] = {"query": text}
    if settings.catalog.capability(SEARCH).input_type("context_lines"):
        payload["context_lines"] = 0
    steps = [Step(f"explore-{each.id}", SEARCH, each.id, payload) for each in covered]
    return _open(settings, "task", Plan(text, steps), covered)


def work_after(settings: Settings, explore: Step, outcome: Outcome) -> Step:
    payload: dict[str, Any] = {"query": explore.payload["query"]}
    if (found := areas(outcome)) and settings.catalog.capability(SEARCH).input_type("scope"):
        payload["scope"] = found
    repository = explore.repository
    return Step(f"search-{repository}", SEARCH, repository, payload, needs=(explore.id,))


def hits(outcome: Outcome) -> list[dict[str, Any]]:
    found = (outcome.result or {}).get("matches")
    return found if isinstance(found, list) else []


def areas(outcome: Outcome) -> list[str]:
    """The top directories that hold every hit, or none if that would leave any out."""
    tops = {str(hit.get("path", "")).partition("/")[:2] for hit in hits(outcome)}
    nameable = all(slash and "\\" not in top for top, slash in tops)
    narrows = nameable and not outcome.truncated and len(tops) <= _AREAS_MAX
    return sorted(top for top, _ in tops) if narrows else []


def reopen(settings: Settings, receipt: Receipt, allow: Sequence[str]) -> None:
    """Keep the steps that passed. Refuses a plan that these settings cannot carry out."""
    if receipt.contract_version.split(".")[0] != CONTRACT.split(".")[0]:
        raise invalid(f"it was made under contract {receipt.contract_version}, not {CONTRACT}")
    ended = {step.id: step.verdict for step in receipt.steps}
    for step in receipt.plan.steps:
        typed.refuse_redacted(step, ended.get(step.id))
        repository_of(settings, receipt, step.repository)
        effects = settings.catalog.capability(step.capability).effects
        lasting = [e for e in effects if not permissions.repeatable([e]) and e not in allow]
        if lasting and ended.get(step.id, "canceled") == "canceled":
            flags = " ".join(f"--allow {effect}" for effect in lasting)
            raise denied(f"{step.id} was cut short, and may have acted; {flags} runs it again")
    # No result is kept, so work that was never planned needs its exploration again.
    unplanned = receipt.kind == "task" and all(s.phase == "explore" for s in receipt.plan.steps)
    receipt.steps = [step for step in receipt.steps if step.verdict == "ok" and not unplanned]
    receipt.closed, receipt.verdict = False, None


def repository_of(settings: Settings, receipt: Receipt, name: str) -> Repository:
    if root := receipt.roots.get(name):
        declared = (each for each in settings.repositories.values() if each.root == root)
        return next(declared, None) or repositories.undeclared(settings.repositories, root)
    return repositories.find(settings, name, "/")


def _open(
    settings: Settings, kind: Literal["ask", "task"], plan: Plan, covered: Sequence[Repository]
) -> Receipt:
    for each in covered:
        if not each.root.isascii() and each.root.encode(errors="replace").decode() != each.root:
            raise invalid(f"the repository's path, {each.root!a}, is not UTF-8; rename it")
    now = timestamp(time.time())
    return Receipt(
        id=new_id(),
        kind=kind,
        task=plan.task,
        repositories=[each.id for each in covered],
        roots={each.id: each.root for each in covered if not each.declared},
        budget_usd=settings.file.orchestrator.budget_usd,
        contract_version=CONTRACT,
        started=now,
        updated=now,
        plan=plan,
    )
