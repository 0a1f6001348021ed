"""pykka actors that share one event loop.

This is the only module that touches pykka's private hooks. It differs from pykka's own loop in
three ways: an exception is a crash whether the message came by `tell` or by `ask`; clean-up
runs after a crash too, and may wait; and the parent hears of every exit.
"""

from __future__ import annotations

import asyncio
import itertools
import sys
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import pykka
from msgspec import Struct
from pykka._envelope import Envelope
from pykka.messages import _ActorStop

from atenea_supervision.lifecycle import Phase
from atenea_supervision.node import Node

if TYPE_CHECKING:
    from pykka._types import OptExcInfo

T = TypeVar("T")
N = TypeVar("N", bound=Node)

_BATCH_MAX = 64  # Messages that one actor handles before the others get a turn.
_serials = itertools.count()


class ChildExited(Struct, frozen=True):
    """To the parent, once the actor has released everything."""

    node: Node
    error: BaseException | None


class LoopFuture(pykka.Future[T]):
    """A reply to await on the loop. `get` never blocks, since that would stop every actor."""

    def __init__(self) -> None:
        super().__init__()
        self._future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

    def get(self, *, timeout: float | None = None) -> T:
        if not self._future.done():
            raise RuntimeError("a blocking wait would stop every actor; use `await node.ask(...)`")
        return self._future.result()  # type: ignore[no-any-return]

    def set(self, value: T | None = None) -> None:
        if not self._future.done():
            self._future.set_result(value)

    def set_exception(self, exc_info: OptExcInfo | None = None) -> None:
        error = (exc_info or sys.exc_info())[1]
        if not self._future.done() and error is not None:
            self._future.set_exception(error)

    def __await__(self) -> Generator[Any, None, T]:
        return self._future.__await__()


class _Flag:
    """As much of `threading.Event` as pykka uses."""

    _raised = False

    def set(self) -> None:
        self._raised = True

    def is_set(self) -> bool:
        return self._raised


class _Inbox:
    """Schedules its actor when the first message arrives. Any thread may `put`."""

    __slots__ = ("drain", "idle", "loop", "queue", "thread")

    def __init__(self) -> None:
        self.queue: deque[Envelope[Any]] | None = None  # Even an empty one takes 760 bytes.
        self.loop = asyncio.get_running_loop()
        self.thread = threading.get_ident()
        self.idle = False
        self.drain: Callable[[], None] | None = None

    def put(self, envelope: Envelope[Any], /) -> None:
        if threading.get_ident() != self.thread:
            self.loop.call_soon_threadsafe(self.put, envelope)
            return
        if self.queue is None:
            self.queue = deque()
        self.queue.append(envelope)
        if self.idle and self.drain:
            self.idle = False
            self.loop.call_soon(self.drain)

    def get(self) -> Envelope[Any]:
        assert self.queue is not None
        return self.queue.popleft()

    def empty(self) -> bool:
        return not self.queue


