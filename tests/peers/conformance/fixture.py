"""The tools that the conformance suite asks for by name, on stdio, in either era."""

import base64
import hashlib
import json
import sys
import time

PREFIX = "io.modelcontextprotocol/"
PIXEL = {"type": "image", "mimeType": "image/gif", "data": base64.b64encode(b"GIF89a").decode()}
SOUND = {"type": "audio", "mimeType": "audio/wav", "data": base64.b64encode(b"RIFF").decode()}
NOTE = {
    "type": "resource",
    "resource": {"uri": "test://note", "mimeType": "text/plain", "text": "x"},
}
ROOTS = {"method": "roots/list", "params": {}}
MIRRORED = {"region": {"type": "string", "x-mcp-header": "Region"}}
# The suite's own also has `allOf` at the top, for which the gateway would withhold the tool.
RICH_SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "addressDef", "type": "object"}},
    "properties": {"address": {"$ref": "#/$defs/address"}, "phone": {"type": "string"}},
    "if": {"required": ["address"]},
    "then": {"required": ["phone"]},
    "else": {"required": []},
    "additionalProperties": False,
}
RICH = {"name": "json_schema_2020_12_tool", "description": "rich", "inputSchema": RICH_SCHEMA}


class Refusal(Exception):
    pass


def text(words):
    return {"type": "text", "text": words}


def form(message="Well?", **fields):
    schema = {"type": "object", "properties": fields or {"name": {"type": "string"}}}
    return {
        "method": "elicitation/create",
        "params": {"message": message, "requestedSchema": schema},
    }


def sample(prompt="Go on."):
    params = {"messages": [{"role": "user", "content": text(prompt)}], "maxTokens": 100}
    return {"method": "sampling/createMessage", "params": params}


def titled(*values):
    return [{"const": value, "title": value.title()} for value in values]


