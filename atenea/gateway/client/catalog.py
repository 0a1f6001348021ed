"""A server's tools: read whole, and sorted into those fit to offer and those that are not."""

from __future__ import annotations

import time

from msgspec import Raw, Struct

from atenea.gateway.client.session import Session
from atenea_wire.failure import unavailable
from atenea_wire.mcp import eras, http, rpc
from atenea_wire.mcp.lines import MESSAGE_MAX_BYTES
from atenea_wire.mcp.rpc import Fields, RpcError

_PAGES_MAX = 1000
_TOOLS_MAX = 10_000


class Tool(Struct, frozen=True):
    fields: Fields  # As the server wrote them
    mirrors: http.Mirrors = {}
    legacy_output_schema: object | None = None


class Catalog:
    def __init__(self) -> None:
        self.tools: dict[str, Tool] = {}
        self.withheld: dict[str, str] = {}  # Why, by name
        self.expires_s: float | None = None  # For a server that does not announce changes
        self.recalled = False  # It is from an earlier start, and no server has confirmed it.

    def add(self, raw: Raw, over_http: bool) -> None:
        fields = rpc.peek(raw, Fields) or {}
        name = rpc.peek(fields.get("name"), str)
        try:
            if not name:
                raise ValueError("it has no name")
            self.tools.setdefault(name, _examine(fields, over_http))
        except ValueError as flaw:
            self.withheld[name or f"#{len(self.tools) + len(self.withheld) + 1}"] = str(flaw)


class _Page(Struct, rename="camel"):
    tools: list[Raw]
    next_cursor: str | None = None
    ttl_ms: float | None = None


class _Hints(Struct, rename="camel"):
    title: str | None = None
    read_only_hint: bool | None = None
    destructive_hint: bool | None = None
    idempotent_hint: bool | None = None
    open_world_hint: bool | None = None


class _Members(Struct):
    properties: Fields = {}
    required: tuple[str, ...] = ()


_OPTIONAL = {
    "title": str,
    "description": str,
    "annotations": _Hints,
    "icons": list[Fields],
    "outputSchema": Fields,
    "_meta": Fields,
}
_AS_OBJECTS = {b"true": rpc.EMPTY, b"false": Raw(b'{"not":{}}')}  # Schemas that mean the same


async def fetch(session: Session, *, over_http: bool) -> Catalog:
    """Raises `Failure`."""
    catalog, size_bytes = Catalog(), 0
    cursors: list[str] = []
    while True:
        try:
            raw = await session.request("tools/list", {"cursor": cursors[-1]} if cursors else {})
            page = rpc.read(raw, _Page, "its answer")
        except RpcError as refusal:
            if refusal.error.code == rpc.METHOD_NOT_FOUND:
                return catalog
            raise unavailable(f"tools/list failed: {refusal}") from None
        size_bytes += len(raw)
        if len(catalog.tools) + len(page.tools) > _TOOLS_MAX or size_bytes > MESSAGE_MAX_BYTES:
            limits = f"{_TOOLS_MAX:,} tools or {MESSAGE_MAX_BYTES >> 20} MiB"
            raise unavailable(f"its list of tools is above the limit of {limits}")
        for entry in page.tools:
            catalog.add(entry, over_http)
        if page.ttl_ms is not None and not session.announces_changes:
            catalog.expires_s = time.monotonic() + page.ttl_ms / 1000
        if page.next_cursor is None or page.next_cursor in cursors:
            return catalog
        cursors.append(page.next_cursor)
        if len(cursors) == _PAGES_MAX:
            catalog.withheld["(the rest)"] = f"the list goes on beyond {_PAGES_MAX:,} pages"
            return catalog


def _examine(fields: Fields, over_http: bool) -> Tool:
    """Clients refuse a whole list for one such tool, and so do the models' APIs."""
    schema = rpc.peek(fields.get("inputSchema"), Fields)
    if schema is None or rpc.peek(schema.get("type"), str) != "object":
        raise ValueError('its inputSchema is not of type "object"')
    for keyword in ("anyOf", "oneOf", "allOf"):
        if keyword in schema:
            raise ValueError(f"its inputSchema has {keyword} at the top")
    for key, kind in _OPTIONAL.items():
        if fields.get(key) == rpc.NULL:
            del fields[key]
        elif key in fields and rpc.peek(fields[key], kind) is None:
            raise ValueError(f"its {key} has the wrong type")
    _drop_nulls(fields, "annotations")
    for key in ("inputSchema", "outputSchema"):
        _drop_nulls(fields, key, only=("properties", "required"))
        _check_members(fields, key)
    try:
        mirrors = http.mirrors(fields["inputSchema"])
    except ValueError:
        if over_http:
            raise
        mirrors = {}
    output = fields.get("outputSchema")
    return Tool(fields, mirrors, eras.legacy_output_schema(output) if output else None)


def _drop_nulls(fields: Fields, key: str, only: tuple[str, ...] | None = None) -> None:
    """Many servers write null for what they leave out."""
    members = rpc.peek(fields.get(key), Fields) or {}
    if nulls := {name for name in only or members if members.get(name) == rpc.NULL}:
        fields[key] = Raw(rpc.encode({k: v for k, v in members.items() if k not in nulls}))


def _check_members(fields: Fields, key: str) -> None:
    members = rpc.peek(fields.get(key, rpc.EMPTY), _Members)
    if members is None:
        raise ValueError(f"`properties` or `required` in its {key} has the wrong type")
    if all(map(rpc.is_object, members.properties.values())):
        return
    properties = {name: _AS_OBJECTS.get(bytes(v), v) for name, v in members.properties.items()}
    if not all(map(rpc.is_object, properties.values())):
        raise ValueError(f"a property in its {key} is not a schema")
    fields[key] = Raw(rpc.encode({**rpc.decode_fields(fields[key]), "properties": properties}))
