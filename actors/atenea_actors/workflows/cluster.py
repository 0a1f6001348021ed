"""The connection to a Dask cluster, as a supervised process, and the steps that are out on it."""

from __future__ import annotations

import asyncio
import socket
import sys
import time
from collections.abc import Awaitable, Callable, Iterable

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

_SILENCE_MAX_S = cluster.LEASE_S + 2  # The link itself says why a scheduler is silent.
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

    def give_up(self, lease_left_s: float) -> None:
        """No more news will come. If it started, its worker ends it when the lease runs out."""
        wait_s = lease_left_s + self._step.grace_s + 1 if self.worker else 0
        self._loop.call_later(wait_s, self.hear, cluster.ENDED, b"")

    async def end(self, politely: object = None) -> None:
        if not self.over.is_set():
            self._channel.send(Stop(self._step.key))
            await self.over.wait()  # The desk answers for a silent worker, and a silent link ends.


class Channel:
    """To one spawn of the link."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.children: dict[str, RemoteChild] = {}
        self.is_open = True
        self.silent_s = 0  # Counted in sleeps, so that a pause of the core is not taken for one
        self.greeting: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._writer = writer
        self._unsent: list[bytes] = []
        # No task of the actor's: the link's last words tell which steps have started.
        self.listening = asyncio.create_task(self._listen(reader))

    def send(self, message: Submit | Stop | Tell) -> None:
        """What is sent together wakes the link once."""
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent.append(cluster.frame(message))

    def _flush(self) -> None:
        frames, self._unsent = self._unsent, []
        if not self._writer.is_closing():
            self._writer.writelines(frames)

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        try:
            while (batch := await cluster.read_frame(reader, list[News])) is not None:
                self.silent_s = 0
                for key, kind, payload in batch:
                    if not key:
                        self.greeting.set_result(
                            payload.decode() if kind == cluster.FATAL else None
                        )
                    elif child := self.children.get(key):
                        child.hear(kind, payload)
        finally:
            self.is_open = False
            self._writer.close()
            for child in list(self.children.values()):
                child.give_up(min(cluster.LEASE_S, _SILENCE_MAX_S - self.silent_s))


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
        self.node.channel = self._channel = Channel(reader, writer)

    def spawn(self) -> Child:
        assert self.node.command is not None
        with self._theirs:
            spawner, stdin = self.node.spawner, self._theirs.fileno()
            return spawner.spawn(self.node.command, self.on_output, stdin=stdin)

    async def until_ready(self) -> None:
        self.note(f"connects to {self.node.connection.scheduler}")
        if problem := await asyncio.shield(self._channel.greeting):
            raise Unfit(problem, fatal=True)

    def monitors(self) -> Iterable[Callable[[], Awaitable[None]]]:
        return [self._watch]

    async def _watch(self) -> None:
        """The link speaks each second, with or without news."""
        channel = self._channel
        await asyncio.shield(channel.greeting)
        while channel.silent_s < _SILENCE_MAX_S:
            if (await asyncio.wait([channel.listening], timeout=1))[0]:
                return channel.listening.result()
            channel.silent_s += 1
        raise Unfit(f"it was silent for {_SILENCE_MAX_S:g} s")
