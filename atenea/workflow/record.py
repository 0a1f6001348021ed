"""What is kept of a run. All else, such as what is ready or blocked, is derived from this."""

from __future__ import annotations

import os
import time
from enum import StrEnum
from typing import Literal

from msgspec import Struct

from atenea.workflow.graph import Graph, Point


class Status(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    OK = "ok"
    FAILED = "failed"
    INCOMPLETE = "incomplete"
    INTERRUPTED = "interrupted"  # Cut short, so nobody judged it.
    BLOCKED = "blocked"  # Never stored: a pending step whose needs have ruled it out.


class State(StrEnum):
    UNLAUNCHED = "unlaunched"
    RUNNING = "running"
    ORPHANED = "orphaned"  # It was running, and nobody holds it.
    FINISHED = "finished"
    ABORTED = "aborted"
    REJECTED = "rejected"
    UNJUDGED = "unjudged"


class StepRecord(Struct, frozen=True, omit_defaults=True, gc=False):
    """A step after one change. The latest stands, and the earlier ones are the run's activity."""

    id: str
    status: Status = Status.PENDING
    attempt: int = 0
    at: float = 0.0
    started_at: float | None = None
    seconds: float = 0.0  # Of all its attempts, as are the next two.
    queued_s: float = 0.0
    spent_usd: float | None = None
    trace_id: str | None = None
    exit_code: int | None = None
    reason: str | None = None
    completeness: float | None = None
    died: bool = False  # Its agent gave no answer, so there is none to correct.
    retries_used: int = 0
    corrected: bool = False  # A review has sent it back, which happens once.
    rejected: tuple[str, str] | None = None  # The traces of its refused answer and of the review


class Gate(Struct, frozen=True, kw_only=True):
    ordinal: int
    kind: Literal["launch", "approve", "redo"]
    digest: str
    decision: Literal["waiting", "approved", "rejected"] = "waiting"
    asked_at: float
    answered_at: float | None = None
    hand: str | None = None  # An operating-system user and a surface; not an identity.
    reason: str | None = None
    replaces: tuple[str, ...] = ()
    graph: Graph | None = None  # What a waiting proposal would put in force


class Owner(Struct, frozen=True):
    directory: str  # Where its tree takes requests
    pids: tuple[int, ...]  # The core first. The run is on its way out once any of them has gone.
    boot_id: str


class Header(Struct, frozen=True, kw_only=True):
    id: str
    task: str
    repository: str
    root: str
    from_chat: bool
    created_at: float
    state: State = State.UNLAUNCHED
    reason: str | None = None  # Why it stopped short
    ended_at: float | None = None
    seconds: float = 0.0  # Of the launch and the resumes that have ended
    started_at: float | None = None  # Of the latest of those
    revision: int = 1
    points: tuple[Point, ...] = ()  # Of every revision
    tally: dict[str, int] = {}  # Steps by status when it last stopped
    owner: Owner | None = None

    @property
    def can_go_on(self) -> bool:
        """Whether a launch or a resume would have something to do."""
        return self.state is not State.REJECTED and (
            self.state is not State.FINISHED or self.tally.keys() != {Status.OK}
        )


class Amendment(Struct, frozen=True):
    """Changes that are stored together or not at all."""

    header: Header | None = None
    graph: Graph | None = None
    gate: Gate | None = None
    proposal: str | None = None  # The text behind a new gate
    steps: tuple[StepRecord, ...] = ()


class Record(Struct):
    header: Header
    graph: Graph
    gates: list[Gate] = []
    steps: dict[str, StepRecord] = {}  # A step that is not here has never changed.
    changes: int = 0

    @property
    def open_gate(self) -> Gate | None:
        return self.gates[-1] if self.gates and self.gates[-1].decision == "waiting" else None

    @property
    def spent_usd(self) -> float | None:
        priced = [step.spent_usd for step in self.steps.values() if step.spent_usd is not None]
        return sum(priced) if priced else None

    def step(self, step_id: str) -> StepRecord:
        return self.steps.get(step_id) or StepRecord(step_id)

    def apply(self, amendment: Amendment) -> None:
        self.header = amendment.header or self.header
        if gate := amendment.gate:
            self.gates[gate.ordinal :] = [gate]
        for step in amendment.steps:
            self.steps[step.id] = step
        if amendment.graph:
            self.graph = amendment.graph
            kept = {step.id for step in self.graph.steps}
            self.steps = {name: step for name, step in self.steps.items() if name in kept}
        self.changes += len(amendment.steps)


def new_id() -> str:
    """Eleven characters that sort by the time of their making."""
    number = time.time_ns() // 1_000_000 << 13 | int.from_bytes(os.urandom(2)) >> 3
    return "".join("0123456789abcdefghjkmnpqrstvwxyz"[number >> n & 31] for n in range(50, -1, -5))
