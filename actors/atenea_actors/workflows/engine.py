"""Holding runs, and what an operator or a chat can do to one. Commands and tools both call this."""

from __future__ import annotations

import asyncio
import contextlib
import os
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal, TypeVar

from msgspec.structs import replace

from atenea.models import roles
from atenea.settings.decode import located
from atenea.settings.remote import Remote
from atenea.store import incidents, runs, traces
from atenea.store.owners import owner_key, run_key
from atenea.store.traces import Trace
from atenea.workflow import gates, placement, recovery
from atenea.workflow.board import Board
from atenea.workflow.compiler import compile_plan, select_only
from atenea.workflow.graph import Graph, Step
from atenea.workflow.lanes import Lanes
from atenea.workflow.plan import parse_plan
from atenea.workflow.record import Amendment, Gate, Header, Owner, Record, State
from atenea_actors.context import Context
from atenea_actors.workflows.origin import Origin
from atenea_actors.workflows.recorder import Recorder
from atenea_actors.workflows.run import Amended, Cut, RunNode
from atenea_supervision import actor, linux
from atenea_supervision.child import regardless
from atenea_supervision.lifecycle import Phase
from atenea_supervision.supervisor import Group
from atenea_wire.failure import Failure, Kind, invalid, unavailable

if TYPE_CHECKING:
    from atenea_actors.workflows.cluster import ClusterNode
    from atenea_actors.workflows.warm import WarmNode

T = TypeVar("T")

_CLAIM_RETRY_S = 0.05
_SMALL_AMENDMENT_STEPS = 500


class Held:
    """A run that this core holds: no other owner changes its record, or starts its steps."""

    record: Record

    def __init__(self, run_id: str, recorder: Recorder) -> None:
        self.id = run_id
        self.users = 0
        self.lock = asyncio.Lock()
        self.node: RunNode | None = None
        self._recorder = recorder

    async def commit(
        self, amendment: Amendment, changed: Sequence[Trace] = (), *, sync: bool = False
    ) -> None:
        def store(db: sqlite3.Connection) -> None:
            runs.save(db, self.id, self.record.changes, amendment)
            for trace in changed:
                traces.save(db, trace)

        slow = amendment.graph is not None or len(amendment.steps) > _SMALL_AMENDMENT_STEPS
        slow = slow or any(map(traces.is_large, changed))
        await self._recorder.write(store, slow=slow, sync=sync)
        self.record.apply(amendment)

    async def amend(self, amendment: Amendment) -> None:
        """Store what someone was asked for, through a power cut too, and tell the live run."""

        async def store_and_tell() -> None:
            await self.commit(amendment, sync=True)
            if node := self.node:
                if amendment.graph:
                    node.board = Board(self.record.graph, self.record.steps, time.time())
                node.tell(Amended())
                node.notify()

        await regardless(store_and_tell())


