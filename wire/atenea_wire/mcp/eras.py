"""The two eras of the protocol, and what changes in a payload on its way from one to the other.

A legacy peer shakes hands once. A modern one says who it is in the `_meta` of every request.
"""

from __future__ import annotations

from typing import Any

from msgspec import Raw

from atenea_wire.mcp import rpc
from atenea_wire.mcp.rpc import Fields
from atenea_wire.version import VERSION

LEGACY = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
MODERN = "2026-07-28"
WITH_BATCHES = "2025-03-26"
WITH_EVERY_CONTENT = "2025-06-18"  # Versions are dates, so they compare as strings.

PREFIX = "io.modelcontextprotocol/"
PROTOCOL_VERSION = PREFIX + "protocolVersion"
CLIENT_CAPABILITIES = PREFIX + "clientCapabilities"
CLIENT_INFO = PREFIX + "clientInfo"
SERVER_INFO = PREFIX + "serverInfo"
SUBSCRIPTION_ID = PREFIX + "subscriptionId"
LOG_LEVEL = PREFIX + "logLevel"

IDENTITY = {"name": "atenea", "version": VERSION}
TOOLS_CHANGED = "notifications/tools/list_changed"
# What a server may ask of a client, and the capability that each needs.
INPUTS = {
    "sampling/createMessage": "sampling",
    "elicitation/create": "elicitation",
    "roots/list": "roots",
}

_OF_ONE_LEG = frozenset(
    (PROTOCOL_VERSION, CLIENT_CAPABILITIES, CLIENT_INFO, LOG_LEVEL, "atenea", "progressToken")
)
_MODERN_FIELDS = ("resultType", "ttlMs", "cacheScope")
_INPUT_REQUIRED = Raw(b'"input_required"')
_SINCE = {"audio": "2025-03-26", "resource_link": WITH_EVERY_CONTENT}
_WRAPPER = "result"


def onward_meta(meta: Fields) -> dict[str, Any]:
    """Of a request's `_meta`, what is meant for the far end, such as trace keys."""
    return {key: value for key, value in meta.items() if key not in _OF_ONE_LEG}


def needs_input(result: Fields) -> bool:
    return result.get("resultType") == _INPUT_REQUIRED


def own_result(result: dict[str, Any], version: str) -> dict[str, Any]:
    """`result`, changed in place to be one of the gateway's for a client of this version."""
    if version == MODERN:
        result.setdefault("resultType", "complete")
        meta = result.get("_meta")
        meta = rpc.peek(meta, Fields) if isinstance(meta, Raw) else meta
        result["_meta"] = (meta or {}) | {SERVER_INFO: IDENTITY}
    return result


def cacheable(result: dict[str, Any], version: str) -> dict[str, Any]:
    """Lists depend on the grant and change without warning, so none may be kept."""
    if version == MODERN:
        result |= {"ttlMs": 0, "cacheScope": "private"}
    return own_result(result, version)


def call_result(result: dict[str, Any], version: str, wrapped: bool) -> dict[str, Any]:
    """A backend's result, for a client of this version. `wrapped`: see `legacy_output_schema`."""
    if version == MODERN:
        return own_result(result, version)
    for key in _MODERN_FIELDS:
        result.pop(key, None)
    if meta := rpc.peek(result.pop("_meta", None), Fields):
        meta.pop(SERVER_INFO, None)
        result |= {"_meta": meta} if meta else {}
    structured = result.get("structuredContent")
    if structured == rpc.NULL and not wrapped:  # Some clients would show it in place of the text.
        del result["structuredContent"]
    elif structured and (wrapped or not rpc.is_object(structured)):
        result["structuredContent"] = {_WRAPPER: structured}
    if version < WITH_EVERY_CONTENT and (blocks := rpc.peek(result.get("content"), list[Fields])):
        result["content"] = [_readable(block, version) for block in blocks]
    return result


def legacy_output_schema(schema: Raw) -> object | None:
    """A stand-in for a schema whose values are not objects, which only the modern era allows."""
    if rpc.peek((rpc.peek(schema, Fields) or {}).get("type"), str) == "object":
        return None
    if b'"$ref"' in bytes(schema):
        schema = rpc.EMPTY  # Its references start from a root that wrapping would move.
    return {"type": "object", "properties": {_WRAPPER: schema}, "required": [_WRAPPER]}


def call_error(error: rpc.Error, version: str) -> rpc.Error:
    """A backend's error, less the codes that would mislead this client."""
    code = error.code
    if code in (rpc.HEADER_MISMATCH, rpc.UNSUPPORTED_VERSION):
        return rpc.Error(rpc.INTERNAL_ERROR, f"the backend refused the gateway: {error.message}")
    if version == MODERN:
        code = {-32002: rpc.INVALID_PARAMS, -32042: rpc.INTERNAL_ERROR}.get(code, code)
    return rpc.Error(code, error.message, error.data)


def _readable(block: Fields, version: str) -> object:
    kind = rpc.peek(block.get("type"), str)
    if version >= _SINCE.get(kind, ""):
        return block
    details = (rpc.peek(block.get(key), str) for key in ("name", "uri", "mimeType"))
    return {"type": "text", "text": f"[{kind}: {' '.join(filter(None, details))}]"}
