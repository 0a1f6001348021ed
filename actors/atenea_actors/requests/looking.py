"""Requests that change nothing: `status`, `events`, names and `config check`."""

from __future__ import annotations

import asyncio
import contextlib
from itertools import islice

import msgspec

from atenea import names, report
from atenea.render import status as screen
from atenea.settings import load
from atenea.settings.changes import changes
from atenea_actors import events as event_log
from atenea_actors import snapshot
from atenea_actors.context import Context
from atenea_wire import frames, messages
from atenea_wire.failure import unavailable
from atenea_wire.hub import Call

_REDRAW_MIN_S = 0.1
_REDRAW_MAX_S = 1.0
_MEASURED_AT_ONCE = 100


async def status(context: Context, call: Call, request: messages.Status) -> None:
    if not request.watch:
        taken, text = await _look(context, request)
        call.print(text)
        if request.check and (problem := report.unmet(taken)):
            raise unavailable(problem)
        return
    changed = asyncio.Event()

    def wake(_: object) -> None:
        changed.set()

    context.events.listen(wake)
    try:
        while True:
            changed.clear()
            if not call.backlog_bytes:  # A screen is of no use once the next is due.
                call.print((await _look(context, request))[1], kind=frames.DATA)
            await asyncio.sleep(_REDRAW_MIN_S)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_REDRAW_MAX_S - _REDRAW_MIN_S):
                    await changed.wait()
    finally:
        context.events.unlisten(wake)


async def _look(context: Context, request: messages.Status) -> tuple[messages.Report, str]:
    taken = snapshot.take(context)
    if request.names:
        taken.tree = report.narrow(
            taken.tree, names.resolve(request.names, snapshot.named(context))
        )
    meter = snapshot.Meter(context)
    if not request.json and not request.names:
        return taken, screen.draw(taken, request.screen, measure=meter)
    for position, row in enumerate(report.walk(taken.tree), 1):
        meter(row)
        if position % _MEASURED_AT_ONCE == 0:
            await asyncio.sleep(0)
    text = screen.as_json(taken) if request.json else screen.draw(taken, request.screen, fold=False)
    return taken, text


async def events(context: Context, call: Call, request: messages.Events) -> None:
    prefixes = tuple(f"{path}/" for path in names.resolve(request.names, snapshot.named(context)))

    def is_wanted(path: str) -> bool:
        return not prefixes or f"{path}/".startswith(prefixes)

    def draw(event: messages.Event) -> str:
        return (
            screen.as_json(event) if request.json else event_log.draw(event, request.screen.colour)
        )

    def forward(batch: list[messages.Event]) -> None:
        for event in batch:
            if is_wanted(event.path):
                call.print(draw(event), lossy=True)

    history = context.events.history
    past = islice(history.newest_first(is_wanted), max(0, min(request.last, len(history))))
    call.print("".join(map(draw, list(past)[::-1])))
    if request.follow:
        context.events.listen(forward)
        try:
            await asyncio.Future()
        finally:
            context.events.unlisten(forward)


async def list_names(context: Context, call: Call, request: messages.Names) -> None:
    call.send(frames.DATA, msgspec.json.encode(snapshot.named(context)))


async def check(context: Context, call: Call, request: messages.Check) -> None:
    draft = await asyncio.to_thread(load.parse, request.text, context.settings.path)
    call.send(frames.DATA, msgspec.json.encode(changes(context.settings, draft)))
