"""From one step as written to one step as resolved: the rules that need no other step."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Collection, Iterable, Mapping

from atenea.confinement import PATH_MAX_CHARACTERS
from atenea.permissions import Effect, parse_effects
from atenea.settings.agents import AgentType
from atenea.settings.copies import members
from atenea.settings.decode import suggestion
from atenea.settings.environment import as_table
from atenea.settings.values import format_duration
from atenea.workflow.graph import Graph, Point, Step
from atenea.workflow.plan import PlanStep
from atenea_wire.agent import Limits
from atenea_wire.failure import Failure, denied, invalid, not_found

EDGES_MAX = 2_000_000
_RUN_EFFECTS = (Effect.READ, Effect.WRITE, Effect.PROCESS)
_STOP_GRACE_S = 5.0
_POINT_ID = re.compile(r"P[0-9]{2,}")


class Resolver:
    """Resolves steps for `graph`, whose own steps it does not read."""

    def __init__(
        self,
        graph: Graph,
        *,
        agents: Mapping[str, AgentType],
        lanes: Collection[str],
        processes: Collection[str],
        process_families: Mapping[str, tuple[str, ...]],
        trusted: bool,
    ) -> None:
        self._graph = graph
        self._agents = agents
        self._lanes = lanes
        self._processes = processes
        self._process_families = process_families
        self._trusted = trusted
        self._effects: dict[tuple[str, ...], tuple[Effect, ...]] = {}
        self._edges = 0

    def resolve(self, step: PlanStep) -> Step:
        try:
            if (step.agent is None) == (step.run is None):
                raise invalid("write either `agent` or `run`")
            if not self._trusted and (step.run is not None or step.uses):
                key = "uses" if step.run is None else "run"
                raise denied(f"a plan from a chat or a model cannot hold `{key}`")
            for file in step.files:
                _check_path("files", file)
            return self._run_step(step) if step.agent is None else self._agent_step(step)
        except Failure as failure:
            raise Failure(failure.kind, f'step "{step.id}": {failure.message}') from None
        except ValueError as error:  # The checks shared with settings tables raise these.
            raise invalid(f'step "{step.id}": {error}') from None

    def _run_step(self, step: PlanStep) -> Step:
        if step.subject is not None or step.on is not None or step.budget_usd:
            key = "budget_usd" if step.budget_usd else "on" if step.subject is None else "subject"
            raise invalid(f"`{key}` applies only to an `agent` step")
        words = (step.run,) if isinstance(step.run, str) else step.run
        if not words or not words[0].strip() or "\0" in "".join(words):
            raise invalid("run: the command is blank, or holds a NUL character")
        return Step(
            id=step.id,
            argv=("/bin/sh", "-ec", step.run) if isinstance(step.run, str) else words,
            objective="" if step.objective is None else _text("objective", step.objective),
            criterion="" if step.criterion is None else _text("criterion", step.criterion),
            files=step.files,
            needs=self._steps(step.needs),
            after=self._steps(step.after),
            uses=self._uses(step.uses),
            lane=self._lane(step.lane, "run"),
            resources=step.resources,
            effects=_RUN_EFFECTS if step.effects is None else self._declared(step.effects),
            env=as_table(step.env) if step.env else {},
            cwd=self._graph.workdir if step.cwd is None else self._cwd(step.cwd),
            timeout_s=None if step.timeout is None else float(step.timeout),
            retries=step.retries or 0,
            stop_grace_s=float(step.stop_grace or _STOP_GRACE_S),
            point=_point(step),
        )

    def _agent_step(self, step: PlanStep) -> Step:
        name = step.agent or ""
        if (agent := self._agents.get(name)) is None:
            raise not_found(f'agent "{name}" is not declared{_choices(name, self._agents)}')
        for key in ("env", "cwd", "timeout", "retries"):
            if getattr(step, key) is not None:
                raise invalid(f"`{key}` applies only to a `run` step")
        objective = _text("objective", step.objective)
        criterion = _text("criterion", step.criterion)
        if not 0 <= step.budget_usd < math.inf:
            raise invalid("budget_usd: a share must be a finite amount, zero or more")
        _check_subject(step, agent)
        effects = self._declared(step.effects or ())
        if beyond := [effect for effect in effects if effect not in agent.effects]:
            raise invalid(
                f'effects: agent "{name}" may not cause {" or ".join(beyond)}; '
                f"it declares {', '.join(agent.effects)}"
            )
        limits = _limits(self._graph.limits, agent)
        return Step(
            id=step.id,
            agent=agent.name,
            objective=objective,
            criterion=criterion,
            files=step.files,
            needs=self._steps(step.needs),
            after=self._steps(step.after),
            subject=step.subject,
            on="ok" if step.on == "ok" else "answered",
            uses=self._uses(step.uses),
            lane=self._lane(step.lane, agent.pool),
            resources=step.resources,
            effects=effects,
            cwd=self._graph.root,
            timeout_s=float(limits.max_seconds),
            stop_grace_s=float(step.stop_grace or _STOP_GRACE_S),
            limits=limits,
            point=_point(step),
            share_usd=step.budget_usd,
        )

    def _steps(self, names: tuple[str, ...]) -> tuple[str, ...]:
        families = self._graph.families
        if len(names) > 1 or (names and names[0] in families):
            names = members(names, families)
        self._count_edges(len(names))
        return names

    def _uses(self, names: tuple[str, ...]) -> tuple[str, ...]:
        if not names:
            return names
        names = members(names, self._process_families)
        self._count_edges(len(names))
        for name in names:
            if name not in self._processes:
                hint = suggestion(name, [*self._processes, *self._process_families])
                raise invalid(f'uses: process "{name}" is not declared in the settings{hint}')
        return names

    def _count_edges(self, count: int) -> None:
        self._edges += count
        if self._edges > EDGES_MAX:
            raise invalid(
                f"needs, after and uses name more than {EDGES_MAX:,} steps and processes in all; "
                "where many steps wait for many, put one step between them"
            )

    def _lane(self, written: str | None, default: str) -> str:
        if written is None:
            return default
        if written not in self._lanes:
            hint = _choices(written, self._lanes)
            raise invalid(f'lane "{written}" is not declared in [workflow.lanes]{hint}')
        return written

    def _declared(self, written: tuple[str, ...]) -> tuple[Effect, ...]:
        if not written:
            raise invalid('effects: say what the step may cause, like effects = ["read"]')
        if written not in self._effects:
            self._effects[written] = parse_effects(written)
        return self._effects[written]

    def _cwd(self, written: str) -> str:
        _check_path("cwd", written)
        if written.startswith("${"):
            return written
        return os.path.join(self._graph.workdir, os.path.expanduser(written))


def _choices(word: str, choices: Iterable[str]) -> str:
    return suggestion(word, choices) or f" (declared: {', '.join(choices)})"


def _text(key: str, written: str | None) -> str:
    if written is None or not written.strip():
        raise invalid(f"{key} is {'required' if written is None else 'blank'}")
    return written


def _check_path(key: str, path: str) -> None:
    if not path.strip():
        raise invalid(f"{key}: a path is blank")
    if "\0" in path or len(path) > PATH_MAX_CHARACTERS:
        raise invalid(f"{key}: a path is too long, or holds a NUL character")


def _check_subject(step: PlanStep, agent: AgentType) -> None:
    if step.on not in (None, "answered", "ok"):
        raise invalid(f'on: write "answered" or "ok", not "{step.on}"')
    if step.subject is not None:
        if not agent.reads_subject:
            raise invalid(
                f'agent "{agent.name}" does not read a subject: it is not in the review pool '
                "and does not declare reads_subject; use `needs` to order the steps"
            )
    elif step.on is not None:
        raise invalid("`on` says what a subject must be, and the step has no `subject`")
    elif agent.pool == "review":
        raise invalid(f'agent "{agent.name}" reviews, so it needs a `subject`: the step to review')


def _limits(plan: Limits | None, agent: AgentType) -> Limits:
    own = agent.limits
    if plan is None:
        return own
    if plan.max_seconds > own.max_seconds:
        raise invalid(
            f"the plan's max_duration, {format_duration(plan.max_seconds)}, is above the "
            f'{format_duration(own.max_seconds)} that agent "{agent.name}" allows'
        )
    if not 0 < plan.max_tokens <= own.max_tokens:
        stated = f"{plan.max_tokens}" if plan.max_tokens else "unlimited when left out"
        raise invalid(
            f"the plan's max_tokens, {stated}, is above the {own.max_tokens} that agent "
            f'"{agent.name}" allows; write max_tokens = {own.max_tokens} beside max_duration'
        )
    return plan


def _point(step: PlanStep) -> Point | None:
    if step.point_id is None and step.point_title is None:
        return None
    if step.point_id is None or step.point_title is None or not step.point_title.strip():
        raise invalid("point_id and point_title go together")
    if not _POINT_ID.fullmatch(step.point_id):
        raise invalid(
            f'point_id: write P and two or more digits, like "P07", not "{step.point_id}"'
        )
    return Point(step.point_id, step.point_title)
