"""The actor of a `[[process]]` block: its port, probes, memory limit, watched files and relay."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any

from msgspec import Struct

from atenea import paths
from atenea.settings.launch import Launch, place
from atenea.settings.processes import Port, Process
from atenea_actors import ports
from atenea_actors.context import Context
from atenea_actors.file_watch import PathWatch
from atenea_actors.fitness import as_unfit, check_health, guard_memory
from atenea_actors.relay import Relay
from atenea_actors.traits import Described
from atenea_supervision import lifecycle, probes
from atenea_supervision.child import Child, Stopping
from atenea_supervision.lifecycle import Life, Order, Phase
from atenea_supervision.logs import Log, Rotation
from atenea_supervision.process import ProcessActor, ProcessNode, Replace
from atenea_supervision.spawner import Unfit
from atenea_wire import messages


class BlockChanged(Struct, frozen=True):
    relaunch: bool


class ManagedNode(ProcessNode, Described):
    requires: tuple[ManagedNode, ...]

    def __init__(self, context: Context, block: Process, promised_ports: set[int]) -> None:
        path = f"processes/{block.id}"
        log = Log(paths.log_file(path))
        super().__init__(block.id, context.spawner, log=log, actor=ManagedProcess)
        self.context = context
        self.block = block
        self.port: int | None = None
        self.picked = False  # Whether Atenea chose that port
        self.promised_ports = promised_ports
        self.claim = f"{context.settings.source}\0{path}"
        self.life = Life(order=context.handover.orders.get(path, Order.NONE))
        self.configure(block)

    def configure(self, block: Process) -> None:
        file = self.context.settings.file
        self.block = block
        self.policy = block.policy
        self.stopping = Stopping(block.stop_signal, block.stop_grace)
        self.drain_s = file.core.shutdown_grace
        self.log.rotation = Rotation(file.logs.max_size, file.logs.keep)

    def promise(self, port: int) -> None:
        self.port, self.picked = port, True
        self.promised_ports.add(port)

    def describe(self, row: messages.Node) -> None:
        block = self.block
        row.lifecycle = block.lifecycle
        row.port = self.port or (int(block.port) if block.port else None)
        row.listen = int(block.listen) if block.listen else None


class ManagedProcess(ProcessActor[ManagedNode]):
    def __init__(self, node: ManagedNode) -> None:
        super().__init__(node)
        self._launch: Launch  # Of the latest spawn.
        self._relay: Relay | None = None
        self._watch: PathWatch | None = None
        self._awaited_text: _AwaitedText | None = None

    def on_start(self) -> None:
        super().on_start()
        self._open_doors()

    def on_receive(self, message: object) -> Any:
        match message:
            case BlockChanged(relaunch=True):
                super().on_receive(Replace("its settings changed", drain=True))
                self._open_doors()
            case BlockChanged():
                self._retune()
            case _:
                was_down = self.node.life.phase is Phase.DOWN
                super().on_receive(message)
                self._follow_moved_ports()
                if was_down and self.node.life.phase is Phase.STOPPED:
                    self._open_doors()  # It may have gone down for want of its `listen` port.

    async def wind_down(self) -> None:
        self._close_doors()
        await super().wind_down()

    def on_stop(self) -> None:
        self._close_doors()

    async def prepare(self) -> None:
        node, block = self.node, self.node.block
        self._listen()
        with as_unfit():
            self._choose_port()
            known = {n.name: n.port for n in (*node.requires, node) if n.port}
            directory = node.context.settings.directory
            self._launch = Launch(block, directory, node.context.environment, known)
            node.command = self._launch.command(block.argv)
            self._awaited_text = None
            if block.ready and block.ready.log:
                self._awaited_text = _AwaitedText(self._launch.text(block.ready.log))
            elif block.ready and not block.ready.exec and not node.port:
                await self._refuse_early_answer()

    def on_output(self, data: bytes) -> None:
        super().on_output(data)
        if self._awaited_text:
            self._awaited_text.scan(data)

    async def until_ready(self) -> None:
        if self._awaited_text:
            self.note(f'waits for "{self._awaited_text.text}" in its output')
            await self._awaited_text.seen.wait()
        elif probe := self.probe():
            await probes.until_it_passes(probe, lambda miss: self.note(f"waits for {miss}"))

    def probe(self) -> probes.Probe | None:
        launch = self._launch
        ready = launch.block.ready
        with as_unfit():
            if ready and ready.exec:
                return partial(probes.command, self.node.spawner, launch.command(ready.exec))
            if ready and ready.http:
                return partial(probes.http, launch.text(ready.http))
            port = Port.parse(launch.text(str(ready.tcp))) if ready and ready.tcp else launch.port
        return partial(probes.tcp, port) if port else None

    def monitors(self) -> Iterator[Callable[[], Awaitable[None]]]:
        block = self._launch.block
        if block.max_memory:
            yield partial(guard_memory, self.node, block.max_memory)
        if block.check_every and (probe := self.probe()):
            yield partial(check_health, self, probe, block.check_every)

    def polite_stop(self, child: Child) -> Callable[[float], Awaitable[None]] | None:
        stop = self._launch.block.stop
        return partial(self._run_stop_command, child, stop.exec) if stop else None

    async def _run_stop_command(self, child: Child, argv: tuple[str, ...], limit_s: float) -> None:
        node, began_s = self.node, self.loop.time()
        try:
            with as_unfit():
                await probes.command(node.spawner, self._launch.command(argv), limit_s)
        except (Unfit, probes.Miss) as problem:
            node.context.events.add(node.path, "stopping", f"its stop command failed: {problem}")
        else:
            await child.wait(began_s + limit_s - self.loop.time())

    async def _refuse_early_answer(self) -> None:
        """A probe that passes before the spawn would call the process ready, whatever it did."""
        if probe := self.probe():
            with contextlib.suppress(probes.Miss):
                await probe(1.0)
                raise Unfit("something else already answers its ready probe")

    def _choose_port(self) -> None:
        """A picked port is kept across restarts, for as long as nothing else takes it."""
        node, written = self.node, self.node.block.port
        if written == 0 and node.picked and node.port and not ports.is_taken(node.port):
            return
        if node.picked:
            node.promised_ports.discard(node.port or 0)
        node.port, node.picked = written and int(written), False
        if written == 0:
            node.promise(ports.pick(node.promised_ports))
        elif node.port and ports.is_taken(node.port):
            raise Unfit(f"port {node.port} is already in use by another program")

    def _follow_moved_ports(self) -> None:
        """It was told its needs' ports when it started, and cannot be told again."""
        if self.node.requires and self.node.child and self.node.life.phase in lifecycle.RUNNING:
            for need in self.node.requires:
                if need.is_ready and need.port != self._launch.ports.get(need.name):
                    super().on_receive(Replace(f"{need.name} moved to another port"))
                    return

    def _retune(self) -> None:
        node = self.node
        if node.child and self._launch.block.launches_like(node.block):
            node.child.stopping = node.stopping
            self._launch.block = node.block
            self.restart_monitors()
        self.apply(lifecycle.Retune())
        self._open_doors()

    def _open_doors(self) -> None:
        """Begin to hear what can start or replace the process: connections and file changes."""
        node = self.node
        if self.closing:
            return
        watched = tuple(place(path, node.context.settings.directory) for path in node.block.watch)
        if self._watch and self._watch.paths != watched:
            self._watch.close()
            self._watch = None
        if watched and not self._watch and node.context.resident:
            self._watch = PathWatch(node.context.watches, watched, self._file_changed)
        try:
            if node.context.resident:
                self._listen()
        except Unfit as unfit:
            if node.is_ready:
                self.note(str(unfit))
            elif node.life.order is not Order.HALT:
                self.apply(lifecycle.Restart())  # Which meets the same refusal, and shows it.

    def _close_doors(self) -> None:
        for door in (self._relay, self._watch):
            if door:
                door.close()
        self._relay = self._watch = None

    def _listen(self) -> None:
        port = self.node.block.listen
        if self._relay and self._relay.port != port:
            self._relay.close()
            self._relay = None
        if port and not self._relay:
            try:
                self._relay = Relay(self, port, lambda: self.node.port)
            except OSError as error:
                cause = os.strerror(error.errno or 0).lower()
                raise Unfit(f"cannot listen on port {port}: {cause}") from None

    def _file_changed(self, path: str | None) -> None:
        if path:
            self.post(Replace(f"{path} changed", drain=True))


class _AwaitedText:
    def __init__(self, text: str) -> None:
        self.text = text
        self.seen = asyncio.Event()
        self._wanted = text.encode(errors="surrogateescape")
        self._carried = b""  # The text may straddle two reads.

    def scan(self, data: bytes) -> None:
        if not self.seen.is_set():
            data = self._carried + data
            self._carried = data[-len(self._wanted) :]
            if self._wanted in data:
                self.seen.set()
