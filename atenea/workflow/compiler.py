"""From a plan to a graph, or to the refusal that names the step at fault.

Nothing here starts a process or writes. It reads the disk only to see which paths are one file.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec import structs

from atenea.permissions import Effect
from atenea.settings import agents as agent_settings
from atenea.settings.agents import AgentType
from atenea.settings.copies import in_order, members
from atenea.settings.decode import located, refuse_repeats, suggestion
from atenea.workflow.conflicts import refuse_conflicts
from atenea.workflow.graph import Graph, Step
from atenea.workflow.plan import STEPS_MAX, PlanFile
from atenea.workflow.steps import Resolver
from atenea_wire.agent import Limits
from atenea_wire.failure import invalid, not_found

TOLERANCE_USD = 1e-9


def compile_plan(
    plan: PlanFile,
    *,
    agents: Mapping[str, AgentType],
    lanes: Collection[str],
    processes: Collection[str],
    process_families: Mapping[str, tuple[str, ...]],
    root: str,
    trusted: bool,
    workdir: str | None = None,
) -> Graph:
    """`workdir` is where `run` steps start (`repositories.run_directory`), by default `root`.

    A plan that is not `trusted` cannot hold `run` or `uses`.
    """
    with located(f"plan {plan.name}"):
        if not plan.task.strip():
            raise invalid("task is blank")
        graph = Graph(
            task=plan.task,
            criterion=plan.criterion,
            budget_usd=_grant(plan),
            limits=_limits(plan),
            root=root,
            workdir=workdir or root,
            steps=(),
            families=plan.families,
        )
        graph = _grow(graph, plan, agents, lanes, processes, process_families, trusted)
        allocated = 0.0
        for step in graph.steps:
            allocated += step.share_usd
            if allocated > graph.budget_usd + TOLERANCE_USD:
                raise invalid(
                    f'step "{step.id}": the shares add up to {usd(graph.allocated_usd)}, and the '
                    f"grant (the plan's budget_usd) is {usd(graph.budget_usd)}"
                )
        return graph


def expand(
    graph: Graph,
    proposal: PlanFile,
    replaces: Iterable[str],
    *,
    agents: Mapping[str, AgentType],
    lanes: Collection[str],
    processes: Collection[str],
    process_families: Mapping[str, tuple[str, ...]],
    trusted: bool,
) -> Graph:
    """`graph` without the replaced steps, and with the proposal's at its end.

    A new step may take a replaced id, and with it the edges that lead there. The run keeps its
    task, its grant, its limits and the agent types that it began with. `replaces` is read by
    `step_ids`; that none of them has started is for the caller to check.
    """
    replaced = set(step_ids(graph, replaces))
    with located(f"proposal {proposal.name}"):
        if _limits(proposal) not in (None, graph.limits):
            raise invalid(
                "max_duration and max_tokens are the run's; a proposal cannot change them"
            )
        kept = _keeping(graph, [step for step in graph.steps if step.id not in replaced])
        refuse_repeats("step", [*kept.families, *proposal.families])
        base = structs.replace(kept, families=kept.families | proposal.families)
        types = {**agents, **graph.agents}
        grown = _grow(base, proposal, types, lanes, processes, process_families, trusted)
        grant, held = graph.budget_usd, kept.allocated_usd
        asked = sum(step.budget_usd for step in proposal.steps)
        if held + asked > grant + TOLERANCE_USD:
            of = f"{usd(held)} of {usd(grant)}"
            raise invalid(
                f"grant fully allocated ({of}); this proposal asks for {usd(asked)} more"
                if held >= grant - TOLERANCE_USD
                else f"this proposal asks for {usd(asked)} and the grant has "
                f"{usd(grant - held)} left ({of} allocated)"
            )
        if _grant(proposal) > grant + TOLERANCE_USD:
            raise invalid(f"budget_usd: a proposal cannot raise the run's grant of {usd(grant)}")
        return grown


def select_only(graph: Graph, ids: Iterable[str]) -> Graph:
    """These steps with all that they need or take as a subject. `after` brings in nothing."""
    by_id = {step.id: step for step in graph.steps}
    wanted: set[str] = set()
    pending = list(step_ids(graph, ids))
    while pending:
        step = by_id[pending.pop()]
        if step.id not in wanted:
            wanted.add(step.id)
            pending += (*step.needs, step.subject) if step.subject else step.needs

    @functools.cache
    def chosen_behind(after: tuple[str, ...]) -> tuple[str, ...]:
        """Two chosen steps may be ordered only through one that is left out. They stay ordered."""
        found, seen = list(after), set(after)
        for name in found:  # It grows as it is walked.
            if name not in wanted:
                found += (other for other in by_id[name].waits_for if other not in seen)
                seen.update(by_id[name].waits_for)
        return tuple(name for name in found if name in wanted)

    # A point with a step left out must not read as accepted.
    broken = {step.point for step in graph.steps if step.id not in wanted}
    steps = [
        structs.replace(
            step,
            after=chosen_behind(step.after),
            point=None if step.point in broken else step.point,
        )
        for step in graph.steps
        if step.id in wanted
    ]
    return _keeping(graph, steps)


def step_ids(graph: Graph, names: Iterable[str]) -> tuple[str, ...]:
    """The steps that a user means: a plain id stands for its copies. Refuses an unknown one."""
    known = {step.id for step in graph.steps}
    ids = members(names, graph.families)
    for name in ids:
        if name not in known:
            raise not_found(f'there is no step "{name}"{_hint(name, known, graph)}')
    return ids


def _keeping(graph: Graph, steps: Sequence[Step]) -> Graph:
    """`graph` with these steps, and only the types and copies that they leave in use."""
    ids, names = {step.id for step in steps}, {step.agent for step in steps}
    families = {
        name: left
        for name, copies in graph.families.items()
        if (left := tuple(copy for copy in copies if copy in ids))
    }
    agents = {name: agent for name, agent in graph.agents.items() if name in names}
    return structs.replace(graph, steps=tuple(steps), agents=agents, families=families)


def _grant(plan: PlanFile) -> float:
    grant = plan.budget_usd or 0.0
    if not 0 <= grant < math.inf:
        raise invalid("budget_usd: the grant must be a finite amount, zero or more")
    return grant


def _limits(plan: PlanFile) -> Limits | None:
    if plan.max_duration_s is not None:
        return agent_settings.limits(plan.max_duration_s, plan.max_tokens)
    if plan.max_tokens:
        raise invalid("max_tokens needs max_duration beside it")
    return None


def usd(amount: float) -> str:
    """To the cent, unless that would make two different amounts read alike."""
    whole, _, fraction = f"{amount:.9f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def _grow(
    graph: Graph,
    plan: PlanFile,
    agents: Mapping[str, AgentType],
    lanes: Collection[str],
    processes: Collection[str],
    process_families: Mapping[str, tuple[str, ...]],
    trusted: bool,
) -> Graph:
    """Add the plan's steps to `graph`, and check the whole."""
    if not plan.steps:
        raise invalid("it has no steps; begin each with [[step]]")
    if len(graph.steps) + len(plan.steps) > STEPS_MAX:
        raise invalid(f"the run would have more than {STEPS_MAX:,} steps, which is the limit")
    resolver = Resolver(
        graph,
        agents=agents,
        lanes=lanes,
        processes=processes,
        process_families=process_families,
        trusted=trusted,
    )
    steps = graph.steps + tuple(map(resolver.resolve, plan.steps))
    names = dict.fromkeys(step.agent for step in steps)
    graph = structs.replace(graph, steps=steps, agents={n: agents[n] for n in names if n})
    _check_edges(graph)
    refuse_conflicts(_ordered(steps))
    _check_points(graph)
    return graph


