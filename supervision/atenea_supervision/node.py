"""A place in the supervision tree.

A node says how to make an actor, and outlives each actor made from it. So it holds what must
survive a crash, such as the restart count, and what others may read without sending a message.
Only the node's own actor and its supervisor write to it.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pykka

from atenea_supervision.lifecycle import Phase

if TYPE_CHECKING:
    from atenea_supervision.actor import Actor
    from atenea_supervision.child import Child


class Observer:
    """Hears of everything under the root that it is given to. Override what you need."""

    def changed(self, node: Node) -> None:
        """Its state or its reason is new."""

    def crashed(self, node: Node, error: BaseException) -> None:
        logging.getLogger("atenea_supervision").error("%s crashed", node.path, exc_info=error)

    def incident(self, node: Node, detail: str) -> None:
        logging.getLogger("atenea_supervision").warning("%s: %s", node.path, detail)


class Node:
    kind = "actor"
    observer = Observer()

    def __init__(
        self,
        name: str,
        actor: Callable[[Any], Actor[Any]],
        *,
        kind: str | None = None,
        needs: tuple[str, ...] = (),
        temporary: bool = False,
    ) -> None:
        """`needs` names siblings that stop only after it. A temporary node is never restarted."""
        self.name = name
        self.path = name
        self.kind = kind or self.kind
        self.make_actor = actor
        self.needs = needs
        self.temporary = temporary
        self.parent: Node | None = None
        self.children: dict[str, Node] = {}
        self.ref: pykka.ActorRef[Any] | None = None  # Set until the actor has released all.
        self.child: Child | None = None  # The process that it owns, if any.
        self.state = Phase.STOPPED
        self.reason: str | None = None
        self.restarts = 0
        self.crashes_s: tuple[float, ...] = ()
        self._watchers: tuple[Callable[[], None], ...] = ()

    @property
    def pid(self) -> int | None:
        return self.child.pid if self.child and self.child.exit_code is None else None

    def attach(self, child: Node) -> None:
        assert child.name not in self.children, f"{self.path} already has {child.name}"
        self.children[child.name] = child
        child.parent = self
        child._inherit()

    def detach(self, child: Node) -> None:
        if self.children.get(child.name) is child:
            del self.children[child.name]

    def observe(self, observer: Observer) -> None:
        for node in self.walk():
            node.observer = observer

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def tell(self, message: object) -> bool:
        """Whether an actor was there to receive it."""
        if self.ref is None or not self.ref.is_alive():
            return False
        self.ref.tell(message)
        return True

    async def ask(self, message: object, timeout_s: float = 10.0) -> Any:
        """Raises pykka.ActorDeadError if no actor is there, and what the handler raised."""
        if self.ref is None:
            raise pykka.ActorDeadError(f"{self.path} is not running")
        async with asyncio.timeout(timeout_s):
            return await self.ref.ask(message, block=False)

    def publish(self, state: Phase, reason: str | None = None) -> None:
        if (state, reason) != (self.state, self.reason):
            self.state, self.reason = state, reason
            self.observer.changed(self)
        self.notify()

    def notify(self) -> None:
        for watcher in self._watchers:
            watcher()

    def watch(self, watcher: Callable[[], None]) -> None:
        """Call `watcher` whenever anything here may have changed."""
        self._watchers += (watcher,)

    def unwatch(self, watcher: Callable[[], None]) -> None:
        self._watchers = tuple(other for other in self._watchers if other != watcher)

    async def until(self, condition: Callable[[], object], timeout_s: float | None = None) -> bool:
        """Whether `condition`, which is about this node, came true in time, however briefly."""
        if condition():
            return True
        met = asyncio.get_running_loop().create_future()

        def check() -> None:
            if not met.done() and condition():
                met.set_result(None)

        self.watch(check)
        try:
            if timeout_s is None:  # The usual case, and a thousand at once in a shutdown.
                await met
            else:
                await asyncio.wait([met], timeout=timeout_s)
            return met.done()
        finally:
            self.unwatch(check)

    def _inherit(self) -> None:
        assert self.parent is not None
        self.path = f"{self.parent.path}/{self.name}" if self.parent.parent else self.name
        self.observer = self.parent.observer
        for child in self.children.values():
            child._inherit()
