"""`code.search`, answered by a model. The `claudecode` and `codex` runners are both this."""

from __future__ import annotations

import asyncio
import os
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from atenea.agents.prompts import prompt
from atenea.catalog.fields import Field, validate
from atenea.confinement import Confinement
from atenea.models import client, files
from atenea.models.meter import Meter
from atenea.models.roles import Transport
from atenea.models.toolbox import Tool, Toolbox
from atenea.models.turn import Seen, Turn
from atenea.providers import local
from atenea.providers.contract import Answer, Charged, Host, Question, Versions
from atenea.providers.search.query import LINE_MAX_BYTES, read_query
from atenea.render.text import count
from atenea.settings.runners import ClaudeCode
from atenea_wire.failure import Failure, Kind, invalid

_ROW = (
    Field("path", "string", True, "Relative to the repository's root"),
    Field("line", "int", True),
    Field("column", "int", True, "Where the match starts, from 1"),
)
_ANSWER = (Field("matches", "record_list", True, field=(*_ROW, Field("snippet", "string"))),)
_STOPPING_S = 1.5  # Of the runner's timeout, for learning what a late turn cost


class ModelSearch:
    def __init__(self, host: Host, runner: str, transport: Transport) -> None:
        self._host = host
        self._runner = runner
        self._transport = transport
        self._versions = Versions(host)
        self._local = local.create(host)

    async def answer(self, question: Question) -> Answer:
        table: ClaudeCode = getattr(question.settings.file.orchestrator, self._runner)
        root = question.repository.root
        reviewed = Confinement(root, question.settings.sensitive)
        question = replace(question, settings=files.hiding_more(question.settings, root))
        bounds = Confinement(root, question.settings.sensitive)
        query = read_query(question.payload, bounds, (), 1)  # A bad question costs nothing.
        program = self._program(table, question)
        meter = Meter(self._transport.partition("-")[0], question.share_usd)
        inputs = question.settings.catalog.capability("code.search").input
        grep = Tool("Grep", "Find text in the files.", inputs, partial(self._grep, question))
        tools = [grep, *files.reading(bounds, self._host.run, question.environment)]
        turn = Turn(
            transport=self._transport,
            program=program,
            name="search",
            models=(),
            instructions=prompt("search"),
            prompt=f"The search:\n{msgspec.json.encode(question.payload).decode()}",
            fields=_ANSWER,
            tools=Toolbox(tools, meter),
            durable=False,
            timeout_s=max(table.timeout - _STOPPING_S, table.timeout / 2),
            environment=question.environment,
            meter=meter,
            seen=Seen(),
            place=self._host.place(),
        )
        version = await self._versions.of(program, question.environment)
        try:
            rows = _rows(await client.ask(turn))
        except Failure as failure:
            raise Charged(failure, meter.total_tokens, meter.usd) from None
        except asyncio.CancelledError:
            if meter.usd and question.on_cut:
                question.on_cut(meter.usd)
            raise
        kept = await asyncio.to_thread(_as_on_disk, rows, bounds, reviewed, query.context_lines)
        once = {
            (os.path.normpath(os.path.join(root, r["path"])), r["line"], r["column"]): r
            for r in kept
        }
        answer = Answer(result={"matches": list(once.values())}, tool_version=version)
        answer.tokens, answer.charged_usd = meter.total_tokens, meter.usd
        if invented := len(rows) - len(kept):
            answer.notices.append(f"left out {count(invented, 'row')} naming no line that exists")
        if turn.tools.turned_down:
            answer.cut = "the model's reading allowance was used; give it a larger budget"
        return answer

    def _program(self, table: ClaudeCode, question: Question) -> str:
        source = {"terminal": [table.terminal_binary], "app": [table.app_binary]}
        names = source.get(table.source, [table.terminal_binary, table.app_binary])
        key = (
            "binary"
            if table.binary
            else "app_binary"
            if table.source == "app"
            else "terminal_binary"
        )
        setting = f"{key} under [orchestrator.{self._runner}]"
        if not (names := [table.binary] if table.binary else list(filter(None, names))):
            raise invalid(f"no program is named; write {setting}")
        return client.locate(names, question.environment, setting)

    async def _grep(self, question: Question, arguments: dict[str, Any]) -> str:
        found = await self._local.answer(replace(question, payload=arguments))
        return "\n".join([msgspec.json.encode(found.result).decode(), found.cut or ""]).strip()


def _rows(answer: dict[str, Any]) -> list[dict[str, Any]]:
    try:
        rows: list[dict[str, Any]] = validate(_ANSWER, answer)["matches"]
    except Failure as failure:
        text = f"the model's answer does not fit code.search: {failure.message}"
        raise Failure(Kind.UNSPECIFIED, text) from None
    return rows


def _as_on_disk(
    rows: list[dict[str, Any]], bounds: Confinement, reviewed: Confinement, reach: int
) -> list[dict[str, Any]]:
    """Snippets are read from the files, since a model may misquote.

    A row from beyond `reviewed` is left bare, for the review to count and take out.
    """
    kept, path, lines = [], None, list[str]()
    for row in rows:
        bare = {field.name: row[field.name] for field in _ROW}
        try:
            reviewed.resolve(row["path"])
        except Failure as failure:
            kept += [bare] * (failure.kind is Kind.PERMISSION_DENIED)
            continue
        try:
            if row["path"] != path:
                path, lines = row["path"], files.lines_of(bounds.read(row["path"]))
        except Failure:
            continue
        if 1 <= row["line"] <= len(lines):
            around = lines[max(0, row["line"] - 1 - reach) : row["line"] + reach]
            snippet = "\n".join(line.removesuffix("\r")[:LINE_MAX_BYTES] for line in around)
            kept.append(bare | {"column": max(1, row["column"]), "snippet": snippet})
    return kept
