"""The actor behind the ZeroMQ endpoint. Each request is a task, so that none delays another."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any

from atenea.render.text import harmless
from atenea.store import incidents
from atenea_actors.context import Context
from atenea_actors.traits import Guarded
from atenea_supervision.actor import Actor
from atenea_supervision.node import Node
from atenea_wire import frames
from atenea_wire.failure import Failure, Kind
from atenea_wire.hub import Call, Hub
from atenea_wire.messages import Request
from atenea_wire.work import Work

# Returns the exit code, or None for 0. It is cancelled if its client goes away.
Handler = Callable[[Context, Call, Any], Awaitable[int | None]]


def later(module: str, name: str) -> Handler:
    """A handler in that module of this package, which is imported at its first request."""

    async def handle(context: Context, call: Call, request: Any) -> int | None:
        handler: Handler = getattr(import_module(f"atenea_actors.{module}"), name)
        return await handler(context, call, request)

    return handle


class EndpointNode(Node, Guarded):
    def __init__(self, context: Context, handlers: Mapping[type[Request], Handler]) -> None:
        super().__init__("zeromq", partial(Endpoint, context, handlers), kind="endpoint")
        self.serving = 0

    def refusal(self, verb: str) -> str:
        return f"{self.path} carries this request; it ends only with `atenea shutdown`"


class Endpoint(Actor[EndpointNode]):
    def __init__(
        self, context: Context, handlers: Mapping[type[Request], Handler], node: EndpointNode
    ) -> None:
        super().__init__(node)
        self._context = context
        self._handlers = handlers
        assert context.door is not None
        self._hub = Hub(context.door, handlers, self._accept)

    async def wind_down(self) -> None:
        self._context.events.flush()

    def on_stop(self) -> None:
        self._hub.close()

    def _accept(self, call: Call, request: Request) -> None:
        if isinstance(request, Work) and not self._runs_on(request.config):
            call.end(frames.DECLINED)
            return
        task = self.task(self._serve(call, request))
        call.on_gone = task.cancel
        if isinstance(request, Work):  # Its handler may take this over.
            call.on_data = partial(_cancel, task, call)

    def _runs_on(self, config: str | None) -> bool:
        ours = self._context.settings.path
        if config is None or config == ours:
            return True
        return ours is not None and os.path.realpath(config) == os.path.realpath(ours)

    async def _serve(self, call: Call, request: Request) -> None:
        self.node.serving += 1
        try:
            call.end(await self._handlers[type(request)](self._context, call, request) or 0)
        except Exception as error:
            # A crash of this actor would cut off every client for the sake of one request.
            call.fail(incidents.as_failure("control.request", type(request).__name__, error))
        finally:
            self.node.serving -= 1
            self.node.notify()


async def confirmed(call: Call, question: str) -> bool:
    """Put a question to the person at the client of a `Work` request."""
    answer: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()

    def hear(data: bytes) -> None:
        if not answer.done():
            answer.set_result(data)

    before, call.on_data = call.on_data, hear
    call.print(harmless(question), kind=frames.DATA)
    try:
        if await answer == frames.CANCEL:
            raise Failure(Kind.CANCELED, "canceled; nothing was run")
        return answer.result() == frames.YES
    finally:
        call.on_data = before


def _cancel(task: asyncio.Task[None], call: Call, data: bytes) -> None:
    if data == frames.CANCEL:
        task.cancel()
        task.add_done_callback(lambda _: call.fail(Failure(Kind.CANCELED, "canceled")))
