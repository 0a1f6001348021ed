"""The tree as a report. It reads nodes and asks no actor, so a stuck actor cannot delay it."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Collection

from atenea import report
from atenea.commission import overview
from atenea.store import incidents
from atenea_actors.capabilities.runners import runners_of
from atenea_actors.context import Context
from atenea_actors.traits import Described
from atenea_supervision import lifecycle, usage
from atenea_supervision.lifecycle import Order, Phase
from atenea_supervision.node import Node
from atenea_supervision.process import ProcessNode
from atenea_wire import messages
from atenea_wire.messages import Named, Report
from atenea_wire.version import CONTRACT, VERSION


def take(context: Context) -> Report:
    now_s = time.monotonic()
    taken = Report(
        running=True,
        pid=os.getpid(),
        light="",
        tree=describe(context.root, now_s, context.spawner.frozen()),
        version=VERSION,
        contract=CONTRACT,
        settings=context.settings.source,
        settings_error=context.settings_error,
        reason="shutting down" if context.root.state is Phase.STOPPING else None,
        parent_pid=os.getppid(),
        uptime_s=round(now_s - context.started_s, 3),
        unread_incidents=incidents.count_unread(),
    )
    _add_orchestrator(context, taken)
    taken.light = report.light(taken)
    return taken


def _add_orchestrator(context: Context, taken: Report) -> None:
    """A runner is unwell while something that it serves keeps failing, unless at just one host."""
    taken.orchestrator = found = overview.describe(context.settings, runners_of(context).memory)
    failing = {h.runner: h for h in found.health if h.state != "alive" and not h.subject}
    for row in next(group for group in taken.tree.children if group.path == "runners").children:
        health = failing.get(row.path.removeprefix("runners/"))
        if row.well and (health or found.problem):
            row.well, row.reason = False, found.problem
            if health:
                where = f"{health.implementation} is {health.state} in {health.repository}"
                row.reason, row.hint = f"{where}: {health.reason}", f"atenea restart {row.path}"


def named(context: Context) -> list[Named]:
    families = report.family_by_path(context.settings)
    return [Named(node.path, node.kind, families.get(node.path)) for node in context.root.walk()]


def describe(node: Node, now_s: float, frozen: Collection[int] = ()) -> messages.Node:
    row = messages.Node(
        node.path, node.kind, node.state.value, node.pid, node.restarts, node.reason
    )
    row.children = [describe(child, now_s, frozen) for child in node.children.values()]
    if node.child:
        row.uptime_s = round(now_s - node.child.started_s, 3)
    if node.state in (Phase.DOWN, Phase.RESTARTING):
        row.well = False
        row.hint = f"atenea incidents; atenea restart {node.path}"
    if isinstance(node, ProcessNode) and node.ref:
        _describe_process(node, row, now_s)
    if isinstance(node, Described):
        node.describe(row)
    if row.pid in frozen:
        row.well, row.reason = False, "the process is suspended"
        row.hint = f"atenea signal CONT {_name(node)}, or atenea restart {_name(node)}"
    return row


def _describe_process(node: ProcessNode, row: messages.Node, now_s: float) -> None:
    life = node.life
    row.leases = len(node.leases)
    row.log_lost_bytes = node.log.lost_bytes
    left_s = None if life.deadline_s is None else round(max(0.0, life.deadline_s - now_s), 3)
    if life.phase in (Phase.DOWN, Phase.RESTARTING):
        row.retry_in_s = left_s
        row.hint = f"atenea logs {_name(node)}; atenea restart {_name(node)}"
    elif life.phase is Phase.READY:
        row.idle_in_s = left_s
        if node.has_finished:
            row.note = "finished"
        elif node.reason:  # It has begun to miss its health checks.
            row.well, row.hint = False, f"atenea restart {_name(node)}"
    elif life.phase is not Phase.STOPPED:
        row.well = not life.failures and not node.lack
    elif life.order is Order.HALT:
        row.reason, row.hint = "stopped by an operator", f"atenea start {_name(node)}"
    elif not lifecycle.wanted(life, node.policy):
        row.note = None if node.reason else "starts on demand"
    elif cause := node.stuck_on:
        row.well = False
        row.reason = f"{node.reason}; {cause.obstacle()}".partition("\n")[0]
        row.hint = f"atenea start {_name(cause)}"
    if node.log.problem and row.well:
        row.well, row.reason = False, f"its log cannot be written: {node.log.problem}"


def _name(node: Node) -> str:
    """What to type for it: its last segment, unless another group has one too."""
    root = node.parent and node.parent.parent
    if root is None or root.parent:
        return node.path
    namesakes = sum(node.name in group.children for group in (root, *root.children.values()))
    return node.name if namesakes == 1 and node.name != root.name else node.path


class Meter:
    """Fills in the memory and CPU of rows, with one look for orphans among them all."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._orphans: dict[int, list[int]] | None = None

    def __call__(self, row: messages.Node) -> None:
        node = self._context.find(row.path) if row.pid else None
        if node and node.child:
            with contextlib.suppress(OSError):  # Out of descriptors: the rest is still of use.
                if self._orphans is None:
                    self._orphans = self._context.spawner.orphans.by_mark()
                used = usage.measure(node.child, self._orphans)
                row.memory_bytes, row.cpu_percent = used.memory_bytes, round(used.cpu_percent, 1)
