"""What streamable HTTP adds to a message: headers that mirror its body, and event streams."""

from __future__ import annotations

import base64
import codecs
import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Raw

from atenea_wire.mcp import rpc
from atenea_wire.mcp.lines import MESSAGE_MAX_BYTES, Splitter, Unread

SESSION = "Mcp-Session-Id"
VERSION = "MCP-Protocol-Version"
METHOD = "Mcp-Method"
NAME = "Mcp-Name"
EVENT_STREAM = "text/event-stream"
JSON = "application/json"

Mirrors = Mapping[str, tuple[str, ...]]  # By header, the path of the argument that it mirrors

_MARK = "x-mcp-header"
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_ENCODED = re.compile(r"=\?base64\?(.*)\?=")


def to_header(text: str) -> str:
    safe = text.isascii() and text.isprintable() and text == text.strip()
    if safe and not _ENCODED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def from_header(value: str | None) -> str | None:
    """None if it is absent or badly encoded."""
    match = _ENCODED.fullmatch(value or "")
    try:
        return base64.b64decode(match[1], validate=True).decode() if match else value
    except ValueError:
        return None


def mirrors(schema: Raw) -> Mirrors:
    """The arguments that an input schema wants in headers. Raises ValueError for a bad wish."""
    if _MARK.encode() not in bytes(schema):
        return {}
    found: dict[str, tuple[str, ...]] = {}
    for path, node in _marked(rpc.peek(schema, Any), ()):
        name = node[_MARK]
        if not path or node.get("type") not in ("string", "integer", "boolean"):
            raise ValueError(f"its {_MARK} is not on a string, integer or boolean property")
        if not isinstance(name, str) or not _TOKEN.fullmatch(name):
            raise ValueError(f"its {_MARK} is not a header name")
        if f"mcp-param-{name.lower()}" in map(str.lower, found):
            raise ValueError(f"its {_MARK} {name} is used twice")
        found[f"Mcp-Param-{name}"] = path
    return found


def _marked(node: object, path: tuple[str, ...] | None) -> Iterator[tuple[Any, dict[str, Any]]]:
    """`path` is None off the chain of `properties`, where no one argument is meant."""
    if isinstance(node, list):
        for item in node:
            yield from _marked(item, None)
    elif isinstance(node, dict):
        for key, value in node.items():
            if key == _MARK:
                yield path, node
            elif key == "properties" and isinstance(value, dict):
                for name, inner in value.items():
                    yield from _marked(inner, None if path is None else (*path, name))
            elif key not in ("default", "const", "enum", "examples"):
                yield from _marked(value, None)


def mirrored(wanted: Mirrors, arguments: Raw) -> dict[str, str]:
    """The text of each header. A null or absent argument has none."""
    texts = {}
    for header, path in wanted.items():
        raw: Raw | None = arguments
        for name in path:
            raw = (rpc.peek(raw, rpc.Fields) or {}).get(name)
        if (value := rpc.peek(raw, str | int | float | bool)) is not None:
            texts[header] = value if isinstance(value, str) else rpc.encode(value).decode()
    return texts


def event(message: bytes) -> bytes:
    return b"event: message\ndata: %b\n\n" % message


class EventReader:
    """The data of each server-sent event. Comments and empty events are skipped."""

    def __init__(self, limit_bytes: int = MESSAGE_MAX_BYTES) -> None:
        self.last_id: str | None = None
        self.retry_s = 1.0
        self._limit_bytes = limit_bytes
        self._lines = Splitter(limit_bytes + len(b"data: "))
        self._after_cr = False
        self._data = bytearray()

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """Raises OverflowError at an event above the limit."""
        if chunk:  # A line ends at CRLF, LF or CR.
            rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
            self._after_cr = chunk.endswith(b"\r")
            chunk = rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        for line in self._lines.feed(chunk):
            if isinstance(line, Unread):
                raise OverflowError
            field, colon, value = line.removeprefix(codecs.BOM_UTF8).partition(b":")
            value = value.removeprefix(b" ")
            if field == b"data":
                self._data += value
                if len(self._data) > self._limit_bytes:
                    raise OverflowError
                self._data += b"\n"
            elif field == b"id" and value.isascii() and value.decode().isprintable():
                self.last_id = value.decode()
            elif field == b"retry" and value.isdigit() and len(value) < 9:
                self.retry_s = int(value) / 1000
            elif not field and not colon:
                data, self._data = bytes(self._data).strip(), bytearray()
                if data:
                    yield data
