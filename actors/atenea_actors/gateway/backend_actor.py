"""A backend's actor. It is ready once the server has shaken hands and listed its tools."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from atenea.gateway import remembered
from atenea.gateway.client import catalog, connect, handshake
from atenea.gateway.client.session import Owner, Session
from atenea.gateway.client.stdio import StdioSession
from atenea.gateway.target import Redactor, Target, resolve
from atenea.settings.decode import located
from atenea.settings.values import format_duration
from atenea_actors.fitness import as_unfit, check_health, guard_memory
from atenea_supervision import lifecycle
from atenea_supervision.child import Child
from atenea_supervision.lifecycle import Event, Phase
from atenea_supervision.probes import Miss
from atenea_supervision.process import ProcessActor, Replace
from atenea_supervision.spawner import Unfit
from atenea_wire.failure import Failure, unavailable
from atenea_wire.mcp.rpc import Id, Message

if TYPE_CHECKING:
    from atenea_actors.gateway.backend import BackendNode

REFETCH = object()
REMONITOR = object()
_REFETCH_GAP_S = 0.05
_OUTPUT_LINES = 5


class Retuned(Struct, frozen=True):
    relaunch: bool


class Backend(ProcessActor["BackendNode"], Owner):
    def __init__(self, node: BackendNode) -> None:
        super().__init__(node)
        self._target: Target
        self._session: Session | None = None  # Of the present spawn, from its first moment
        self._changed = asyncio.Event()
        self._retiring: set[asyncio.Task[None]] = set()
        self._unclosed: set[Session] = set()  # A crash may cancel the task that was to close one.
        self._probe_every_s = 0.0

    def on_receive(self, message: object) -> Any:
        if message is REFETCH:
            self._changed.set()
        elif message == Retuned(relaunch=True):
            self.node.legacy_first = False
            super().on_receive(Replace("its settings changed", drain=True))
        elif message == Retuned(relaunch=False):
            if self.node.child:
                self.node.child.stopping = self.node.stopping
            self.restart_monitors()
            self.apply(lifecycle.Retune())
        elif message is not REMONITOR:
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
        doubted = node.state is Phase.RESTARTING and node.catalog and node.catalog.recalled
        if node.catalog and (doubted or node.state is Phase.DOWN):
            node.catalog = None
            node.on_catalog()

    async def prepare(self) -> None:
        node = self.node
        directory = node.context.settings.directory
        project = node.guest.project if node.guest else None
        whose = "the service's" if node.context.resident else "this command's"
        with as_unfit(), located(f"in {whose} environment"):
            self._target = resolve(node.server, directory, node.context.environment, project)
            await connect.load_transport(self._target)
        node.redactor = Redactor(self._target.secrets)
        node.cwd = node.redactor.text(self._target.command.cwd) if self._target.command else None

    def spawn(self) -> Child | None:
        node = self.node
        try:
            session = connect.connect(self._target, self, node.spawner, node.stopping, self.said)
        except Unfit as unfit:
            raise Unfit(node.redactor.text(str(unfit)), fatal=unfit.fatal) from None
        self._session = session
        self._unclosed.add(session)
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
        if node.catalog and node.context.resident:
            remembered.keep(node.server, node.circumstances, node.catalog, node.redactor)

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
        self.withdrew()
        self._session = self.node.session = None
        while self._unclosed:
            await self._unclosed.pop().close()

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

    def withdrew(self, id: Id | None = None) -> None:
        if self.node.guest:
            self.node.guest.withdraw(id)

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
            lines = [reason, *node.log.last_lines(_OUTPUT_LINES)]
            session.abort(unavailable("\n".join(line[:1000] for line in lines)))

    def _retire(self) -> None:
        node = self.node
        session, self._session, node.session = self._session, None, None
        if session is None:
            return
        self.withdrew()
        failure = unavailable(f"it was stopped during the call: {node.life.reason}")

        async def close() -> None:
            try:
                if not isinstance(session, StdioSession) and not node.life.closing:
                    await node.until(lambda: not node.is_working, node.stopping.grace_s / 2)
            finally:
                session.abort(failure)
                await session.close()
                self._unclosed.discard(session)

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
        await check_health(self, lambda _: self._probe(session), self._probe_every_s, again_s=1.0)

    async def _probe(self, session: Session) -> None:
        node, heard = self.node, session.heard
        try:
            async with asyncio.timeout(timeout_s := node.server.probe_timeout_s):
                await handshake.ping(session)
        except Failure as failure:
            raise Miss(node.redactor.text(failure.message)) from None
        except TimeoutError:
            # Many servers do one thing at a time. Silence counts once a caller has given up.
            excused = node.is_working and session.abandoned_at != heard
            if session.heard == heard and not excused:
                raise Miss(f"no answer within {format_duration(timeout_s)}") from None
