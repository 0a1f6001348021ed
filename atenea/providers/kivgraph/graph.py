"""One question's dealings with kivgraph: its calls, and what is noted on the way."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from atenea.confinement import Confinement
from atenea.providers.contract import Answer, FarSide, Host, Question
from atenea.providers.kivgraph import shapes
from atenea.providers.kivgraph.shapes import Page, Status, Symbol
from atenea.providers.replies import shaped, text_of
from atenea.providers.symbols import asking
from atenea.providers.symbols.sources import Position, Sources, meant
from atenea.render.text import count
from atenea.settings.values import format_duration
from atenea_wire.failure import Failure, Kind, not_found, unavailable

T = TypeVar("T")
R = TypeVar("R")

PAGE_MAX = 500
_PAGES_MAX = 20
_DAEMON = "http://127.0.0.1:7788/mcp"
_WHOLE = {"view": "full", "response_format": "detailed"}
_KINDS = {
    **dict.fromkeys(("INVALID_ARGUMENT", "AMBIGUOUS_SYMBOL"), Kind.INVALID_INPUT),
    **dict.fromkeys(("CURSOR_INVALID", "CURSOR_SNAPSHOT_EXPIRED"), Kind.INVALID_INPUT),
    "TRAVERSAL_LIMIT_REACHED": Kind.INVALID_INPUT,
    **dict.fromkeys(("SYMBOL_NOT_FOUND", "REPOSITORY_NOT_FOUND"), Kind.NOT_FOUND),
    **dict.fromkeys(("INDEX_NOT_READY", "SNAPSHOT_UNAVAILABLE"), Kind.UNAVAILABLE),
    **dict.fromkeys(("PERMISSION_REQUIRED", "PERMISSION_DENIED"), Kind.PERMISSION_DENIED),
}


class Graph:
    def __init__(self, host: Host, question: Question) -> None:
        self.host, self.question, self.payload = host, question, question.payload
        self.table = question.settings.file.orchestrator.kivgraph
        self.root = question.repository.root
        self.bounds = Confinement(self.root, question.settings.sensitive)
        self.sources = Sources(self.bounds)
        self.answer = Answer(result={})
        self.name = ""  # The repository's, in the graph
        self.far = self._far_side()

    def _far_side(self) -> FarSide:
        table = self.table
        if table.process:
            return self.host.far_side()
        headers = {"Authorization": f"Bearer {table.token}"} if table.token else {}
        return self.host.helper("daemon", url=table.endpoint or _DAEMON, headers=headers)

    async def text(self, tool: str, arguments: dict[str, Any]) -> str:
        """An argument that is empty is left out."""
        try:
            async with asyncio.timeout(self.table.timeout):
                if tool not in await self.far.tools():
                    raise unavailable(f"kivgraph offers no {tool}; it may need an upgrade")
                declared = await self.far.inputs(tool)
                whole = {key: item for key, item in _WHOLE.items() if key in declared}
                reply = await self.far.call(tool, whole | {k: v for k, v in arguments.items() if v})
        except TimeoutError:
            late = f"kivgraph did not answer within {format_duration(self.table.timeout)}"
            raise Failure(Kind.TIMEOUT, late) from None
        text = text_of(reply)
        if reply.get("isError"):
            raise Failure(_KINDS.get(text.partition(":")[0], Kind.UNSPECIFIED), f"kivgraph: {text}")
        return text

    async def ask(self, tool: str, shape: type[T], arguments: dict[str, Any]) -> Page[T]:
        text = await self.text(tool, arguments)
        page = shaped(text, Page[shape], f"kivgraph's {tool}")  # type: ignore[valid-type]
        if page.completeness and page.completeness.verdict == "LOWER_BOUND":
            self.notice("kivgraph could not resolve all the code, so rows may be missing")
        return page

    async def every(
        self, tool: str, shape: type[T], rows: Callable[[T], Iterable[R] | None], **arguments: Any
    ) -> list[R]:
        """The rows of every page."""
        found: list[R] = []
        for _ in range(_PAGES_MAX):
            page = await self.ask(tool, shape, arguments | {"limit": PAGE_MAX})
            found += rows(page.results) or ()
            if not page.next_cursor:
                break
            arguments["cursor"] = page.next_cursor
        if page.rest["truncated"]:
            self.answer.cut = f"only the first {count(len(found), 'row')} of {tool} were read"
        return found

    async def status(self) -> Status:
        """It also learns the repository's name. With no graph, kivgraph lists no such tool."""
        if "graph_status" not in await self.far.tools():
            await self.far.refresh()
            if "graph_status" not in await self.far.tools():
                return Status("empty")
        page = await self.ask("graph_status", Status, {})
        page.results.snapshot_id = page.results.snapshot_id or page.snapshot_id
        self.name = entry.name if (entry := self.entry(page.results)) else ""
        return page.results

    def entry(self, status: Status) -> shapes.Repository | None:
        """By path: a namesake may be another checkout."""
        listed = [each for each in status.repository_freshness or () if os.path.isabs(each.path)]
        exact = next((each for each in listed if each.path == self.root), None)
        return exact or next((e for e in listed if os.path.realpath(e.path) == self.root), None)

    def notice(self, text: str) -> None:
        if text not in self.answer.notices:
            self.answer.notices.append(text)

    def passed(self, keys: str) -> dict[str, Any]:
        """Fields of the question that kivgraph takes as they are."""
        return {key: self.payload.get(key) for key in keys.split()}

    def own(self, rows: Iterable[Symbol] | None) -> list[Symbol]:
        """Those in this repository and in scope, for a result that cannot name another."""
        scope, rows = asking.scope(self.payload, self.root), list(rows or ())
        if foreign := [row.repository for row in rows if row.repository not in ("", self.name)]:
            self.answer.discoveries.append(
                f"left out {count(len(foreign), 'row')} in other repositories: "
                + ", ".join(sorted(set(foreign)))
            )
        here = (row for row in rows if row.repository in ("", self.name))
        return [row for row in here if asking.covers(scope, row.path)]

    async def with_snippets(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if lines := asking.snippet_lines(self.payload, 5):
            await asyncio.to_thread(self.sources.add_snippets, rows, lines)
        return rows

    async def declared_in(self, path: str) -> list[Symbol]:
        """Under a file or a directory."""
        where = {"repository": self.name, "path": path, "include_members": True}
        files = await self.every("get_file_outline", shapes.Outline, lambda it: it.files, **where)
        found = []
        for file in files:
            for symbol in file.symbols or ():
                symbol.repository, symbol.path = self.name, file.path
                found.append(symbol)
        return found

    async def references(self, symbol: Symbol, direction: str) -> list[Symbol]:
        asked = symbol.selector | {"direction": direction}
        return await self.every(
            "find_references", shapes.References, lambda it: it.references, **asked
        )

    async def subject(self, *, exactly: bool = False) -> Symbol:
        """The symbol at the question's position."""
        at: Position = await asyncio.to_thread(self.sources.position, self.payload)

        async def used_by(symbol: Symbol) -> list[Symbol]:
            rows = await self.references(symbol, "outgoing")
            return list(
                {(row.repository, row.path, row.line, row.name): row for row in rows}.values()
            )

        symbol, remark = await meant(at, await self.declared_in(at.path), used_by)
        if remark and exactly:
            raise not_found(remark)
        if remark:
            self.notice(f"{remark}; the answer is about that")
        return symbol
