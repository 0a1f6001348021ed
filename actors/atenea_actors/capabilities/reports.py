"""The read-only reports behind `atenea command` and the `atenea.command` tool."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from atenea import repositories
from atenea.render import catalog as catalogs
from atenea.render import status as screen
from atenea.render.text import columns, count, harmless
from atenea.settings import origins, overlay
from atenea.settings.decode import convert, suggestion
from atenea.settings.repositories import Repository
from atenea.settings.values import Duration
from atenea.store import incidents
from atenea_actors import snapshot
from atenea_actors.context import Context
from atenea_actors.upkeep.requests import measured, refuse_unknown
from atenea_wire import commissions as wire
from atenea_wire.failure import invalid, not_found
from atenea_wire.hub import Call
from atenea_wire.messages import Screen


class Arguments(Struct, forbid_unknown_fields=True):
    name: Annotated[str, Meta(description='The report. "help" lists them.')]
    format: Literal["markdown", "text", "json"] = "markdown"
    capability: str = ""
    implementation: str = ""
    repository: str = ""
    id: str = ""
    type: str = ""
    verdict: Literal["", "ok", "failed", "incomplete", "canceled"] = ""
    open: bool = False
    since: str = ""
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50
    all: bool = False


class Viewer(Struct, frozen=True):
    repository: Callable[[str | None], Repository]  # By id, or else the one that it stands in
    environment: Mapping[str, str]
    roots: Collection[str] | None = None  # A chat's; None is the person, who may see all.

    def sees(self, root: str) -> bool:
        return self.roots is None or root in self.roots


class _Found(Struct, frozen=True):
    summary: str
    data: Any
    text: str


async def serve(context: Context, call: Call, request: wire.ReadOnlyCommand) -> None:
    arguments, caller = convert(request.arguments, Arguments), request.caller
    viewer = Viewer(
        lambda name: repositories.choose(context.settings, name, caller.cwd), caller.environment()
    )
    answer = await run(context, viewer, arguments)
    call.print(screen.as_json(answer) if arguments.format == "json" else answer[arguments.format])


async def run(context: Context, viewer: Viewer, arguments: Arguments) -> dict[str, Any]:
    name = arguments.name
    if name not in _REPORTS:
        hint = suggestion(name, _REPORTS) or f"; choose from {', '.join(_REPORTS)}"
        raise invalid(f'there is no report "{name[:80]}"{hint}')
    report, _, takes = _REPORTS[name]
    for field in msgspec.structs.fields(Arguments)[2:]:
        if getattr(arguments, field.name) != field.default and field.name not in takes:
            raise invalid(f"{name} does not take {field.name}")
    found = await report(context, viewer, arguments)
    # Longer than any run of backticks inside, so that the text stays text.
    fence = "`" * max([2, *map(len, re.findall("`+", found.text))]) + "`"
    markdown = f"## Atenea {name}\n\n{found.summary}\n\n{fence}text\n{found.text}{fence}\n"
    answer = {"command": name, "status": "ok", "summary": found.summary, "data": found.data}
    return (
        answer
        | {"markdown": markdown}
        | ({"text": found.text} if arguments.format == "text" else {})
    )


async def _help(context: Context, viewer: Viewer, arguments: Arguments) -> _Found:
    data = [
        {"name": n, "summary": about, "takes": takes} for n, (_, about, takes) in _REPORTS.items()
    ]
    rows = [(name, about, " ".join(takes)) for name, (_, about, takes) in _REPORTS.items()]
    return _Found(count(len(rows), "report"), data, columns(rows))


async def _status(context: Context, viewer: Viewer, arguments: Arguments) -> _Found:
    report = snapshot.take(context)
    if not context.resident:
        report.running, report.pid, report.uptime_s = False, None, None
        report.light, report.reason = "red", "no service runs; this is the command's own tree"
    return _Found(f"The light is {report.light}.", report, screen.draw(report, Screen()))


async def _metrics(context: Context, viewer: Viewer, arguments: Arguments) -> _Found:
    root = viewer.repository(arguments.repository).root if arguments.repository else ""
    refuse_unknown(context, arguments.capability, arguments.implementation)
    data = measured(context, (arguments.capability, root, arguments.implementation))
    data["rows"] = [row for row in data["rows"] if viewer.sees(row["root"])]
    attempts = sum(row["attempts"] for row in data["rows"])
    return _Found(count(attempts, "attempt"), data, catalogs.draw_metrics(data))


async def _catalog(context: Context, viewer: Viewer, arguments: Arguments) -> _Found:
    data = catalogs.catalog_data(context.settings, arguments.capability)
    summary = count(len(data["capabilities"]), "capability", "capabilities")
    return _Found(summary, data, catalogs.draw_catalog(context.settings, arguments.capability))


async def _traces(context: Context, viewer: Viewer, arguments: Arguments) -> _Found:
    from atenea.render import traces as render
    from atenea.store import traces, traces_db

    try:
        since = time.time() - Duration.parse(arguments.since) if arguments.since else None
    except ValueError as error:
        raise invalid(f"since: {error}") from None

    def read() -> list[traces.Trace]:
        with traces_db.opened() as db:
            if arguments.id:
                named = traces.get(db, arguments.id)
                return [named] if named and viewer.sees(named.root) else []
            return traces.find(
                db,
                agent=arguments.type or None,
                verdict=arguments.verdict or None,
                is_open=arguments.open or None,
                since=since,
                roots=viewer.roots,
                limit=arguments.limit,
            )

    found = await asyncio.to_thread(read)
    if arguments.id and not found:
        raise not_found(f'there is no trace "{arguments.id[:80]}"')
    text = render.detail(found[0], False) if arguments.id else render.table(found)
    return _Found(count(len(found), "trace"), list(map(render.as_data, found)), text)


async def _detect(context: Context, viewer: Viewer, arguments: Arguments) -> _Found:
    from atenea.gateway import screens
    from atenea_actors.capabilities import indexes
    from atenea_actors.gateway import detecting

    covered = list(context.settings.repositories.values())
    if arguments.repository:
        covered = [viewer.repository(arguments.repository)]
    ready = await indexes.look(context, covered, viewer.environment)
    found = await detecting.look(context, viewer.environment, ready)
    answered = sum(server.reachable for server in found.servers)
    summary = f"{answered:,} of {count(len(found.servers), 'server')} answered"
    return _Found(summary, found, screens.detection(found))


async def _incidents(context: Context, viewer: Viewer, arguments: Arguments) -> _Found:
    found = await asyncio.to_thread(incidents.read, unread_only=not arguments.all)
    shown = found[-arguments.limit :]
    text = harmless(columns([(each.at, each.op, each.detail) for each in shown]))
    return _Found(count(len(found), "incident"), shown, text or "none\n")


async def _config(context: Context, viewer: Viewer, arguments: Arguments) -> _Found:
    """Not the whole file, in whose commands there may be secrets."""
    repository = viewer.repository(arguments.repository)
    settings = overlay.applied(context.settings, repository, viewer.environment)
    found = origins.trace(settings, repository)
    return _Found("Where the settings in force come from", found, origins.draw(found))


async def _intent(context: Context, viewer: Viewer, arguments: Arguments) -> _Found:
    from atenea.intent import draw, read

    root = viewer.repository(arguments.repository).root
    found = await asyncio.to_thread(read, context.settings, root)
    summary = f"{len(found.asked_for):,} asked for, {found.unmatched:,} unmatched"
    return _Found(summary, found, draw(found))


_Report = Callable[[Context, Viewer, Arguments], Awaitable[_Found]]
_REPORTS: dict[str, tuple[_Report, str, tuple[str, ...]]] = {
    "help": (_help, "This list", ()),
    "status": (_status, "The tree and the orchestrator", ()),
    "metrics": (_metrics, "What calls have cost", ("capability", "implementation", "repository")),
    "traces": (_traces, "Runs of agents", ("id", "type", "verdict", "open", "since", "limit")),
    "catalog": (_catalog, "Capabilities and their implementations", ("capability",)),
    "detect": (_detect, "Which servers answer, and which indexes are ready", ("repository",)),
    "incidents": (_incidents, "Faults of Atenea's own", ("all", "limit")),
    "config": (_config, "Where the settings come from", ("repository",)),
    "intent": (_intent, "What a repository's client settings ask for", ("repository",)),
}
