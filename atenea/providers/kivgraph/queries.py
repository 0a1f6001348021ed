"""Each capability that reads the graph, as calls to kivgraph's tools."""

from __future__ import annotations

import asyncio
import os
from typing import Any

import msgspec

from atenea.confinement import is_sensitive
from atenea.providers.kivgraph import changes, shapes
from atenea.providers.kivgraph.graph import PAGE_MAX, Graph
from atenea.providers.kivgraph.shapes import Page, Symbol
from atenea.providers.symbols import asking
from atenea.render.text import count
from atenea_wire.failure import Failure, Kind, invalid, not_found, unavailable

Result = dict[str, Any]
_WALK = "cursor edge_kinds confidence include_derived"
_CHANGED_MAX = 200  # Symbols whose impact is followed
_INTENT_MAX = 400


async def status(graph: Graph) -> Result:
    found = await graph.status()
    keys = "status snapshot_built_at symbols edges files repositories unresolved"
    row = {key: getattr(found, key) for key in keys.split()} | {
        "snapshot_id": found.snapshot_id or 0
    }
    if content := found.content_freshness:
        row |= {"content_state": content.state, "content_generation": content.generation}
    graph.answer.indexed = bool(graph.name) and not found.is_empty
    if not graph.answer.indexed:
        graph.notice(f"kivgraph's graph does not cover {graph.root}")
    return {"snapshot": [row]}


async def repositories(graph: Graph) -> Result:
    asked = graph.passed("cursor") | {"limit": _limit(graph)}
    if (await graph.status()).is_empty:
        raise unavailable("kivgraph's index is empty")
    page = await graph.ask("list_repositories", list[shapes.Repository], asked)
    rows = [{"derived": False, "moved": False} | row for row in msgspec.to_builtins(page.results)]
    return {"repositories": rows} | _rest(graph, page)


async def overview(graph: Graph) -> Result:
    payload, kind = graph.payload, graph.payload.get("kind", "")
    page, path = asking.page(payload, PAGE_MAX, PAGE_MAX), graph.bounds.resolve(payload["file"])
    depth = asking.depth(payload)
    by_file: dict[str, list[Symbol]] = {}
    for symbol in await graph.declared_in(path or "."):
        by_file.setdefault(symbol.path, []).append(symbol)
    rows = []
    for file in sorted(by_file):
        found = await asyncio.to_thread(graph.sources.outline, file, by_file[file], depth)
        named = {} if file == path else {"path": file}
        rows += [row | named for row in found if kind in ("", row["kind"])]
    if len(rows) > page.stop:
        graph.answer.cut = asking.more(page.stop)
    return {"symbols": rows[page]}


async def search(graph: Graph) -> Result:
    asked = graph.passed("kind cursor") | _within(graph)
    asked["name"] = asking.words(graph.payload, "query", 400)
    asked["mode"] = graph.payload.get("mode", "substring")
    asked["limit"] = asking.number(graph.payload, "limit", 50, 1, 200)
    page = await graph.ask("find_symbol", list[Symbol], asked)
    rows = _ranked(graph.own(page.results), "name kind path line end_line stable_key?")
    return {"matches": rows} | _rest(graph, page)


async def get(graph: Graph) -> Result:
    key = asking.words(graph.payload, "stable_key", 4096)
    symbol = (await graph.ask("get_symbol", Symbol, {"stable_key": key})).results
    return {"symbol": [_here(graph, symbol).row("path line name kind")]}


async def definition(graph: Graph) -> Result:
    symbol = _here(graph, await graph.subject(exactly=True))
    return {"location": (await graph.with_snippets([symbol.row("path line")]))[0]}


async def references(graph: Graph) -> Result:
    found = graph.own(await graph.references(await graph.subject(), "incoming"))
    rows = [
        {"path": path, "line": line} for path, line in sorted({(s.path, s.line) for s in found})
    ]
    if rows:
        graph.notice("each line is that of the declaration which holds the use")
    return {"locations": await graph.with_snippets(rows)}