class Actor(pykka.Actor, Generic[N]):
    """Override pykka's `on_start`, `on_receive` and `on_stop`, and `wind_down` and `release`.

    A handler never blocks. Slow work goes in `task`, and comes back through `post`.
    """

    actor_inbox: _Inbox

    def __init__(self, node: N) -> None:
        # pykka's own makes a UUID and a `threading.Event`, which cost more than all the rest.
        self.actor_urn = f"urn:atenea:{next(_serials)}"
        self.actor_inbox = self._create_actor_inbox()
        self.actor_stopped = _Flag()  # type: ignore[assignment]
        self._actor_ref = pykka.ActorRef(self)
        self.node = node
        self.loop = self.actor_inbox.loop
        self.closing = False
        self._tasks: set[asyncio.Task[Any]] = set()
        self._finishing: asyncio.Task[None] | None = None

    async def wind_down(self) -> None:
        """Finish work in flight when asked to stop. Messages still arrive meanwhile."""

    async def release(self) -> None:
        """Give up what the actor owns. Runs last, after a stop and after a crash alike."""

    def announce(self, phase: Phase) -> None:
        """Publish the actor's own phase. Override it if the node's state says something else."""
        self.node.publish(phase)

    def post(self, message: object) -> None:
        """Send a message to this actor, from any thread. Dropped once it has stopped."""
        if not self.actor_stopped.is_set():
            self.actor_inbox.put(Envelope(message))

    def after(self, delay_s: float, message: object) -> asyncio.TimerHandle:
        # The loop's timers count whole milliseconds, and none may fire early.
        return self.loop.call_later(max(delay_s, 0) + 0.001, self.post, message)

    def task(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run `work` until the actor stops. An exception in it is a crash of the actor."""
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._task_done)
        if self.actor_stopped.is_set():
            task.cancel()
        return task

    def finish(self, error: BaseException | None = None) -> None:
        """End now, without winding down. With an error, this is a crash."""
        if self.actor_stopped.is_set():
            return
        self.actor_stopped.set()
        self.actor_inbox.drain = None
        self._actor_loop_teardown()
        if error is not None:
            self.node.observer.crashed(self.node, error)
            self.announce(Phase.STOPPING)  # Releasing takes time, and it takes no work meanwhile.
        self._finishing = self.loop.create_task(self._release_and_report(error))

    @staticmethod
    def _create_actor_inbox() -> _Inbox:
        return _Inbox()

    @staticmethod
    def _create_future() -> pykka.Future[Any]:
        return LoopFuture()

    def _start_actor_loop(self) -> None:
        self.node.ref = self.actor_ref
        self.actor_inbox.drain = self._drain
        self.loop.call_soon(self._begin)

    def _begin(self) -> None:
        try:
            self.announce(Phase.READY)
            self.on_start()
        except BaseException as error:
            self.finish(error)
        self._drain()

    def _drain(self) -> None:
        inbox = self.actor_inbox
        for _ in range(_BATCH_MAX):
            if not inbox.queue:
                inbox.idle, inbox.queue = True, None
                return
            envelope = inbox.queue.popleft()
            try:
                message = envelope.message
                reply = self._close() if type(message) is _ActorStop else self.on_receive(message)
            except BaseException as error:
                if envelope.reply_to is not None:
                    envelope.reply_to.set_exception()
                self.finish(error)
                return
            if envelope.reply_to is not None:
                envelope.reply_to.set(reply)
        self.loop.call_soon(self._drain)

    def _close(self) -> bool:
        if not self.closing:
            self.closing = True
            self.announce(Phase.STOPPING)
            self.task(self.wind_down()).add_done_callback(lambda _: self.finish())
        return True

    def _task_done(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.finish(error)

    async def _release_and_report(self, error: BaseException | None) -> None:
        if tasks := list(self._tasks):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        try:
            await self.release()
            self.on_stop()
        except Exception as late:
            self.node.observer.crashed(self.node, late)
        _report_exit(self.node, error)


def start(node: Node) -> None:
    """Make and start the node's actor. The tree is the registry, so pykka's is left out."""
    try:
        actor = node.make_actor(node)
    except Exception as error:
        node.observer.crashed(node, error)
        _report_exit(node, error)
    else:
        actor._start_actor_loop()


def ask_to_stop(node: Node) -> None:
    node.tell(_ActorStop())


async def stop(node: Node) -> None:
    """Return once the node's actor has wound down and released everything."""
    ref = node.ref
    ask_to_stop(node)
    await node.until(lambda: ref is None or node.ref is not ref)


def _report_exit(node: Node, error: BaseException | None) -> None:
    node.ref = None
    if node.parent and not node.parent.tell(ChildExited(node, error)) and node.temporary:
        node.parent.detach(node)
    if error is None:
        node.publish(Phase.STOPPED, node.reason if node.state is Phase.STOPPED else None)
    else:
        node.publish(Phase.RESTARTING, f"crashed: {type(error).__name__}: {error}")
