"""Opening a session with a declared server, and doing so once to see whether it answers."""

from __future__ import annotations

import asyncio
import importlib
import time
from collections.abc import Callable, Mapping

from atenea.gateway.client import catalog
from atenea.gateway.client.handshake import LEGACY_FIRST, shake_hands
from atenea.gateway.client.session import Owner, Session
from atenea.gateway.client.stdio import StdioSession
from atenea.gateway.target import Redactor, Target, resolve
from atenea.settings.environment import as_table
from atenea.settings.mcp import McpServer
from atenea.settings.values import format_duration
from atenea_supervision import linux
from atenea_supervision.child import Stopping
from atenea_supervision.logs import Log
from atenea_supervision.spawner import Spawner, Unfit
from atenea_wire.failure import Failure, unavailable
from atenea_wire.mcp.messages import Probed

_OUTPUT_LINES = 3


async def load_transport(target: Target) -> None:
    """Before `connect`. Importing aiohttp takes 0.1 s, for which the loop must not stand still."""
    if target.url:
        await asyncio.to_thread(importlib.import_module, "atenea.gateway.client.http")


def connect(
    target: Target,
    owner: Owner,
    spawner: Spawner,
    stopping: Stopping,
    on_stderr: Callable[[bytes], None],
) -> Session:
    """A session that has yet to shake hands. Raises `Unfit`."""
    if target.command:
        return StdioSession(owner, spawner, target.command, stopping, on_stderr)
    from atenea.gateway.client.http import HttpSession

    return HttpSession(owner, target.url or "", target.headers, target.proxy)


def outcome(server: McpServer, began_s: float, found: Session | str) -> Probed:
    """`found` is the session that answered, or why none did."""
    probed = Probed(
        id=server.id,
        transport=server.transport,
        where=server.where,
        expose=server.expose,
        dashboard=server.dashboard,
        reachable=isinstance(found, Session),
        took_ms=round((time.monotonic() - began_s) * 1000),
        pinned_path="PATH" in as_table(server.env),
    )
    if isinstance(found, Session):
        name, version = (found.server_info.get(key) for key in ("name", "version"))
        probed.name, probed.version = name and str(name)[:100], version and str(version)[:100]
        probed.protocol = found.version
    else:
        probed.reason = found
    return probed


async def probe(
    spawner: Spawner,
    server: McpServer,
    directory: str,
    environment: Mapping[str, str],
    *,
    tools: bool = False,
) -> Probed:
    """Start it, shake hands and end it. With no chat, `directory` stands for the project."""
    began_s = time.monotonic()
    try:
        target = resolve(server, directory, environment, directory)
    except Failure as failure:
        return outcome(server, began_s, failure.message)
    await load_transport(target)
    attempt = _Attempt(spawner, server, target, tools)
    probed = await attempt.run(server.protocol_mode)
    if attempt.left_early and server.protocol_mode == "auto":
        probed = await attempt.run(LEGACY_FIRST)
    return probed


class _Attempt(Owner):
    def __init__(self, spawner: Spawner, server: McpServer, target: Target, tools: bool) -> None:
        self.left_early = False
        self._spawner = spawner
        self._server = server
        self._target = target
        self._tools = tools
        self._redactor = Redactor(target.secrets)
        self._log = Log()

    def said(self, output: bytes) -> None:
        self._log.write(self._redactor.stream(output))

    def broke(self, session: Session, reason: str, *, forgotten: bool = False) -> None:
        session.abort(unavailable(reason))

    async def run(self, mode: str) -> Probed:
        server, began_s, self._log = self._server, time.monotonic(), Log()
        stopping = Stopping(grace_s=server.stop_grace_s)
        try:
            session = connect(self._target, self, self._spawner, stopping, self.said)
        except Unfit as unfit:
            return outcome(server, began_s, self._redactor.text(str(unfit)))
        child = session.child if isinstance(session, StdioSession) else None
        if child:
            child.on_exit = lambda code: self.broke(session, linux.describe_exit(code))
        try:
            async with asyncio.timeout(server.probe_timeout_s):
                await shake_hands(session, mode)
                probed = outcome(server, began_s, session)
                if self._tools:
                    found = await catalog.fetch(session, over_http=child is None)
                    probed.tools = sorted(found.tools)
                return probed
        except TimeoutError:
            reason = f"no answer within {format_duration(server.probe_timeout_s)}"
        except Failure as failure:
            reason = failure.message
            if child and await child.wait(0.1):
                self.left_early = not session.version
                reason = linux.describe_exit(child.exit_code or 0)
        finally:
            await session.close()
            if child:
                await child.end_regardless()
        lines = [self._redactor.text(reason), *self._log.last_lines(_OUTPUT_LINES)]
        return outcome(server, began_s, "\n".join(line[-500:] for line in lines))
