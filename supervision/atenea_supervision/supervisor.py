"""Supervisors in the manner of OTP: restart what crashes, within a budget."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from itertools import pairwise
from typing import Any, TypeVar

from msgspec import Struct

from atenea_supervision import actor, shortage
from atenea_supervision.actor import Actor, ChildExited
from atenea_supervision.lifecycle import Phase
from atenea_supervision.node import Node

G = TypeVar("G", bound="Group")


class Strategy(Enum):
    ONE_FOR_ONE = auto()  # A crash replaces that child alone.
    REST_FOR_ONE = auto()  # ...and those declared after it, each of which needs the one before.


class Budget(Struct, frozen=True):
    """How often one child may be restarted within a period."""

    restarts_max: int = 2
    period_s: float = 30.0

    def charge(self, past_s: Sequence[float], now_s: float) -> tuple[float, ...]:
        """The crashes that still count, with a new one at `now_s`."""
        return (*(at_s for at_s in past_s if now_s - at_s <= self.period_s), now_s)


class BudgetSpent(Exception):
    pass


class StartChild(Struct, frozen=True):
    node: Node


class StopChild(Struct, frozen=True):
    node: Node


class ReplaceChild(Struct, frozen=True):
    """A new actor in place of the present one, with a full budget."""

    node: Node


class Group(Node):
    """The node of a supervisor."""

    kind = "supervisor"

    def __init__(
        self,
        name: str,
        children: Iterable[Node] = (),
        *,
        strategy: Strategy = Strategy.ONE_FOR_ONE,
        budget: Budget | None = None,
        escalate: bool = True,
        actor: Callable[[Any], Supervisor[Any]] | None = None,
        **placement: Any,
    ) -> None:
        """A child over its budget crashes the supervisor, or without `escalate` stays `down`."""
        super().__init__(name, actor or Supervisor, **placement)
        self.strategy = strategy
        self.budget = budget or Budget()
        self.escalate = escalate
        for child in children:
            self.attach(child)

    def add(self, child: Node) -> None:
        self.attach(child)
        self.tell(StartChild(child))

    async def remove(self, child: Node) -> None:
        child.temporary = True
        await actor.stop(child)
        self.detach(child)


class Supervisor(Actor[G]):
    def __init__(self, node: G) -> None:
        super().__init__(node)
        rest_for_one = node.strategy is Strategy.REST_FOR_ONE
        # Under one_for_one, a child that is slow to stop must not delay another's restart.
        self._one_at_a_time = asyncio.Lock() if rest_for_one else contextlib.nullcontext()

    def on_start(self) -> None:
        for child in self.node.children.values():
            child.crashes_s = ()
            self.start_child(child)

    def on_receive(self, message: object) -> Any:
        match message:
            case ChildExited(child, error):
                self._child_exited(child, error)
            case StartChild(child):
                child.crashes_s = ()
                self.start_child(child)
            case StopChild(child):
                actor.ask_to_stop(child)
                if child.ref is None:
                    child.publish(Phase.STOPPED)
            case ReplaceChild(child):
                child.crashes_s = ()
                self.task(self._replace(child))
            case _:
                raise TypeError(f"unexpected message {message!r}")

    def on_temporary_exit(self, child: Node, error: BaseException | None) -> None:
        """A temporary child has ended, and is no longer in the tree."""

    def start_child(self, child: Node) -> None:
        if child.ref is None and not self.closing and self.node.children.get(child.name) is child:
            actor.start(child)

    async def wind_down(self) -> None:
        await self._stop_all(list(self.node.children.values()))

    async def release(self) -> None:
        for child in list(self.node.children.values()):
            if child.temporary and child.ref is None:  # Word of its exit came too late.
                self.node.detach(child)
        await self._stop_all(list(self.node.children.values()))

    def _child_exited(self, child: Node, error: BaseException | None) -> None:
        if child.temporary:
            self.node.detach(child)
            self.on_temporary_exit(child, error)
        elif error is not None and not self.closing:
            child.restarts += 1
            if shortage.of(error):  # Which would spend any budget at once, and then pass.
                self.after(shortage.PAUSE_S, StartChild(child))
                return
            child.crashes_s = self.node.budget.charge(child.crashes_s, time.monotonic())
            if len(child.crashes_s) <= self.node.budget.restarts_max:
                self.task(self._replace(child))
            elif self.node.escalate:
                self.finish(BudgetSpent(f"{child.path} keeps crashing: {error!r}"))
            else:
                child.publish(Phase.DOWN, child.reason)

    async def _replace(self, child: Node) -> None:
        async with self._one_at_a_time:
            affected = [child]
            if self.node.strategy is Strategy.REST_FOR_ONE and child.name in self.node.children:
                siblings = list(self.node.children.values())
                affected = siblings[siblings.index(child) :]
            await self._stop_all(affected)
            for node in affected:
                if not node.temporary:
                    self.start_child(node)

    async def _stop_all(self, nodes: list[Node]) -> None:
        """Each as soon as all that need it have stopped."""
        needers: dict[str, list[Node]] = {}
        for node in nodes:
            for name in node.needs:
                needers.setdefault(name, []).append(node)
        if self.node.strategy is Strategy.REST_FOR_ONE:
            for earlier, later in pairwise(nodes):
                needers.setdefault(earlier.name, []).append(later)

        leaving = {node: node.ref for node in nodes if node.ref}

        async def gone(node: Node) -> None:
            if node in leaving:
                await node.until(lambda: node.ref is not leaving[node])

        async def stop_after_needers(node: Node) -> None:
            for needer in needers[node.name]:
                await (waiting.get(needer) or gone(needer))
            await actor.stop(node)

        # A task for each of a thousand would be a tenth of the time that they take to stop.
        waiting = {
            n: self.loop.create_task(stop_after_needers(n)) for n in nodes if n.name in needers
        }
        for node in nodes:
            if node not in waiting:
                actor.ask_to_stop(node)
        for node in nodes:
            await (waiting.get(node) or gone(node))
