"""Drawing a commission's report, the funnel's choice, and the receipts that can be resumed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from atenea.commission.records import Outcome, Receipt, Report
from atenea.funnel.select import Selection, Stage
from atenea.funnel.standing import BREAK_IN_SUCCESSES, Standing
from atenea.render.text import brief, columns, count, harmless, labelled, paint

_VERDICTS = {"ok": "green", "failed": "red", "canceled": "amber"}


def draw_report(report: Report, *, trace: bool, colour: bool) -> str:
    pairs = [("run", report.run), ("task", harmless(report.task))]
    pairs.append(("verdict", paint(report.verdict, _VERDICTS[report.verdict], colour)))
    if report.matches is not None:
        pairs.append(("matches", f"{report.matches}"))
    pairs.append(("spent", f"{_ms(report.spent_ms)}, in {_ms(report.elapsed_ms)}"))
    if report.charged_usd is not None:
        pairs.append(("charged", f"${report.charged_usd:.4f}"))
    pairs += [("notice", harmless(notice)) for notice in report.notices]
    for step in report.steps:
        whose = f"{step.id}: " if len(report.steps) > 1 else ""
        pairs += [("notice", harmless(whose + notice)) for notice in step.notices]
        if step.failure:
            text = "\n".join(filter(None, (whose + step.failure, step.raw)))
            pairs.append(("failure", harmless(text)))
    blocks = {"discovered": [found.note for found in report.discoveries]}
    if report.matches is None:
        results = (step.result for step in report.steps if step.result is not None)
        blocks["answer"] = [line for result in results for line in _result(result)]
    if trace:
        blocks["plan"] = [f"wave {n}: {', '.join(ids)}" for n, ids in enumerate(report.waves, 1)]
        blocks["steps"] = [line for step in report.steps for line in _step(step)]
    return labelled(pairs) + "".join(block(title, lines) for title, lines in blocks.items())


def block(title: str, lines: Sequence[str]) -> str:
    body = harmless("\n".join(lines)).replace("\n", "\n  ")
    return f"\n{title}\n  {body}\n" if lines else ""


def _ms(milliseconds: float) -> str:
    return brief(milliseconds / 1000)


def _result(result: dict[str, Any]) -> Iterator[str]:
    for name, value in result.items():
        rows = [value] if isinstance(value, dict) else value
        if isinstance(rows, list):
            yield f"{name} ({len(rows):,})"
            yield from map(_row, rows)
        else:
            yield f"{name}: {_value(value)}"


def _row(row: object) -> str:
    """A place comes first, in the form that an editor opens, and text with lines comes last."""
    if not isinstance(row, dict):
        return f"  {_value(row)}"
    place, cells, texts = [], [], ""
    for name, value in row.items():
        if name == "path" or (name in ("line", "column") and "path" in row):
            place.append(name)
        elif name == "snippet" or (isinstance(value, str) and "\n" in value):
            texts += f"\n{value}".replace("\n", "\n    | ")
        else:
            cells.append(f"{name}={_value(value)}")
    where = ":".join([str(row[name]) for name in ("path", "line", "column") if name in place])
    return "  " + "  ".join([where, *cells] if where else cells).replace("\n", "\\n") + texts


def _value(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _step(step: Outcome) -> Iterator[str]:
    charged = "unmeasured" if step.charged_usd is None else f"${step.charged_usd:.4f}"
    by = f"by {step.implementation or 'nobody'}" + ", from the cache" * step.cached
    yield f"{step.id}  {step.verdict}  {by}  {_ms(step.spent_ms)}"
    yield f"  share ${step.share_usd:.4f}, charged {charged}"
    if step.scope:
        yield f"  scope {', '.join(step.scope)}"
    yield from (f"  {line}" for line in _stages(step.funnel))
    for attempt in step.attempts:
        end = f"{attempt.failure_kind}: {attempt.failure}" if attempt.failure_kind else "ok"
        yield f"  attempt {attempt.implementation}  {_ms(attempt.duration_ms)}  {end}"


def _stages(stages: Iterable[Stage]) -> Iterator[str]:
    for stage in stages:
        kept = ", ".join(stage.kept) or "-"
        yield f"{stage.name:<11} {stage.entered} in -> {stage.left} out: {kept}"
        yield from (f"  dropped {drop.implementation}: {drop.reason}" for drop in stage.dropped)


def draw_selection(selection: Selection) -> str:
    pairs = [("capability", selection.capability), ("repository", selection.repository)]
    pairs.append(("chosen", selection.chosen or "-"))
    if selection.chosen:
        pairs.append(("because", selection.why))
    pairs += [("notice", notice) for notice in selection.notices]
    ranking = columns([_standing(each) for each in selection.ranking]).splitlines()
    funnel = block("funnel", list(_stages(selection.stages)))
    return harmless(labelled(pairs)) + funnel + block("ranking", ranking)


def _standing(each: Standing) -> tuple[str, ...]:
    basis = "measured" if each.measured else "estimated"
    record = f"{count(each.attempts, 'attempt')} here"
    if each.attempts:
        record += f", {each.successes or 'none'} of them successful"
    if each.breaking_in:
        record += f"; in break-in until {BREAK_IN_SUCCESSES} succeed"
    quality = "untested" if each.quality is None else f"{each.quality:.0%}"
    cost = f"{brief(each.duration_s)} and {each.tokens:,.0f} tokens, {basis}"
    return each.implementation, each.health.state, cost, f"quality {quality}", record


def resumable(receipt: Receipt) -> dict[str, Any]:
    passed = sum(step.verdict == "ok" for step in receipt.steps)
    row = {"id": receipt.id, "task": receipt.task, "verdict": receipt.verdict or "open"}
    return row | {"passed": passed, "steps": len(receipt.plan.steps)}


def draw_resumable(rows: Sequence[dict[str, Any]]) -> str:
    table = [
        (
            r["id"],
            r["verdict"],
            f"{r['passed']} of {r['steps']} passed",
            " ".join(r["task"][:100].split()),
        )
        for r in rows
    ]
    return harmless(columns(table)) or "nothing to resume\n"
