"""The agent wire: one assignment on the agent's stdin, one report on its stdout.

A field left at its default is left off the wire.
"""

from __future__ import annotations

from enum import StrEnum
from typing import Any

from msgspec import Struct, field

from atenea_wire.failure import Kind

OUTPUT_MAX_BYTES = 8 << 20  # Of stdout, and again of stderr.
DEPTH_MAX = 3


class Verdict(StrEnum):
    OK = "ok"
    FAILED = "failed"
    INCOMPLETE = "incomplete"
    CANCELED = "canceled"


class Level(StrEnum):
    """A part of the context that an agent type may ask for."""

    REPOSITORY = "repository"
    WORKSPACE = "workspace"
    GLOBAL = "global"
    HISTORY = "history"


class _Message(Struct, frozen=True, omit_defaults=True):
    pass


class _Strict(_Message, frozen=True, forbid_unknown_fields=True):
    pass


class Reason(_Strict, frozen=True):
    kind: Kind
    text: str = ""


class Discovery(_Strict, frozen=True):
    level: Level
    note: str = ""


class Spent(_Strict, frozen=True):
    """What a run used. A missing figure is unmeasured, which is not zero."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    usd: float | None = None
    priced_by: str | None = None  # Begins with "estimate:" when the price is one.


class Report(_Strict, frozen=True):
    verdict: Verdict
    result: dict[str, Any] = {}
    reason: Reason | None = None
    discovered: tuple[Discovery, ...] = ()
    notices: tuple[str, ...] = ()
    completeness: float | None = None
    stopped_at: str | None = None
    spent: Spent | None = None
    thread_id: str | None = None
    turn_id: str | None = None
    usage_revision: int | str | None = None
    requested_model: str | None = None
    observed_model: str | None = None
    requested_reasoning_effort: str | None = None
    observed_reasoning_effort: str | None = None

    @property
    def partial(self) -> bool:
        return self.completeness is not None and self.completeness < 1


class Task(_Message, frozen=True):
    objective: str
    criterion: str
    files: tuple[str, ...] = ()  # As written, not resolved.


class Limits(_Message, frozen=True):
    max_seconds: int | float
    max_tokens: int


class Subject(_Message, frozen=True):
    """Another run's answer, with the task that it was given."""

    run_id: str
    type: str
    attempt: int
    task: Task
    verdict: Verdict
    result: dict[str, Any] = {}
    reason: Reason | None = None


class Rejected(Subject, frozen=True, kw_only=True):
    """The agent's own earlier answer, and why a review refused it."""

    review_id: str
    rejection: Reason


class RepositoryContext(_Message, frozen=True):
    id: str
    root: str


class TypeCost(_Message, frozen=True):
    """The figures cover `n` runs, and leave out those at their ceiling and the unmeasured."""

    n: int
    at_ceiling: int
    unmeasured: int
    median_usd: float | None = None
    min_usd: float | None = None
    max_usd: float | None = None
    note: str | None = None


class Costs(_Message, frozen=True):
    covers: str
    types: dict[str, TypeCost]
    repository: str | None = None  # None when the figures are the whole machine's.


class WorkspaceContext(_Message, frozen=True):
    repositories: tuple[str, ...]
    costs: Costs | None = None


class GlobalContext(_Message, frozen=True):
    atenea: str
    contract: str


class PastRun(_Message, frozen=True):
    id: str
    objective: str
    verdict: Verdict
    ended_at: str | None = None  # RFC 3339.
    reason: Kind | None = None
    discovered: tuple[str, ...] = ()  # Each is "level: note".


class HistoryContext(_Message, frozen=True):
    runs: tuple[PastRun, ...]


class Context(_Message, frozen=True):
    repository: RepositoryContext | None = None
    workspace: WorkspaceContext | None = None
    global_: GlobalContext | None = field(default=None, name="global")
    history: HistoryContext | None = None


class Assignment(_Message, frozen=True):
    contract: str
    id: str
    kind: str
    type: str
    depth: int
    task: Task
    limits: Limits
    effects: tuple[str, ...]
    context: Context
    result_schema: dict[str, Any]
    parent_id: str | None = None
    budget_usd: float | None = None  # The step's share. Zero is sent, and forbids spending.
    commission_usd: float | None = None  # The run's grant.
    subject: Subject | None = None
    rejected: Rejected | None = None
