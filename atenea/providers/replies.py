"""Reading a far side's MCP results."""

from __future__ import annotations

from typing import Any, TypeVar

import msgspec

from atenea_wire.failure import Failure, Kind

T = TypeVar("T")


def text_of(reply: dict[str, Any]) -> str:
    content = reply.get("content")
    blocks = content if isinstance(content, list) else []
    texts = (block.get("text") for block in blocks if isinstance(block, dict))
    return "\n".join(text for text in texts if isinstance(text, str))


def shaped(reply: dict[str, Any] | str, shape: type[T], who: str) -> T:
    """Its structured content, or else its text as JSON. Raises `Failure` for another shape."""
    try:
        if isinstance(reply, dict) and reply.get("structuredContent") is not None:
            return msgspec.convert(reply["structuredContent"], shape)
        return msgspec.json.decode(text_of(reply) if isinstance(reply, dict) else reply, type=shape)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as flaw:
        raise Failure(Kind.UNSPECIFIED, f"{who} answered in an unknown shape: {flaw}") from None


def from_helper(reply: dict[str, Any]) -> Any:
    """What a tool of `serving.serve` returned, or the `Failure` that it raised."""
    if reply.get("isError"):
        raise Failure(Kind(reply["structuredContent"]["kind"]), text_of(reply))
    return reply["structuredContent"]
