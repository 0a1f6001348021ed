"""The `workflow.*` tools. A chat reads the runs of repositories in its reach, and drives chats'."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from atenea.confinement import Confinement
from atenea.gateway.tools import Chat, Tool, ToolCall, reach, reachable, schema_of
from atenea.settings.decode import as_text, located
from atenea_actors.context import Context
from atenea_actors.workflows.origin import Origin, hand, origin
from atenea_actors.workflows.wiring import engine_of
from atenea_wire.failure import denied, not_found

if TYPE_CHECKING:
    from atenea.workflow.graph import Graph
    from atenea.workflow.record import Amendment, Header, StepRecord
    from atenea_actors.workflows.engine import Engine, Held
    from atenea_actors.workflows.run import RunNode

_Repository = Annotated[
    str, Meta(description="An id from catalog.repositories. Default: the chat's own.")
]


class _Create(Struct, forbid_unknown_fields=True):
    file: Annotated[str, Meta(description="A TOML plan of agent steps, inside the repository.")]
    repository: _Repository = ""


class _About(Struct, forbid_unknown_fields=True, kw_only=True):
    id: Annotated[str, Meta(description="The run, as workflow.create gave it.")]
    repository: _Repository = ""


class _Status(_About, kw_only=True):
    activity_after: Annotated[
        int, Meta(ge=0, le=2**53, description="The last activity_cursor.")
    ] = 0


class _Resume(_About, kw_only=True):
    redo: Annotated[
        tuple[str, ...], Meta(description="Interrupted steps that may have written.")
    ] = ()


class _Answer(_About, kw_only=True):
    ordinal: int
    digest: Annotated[str, Meta(description="The gate's whole digest, from workflow.status.")]
    decision: Literal["approved", "rejected"]
    reason: Annotated[str, Meta(description="Needed to reject.")] = ""


def tools(context: Context) -> Iterable[Tool]:
    def tool(
        name: str,
        arguments: type,
        handler: Callable[..., Awaitable[object]],
        text: str,
        **more: Any,
    ) -> Tool:
        async def handle(call: ToolCall) -> object:
            return await handler(engine_of(context), call, call.parse(arguments))

        schema = schema_of(arguments)
        return Tool(
            name=f"workflow.{name}", description=text, input_schema=schema, handler=handle, **more
        )

    return (
        tool("create", _Create, _create, "Check a plan file and write it down. Nothing runs yet."),
        tool(
            "launch",
            _About,
            _launch,
            "Run a created plan, and wait for its end. It goes on if the call times out.",
        ),
        tool(
            "status", _Status, _status, "A run's steps, results, points and gates.", read_only=True
        ),
        tool("cancel", _About, _cancel, "Stop a run. It can be resumed.", effects=("process",)),
        tool(
            "resume", _Resume, _resume, "Continue a run that stopped short, and wait for its end."
        ),
        tool(
            "answer",
            _Answer,
            _answer,
            "Approve or reject the gate that waits. A repeat changes nothing.",
        ),
    )


async def _create(engine: Engine, call: ToolCall, given: _Create) -> object:
    context, chat = engine.context, call.chat
    repository = reach(context.settings, chat, given.repository)
    asker = origin(context.settings, repository, context.environment, from_chat=True)
    files = Confinement(repository.root, asker.settings.sensitive)
    with located(f"plan {given.file}"):
        text = as_text(await asyncio.to_thread(files.read, given.file))
    graph = await engine.compile(text, given.file, asker, repository.root)
    _check_reach(engine, chat, graph)

    def check_files() -> None:
        for step in graph.steps:
            with located(f'step "{step.id}": files'):
                for file in step.files:
                    files.resolve(file)

    await asyncio.to_thread(check_files)
    async with engine.creating(graph, text, asker) as held:
        digest = held.record.gates[0].digest
    return await _snapshot(held.id) | {"digest": digest, "waiting_on": "workflow.launch"}


async def _launch(engine: Engine, call: ToolCall, given: _About) -> object:
    header, asker = await _own_run(engine, call.chat, given)
    async with engine.holding(header.id) as held:
        node = await _start(engine, call.chat, held, asker, engine.launch(held, _hand(call.chat)))
    return await _see_through(call, node)


async def _status(engine: Engine, call: ToolCall, given: _Status) -> object:
    header = await _visible_run(engine, call.chat, given)
    return await _snapshot(header.id, given.activity_after)


async def _cancel(engine: Engine, call: ToolCall, given: _About) -> object:
    header, _ = await _own_run(engine, call.chat, given)
    await engine.cancel(header.id, _hand(call.chat))
    return await _snapshot(header.id)


async def _resume(engine: Engine, call: ToolCall, given: _Resume) -> object:
    header, asker = await _own_run(engine, call.chat, given)
    async with engine.holding(header.id) as held:
        node = await _start(engine, call.chat, held, asker, engine.resume(held, given.redo, False))
    return await _see_through(call, node)


async def _answer(engine: Engine, call: ToolCall, given: _Answer) -> object:
    from atenea.workflow import gates

    chat = call.chat
    header, asker = await _own_run(engine, chat, given)
    async with engine.holding(header.id) as held:
        gate = gates.named(held.record, given.ordinal, given.digest)
        fresh = gate.decision == "waiting"
        if fresh and given.decision == "approved":
            _check_reach(engine, chat, gate.graph or held.record.graph)
        if fresh and given.decision == "approved" and gate.kind == "launch":
            await _start(engine, chat, held, asker, engine.launch(held, _hand(chat)))
        else:
            await engine.decide(held, gate, given.decision, given.reason, _hand(chat))
            if fresh and held.record.header.state == "orphaned":
                await _start(engine, chat, held, asker, engine.resume(held, (), False))
        state = held.record.header.state
    facts = {"ordinal": gate.ordinal, "kind": gate.kind, "digest": gate.digest}
    return {
        "id": header.id,
        **facts,
        "decision": given.decision,
        "state": state,
        "replayed": not fresh,
    }


def _hand(chat: Chat) -> str:
    return hand(f"mcp chat {chat.id}")


def _check_reach(engine: Engine, chat: Chat, graph: Graph) -> None:
    """What a chat sets going causes nothing that the chat could not, and costs no more."""
    for step in graph.steps:
        if step.agent is None or step.uses:
            raise denied(
                f'step "{step.id}" has `run` or `uses`, which only the command line starts'
            )
    chat.require("this plan", graph.effects)
    ceiling_usd = engine.context.settings.file.orchestrator.budget_usd
    if graph.budget_usd > ceiling_usd:
        raise denied(
            f"its grant of ${graph.budget_usd:g} is above the ${ceiling_usd:g} that a chat may "
            "commit, which is budget_usd under [orchestrator] in the settings"
        )


async def _visible_run(engine: Engine, chat: Chat, given: _About) -> Header:
    settings = engine.context.settings
    named = [reach(settings, chat, given.repository)] if given.repository else None
    header = await engine.header(given.id)
    if all(header.root != known.root for known in named or reachable(settings, chat).values()):
        raise not_found(f'there is no run "{given.id}" in a repository that this chat reaches')
    return header


async def _own_run(engine: Engine, chat: Chat, given: _About) -> tuple[Header, Origin]:
    header, context = await _visible_run(engine, chat, given), engine.context
    if not header.from_chat:
        raise denied(f"run {header.id} was created at the command line, so a chat may only read it")
    repository = next(
        r for r in reachable(context.settings, chat).values() if r.root == header.root
    )
    return header, origin(context.settings, repository, context.environment, from_chat=True)


async def _start(
    engine: Engine, chat: Chat, held: Held, asker: Origin, amendment: Amendment
) -> RunNode:
    _check_reach(engine, chat, held.record.graph)
    return await engine.start(held, asker, amendment)


async def _see_through(call: ToolCall, node: RunNode) -> object:
    ended: set[str] = set()

    def tell(changes: Iterable[StepRecord], _: object) -> None:
        before = len(ended)
        ended.update(step.id for step in changes if step.status not in ("running", "pending"))
        if len(ended) > before:
            call.progress(len(ended), len(node.board.graph.steps), f"run {node.name}")

    node.followers.append(tell)
    try:
        await node.until(lambda: node.ref is None)
    finally:
        node.followers.remove(tell)
    return await _snapshot(node.name)


def _told(reason: str | None) -> str | None:
    """Without the stderr of a death or the PATH of a failed start, which are not the chat's."""
    return reason and reason.partition("\n")[0].partition("PATH=")[0].removesuffix(" on ")


async def _snapshot(run_id: str, activity_after: int | None = None) -> dict[str, Any]:
    """With `activity_after` it answers a question, and without it reports on an act."""
    from atenea.store import runs
    from atenea_actors.workflows.engine import reported

    def look() -> dict[str, Any]:
        run = runs.look_up(run_id, activity_after=activity_after)
        for step in (*run.steps, *run.gates[-1].adds):
            if step.agent is None:  # A command line may hold a secret.
                step.does = ""
            step.reason = _told(step.reason)
        run.activity = [replace(change, reason=_told(change.reason)) for change in run.activity]
        return dict(msgspec.to_builtins(run))

    return await (asyncio.to_thread(look) if activity_after is not None else reported(run_id, look))
