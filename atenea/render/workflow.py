"""A run's record, drawn for a terminal, as Markdown and as a Mermaid graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from atenea.render.progress import COLOURS, status_word
from atenea.render.text import brief, columns, count, harmless, labelled, paint
from atenea.workflow.compiler import usd
from atenea.workflow.digest import SHOWN_CHARACTERS
from atenea.workflow.points import Checklist, plain
from atenea.workflow.record import Header, Record, State, Status
from atenea.workflow.view import GateView, RunView, StepView, summary
from atenea_supervision.logs import timestamp
from atenea_wire.messages import Screen

_PATH_SHOWN_MAX = 12
_CELL_MAX_CHARACTERS = 100
_FILLS = {
    "green": "#cfe8cf",
    "red": "#f4c7c3",
    "amber": "#fce8b2",
    "dim": "#e0e0e0",
    "cyan": "#c6dafc",
}


def one_line(text: str, limit: int = _CELL_MAX_CHARACTERS) -> str:
    line = " ".join(harmless(text[: limit * 4]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def opening(record: Record) -> str:
    steps = count(len(record.graph.steps), "step")
    where = one_line(record.header.repository)
    if done := sum(step.status is Status.OK for step in record.steps.values()):
        where += f", {done:,} of them ok already"
    return f"run {record.header.id}  {one_line(record.header.task)}  ({steps} in {where})\n"


def outcome(record: Record, points: Checklist, commands: Sequence[str], screen: Screen) -> str:
    header = record.header
    well = header.tally.keys() == {Status.OK}
    state = paint(header.state, "green" if well else "red", screen.colour)
    latest_s = max(0.0, (header.ended_at or 0) - (header.started_at or 0))
    in_all = f" ({brief(header.seconds)} in all)" if header.seconds > latest_s else ""
    lines = [f"run {header.id} {state} in {brief(latest_s)}{in_all}: {summary(header.tally)}"]
    if header.reason:
        lines.append(harmless(header.reason))
    if record.graph.budget_usd or record.spent_usd is not None:
        lines.append(f"spent {_spent(record.spent_usd)} of {usd(record.graph.budget_usd)}")
    if points.points:
        lines.append(harmless(points.markdown))
    return "\n".join([*lines, *(f"→ {command}" for command in commands)]) + "\n"


def detail(run: RunView, screen: Screen, *, steps: bool = True) -> str:
    parts = [labelled([(label, harmless(text)) for label, text in _facts(run)])]
    if steps:
        parts.append(_table(run.steps, screen, planned=run.gates[0].decision != "approved"))
    if run.plan.points:
        parts.append(harmless(run.plan.markdown) + "\n")
    parts.append(columns([_gate(gate) for gate in run.gates]))
    if (last := run.gates[-1]).adds:
        replaces = f", in place of {', '.join(last.replaces)}" if last.replaces else ""
        parts.append(
            f"gate {last.ordinal} adds{replaces}:\n" + _table(last.adds, screen, planned=True)
        )
    if run.activity:
        rows = [
            (str(a.cursor), a.at, a.step, a.status, one_line(a.reason or "")) for a in run.activity
        ]
        more = f"--activity-after {run.activity_cursor} shows more\n" * run.activity_has_more
        parts.append(columns(rows) + more)
    if run.next:
        parts.append("".join(f"→ {command}\n" for command in run.next))
    return "\n".join(parts)


def listing(headers: Sequence[Header]) -> str:
    rows = [
        (
            h.id,
            h.state,
            timestamp(h.created_at)[:19] + "Z",
            brief(h.seconds) if h.seconds else "",
            summary(h.tally),
            one_line(h.repository, 30),
            one_line(h.task, 60),
        )
        for h in headers
    ]
    headings = ("ID", "STATE", "CREATED", "TOOK", "STEPS", "REPOSITORY", "TASK")
    return (
        columns([headings, *rows]) if rows else "no runs; `atenea workflow run PLAN` starts one\n"
    )


def compact(run: RunView) -> str:
    points = f"; {run.plan.accepted}/{run.plan.total} points" if run.plan.points else ""
    lines = [f"{run.id}  {run.state}  {run.summary}{points}", *(f"→ {c}" for c in run.next)]
    return "\n".join(lines) + "\n"


def markdown(run: RunView) -> str:
    facts = [f"- **{label}:** {plain(text)}" for label, text in _facts(run)]
    headings = ("Step", "Status", "Attempt", "Lane", "Took", "Queued", "Spent", "Reason")
    rows: list[tuple[str, ...]] = [headings, ("---",) * len(headings)]
    for step in run.steps:
        cells = (
            *_progress(step),
            _spent(step.spent_usd) if step.agent else "",
            one_line(step.reason or ""),
        )
        rows.append(tuple(map(plain, cells)))
    table = [f"| {' | '.join(row)} |" for row in rows]
    gates = [f"- {plain(' '.join(_gate(gate)))}" for gate in run.gates]
    points = [[run.plan.markdown]] if run.plan.points else []
    blocks = [[f"# {plain(run.task)}"], facts, *points, table, gates]
    return harmless("\n\n".join(map("\n".join, blocks))) + "\n"


def mermaid(run: RunView) -> str:
    """Nodes are numbered, since an id such as `end` is a keyword there."""
    names = {step.id: f"s{number}" for number, step in enumerate(run.steps)}
    lines = [f'{names[s.id]}["{s.id}<br/>{s.status}"]:::{s.status}' for s in run.steps]
    for step in run.steps:
        name = names[step.id]
        lines += (f"{names[need]} --> {name}" for need in step.needs)
        lines += (f"{names[other]} -. after .-> {name}" for other in step.after)
        if step.subject:
            lines.append(f"{names[step.subject]} == subject ==> {name}")
    for status in run.tally:
        lines.append(
            f"classDef {status} fill:{_FILLS.get(COLOURS.get(status, ''), '#ffffff')},color:#000"
        )
    return "flowchart LR\n" + "".join(f"    {line}\n" for line in lines)


def _facts(run: RunView) -> Iterator[tuple[str, str]]:
    yield "run", f"{run.id}  {run.state}" + (f": {run.reason}" if run.reason else "")
    yield "task", run.task
    if run.criterion:
        yield "criterion", run.criterion
    yield "repository", f"{run.repository}  {run.root}"
    yield "created", run.created_at
    yield "steps", run.summary
    if run.state not in (State.UNLAUNCHED, State.REJECTED):
        yield (
            "time",
            f"{brief(run.seconds)}; its steps spent {brief(run.queued_s)} queued for lanes",
        )
    if path := run.critical_path:
        if len(path) > _PATH_SHOWN_MAX:
            half = _PATH_SHOWN_MAX // 2
            path = [*path[:half], f"({len(path) - 2 * half:,} more)", *path[-half:]]
        yield "critical path", f"{' → '.join(path)}  ({brief(run.critical_s)})"
    if any(step.agent for step in run.steps):
        shares = f"{usd(run.allocated_usd)} of {usd(run.grant_usd)} allocated"
        yield "money", f"{shares}; spent: {_spent(run.spent_usd)}"


def _spent(amount_usd: float | None) -> str:
    return "unmeasured" if amount_usd is None else usd(amount_usd)


def _progress(step: StepView) -> tuple[str, ...]:
    timed = step.attempt > 0
    return (
        step.id,
        status_word(step.status, step.completeness),
        str(step.attempt or ""),
        step.lane,
        brief(step.seconds) if timed and step.status is not Status.RUNNING else "",
        brief(step.queued_s) if timed else "",
    )


def _table(steps: Sequence[StepView], screen: Screen, *, planned: bool) -> str:
    """Before it runs, all that an approval covers matters. Afterwards, how it went."""
    if planned:
        return columns(
            [("STEP", "LANE", "EFFECTS", "SHARE", "WAITS FOR", "DOES"), *map(_intent, steps)]
        )
    priced = any(step.spent_usd is not None for step in steps)
    rows: list[tuple[str, ...]] = [
        ("STEP", "STATUS", "ATTEMPT", "LANE", "TOOK", "QUEUED", "SPENT" * priced, "")
    ]
    for step in steps:
        spent = _spent(step.spent_usd) if priced and step.agent else ""
        rows.append((*_progress(step), spent, one_line(step.reason, 200) if step.reason else ""))
    heading, *lines = columns(rows).splitlines()
    if screen.colour:
        lines = [
            paint(line, COLOURS.get(s.status)) if s.status is not Status.OK else line
            for line, s in zip(lines, steps, strict=True)
        ]
    return "\n".join([heading, *lines]) + "\n"


def _intent(step: StepView) -> tuple[str, ...]:
    edges = dict.fromkeys((*step.needs, *step.after, *filter(None, [step.subject])))
    does = " ".join(harmless(f"{step.agent}: {step.does}" if step.agent else step.does).split())
    share = usd(step.share_usd) if step.share_usd else ""
    return step.id, step.lane, ",".join(step.effects), share, one_line(", ".join(edges), 40), does


def _gate(gate: GateView) -> tuple[str, ...]:
    answer = f"{gate.answered_at} by {gate.hand}" if gate.answered_at else f"since {gate.asked_at}"
    digest = gate.digest[:SHOWN_CHARACTERS]
    return (
        f"gate {gate.ordinal}",
        gate.kind,
        digest,
        gate.decision,
        harmless(answer),
        one_line(gate.reason or ""),
    )
