"""One attempt of a step, as an actor. A `run` step's is here; an agent's builds on it."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import signal
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Struct

from atenea import paths
from atenea.settings.values import format_duration
from atenea.store.traces import Trace
from atenea.workflow.board import Ending
from atenea.workflow.graph import Step
from atenea.workflow.record import Status
from atenea_actors.context import Context
from atenea_actors.processes import Processes
from atenea_actors.requests.operating import hold
from atenea_actors.traits import Described, Guarded
from atenea_actors.workflows.origin import Origin
from atenea_supervision import linux
from atenea_supervision.actor import Actor
from atenea_supervision.child import Stopping
from atenea_supervision.logs import Log, Rotation
from atenea_supervision.node import Node
from atenea_supervision.spawner import Command, Unfit
from atenea_wire import messages
from atenea_wire.failure import Failure, Kind

S = TypeVar("S", bound="StepNode")

_PROMPT_END_S = 0.02
_TIME_IS_UP = object()
NOT_BEGUN = Ending(Status.PENDING)
_CUT = Ending(Status.INTERRUPTED)
_OK = Ending(Status.OK, exit_code=0)


_logs_of = functools.lru_cache(16)(functools.partial(paths.state, "logs", "workflows"))


class Lingers(Struct, frozen=True):
    """To its run: the command exited with status 0, and what it left is slow to end."""

    step_id: str


class StepNode(Node, Described, Guarded):
    kind = "step"

    def __init__(
        self,
        context: Context,
        origin: Origin,
        step: Step,
        run_id: str | None,
        workdir: str,
        actor: Callable[[Any], StepActor[Any]] | None = None,
    ) -> None:
        """Outside a run, only the tail of its output is kept."""
        super().__init__(step.id, actor or _LocalCommand, temporary=True)
        self.context = context
        self.origin = origin
        self.step = step
        self.run_id = run_id
        self.workdir = workdir
        self.ending = NOT_BEGUN  # What stands if its actor ends now.
        self.worker: str | None = None  # In a remote lane
        self.waits: str | None = None
        logs = origin.settings.file.logs
        path = run_id and f"{_logs_of(run_id)}/{step.id}.log"
        self.log = Log(path, Rotation(logs.max_size, logs.keep))

    @property
    def pid(self) -> int | None:
        return super().pid or None

    def close(self) -> tuple[Ending, Trace | None]:
        """How it went, once its actor has ended."""
        return self.ending, None

    def describe(self, row: messages.Node) -> None:
        row.state = "running" if row.state == "ready" else row.state
        place = (self.run_id and f"in {self.step.lane}", self.worker and f"on {self.worker}")
        row.note = " ".join(filter(None, (self.step.agent, *place)))
        row.reason = row.reason or self.waits
        row.log_lost_bytes = self.log.lost_bytes
        row.details = {"lane": self.step.lane, "agent": self.step.agent, "worker": self.worker}

    def refusal(self, verb: str) -> str:
        if self.run_id is None:
            return f"{self.path} ends with the `atenea agent` command that started it"
        cancel = f"`atenea workflow cancel {self.run_id}`"
        again = f"`atenea workflow resume {self.run_id} --redo {self.name}`"
        if verb == "stop":
            return f"{self.path} is a step; {cancel} stops its run"
        return f"{self.path} is a step; to run it again, {cancel} and then {again}"


class StepActor(Actor[S]):
    """However it ends, its process tree is gone before its parent hears of it."""

    def __init__(self, node: S) -> None:
        super().__init__(node)
        self._leases: contextlib.ExitStack | None = None
        self._timer: asyncio.TimerHandle | None = None
        self.stopping = Stopping(signal.SIGTERM, node.step.stop_grace_s)

    async def perform(self, ports: dict[str, str]) -> None:
        """Start the work, which later calls `conclude`. It may raise `Failure` or `Unfit`."""
        raise NotImplementedError

    def fall_short(self, kind: Kind, text: str) -> None:
        """Conclude without an outcome of the work's own."""
        raise NotImplementedError

    def cannot_start(self, refusal: Failure | Unfit) -> None:
        if isinstance(refusal, Failure):
            self.fall_short(refusal.kind, refusal.message)
        else:
            self.fall_short(Kind.UNAVAILABLE, str(refusal))

    def began(self) -> None:
        self.node.ending = _CUT
        self._arm()

    def _arm(self) -> None:
        self.disarm()
        if self.node.step.timeout_s is not None:
            self._timer = self.after(self.node.step.timeout_s, _TIME_IS_UP)

    def disarm(self) -> None:
        if self._timer:
            self._timer.cancel()

    def conclude(self, ending: Ending) -> None:
        if not self.closing and not self.actor_stopped.is_set():
            self.node.ending = ending
            self.finish()

    def on_start(self) -> None:
        self.task(self._begin_work())

    def on_receive(self, message: object) -> None:
        if message is not _TIME_IS_UP:
            raise TypeError(f"unexpected message {message!r}")
        limit = format_duration(self.node.step.timeout_s or 0)
        doing = f"; it {self.node.reason}" if self.node.reason else ""
        self.fall_short(Kind.TIMEOUT, f"it did not end within its limit of {limit}{doing}")

    async def release(self) -> None:
        node = self.node
        self.disarm()
        if child := node.child:
            if node.ending is _OK and node.parent:
                self._timer = self.loop.call_later(
                    _PROMPT_END_S, node.parent.tell, Lingers(node.name)
                )
            await child.end()
            self.disarm()
            if child.survivors:
                node.observer.incident(node, f"SIGKILL did not end pids {child.survivors}")
        node.child = None
        node.log.close()
        if self._leases:
            self._leases.close()

    async def _begin_work(self) -> None:
        try:
            ports = await self._hold_processes() if self.node.step.uses else {}
            if not self.closing:
                await self.perform(ports)
        except (Failure, Unfit) as refusal:
            self.cannot_start(refusal)

    async def _hold_processes(self) -> dict[str, str]:
        node = self.node
        group = node.context.find("processes")
        assert isinstance(group, Processes)
        self._leases = contextlib.ExitStack()
        node.publish(node.state, f"waits for {', '.join(node.step.uses)}")
        self._arm()
        ports = await hold([group.node_for(name) for name in node.step.uses], self._leases)
        node.publish(node.state)
        return ports


class CommandStep(StepActor[StepNode]):
    async def perform(self, ports: dict[str, str]) -> None:
        self.spawn(ports)

    def spawn(self, ports: dict[str, str]) -> None:
        node, step = self.node, self.node.step
        env = node.origin.environment
        if ports or step.env:
            env = env | ports
            env |= step.environment(env)
        command = Command(step.argv, step.directory(node.workdir, env), env)
        try:
            node.child = node.context.spawner.spawn(command, node.log.write, self.stopping)
        except Unfit as unfit:  # This is stored, and the caller's variables never are.
            raise Unfit(str(unfit).replace(command.cwd, step.cwd)) from None
        node.child.on_exit = self._exited
        self.began()

    def fall_short(self, kind: Kind, text: str) -> None:
        self.conclude(Ending(Status.FAILED, f"{kind}: {text}"))

    def _exited(self, code: int) -> None:
        self.conclude(Ending(Status.FAILED, linux.describe_exit(code), code) if code else _OK)


class _LocalCommand(CommandStep):
    def on_start(self) -> None:
        """With nothing to wait for and no stop on its way, it saves the cost of a task."""
        if self.node.step.uses or not self.actor_inbox.empty():
            return super().on_start()
        try:
            return self.spawn({})
        except (Failure, Unfit) as refusal:
            return self.cannot_start(refusal)
