"""The `tokensave` runner: one graph of one root, which may hold several repositories."""

from __future__ import annotations

import asyncio
import os
import re
from typing import Any

from msgspec import Struct

from atenea.commission.attempt import Withdrawn
from atenea.confinement import Confinement, inside, is_sensitive
from atenea.providers.contract import Answer, FarSide, Host, Provider, Question
from atenea.providers.replies import shaped, text_of
from atenea.providers.symbols import asking
from atenea.providers.symbols.sources import Sources, meant
from atenea.render.text import count
from atenea_wire.failure import Failure, Kind, not_found

_METRICS = re.compile(r"^tokensave_metrics:.*\s*\Z", re.MULTILINE)
_CLIPPED = re.compile(r"\[\.\.\. truncated[^\n]*\]\s*\Z")
_NAMESAKES_MAX = 200  # Unasked it lists 20, and a name like `new` has more.
_NOT_DECLARATIONS = ("file", "package", "go_package", "import", "use", "include")
_KINDS = [
    *("function", "arrow_function", "method", "struct_method", "constructor", "macro"),
    *("class", "struct", "record", "union", "enum", "enum_variant", "trait", "impl", "interface"),
    *("interface_type", "type_alias", "const", "static", "field", "property"),
    *("module", "namespace"),
]
_ENTRY = re.compile(r"- \*\*(.+)\*\* \((\w+)\) - (.+):(\d{1,9})(?: \(\d+ implementors\))?")
_BLOCK = re.compile(
    r"^#### (.+?) \((.+):(\d{1,9})\)\n```.*\n((?s:.*?))\n```\n(?=\n|\Z)", re.MULTILINE
)


class _Status(Struct):
    node_count: int


class _Node(Struct):
    name: str
    kind: str
    line: int
    end_line: int = 0
    file: str = ""
    id: str = ""
    node_id: str = ""
    depth: int = 1


class _Entities(Struct):
    symbols: list[_Node]


class _Matches(Struct):
    matches: list[_Node]


def create(host: Host) -> Provider:
    return _Tokensave(host)


class _Tokensave:
    def __init__(self, host: Host) -> None:
        self._host = host

    async def answer(self, question: Question) -> Answer:
        far = self._host.far_side()
        work = _Work(far, question)
        if not shaped(await work.text("status"), _Status, "tokensave_status").node_count:
            empty = f"tokensave's index is empty; run `tokensave init` in {work.top}"
            raise Withdrawn(Kind.UNAVAILABLE, empty)
        ask = {"symbol.overview": work.overview, "symbol.calls": work.calls}
        work.answer.result = await ask.get(question.implementation.capability, work.context)()
        if work.foreign:
            work.answer.discoveries.append(
                f"left out {count(work.foreign, 'row')} that tokensave found under {work.top}, "
                "outside this repository"
            )
        work.answer.tool_version = far.version
        return work.answer