WORDS = {"type": "string", "enum": ["option1", "option2", "option3"]}
DEFAULTS = form(
    name={"type": "string", "default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
ENUMS = form(
    untitledSingle=WORDS,
    titledSingle={"type": "string", "oneOf": titled("value1", "value2")},
    legacyEnum=WORDS | {"enumNames": ["One", "Two", "Three"]},
    untitledMulti={"type": "array", "items": WORDS},
    titledMulti={"type": "array", "items": {"anyOf": titled("value1", "value2")}},
)

CONTENT = {
    "simple_text": [text("Plain words.")],
    "image_content": [PIXEL],
    "audio_content": [SOUND],
    "embedded_resource": [NOTE],
    "multiple_content_types": [text("Three kinds:"), PIXEL, NOTE],
}
# The inputs that each of these needs, round by round.
ROUNDS = {
    "sampling": [{"reply": sample()}],
    "elicitation": [{"reply": form(username={"type": "string"}, email={"type": "string"})}],
    "elicitation_sep1034_defaults": [{"reply": DEFAULTS}],
    "elicitation_sep1330_enums": [{"reply": ENUMS}],
    "missing_capability": [{"reply": sample()}],
    "streaming_elicitation": [{"reply": form()}],
    "input_required_result_elicitation": [{"user_name": form()}],
    "input_required_result_sampling": [{"capital_question": sample()}],
    "input_required_result_list_roots": [{"client_roots": ROOTS}],
    "input_required_result_request_state": [{"confirm": form(ok={"type": "boolean"})}],
    "input_required_result_multiple_inputs": [
        {"user_name": form(), "greeting": sample(), "client_roots": ROOTS}
    ],
    "input_required_result_multi_round": [{"step1": form()}, {"step2": form(color=WORDS)}],
    "input_required_result_tampered_state": [{"confirm": form()}],
    "input_required_result_capabilities": [{"reply": sample()}],
}
OTHERS = ["error_handling", "tool_with_progress", "logging_tool"]
OTHERS += ["trigger_tool_change", "mirrored_header"]


class Server:
    def __init__(self):
        self.added = []
        self.subscription = None

    def serve(self):
        for line in sys.stdin:
            request = json.loads(line)
            if "id" not in request:
                continue
            try:
                if (result := self.answer(request, request.get("params") or {})) is not None:
                    send(id=request["id"], result=result)
            except Refusal as refusal:
                send(
                    id=request["id"],
                    error=dict(zip(("code", "message", "data"), refusal.args, strict=False)),
                )

    def answer(self, request, params):
        capabilities = {"tools": {"listChanged": True}, "logging": {}}
        cacheable = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        match request["method"]:
            case "initialize":
                info = {"serverInfo": {"name": "fixture", "version": "1"}}
                return {"protocolVersion": "2025-11-25", "capabilities": capabilities} | info
            case "server/discover":
                return {
                    "supportedVersions": ["2026-07-28"],
                    "capabilities": capabilities,
                } | cacheable
            case "subscriptions/listen":
                self.subscription = {"_meta": {PREFIX + "subscriptionId": request["id"]}}
                accepted = self.subscription | {"notifications": {"toolsListChanged": True}}
                return send(method="notifications/subscriptions/acknowledged", params=accepted)
            case "tools/list":
                tools = map(describe, [*CONTENT, *ROUNDS, *OTHERS, *self.added])
                return {"tools": [*tools, RICH]} | cacheable
            case "tools/call":
                return self.call(
                    params["name"].removeprefix("test_"), params, params.get("_meta", {})
                )
            case "ping":
                return {}
        raise Refusal(-32601, "method not found")

    def call(self, name, params, meta):
        modern = PREFIX + "protocolVersion" in meta
        if name in ROUNDS:
            return resume(ROUNDS[name], params, meta) if modern else ask(ROUNDS[name])
        if name == "trigger_tool_change":
            self.added.append(f"added_{len(self.added)}")
            send(method="notifications/tools/list_changed", params=self.subscription or {})
        for step in range(3):
            if name == "tool_with_progress" and "progressToken" in meta:
                progress = {"progressToken": meta["progressToken"], "progress": 50 * step}
                send(method="notifications/progress", params=progress | {"total": 100})
                time.sleep(0.05)  # The suite asks for this pause.
            elif name == "logging_tool":
                send(
                    method="notifications/message", params={"level": "info", "data": f"step {step}"}
                )
        return {"content": CONTENT.get(name, [text(name)]), "isError": name == "error_handling"}


def describe(name):
    schema = {"type": "object", "properties": MIRRORED if name == "mirrored_header" else {}}
    return {"name": f"test_{name}", "description": name, "inputSchema": schema}


def ask(rounds):
    """The legacy way: a request of the server's own for each input."""
    answers = []
    for key, request in (pair for inputs in rounds for pair in inputs.items()):
        send(id=key, **request)
        answers.append(next(m for m in map(json.loads, sys.stdin) if m.get("id") == key))
    return {"content": [text(json.dumps(answers))], "isError": any("error" in a for a in answers)}


def resume(rounds, params, meta):
    """The modern way: the call is made again with the inputs, and the state says how far it got."""
    states = [hashlib.sha256(b"round %d" % number).hexdigest() for number in range(len(rounds))]
    if (state := params.get("requestState", states[0])) not in states:
        raise Refusal(-32602, "that state is not one of mine")
    given = params.get("inputResponses")
    given = (
        {k: v for k, v in given.items() if isinstance(v, dict)} if isinstance(given, dict) else {}
    )
    number = states.index(state)
    number += rounds[number].keys() <= given.keys()
    if number == len(rounds):
        return {"resultType": "complete", "content": [text(f"state-ok: {json.dumps(given)}")]}
    needed = {request["method"].partition("/")[0] for request in rounds[number].values()}
    if missing := needed - meta[PREFIX + "clientCapabilities"].keys():
        raise Refusal(
            -32021, "undeclared", {"requiredCapabilities": {name: {} for name in missing}}
        )
    more = {"inputRequests": rounds[number], "requestState": states[number]}
    return {"resultType": "input_required"} | more


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


Server().serve()
