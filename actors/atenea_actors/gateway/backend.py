"""One MCP server's place in the tree: its session, its tools, and who is using it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any, Protocol

from atenea import paths
from atenea.gateway import remembered
from atenea.gateway.client.catalog import Catalog
from atenea.gateway.client.session import Session, Unsent
from atenea.gateway.target import Redactor
from atenea.render.text import count
from atenea.settings.mcp import McpServer
from atenea.settings.values import format_duration
from atenea_actors.context import Context
from atenea_actors.gateway.backend_actor import REFETCH, REMONITOR, Backend, Retuned
from atenea_actors.gateway.tally import Tally
from atenea_actors.traits import Described
from atenea_supervision.child import Stopping
from atenea_supervision.lifecycle import Life, Order, Phase
from atenea_supervision.logs import Log, Rotation
from atenea_supervision.process import Lease, ProcessNode
from atenea_wire import messages
from atenea_wire.failure import Failure, Kind, invalid, unavailable
from atenea_wire.mcp import rpc
from atenea_wire.mcp.rpc import Message, RpcError

SENDS_MAX = 3  # Of one request that no session has acted on
_LINGER_S = 0.05  # One lease serves a run of calls, which then cost the lifecycle nothing.


class Guest(Protocol):
    """The chat that a `per_chat` backend belongs to."""

    project: str | None
    inputs: dict[str, Any]  # What its client may be asked for

    def asked(self, session: Session, request: Message) -> bool: ...

    def withdraw(self, id: rpc.Id | None = None) -> None:
        """Stop asking its client this request of the backend's, or else all of them."""