class _Work:
    def __init__(self, far: FarSide, question: Question) -> None:
        root, settings = question.repository.root, question.settings
        self.top = os.path.realpath(os.path.expanduser(settings.file.orchestrator.tokensave.root))
        if (prefix := inside(self.top, root)) is None:
            outside = f"{root} is not under orchestrator.tokensave.root, {self.top}"
            raise Withdrawn(Kind.UNAVAILABLE, outside)
        self._far, self._payload, self._prefix = far, question.payload, prefix
        self._bounds = Confinement(root, settings.sensitive)
        self._sources = Sources(self._bounds)
        self._scope = asking.scope(question.payload, root)
        self.answer = Answer(result={})
        self.foreign = 0

    async def text(self, tool: str, **arguments: Any) -> str:
        reply = await self._far.call(f"tokensave_{tool}", arguments)
        text = _METRICS.sub("", text_of(reply))
        if reply.get("isError"):
            raise Failure(Kind.UNSPECIFIED, f"tokensave_{tool} reported an error\n{text}".strip())
        return text

    def _theirs(self, path: str) -> str:
        return os.path.join(self._prefix, path).rstrip("/")

    def _ours(self, theirs: str) -> str | None:
        """None for a row that is to be left out."""
        path = inside(self._bounds.root, os.path.normpath(os.path.join(self.top, theirs)))
        self.foreign += path is None
        if path is None or is_sensitive(path, self._bounds.sensitive):
            return None
        return path if asking.covers(self._scope, path) else None

    async def _declared_in(self, path: str) -> list[_Node]:
        texts = [await self.text("entities", file=self._theirs(path))]
        if _is_clipped(texts[0]):
            seen = re.findall(r'"kind":\s*"(\w+)"', texts[0])
            kinds = [kind for kind in dict.fromkeys(seen + _KINDS) if kind not in _NOT_DECLARATIONS]
            texts = [await self.text("entities", file=self._theirs(path), kinds=[k]) for k in kinds]
            self.answer.notices.append("tokensave was asked a kind at a time, and may know others")
        found = []
        for text in texts:
            found += shaped(self._mended(text, "]}"), _Entities, "tokensave_entities").symbols
        if not found:
            raise not_found(f"tokensave's index has nothing of {path}")
        for node in found:
            node.end_line, node.file = max(node.line, node.end_line), self._theirs(path)
        return [node for node in found if node.kind not in _NOT_DECLARATIONS]

    def _mended(self, text: str, closing: str) -> str:
        """A list of rows that was clipped, up to its last whole row."""
        if not _is_clipped(text) or not (ends := list(re.finditer(r'\}(?=,\s*\{\s*")', text))):
            return text
        self.answer.cut = "tokensave clipped its answer, so rows are missing"
        return text[: ends[-1].end()] + closing

    async def overview(self) -> dict[str, Any]:
        payload, kind = self._payload, self._payload.get("kind", "")
        page, depth = asking.page(payload, 500, 500), asking.depth(payload)
        self._bounds.open(payload["file"]).close()
        path = self._bounds.resolve(payload["file"])
        found = await self._declared_in(path)
        rows = await asyncio.to_thread(self._sources.outline, path, found, depth)
        rows = [row for row in rows if kind in ("", row["kind"])]
        if len(rows) > page.stop:
            self.answer.cut = asking.more(page.stop)
        return {"symbols": rows[page]}

    async def calls(self) -> dict[str, Any]:
        payload = self._payload
        depth, lines = asking.number(payload, "depth", 1, 1, 10), asking.snippet_lines(payload, 5)
        at = await asyncio.to_thread(self._sources.position, payload)
        node, remark = await meant(at, await self._declared_in(at.path), self._called_by)
        if remark:
            self.answer.notices.append(f"{remark}; the answer is about that")
        rows = []
        for direction, tool in (("incoming", "callers"), ("outgoing", "callees")):
            if payload["direction"] in (direction, "both"):
                for each in await self._neighbours(tool, node, depth):
                    if path := self._ours(each.file):
                        row = {"path": path, "line": each.line, "name": each.name}
                        rows.append(row | {"direction": direction, "depth": each.depth})
        if lines:
            await asyncio.to_thread(self._sources.add_snippets, rows, lines)
        return {"calls": rows}

    async def _called_by(self, node: _Node) -> list[_Node]:
        return list({n.node_id: n for n in await self._neighbours("callees", node, 1)}.values())

    async def _neighbours(self, tool: str, node: _Node, depth: int) -> list[_Node]:
        if not node.node_id:
            text = await self.text("find_exact_symbol", name=node.name, limit=_NAMESAKES_MAX)
            matches = shaped(
                self._mended(text, "]}"), _Matches, "tokensave_find_exact_symbol"
            ).matches
            here = [each for each in matches if each.file == node.file]
            if not here:
                among = f"among the {count(len(matches), 'symbol')} of that name that it lists"
                raise not_found(f"tokensave has no {node.name} in {node.file} {among}")
            node.node_id = min(here, key=lambda each: abs(each.line - node.line)).id
        text = await self.text(tool, node_id=node.node_id, max_depth=depth)
        return shaped(self._mended(text, "]"), list[_Node], f"tokensave_{tool}")

    async def context(self) -> dict[str, Any]:
        payload = self._payload
        if payload.get("cursor"):
            raise Failure(Kind.INVALID_INPUT, "cursor: tokensave's context has only one page")
        lines, limit = (
            asking.snippet_lines(payload, 30),
            asking.number(payload, "limit", 20, 1, 200),
        )
        asked = {"task": asking.words(payload, "task", 16_000), "max_nodes": limit}
        asked |= {"mode": payload.get("mode", "explore"), "include_code": bool(lines)}
        within = [theirs for path in self._scope or [""] if (theirs := self._theirs(path))]
        more = {"max_code_lines": lines, "keywords": asking.keywords(payload)}
        asked |= {key: item for key, item in (more | {"path_include": within}).items() if item}
        text = await self.text("context", **asked)
        if "### Entry Points" not in text:
            raise Failure(Kind.UNSPECIFIED, "tokensave_context answered in an unknown shape")
        if _CLIPPED.search(text):
            self.answer.cut = "tokensave clipped its answer; lower the limit"
        result = self._read_context(text[text.rindex("### Entry Points", 0, _code_at(text)) :])
        return result | {"symbols": result["symbols"][:limit]}

    def _read_context(self, text: str) -> dict[str, Any]:
        result: dict[str, list[Any]] = {"symbols": [], "related": [], "snippets": [], "tests": []}
        for name, theirs, line, code in _BLOCK.findall(text):
            if path := self._ours(theirs):
                result["snippets"].append(
                    {"name": name, "path": path, "line": int(line), "code": code}
                )
        section, last = "", None
        for row in _BLOCK.sub("", text).splitlines():
            if row.startswith("### "):
                section = row[4:].strip()
            elif entry := _ENTRY.fullmatch(row):
                last, path = {"name": entry[1], "line": int(entry[4])}, self._ours(entry[3])
                if path and section == "Entry Points":
                    last |= {"kind": entry[2], "path": path}
                    result["symbols"].append(last)
                elif path:
                    result["related"].append(last | {"path": path})
            elif section == "Entry Points" and row.startswith("  `") and last:
                last["signature"] = row.strip().strip("`")
            elif section == "Related Symbols" and row.startswith("- "):
                theirs, _, names = row[2:].partition(": ")
                if path := self._ours(theirs):
                    named = re.findall(r"(.+?):(\d{1,9})(?:, |$)", names)
                    result["related"] += (
                        {"name": n, "path": path, "line": int(at)} for n, at in named
                    )
            elif section == "Test Coverage" and row.startswith("- "):
                result["tests"] += filter(None, [self._ours(row[2:])])
        return {key: rows for key, rows in result.items() if rows or key == "symbols"}


def _code_at(text: str) -> int:
    """The task is quoted before the sections, and source code after them."""
    return (
        at if (at := text.find("\n### Code\n", text.index("### Entry Points"))) > 0 else len(text)
    )


def _is_clipped(text: str) -> bool:
    text = text.strip()
    return text.startswith(("{", "[")) and bool(_CLIPPED.search(text) or text[-1] not in "]}")
