"""The actor that carries out the lifecycle for one process."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from atenea_supervision import lifecycle, linux, shortage
from atenea_supervision.actor import Actor
from atenea_supervision.child import Child, Stopping
from atenea_supervision.lifecycle import Effect, Event, Life, Mode, Order, Phase, Policy
from atenea_supervision.logs import Log
from atenea_supervision.node import Node
from atenea_supervision.spawner import Command, Spawner, Unfit

P = TypeVar("P", bound="ProcessNode")

_CLAIM_RETRY_S = 0.1
_REASON_LINES = 10


class Lease:
    """A use of a process. An on-demand one starts for it, and does not idle out under it."""

    __slots__ = ("holder", "in_flight", "node")

    def __init__(self, node: ProcessNode, holder: ProcessNode | None = None) -> None:
        self.node = node
        self.holder = holder  # The dependent process, if that is the user.
        self.in_flight = False  # Work is under way, which a reload or a shutdown waits for.
        node.leases.add(self)
        if len(node.leases) == 1:
            node.tell(_LOOK_AROUND)

    async def ready(self) -> None:
        """Wait through starts and retries. Raises `Unfit` if it will not come up by itself."""
        while not self.node.is_ready:
            if obstacle := self.node.obstacle():
                raise Unfit(obstacle)
            await self.node.until(lambda: self.node.is_ready or self.node.obstacle())
        self.in_flight = True

    def release(self) -> None:
        self.node.leases.discard(self)
        if not self.node.leases:
            self.node.tell(_LOOK_AROUND)
        self.node.notify()

    def __enter__(self) -> Lease:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class ProcessNode(Node):
    """Send it `lifecycle.Start`, `Stop` or `Restart`, or take a `Lease` on it."""

    kind = "process"
    # Past 30 attributes in its `__dict__`, an object takes five times the memory.
    __slots__ = ("command", "lack", "leases", "life", "log", "policy", "requires", "stuck_on")

    def __init__(
        self,
        name: str,
        spawner: Spawner,
        command: Command | None = None,
        policy: Policy | None = None,
        *,
        stopping: Stopping | None = None,
        log: Log | None = None,
        actor: Callable[[Any], ProcessActor[Any]] | None = None,
    ) -> None:
        super().__init__(name, actor or ProcessActor)
        self.spawner = spawner
        self.command = command
        self.policy = policy or Policy()
        self.stopping = stopping or Stopping()
        self.log = log or Log()
        self.requires: tuple[ProcessNode, ...] = ()  # Ready before it starts; stop after it.
        self.claim: str | None = None  # While it runs, no other owner runs the same claim.
        self.drain_s = 0.0  # How long a replacement or a close waits for work in flight.
        self.life = Life()
        self.lack: str | None = None  # The shortage that its start waits out
        self.leases: set[Lease] = set()
        self.stuck_on: ProcessNode | None = None  # A need, at any depth, that is down or stopped.

    @property
    def is_ready(self) -> bool:
        return self.state is Phase.READY

    @property
    def has_finished(self) -> bool:
        return self.policy.mode is Mode.ONCE and self.life.phase is Phase.READY

    def has_left(self, child: Child | None) -> bool:
        """Whether that process of it is gone, even if another has taken its place."""
        at_rest = self.ref is None or self.life.phase not in (*lifecycle.RUNNING, Phase.STOPPING)
        return at_rest or (child is not None and self.child is not child)

    def obstacle(self) -> str | None:
        """Why waiting for it is pointless, if it is."""
        if self.life.closing:
            return f"{self.name} is shutting down"
        if self.life.order is Order.HALT:
            return f"{self.name} was stopped by an operator"
        if self.state is Phase.DOWN:
            return f"{self.name} is down: {self.reason}"
        if self.lack:
            return f"{self.name} cannot start yet: {self.lack}"
        if self.stuck_on and self.state is Phase.STOPPED:
            return f"{self.name} cannot start: {self.stuck_on.obstacle()}"
        return None

    def unready_needs(self) -> list[ProcessNode]:
        """A job that has finished stands for its own needs."""
        needs, seen = list(self.requires), set(self.requires)
        for need in needs:  # It grows as it is walked.
            if need.has_finished:
                needs += (other for other in need.requires if other not in seen)
                seen.update(need.requires)
        return [need for need in needs if not need.is_ready]

    def dependents(self) -> list[ProcessNode]:
        return [lease.holder for lease in self.leases if lease.holder]


class Replace(Struct, frozen=True):
    """`lifecycle.Recycle`, with a say in how the old process goes."""

    reason: str
    drain: bool = False  # Work in flight finishes first.
    cascade: bool = False  # Its dependents stop first.


class _Stamped(Struct, frozen=True):
    """An event about one spawn, which means nothing once that one is replaced."""

    generation: int
    event: Event


class _Due(Struct, frozen=True):
    deadline_s: float


_LOOK_AROUND = object()  # A lease or a need has changed.


class ProcessActor(Actor[P]):
    """Subclasses shape the process through `prepare`, `spawn`, `until_ready` and `monitors`.

    Each of those may raise `Unfit`, which counts as a failure of the process, not as a crash.
    """

    def __init__(self, node: P) -> None:
        super().__init__(node)
        self._generation = 0
        self._spawned = -1  # The generation of the latest spawn
        self._running: asyncio.Task[None] | None = None
        self._monitors: list[asyncio.Task[None]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._held: dict[ProcessNode, Lease] = {}
        self._claimed: str | None = None
        self._note: str | None = None
        self._ending = Replace("")

    async def prepare(self) -> None:
        """Before each spawn."""

    def spawn(self) -> Child | None:
        """None for something that obeys the lifecycle but runs elsewhere, such as a server."""
        assert self.node.command is not None
        return self.node.spawner.spawn(self.node.command, self.on_output, self.node.stopping)

    def on_output(self, data: bytes) -> None:
        self.node.log.write(data)

    async def until_ready(self) -> None:
        """Return once the process is ready. It is cancelled at `ready_timeout_s`."""

    def monitors(self) -> Iterable[Callable[[], Awaitable[None]]]:
        """Each runs from the spawn until the process is asked to stop."""
        return ()

    def polite_stop(self, child: Child) -> Callable[[float], Awaitable[None]] | None:
        """What to try before the stop signal; see `Child.end`."""
        return None

    def announce(self, phase: Phase) -> None:
        """The node shows the state of the process, not that of its actor."""

    def on_start(self) -> None:
        life = self.node.life
        self.node.life = Life(order=life.order, failures_total=life.failures_total, blocked=True)
        self._look_around()

    def on_receive(self, message: object) -> Any:
        match message:
            case _Stamped(generation, event):
                if generation == self._generation:
                    self.apply(event)
            case _Due(deadline_s):
                if deadline_s == self.node.life.deadline_s:
                    self._look_around()  # A lease taken a moment ago outranks idleness.
                if deadline_s == self.node.life.deadline_s:
                    self.apply(lifecycle.Expired())
            case Replace(reason):
                if self.node.life.phase in lifecycle.RUNNING:
                    self._ending = message
                self.apply(lifecycle.Recycle(reason))
            case Event():
                self.apply(message)
            case _ if message is _LOOK_AROUND:
                self._look_around()
            case _:
                raise TypeError(f"unexpected message {message!r}")

    def apply(self, event: Event) -> None:
        node = self.node
        self._step(event)
        # Wanting to run takes leases on the needs, whose state may in turn allow the start.
        self._hold_needs()
        blocked = bool(node.requires and node.unready_needs())
        if blocked != node.life.blocked:
            self._step(lifecycle.Needs(met=not blocked))
        self._publish()

    def note(self, text: str | None) -> None:
        """Say what a start is waiting for, or what is amiss with a ready process."""
        if text != self._note:
            self._note = text
            self._publish()

    def fail(self, reason: str) -> None:
        """Report that the present spawn is unfit, from outside a monitor."""
        self.post(_Stamped(self._generation, lifecycle.Failed(reason)))

    def restart_monitors(self) -> None:
        self._cancel_monitors()
        if self._spawned == self._generation:
            self._monitors = [self.task(self._guarded(m)) for m in self.monitors()]

    async def wind_down(self) -> None:
        self.apply(lifecycle.Close())
        await self.node.until(lambda: self.node.life.phase is Phase.STOPPED)

    async def release(self) -> None:
        await self._end_child()
        self._arm(None)
        self._unclaim()
        for need in list(self._held):
            self._let_go(need)

    def _step(self, event: Event) -> None:
        node, before = self.node, self.node.life
        if node.requires and not before.blocked and node.unready_needs():
            before, _ = lifecycle.step(
                before, lifecycle.Needs(False), node.policy, time.monotonic()
            )
        node.life, effects = lifecycle.step(before, event, node.policy, time.monotonic())
        node.restarts += node.life.failures_total - before.failures_total
        if node.life.deadline_s != before.deadline_s:
            self._arm(node.life.deadline_s)
        if node.life.phase is not before.phase:
            if self._note and node.life.failed and isinstance(event, lifecycle.Expired):
                node.life = replace(node.life, reason=f"{node.life.reason}; it {self._note}")
            self._note = None
        for effect in effects:
            if self._running:
                self._running.cancel()
            self._cancel_monitors()
            self._generation += 1
            work = self._guarded(self._run) if effect is Effect.SPAWN else self._end()
            self._running = self.task(work)
        if node.life.phase in (Phase.STOPPED, Phase.DOWN):
            self._unclaim()

    def _arm(self, deadline_s: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        if deadline_s is not None:
            self._timer = self.after(deadline_s - time.monotonic(), _Due(deadline_s))

    def _cancel_monitors(self) -> None:
        while self._monitors:
            self._monitors.pop().cancel()

    async def _guarded(self, work: Callable[[], Awaitable[None]]) -> None:
        generation = self._generation
        try:
            await work()
        except Unfit as unfit:
            self.post(_Stamped(generation, lifecycle.Failed(str(unfit), unfit.fatal)))
        except (OSError, ImportError) as error:
            if not (lack := shortage.of(error)):
                raise
            self.post(_Stamped(generation, lifecycle.Failed(lack)))

    async def _run(self) -> None:
        node, generation = self.node, self._generation

        def emit(event: Event) -> None:
            self.post(_Stamped(generation, event))

        await self._claim()
        node.child = child = await self._spawn_once_possible()
        if child:
            child.on_exit = lambda code: emit(lifecycle.Exited(not code, linux.describe_exit(code)))
        self._spawned = generation
        emit(lifecycle.Spawned())
        self.restart_monitors()
        if node.policy.mode is not Mode.ONCE:
            await self.until_ready()
            emit(lifecycle.Ready())
        if generation == self._generation:
            self._running = None  # A task that is done still holds half a KiB.

    async def _spawn_once_possible(self) -> Child | None:
        """A shortage is no failure of the process, and does not count against it."""
        while True:
            await self.node.spawner.turn()
            self.node.log.tail = b""
            try:
                await self.prepare()
                child = self.spawn()
                break
            except Exception as error:
                if not (lack := shortage.of(error)):
                    raise
            self.node.lack = lack
            self.note(f"cannot start yet: {lack}")
            self.node.notify()
            try:
                await asyncio.sleep(shortage.PAUSE_S)
            finally:
                self.node.lack = None
        self.note(None)
        return child

    async def _end(self) -> None:
        node, life = self.node, self.node.life
        ending, self._ending = self._ending, Replace("")
        if node.leases and not life.failed and life.phase is Phase.STOPPING:
            if life.closing or ending.drain:
                busy = [lease for lease in node.leases if lease.in_flight]
                await node.until(lambda: node.leases.isdisjoint(busy), node.drain_s)
            await self._let_dependents_stop(life.order is Order.HALT or ending.cascade)
        await self._end_child()
        self.post(_Stamped(self._generation, lifecycle.Ended()))

    async def _let_dependents_stop(self, cascade: bool) -> None:
        leaving, dependents = [], self.node.dependents()
        for other in dependents:  # It grows as it is walked.
            if other.has_finished:
                dependents += (beyond for beyond in other.dependents() if beyond not in dependents)
            elif cascade and other.life.phase in lifecycle.RUNNING:
                other.tell(Replace(f"stops before {self.node.name}", cascade=True))
                leaving.append(other)
            elif other.life.phase is Phase.STOPPING:
                leaving.append(other)
        for other, child in [(other, other.child) for other in leaving]:
            await other.until(partial(other.has_left, child))

    async def _end_child(self) -> None:
        node = self.node
        if child := node.child:
            child.on_exit = None  # Which would only be dropped, as news of an earlier spawn.
            await child.end(self.polite_stop(child))
            node.child = None
            node.log.close()
            if child.survivors:
                node.observer.incident(node, f"SIGKILL did not end pids {child.survivors}")

    async def _claim(self) -> None:
        node = self.node
        if node.claim is None or self._claimed:
            return
        contested = False
        while not node.spawner.claim(node.claim):
            contested = True
            self.note("waits for another owner, which is running the same process")
            await asyncio.sleep(_CLAIM_RETRY_S)  # The kernel offers no event for a freed lock.
        self._claimed = node.claim
        if contested:
            self.note(None)
            await node.spawner.sweep_abandoned()  # The lock is also freed by a kill.

    def _unclaim(self) -> None:
        # Dropping one lock takes time in proportion to their number, and an exit drops them all.
        if self._claimed and not self.node.spawner.is_leaving():
            self.node.spawner.claim(self._claimed, take=False)
        self._claimed = None

    def _look_around(self) -> None:
        self.apply(lifecycle.Leased(bool(self.node.leases)))

    def _hold_needs(self) -> None:
        node, life = self.node, self.node.life
        if not node.requires and not self._held:
            return
        active = life.phase not in (Phase.STOPPED, Phase.DOWN)
        waiting = life.phase is Phase.STOPPED and lifecycle.wanted(life, node.policy)
        # A job that has finished has no more use for its needs, unless others use them through it.
        finished = node.has_finished and not life.leased
        needed = node.requires if (active or waiting) and not finished else ()
        if life.phase is not Phase.STOPPING:  # The old process may use what the new one will not.
            for need in self._held.keys() - set(needed):
                self._let_go(need)
        for need in needed:
            if need not in self._held:
                self._held[need] = Lease(need, node)
                need.watch(self._need_changed)

    def _let_go(self, need: ProcessNode) -> None:
        need.unwatch(self._need_changed)
        self._held.pop(need).release()

    def _need_changed(self) -> None:
        self.post(_LOOK_AROUND)

    def _publish(self) -> None:
        node, life = self.node, self.node.life
        reason, node.stuck_on = self._note or life.reason, None
        if life.phase is Phase.STOPPED and lifecycle.wanted(life, node.policy):
            unready = node.unready_needs()
            node.stuck_on = next((n.stuck_on or n for n in unready if n.obstacle()), None)
            reason = "waits for " + ", ".join(need.name for need in unready)
        elif life.failed and life.phase is not Phase.STOPPING:
            reason = "\n".join([str(life.reason), *node.log.last_lines(_REASON_LINES)])
        node.publish(life.phase, reason)
