"""An MCP server that stands for a user's own provider.

Each call is appended to $HOME/NAME.calls, and answered as $HOME/NAME.script says for its tool:
with a `result` or an `error`, or never.
"""

import json
import os
import sys
from pathlib import Path

SCRIPT, CALLS = (Path.home() / f"{sys.argv[1]}.{kind}" for kind in ("script", "calls"))
SCHEMA = {"type": "object", "properties": {"root": {"type": "string"}}}


def call(params):
    with CALLS.open("a") as calls:
        print(json.dumps(params["arguments"] | {"pid": os.getpid()}), file=calls)
    script = json.loads(SCRIPT.read_text())[params["name"]]
    if script.get("exit"):
        sys.exit("out of cheese")
    if "error" in script:
        return {"content": [{"type": "text", "text": script["error"]}], "isError": True}
    return {"content": [], "structuredContent": script["result"]} if "result" in script else None


for line in sys.stdin:
    message = json.loads(line)
    match message.get("method"):
        case "initialize":
            about = {"serverInfo": {"name": "provider", "version": "1"}}
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, **about}
        case "tools/list":
            result = {"tools": [{"name": name, "inputSchema": SCHEMA} for name in sys.argv[2:]]}
        case "tools/call":
            result = call(message["params"])
        case _:
            result = {}
    if "id" in message and result is not None:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
