"""The status screen: what is wrong, and what to type next."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from atenea.render.text import amount, brief, count, harmless, labelled, paint
from atenea_wire.messages import Node, Orchestration, Report, Screen

_HEADINGS = ("", "STATE", "PID", "UP", "RESTARTS", "MEMORY", "CPU", "PORT")
_WELL_SHOWN_MAX = 16  # More healthy siblings than this fold into one line.
_NOTABLE_SHOWN_MAX = 5
_OUTPUT_LINES = 3
_COLOURS = {"ready": "green", "running": "green", "stopped": "dim", "down": "red"}


class _Row(NamedTuple):
    branch: str
    node: Node


class _Line(NamedTuple):
    branch: str
    text: str
    colour: str | None = None


def as_json(value: object) -> str:
    """One line. A terminal obeys C1 controls, which JSON does not escape by itself."""
    try:
        text = msgspec.json.encode(value).decode()
    except UnicodeEncodeError:  # A path or a variable that is not UTF-8
        import json

        text = json.dumps(msgspec.to_builtins(value), ensure_ascii=False, separators=(",", ":"))
        text = text.translate(dict.fromkeys(range(0xD800, 0xE000), "\ufffd"))
    if not text.isascii():
        text = re.sub("[\x80-\x9f]", lambda control: f"\\u{ord(control[0]):04x}", text)
    return text + "\n"


def draw(
    report: Report,
    screen: Screen,
    *,
    fold: bool = True,
    measure: Callable[[Node], None] | None = None,
) -> str:
    """`measure` fills in memory and CPU, and is asked only about the rows that are drawn."""
    items = list(_items(report.tree, "", "", fold))
    rows = [item for item in items if isinstance(item, _Row)]
    if measure:
        for row in rows:
            measure(row.node)
    cells = [_HEADINGS, *(_cells(row, top=row is rows[0]) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    padded = (list(map(str.ljust, line, widths)) for line in cells)
    lines = [paint("  ".join(next(padded)).rstrip(), "dim", screen.colour)]
    for item in items:
        if isinstance(item, _Row):
            name, state, *rest = next(padded)
            state = paint(state, _colour(item.node), screen.colour)
            note = paint(harmless(_note(item.node)), "dim", screen.colour)
            lines.append("  ".join([name, state, *rest, note]).rstrip())
        else:
            text = harmless(item.text).expandtabs(4).replace("\n", " ")
            if screen.columns and item.colour == "dim":
                text = text[: max(20, screen.columns - len(item.branch))]
            lines.append(item.branch + paint(text, item.colour, screen.colour))
    footer = "\n" + _footer(report.orchestrator) if report.orchestrator and fold else ""
    return _header(report, screen) + "\n" + "\n".join(lines) + "\n" + footer


def _header(report: Report, screen: Screen) -> str:
    light = paint(report.light, report.light, screen.colour)
    state = report.reason or "running"
    if report.running and report.uptime_s is not None:
        state += f", pid {report.pid}, up {brief(report.uptime_s)}"
    pairs = [("atenea", f"{light}  {state}"), ("settings", harmless(report.settings))]
    if report.orchestrator and (missing := report.orchestrator.missing):
        drift = f"lacks {count(len(missing), 'shipped implementation')}: {', '.join(missing)}"
        pairs.append(("catalog", drift))
    if report.settings_error:
        kept = "\nthe last good settings stay in force; mend the file" if report.running else ""
        pairs.append(("error", paint(harmless(report.settings_error), "red", screen.colour) + kept))
    if report.unread_incidents:
        pairs.append(("incidents", f"{report.unread_incidents:,} unread → atenea incidents"))
    return labelled(pairs)


def _footer(found: Orchestration) -> str:
    serves = ", ".join(found.serves) or "-"
    if not found.capabilities:
        serves += '  (the catalog is empty; extends = "builtin" brings in the shipped one)'
    pairs = [("serves", serves)]
    if found.no_runner:
        groups = (
            ", ".join(names) if len(names) <= 2 else f"{len(names)} of {provider}"
            for provider, names in found.no_runner.items()
        )
        pairs.append(("no runner", ", ".join(groups)))
    funnel = f"ranking on {count(found.attempts, 'measured attempt')}"
    if not found.measuring:
        funnel = "measuring is off: ranking on declared estimates for good"
    elif not found.attempts:
        funnel = found.problem or "nothing measured yet"
    clients = ", ".join(found.clients) + " (inherited)" * found.clients_inherited
    parallel = found.max_parallel or "no ceiling"
    pairs += [
        ("standing", ", ".join(found.standing)),
        ("clients", clients),
        ("budget", f"${found.budget_usd:.2f} a commission    parallel  {parallel}"),
        ("funnel", f"{funnel}    runs  {found.receipts or 'off'}"),
    ]
    if found.look_then_act:
        pairs.append(("desktop", "look_then_act is on: a chat may act on a screen it has read"))
    health = sorted(found.health, key=lambda each: each.state == "alive")
    lines = [
        f"{each.implementation} {each.state} "
        + (f"at {each.subject}" if each.subject else f"in {each.repository}")
        + (f": {each.reason}" if each.reason else "")
        for each in health[:_NOTABLE_SHOWN_MAX]
    ]
    if (more := len(health) - len(lines)) > 0:
        lines.append(f"and {more:,} more → atenea status --json")
    if lines:
        pairs.append(("health", "\n".join(lines)))
    return harmless(labelled(pairs))


def _items(node: Node, branch: str, indent: str, fold: bool) -> Iterator[_Row | _Line]:
    yield _Row(branch, node)
    shown, folded = _fold(node.children) if fold else (node.children, [])
    yield from _trouble(node, indent + ("│  " if node.children else "   "), fold)
    if fold and node.path == "control" and [child.well for child in shown] == [True]:
        return  # Whoever reads this has reached that endpoint.
    empty = [
        c
        for c in shown
        if fold and c.kind == "supervisor" and c.well and not (c.children or c.note)
    ]
    shown = [child for child in shown if child not in empty] if empty else shown
    for position, child in enumerate(shown, 1):
        last = position == len(shown) and not folded and not empty
        fork, stem = ("└─ ", "   ") if last else ("├─ ", "│  ")
        yield from _items(child, indent + fork, indent + stem, fold)
    if empty:
        fork = "├─ " if folded else "└─ "
        yield _Line(indent + fork, f"{', '.join(map(_name, empty))}: empty", "dim")
    if folded:
        states = Counter(child.state for child in folded)
        tally = ", ".join(f"{number:,} {state}" for state, number in states.most_common())
        span = f"{_name(folded[0])} … {_name(folded[-1])}"
        colour = None if all(child.well for child in folded) else "amber"
        yield _Line(indent + "└─ ", f"{span}: {tally} → atenea status {node.path}/", colour)


def _fold(children: list[Node]) -> tuple[list[Node], list[Node]]:
    """Those to draw, and those to count. The unwell come first, then any with a history."""
    unwell = [child for child in children if not child.well]
    well = [child for child in children if child.well]
    if len(well) > _WELL_SHOWN_MAX:
        well = [child for child in well if child.restarts or child.hint or child.children]
        well = well[:_NOTABLE_SHOWN_MAX]
    keep = {id(child) for child in (*unwell[:_NOTABLE_SHOWN_MAX], *well)}
    if len(children) - len(keep) <= 1:
        return children, []
    return [c for c in children if id(c) in keep], [c for c in children if id(c) not in keep]


def _trouble(node: Node, indent: str, fold: bool) -> Iterator[_Line]:
    if node.well:
        return
    if node.reason:
        cause, *output = node.reason.split("\n")
        if node.retry_in_s is not None:
            cause += f"; next try in {brief(node.retry_in_s)}"
        yield _Line(indent, cause, "red" if node.state == "down" else "amber")
        for line in output[-_OUTPUT_LINES:] if fold else output:
            yield _Line(indent, f"> {line}", "dim")
    if node.hint:
        yield _Line(indent, f"→ {node.hint}", "cyan")


def _name(node: Node) -> str:
    return node.path.rpartition("/")[2]


def _colour(node: Node) -> str:
    return _COLOURS.get(node.state, "amber") if node.well or node.state == "down" else "amber"


def _cells(row: _Row, top: bool) -> tuple[str, ...]:
    node = row.node
    ports = "→".join(str(port) for port in (node.listen, node.port) if port)
    return (
        row.branch + harmless(node.path if top else _name(node)),
        node.state,
        str(node.pid or ""),
        "" if node.uptime_s is None else brief(node.uptime_s),
        str(node.restarts) if node.restarts or node.lifecycle else "",
        "" if node.memory_bytes is None else amount(node.memory_bytes),
        "" if node.cpu_percent is None else f"{node.cpu_percent:.0f}%",
        ports,
    )


def _note(node: Node) -> str:
    notes = [node.note]
    if node.well:
        notes.append(node.reason and node.reason.partition("\n")[0])
        if node.leases and node.lifecycle == "on_demand":
            notes.append(count(node.leases, "user"))
        if node.idle_in_s is not None:
            notes.append(f"idles out in {brief(node.idle_in_s)}")
    if node.log_lost_bytes:
        notes.append(f"{amount(node.log_lost_bytes)} of output lost")
    hint = f" → {node.hint}" if node.well and node.hint else ""
    return ", ".join(filter(None, notes)) + hint