def _check_edges(graph: Graph) -> None:
    by_id = {step.id: step for step in graph.steps}
    if len(by_id) < len(graph.steps) or not by_id.keys().isdisjoint(graph.families):
        refuse_repeats("step", [*graph.families, *(step.id for step in graph.steps)])
    for step in graph.steps:
        for other in step.waits_for:
            if other in by_id and other != step.id:
                continue
            key = "needs" if other in step.needs else "after" if other in step.after else "subject"
            if other == step.id:
                problem = "a step cannot wait for itself"
            elif other in graph.families:
                problem = f'"{other}" has copies; name one, like "{graph.families[other][0]}"'
            else:
                problem = f'unknown step "{other}"{_hint(other, by_id, graph)}'
            raise invalid(f'step "{step.id}": {key}: {problem}')
        if step.subject and by_id[step.subject].agent is None:
            raise invalid(
                f'step "{step.id}": subject: "{step.subject}" is a `run` step, which gives no '
                "answer to read; use `needs` or `after`"
            )


def _hint(name: str, ids: Collection[str], graph: Graph) -> str:
    # Comparing with every id of a huge plan would take seconds.
    return suggestion(name, [*ids, *graph.families]) if len(ids) <= 2000 else ""


def _ordered(steps: Sequence[Step]) -> Sequence[Step]:
    """Each step after all that it waits for. Most plans are written that way."""
    seen: set[str] = set()
    for step in steps:
        if not seen.issuperset(step.waits_for):
            by_id = {step.id: step for step in steps}
            return [by_id[name] for name in in_order({s.id: s.waits_for for s in steps})]
        seen.add(step.id)
    return steps


def _check_points(graph: Graph) -> None:
    steps = [(step, step.point) for step in graph.steps if step.point]
    titles: dict[str, str] = {}
    for step, point in steps:
        if titles.setdefault(point.id, point.title) != point.title:
            raise invalid(
                f'step "{step.id}": point {point.id} has two titles, '
                f'"{titles[point.id]}" and "{point.title}"'
            )
    reviews = [s for s, _ in steps if s.agent and graph.agents[s.agent].pool == "review"]
    reviewed = {(review.subject, review.point) for review in reviews}
    audited = {(r.subject, r.point) for r in reviews if (r.id, r.point) in reviewed}
    for step, point in steps:
        changes = step.agent == "implement" or (step.agent and Effect.WRITE in step.effects)
        if changes and (step.id, point) not in audited:
            lacks = "an audit of its review" if (step.id, point) in reviewed else "a review"
            raise invalid(
                f'step "{step.id}": it writes for point {point.id} and lacks {lacks}; the point '
                "needs a review step with this step as its subject, and an audit step with that "
                "review as its subject"
            )
