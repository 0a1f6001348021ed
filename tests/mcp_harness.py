"""MCP clients and backends for tests of the gateway."""

import http.client
import itertools
import json
import os
import select
import subprocess
import sys
import time

from harness import PATIENCE_S, PROGRAMS, block, eventually

LEGACY, MODERN = "2025-06-18", "2026-07-28"
PREFIX = "io.modelcontextprotocol/"
BACKEND = [sys.executable, "-IS", str(PROGRAMS / "mcp_backend.py")]
CHANGED = "notifications/tools/list_changed"


def backend(id, *options, **keys):
    """A block for programs/mcp_backend.py, which keeps its journal beside the settings."""
    if "url" not in keys:
        keys = {"command": [*BACKEND, *options], **keys}
        keys["env"] = {"JOURNAL": f"${{HOME}}/{id}.journal", **keys.get("env", {})}
    return block(
        "mcp_server", id=id, **{"expose": "raw", "tools": ["*"], "effects": ["read"], **keys}
    )


def journal(atenea, id, method=None):
    path = atenea.home / f"{id}.journal"
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    messages = [json.loads(line) for line in lines if line.endswith("}\n")]
    return [message for message in messages if method in (None, message.get("method"))]


def received(atenea, id, method, count=1):
    """The backend's messages with this method, once there are that many."""
    eventually(lambda: len(journal(atenea, id, method)) >= count)
    return journal(atenea, id, method)


def last_receipt(atenea):
    newest = max((atenea.state / "receipts").iterdir())
    return json.loads(newest.read_text().splitlines()[-1])


def said(answer):
    """The text of a call's result."""
    assert "result" in answer, answer
    return answer["result"]["content"][0]["text"]


def error_code(answer):
    assert answer["result"]["isError"], answer
    return answer["result"]["_meta"]["atenea"]["error_code"]


class Speaker:
    def __init__(self, version, capabilities, name):
        self.version = version
        self.capabilities = capabilities or {}
        self.info = {"name": name, "version": "1"}
        self._ids = itertools.count(1000)

    def message(self, method, params=None, id=None):
        params = dict(params or {})
        if self.version == MODERN:
            own = {"protocolVersion": MODERN, "clientCapabilities": self.capabilities}
            own = {PREFIX + key: value for key, value in (own | {"clientInfo": self.info}).items()}
            params["_meta"] = own | params.get("_meta", {})
        id = next(self._ids) if id is None else id
        return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}

    def greet(self, **more):
        if self.version == MODERN:
            return self.request("server/discover", more)
        params = {"protocolVersion": self.version, "capabilities": self.capabilities}
        answer = self.request("initialize", params | {"clientInfo": self.info} | more)
        if "result" in answer:
            self.notify("notifications/initialized")
        return answer

    def call(self, tool, /, **arguments):
        return self.request("tools/call", {"name": tool, "arguments": arguments})

    def tools(self, prefix=""):
        listed = self.request("tools/list")["result"]["tools"]
        return {tool["name"]: tool for tool in listed if tool["name"].startswith(prefix)}


class Client(Speaker):
    """A client of `atenea mcp`. It keeps what arrives until a test asks for it."""

    def __init__(
        self, atenea, *words, version=LEGACY, capabilities=None, name="test", greet=True, **options
    ):
        super().__init__(version, capabilities, name)
        self.process = atenea.spawn("mcp", *words, stdin=subprocess.PIPE, text=False, **options)
        self.inbox = []
        self._pieces = []
        self.welcome = self.greet() if greet else None

    def write(self, data):
        self.process.stdin.write(
            data if isinstance(data, bytes) else json.dumps(data).encode() + b"\n"
        )
        self.process.stdin.flush()

    def notify(self, method, **params):
        self.write({"jsonrpc": "2.0", "method": method, "params": params})

    def send(self, method, params=None, id=None):
        self.write(message := self.message(method, params, id))
        return message["id"]

    def begin(self, tool, /, id=None, token=None, **arguments):
        meta = {} if token is None else {"_meta": {"progressToken": token}}
        return self.send("tools/call", {"name": tool, "arguments": arguments, **meta}, id)

    def request(self, method, params=None):
        return self.answer(self.send(method, params))

    def answer(self, id):
        return self.take(lambda m: "method" not in m and repr(m["id"]) == repr(id))

    def hear(self, method):
        return self.take(lambda message: message.get("method") == method)

    def take(self, wanted):
        deadline, seen = time.monotonic() + PATIENCE_S, 0
        while True:
            for position in range(seen, len(self.inbox)):
                if wanted(self.inbox[position]):
                    return self.inbox.pop(position)
            seen, stdout = len(self.inbox), self.process.stdout
            assert select.select([stdout], [], [], max(0, deadline - time.monotonic()))[0], (
                self.inbox
            )
            self._pieces.append(data := os.read(stdout.fileno(), 1 << 20))
            assert data, self.process.stderr.read()
            if b"\n" in data:
                *lines, rest = b"".join(self._pieces).split(b"\n")
                self._pieces = [rest]
                self.inbox += [json.loads(line, parse_constant=_not_json) for line in lines]

    def close(self):
        self.process.stdin.close()
        return self.process.wait(PATIENCE_S)


class HttpClient(Speaker):
    def __init__(self, atenea, port, version=LEGACY, capabilities=None, path="/mcp", greet=True):
        super().__init__(version, capabilities, "over-http")
        token = (atenea.state / "mcp.token").read_text().strip()
        self.headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self.headers["Accept"] = "application/json, text/event-stream"
        self.port, self.path = port, path
        self.welcome = self.greet() if greet else None

    def open(self, message=None, method="POST", headers=None):
        """The response, with its body unread. A header of None is left out."""
        mirrors = {"MCP-Protocol-Version": self.version}
        if self.version == MODERN and isinstance(message, dict):
            mirrors["Mcp-Method"] = message["method"]
            mirrors["Mcp-Name"] = message["params"].get("name")
        headers = {k: v for k, v in (self.headers | mirrors | (headers or {})).items() if v}
        body = json.dumps(message) if isinstance(message, dict | list) else message
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)
        connection.request(method, self.path, body, headers | {"Connection": "close"})
        response = connection.getresponse()
        if session := response.getheader("Mcp-Session-Id"):
            self.headers["Mcp-Session-Id"] = session
        return response

    def notify(self, method, **params):
        assert self.open({"jsonrpc": "2.0", "method": method, "params": params}).status == 202

    def request(self, method, params=None):
        *_, answer = events(self.open(self.message(method, params)))
        return answer


def events(response):
    """The messages of a response, as they come."""
    if response.getheader("Content-Type") != "text/event-stream":
        yield json.load(response)
    for line in response:
        if line.startswith(b"data: "):
            yield json.loads(line[6:])


def _not_json(word):
    raise AssertionError(f"{word} is not JSON")
