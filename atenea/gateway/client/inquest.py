"""Finding the request that a server could not parse, when its error names no id.

Each suspect's parameters are sent again in a `ping`, which runs no tool. A server answers the pings
that it can parse, so the ones that it passes over are the ones that it could not read before.
A server that answers no ping still complains of each that it cannot parse, so the suspects fail
once there is a complaint for every request that is still open.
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


class Inquest:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._complaints = 0
        self._examined = 0  # The highest id so far
        self._task: asyncio.Task[None] | None = None
        self._due = False

    def open(self) -> None:
        self._complaints += 1
        self._due = True
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())

    async def _run(self) -> None:
        """It ends with the session at the latest, since that fails every request."""
        while self._due:
            self._due = False
            suspects = {id for id in self._session.awaited() if id > self._examined}
            self._examined = max(suspects, default=self._examined)
            while suspects:
                suspects = await self._examine(suspects)

    async def _examine(self, suspects: set[int]) -> set[int]:
        """Returns those to examine again, if some ended before the server had told them apart."""
        session, before = self._session, self._complaints
        pings = {asyncio.create_task(self._ping(session.pending[id].params)): id for id in suspects}
        plain = asyncio.create_task(self._ping({}))  # As a task, so that it is sent after them.
        try:
            while not (await asyncio.wait([plain], timeout=_OVERTAKEN_S))[0]:
                awaited = session.awaited()
                if not suspects <= awaited:
                    break
                if self._complaints - before == len(awaited):
                    self._blame(suspects)
                    break
            else:
                _, unanswered = await asyncio.wait(pings, timeout=_OVERTAKEN_S)
                self._blame(pings[ping] for ping in unanswered)
                return set()
        finally:
            for ping in (*pings, plain):
                ping.cancel()
        return suspects & session.awaited()

    def _blame(self, ids: Iterable[int]) -> None:
        for id in ids:
            self._session.fail(id, unavailable("it could not parse the request; see its log"))

    async def _ping(self, params: dict[str, Any]) -> None:
        with contextlib.suppress(RpcError, Failure):
            await self._session.request("ping", params)