async def implementations(graph: Graph) -> Result:
    asked = graph.passed("cursor detection language") | {"limit": _limit(graph)}
    asked |= {"paths": asking.scope(graph.payload, graph.root), "repo": graph.name}
    asked |= (await graph.subject()).selector
    page = await graph.ask("find_implementations", shapes.Implementations, asked)
    found = graph.own(page.results.implementations)
    keys = "path line repository qualified_name language edge_kind "
    keys += "stable_key? confidence? provenance? detection?"
    rows = [s.row(keys) | {"resolution": "exact"} for s in found if _is_exact(s)]
    if len(rows) < len(found):
        left = count(len(found) - len(rows), "row")
        graph.answer.cut = f"left out {left}: only exact ones in Go and TypeScript are reported"
    result = {"locations": await graph.with_snippets(rows), "total": page.total}
    result["coverage"] = msgspec.to_builtins(page.coverage or shapes.Coverage())
    known = {"snapshot_id": page.snapshot_id, "coverage_notes": page.guidance and [page.guidance]}
    known["completeness"] = page.completeness and page.completeness.verdict  # type: ignore[assignment]
    return result | {key: item for key, item in known.items() if item} | _rest(graph, page)


def _is_exact(symbol: Symbol) -> bool:
    return symbol.language in ("go", "typescript") and symbol.confidence.startswith("EXACT")


async def consumers(graph: Graph) -> Result:
    wanted = graph.payload.get("resolution", "")
    if wanted not in ("", "exact_symbol", "package", "candidate", "unresolved"):
        raise invalid("resolution: choose from exact_symbol, package, candidate, unresolved")
    selector = (await graph.subject()).selector
    found = await graph.every(
        "find_cross_repo_consumers", shapes.Consumers, lambda it: it.consumers, **selector
    )
    rows = (
        {"repository": each.repository, "resolution": each.category}
        | ({"path": each.file_path} if each.file_path else {})
        for each in found
        if wanted in ("", each.category)
    )
    return {"consumers": list(rows)}


async def dependencies(graph: Graph) -> Result:
    asked = _walk(graph) | graph.passed("to to_path") | (await graph.subject()).selector
    if not asked["depth"]:  # Which kivgraph would take for its default
        return {"dependencies": [], "reached": 0, "deepest_depth": 0, "truncated": False}
    page = await graph.ask("trace_dependencies", shapes.Trace, asked)
    trace, nodes = page.results, page.results.nodes or []
    keys = "repository name qualified_name kind path line end_line depth reached_from "
    result: Result = {
        "dependencies": [s.row(keys + "via_kind via_confidence via_provenance") for s in nodes],
        "reached": trace.reached or len(nodes),
        "deepest_depth": trace.deepest_depth or max((node.depth for node in nodes), default=0),
    }
    if trace.witness_to:
        result |= {"witness_to": trace.witness_to, "witness_hops": trace.witness_hops}
    return result | _rest(graph, page, trace.traversal_truncated)


async def symbol_impact(graph: Graph) -> Result:
    asked = _walk(graph) | (await graph.subject()).selector
    if not asked["depth"]:
        return {"symbols": [], "truncated": False}
    page = await graph.ask("get_blast_radius", shapes.Radius, asked)
    rows = [s.row("repository path name kind line depth") for s in page.results.symbols or ()]
    return {"symbols": rows} | _rest(graph, page, page.results.traversal_truncated)


async def code_impact(graph: Graph) -> Result:
    payload, environment = graph.payload, graph.question.environment
    depth, scope = asking.number(payload, "depth", 3, 0, 5), asking.scope(payload, graph.root)
    baseline = asking.words(payload, "baseline", 400)
    spans = await changes.since(graph.host, graph.root, environment, baseline)
    files = [path for path in spans if not is_sensitive(path, graph.bounds.sensitive)]
    files = [path for path in files if asking.covers(scope, path)]
    changed = [symbol for path in files for symbol in await _changed(graph, path, spans[path])]
    if len(changed) > _CHANGED_MAX and depth:
        graph.answer.cut = f"only the first {_CHANGED_MAX} changed symbols were followed"

    def rows_of(radius: shapes.Radius) -> list[Symbol] | None:
        if radius.traversal_truncated:
            graph.answer.cut = "kivgraph stopped at its limit of nodes; lower the depth"
        return radius.symbols

    reached = list(changed)
    for symbol in changed[: _CHANGED_MAX if depth else 0]:
        asked = symbol.selector | {"depth": depth}
        reached += await graph.every("get_blast_radius", shapes.Radius, rows_of, **asked)
    nearest: dict[object, Symbol] = {}
    for s in sorted(reached, key=lambda s: (s.depth, s.path, s.line)):
        nearest.setdefault((s.repository, s.path, s.line, s.name), s)
    rows = [s.row("path line name kind depth") for s in graph.own(nearest.values())]
    return {"changed_files": files, "affected_symbols": await graph.with_snippets(rows)}


