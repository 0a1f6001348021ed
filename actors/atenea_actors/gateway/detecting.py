"""Asking declared servers whether they answer: for `detect`, for an import, and on a rhythm."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Iterable, Mapping
from typing import Any

import msgspec

from atenea import paths
from atenea.gateway.client import connect, handshake
from atenea.settings.decode import convert
from atenea.settings.mcp import McpServer
from atenea.settings.values import format_duration
from atenea.store.files import write_atomically
from atenea_actors.context import Context
from atenea_actors.gateway.backend import BackendNode
from atenea_actors.gateway.backends import Backends
from atenea_actors.traits import Described
from atenea_supervision.actor import Actor
from atenea_supervision.lifecycle import RUNNING
from atenea_supervision.logs import timestamp
from atenea_supervision.node import Node
from atenea_wire import frames, messages
from atenea_wire.failure import Failure
from atenea_wire.hub import Call
from atenea_wire.mcp.messages import Detect, Detected, Index, Probe, Probed

_AT_ONCE = 8  # More servers starting together would push each other past their timeouts.
_RECORD = "mcp-health.json"


async def detect(context: Context, call: Call, request: Detect) -> None:
    indexes = []
    if request.indexes:
        from atenea_actors.capabilities.indexes import indexes as find

        indexes = await find(context, request.caller, request.repo)
    found = await look(context, request.caller.environment(), indexes)
    call.send(frames.DATA, msgspec.json.encode(found))


async def look(context: Context, environment: Mapping[str, str], indexes: list[Index]) -> Detected:
    servers = context.settings.servers.values()
    found = await _all(_ask(context, server, environment) for server in servers)
    if context.resident:
        _record(context, found)
    by = {"by": "service", "pid": os.getpid()} if context.resident else {"by": "command"}
    return Detected(by, found, indexes)


async def probe(context: Context, call: Call, request: Probe) -> None:
    environment = request.caller.environment()

    async def try_block(block: dict[str, Any]) -> Probed:
        try:
            server = convert(block, McpServer)
        except Failure as failure:
            stand_in = McpServer("unnamed", command=("?",))
            probed = connect.outcome(stand_in, time.monotonic(), failure.message)
            probed.id = str(block.get("id"))
            return probed
        return await connect.probe(
            context.spawner, server, request.directory, environment, tools=True
        )

    call.send(frames.DATA, msgspec.json.encode(await _all(map(try_block, request.blocks))))


class HealthProbeNode(Node, Described):
    def __init__(self, name: str, context: Context) -> None:
        super().__init__(name, _HealthProbe, kind="upkeep")
        self.context = context
        self.every_s = context.settings.file.core.health_probe_every
        self.note = f"every {format_duration(self.every_s)}"

    def describe(self, row: messages.Node) -> None:
        row.note = self.note


class _HealthProbe(Actor[HealthProbeNode]):
    def on_start(self) -> None:
        self.task(self._keep_probing())

    async def _keep_probing(self) -> None:
        context = self.node.context
        while True:
            await asyncio.sleep(self.node.every_s)
            servers = context.settings.servers.values()
            probes = (_ask(context, one, context.environment) for one in servers if not one.raw)
            found = await _all(probes)
            for node in _group(context).nodes.values():  # None is woken for this.
                if isinstance(node, BackendNode) and (node.open_session or node.life.failed):
                    well = None if node.reason else node.open_session
                    found.append(
                        connect.outcome(node.server, time.monotonic(), well or node.reason or "")
                    )
            _record(context, found)


async def _all(probes: Iterable[Awaitable[Probed]]) -> list[Probed]:
    """`probes` is drawn from only as there is room."""
    numbered, found = enumerate(probes), {}

    async def work() -> None:
        for position, one in numbered:
            found[position] = await one

    await asyncio.gather(*(work() for _ in range(_AT_ONCE)))
    return [found[position] for position in sorted(found)]


async def _ask(context: Context, server: McpServer, environment: Mapping[str, str]) -> Probed:
    """A raw server gets the tree's environment, as it does for calls; another gets the client's."""
    node = _group(context).nodes.get(server.id)
    if not isinstance(node, BackendNode) or node.life.phase not in RUNNING:
        environment = context.environment if server.raw else environment
        return await connect.probe(context.spawner, server, context.settings.directory, environment)
    began_s = time.monotonic()
    try:
        async with asyncio.timeout(server.probe_timeout_s):
            await handshake.ping(session := await node.until_open())
        return connect.outcome(server, began_s, session)
    except TimeoutError:
        reason = f"no answer within {format_duration(server.probe_timeout_s)}"
    except Failure as failure:
        reason = node.redactor.text(failure.message)
    return connect.outcome(server, began_s, reason)


def _group(context: Context) -> Backends:
    group = context.find("mcp")
    assert isinstance(group, Backends)
    return group


def _record(context: Context, found: list[Probed]) -> None:
    group = _group(context)
    group.probed |= {probed.id: probed for probed in found}
    servers = {
        id: {"state": "ok" if probed.reachable else "failed", "reason": probed.reason}
        for id, probed in group.probed.items()
    }
    record = {"format": 1, "at": timestamp(time.time()), "servers": servers}
    with contextlib.suppress(OSError):  # `status` has it all the same.
        write_atomically(paths.state(_RECORD), msgspec.json.encode(record), sync=False)
