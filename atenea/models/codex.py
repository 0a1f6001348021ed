"""A turn of `codex exec`, and the settings that every Codex turn runs under."""

from __future__ import annotations

import hashlib
import json
import os
import re
from typing import Any

from msgspec import Struct

from atenea.catalog.fields import json_schema
from atenea.models.meter import Count, Usage
from atenea.models.program import Program, workdir
from atenea.models.refusals import refusal
from atenea.models.toolbox import SERVER
from atenea.models.turn import Turn, only_object
from atenea.store.files import write_atomically
from atenea_wire.failure import denied

_FEATURES_OFF = (
    *("shell_tool", "unified_exec", "shell_snapshot", "view_image", "image_generation"),
    *("browser_use", "computer_use", "apps", "plugins", "tool_suggest", "hooks", "memories"),
    *("multi_agent", "multi_agent_v2", "goals", "sleep_tool", "skill_mcp_dependency_install"),
)
_SETTINGS = (
    *(f"features.{name}=false" for name in _FEATURES_OFF),
    *('approval_policy="never"', 'web_search="disabled"', "agents.enabled=false"),
    *("project_doc_max_bytes=0", "project_root_markers=[]", "skills.include_instructions=false"),
    *("include_environment_context=false", "include_permissions_instructions=false"),
    "tools.experimental_request_user_input.enabled=false",
    # No setting takes `apply_patch` away, and in a read-only sandbox it tests guesses at any file.
    *('default_permissions="atenea"', 'permissions.atenea.filesystem={":root"="deny"}'),
)
# The stream of `exec` counts tokens only at its end. This log does after each request.
_LOG_ENV = {"RUST_LOG": "error,codex_otel.trace_safe=info", "NO_COLOR": "1"}
_LOGGED = re.compile(rb"\S+ +INFO ")
_REQUEST_ENDED = b'trace_safe: event.name="codex.sse_event" event.kind=response.completed'
_LOGGED_COUNT = re.compile(rb" (input|cached|cache_write|output)_token_count=([0-9]{1,12})\b")
_TURNED_DOWN_MAX = 8
_OWN_TOOLS = {"commandexecution", "websearch", "imageview"}


def overrides(*more: str) -> list[str]:
    return [word for setting in (*_SETTINGS, *more) for word in ("-c", setting)]


def tool_server(turn: Turn) -> dict[str, Any]:
    command, *args = turn.tools.argv
    waiting = {"required": True, "tool_timeout_sec": float(turn.timeout_s)}
    return {"command": command, "args": args, "default_tools_approval_mode": "approve", **waiting}


def strict(schema: dict[str, Any]) -> dict[str, Any]:
    """The service wants every property required, so an optional one may be null."""
    if "items" in schema:
        return schema | {"items": strict(schema["items"])}
    if "properties" not in schema:
        return schema
    properties = {
        name: strict(each)
        if name in schema["required"]
        else {"anyOf": [strict(each), {"type": "null"}]}
        for name, each in schema["properties"].items()
    }
    return schema | {"properties": properties, "required": list(properties)}


def refuse_own_tools(item_type: str) -> None:
    """Should a release ignore the settings above, its answer may hold anything."""
    if item_type.replace("_", "").lower() in _OWN_TOOLS:
        raise denied(f"codex used a tool that was switched off ({item_type}); its turn was stopped")


class Tokens(Struct):
    input_tokens: Count = 0  # With the cached ones
    cached_input_tokens: Count = 0
    cache_write_input_tokens: Count = 0
    output_tokens: Count = 0

    def add_to(self, usage: Usage) -> None:
        cached = self.cached_input_tokens + self.cache_write_input_tokens
        usage.input += max(0, self.input_tokens - cached)
        usage.cache_read += self.cached_input_tokens
        usage.cache_write += self.cache_write_input_tokens
        usage.output += self.output_tokens


class Item(Struct):
    type: str
    text: str = ""


class _Error(Struct):
    message: str = ""


class _Event(Struct):
    type: str
    item: Item | None = None
    usage: Tokens | None = None
    message: str = ""
    error: _Error | None = None


async def ask(turn: Turn) -> dict[str, Any]:
    program = Program(turn, "codex", _Event, ("turn.completed", "turn.failed"))
    usage, text = turn.meter.begin(), ""
    program.on_log = lambda line: _count_logged(turn, usage, line)
    async with program.running(_arguments(turn), _LOG_ENV):
        program.dismiss()  # However the turn ends
        program.write(f"{turn.instructions}\n\n{turn.prompt}".encode())
        program.close_stdin()
        while (event := await program.next()).type != "turn.completed":
            if event.item:
                refuse_own_tools(event.item.type)
                if turn.tools.turned_down > _TURNED_DOWN_MAX:  # In case its log is silent
                    raise denied("the model read on past its allowance; give it a larger budget")
                if turn.tools.has_acted and turn.meter.handed_too_much:
                    raise denied("the model wrote on past its share or max_tokens; raise them")
                if event.type == "item.completed" and event.item.type == "agent_message":
                    text = event.item.text
                if event.item.type != "error":
                    turn.seen.progressed()
            elif event.type == "turn.failed":
                raise refusal("codex", event.error.message if event.error else "")
            elif event.type == "error" and event.message.startswith("Reconnecting"):
                turn.seen.retrying(refusal("codex", event.message))
    if event.usage:
        usage.input = usage.output = usage.cache_read = usage.cache_write = 0
        event.usage.add_to(usage)
    return only_object(text, "codex")


def _count_logged(turn: Turn, usage: Usage, line: bytes) -> bool:
    if not _LOGGED.match(line):
        return True
    if counts := dict(_LOGGED_COUNT.findall(line.partition(_REQUEST_ENDED)[2])):
        names = (b"input", b"cached", b"cache_write", b"output")
        Tokens(*(int(counts.get(name, 0)) for name in names)).add_to(usage)
        turn.meter.check()
    return False


def _arguments(turn: Turn) -> list[str]:
    schema = json.dumps(strict(json_schema(turn.fields))).encode()
    path = os.path.join(workdir(), f"schema-{hashlib.sha256(schema).hexdigest()[:16]}.json")
    write_atomically(path, schema, sync=False)
    words = ["exec", "--ephemeral", "--ignore-user-config", "--ignore-rules", "--json"]
    words += ["--skip-git-repo-check", "--color", "never", "--output-schema", path]
    words += ["-m", turn.models[0]] if turn.models else []
    more = [f'model_reasoning_effort="{turn.effort}"'] * bool(turn.effort)
    for key, value in tool_server(turn).items() if turn.tools.names else ():
        more.append(f"mcp_servers.{SERVER}.{key}={json.dumps(value, ensure_ascii=False)}")
    return [*words, *overrides(*more)]
