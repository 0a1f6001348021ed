"""Building what an agent is handed. Pure: whoever calls reads the stores."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct, structs

from atenea.catalog.fields import json_schema
from atenea.settings.agents import AgentType
from atenea.settings.repositories import Repository
from atenea_wire.agent import (
    DEPTH_MAX,
    Assignment,
    Context,
    Costs,
    GlobalContext,
    HistoryContext,
    Level,
    Limits,
    PastRun,
    Reason,
    Rejected,
    Report,
    RepositoryContext,
    Subject,
    Task,
    TypeCost,
    Verdict,
    WorkspaceContext,
)
from atenea_wire.failure import denied, invalid
from atenea_wire.version import CONTRACT, VERSION

HISTORY_RUNS = 5
AT_CEILING = 0.98  # A run that spent this much of its share was probably stopped by it.


class CostRow(Struct, frozen=True):
    """One ended attempt of a workflow step."""

    agent: str
    share_usd: float
    spent_usd: float | None  # None when nobody priced it.


def assignment(
    run_id: str,
    agent: AgentType,
    task: Task,
    context: Context,
    *,
    effects: Sequence[str] | None = None,
    limits: Limits | None = None,
    depth: int = 1,
    parent_id: str | None = None,
    budget_usd: float | None = None,
    commission_usd: float | None = None,
    subject: Subject | None = None,
    rejected: Rejected | None = None,
) -> Assignment:
    """`effects` and `limits` are the step's in a workflow, and otherwise the type's."""
    if depth > DEPTH_MAX:
        raise denied(f"{agent.name} would run at depth {depth}; agents nest {DEPTH_MAX} deep")
    return Assignment(
        contract=CONTRACT,
        id=run_id,
        kind=agent.kind,
        type=agent.name,
        depth=depth,
        task=task,
        limits=limits or agent.limits,
        effects=tuple(agent.effects if effects is None else effects),
        context=context,
        result_schema=json_schema(agent.result),
        parent_id=parent_id if depth > 1 else None,
        budget_usd=budget_usd,
        commission_usd=commission_usd,
        subject=subject,
        rejected=rejected,
    )


def encode(work: Assignment) -> bytes:
    """The one line for the agent's stdin."""
    try:
        return msgspec.json.encode(work) + b"\n"
    except UnicodeEncodeError as error:
        raise invalid(f"{error.object[:200]!a} is not UTF-8, so no agent can be given it") from None


def context_for(
    agent: AgentType,
    repository: Repository,
    *,
    repositories: Iterable[str] = (),
    costs: Costs | None = None,
    history: Iterable[PastRun] = (),
) -> Context:
    """Only the levels that the type declares.

    `repositories` are the declared ids. `history` holds this type's ended runs, newest first;
    it is not iterated for a type without that level.
    """
    declared = agent.context
    here = RepositoryContext(repository.id, repository.root)
    return Context(
        repository=here if Level.REPOSITORY in declared else None,
        workspace=(
            WorkspaceContext(tuple(sorted(repositories)), costs)
            if Level.WORKSPACE in declared
            else None
        ),
        global_=GlobalContext(VERSION, CONTRACT) if Level.GLOBAL in declared else None,
        history=_history(history) if Level.HISTORY in declared else None,
    )


def past_run(run_id: str, objective: str, report: Report, ended_at: str | None) -> PastRun:
    """A row for `context_for`. `ended_at` is in RFC 3339."""
    notes = tuple(f"{found.level}: {found.note}" for found in report.discovered)
    kind = report.reason.kind if report.reason else None
    return PastRun(run_id, objective, report.verdict, ended_at, kind, notes)


def _history(runs: Iterable[PastRun]) -> HistoryContext:
    served: set[str] = set()
    rows = []
    for _, run in zip(range(HISTORY_RUNS), runs, strict=False):
        # What a run found before falling short was never checked.
        notes = dict.fromkeys(run.discovered if run.verdict == Verdict.OK else ())
        rows.append(structs.replace(run, discovered=tuple(n for n in notes if n not in served)))
        served.update(notes)
    return HistoryContext(tuple(rows))


def cost_table(
    rows: Iterable[CostRow], agents: Iterable[str], repository_id: str | None
) -> Costs | None:
    """What each of `agents` has cost, or None without rows.

    Pass one repository's rows with its id, or, when it has none, the machine's with None.
    """
    by_agent = defaultdict(list)
    for row in rows:
        by_agent[row.agent].append(row)
    if not by_agent:
        return None
    types = {name: _cost(by_agent[name]) for name in sorted(agents)}
    scope = "" if repository_id else ", machine-wide, since this repository has none yet"
    return Costs(f"workflow steps only{scope}", types, repository_id)


def _cost(rows: Sequence[CostRow]) -> TypeCost:
    import statistics

    priced = [(row.spent_usd, row.share_usd) for row in rows if row.spent_usd is not None]
    clean = [spent for spent, share in priced if not (share and spent >= share * AT_CEILING)]
    counts = len(clean), len(priced) - len(clean), len(rows) - len(priced)
    if not clean:
        return TypeCost(*counts, note="never measured")
    return TypeCost(*counts, statistics.median(clean), min(clean), max(clean))


def subject_card(run_id: str, agent: str, attempt: int, task: Task, report: Report) -> Subject:
    """One run's answer as another agent is handed it, in a workflow or under `--review`."""
    return Subject(run_id, agent, attempt, task, report.verdict, report.result, report.reason)


def rejected_card(answer: Subject, review_id: str, rejection: Reason) -> Rejected:
    """The card that the review was handed, going back to its author with the review's reason."""
    return Rejected(**structs.asdict(answer), review_id=review_id, rejection=rejection)
