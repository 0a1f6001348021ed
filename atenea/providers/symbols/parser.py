"""The `local` runner's parser: a child that holds the declarations, and answers from them."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from atenea.confinement import Confinement
from atenea.providers.search.query import read_scope
from atenea.providers.serving import serve
from atenea.providers.symbols import asking, ranking
from atenea.providers.symbols.grammars import GRAMMARS, KINDS, LANGUAGES
from atenea.providers.symbols.index import File, Index
from atenea.providers.symbols.sources import Sources
from atenea.render.text import count
from atenea_supervision import backfill
from atenea_wire.failure import denied, invalid, not_found

_INDEXES_MAX = 8  # In memory. The rest are read from the cache again.
_RELATED_MAX = _TESTS_MAX = 20
_indexes: dict[str, Index] = {}  # The least recently used first


class Job(Struct):
    root: str
    sensitive: tuple[str, ...]
    skip_dirs: tuple[str, ...]
    payload: dict[str, Any]


class Work:
    """One question, and what there is to say beside its result."""

    def __init__(self, job: Job, index: Index) -> None:
        self._job, self._payload, self._index = job, job.payload, index
        self._bounds = Confinement(job.root, job.sensitive)
        self.notices: list[str] = []
        self.cut: str | None = None

    def overview(self) -> dict[str, Any]:
        written, kind = self._payload["file"], self._kind()
        depth = asking.depth(self._payload)
        page = asking.page(self._payload, 500, 500)
        self._bounds.open(written).close()
        path = self._bounds.resolve(written)
        if os.path.splitext(path)[1] not in GRAMMARS:
            raise invalid(f"{written} is in none of the languages that are parsed: {LANGUAGES}")
        if not (file := self._index.file(path, os.path.join(self._bounds.root, path))):
            raise not_found(f"{written} does not exist in {self._bounds.root}")
        if file.flaw:
            raise (denied if "read" in file.flaw else invalid)(f"{written} {file.flaw}")
        if file.has_errors:
            self.notices.append(f"{written} has syntax errors, so declarations may be missing")
        wanted = [s for s in file.symbols if s.depth <= depth and kind in ("", s.kind)]
        if len(wanted) > page.stop:
            self.cut = asking.more(page.stop)
        rows = (
            {"name": s.name, "kind": s.kind, "line": s.line, "column": s.column}
            | {"end_line": s.end_line}
            | ({"parent": s.parent} if s.parent else {})
            for s in wanted[page]
        )
        return {"symbols": list(rows)}

    def search(self) -> dict[str, Any]:
        query, kind = asking.words(self._payload, "query", 400), self._kind()
        page, mode = asking.page(self._payload, 50, 200), self._payload.get("mode", "substring")
        found = ranking.by_name(self._files(), query, mode, kind, page.stop + 1)
        rows = (
            {"name": s.name, "kind": s.kind, "path": path, "line": s.line}
            | {"end_line": s.end_line, "rank": rank}
            for rank, (path, s) in enumerate(found[page], page.start + 1)
        )
        return {"matches": list(rows)} | self._paged(found, page)

    def context(self) -> dict[str, Any]:
        payload, sources = self._payload, Sources(self._bounds)
        texts = [*asking.keywords(payload), asking.words(payload, "task", 16_000)]
        page, lines = asking.page(payload, 20, 200), asking.snippet_lines(payload, 30)
        if not (terms := ranking.terms_of(texts)):
            raise invalid("task: it has no word to look for; name what the work is about")
        files = self._files()
        found = ranking.by_task(files, terms)
        chosen = found[page]
        symbols = []
        for path, s in chosen:
            said = {"signature": sources.snippet(path, s.line, 1).strip(), "summary": s.summary}
            row = {"name": s.name, "kind": s.kind, "path": path, "line": s.line}
            symbols.append(row | {key: text for key, text in said.items() if text})
        result = {"symbols": symbols, "related": _related(files, chosen)} | self._paged(found, page)
        if lines:
            result |= sources.bodies(chosen, lines)
        if payload.get("mode") == "plan":
            tests = dict.fromkeys(path for path, _ in found if ranking.is_test(path))
            result["tests"] = list(tests)[:_TESTS_MAX]
        return result

    def _kind(self) -> str:
        kind: str = self._payload.get("kind", "").lower()
        if kind and kind not in KINDS:
            raise invalid(f"kind: choose from {', '.join(KINDS)}")
        return kind

    def _files(self) -> dict[str, File]:
        job = self._job
        targets = read_scope(self._payload, self._bounds, job.skip_dirs, ())
        files = self._index.files(targets, job.skip_dirs, job.sensitive)
        if not files:
            where = "the scope" if any(self._payload.get("scope", ())) else job.root
            raise not_found(f"{where} has no file in the languages that are parsed: {LANGUAGES}")
        if flawed := [f"{path} {file.flaw}" for path, file in files.items() if file.flaw]:
            self.notices.append(f"left out {count(len(flawed), 'file')}: {flawed[0]}")
        if self._index.unreadable:
            self.notices.append("some directories could not be read, and were left out")
        return files

    def _paged(self, found: Sequence[object], page: slice) -> dict[str, Any]:
        if not found:
            self.notices.append(f"only declarations in {LANGUAGES} were looked at")
        if len(found) <= page.stop:
            return {}
        self.cut = asking.more(page.stop)
        return {"truncated": True, "next_cursor": str(page.stop)}


def _related(files: dict[str, File], chosen: list[ranking.Found]) -> list[dict[str, Any]]:
    """What holds each of the chosen, and what each holds."""
    seen, rows = {id(symbol) for _, symbol in chosen}, []
    for path, symbol in chosen:
        own, holder = symbol.qualified, symbol.parent
        for other in files[path].symbols:
            kin = other.parent == own or (holder.endswith(other.name) and other.qualified == holder)
            if kin and id(other) not in seen and other.kind != "impl":
                seen.add(id(other))
                rows.append({"name": other.name, "path": path, "line": other.line})
        if len(rows) >= _RELATED_MAX:
            break
    return rows[:_RELATED_MAX]


def _answer(ask: Callable[[Work], dict[str, Any]], arguments: dict[str, Any]) -> dict[str, Any]:
    job = msgspec.convert(arguments, Job)
    _indexes[job.root] = index = _indexes.pop(job.root, None) or Index(job.root)
    if len(_indexes) > _INDEXES_MAX:
        _indexes.pop(next(iter(_indexes))).save()
    work, before = Work(job, index), index.parsed
    result = ask(work)
    if index.parsed > before:
        print(f"parsed {count(index.parsed - before, 'file')} in {job.root}", flush=True)
    return {"result": result, "notices": work.notices, "cut": work.cut}


def main() -> None:
    backfill.supply()
    tools = {"symbol.overview": Work.overview, "symbol.search": Work.search}
    tools["code.context"] = Work.context
    serve("tree-sitter in atenea", {name: partial(_answer, ask) for name, ask in tools.items()})
    for index in _indexes.values():
        index.save()


if __name__ == "__main__":
    main()
