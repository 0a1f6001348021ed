"""The `workflow` commands that change a run."""

from __future__ import annotations

import asyncio
import os
import time

from atenea import repositories
from atenea.render import workflow as render
from atenea.render.status import as_json
from atenea.settings.repositories import Repository
from atenea.store import runs
from atenea.workflow import gates
from atenea.workflow.record import Amendment, State
from atenea_actors.context import Context
from atenea_actors.workflows.engine import Engine, Held, refuse_if_live, reported, require_models
from atenea_actors.workflows.following import follow
from atenea_actors.workflows.origin import Origin, hand, origin
from atenea_actors.workflows.run import RunNode
from atenea_actors.workflows.wiring import engine_of
from atenea_wire import frames, workflows
from atenea_wire.failure import invalid
from atenea_wire.hub import Call

_SURFACE = "cli"


async def submit(context: Context, call: Call, request: workflows.Submit) -> int:
    engine = engine_of(context)
    settings, caller = context.settings, request.caller
    repository = repositories.choose(settings, request.repository, caller.cwd)
    asker = origin(settings, repository, caller.environment())
    workdir = repositories.run_directory(repository, request.repository, caller.cwd)
    graph = await engine.compile(request.text, request.name, asker, workdir, request.only)
    async with engine.creating(graph, request.text, asker, launching=request.launch) as held:
        node = None
        if request.launch:
            approval = await asyncio.to_thread(engine.launch, held, hand(_SURFACE))
            node = await _start(engine, call, request, held, approval, asker)
    return await _see_through(call, request, node) if node else await _show(call, request, held.id)


async def launch(context: Context, call: Call, request: workflows.Launch) -> int:
    engine = engine_of(context)
    async with engine.holding(request.id) as held:
        approval = await asyncio.to_thread(engine.launch, held, hand(_SURFACE))
        node = await _start(engine, call, request, held, approval)
    return await _see_through(call, request, node)


async def resume(context: Context, call: Call, request: workflows.Resume) -> int:
    engine = engine_of(context)
    async with engine.holding(request.id) as held:
        again = await asyncio.to_thread(engine.resume, held, request.redo, request.failed)
        node = await _start(engine, call, request, held, again)
    return await _see_through(call, request, node)


async def redo(context: Context, call: Call, request: workflows.Redo) -> int:
    engine = engine_of(context)
    async with engine.holding(request.id) as held:
        refuse_if_live(held)
        raised = await asyncio.to_thread(
            gates.redo, held.record, request.shares, request.grant_usd, hand(_SURFACE), time.time()
        )
        node = await _start(engine, call, request, held, raised)
    return await _see_through(call, request, node)


async def propose(context: Context, call: Call, request: workflows.Propose) -> int:
    engine = engine_of(context)
    async with engine.holding(request.id) as held:
        asker = _origin(engine, request, held)
        proposal = await asyncio.to_thread(
            gates.propose,
            held.record,
            request.text,
            request.name,
            request.replaces,
            asker.settings,
            time.time(),
        )
        assert proposal.gate and proposal.gate.graph
        require_models(proposal.gate.graph, asker)
        await held.amend(proposal)
    return await _show(call, request, held.id)


async def decide(context: Context, call: Call, request: workflows.Decide) -> int:
    engine = engine_of(context)
    async with engine.holding(request.id) as held:
        record, node = held.record, None
        named = request.ordinal is not None
        gate = (
            gates.named(record, request.ordinal or 0, request.digest)
            if named
            else gates.waiting(record)
        )
        if request.decision == "approved" and record.header.state is State.UNLAUNCHED:
            if not named:
                raise invalid(
                    f"that gate is a launch; `atenea workflow launch {held.id}` answers it"
                )
            node = await _start(engine, call, request, held, engine.launch(held, hand(_SURFACE)))
        else:
            await engine.decide(held, gate, request.decision, request.reason, hand(_SURFACE))
    if node:
        return await _see_through(call, request, node)
    return await _show(call, request, held.id, steps=False)


async def cancel(context: Context, call: Call, request: workflows.Cancel) -> int:
    if not await engine_of(context).cancel(request.id, hand(_SURFACE)):
        call.print(f"atenea: run {request.id} was not running\n", kind=frames.ERR)
    return await _show(call, request, request.id, steps=False)


def _origin(engine: Engine, request: workflows.AboutRun, held: Held) -> Origin:
    """A run goes on in its own repository, wherever the command is typed."""
    settings, header = engine.context.settings, held.record.header
    if request.repository:
        named = repositories.choose(settings, request.repository, header.root)
        if named.root != header.root:
            raise invalid(f"run {header.id} belongs to {header.root}, not to {named.root}")
    if not os.path.isdir(header.root):
        raise invalid(f"run {header.id} belongs to {header.root}, which is no longer a directory")
    repository = settings.repositories.get(header.repository)
    if repository is None or repository.root != header.root:
        repository = Repository(header.repository, header.root, declared=False)
    return origin(settings, repository, request.caller.environment())


async def _start(
    engine: Engine,
    call: Call,
    request: workflows.AboutRun,
    held: Held,
    amendment: Amendment,
    asker: Origin | None = None,
) -> RunNode:
    return await engine.start(
        held,
        asker or _origin(engine, request, held),
        amendment,
        client_pid=None if request.detach else call.pid,
        fail_fast=request.fail_fast,
    )


async def _see_through(call: Call, request: workflows.AboutRun, node: RunNode) -> int:
    if not request.detach:
        return await follow(node, call, request)
    if request.json:
        return await _show(call, request, node.name)
    call.print(f"{node.name}\n")
    return 0


async def _show(call: Call, request: workflows.AboutRun, run_id: str, *, steps: bool = True) -> int:
    def draw() -> str:
        run = runs.look_up(run_id, results=request.json)
        return (
            as_json(run) if request.json else render.detail(run, request.caller.screen, steps=steps)
        )

    call.print(await reported(run_id, draw))
    return 0
