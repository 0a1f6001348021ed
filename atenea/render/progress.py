"""A run while it goes: a line for each change, and the live view of its lanes."""

from __future__ import annotations

from collections.abc import Sequence

from atenea.render.text import brief, harmless, paint
from atenea.workflow.board import Board
from atenea.workflow.graph import Point
from atenea.workflow.lanes import Lanes
from atenea.workflow.record import Status, StepRecord
from atenea.workflow.view import summary
from atenea_wire.messages import Screen

COLOURS = {
    "ok": "green",
    "failed": "red",
    "incomplete": "amber",
    "interrupted": "amber",
    "blocked": "dim",
    "running": "cyan",
}
_BAR_SEGMENTS = 20
_LINE_MAX_CHARACTERS = 500


def status_word(status: str, completeness: float | None) -> str:
    return f"ok ({completeness:.2f})" if completeness is not None and completeness < 1 else status


def change(step: StepRecord, colour: bool) -> str:
    word = paint(
        f"{status_word(step.status, step.completeness):<11}", COLOURS.get(step.status), colour
    )
    line = f"{word}  {step.id}"
    if step.status not in (Status.RUNNING, Status.PENDING, Status.BLOCKED):
        line += f"  {brief(step.at - (step.started_at or step.at))}"
    if step.attempt > 1 and step.status is not Status.PENDING:
        line += f"  attempt {step.attempt}"
    if step.reason:
        line += "  " + harmless(step.reason).replace("\n", "\n    > ")
    return line + "\n"


def output(run_id: str, step_id: str, lines: Sequence[str]) -> str:
    quoted = "".join(f"    > {harmless(line[-_LINE_MAX_CHARACTERS:])}\n" for line in lines)
    return quoted and f"{quoted}    → atenea logs {run_id}/{step_id}\n"


def point(item: Point, state: str) -> str:
    title = harmless(" ".join(item.title.split()))
    return f"point {item.id} is {state.replace('_', ' ')}: {title}\n"


def lanes(
    board: Board, slots: Lanes, running: Sequence[StepRecord], screen: Screen, now: float
) -> list[str]:
    """One row for each lane in use, and the whole in a last one."""
    rows = []
    width = max(map(len, board.queued), default=0)
    for lane, queued in board.queued.items():
        here = [step for step in running if board.step(step.id).lane == lane][
            : screen.columns or 80
        ]
        if here or queued:
            load = f"{slots.busy[lane]}/{slots.ceilings[lane] or '∞'}"
            waiting = f" +{queued:,}" if queued else ""
            steps = ", ".join(f"{s.id} {brief(max(0, now - (s.started_at or now)))}" for s in here)
            rows.append(
                f"{paint(lane.ljust(width), 'bold', screen.colour)}  {load + waiting:<9}  {steps}"
            )
    tally = board.tally()
    total = len(board.graph.steps)
    done = total - tally.get(Status.PENDING, 0) - tally.get(Status.RUNNING, 0)
    filled = done * _BAR_SEGMENTS // total
    bar = "█" * filled + "░" * (_BAR_SEGMENTS - filled)
    return [
        *rows[: max(0, (screen.rows or 24) - 2)],
        f"{bar}  {done:,}/{total:,}  {summary(tally)}",
    ]


def redraw(old_rows: int, news: str, rows: Sequence[str]) -> str:
    """Replace the live view. Its rows are cut at the edge, so that each is one line."""
    erase = f"\x1b[{old_rows}F\x1b[J" if old_rows else ""
    return erase + news + "".join(f"\x1b[?7l{row}\x1b[?7h\n" for row in rows)
