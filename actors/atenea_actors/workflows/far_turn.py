"""A model's turn on a worker: what the service sends, the outpost's part, and what comes back.

The `local` runner answers there, from the worker's checkout. The other runners own processes on
the service's machine, so a call to one of those is passed home.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import pickle
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from atenea import paths
from atenea.catalog.model import Catalog
from atenea.cluster.checkout import NO_OVERLAY
from atenea.commission.records import Receipt
from atenea.confinement import Confinement
from atenea.models import files
from atenea.settings import overlay
from atenea.settings.load import Settings
from atenea.settings.orchestrator import Orchestrator
from atenea.settings.repositories import Repository
from atenea.settings.schema import SettingsFile
from atenea.settings.upkeep import Metrics
from atenea_actors.capabilities.runners import Runners
from atenea_actors.context import Context
from atenea_actors.events import EventLog
from atenea_actors.handover import Handover
from atenea_actors.workflows.asking import Asking, Brief, use_capability
from atenea_supervision import actor
from atenea_supervision.child import regardless
from atenea_supervision.spawner import Spawner
from atenea_supervision.supervisor import Group
from atenea_wire.agent import Reason, Report
from atenea_wire.failure import Failure


class Progress(Struct, frozen=True, tag=True):
    so_far: Report


class Receipted(Struct, frozen=True, tag=True):
    receipt: Receipt


class Use(Struct, frozen=True, tag=True):
    id: int
    capability: str
    payload: dict[str, Any]


class Used(Struct, frozen=True):
    id: int
    answer: str | Reason


class Done(Struct, frozen=True, tag=True):
    said: Report | None = None
    failure: Reason | None = None


Line = Progress | Receipted | Use | Done  # From the worker, each on a line of its own


def pack(brief: Brief, settings: Settings, repository: Repository) -> bytes:
    """Of the settings, only what the turn needs travels: the rest may hold secrets."""
    file, catalog = settings.file, settings.catalog
    local = {
        name: each
        for name, each in catalog.implementations.items()
        if settings.served_by.get(name) == "local" and each.capability in brief.capabilities
    }
    capabilities = {each.capability: brief.capabilities[each.capability] for each in local.values()}
    needed = Settings(
        path=None,
        text="",
        file=SettingsFile(
            file.contract,
            security=file.security,
            orchestrator=Orchestrator(local=file.orchestrator.local, checkpoints=False),
            result_cache=file.result_cache,
            metrics=Metrics(enabled=False),
        ),
        processes={},
        families={},
        agents={},
        repositories={},
        lanes={},
        servers={},
        profiles={},
        catalog=Catalog(capabilities, local),
        served_by=dict.fromkeys(local, "local"),
    )
    return pickle.dumps((brief, needed, repository))  # As Dask does with the task around it


class FarTurn:
    def __init__(self, spawner: Spawner, packed: bytes, environment: Mapping[str, str]) -> None:
        self._brief, settings, repository = pickle.loads(packed)
        self._repository = replace(repository, root=os.path.realpath(repository.root))
        settings = replace(settings, repositories={repository.id: self._repository})
        self._settings = overlay.applied(settings, self._repository, NO_OVERLAY)
        self._spawner = spawner
        self._environment = environment
        self._tree = Group("turn", escalate=False)
        self._ids = itertools.count()
        self._waiting: dict[int, asyncio.Future[str | Reason]] = {}

    async def run(self, out: int) -> None:
        """Its lines go to the pipe `out`. However it ends, no process is left."""
        loop = asyncio.get_running_loop()
        protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader())
        pipe = os.fdopen(os.dup(out), "wb", buffering=0)
        transport, _ = await loop.connect_write_pipe(lambda: protocol, pipe)
        transport.set_write_buffer_limits(0)
        self._writer = asyncio.StreamWriter(transport, protocol, None, loop)
        try:
            self._say(Done(await self._ask()))
        except Failure as failure:
            self._say(Done(failure=Reason(failure.kind, failure.message)))
        finally:
            await regardless(actor.stop(self._tree))
            with contextlib.suppress(OSError), contextlib.closing(self._writer):
                await self._writer.drain()

    def hear(self, data: bytes) -> None:
        used = msgspec.json.decode(data, type=Used)
        if not (waiter := self._waiting.pop(used.id)).done():
            waiter.set_result(used.answer)

    async def _ask(self) -> Report:
        root = self._repository.root
        return await Asking(
            self._brief,
            Confinement(root, files.hiding_more(self._settings, root).sensitive),
            self._environment,
            (self._spawner, self._tree),
            self._use,
            lambda so_far: self._say(Progress(so_far)),
        ).report()

    async def _use(self, capability: str, payload: dict[str, Any]) -> str:
        if capability in self._settings.catalog.capabilities:
            environment = {**self._environment, **NO_OVERLAY}
            use = partial(use_capability, self._context, self._repository, environment, self._brief)
            return await use(capability, payload, lambda receipt: self._say(Receipted(receipt)))
        id = next(self._ids)
        self._waiting[id] = waiter = asyncio.get_running_loop().create_future()
        self._say(Use(id, capability, payload))
        if isinstance(answer := await waiter, Reason):
            raise Failure(answer.kind, answer.text)
        return str(answer)

    @cached_property
    def _context(self) -> Context:
        directory = paths.private_dir("run")
        context = Context(
            self._spawner,
            self._settings,
            run_directory=directory,
            door=None,
            resident=False,
            handover=Handover(self._spawner.tenure.memo, directory),
            events=EventLog(on_calm=lambda: None),
        )
        context.root = self._tree
        self._tree.attach(Runners(context))
        actor.start(self._tree)
        return context

    def _say(self, line: Line) -> None:
        if not self._writer.is_closing():
            self._writer.write(msgspec.json.encode(line) + b"\n")
