"""A commission's plan, its report, and the receipt that is kept of it."""

from __future__ import annotations

from typing import Any, Literal

from msgspec import Struct, field

from atenea.funnel.select import Drop, Stage

FORMAT = 1
Verdict = Literal["ok", "failed", "canceled"]


class Permission(Struct, frozen=True, rename="pascal"):
    task: str = ""
    effects: tuple[str, ...] = ()
    budget_usd: float = field(default=0.0, name="BudgetUSD")


class Step(Struct, rename="pascal"):
    id: str = field(name="ID")
    capability: str
    repository: str
    payload: dict[str, Any]
    prefer: str = ""
    needs: tuple[str, ...] = ()
    permission: Permission = Permission()  # What it was held to when it was last dispatched

    @property
    def phase(self) -> str:
        word = self.id.partition("-")[0]
        return "work" if word == "search" else word


class Plan(Struct, rename="pascal"):
    task: str
    steps: list[Step]


class Discovery(Struct, frozen=True):
    level: str
    note: str


class Review(Struct, frozen=True, omit_defaults=True):
    child: Verdict  # What the provider said of its own work
    parent: Verdict
    reason: str | None = None
    disagreed: bool = False


class Attempt(Struct, omit_defaults=True):
    implementation: str
    duration_ms: float
    tool_version: str = ""
    tokens: int = 0
    peak_rss_bytes: int | None = None
    charged_usd: float | None = None
    failure_kind: str | None = None
    failure: str | None = None


class Outcome(Struct, kw_only=True, omit_defaults=True):
    """One step, as `--json` reports it."""

    id: str
    phase: str
    capability: str
    repository: str
    verdict: Verdict
    implementation: str | None = None
    spent_ms: float
    closed_at: str
    share_usd: float
    charged_usd: float | None = None
    overspent_usd: float | None = None
    review: Review | None = None
    failure: str | None = None
    failure_kind: str | None = None
    raw: str | None = None
    notices: list[str] = []
    truncated: bool = False
    cached: bool = False
    scope: list[str] = []
    dropped: list[Drop] = []
    attempts: list[Attempt] = []
    discoveries: list[Discovery] = []
    funnel: list[Stage] = []
    result: dict[str, Any] | None = None


class Phase(Struct, frozen=True):
    name: str
    steps: int
    spent_ms: float
    elapsed_ms: float


class Report(Struct, kw_only=True, omit_defaults=True):
    run: str
    task: str
    verdict: Verdict
    matches: int | None = None
    spent_ms: float
    elapsed_ms: float
    charged_usd: float | None = None
    phases: list[Phase] = []
    discoveries: list[Discovery] = []
    waves: list[list[str]] = []
    notices: list[str] = []
    steps: list[Outcome]


class FunnelTrace(Struct, frozen=True, omit_defaults=True):
    state: Literal["kept", "none"]
    stages: list[Stage] = []


class StepReceipt(Struct, kw_only=True, omit_defaults=True):
    id: str
    capability: str
    repository: str
    implementation: str | None = None
    verdict: Verdict
    review: Review | None = None
    failure: str | None = None
    failure_kind: str | None = None
    raw: str | None = None
    discoveries: list[Discovery] = []
    duration_ms: float
    tokens: int = 0
    peak_rss: int | None = None
    tool_version: str = ""
    spent_usd: float | None = None
    spent_usd_known: bool = False
    overspend_usd: float | None = None
    matches: int | None = None
    attempts: list[Attempt] = []
    funnel: FunnelTrace
    closed_at: str


class Receipt(Struct, kw_only=True):
    """It holds no result."""

    format: int = FORMAT
    id: str
    kind: Literal["ask", "task"]
    session: str | None = None
    session_client: str | None = None
    task: str
    repositories: list[str]
    roots: dict[str, str] = {}  # Of the repositories that no settings declare
    effects: tuple[str, ...] = ()
    allowed: tuple[str, ...] = ()  # Those that were granted to this commission alone
    budget_usd: float
    spent_usd: float = 0.0
    contract_version: str
    started: str
    updated: str
    closed: bool = False
    verdict: Verdict | None = None
    plan: Plan
    steps: list[StepReceipt] = []
