"""An operator's requests. Each returns when it is done, or says why it is not."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Iterable

import msgspec
import pykka

from atenea import names
from atenea.render.status import as_json
from atenea.render.text import columns, harmless
from atenea.settings import changes
from atenea.settings.environment import port_variable
from atenea_actors import settings_watcher, snapshot, uses
from atenea_actors.context import Context
from atenea_actors.following import DeclaredGroup
from atenea_actors.managed import ManagedNode
from atenea_actors.traits import Guarded
from atenea_supervision import actor, lifecycle, supervisor
from atenea_supervision.lifecycle import Mode, Order, Phase
from atenea_supervision.node import Node
from atenea_supervision.process import Lease, ProcessNode
from atenea_supervision.spawner import Unfit
from atenea_wire import frames, messages
from atenea_wire.failure import invalid, unavailable
from atenea_wire.hub import Call

_EVENTS = {"start": lifecycle.Start(), "stop": lifecycle.Stop(), "restart": lifecycle.Restart()}
_PROBLEMS_SHOWN_MAX = 10


def select(context: Context, wanted: Iterable[str]) -> list[Node]:
    """The nodes that these names mean. A group stands for its members."""
    nodes: dict[Node, None] = {}
    for path in names.resolve(wanted, snapshot.named(context)):
        node = context.find(path)
        if node is context.root:
            raise invalid("that is the whole service; use `atenea shutdown`, or '*' for its work")
        assert node is not None
        is_group = node.parent is context.root and node.ref is not None
        nodes |= dict.fromkeys(node.children.values() if is_group else [node])
    return list(nodes)


async def operate(context: Context, call: Call, request: messages.Operate) -> None:
    nodes = select(context, request.names)
    _refuse_while_closing(context)
    for node in nodes:
        if isinstance(node, Guarded) and (refusal := node.refusal(request.verb)):
            raise invalid(refusal)
        if (above := node.parent) and not (above.ref and above.state is Phase.READY):
            raise unavailable(f"{node.path} takes no orders while {above.path} is {above.state}")
    verb = request.verb
    processes = [node for node in nodes if isinstance(node, ProcessNode)]
    bystanders = [other for other in _dependents(processes) if other.child and verb == "stop"]
    # Every order is given before any is awaited: a client that leaves must not leave half done.
    outcomes = [_order(context, node, verb) for node in nodes]
    problems = [problem for problem in await asyncio.gather(*outcomes) if problem]
    _report(call, dict.fromkeys([*bystanders, *nodes]), request.json)
    if problems:
        hidden = len(problems) - _PROBLEMS_SHOWN_MAX
        more = [f"and {hidden:,} more"] if hidden > 0 else []
        raise unavailable("\n".join([*problems[:_PROBLEMS_SHOWN_MAX], *more]))


def _order(context: Context, node: Node, verb: str) -> asyncio.Future[str | None]:
    assert node.parent is not None
    if isinstance(node, ProcessNode):
        return asyncio.shield(_order_process(context, node, verb))
    before = node.ref
    if verb == "stop":
        node.parent.tell(supervisor.StopChild(node))
    elif verb == "restart" or before is None:
        node.parent.tell(supervisor.ReplaceChild(node))
    else:
        node.parent.tell(supervisor.StartChild(node))  # Which forgives its past failures.

    async def outcome() -> str | None:
        if verb == "stop":
            await node.until(lambda: node.ref is None and node.state is Phase.STOPPED)
        elif verb == "restart" or before is None:
            await node.until(
                lambda: node.ref not in (None, before) and node.state is Phase.READY, 60
            )
            if node.state is not Phase.READY:
                return f"{node.path} did not start: {node.reason}"
        return None

    return asyncio.ensure_future(outcome())


async def _order_process(context: Context, node: ProcessNode, verb: str) -> str | None:
    assert isinstance(node.parent, supervisor.Group)
    try:
        if ref := node.ref:
            await node.until(lambda: node.ref is not ref or ref.is_alive())
        if node.ref is None:  # Its actor has crashed, and a new one must take the order.
            await node.parent.ask(supervisor.StartChild(node))
        await node.ask(_EVENTS[verb], timeout_s=60)
    except pykka.ActorDeadError:
        return f"the actor of {node.name} ended before it took the order; try again"
    context.handover.keep_order(node.path, node.life.order)
    if verb == "stop":
        await node.until(
            lambda: not node.ref or node.state is Phase.STOPPED or node.life.order is not Order.HALT
        )
        return None if node.life.order is Order.HALT else f"{node.name} was started again meanwhile"
    return await settled(node)


async def settled(node: ProcessNode) -> str | None:
    """Wait until it is ready, or has failed and is not retried at once. Returns the problem."""
    outcome: list[str | None] = []

    def has_outcome() -> bool:
        if node.is_ready:
            outcome.append(None)
        elif obstacle := node.obstacle():
            outcome.append(obstacle)
        elif node.state is Phase.RESTARTING:
            outcome.append(f"{node.name} failed, and will be tried again: {node.reason}")
        elif node.state is Phase.STOPPED and (need := _retrying_need(node)):
            outcome.append(f"{node.name} waits for {need.name}, which failed: {need.reason}")
        return bool(outcome)

    await node.until(has_outcome)
    return outcome[0]


def _retrying_need(node: ProcessNode) -> ProcessNode | None:
    needs = node.unready_needs()
    for need in needs:  # It grows as it is walked.
        if need.state is Phase.RESTARTING:
            return need
        needs += (other for other in need.unready_needs() if other not in needs)
    return None


def _dependents(nodes: list[ProcessNode]) -> list[ProcessNode]:
    found, seen = list(nodes), set(nodes)
    for node in found:
        fresh = [other for other in node.dependents() if other not in seen]
        seen.update(fresh)
        found += fresh
    return found[: len(nodes) - 1 : -1] if nodes else []


def _report(call: Call, nodes: Iterable[Node], json: bool) -> None:
    now_s = time.monotonic()
    rows = [snapshot.describe(node, now_s) for node in nodes]
    if json:
        call.print(as_json(rows))
        return
    table = [(row.path, row.state, _remark(row)) for row in rows]
    call.print(harmless(columns(table)))


def _remark(row: messages.Node) -> str:
    return f"pid {row.pid}" if row.pid else row.note or (row.reason or "").partition("\n")[0]


def _refuse_while_closing(context: Context) -> None:
    if context.root.state is Phase.STOPPING:
        raise unavailable("the service is shutting down")


async def send_signal(context: Context, call: Call, request: messages.Signal) -> None:
    nodes = select(context, request.names)
    running = [node for node in nodes if node.pid]
    for node in running:
        assert node.child is not None
        node.child.signal(request.signum)
    _report(call, running, request.json)
    if absent := [node.path for node in nodes if not node.pid]:
        raise unavailable(f"no process to signal: {', '.join(absent[:_PROBLEMS_SHOWN_MAX])}")


async def use(context: Context, call: Call, request: messages.Use) -> None:
    nodes = select(context, [request.name])
    processes = [node for node in nodes if isinstance(node, ManagedNode)]
    if not nodes or len(processes) < len(nodes):
        raise invalid(f'"{request.name}" is not a process')
    with contextlib.ExitStack() as leases:
        variables = await hold(processes, leases)
        if not call.pid:
            raise unavailable("`use` must run in the service's pid namespace, to be seen to end")
        uses.begin(context, call.pid, processes)
    call.send(frames.DATA, msgspec.json.encode(variables))


async def hold(nodes: list[ManagedNode], leases: contextlib.ExitStack) -> dict[str, str]:
    """Lease these processes until `leases` closes. Once all are ready, returns their ports."""
    try:
        for lease in [leases.enter_context(Lease(node)) for node in nodes]:
            await lease.ready()
    except Unfit as unfit:
        raise unavailable(str(unfit)) from None
    return {port_variable(node.name): str(node.port) for node in nodes if node.port}


async def reload(context: Context, call: Call, request: messages.Reload) -> None:
    _refuse_while_closing(context)
    found = await settings_watcher.reload(context)
    for group in context.followers:
        if isinstance(group, DeclaredGroup):
            await group.until(group.has_caught_up)
    await asyncio.sleep(0)  # Let the actors take up their orders.
    problems = []
    for change in found:
        node = context.find(change.path) if change.action in ("start", "restart") else None
        if isinstance(node, ProcessNode) and node.policy.mode is not Mode.ONCE:
            await node.until(lambda node=node: node.state is not Phase.STOPPING)  # type: ignore[misc]
            if lifecycle.wanted(node.life, node.policy) and (problem := await settled(node)):
                problems.append(problem)
        elif (node := context.find(change.path)) and node.state is Phase.READY and node.reason:
            problems.append(f"{node.name}: {node.reason}")
    call.print(as_json(found) if request.json else changes.describe(found))
    for problem in problems[:_PROBLEMS_SHOWN_MAX]:
        call.print(f"atenea: {harmless(problem)}\n", kind=frames.ERR)


async def shutdown(context: Context, call: Call, request: messages.Shutdown) -> None:
    call.end()
    actor.ask_to_stop(context.root)
