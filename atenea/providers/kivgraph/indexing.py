"""Whether the graph can be trusted, and building it anew."""

from __future__ import annotations

import asyncio
import contextlib
from typing import Any

import msgspec

from atenea.commission.attempt import Withdrawn
from atenea.providers.contract import find_program
from atenea.providers.kivgraph.graph import Graph
from atenea.providers.kivgraph.shapes import Indexed, IndexEvent, Status
from atenea.settings.environment import as_table
from atenea.settings.values import format_duration
from atenea_supervision.spawner import Command
from atenea_wire.failure import Failure, Kind, not_found, unavailable

_LOOK_AGAIN_S = 0.1  # kivgraph announces no new generation.
_REBUILD = "`atenea ask graph.ensure_fresh --allow write` builds it"


class Indexer:
    def __init__(self) -> None:
        self._building = asyncio.Lock()

    async def require_usable(self, graph: Graph) -> None:
        """An unfit graph is no fault of the provider's, which is asked again once it is rebuilt."""
        status = await graph.status()
        if graph.name and graph.table.auto_reindex_registered and _is_stale(graph, status):
            async with self._building:
                if _is_stale(graph, status := await graph.status()):
                    status = await _rebuild(graph)
                    graph.notice("the graph was out of date, and was rebuilt")
        if status.is_empty:
            raise Withdrawn(Kind.UNAVAILABLE, f"kivgraph's index is empty; {_REBUILD}")
        if not graph.name:
            raise Withdrawn(Kind.UNAVAILABLE, _unregistered(graph))
        if _is_stale(graph, status):
            late = f"the sources have changed since kivgraph's graph was built; {_REBUILD} again"
            raise Withdrawn(Kind.UNAVAILABLE, late)
        if not status.is_fresh:
            graph.notice("kivgraph cannot say whether files have changed since it indexed them")

    async def index(self, graph: Graph) -> dict[str, Any]:
        async with self._building:
            status = await _rebuild(graph)
        return {"status": status.status, "nodes": status.symbols, "edges": status.edges}

    async def ensure_fresh(self, graph: Graph) -> dict[str, Any]:
        async with self._building:
            status = await graph.status()
            if rebuilt := not (status.is_fresh and graph.name) or _is_stale(graph, status):
                status = await _rebuild(graph)
        if _is_stale(graph, status):
            raise unavailable("the sources changed while the graph was being built; ask again")
        state = "fresh" if status.is_fresh else "unverified"
        return {"status": state, "generation": status.snapshot_id or 0, "rebuilt": rebuilt}


def _is_stale(graph: Graph, status: Status) -> bool:
    content, entry = status.content_freshness, graph.entry(status)
    if content and content.state in ("fresh", "stale"):
        return not status.is_fresh
    return bool(entry and entry.moved)


def _unregistered(graph: Graph) -> str:
    return f"kivgraph's graph does not cover {graph.root}; register it there, and then {_REBUILD}"


async def _rebuild(graph: Graph) -> Status:
    """Returns once the server answers from what was built."""
    built = await _run_indexer(graph)
    generation = int(built.generation_id) if str(built.generation_id).isdecimal() else 1
    try:
        async with asyncio.timeout(graph.table.timeout):
            await graph.far.refresh()
            if "graph_status" not in await graph.far.tools():
                await graph.far.replace("it started before there was a graph")
            while ((status := await graph.status()).snapshot_id or 0) < generation:
                await asyncio.sleep(_LOOK_AGAIN_S)
    except TimeoutError:
        raise unavailable(
            f"generation {generation} was built, but kivgraph's server has not published it within "
            f"{format_duration(graph.table.timeout)}; do both use the same state directory?"
        ) from None
    if status.is_empty:
        raise unavailable("kivgraph built an index with no symbols in it")
    if not graph.name:
        raise not_found(_unregistered(graph))
    return status


async def _run_indexer(graph: Graph) -> Indexed:
    table = graph.table
    environment = {**graph.question.environment, **as_table(table.index_env)}
    if not (program := find_program(table.binary, environment)):
        raise unavailable(f'"{table.binary}" was not found; see orchestrator.kivgraph.binary')
    try:
        async with asyncio.timeout(table.index_timeout):
            argv = [program, "index", "--full", "--json"]
            ran = await graph.host.run(Command(argv, "/", environment))
    except TimeoutError:
        late = f"indexing took longer than index_timeout, {format_duration(table.index_timeout)}"
        raise Failure(Kind.TIMEOUT, late) from None
    result = None
    for line in ran.out.splitlines()[-100:]:
        with contextlib.suppress(msgspec.DecodeError, UnicodeError):
            result = msgspec.json.decode(line, type=IndexEvent).result or result
    if ran.code != 0 or result is None or not result.passed:
        why = result.error if result else "it printed no result"
        raise unavailable(
            f"kivgraph index failed, with status {ran.code}: {why}\n{ran.err}".strip()
        )
    return result
