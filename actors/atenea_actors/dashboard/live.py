"""The answers that come from the core's memory, through the code that the commands use."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import structs

from atenea import report, repositories
from atenea.commission.records import Step
from atenea.dashboard.answers import Answer, Query, window
from atenea.render.catalog import catalog_data
from atenea.settings import overlay
from atenea_actors import snapshot
from atenea_actors.capabilities.runners import runners_of
from atenea_actors.context import Context
from atenea_actors.dashboard.feed import Feed
from atenea_actors.gateway.backend import BackendNode
from atenea_actors.upkeep.requests import measured
from atenea_wire.failure import not_found
from atenea_wire.mcp import rpc
from atenea_wire.messages import Event, Node, Report

_REPORT_KEPT_S = 1.0  # Unless an event comes first
_LIGHT_KEPT_S = 0.4
_USAGE_KEPT_S = 3.0
_MEASURED_AT_ONCE = 25
_NESTED_SHOWN_MAX = 24
_EVENTS_SHOWN = 50


class Live:
    def __init__(self, context: Context, feed: Feed) -> None:
        self._context = context
        self._feed = feed
        self._report: tuple[int, float, Report] | None = None
        self._usage: dict[tuple[str, int | None], tuple[float, int | None, float | None]] = {}
        self.routes = {
            "snapshot": self._snapshot,
            "overview": self._overview,
            "tree": self._tree,
            "changes": self._changes,
            "metrics": self._metrics,
            "providers": self._providers,
            "catalog": self._catalog,
        }

    async def status(self) -> Report:
        """As `status --json`."""
        taken = snapshot.take(self._context)
        await self._measure(report.walk(taken.tree))
        return taken

    def measured(self) -> dict[str, Any]:
        return measured(self._context, ("", "", ""))

    def details(self, group: str) -> dict[str, Any]:
        """Of its members, by name."""
        members, now_s = self._context.root.children[group].children, time.monotonic()
        return {name: snapshot.describe(node, now_s).details for name, node in members.items()}

    def light(self) -> str:
        """Every answer bears it, so a stream of events must not make each walk the tree."""
        if self._report and time.monotonic() - self._report[1] < _LIGHT_KEPT_S:
            return self._report[2].light
        return self._recent().light

    def _recent(self) -> Report:
        """One walk of the tree serves every tab."""
        serial, now_s = self._feed.last, time.monotonic()
        if (
            not self._report
            or self._report[0] != serial
            or now_s - self._report[1] > _REPORT_KEPT_S
        ):
            self._report = serial, now_s, snapshot.take(self._context)
        return self._report[2]

    async def _measure(self, rows: Iterable[Node]) -> None:
        meter, now_s, measures = snapshot.Meter(self._context), time.monotonic(), 0
        self._usage = {key: kept for key, kept in self._usage.items() if kept[0] > now_s}
        for row in (row for row in rows if row.pid):
            if kept := self._usage.get((row.path, row.pid)):
                _, row.memory_bytes, row.cpu_percent = kept
                continue
            meter(row)
            self._usage[row.path, row.pid] = (
                now_s + _USAGE_KEPT_S,
                row.memory_bytes,
                row.cpu_percent,
            )
            if (measures := measures + 1) % _MEASURED_AT_ONCE == 0:
                await asyncio.sleep(0)

    async def _snapshot(self, query: Query) -> Answer:
        return Answer(await self.status())

    async def _overview(self, query: Query) -> Answer:
        taken = self._recent()
        # A well node with a hint waits for a person: at a gate, or after an operator's `stop`.
        noted = [row for row in report.walk(taken.tree) if not row.well or row.hint]
        noted.sort(key=lambda row: (row.well, row.state != "down"))
        groups = {
            group.path: {
                "states": Counter(row.state for row in group.children),
                "unwell": sum(not row.well for row in report.walk(group)),
            }
            for group in taken.tree.children
        }
        data = structs.asdict(taken) | {
            "groups": groups,
            "attention": list(map(_flat, noted[: query.limit])),
            "attention_total": len(noted),
            "events": self._events(""),
        }
        del data["tree"]
        return Answer(data)

    async def _tree(self, query: Query) -> Answer:
        """One node, a page of its children, and under each the most telling of its own."""
        root = self._recent().tree
        top = next(
            (row for row in report.walk(root) if row.path == (query.name or root.path)), None
        )
        if top is None:
            raise not_found(f'nothing is named "{query.name[:200]}" now')
        if wanted := query.q.strip().lower():
            under = itertools.islice(report.walk(top), 1, None)
            matches = [row for row in under if wanted in row.path.lower() or wanted == row.state]
            shown, cursor = window(matches, query)
            rows = [(row, 0, 0) for row in shown]
        else:
            shown, cursor = window(_telling_first(top.children, query.limit), query)
            rows = [nested for row in shown for nested in _nested(row, 0)]
        await self._measure([top, *(row for row, _, _ in rows)])
        listed = [_flat(row) | {"depth": depth, "more": more} for row, depth, more in rows]
        events = self._events("" if top is root else top.path)
        return Answer({"node": _flat(top), "rows": listed, "events": events}, cursor)

    async def _changes(self, query: Query) -> Answer:
        """Newest first. The cursor is the `seq` that the page before ended at."""
        window((), query)  # To refuse a cursor that is no number
        before, wanted = int(query.cursor or self._feed.last + 1), query.q.strip().lower()
        found = (
            event
            for event in self._feed.history.newest_first(lambda path: wanted in path.lower())
            if event.seq < before and event.at >= query.since
        )
        rows = list(itertools.islice(found, query.limit + 1))
        return Answer(rows[: query.limit], str(rows[-2].seq) if len(rows) > query.limit else None)

    def _events(self, path: str) -> list[Event]:
        under = path and f"{path}/"
        found = self._feed.history.newest_first(lambda at: at == path or at.startswith(under))
        return list(itertools.islice(found, _EVENTS_SHOWN))

    async def _metrics(self, query: Query) -> Answer:
        return Answer(self.measured())

    async def _providers(self, query: Query) -> Answer:
        """What `select` would say of each capability that is served, in one repository."""
        context, found = self._context, self._recent().orchestrator
        assert found is not None
        known = dict(declared := context.settings.repositories)
        for root in {row["root"] for row in self.measured()["rows"]}:
            if all(root != each.root for each in declared.values()):
                known[root] = repositories.undeclared(declared, root)
        name = query.repository or next(iter(declared), min(known, default=""))
        if name and name not in known:
            raise not_found(f'no repository "{name[:200]}" is declared or measured')
        ranked = []
        if repository := known.get(name):
            settings = overlay.applied(context.settings, repository, context.environment)
            for capability in found.serves:
                step = Step("select", capability, repository.id, {})
                ranked.append(runners_of(context).dispatcher.choose(step, repository, settings))
                await asyncio.sleep(0)
        where = {"repository": name, "repositories": sorted(known)}
        return Answer(where | {"funnels": ranked, "health": found.health})

    async def _catalog(self, query: Query) -> Answer:
        """`q` and the cursor are about the tools, of which there may be thousands."""
        found, wanted = {}, query.q.strip().lower()
        for node in self._context.root.children["mcp"].walk():
            if isinstance(node, BackendNode) and node.catalog:
                for name in filter(node.server.allows, node.catalog.tools):
                    if wanted in (full := f"raw.{node.server.id}.{name}").lower():
                        found[full] = node, node.catalog.tools[name]
        shown, cursor = window(list(found.items()), query)
        tools = [
            {
                "name": name,
                "path": node.path,
                "description": rpc.peek(tool.fields.get("description"), str),
            }
            for name, (node, tool) in shown
        ]
        data = catalog_data(self._context.settings, query.name or None)
        return Answer(data | {"tools": tools}, cursor)


def _flat(row: Node) -> dict[str, Any]:
    return structs.asdict(row) | {"children": len(row.children)}


def _telling_first(rows: list[Node], room: int) -> list[Node]:
    """In their own order if all fit."""
    if len(rows) <= room:
        return rows
    return sorted(rows, key=lambda row: (row.well, not (row.restarts or row.hint)))


def _nested(row: Node, depth: int) -> Iterator[tuple[Node, int, int]]:
    """Each row with its depth, and how many of its children are left out."""
    yield row, depth, max(0, len(row.children) - _NESTED_SHOWN_MAX)
    for child in _telling_first(row.children, _NESTED_SHOWN_MAX)[:_NESTED_SHOWN_MAX]:
        yield from _nested(child, depth + 1)