async def _changed(graph: Graph, path: str, spans: list[changes.Span]) -> list[Symbol]:
    if not spans:
        graph.notice("what used a deleted or binary file is not followed")
        return []
    try:
        declared = await graph.declared_in(path)
    except Failure as failure:
        if failure.kind is not Kind.NOT_FOUND:
            raise
        return []  # Not a file that kivgraph indexes
    return [s for s in declared if any(changes.touches(span, s.line, s.end_line) for span in spans)]


async def intent_search(graph: Graph) -> Result:
    asked = graph.passed("path_prefix kind") | {"repo": graph.name}
    intent = asking.words(graph.payload, "intent", _INTENT_MAX)
    page = await _by_intent(graph, intent, asking.number(graph.payload, "limit", 10, 1, 50), asked)
    found, keys = page.results, "name qualified_name kind path line end_line match terms"
    return {
        "matches": _ranked(graph.own(found.symbols), keys),
        "term_diagnostics": msgspec.to_builtins(found.terms or []),
        "unmatched_terms": found.unmatched_terms or [],
    } | _rest(graph, page)


async def context(graph: Graph) -> Result:
    task, lines = (
        asking.words(graph.payload, "task", 16_000),
        asking.snippet_lines(graph.payload, 30),
    )
    if len(task.encode()) > _INTENT_MAX:
        graph.notice(f"kivgraph was given only the first {_INTENT_MAX} bytes of the task")
        task = task.encode()[:_INTENT_MAX].decode(errors="ignore")
    limit = min(50, asking.number(graph.payload, "limit", 20, 1, 200))
    page = await _by_intent(graph, task, limit, _within(graph))
    found = graph.own(page.results.symbols)
    result = {"symbols": [s.row("name kind path line") for s in found]} | _rest(graph, page)
    if lines:
        result |= await asyncio.to_thread(graph.sources.bodies, [(s.path, s) for s in found], lines)
    return result


async def source(graph: Graph) -> Result:
    wanted, lines = (
        graph.payload["symbols"],
        asking.number(graph.payload, "context_lines", 0, 0, 100),
    )
    if not 1 <= len(wanted) <= 20:
        raise invalid("symbols: name from 1 to 20")
    selectors = []
    for each in wanted:
        # Without a path, kivgraph would find the name in any file, also a sensitive one.
        graph.bounds.open(each["path"]).close()
        path = graph.bounds.resolve(each["path"])
        selectors.append(each | {"repository": graph.name, "path": path})
    text = await graph.text("get_source", {"symbols": selectors, "context_lines": lines})
    if not text:
        raise Failure(Kind.UNSPECIFIED, "kivgraph's get_source answered with no text")
    if " trimmed " in text.partition("\n")[0]:
        graph.answer.cut = "kivgraph left some bodies out for their size; ask for fewer"
    return {"source": text}


async def _by_intent(
    graph: Graph, intent: str, limit: int, asked: Result
) -> Page[shapes.Candidates]:
    asked |= {"intent": intent, "keywords": asking.keywords(graph.payload), "limit": limit}
    return await graph.ask("find_by_intent", shapes.Candidates, asked | graph.passed("cursor"))


def _limit(graph: Graph) -> int:
    return asking.number(graph.payload, "limit", 50, 1, PAGE_MAX)


def _walk(graph: Graph) -> Result:
    return graph.passed(_WALK) | {
        "depth": asking.number(graph.payload, "depth", 3, 0, 5),
        "max_nodes": asking.number(graph.payload, "max_nodes", 5000, 1, 25_000),
        "limit": _limit(graph),
    }


def _within(graph: Graph) -> Result:
    """kivgraph takes one prefix, so a page may hold rows that are then left out."""
    prefix = os.path.commonpath(asking.scope(graph.payload, graph.root) or [""])
    return {"repo": graph.name, "path_prefix": prefix}


def _here(graph: Graph, symbol: Symbol) -> Symbol:
    if symbol.repository not in ("", graph.name):
        raise not_found(f"{symbol.name} is declared in another repository, {symbol.repository}")
    graph.bounds.resolve(symbol.path)
    return symbol


def _ranked(found: list[Symbol], keys: str) -> list[Result]:
    return [symbol.row(keys) | {"rank": rank} for rank, symbol in enumerate(found, 1)]


def _rest(graph: Graph, page: Page[Any], stopped: bool = False) -> Result:
    if page.next_cursor:
        graph.answer.cut = asking.more(page.next_cursor)
    elif stopped:
        graph.answer.cut = "kivgraph stopped at max_nodes; raise that, or lower the depth"
    return page.rest | ({"truncated": True} if stopped else {})
