"""The connection to a Dask cluster, as a supervised process, and the steps that are out on it."""

from __future__ import annotations

import asyncio
import socket
import sys
import time
from collections.abc import Callable

import msgspec

from atenea import paths
from atenea.settings.remote import Remote
from atenea_actors.context import Context
from atenea_supervision.child import Child
from atenea_supervision.lifecycle import Mode, Policy
from atenea_supervision.logs import Log
from atenea_supervision.process import ProcessActor, ProcessNode
from atenea_supervision.spawner import Command, Unfit
from atenea_wire import cluster
from atenea_wire.cluster import News, Outcome, Stop, Submit, Tell

_POLICY = Policy(
    Mode.ON_DEMAND,
    restart_limit=sys.maxsize,
    restart_delay_s=0.25,
    stable_after_s=0.001,
    revive_after_s=5,
)


class RemoteChild(Child):
    """A process tree on a worker. It has no pid here, and it is over once that tree has ended."""

    def __init__(
        self, channel: Channel, step: Submit, on_output: Callable[[str, bytes], None]
    ) -> None:
        self.pid = 0
        self.started_s = time.monotonic()
        self.exit_code = None
        self.on_exit = None
        self.survivors = []
        self.worker: str | None = None  # From the moment that it may have started
        self.outcome = Outcome()
        self.placed = asyncio.Event()  # It has a worker, or never will.
        self.over = asyncio.Event()
        self._waiters = []
        self._loop = asyncio.get_running_loop()
        self._channel = channel
        self._step = step
        self._on_output = on_output
        channel.children[step.key] = self
        channel.send(step)

    def hear(self, kind: str, payload: bytes) -> None:
        if kind == cluster.STARTED:
            self.worker, self.started_s = payload.decode(), time.monotonic()
            self.placed.set()
        elif kind != cluster.ENDED:
            self._on_output(kind, payload)
        else:
            del self._channel.children[self._step.key]
            self.outcome = msgspec.msgpack.decode(payload, type=Outcome) if payload else Outcome()
            self.placed.set()
            self.over.set()
            if self.outcome.code is not None:
                self._exited(self.outcome.code)

    def tell(self, data: bytes) -> None:
        self._channel.send(Tell(self._step.key, data))

    def give_up(self) -> None:
        """No more news will come. If it started, its worker ends it when the lease runs out."""
        wait_s = cluster.LEASE_S + self._step.grace_s + 1 if self.worker else 0
        self._loop.call_later(wait_s, self.hear, cluster.ENDED, b"")

    async def end(self, politely: object = None) -> None:
        if not self.over.is_set():
            self._channel.send(Stop(self._step.key))
            await self.over.wait()  # The desk answers for a silent worker, and a silent link ends.


class Channel:
    """To one spawn of the link."""

    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self.children: dict[str, RemoteChild] = {}
        self.is_open = True
        self._writer = writer

    def send(self, message: Submit | Stop | Tell) -> None:
        if not self._writer.is_closing():
            self._writer.write(cluster.frame(message))

    def close(self) -> None:
        self.is_open = False
        self._writer.close()
        for child in list(self.children.values()):
            child.give_up()


class ClusterNode(ProcessNode):
    def __init__(self, name: str, context: Context, connection: Remote) -> None:
        written = msgspec.json.encode(connection).decode()
        command = Command([sys.executable, "-I", "-m", "atenea.cluster.link", written], "/")
        log = Log(paths.log_file(f"upkeep/{name}"))
        super().__init__(name, context.spawner, command, _POLICY, log=log, actor=Cluster)
        self.connection = connection
        self.channel: Channel | None = None


class Cluster(ProcessActor[ClusterNode]):
    async def prepare(self) -> None:
        ours, self._theirs = socket.socketpair()
        reader, writer = await asyncio.open_unix_connection(sock=ours)
        self._greeting: asyncio.Future[str | None] = self.loop.create_future()
        self.node.channel = Channel(writer)
        # Not a monitor: what the link said before it died tells which steps have started.
        self.task(self._listen(reader, self.node.channel, self._greeting))

    def spawn(self) -> Child:
        assert self.node.command is not None
        with self._theirs:
            spawner, stdin = self.node.spawner, self._theirs.fileno()
            return spawner.spawn(self.node.command, self.on_output, stdin=stdin)

    async def until_ready(self) -> None:
        self.note(f"connects to {self.node.connection.scheduler}")
        if problem := await asyncio.shield(self._greeting):
            raise Unfit(problem, fatal=True)

    async def _listen(
        self, reader: asyncio.StreamReader, channel: Channel, greeting: asyncio.Future[str | None]
    ) -> None:
        try:
            while batch := await cluster.read_frame(reader, list[News]):
                for key, kind, payload in batch:
                    if not key:
                        greeting.set_result(payload.decode() if kind == cluster.FATAL else None)
                    elif child := channel.children.get(key):
                        child.hear(kind, payload)
        finally:
            channel.close()
