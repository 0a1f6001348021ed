"""The server's side of the protocol: who is asking, in which era, and the shapes of answers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msgspec import Raw, Struct, field

from atenea_wire.mcp import eras, rpc
from atenea_wire.mcp.rpc import Fields, RpcError

_NAME_MAX_CHARS = 64


class Peer(Struct, frozen=True):
    """A client, as its handshake describes it, or the `_meta` of one modern request."""

    version: str
    name: str | None = None
    inputs: dict[str, Any] = {}  # Of its capabilities, those that a backend may call on
    grant: tuple[str, ...] | None = None  # What it asked to be held to
    profile: str | None = None

    @property
    def modern(self) -> bool:
        return self.version == eras.MODERN


class Memento(Struct, frozen=True):
    """What a chat is, apart from its calls."""

    name: str
    greeter: Peer | None = None
    listed: tuple[Peer, str] | None = None  # To whom the last list went, and its digest
    subscriptions: tuple[tuple[rpc.Id, Peer], ...] = ()
    receipts: bool = True  # Whether its bridge is to record the calls that reach no core


class Params(Struct, rename="camel", gc=False):
    """Of any request, the members that the gateway reads."""

    meta: Fields | None = field(default=None, name="_meta")
    name: str | None = None
    arguments: Raw = rpc.ABSENT
    input: Raw = rpc.ABSENT  # What some clients write for `arguments`
    input_responses: Raw = rpc.ABSENT
    request_state: Raw = rpc.ABSENT
    cursor: str | None = None
    protocol_version: str | None = None
    capabilities: Raw = rpc.EMPTY
    client_info: Raw = rpc.EMPTY
    notifications: dict[str, Any] | None = None


class _Own(Struct):
    grant: tuple[str, ...] | None = None
    profile: str | None = None


def tool_called(message: rpc.Message) -> str | None:
    """None if it is no call, and empty if it names no tool."""
    if message.method != "tools/call":
        return None
    return rpc.peek((rpc.fields_of(message.params) or {}).get("name"), str) or ""


def greeted(params: Params) -> Peer:
    """From `initialize`. Raises `RpcError`."""
    if params.protocol_version is None:
        raise RpcError(rpc.INVALID_PARAMS, "initialize needs a protocolVersion")
    version = params.protocol_version if params.protocol_version in eras.LEGACY else eras.LEGACY[-1]
    return _peer(version, params.client_info, params.capabilities, params.meta or {})


def introduced(params: Params, greeter: Peer | None) -> Peer:
    """Who sent a request, on a connection that `greeter` may have opened. Raises `RpcError`."""
    meta = params.meta or {}
    version = rpc.peek(meta.get(eras.PROTOCOL_VERSION), str)
    if greeter and (version is None or version in eras.LEGACY):
        return greeter
    if version is not None and version != eras.MODERN:
        raise unsupported(version)
    if version is None or eras.CLIENT_CAPABILITIES not in meta:
        wanted = f"{eras.PROTOCOL_VERSION} and {eras.CLIENT_CAPABILITIES}"
        raise RpcError(rpc.INVALID_PARAMS, f"send `initialize` first, or put {wanted} in _meta")
    return _peer(version, meta.get(eras.CLIENT_INFO), meta[eras.CLIENT_CAPABILITIES], meta)


def unsupported(version: str) -> RpcError:
    data = {"supported": [eras.MODERN, *reversed(eras.LEGACY)], "requested": version}
    return RpcError(rpc.UNSUPPORTED_VERSION, "that protocol version is not supported here", data)


def welcome(peer: Peer, grant: Sequence[str], instructions: str) -> dict[str, Any]:
    """The result of `initialize` or `server/discover`."""
    capabilities = {"tools": {"listChanged": True}, "experimental": {"atenea": {"grant": grant}}}
    result = {"capabilities": capabilities, "instructions": instructions}
    if peer.modern:
        versions = [eras.MODERN, *reversed(eras.LEGACY)]
        return eras.cacheable({"supportedVersions": versions, **result}, peer.version)
    return {"protocolVersion": peer.version, "serverInfo": eras.IDENTITY, **result}


def tool_result(
    encoded: bytes, is_error: bool, texts: Sequence[str], *, structured: bool
) -> dict[str, Any]:
    """Some clients show a model the text alone, and others the structured value alone."""
    blocks = [{"type": "text", "text": text} for text in (encoded.decode(), *texts)]
    result = {"content": blocks, "isError": is_error}
    return result | {"structuredContent": Raw(encoded)} if structured else result


def tool_failure(text: str, details: dict[str, Any], *, structured: bool) -> dict[str, Any]:
    """Not `structured` for a tool with an output schema, which some clients hold failures to."""
    result = {"content": [{"type": "text", "text": text}], "isError": True}
    result["_meta"] = {"atenea": details}
    return result | {"structuredContent": details | {"message": text}} if structured else result


def _peer(version: str, info: Raw | None, raw_capabilities: Raw, meta: Fields) -> Peer:
    capabilities = rpc.read(raw_capabilities, dict[str, Any], "capabilities")
    experimental = capabilities.get("experimental")
    asked = experimental.get("atenea") if isinstance(experimental, dict) else None
    own = rpc.read(Raw(rpc.encode(asked)), _Own, "experimental.atenea") if asked else _Own()
    if "atenea" in meta:
        own.profile = rpc.read(meta["atenea"], _Own, "_meta.atenea").profile
    name = rpc.peek((rpc.peek(info, Fields) or {}).get("name"), str)
    inputs = {key: capabilities[key] for key in eras.INPUTS.values() if key in capabilities}
    return Peer(version, name and name[:_NAME_MAX_CHARS], inputs, own.grant, own.profile)
