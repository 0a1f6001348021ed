"""The least that passes for an MCP server. Its `where` tool tells how it was started."""

import json
import os
import sys


def answer(request):
    if "id" not in request:
        return None
    if request["method"] == "initialize":
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        result["serverInfo"] = {"name": "plain", "version": "1.0"}
    elif request["method"] == "tools/list":
        common = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
        result = {"tools": [{"name": name, **common} for name in ("where", "other")]}
    elif request["method"] == "tools/call":
        found = {"cwd": os.getcwd(), "args": sys.argv[1:], "key": os.environ.get("PLAIN_KEY")}
        result = {"content": [{"type": "text", "text": json.dumps(found)}]}
    else:
        error = {"code": -32601, "message": "method not found"}
        return json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": error})
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result})


def over_http(authorization=None):
    """For `loopback.Server`."""

    def respond(method, path, headers, body):
        if authorization and headers["Authorization"] != authorization:
            return 401, "text/plain", "who are you?"
        if method != "POST":
            return 405, "text/plain", ""
        reply = answer(json.loads(body))
        return 200 if reply else 202, "application/json", reply or ""

    return respond


if __name__ == "__main__":
    for line in sys.stdin:
        if reply := answer(json.loads(line)):
            print(reply, flush=True)
