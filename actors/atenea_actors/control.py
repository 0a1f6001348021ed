"""The actor behind the ZeroMQ endpoint. Each request is a task, so that none delays another."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from atenea.store import incidents
from atenea_actors.context import Context
from atenea_actors.traits import Guarded
from atenea_supervision.actor import Actor
from atenea_supervision.node import Node
from atenea_wire.failure import Failure, Kind
from atenea_wire.hub import Call, Hub
from atenea_wire.messages import Request

# Returns the exit code, or None for 0. It is cancelled if its client goes away.
Handler = Callable[[Context, Call, Any], Awaitable[int | None]]


class EndpointNode(Node, Guarded):
    def __init__(self, context: Context, handlers: Mapping[type[Request], Handler]) -> None:
        super().__init__("zeromq", partial(Endpoint, context, handlers), kind="endpoint")

    def refusal(self, verb: str) -> str:
        return f"{self.path} carries this request; it ends only with `atenea shutdown`"


class Endpoint(Actor[Node]):
    def __init__(
        self, context: Context, handlers: Mapping[type[Request], Handler], node: Node
    ) -> None:
        super().__init__(node)
        self._context = context
        self._handlers = handlers
        self._hub = Hub(context.run_directory, handlers, self._accept)

    async def wind_down(self) -> None:
        self._context.events.flush()

    def on_stop(self) -> None:
        self._hub.close()

    def _accept(self, call: Call, request: Request) -> None:
        call.on_gone = self.task(self._serve(call, request)).cancel

    async def _serve(self, call: Call, request: Request) -> None:
        try:
            call.end(await self._handlers[type(request)](self._context, call, request) or 0)
        except Failure as failure:
            call.fail(failure)
        except Exception as error:
            # A crash of this actor would cut off every client for the sake of one request.
            incidents.record("control.request", f"{type(request).__name__}: {error!r}", error)
            call.fail(
                Failure(Kind.UNSPECIFIED, f"internal error: {error!r}; see `atenea incidents`")
            )
