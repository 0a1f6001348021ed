"""Finding out which era a server speaks, and whether it still answers."""

from __future__ import annotations

import asyncio
import contextlib
from typing import Any

from msgspec import Raw

from atenea.gateway.client.session import Session, Unsent
from atenea_wire.failure import Failure, unavailable
from atenea_wire.mcp import eras, rpc
from atenea_wire.mcp.rpc import RpcError

_SILENCE_S = 1.0  # Some legacy servers never answer a method that they do not know.
_MODERN_ERRORS = (rpc.HEADER_MISMATCH, rpc.MISSING_CAPABILITY, rpc.UNSUPPORTED_VERSION)
LEGACY_FIRST = "legacy-first"  # For a server that exits at any other first request


async def shake_hands(session: Session, mode: str, capabilities: object = rpc.EMPTY) -> None:
    """`mode` is a `protocol_mode` or LEGACY_FIRST. Raises `Failure`, and has no time limit."""
    try:
        if mode == "legacy":
            _adopt_legacy(session, await _initialize(session, capabilities))
        elif mode == LEGACY_FIRST:
            try:
                _adopt_legacy(session, await _initialize(session, capabilities))
            except RpcError:
                if not await _discover(session):
                    raise
        elif mode == "auto":
            await _either(session, capabilities)
        elif not await _discover(session):
            raise unavailable(f'it does not speak {eras.MODERN}; write protocol_mode = "auto"')
    except RpcError as refusal:
        raise unavailable(f"it refused the handshake: {refusal}") from None


async def ping(session: Session) -> None:
    """Any answer will do, a refusal too. Raises `Failure`."""
    with contextlib.suppress(RpcError):
        await session.request("server/discover" if session.modern else "ping", {})


async def _either(session: Session, capabilities: object) -> None:
    discovery = asyncio.ensure_future(_discover(session))
    try:
        await asyncio.wait([discovery], timeout=_SILENCE_S)
        if discovery.done() and discovery.result():
            return
        try:
            _adopt_legacy(session, await _initialize(session, capabilities))
        except RpcError as refusal:
            # A server that is slow to start settles on the era of the request that it read first.
            if not (session.modern or refusal.error.code == rpc.UNSUPPORTED_VERSION):
                raise
            if not (await discovery or await _discover(session)):
                raise
    finally:
        if not discovery.cancel() and not discovery.cancelled():
            discovery.exception()


async def _discover(session: Session) -> bool:
    try:
        result = rpc.peek(await session.request("server/discover", {}), dict[str, Any]) or {}
    except RpcError as refusal:
        if refusal.error.code not in _MODERN_ERRORS:
            return False
        offered = (rpc.peek(refusal.error.data, dict[str, Any]) or {}).get("supported")
        if isinstance(offered, list) and eras.MODERN not in offered:
            return False
        result = {"supportedVersions": [eras.MODERN], "capabilities": {"tools": {}}}
    except Unsent:
        raise
    except Failure:
        return False  # An HTTP error, say. If the server is gone, `initialize` will tell.
    versions = result.get("supportedVersions")
    if not isinstance(versions, list) or eras.MODERN not in versions:
        return False
    _adopt(session, eras.MODERN, result, _table(result.get("_meta")).get(eras.SERVER_INFO))
    return True


async def _initialize(session: Session, capabilities: object) -> Raw:
    params = {"protocolVersion": eras.LEGACY[-1], "capabilities": capabilities}
    return await session.request("initialize", params | {"clientInfo": eras.IDENTITY})


def _adopt_legacy(session: Session, raw: Raw) -> None:
    result = rpc.peek(raw, dict[str, Any]) or {}
    version = result.get("protocolVersion")
    if version not in eras.LEGACY:
        raise unavailable(f"it speaks protocol version {str(version)[:40]}, which is unknown")
    _adopt(session, version, result, None)
    session.post(rpc.notification(method := "notifications/initialized"), method)


def _adopt(session: Session, version: str, result: dict[str, Any], info: object) -> None:
    session.version, session.modern = version, version == eras.MODERN
    session.capabilities = _table(result.get("capabilities"))
    session.server_info = _table(info or result.get("serverInfo"))


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
