"""The stdio MCP server of a helper program that ships with Atenea."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from atenea_wire.failure import Failure
from atenea_wire.version import VERSION

Tools = Mapping[str, Callable[[dict[str, Any]], object]]


def serve(name: str, tools: Tools, *, threaded: bool = False) -> None:
    """Until stdin ends. A `Failure` becomes an `isError` result, with its kind beside its text."""
    out = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not reach the client.
    writing = threading.Lock()

    def answer(request: dict[str, Any]) -> None:
        result = _result(name, tools, request["method"], request.get("params") or {})
        unknown = {"error": {"code": -32601, "message": "no such method or tool"}}
        body = unknown if result is None else {"result": result}
        with writing:
            out.write(msgspec.json.encode({"jsonrpc": "2.0", "id": request["id"], **body}) + b"\n")
            out.flush()

    if threaded:
        threading.excepthook = _die
    for line in sys.stdin.buffer:
        request = msgspec.json.decode(line)
        if "id" not in request or "method" not in request:
            continue
        if threaded:
            threading.Thread(target=answer, args=(request,), daemon=True).start()
        else:
            answer(request)


def _die(crash: threading.ExceptHookArgs) -> None:
    """As a bug in the main thread would. Otherwise its call would wait until its timeout."""
    threading.__excepthook__(crash)
    os._exit(1)


def _result(name: str, tools: Tools, method: str, params: dict[str, Any]) -> object:
    if method == "initialize":
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": name, "version": VERSION},
        }
    if method == "tools/list":
        return {"tools": [{"name": tool, "inputSchema": {"type": "object"}} for tool in tools]}
    if method == "tools/call" and params["name"] in tools:
        try:
            result = tools[params["name"]](params.get("arguments") or {})
        except Failure as failure:
            return {
                "isError": True,
                "content": [{"type": "text", "text": failure.message}],
                "structuredContent": {"kind": failure.kind.value},
            }
        return {"content": [], "structuredContent": result}
    return {} if method == "ping" else None
