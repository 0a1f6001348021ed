"""One MCP server on the one lifecycle. It is ready once it has shaken hands and listed tools."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any, Protocol

from msgspec import Struct

from atenea import paths
from atenea.gateway.client import catalog, connect, handshake
from atenea.gateway.client.catalog import Catalog
from atenea.gateway.client.session import Owner, Session, Unsent
from atenea.gateway.client.stdio import StdioSession
from atenea.gateway.target import Redactor, Target, resolve
from atenea.render.text import count
from atenea.settings.mcp import McpServer
from atenea.settings.values import format_duration
from atenea_actors.context import Context
from atenea_actors.fitness import as_unfit, guard_memory
from atenea_actors.gateway.tally import Tally
from atenea_actors.traits import Described
from atenea_supervision import lifecycle, linux
from atenea_supervision.child import Child, Stopping
from atenea_supervision.lifecycle import Event, Life, Order, Phase
from atenea_supervision.logs import Log, Rotation
from atenea_supervision.process import Lease, ProcessActor, ProcessNode, Replace
from atenea_supervision.spawner import Unfit
from atenea_wire import messages
from atenea_wire.failure import Failure, Kind, invalid, unavailable
from atenea_wire.mcp import rpc
from atenea_wire.mcp.rpc import Message, RpcError

SENDS_MAX = 3  # Of one request that no session has acted on
_LINGER_S = 0.05  # One lease serves a run of calls, which then cost the lifecycle nothing.
_MISSES_MAX = 3
_REFETCH_GAP_S = 0.05
_OUTPUT_LINES = 5


class Guest(Protocol):
    """The chat that a `per_chat` backend belongs to."""

    project: str | None
    inputs: dict[str, Any]  # What its client may be asked for

    def asked(self, session: Session, request: Message) -> bool: ...


class Retuned(Struct, frozen=True):
    relaunch: bool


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
        self.tell(Retuned(relaunch) if server != before else _REMONITOR)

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

    def refetch(self) -> None:
        self.outdated = True
        self.tell(_REFETCH)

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
            except Unsent:
                if sends == SENDS_MAX:
                    raise
            finally:
                self.let_go()

    def _rest(self) -> None:
        self._lingering = False
        if not self._busy and (lease := self._working):
            self._working = None
            lease.release()


_REFETCH = object()
_REMONITOR = object()


class Backend(ProcessActor[BackendNode], Owner):
    def __init__(self, node: BackendNode) -> None:
        super().__init__(node)
        self._target: Target
        self._session: Session | None = None  # Of the present spawn, from its first moment
        self._changed = asyncio.Event()
        self._retiring: set[asyncio.Task[None]] = set()
        self._probe_every_s = 0.0

    def on_receive(self, message: object) -> Any:
        if message is _REFETCH:
            self._changed.set()
        elif message == Retuned(relaunch=True):
            self.node.legacy_first = False
            super().on_receive(Replace("its settings changed", drain=True))
        elif message == Retuned(relaunch=False):
            if self.node.child:
                self.node.child.stopping = self.node.stopping
            self.restart_monitors()
            self.apply(lifecycle.Retune())
        elif message is not _REMONITOR:
            super().on_receive(message)
        elif self._probe_every_s != self.node.context.settings.file.core.health_probe_every:
            self.restart_monitors()

    def apply(self, event: Event) -> None:
        node, session = self.node, self._session
        if isinstance(event, lifecycle.Exited | lifecycle.Failed) and session:
            self._give_up(session, event.reason)
            if isinstance(event, lifecycle.Exited) and not session.version:
                node.legacy_first = not node.legacy_first
        elif isinstance(event, lifecycle.Ended):
            self._retire()
        super().apply(event)
        if node.state is Phase.DOWN and node.catalog:
            node.catalog = None
            node.on_catalog()

    async def prepare(self) -> None:
        node = self.node
        directory = node.context.settings.directory
        project = node.guest.project if node.guest else None
        with as_unfit():
            self._target = resolve(node.server, directory, node.context.environment, project)
        node.redactor = Redactor(self._target.secrets)
        node.cwd = node.redactor.text(self._target.command.cwd) if self._target.command else None
        await connect.load_transport(self._target)

    def spawn(self) -> Child | None:
        node = self.node
        try:
            session = connect.connect(self._target, self, node.spawner, node.stopping, self.said)
        except Unfit as unfit:
            raise Unfit(node.redactor.text(str(unfit)), fatal=unfit.fatal) from None
        self._session = session
        return session.child if isinstance(session, StdioSession) else None

    async def until_ready(self) -> None:
        node, session = self.node, self._session
        assert session is not None
        mode: str = node.server.protocol_mode
        if mode == "auto" and node.legacy_first:
            mode = handshake.LEGACY_FIRST
        self.note("waits for an answer to its handshake")
        try:
            await handshake.shake_hands(session, mode, node.guest.inputs if node.guest else {})
            self.note("waits for its list of tools")
            await self._fetch(session)
        except Failure as failure:
            if node.child:
                await node.child.wait(0.1)  # Its exit status says more than a broken pipe.
            raise Unfit(node.redactor.text(failure.message)) from None
        node.session = session

    def monitors(self) -> Iterator[Callable[[], Awaitable[None]]]:
        node = self.node
        self._probe_every_s = node.context.settings.file.core.health_probe_every
        if node.server.max_memory:
            yield partial(guard_memory, node, node.server.max_memory)
        if self._probe_every_s:
            yield partial(self._once_ready, self._keep_probing)
        yield partial(self._once_ready, self._follow_catalog)
        yield partial(self._once_ready, lambda session: session.watch())

    def polite_stop(self, child: Child) -> Callable[[float], Awaitable[None]] | None:
        return self._hang_up

    async def wind_down(self) -> None:
        await super().wind_down()
        await asyncio.gather(*self._retiring)

    async def release(self) -> None:
        await super().release()
        session, self._session, self.node.session = self._session, None, None
        if session:
            await session.close()

    def said(self, output: bytes) -> None:
        output = self.node.redactor.stream(output)
        for log in (self.node.log, self.node.shared_log):
            if log and output:
                log.write(output)

    def tools_changed(self) -> None:
        self.node.outdated = True
        self._changed.set()

    def asked(self, session: Session, request: Message) -> bool:
        return self.node.guest is not None and self.node.guest.asked(session, request)

    def broke(self, session: Session, reason: str, *, forgotten: bool = False) -> None:
        node = self.node
        if session is not self._session:
            return
        if node.life.phase not in lifecycle.RUNNING:
            self._give_up(session, reason)
        elif not forgotten or node.life.phase is Phase.STARTING:
            node.session = None
            self.fail(reason)
        elif node.session:
            node.session = None
            self.post(Replace(reason))

    def _give_up(self, session: Session, reason: str) -> None:
        """Over HTTP each request has a connection of its own, and so its own outcome."""
        node = self.node
        node.session = None
        if isinstance(session, StdioSession):
            session.take_last_words()
            lines = [f"{node.server.id} {reason}", *node.log.last_lines(_OUTPUT_LINES)]
            session.abort(unavailable("\n".join(line[:1000] for line in lines)))

    def _retire(self) -> None:
        node = self.node
        session, self._session, node.session = self._session, None, None
        if session is None:
            return
        failure = unavailable(f"{node.server.id} was stopped during the call: {node.life.reason}")

        async def close() -> None:
            try:
                if not isinstance(session, StdioSession) and not node.life.closing:
                    await node.until(lambda: not node.is_working, node.stopping.grace_s / 2)
            finally:
                session.abort(failure)
                await session.close()

        self._retiring.add(task := self.task(close()))
        task.add_done_callback(self._retiring.discard)

    async def _hang_up(self, patience_s: float) -> None:
        node, session, began_s = self.node, self._session, time.monotonic()
        if isinstance(session, StdioSession) and node.session:
            if not node.life.closing:  # A shutdown has already waited for its calls.
                await node.until(lambda: not node.is_working, patience_s)
            await session.hang_up(began_s + patience_s - time.monotonic())

    async def _once_ready(self, work: Callable[[Session], Awaitable[None]]) -> None:
        await self.node.until(lambda: self.node.open_session)
        if session := self.node.session:
            await work(session)

    async def _fetch(self, session: Session) -> None:
        node = self.node
        self._changed.clear()
        node.catalog = await catalog.fetch(session, over_http=self._target.url is not None)
        node.outdated = self._changed.is_set()
        node.on_catalog()
        node.notify()

    async def _follow_catalog(self, session: Session) -> None:
        node = self.node
        if node.outdated:
            self._changed.set()
        while await self._changed.wait():
            began_s = time.process_time()
            try:
                async with asyncio.timeout(node.policy.ready_timeout_s):
                    await self._fetch(session)
            except (Failure, TimeoutError):  # The tools that it listed last will have to do.
                node.outdated = False
                node.notify()
            await asyncio.sleep(max(_REFETCH_GAP_S, time.process_time() - began_s))

    async def _keep_probing(self, session: Session) -> None:
        """A miss is looked into at once, and three in a row are a failure."""
        misses = 0
        while misses < _MISSES_MAX:
            await asyncio.sleep(min(self._probe_every_s, 1.0) if misses else self._probe_every_s)
            miss = await self._probe(session)
            misses = misses + 1 if miss else 0
            problem = f"missed {misses} of {_MISSES_MAX} health probes: {miss}"
            self.note(problem if misses else None)
        raise Unfit(problem)

    async def _probe(self, session: Session) -> str | None:
        node, heard = self.node, session.heard
        if node.pid and linux.is_frozen(node.pid):
            return "the process is suspended"
        try:
            async with asyncio.timeout(node.server.probe_timeout_s):
                await handshake.ping(session)
        except Failure as failure:
            return node.redactor.text(failure.message)
        except TimeoutError:
            # Many servers do one thing at a time. Silence counts once a caller has given up.
            excused = node.is_working and session.abandoned_at != heard
            if session.heard == heard and not excused:
                return f"no answer within {format_duration(node.server.probe_timeout_s)}"
        return None
