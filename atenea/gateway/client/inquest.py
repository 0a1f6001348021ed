"""Finding the request that a server could not parse, when its error names no id.

Each suspect's parameters are sent again in a `ping`, which runs no tool. A server answers the pings
that it can parse, so the ones that it passes over are the ones that it could not read before.
A server that answers no ping still complains of each that it cannot parse, so the suspects fail
once there is a complaint for every request that is still open. A server that complains of every
ping tells nothing by that, so its calls fail once it has complained of them as well.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from atenea_wire.failure import Failure, unavailable
from atenea_wire.mcp.rpc import RpcError

if TYPE_CHECKING:
    from atenea.gateway.client.session import Session

_OVERTAKEN_S = 0.5  # A server with threads may answer a later ping before an earlier one.
_UNPARSED = "it could not parse the request"


class Inquest:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._complaints = 0
        self._unexplained = 0  # Complaints that may be about a request that is still open
        self._cleared = 0  # The highest id that has been judged
        self._task: asyncio.Task[None] | None = None

    def open(self) -> None:
        self._complaints += 1
        self._unexplained = min(self._unexplained + 1, len(self._session.pending))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())

    def explain_one(self) -> None:
        """A request has ended unanswered, and takes its complaint with it."""
        self._unexplained = max(0, self._unexplained - 1)

    async def _run(self) -> None:
        """It ends with the session at the latest, since that fails every request."""
        session, heard = self._session, 0
        while heard != self._complaints:
            heard = self._complaints
            while suspects := {id for id in session.awaited() if id > self._cleared}:
                if await self._examine(suspects):
                    self._cleared = max(suspects)
                    break
        self._unexplained = min(self._unexplained, session.count_unanswered())

    async def _examine(self, suspects: set[int]) -> bool:
        """False if calls came or went before the server had told them apart."""
        session, before = self._session, self._complaints
        awaited, abandoned_at = session.awaited(), session.abandoned_at
        pings = {asyncio.create_task(self._ping(session.pending[id].params)): id for id in suspects}
        plain = asyncio.create_task(self._ping({}))  # As a task, so that it is sent after them.
        try:
            while not (await asyncio.wait([plain], timeout=_OVERTAKEN_S))[0]:
                if self._unexplained >= session.count_unanswered():
                    self._blame(session.awaited(), "it answers with errors that name no request")
                    return True
                if (session.awaited(), session.abandoned_at) != (awaited, abandoned_at):
                    return False
                if self._complaints - before == len(awaited):
                    self._blame(suspects, _UNPARSED)
                    return True
            _, unanswered = await asyncio.wait(pings, timeout=_OVERTAKEN_S)
            self._blame((pings[ping] for ping in unanswered), _UNPARSED)
            return True
        finally:
            for ping in (*pings, plain):
                ping.cancel()
            await asyncio.wait([*pings, plain])

    def _blame(self, ids: Iterable[int], why: str) -> None:
        for id in ids:
            self.explain_one()
            self._session.fail(id, unavailable(f"{why}; see its log"))

    async def _ping(self, params: dict[str, Any]) -> None:
        with contextlib.suppress(RpcError, Failure):
            await self._session.request("ping", params)
