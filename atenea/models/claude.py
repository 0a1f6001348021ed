"""A turn of Claude Code, over its stream of JSON."""

from __future__ import annotations

import asyncio
import contextlib
import json
from typing import Any

from msgspec import Struct, field

from atenea.catalog.fields import json_schema
from atenea.models.meter import Count, Dollars, Usage
from atenea.models.program import Program
from atenea.models.refusals import refusal
from atenea.models.toolbox import SERVER
from atenea.models.turn import Turn, unstructured
from atenea_supervision.child import regardless
from atenea_wire.failure import Failure, denied, invalid, unavailable

_FLAGS = (
    *("--print", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"),
    *("--include-partial-messages", "--no-session-persistence", "--disable-slash-commands"),
    *("--setting-sources", "", "--strict-mcp-config", "--tools", ""),
    *("--disallowedTools", "Read(//**)"),
)
_ENV = {
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",  # Or "@path" in a prompt sends that file along.
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDECODE": "",  # The turn is no part of a session that Atenea was called from.
    "ENABLE_TOOL_SEARCH": "false",
}
_INTERRUPT = {"type": "control_request", "request_id": "stop", "request": {"subtype": "interrupt"}}
_BILL_PATIENCE_S = 1.0


class _Tokens(Struct):
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None


class _Billed(_Tokens, rename="camel"):
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None


class _Message(Struct):
    id: str = ""
    model: str = ""
    usage: _Tokens | None = None


class _Partial(Struct):
    message: _Message | None = None
    usage: _Tokens | None = None


class _Server(Struct):
    name: str
    status: str = ""


class _Event(Struct):
    type: str
    subtype: str = ""
    event: _Partial | None = None
    message: _Message | str | None = None
    mcp_servers: list[_Server] = []
    error: Any = None
    error_status: int | None = None
    is_error: bool = False
    result: str | None = None
    errors: list[str] = []
    api_error_status: int | None = None
    structured_output: Any = None
    total_cost_usd: Dollars | None = None
    usage: _Tokens | None = None
    billed: dict[str, _Billed] = field(default_factory=dict, name="modelUsage")


async def ask(turn: Turn) -> dict[str, Any]:
    program = Program(turn, "claude", _Event, ("assistant", "result"))
    tally = _Tally(turn.meter.begin())
    async with program.running(_arguments(turn), _ENV):
        program.dismiss()  # However the turn ends
        program.send({"type": "user", "message": {"role": "user", "content": turn.prompt}})
        try:
            while (event := await program.next()).type != "result":
                _follow(turn, event, tally)
        except (Failure, asyncio.CancelledError):
            await regardless(_ask_for_the_bill(program, tally))
            raise
        tally.note(event)
    return _answer(turn, event)


def _arguments(turn: Turn) -> list[str]:
    words = [*_FLAGS, "--name", f"atenea-{turn.name}", "--system-prompt", turn.instructions]
    words += ["--json-schema", json.dumps(json_schema(turn.fields))]
    words += ["--max-budget-usd", f"{max(turn.meter.left_usd, 1e-9):.9f}".rstrip("0").rstrip(".")]
    for flag, value in (
        ("--model", "".join(turn.models[:1])),
        ("--fallback-model", ",".join(turn.models[1:])),
        ("--effort", turn.effort),
    ):
        words += [flag, value] * bool(value)
    if turn.tools.names:
        command, *args = turn.tools.argv
        server = {"type": "stdio", "command": command, "args": args, "alwaysLoad": True}
        words += ["--allowedTools", f"mcp__{SERVER}"]
        words += ["--mcp-config", json.dumps({"mcpServers": {SERVER: server}})]
    return words


class _Tally:
    """Tokens as each message streams, until the result gives them all with their price."""

    def __init__(self, usage: Usage) -> None:
        self.model: str | None = None
        self._usage = usage
        self._messages: dict[str, _Tokens] = {}
        self._latest = _Tokens()
        self._streamed = _Tokens()  # The sum of the messages
        usage.price_comes = True

    def note(self, event: _Event) -> None:
        message = event.event.message if event.event else event.message
        if event.type == "result":
            self._usage.usd = event.total_cost_usd or 0.0
            self._usage.price_comes = False
            # After an error, `usage` leaves out the last request.
            self._raise_to([*event.billed.values()] or [event.usage or _Tokens()])
        elif isinstance(message, _Message) and message.usage and message.model != "<synthetic>":
            self.model = message.model or self.model
            self._latest = self._messages.setdefault(message.id, _Tokens())
            self._revise(message.usage)
        elif event.event and event.event.usage:
            self._revise(event.event.usage)

    def _revise(self, told: _Tokens) -> None:
        """A gateway may count a request's input only as its message ends."""
        for name in told.__struct_fields__:
            more = max(0, (getattr(told, name) or 0) - (getattr(self._latest, name) or 0))
            for tokens in (self._latest, self._streamed):
                setattr(tokens, name, (getattr(tokens, name) or 0) + more)
        self._raise_to([self._streamed])

    def _raise_to(self, each: list[_Tokens]) -> None:
        usage = self._usage
        usage.input = max(usage.input, sum(t.input_tokens or 0 for t in each))
        usage.output = max(usage.output, sum(t.output_tokens or 0 for t in each))
        usage.cache_read = max(usage.cache_read, sum(t.cache_read_input_tokens or 0 for t in each))
        written = sum(t.cache_creation_input_tokens or 0 for t in each)
        usage.cache_write = max(usage.cache_write, written)


def _follow(turn: Turn, event: _Event, tally: _Tally) -> None:
    if event.type == "stream_event" and not (
        event.event and (event.event.usage or event.event.message)
    ):
        return
    if event.type in ("stream_event", "assistant"):
        tally.note(event)
        turn.seen.model = tally.model
        turn.seen.progressed()
        turn.meter.check()
    elif event.subtype == "api_retry":
        turn.seen.retrying(refusal("claude", str(event.error or ""), event.error_status))
    elif any(each.name == SERVER and each.status == "failed" for each in event.mcp_servers):
        raise unavailable("claude could not reach Atenea's tools; is its program sandboxed?")


async def _ask_for_the_bill(program: Program[_Event], tally: _Tally) -> None:
    """Killed outright, it would never say what the turn cost."""
    with contextlib.suppress(Failure, TimeoutError, OSError):
        async with asyncio.timeout(_BILL_PATIENCE_S):
            program.send(_INTERRUPT)
            while (event := await program.next()).type != "result":
                tally.note(event)
            tally.note(event)


def _answer(turn: Turn, result: _Event) -> dict[str, Any]:
    said = "\n".join([result.result or "", *result.errors]).strip()
    if result.subtype == "error_max_budget_usd":
        turn.meter.check()
        raise denied(f"the share of ${turn.meter.share_usd:.4f} is spent; give it a larger budget")
    if result.subtype == "error_max_structured_output_retries":
        raise invalid(f"the model's answers never fitted the schema; try another model\n{said}")
    if result.is_error or result.subtype != "success":
        raise refusal("claude", said or result.subtype, result.api_error_status)
    if not isinstance(result.structured_output, dict):
        raise unstructured(said, "claude")
    return result.structured_output
