"""From the name in a `tools/call` to the tool, by way of every check."""

from __future__ import annotations

from collections.abc import Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any

from atenea.gateway.terms import Terms, block_of
from atenea.gateway.tools import Answer, Tool, ToolCall
from atenea.store import incidents
from atenea_actors.gateway.admission import admits, admits_raw
from atenea_actors.gateway.call import Call
from atenea_actors.gateway.raw import RawCall, refuse_unknown
from atenea_actors.gateway.replies import Reply
from atenea_wire.failure import Failure, Kind, invalid, unavailable
from atenea_wire.mcp import eras, rpc, serving
from atenea_wire.mcp.serving import Params

if TYPE_CHECKING:
    from atenea_actors.gateway.chat import Chat

_OPEN_MAX = 4096  # In one chat


def begin(chat: Chat, terms: Terms, id: rpc.Id, params: Params, reply: Reply) -> None:
    if params.request_state and chat.questions.resume(id, params, reply):
        return
    call = Call(chat, terms, id, params, reply)
    params.arguments = params.arguments or params.input or rpc.EMPTY
    if params.arguments == rpc.NULL:
        params.arguments = rpc.EMPTY
    if not call.name or not rpc.is_object(params.arguments):
        problem = "tools/call needs a `name`, and its `arguments` as an object"
        call.refuse(rpc.Error(rpc.INVALID_PARAMS, problem), "invalid_arguments")
    elif len(chat.calls) > _OPEN_MAX:
        call.fail(unavailable(f"this chat has {_OPEN_MAX:,} calls open; wait for some to end"))
    elif not _route(call):
        _run(call, _route_once_listed(call))


def _run(call: Call, work: Coroutine[Any, Any, None]) -> None:
    task = call.chat.task(work)
    call.stop = lambda _: task.cancel()


def _route(call: Call) -> bool:
    """False if the name means nothing so far."""
    chat, name = call.chat, call.name
    if name.startswith("raw/"):
        name = name.replace("/", ".", 2)
    call.name = name = chat.full_names.get(name, name)
    try:
        if name.startswith("raw."):
            _route_raw(call)
        elif chat.counter.loaded and (tool := chat.counter.own_tools().get(name)):
            _route_own(call, tool)
        else:
            return False
    except Failure as failure:
        call.fail(failure)
    return True


async def _route_once_listed(call: Call) -> None:
    """The name may be an alias from a list that another core gave, or one of Atenea's own."""
    chat = call.chat
    try:
        await chat.counter.load()
        if "." not in call.name:
            await chat.menu(call.terms.peer)
        call.terms = chat.terms(call.terms.peer)
    except Failure as failure:
        call.fail(failure)
        return
    call.stop = None
    if not _route(call):
        refuse_unknown(call, chat.counter.own_tools())


def _route_raw(call: Call) -> None:
    chat, terms = call.chat, call.terms
    id, _, tool = call.name[4:].partition(".")
    server = terms.settings.servers.get(id)
    if server is None or not server.raw or not tool:
        others = (other.id for other in terms.settings.servers.values() if other.raw)
        refuse_unknown(call, (f"raw.{other}.{tool}" for other in others if tool))
        return
    place = chat.counter.backends.node_for(server)
    call.count_in(place.tally)
    if admits_raw(call, server, tool):
        block = block_of(server, tool)
        timeout_s = (block and block.timeout) or server.timeout
        line = chat.line_to(server, terms.peer)
        line.submit(RawCall(call, line, tool, timeout_s))


def _route_own(call: Call, tool: Tool) -> None:
    call.effects, call.structured = tool.effects or call.effects, tool.output_schema is None
    if tool.withheld:
        refused = tool.withheld.kind is Kind.PERMISSION_DENIED
        call.fail(tool.withheld, None if refused else "not_offered")
    elif admits(call):
        call.mark_sent()
        _run(call, _call_own(call, tool))


async def _call_own(call: Call, tool: Tool) -> None:
    try:
        arguments = rpc.peek(call.params.arguments, dict[str, Any])
        if arguments is None:
            raise invalid("arguments: they nest too deeply, or hold a number that is too large")
        chat = call.chat.as_seen_by_tools(call.terms)
        value = await tool.handler(ToolCall(chat, arguments, partial(_progress, call)))
        answer = value if isinstance(value, Answer) else Answer(value)
        result = serving.tool_result(
            rpc.encode(answer.value),
            answer.is_error,
            answer.texts,
            structured=call.structured or not answer.is_error,
        )
        for png in answer.images:
            result["content"].append({"type": "image", "mimeType": "image/png", "data": png})
    except Exception as error:
        # A crash of the chat would cut off its other calls for the sake of this one.
        call.fail(incidents.as_failure("gateway.tool", tool.name, error))
    else:
        call.succeed(eras.own_result(result, call.terms.peer.version), answer.is_error)


def _progress(call: Call, done: float, total: float | None, message: str | None) -> None:
    fields = {"progress": done, "total": total, "message": message}
    call.progress({key: value for key, value in fields.items() if value is not None})