class Engine:
    def __init__(self, context: Context, group: Group) -> None:
        self.context = context
        self.group = group
        self.recorder = Recorder()
        self._held: dict[str, Held] = {}
        self._lanes: dict[int, Lanes] = {}
        self._links: dict[Remote, ClusterNode] = {}
        self._owner = f"{context.spawner.tenure.journal.nonce}-{os.getpid()}"
        context.spawner.claim(owner_key(self._owner))

    @cached_property
    def warm(self) -> WarmNode:
        from atenea_actors.workflows.warm import WarmNode

        self._upkeep.add(node := WarmNode(self.context))
        return node

    def link_to(self, connection: Remote) -> ClusterNode:
        """A run keeps the cluster that it started on, so a reload can leave more than one."""
        from atenea_actors.workflows.cluster import ClusterNode

        if connection not in self._links:
            name = f"cluster-{len(self._links) + 1}" if self._links else "cluster"
            self._links[connection] = ClusterNode(name, self.context, connection)
            self._upkeep.add(self._links[connection])
        return self._links[connection]

    @property
    def _upkeep(self) -> Group:
        group = self.context.find("upkeep")
        assert isinstance(group, Group)
        return group

    def lanes_at(self, depth: int) -> Lanes:
        """A run that a step starts has lanes apart, or it could wait for that step's own slot."""
        return self._lanes.setdefault(depth, Lanes(self.context.settings.lanes))

    def resize_lanes(self) -> None:
        for lanes in self._lanes.values():
            lanes.resize(self.context.settings.lanes)

    def new_trace(self, trace_id: str, step: Step, origin: Origin) -> Trace:
        return Trace(
            id=trace_id,
            type=step.agent or "",
            task=step.task,
            repository=origin.repository.id,
            root=origin.repository.root,
            owner=self._owner,
            started_at=time.time(),
            depth=origin.depth,
            parent_id=origin.parent_id,
        )

    def refuse_while_closing(self) -> None:
        if Phase.STOPPING in (self.context.root.state, self.group.state) or not self.group.ref:
            raise unavailable("the service is shutting down")

    async def header(self, name: str) -> Header:
        return await self.recorder.read(partial(runs.header, name=name))

    async def compile(
        self, text: str, name: str, origin: Origin, workdir: str, only: Sequence[str] = ()
    ) -> Graph:
        def work() -> Graph:
            graph = compile_plan(
                parse_plan(text, name),
                agents=origin.settings.agents,
                lanes=origin.settings.lanes,
                processes=origin.settings.processes,
                process_families=origin.settings.families,
                root=origin.repository.root,
                workdir=workdir,
                trusted=not origin.from_chat,
            )
            with located(f"plan {name}"):
                placement.check(graph, origin.settings, origin.from_chat)
            graph = select_only(graph, only) if only else graph
            require_models(graph, origin)
            return graph

        return await asyncio.to_thread(work)

    @contextlib.asynccontextmanager
    async def creating(
        self, graph: Graph, text: str, origin: Origin, *, launching: bool = False
    ) -> AsyncIterator[Held]:
        """If `launching`, the sync of its start serves for both."""
        first = await asyncio.to_thread(
            gates.create, graph, text, origin.repository, origin.from_chat, time.time()
        )
        assert first.header is not None
        held = self._held[first.header.id] = Held(first.header.id, self.recorder)
        self.context.spawner.claim(run_key(held.id))
        held.record = Record(first.header, graph)
        async with self._using(held):
            await (regardless(held.commit(first)) if launching else held.amend(first))
            yield held

    @contextlib.asynccontextmanager
    async def holding(self, run_id: str) -> AsyncIterator[Held]:
        """Waits for an owner that is on its way out, and refuses one that is not."""
        while True:
            held = self._held.get(run_id)
            if held is None and self.context.spawner.claim(run_key(run_id)):
                held = self._held[run_id] = Held(run_id, self.recorder)
            if held is None:
                header = await self.header(run_id)
                if header.state is State.RUNNING and header.owner and _stays(header.owner):
                    raise _running(header)
            else:
                async with self._using(held):
                    if not hasattr(held, "record"):
                        await self._recover(held)
                    owner, node = held.record.header.owner, held.node
                    if not node or not (node.is_over or node.cut or not owner or not _stays(owner)):
                        yield held
                        return
            await asyncio.sleep(_CLAIM_RETRY_S)  # The kernel offers no event for a freed lock.

    def let_go(self, held: Held) -> None:
        held.users -= 1
        if not held.users:
            del self._held[held.id]
            self.context.spawner.claim(run_key(held.id), take=False)

    async def start(
        self,
        held: Held,
        origin: Origin,
        amendment: Amendment,
        *,
        client_pid: int | None = None,
        fail_fast: bool = False,
    ) -> RunNode:
        """Store `amendment` with the start. With `client_pid`, the run ends if that does."""
        self.refuse_while_closing()
        record = held.record
        placement.check(record.graph, origin.settings, origin.from_chat)
        pids = (os.getpid(), self.context.spawner.tenure.keeper_pid, *filter(None, [client_pid]))
        header = replace(
            amendment.header or record.header,
            state=State.RUNNING,
            reason=None,
            started_at=time.time(),
            ended_at=None,
            tally={},
            owner=Owner(self.context.run_directory, pids, linux.boot_id()),
        )
        await held.amend(replace(amendment, header=header))
        self.refuse_while_closing()
        held.users += 1
        held.node = node = RunNode(self, held, origin, fail_fast)
        self.group.attach(node)
        actor.start(node)
        return node

    def launch(self, held: Held, hand: str) -> Amendment:
        header = held.record.header
        if header.state is not State.UNLAUNCHED:
            refuse_if_live(held)
            raise invalid(f"run {header.id} is {header.state}, and only an unlaunched one launches")
        return gates.approve(held.record, hand, time.time())

    def resume(self, held: Held, redo: Sequence[str], failed: bool) -> Amendment:
        refuse_if_live(held)
        return Amendment(steps=recovery.resume(held.record, redo, failed, time.time()))

    async def decide(
        self,
        held: Held,
        gate: Gate,
        decision: Literal["approved", "rejected"],
        reason: str | None,
        hand: str,
    ) -> bool:
        """Answer a gate, other than by launching. Returns False if it had that answer already."""
        if gate.decision == decision:
            return False
        if gate.decision != "waiting":
            raise invalid(f"gate {gate.ordinal} was already {gate.decision}")
        if decision == "rejected":
            await held.amend(gates.reject(held.record, reason, hand, time.time()))
        else:
            await held.amend(await asyncio.to_thread(gates.approve, held.record, hand, time.time()))
        return True

    async def cancel(self, run_id: str, hand: str) -> bool:
        """Return once nothing of it runs. False means that it had ended already."""
        reason = f"canceled by {hand}"
        if node := (self._held[run_id].node if run_id in self._held else None):
            node.tell(Cut(Kind.CANCELED, reason))
            await node.until(lambda: node.ref is None)
            if node.problem:
                raise unavailable(
                    f"run {run_id} is stopped, but its record cannot say so: {node.problem}"
                )
        async with self.holding(run_id) as held:
            header = held.record.header
            if header.state is State.UNLAUNCHED:
                await held.amend(gates.reject(held.record, reason, hand, time.time()))
            elif header.state in (State.ORPHANED, State.UNJUDGED):
                await held.amend(Amendment(replace(header, state=State.ABORTED, reason=reason)))
            elif held.node:
                raise _running(header)
            return node is not None or held.record.header is not header

    @contextlib.asynccontextmanager
    async def _using(self, held: Held) -> AsyncIterator[None]:
        held.users += 1
        try:
            async with held.lock:
                yield
        finally:
            self.let_go(held)

    async def _recover(self, held: Held) -> None:
        record = await self.recorder.read(partial(runs.load, name=held.id))
        if record.header.state is not State.RUNNING:
            held.record = record
            return
        await self.context.spawner.sweep_abandoned()  # Its old steps are dead before any starts.
        now = time.time()

        def store(db: sqlite3.Connection) -> Amendment:
            amendment = runs.abandoned(db, record, now)
            runs.save(db, held.id, record.changes, amendment)
            traces.sweep(db, now, run=held.id)
            return amendment

        record.apply(await self.recorder.write(store, sync=True))
        held.record = record


async def reported(run_id: str, draw: Callable[[], T]) -> T:
    """Draw a run off the loop. Its caller must not take a failure here for one of the act."""
    try:
        return await asyncio.to_thread(draw)
    except Exception as error:
        failure = incidents.as_failure("workflow.report", f"showing run {run_id}", error)
    raise Failure(
        failure.kind,
        f"the request took effect, but run {run_id} cannot be shown: {failure.message}\n"
        f"`atenea workflow status {run_id}` says where it stands",
    )


def require_models(graph: Graph, origin: Origin) -> None:
    roles.require(graph.agents.values(), origin.settings.file.model, origin.environment)


def refuse_if_live(held: Held) -> None:
    if held.node:
        raise _running(held.record.header)


def _stays(owner: Owner) -> bool:
    return all(map(linux.is_alive, owner.pids))


def _running(header: Header) -> Exception:
    pid = header.owner.pids[0] if header.owner else "unknown"
    cancel = f"`atenea workflow cancel {header.id}` stops it"
    return unavailable(f"run {header.id} is running under pid {pid}; {cancel}")
