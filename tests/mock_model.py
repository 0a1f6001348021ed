"""A scripted model on loopback, in the dialects of Claude Code, Codex and OpenCode.

    with MockModel([Call("git_log", {...}), Say("done")], network.listener()) as model:
        env, arguments = model.aim("codex", home)

A conversation gets the step whose position is its number of tool results, so retries and several
clients at once need no state. A request that offers no tools, such as one for a title, gets the
last step. A step may also be a function of the `Request` that returns one.
"""

import json
import shlex
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from loopback import Server

INPUT_TOKENS, OUTPUT_TOKENS = 1000, 50


@dataclass
class Say:
    text: str


@dataclass
class Call:
    """Calls the offered tool whose name ends like this glob: each client adds its own prefix."""

    tool: str
    arguments: dict = field(default_factory=dict)


@dataclass
class Answer:
    """An object for the schema that was asked for: by Claude Code's tool, or else as text."""

    value: dict


@dataclass
class Script:
    """JavaScript for the `exec` tool, through which Codex's default models call all others."""

    source: str


@dataclass
class Refuse:
    status: int
    message: str = "refused by the mock"


@dataclass
class Request:
    body: dict
    tools: dict  # By name, which begins with the namespace: that, or None
    results: list  # The text of each tool result so far


class _RetrySoon:
    def end_headers(self):
        self.send_header("retry-after-ms", "10")
        super().end_headers()


