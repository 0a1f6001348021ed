"""The one way to ask a model: any backend, within its time, its share and its fallbacks."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from atenea.models import claude, codex, codex_server, opencode
from atenea.models.refusals import Refusal
from atenea.models.turn import Turn
from atenea.providers.contract import find_program
from atenea.settings.values import format_duration
from atenea_wire.failure import Failure, Kind, unavailable

_BACKENDS = {
    "claude": claude.ask,
    "codex-server": codex_server.ask,
    "codex-exec": codex.ask,
    "opencode": opencode.ask,
}


def locate(names: list[str], environment: Mapping[str, str], setting: str) -> str:
    """The first of these programs that is installed."""
    for name in names:
        if "\0" not in name and (found := find_program(name, environment)):
            return found
    if "/" in names[0]:
        raise unavailable(f'{setting} is "{names[0]}", which is not the absolute path of a program')
    raise unavailable(
        f'"{names[0]}" was not found on PATH={environment.get("PATH", "")}; install it, or give '
        f"its path as {setting}"
    )


async def ask(turn: Turn) -> dict[str, Any]:
    """The model's object, not yet checked against its fields. Raises `Failure`.

    However this ends, `turn.meter` holds what was spent, and no process is left.
    """
    async with turn.tools.serving():
        while True:
            try:
                return await _ask_one(turn)
            except Failure as failure:
                if not _may_fall_back(turn, failure):
                    raise
                failed, *rest = turn.models
                cause = failure.message.partition("\n")[0]
                turn.seen.notices.append(f"{failed} failed ({cause}), so {rest[0]} was asked")
                turn = replace(turn, models=tuple(rest), thread_id=None)


async def _ask_one(turn: Turn) -> dict[str, Any]:
    seen = turn.seen
    seen.progressed()
    seen.requested_model, seen.model = next(iter(turn.models), None), None
    try:
        async with asyncio.timeout(turn.timeout_s):
            answer = await _BACKENDS[turn.transport](turn)
    except TimeoutError:
        waited = format_duration(round(turn.timeout_s, 3))
        late = f"the model did not answer within {waited}; raise its timeout, or narrow the task"
        raise seen.trouble or Failure(Kind.TIMEOUT, late) from None
    turn.meter.check()
    return answer


def _may_fall_back(turn: Turn, failure: Failure) -> bool:
    if len(turn.models) < 2 or turn.tools.has_acted:
        return False
    turn.meter.begin()  # What was left unpriced now counts against the share.
    if isinstance(failure, Refusal):
        # For a model that is missing, Claude Code has tried the others by itself.
        hopeful = failure.of_model and (turn.transport != "claude" or failure.passing)
    else:
        hopeful = failure.kind in (Kind.TIMEOUT, Kind.UNAVAILABLE)
    return hopeful and turn.meter.left_usd > 0 and turn.meter.may_read
