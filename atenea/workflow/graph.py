"""A compiled plan. Plain data: it round-trips through msgspec's JSON as a run's record."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from atenea.permissions import Effect
from atenea.settings.agents import AgentType
from atenea.settings.environment import substitute
from atenea_wire.agent import Limits, Task

On = Literal["answered", "ok"]


class Point(Struct, frozen=True, gc=False):
    id: str
    title: str


class Step(Struct, frozen=True, kw_only=True, gc=False):
    """One step with nothing left to default, and every family spelled out copy by copy."""

    id: str
    agent: str | None = None  # A key of `Graph.agents`, or None for a `run` step.
    argv: tuple[str, ...] = ()  # Of a `run` step. An agent's command and env are its type's.
    objective: str = ""  # Optional on a `run` step, as is the criterion.
    criterion: str = ""
    files: tuple[str, ...] = ()  # As written; relative to `cwd`.
    needs: tuple[str, ...] = ()  # These must end ok.
    after: tuple[str, ...] = ()  # These must end, in any way.
    subject: str | None = None  # Always an agent step. An edge too, though not listed in `needs`.
    on: On = "answered"
    uses: tuple[str, ...] = ()  # Process ids.
    lane: str
    resources: dict[str, float] = {}  # Of a Dask worker
    effects: tuple[Effect, ...]
    env: dict[str, str] = {}  # May hold ${NAME}: see `environment`.
    cwd: str  # Absolute, unless it begins with ${NAME}: see `directory`.
    timeout_s: float | None = None  # Of one attempt. For an agent, `limits.max_seconds`.
    retries: int = 0
    stop_grace_s: float = 5.0
    limits: Limits | None = None  # Of an agent step.
    point: Point | None = None
    share_usd: float = 0.0

    @property
    def waits_for(self) -> tuple[str, ...]:
        """Every step that this one has an edge to, once each.

        The file-conflict check takes these edges to be transitive. So a blocked step counts as
        ended, for another's `after`, only once all that it waits for have ended too.
        """
        if not self.after and self.subject is None:
            return self.needs
        subject = (self.subject,) if self.subject else ()
        return tuple(dict.fromkeys(self.needs + self.after + subject))

    @property
    def task(self) -> Task:
        return Task(self.objective, self.criterion, self.files)

    def environment(self, variables: Mapping[str, str]) -> dict[str, str]:
        """`env` with ${NAME} filled in. Done at dispatch, so no record holds the values."""
        return {name: substitute(value, variables) for name, value in self.env.items()}

    def directory(self, workdir: str, variables: Mapping[str, str]) -> str:
        """`cwd` with ${NAME} filled in. `workdir` is the graph's."""
        if self.cwd == workdir:  # Which is no template, whatever its name holds.
            return workdir
        return os.path.join(workdir, substitute(self.cwd, variables))


class Graph(Struct, frozen=True, kw_only=True):
    task: str
    criterion: str = ""
    budget_usd: float = 0.0  # The grant.
    limits: Limits | None = None  # `max_seconds` bounds the run's active time.
    root: str  # The repository's, where agents start.
    workdir: str  # Where `run` steps start.
    steps: tuple[Step, ...]  # In declaration order.
    agents: dict[str, AgentType] = {}  # The types that the steps name.
    families: dict[str, tuple[str, ...]] = {}  # The copies that `each` made, by their plain id.

    @property
    def effects(self) -> tuple[Effect, ...]:
        """All that launching it must be granted."""
        caused = set().union(*{step.effects for step in self.steps})
        return tuple(effect for effect in Effect if effect in caused)

    @property
    def allocated_usd(self) -> float:
        return sum(step.share_usd for step in self.steps)
