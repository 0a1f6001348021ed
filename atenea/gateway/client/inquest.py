"""Finding the request that a server could not parse, when its error names no id.

Each suspect's parameters are sent again in a `ping`, which runs no tool. A server answers the pings
that it can parse, so the ones that it passes over are the ones that it could not read before.
"""

from __future__ import annotations

import asyncio
import contextlib
from typing import TYPE_CHECKING, Any

from atenea_wire.failure import Failure, unavailable
from atenea_wire.mcp.rpc import RpcError

if TYPE_CHECKING:
    from atenea.gateway.client.session import Session

_OVERTAKEN_S = 0.5  # A server with threads may answer a later ping before an earlier one.


class Inquest:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._examined = 0  # The highest id so far
        self._task: asyncio.Task[None] | None = None
        self._due = False

    def open(self) -> None:
        self._due = True
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())

    async def _run(self) -> None:
        """It ends with the session at the latest, since that fails every ping."""
        while self._due:
            self._due = False
            suspects = {
                id: waiter.params
                for id, waiter in self._session.pending.items()
                if id > self._examined
            }
            if suspects:
                self._examined = max(suspects)
                await self._examine(suspects)

    async def _examine(self, suspects: dict[int, dict[str, Any]]) -> None:
        pings = {asyncio.create_task(self._ping(params)): id for id, params in suspects.items()}
        await asyncio.create_task(self._ping({}))  # As a task, so that it is sent after them.
        _, unanswered = await asyncio.wait(pings, timeout=_OVERTAKEN_S)
        for ping in unanswered:
            ping.cancel()
            self._session.fail(
                pings[ping], unavailable("it could not parse the request; see its log")
            )
        await asyncio.wait(pings)

    async def _ping(self, params: dict[str, Any]) -> None:
        with contextlib.suppress(RpcError, Failure):
            await self._session.request("ping", params)
