"""An upkeep actor: it does one chore on a rhythm, each time in a child."""

from __future__ import annotations

import asyncio
import math
import time
from abc import abstractmethod

import msgspec

from atenea.render.text import brief
from atenea.store import chores
from atenea_actors.context import Context
from atenea_actors.traits import Described
from atenea_supervision.actor import Actor
from atenea_supervision.lifecycle import Phase
from atenea_supervision.logs import timestamp
from atenea_supervision.node import Node
from atenea_supervision.spawner import Command
from atenea_wire import messages
from atenea_wire.failure import Failure, unavailable

_SETTLE_S = 2.0  # What is overdue waits this long, so that the service's own start comes first.
_RETRY_S = 60.0
_DUE = object()
RAN = object()  # Tells an actor that its chore was done out of turn, so its wait begins again.


class Upkeep(Node, Described):
    def __init__(self, name: str, context: Context) -> None:
        super().__init__(name, _Keeper, kind="upkeep")
        self.context = context
        self.last_at: float | None = None  # On the wall clock, since it outlives the service
        self.last_said: str | None = None
        self.problem: str | None = None
        self.due_s: float | None = None
        context.followers.append(self)

    @property
    @abstractmethod
    def every_s(self) -> float | None:
        """None while the settings switch it off."""

    @abstractmethod
    def chore(self) -> chores.Chore | None:
        """None if there is nothing to do this time."""

    def recall(self) -> float | None:
        """When it last ran, as the disk has it. Zero for never, and None if nothing waits."""
        return None

    def remember(self) -> None:
        """Leave what `recall` reads."""

    async def finish(self) -> None:
        """Its last work before it stops."""

    async def perform(self, chore: chores.Chore) -> chores.Done:
        from atenea_actors.capabilities import children

        command = Command(chores.ARGV, "/", self.context.environment)
        ran = await children.run(self.context.spawner, command, msgspec.json.encode(chore), self)
        if ran.code != 0:
            raise unavailable(f"its child ended with status {ran.code}\n{ran.err}".strip())
        done = msgspec.json.decode(ran.out, type=chores.Done)
        if done.failure:
            raise Failure(done.failure, done.message)
        return done

    async def run(self, chore: chores.Chore | None) -> chores.Done:
        """One round, whose outcome `status` shows. Raises `Failure`."""
        try:
            done = await self.perform(chore) if chore else chores.Done("nothing to do")
        except Failure as failure:
            self._show(failure.message)
            raise
        self.last_at, self.last_said = time.time(), done.message
        if chore:
            self.remember()
        self._show(None)
        return done

    def _show(self, problem: str | None) -> None:
        self.problem = problem
        if self.state is Phase.READY:
            self.publish(Phase.READY, problem)

    def describe(self, row: messages.Node) -> None:
        every_s = self.every_s
        next_s = None if self.due_s is None else max(0.0, self.due_s - time.monotonic())
        row.details = {
            "every_s": None if every_s is None else float(every_s),
            "last_run": timestamp(self.last_at) if self.last_at else None,
            "last_result": self.problem or self.last_said,
            "next_run": None if next_s is None else timestamp(time.time() + next_s),
        }
        if every_s is None:
            row.note = "off"
            return
        last = f"{brief(max(0, time.time() - self.last_at))} ago" if self.last_at else "never"
        row.note = f"every {brief(every_s)}, last {last}"
        if self.state is Phase.STOPPED:
            row.reason, row.hint = "stopped by an operator", f"atenea start {self.name}"
        elif self.problem and row.well:
            row.well, row.reason, row.retry_in_s = False, self.problem, next_s
        if self.state is Phase.READY:
            row.note += ", running" if next_s is None else f", next in {brief(next_s)}"


class _Keeper(Actor[Upkeep]):
    def __init__(self, node: Upkeep) -> None:
        super().__init__(node)
        self._timer: asyncio.TimerHandle | None = None
        self._round: asyncio.Task[None] | None = None
        self._every_s: float | None = None
        self._since_s = time.monotonic()  # Where the present wait is counted from

    def on_start(self) -> None:
        if self.node.context.resident:
            self._retune()

    def on_receive(self, message: object) -> None:
        if self.closing or (self._round and not self._round.done()):
            return
        if message is _DUE:
            self.node.due_s = None
            self._round = self.task(self._run_round())
        elif message is RAN or self.node.every_s != self._every_s:
            self._retune()

    def _retune(self) -> None:
        """A machine that restarts more often than the rhythm must still get its turn."""
        if (last_at := self.node.recall()) is not None:
            self.node.last_at = last_at or None
            self._since_s = time.monotonic() - abs(time.time() - last_at)
        self._arm(self.node.every_s, least_s=min(_SETTLE_S, self.node.every_s or math.inf))

    def _arm(self, wait_s: float | None, least_s: float = 0) -> None:
        if self._timer:
            self._timer.cancel()
        self._every_s, self.node.due_s = self.node.every_s, None
        if wait_s is not None:
            self.node.due_s = max(self._since_s + wait_s, time.monotonic() + least_s)
            self._timer = self.after(self.node.due_s - time.monotonic(), _DUE)

    async def _run_round(self) -> None:
        most_s = math.inf
        try:
            await self.node.run(self.node.chore())
        except Failure as failure:
            self.node.problem, most_s = failure.message, _RETRY_S
        self._since_s, every_s = time.monotonic(), self.node.every_s
        self._arm(every_s and min(every_s, most_s))

    async def wind_down(self) -> None:
        if self._round:  # Every chore is safe to kill.
            self._round.cancel()
            await asyncio.wait([self._round])
        await self.node.finish()

    def on_stop(self) -> None:
        self._arm(None)