class MockModel(Server):
    def __init__(self, script, listener=None):
        super().__init__(self._answer, listener)
        self.RequestHandlerClass = type("Impatient", (_RetrySoon, self.RequestHandlerClass), {})
        self.script = script
        self.requests = []

    @property
    def results(self):
        """The tool results of the longest conversation."""
        return max((request.results for request in self.requests), key=len, default=[])

    @property
    def tools(self):
        return {name for request in self.requests for name in request.tools}

    def aim(self, client, home):
        """The environment and the arguments that make this client use this model."""
        if client == "claude":
            env = {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": "dummy"}
            env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "CLAUDE_CODE_MAX_RETRIES": "0"}
            return env | {"ENABLE_TOOL_SEARCH": "false"}, []  # Or it would defer MCP tools.
        if client == "codex":
            provider = (
                f'{{name="mock",base_url="{self.url}/v1",env_key="MOCK_KEY",'
                'wire_api="responses",request_max_retries=0,stream_max_retries=0}'
            )
            settings = ["analytics.enabled=false", "model_provider=mock"]
            settings += [f"model_providers.mock={provider}"]
            overrides = [word for setting in settings for word in ("-c", setting)]
            # The default model would defer MCP tools instead of listing them.
            return {"MOCK_KEY": "dummy"}, [*overrides, "-m", "mock-model"]
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{self.url}/v1", "apiKey": "dummy"},
            "models": {"m": {"cost": {"input": 3, "output": 15}}},
        }
        file = home / ".config/opencode/opencode.json"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps({"enabled_providers": ["mock"], "provider": {"mock": provider}}))
        env = {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1"}
        return env, ["--model", "mock/m"]

    def stand_in(self, client, program, home):
        """A program of that name that runs the real one against this model. Returns its folder."""
        env, arguments = self.aim(client, home)
        words = ["env", *(f"{name}={value}" for name, value in env.items()), str(program)]
        # Codex forgets overrides before its subcommand if there are any after it.
        after = shlex.join(arguments[:-2]) if client == "codex" else ""
        file = home / "aimed" / client
        file.parent.mkdir(exist_ok=True)
        version = f'[ "$1" = --version ] && exec {shlex.quote(str(program))} --version'
        file.write_text(f'#!/bin/sh\n{version}\nexec {shlex.join(words)} "$@" {after}\n')
        file.chmod(0o755)
        return file.parent

    def _answer(self, method, path, headers, body):
        dialect = _DIALECTS.get(path.partition("?")[0].rpartition("/v1/")[2])
        if method != "POST" or dialect is None:
            return _error(Refuse(404))
        request = dialect.read(json.loads(body))
        self.requests.append(request)
        position = len(request.results) if request.tools else len(self.script)
        step = self.script[min(position, len(self.script) - 1)]
        step = step(request) if callable(step) else step
        if isinstance(step, Refuse):
            return _error(step)
        if isinstance(step, Answer):
            by_tool = "StructuredOutput" in request.tools
            step = Call("StructuredOutput", step.value) if by_tool else Say(json.dumps(step.value))
        if isinstance(step, Call) and "functions_exec" in request.tools:
            tool = f"ALL_TOOLS.find(t => t.name.endsWith({json.dumps(step.tool)})).name"
            step = Script(f"text(await tools[{tool}]({json.dumps(step.arguments)}))")
        if isinstance(step, Call):
            name = next(
                (name for name in request.tools if fnmatchcase(name, f"*{step.tool}")), None
            )
            if name is None:
                return _error(Refuse(400, f"{step.tool} is not among {sorted(request.tools)}"))
            step = Call(name, step.arguments)
        return 200, "text/event-stream", dialect.write(request, step, f"call_{position}")


class _Messages:
    """Anthropic's API."""

    def read(self, body):
        contents = [m["content"] for m in body["messages"] if isinstance(m["content"], list)]
        results = [b["content"] for c in contents for b in c if b["type"] == "tool_result"]
        tools = dict.fromkeys(tool["name"] for tool in body.get("tools", ()))
        return Request(body, tools, list(map(_text, results)))

    def write(self, request, step, id):
        if isinstance(step, Call):
            block = {"type": "tool_use", "id": id, "name": step.tool, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": step.text}
        message = {"id": f"msg_{id}", "type": "message", "role": "assistant", "content": []}
        message |= {"model": request.body["model"]}
        message |= {"usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 1}}
        stop = {"stop_reason": "tool_use" if isinstance(step, Call) else "end_turn"}
        return _named_events(
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT_TOKENS}},
            {"type": "message_stop"},
        )


class _Responses:
    """OpenAI's Responses API."""

    def read(self, body):
        tools = {}
        late = [t for i in body["input"] if i.get("type") == "additional_tools" for t in i["tools"]]
        for tool in (*body.get("tools", ()), *late):
            if tool["type"] == "namespace":
                tools |= {
                    f"{tool['name']}_{inner['name']}": tool["name"] for inner in tool["tools"]
                }
            elif "name" in tool:
                tools[tool["name"]] = None
        results = [i["output"] for i in body["input"] if i.get("type", "").endswith("call_output")]
        return Request(body, tools, list(map(_text, results)))

    def write(self, request, step, id):
        if isinstance(step, Call):
            namespace = request.tools[step.tool]
            item = {"type": "function_call", "call_id": id, "namespace": namespace}
            item["name"] = step.tool.removeprefix(f"{namespace}_")
            item["arguments"] = json.dumps(step.arguments)
        elif isinstance(step, Script):
            item = {"type": "custom_tool_call", "call_id": id, "name": "exec", "input": step.source}
        else:
            content = [{"type": "output_text", "text": step.text}]
            item = {"type": "message", "role": "assistant", "id": f"msg_{id}", "content": content}
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
        return _named_events(
            {"type": "response.created", "response": {"id": f"resp_{id}"}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": f"resp_{id}", "usage": usage}},
        )


class _Completions:
    """OpenAI's Chat Completions API."""

    def read(self, body):
        tools = dict.fromkeys(tool["function"]["name"] for tool in body.get("tools", ()))
        results = [m["content"] for m in body["messages"] if m["role"] == "tool"]
        return Request(body, tools, list(map(_text, results)))

    def write(self, request, step, id):
        if isinstance(step, Call):
            function = {"name": step.tool, "arguments": json.dumps(step.arguments)}
            call = {"index": 0, "id": id, "type": "function", "function": function}
            delta, reason = {"tool_calls": [call]}, "tool_calls"
        else:
            delta, reason = {"content": step.text}, "stop"
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
        chunks = (
            {"choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": usage},
        )
        return "".join(f"data: {data}\n\n" for data in (*map(json.dumps, chunks), "[DONE]"))


_DIALECTS = {"messages": _Messages(), "responses": _Responses(), "chat/completions": _Completions()}


def _text(content):
    if isinstance(content, str):
        return content
    return "\n".join(part.get("text", "") for part in content)


def _named_events(*events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def _error(refusal):
    error = {"type": "invalid_request_error", "message": refusal.message}
    return refusal.status, "application/json", json.dumps({"type": "error", "error": error})