class BackendNode(ProcessNode, Described):
    kind = "mcp"

    def __init__(self, context: Context, server: McpServer, path: str) -> None:
        log = Log(paths.log_file(path))
        super().__init__(path.rpartition("/")[2], context.spawner, log=log, actor=Backend)
        self.context = context
        self.life = Life(order=context.handover.orders.get(path, Order.NONE))
        self.session: Session | None = None  # Of the present spawn, once it is fit for calls
        self.catalog: Catalog | None = None  # It outlives the process, so a sleeper stays listed.
        self.outdated = False  # The catalog is being read again, or will be at the next start.
        self.on_catalog: Callable[[], None] = lambda: None
        self.guest: Guest | None = None
        self.shared_log: Log | None = None
        self.tally = Tally()
        self.cwd: str | None = None
        self.legacy_first = False
        self.redactor = Redactor()
        self._may_recall = True
        self._busy = 0
        self._working: Lease | None = None
        self._lingering = False
        self.configure(server)

    def configure(self, server: McpServer) -> None:
        file = self.context.settings.file
        self.server = server
        self.policy = server.policy
        self.stopping = Stopping(grace_s=server.stop_grace_s)
        self.drain_s = file.core.shutdown_grace
        self.log.rotation = Rotation(file.logs.max_size, file.logs.keep)

    def reconfigure(self, server: McpServer) -> None:
        """On a reload. What runs is replaced only if it would now be launched differently."""
        before = self.server
        self.configure(server)
        relaunch = not server.launches_like(before)
        self.outdated |= relaunch
        self.tell(Retuned(relaunch) if server != before else REMONITOR)

    @property
    def open_session(self) -> Session | None:
        return self.session if self.state is Phase.READY else None

    @property
    def is_working(self) -> bool:
        return self._working is not None

    async def until_open(self, other_than: Session | None = None) -> Session:
        """Start it if need be, and wait through a restart. Raises `Failure` if a start fails."""
        failures = self.life.failures_total

        def problem() -> str | None:
            if self.state is Phase.RESTARTING and self.life.failures_total > failures:
                return f"{self.server.id} failed, and will be tried again: {self.reason}"
            obstacle = self.obstacle()
            return obstacle and self.server.id + obstacle.removeprefix(self.name)

        with Lease(self):
            while (session := self.open_session) is None or session is other_than:
                if reason := problem():
                    raise unavailable(reason)
                await self.until(lambda: self.open_session not in (None, other_than) or problem())
            return session

    def hold(self) -> None:
        """A request is on its way: it does not idle out, and a stop waits for the answer."""
        self._busy += 1
        if self._working is None:
            self._working = Lease(self)
            self._working.in_flight = True

    def let_go(self) -> None:
        self._busy -= 1
        if self._busy:
            return
        if self.state is not Phase.READY:
            self._rest()
        elif not self._lingering:
            self._lingering = True
            asyncio.get_running_loop().call_later(_LINGER_S, self._rest)

    async def call(self, tool: str, arguments: object, timeout_s: float | None) -> dict[str, Any]:
        """For the core's own use: the whole result, with no grant checked. Raises `Failure`."""
        self.tally.calls += 1
        self.tally.in_flight += 1
        failed = True
        try:
            async with asyncio.timeout(timeout_s):
                result = await self._request({"name": tool, "arguments": arguments})
            failed = result.get("isError") is True
            return result
        except TimeoutError:
            late = f"{self.server.id} did not answer within {format_duration(timeout_s or 0)}"
            raise Failure(Kind.TIMEOUT, late) from None
        except RpcError as refusal:
            refuse = invalid if refusal.error.code == rpc.INVALID_PARAMS else unavailable
            raise refuse(f"{self.server.id}: {self.redactor.text(str(refusal))}") from None
        finally:
            self.tally.in_flight -= 1
            self.tally.errors += failed

    async def tool_names(self) -> list[str]:
        await self.until_open()
        return list(self.catalog.tools if self.catalog else ())

    @property
    def circumstances(self) -> object:
        """What its tools may depend on, beside its block."""
        guest = self.guest
        project = guest.project if guest and self.server.needs_project else None
        return self.context.settings.directory, project, sorted(guest.inputs) if guest else None

    def recall(self) -> None:
        """Until its first start has an outcome, list what it listed last time."""
        if self._may_recall and self.catalog is None and not self.life.failures_total:
            self.catalog = remembered.recall(self.server, self.circumstances)
            self.outdated = self.catalog is not None
        self._may_recall = False

    def refetch(self) -> None:
        self.outdated = True
        self.tell(REFETCH)

    def describe(self, row: messages.Node) -> None:
        server, found = self.server, self.catalog
        row.lifecycle, row.leases = self.policy.mode.value, None
        row.details = {"transport": server.transport, "where": server.where, "cwd": self.cwd}
        row.details["protocol"] = self.session.version if self.session else None
        notes = [row.note]
        if found:
            offered = sum(map(server.allows, found.tools))
            withheld = {name: why for name, why in found.withheld.items() if server.allows(name)}
            absent = [n for n in server.tools or () if n != "*" and n not in found.tools]
            withheld = dict.fromkeys(absent, "the server has no such tool") | withheld
            row.details |= {"tools": offered, "withheld": withheld}
            notes.append(count(offered, "tool"))
            if withheld:
                name, why = next(iter(withheld.items()))
                notes.append(f"{len(withheld):,} withheld ({name}: {why})")
        if self.guest and row.hint:
            row.hint = f"atenea logs {server.id}; atenea restart {self.path}"
        notes += [self.tally.show(row), self.cwd and f"in {self.cwd}"]
        row.note = ", ".join(filter(None, notes))

    async def _request(self, params: dict[str, Any]) -> dict[str, Any]:
        session, sends = None, 0
        while True:
            session, sends = await self.until_open(session), sends + 1
            tool = self.catalog.tools.get(params["name"]) if self.catalog else None
            self.hold()
            try:
                mirrors = tool.mirrors if tool else None
                raw = await session.request("tools/call", dict(params), mirrors)
                return rpc.read(raw, dict[str, Any], "its answer")
            except Failure as failure:
                if not isinstance(failure, Unsent) or sends == SENDS_MAX:
                    raise Failure(failure.kind, f"{self.server.id}: {failure.message}") from None
            finally:
                self.let_go()

    def _rest(self) -> None:
        self._lingering = False
        if not self._busy and (lease := self._working):
            self._working = None
            lease.release()
