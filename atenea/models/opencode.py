"""A turn of OpenCode. It takes no schema and no budget, so both are held from outside."""

from __future__ import annotations

import io
import json
import re
from typing import Any

from msgspec import Struct, field

from atenea import jsonc
from atenea.catalog.fields import json_schema
from atenea.models.meter import Count, Dollars, Usage
from atenea.models.program import Program, workdir
from atenea.models.refusals import refusal
from atenea.models.toolbox import SERVER
from atenea.models.turn import Turn, only_object
from atenea_wire.agent import OUTPUT_MAX_BYTES
from atenea_wire.failure import Failure, invalid, unavailable

TOOL_STEPS_MAX = 4
_AGENT = "atenea-turn"
_CONFIG = "OPENCODE_CONFIG_CONTENT"
_ENV = dict.fromkeys(("OPENCODE_DISABLE_PROJECT_CONFIG", "OPENCODE_DISABLE_CLAUDE_CODE"), "1")
_ANSWER_NOW = "Your tools are gone. Answer now from what you have seen, and say what you left out."
_STREAM_ERROR = re.compile(rb'message="stream error".*?error\.error="?([^\n]*)')
_LOGGED_ERROR = re.compile(r' error="([^"]*)"')


class _Cache(Struct):
    read: Count = 0
    write: Count = 0


class _Tokens(Struct):
    input: Count = 0
    output: Count = 0
    reasoning: Count = 0
    cache: _Cache = field(default_factory=_Cache)


class _Part(Struct):
    text: str = ""
    reason: str = ""
    tokens: _Tokens = field(default_factory=_Tokens)
    cost: Dollars = 0.0


class _Details(Struct, rename="camel"):
    message: str = ""
    status_code: int | None = None


class _Error(Struct):
    name: str = ""
    data: _Details = field(default_factory=_Details)


class _Event(Struct):
    type: str
    session: str | None = field(default=None, name="sessionID")
    part: _Part = field(default_factory=_Part)
    error: _Error | None = None


async def ask(turn: Turn) -> dict[str, Any]:
    schema = json.dumps(json_schema(turn.fields))
    shape = f"Your last message is one JSON object of this schema, and nothing else:\n{schema}"
    usage = turn.meter.begin()
    text = await _run(turn, usage, f"{turn.instructions}\n\n{turn.prompt}\n\n{shape}", None)
    if text is None and turn.seen.thread_id:
        turn.meter.check()
        turn.seen.notices.append(f"it was told to answer after {TOOL_STEPS_MAX} steps with tools")
        text = await _run(turn, usage, f"{_ANSWER_NOW}\n\n{shape}", turn.seen.thread_id)
    return only_object(text or "", "opencode")


async def _run(turn: Turn, usage: Usage, prompt: str, session: str | None) -> str | None:
    """The text of its last step, or None if its steps with tools ran out."""
    program = Program(turn, "opencode", _Event, ("step_finish", "error"))
    try:
        return await _follow(turn, program, usage, prompt, session)
    finally:
        for event in program.unread():  # A step that finished before the stop was paid for.
            if event.type == "step_finish":
                _count(usage, event.part)


async def _follow(
    turn: Turn, program: Program[_Event], usage: Usage, prompt: str, session: str | None
) -> str | None:
    text, steps = io.StringIO(), 0
    program.on_log = lambda line: _note_retry(turn, line)
    words = ["run", "--format", "json", "--dir", workdir(), "--agent", _AGENT]
    words += ["--model", turn.models[0], "--title", f"atenea-{turn.name}"]
    words += ["--print-logs", "--log-level", "ERROR"]
    words += ["--variant", turn.effort] * bool(turn.effort)
    words += ["--session", session] if session else []
    async with program.running(words, _ENV | {_CONFIG: _config(turn, tools=not session)}):
        program.write(prompt.encode())
        program.close_stdin()
        while steps < TOOL_STEPS_MAX:
            event = await program.next()
            turn.seen.thread_id = event.session or turn.seen.thread_id
            if event.type == "step_start":
                text = io.StringIO()
            elif event.type == "text":
                text.write(event.part.text)
                if text.tell() > OUTPUT_MAX_BYTES:
                    raise unavailable(f"opencode's answer passed {OUTPUT_MAX_BYTES >> 20} MiB")
            elif event.error:
                logged = _LOGGED_ERROR.findall(program.stderr)[-1:]  # It names an unknown model.
                said = " ".join([f"{event.error.name}: {event.error.data.message}", *logged])
                raise refusal("opencode", said, event.error.data.status_code)
            elif event.type == "step_finish":
                _count(usage, event.part)
                turn.seen.progressed()
                turn.meter.check()
                if event.part.reason == "stop":
                    program.dismiss()
                    return text.getvalue()
                if event.part.reason != "tool-calls":
                    raise unavailable(
                        f'opencode\'s answer was cut short ("{event.part.reason}"); try again, '
                        "or narrow the task"
                    )
                steps += 1
    return None


def _count(usage: Usage, step: _Part) -> None:
    usage.input += step.tokens.input
    usage.output += step.tokens.output + step.tokens.reasoning
    usage.cache_read += step.tokens.cache.read
    usage.cache_write += step.tokens.cache.write
    usage.usd += step.cost


def _note_retry(turn: Turn, line: bytes) -> bool:
    """Its stream is silent about them, and its log gives no status."""
    if said := _STREAM_ERROR.search(line):
        turn.seen.retrying(refusal("opencode", said[1].decode(errors="replace").rstrip('"')))
    return True


def _config(turn: Turn, *, tools: bool) -> str:
    """An agent's rules come after the user's, and the last rule that matches decides."""
    names = turn.tools.names if tools else []
    allowed = {f"{SERVER}_{name}": "allow" for name in names}
    agent = {"mode": "primary", "permission": {"*": "deny", **allowed}}
    agent["prompt"] = "You work unattended for Atenea. The first message says how."
    server = {"type": "local", "command": turn.tools.argv, "enabled": bool(names)}
    server["timeout"] = round(1000 * turn.timeout_s)
    own = {"agent": {_AGENT: agent}, "mcp": {SERVER: server}, "share": "disabled"}
    try:
        theirs = dict(jsonc.parse(turn.environment.get(_CONFIG) or "{}"))
    except (Failure, ValueError, TypeError):
        raise invalid(f"{_CONFIG} does not hold a JSON object") from None
    return json.dumps(theirs | own | {"snapshot": False})
