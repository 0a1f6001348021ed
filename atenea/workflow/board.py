"""Which steps of a run may start, and what the end of one means for the others.

It reads no clock and does no I/O. Each operation costs in proportion to the edges that it touches.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from atenea.permissions import repeatable
from atenea.workflow.graph import Graph, Step
from atenea.workflow.record import Status, StepRecord

_ANSWERED = (Status.OK, Status.FAILED, Status.INCOMPLETE)
_LOSSES_MAX = 3  # More, and it may be the step that kills its workers.


class Ending(Struct, frozen=True, gc=False):
    """How one attempt went. PENDING means that it was cut before anything had started."""

    status: Status
    reason: str | None = None
    exit_code: int | None = None
    completeness: float | None = None
    spent_usd: float | None = None
    died: bool = False
    lost: bool = False  # Interrupted by the loss of its worker


class Board:
    def __init__(self, graph: Graph, records: dict[str, StepRecord], now: float) -> None:
        self.graph = graph
        self.changes: list[StepRecord] = []  # For the caller to store, and then to clear.
        self.blocked: dict[str, str] = {}  # By the id of the step that rules each out
        self.queued: Counter[str] = Counter()  # By lane
        self.failing_fast = False  # Only clean-up may start.
        self.skipped = 0
        self._index = {step.id: index for index, step in enumerate(graph.steps)}
        self._records = [records.get(step.id) or StepRecord(step.id) for step in graph.steps]
        self._dependents: defaultdict[int, list[int]] = defaultdict(list)
        # A step has ended once it is judged, cut or blocked, and so has all that it waits for.
        self._ended = bytearray(len(graph.steps))
        self._unended_edges: list[int] = []
        self._ready_at: dict[int, float] = {}
        self._heaps: defaultdict[str, list[int]] = defaultdict(list)
        self._held_back: list[int] = []
        self._cleaned_up: set[str] = set()  # Ended while failing fast
        self._reopened: list[int] = []  # Something before each of these is to run again.
        for index, step in enumerate(graph.steps):
            waits_for = step.waits_for
            self._unended_edges.append(len(waits_for))
            for name in waits_for:
                self._dependents[self._index[name]].append(index)
        self._advance([i for i, edges in enumerate(self._unended_edges) if not edges][::-1], now)
        # Running, though something before them was sent back. A correction waits for these.
        self._overtaken = {
            index
            for index, record in enumerate(self._records)
            if record.status is Status.RUNNING and self._unended_edges[index]
        }

    def step(self, step_id: str) -> Step:
        return self.graph.steps[self._index[step_id]]

    def record(self, step_id: str) -> StepRecord:
        return self._records[self._index[step_id]]

    def status(self, step_id: str) -> Status:
        return Status.BLOCKED if step_id in self.blocked else self.record(step_id).status

    def why_blocked(self, step_id: str) -> str:
        cause = self.blocked[step_id]
        status = self.status(cause)
        return f"{cause} failed" if status is Status.FAILED else f"{cause} is {status}"

    def tally(self) -> dict[str, int]:
        counts = Counter(record.status for record in self._records)
        counts[Status.BLOCKED] = len(self.blocked)
        counts[Status.PENDING] -= len(self.blocked)
        return {status.value: counts[status] for status in Status if counts[status]}

    def next_in(self, lane: str, now: float) -> Step | None:
        """The first ready step of that lane, in declaration order."""
        heap = self._heaps[lane]
        while heap:
            index = heap[0]
            if index not in self._ready_at:
                heapq.heappop(heap)
            elif self.failing_fast and not self._is_clean_up(self.graph.steps[index]):
                self._dequeue(index)
                self.skipped += 1
                self._advance(self._mark_ended(index), now)
            elif self._overtaken and self._records[index].rejected:
                self._dequeue(index)
                self._held_back.append(index)
            else:
                return self.graph.steps[index]
        return None

    def start(self, step: Step, now: float, trace_id: str | None = None) -> StepRecord:
        index = self._index[step.id]
        before = self._records[index]
        return self._change(
            index,
            now,
            status=Status.RUNNING,
            attempt=before.attempt + 1,
            started_at=now,
            queued_s=round(before.queued_s + max(0.0, now - self._dequeue(index)), 6),
            trace_id=trace_id,
            exit_code=None,
            reason=None,
            completeness=None,
        )

    def end(self, step: Step, ending: Ending, now: float) -> Status:
        """Returns the status that stands, which is PENDING if it is to run again."""
        index = self._index[step.id]
        before = self._records[index]
        spent_usd = before.spent_usd
        if ending.spent_usd is not None:
            spent_usd = (spent_usd or 0.0) + ending.spent_usd
        self._change(
            index,
            now,
            status=ending.status,
            attempt=before.attempt - (ending.status is Status.PENDING),
            seconds=round(before.seconds + max(0.0, now - (before.started_at or now)), 6),
            spent_usd=spent_usd,
            exit_code=ending.exit_code,
            reason=ending.reason,
            completeness=ending.completeness,
            died=ending.died,
            rejected=None if ending.status in _ANSWERED else before.rejected,
        )
        if self.failing_fast and self._is_clean_up(step):
            self._cleaned_up.add(step.id)
        affected = [index]
        if step.subject and ending.status in _ANSWERED:
            affected += self._weigh_review(step, index, now)
        elif ending.status is Status.FAILED and before.retries_used < step.retries:
            self._again(index, now, "it is tried again", retries_used=before.retries_used + 1)
        elif (
            ending.lost
            and repeatable(step.effects)
            and before.attempt <= step.retries + _LOSSES_MAX
        ):
            self._again(index, now, "it only reads, so it is tried again")
        if index in self._overtaken:
            self._overtaken.remove(index)
            self._reopened.append(index)
        self._renew_clean_up(now)
        if self._held_back and not self._overtaken:
            affected += self._held_back
            self._held_back = []
        self._advance(affected, now)
        return self._records[index].status

    def send_back(self, step_id: str, now: float, why: str, **fields: object) -> None:
        """Have a step run again, and with it its clean-up and the reviews of its answer."""
        stale = self._send_back(self._index[step_id], now, why, **fields)
        self._renew_clean_up(now)
        self._advance(stale, now)

    def take_up(self, now: float) -> None:
        """Have clean-up run again where it ran ahead of a step that was skipped or replaced."""
        self._reopened += (i for i, edges in enumerate(self._unended_edges) if edges)
        self._renew_clean_up(now)

    def _renew_clean_up(self, now: float) -> None:
        """A step with an `after` has the last word, and so do the steps that need it."""
        renewed: set[str] = set()
        while self._reopened:
            index = self._reopened.pop()
            if self._records[index].status not in _ANSWERED:
                continue
            step = self.graph.steps[index]
            if cause := self._yet_to_run(step.after) or next(
                filter(renewed.__contains__, step.needs), None
            ):
                renewed.add(step.id)
                self._send_back(index, now, f"it runs again after {cause}", retries_used=0)

    def _yet_to_run(self, names: Iterable[str]) -> str | None:
        for index in map(self._index.__getitem__, names):
            if self._records[index].status is Status.PENDING and not self._ended[index]:
                return self._records[index].id
        return None

    def _weigh_review(self, step: Step, index: int, now: float) -> list[int]:
        assert step.subject is not None
        review, subject = self._records[index], self.record(step.subject)
        if subject.status is Status.PENDING:  # Another review sent it back meanwhile.
            if self._is_free_review(step):
                self._again(index, now, f"{subject.id} will answer again")
        elif review.status is Status.FAILED and not (
            subject.corrected or subject.died or self.failing_fast
        ):
            self._again(index, now, f"{subject.id} will answer again")
            return self._send_back(
                self._index[subject.id],
                now,
                f"{step.id} refused its answer",
                corrected=True,
                rejected=(subject.trace_id, review.trace_id),
            )
        return []

    def _send_back(self, index: int, now: float, why: str, **fields: object) -> list[int]:
        self._again(index, now, why, **fields)
        stale = [index]
        for subject in stale:  # It grows as it is walked.
            name = self.graph.steps[subject].id
            for other in self._dependents.get(subject, ()):
                step = self.graph.steps[other]
                answered = self._records[other].status in _ANSWERED
                if answered and step.subject == name and self._is_free_review(step):
                    self._again(other, now, f"{name} will answer again")
                    stale.append(other)
        return stale

    def _is_free_review(self, step: Step) -> bool:
        return self.graph.agents[step.agent or ""].pool == "review" and repeatable(step.effects)

    def _is_clean_up(self, step: Step) -> bool:
        follows_some = not self._cleaned_up.isdisjoint(step.needs)
        return follows_some or any(self.record(name).attempt for name in step.after)

    def _again(self, index: int, now: float, why: str, **fields: object) -> None:
        self._change(index, now, status=Status.PENDING, reason=why, **fields)
        self._reopened += self._dependents.get(index, ())  # Even if it was open already
        reopened = [index]
        while reopened:
            if not self._ended[index := reopened.pop()]:
                continue
            self._ended[index] = False
            self.blocked.pop(self.graph.steps[index].id, None)
            for other in self._dependents.get(index, ()):
                self._unended_edges[other] += 1
                reopened.append(other)
                self._reopened.append(other)
                if other in self._ready_at:
                    self._dequeue(other)
                elif self._records[other].status is Status.RUNNING:
                    self._overtaken.add(other)

    def _advance(self, candidates: list[int], now: float) -> None:
        while candidates:
            index = candidates.pop()
            status = self._records[index].status
            if self._unended_edges[index] or self._ended[index] or status is Status.RUNNING:
                continue
            step = self.graph.steps[index]
            if status is not Status.PENDING:
                candidates += self._mark_ended(index)
            elif cause := self._obstacle(step):
                self.blocked[step.id] = cause
                candidates += self._mark_ended(index)
            elif index not in self._ready_at:
                self._ready_at[index] = now
                self.queued[step.lane] += 1
                heapq.heappush(self._heaps[step.lane], index)

    def _mark_ended(self, index: int) -> list[int]:
        self._ended[index] = True
        dependents = self._dependents.get(index, [])
        for other in dependents:
            self._unended_edges[other] -= 1
        return list(dependents)

    def _obstacle(self, step: Step) -> str | None:
        cause = next((n for n in step.needs if self.record(n).status is not Status.OK), None)
        if cause is None and step.subject:
            enough = (Status.OK,) if step.on == "ok" else _ANSWERED
            cause = None if self.record(step.subject).status in enough else step.subject
        if cause is None and not self.failing_fast:  # What was cut is yet to run again.
            roots = (self.blocked.get(name, name) for name in step.after)
            cause = next((n for n in roots if self.record(n).status is Status.INTERRUPTED), None)
        return cause and self.blocked.get(cause, cause)

    def _dequeue(self, index: int) -> float:
        self.queued[self.graph.steps[index].lane] -= 1
        return self._ready_at.pop(index)

    def _change(self, index: int, now: float, **fields: object) -> StepRecord:
        record = self._records[index] = replace(self._records[index], at=now, **fields)
        self.changes.append(record)
        return record
