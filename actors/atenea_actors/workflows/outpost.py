"""Runs steps for one Dask worker, under a keeper and with the same spawn and stop as the service.

Its stdin is a socket, on which each step arrives as three descriptors: its control socket, its
stdout and its stderr. A message with none is echoed, to show that this is not stuck. When that
socket closes the worker is gone, and so is every step.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial

import msgspec

from atenea import paths
from atenea.agents.shipped import SENSITIVE_VARIABLE, encode_sensitive
from atenea.settings.agents import SELF
from atenea.settings.environment import substitute
from atenea_supervision.actor import Actor
from atenea_supervision.child import Child, Feed, Stopping, regardless
from atenea_supervision.core import run_core
from atenea_supervision.keeper import keep
from atenea_supervision.node import Node
from atenea_supervision.spawner import Command, Spawner, Unfit
from atenea_wire import cluster
from atenea_wire.cluster import Order, Outcome
from atenea_wire.failure import Failure

_PROBLEM_MAX_BYTES = 8192


class Outpost(Actor[Node]):
    def __init__(self, spawner: Spawner, node: Node) -> None:
        super().__init__(node)
        self._spawner = spawner
        self._environment = dict(os.environ)
        self._worker = socket.socket(fileno=0)
        socket.send_fds(self._worker, [b"."], [pidfd := os.pidfd_open(os.getpid())])
        os.close(pidfd)
        self.loop.add_reader(0, self._accept)

    def _accept(self) -> None:
        data, fds = b"", list[int]()
        with contextlib.suppress(ConnectionError):
            data, fds, _, _ = socket.recv_fds(self._worker, 64, 3)
        for fd in fds:
            os.set_inheritable(fd, False)
        if fds:
            self.task(self._serve(float(data), *fds))
        elif data:
            with contextlib.suppress(ConnectionError):
                self._worker.send(data)
        else:
            self.loop.remove_reader(0)
            self.finish()

    async def _serve(self, start_by_s: float, control: int, out: int, err: int) -> None:
        with contextlib.ExitStack() as held:
            held.callback(os.close, out)
            held.callback(os.close, err)
            reader, writer = await asyncio.open_unix_connection(sock=socket.socket(fileno=control))
            held.callback(writer.close)
            order = await cluster.read_frame(reader, Order)
            try:
                if order is None or time.monotonic() > start_by_s:
                    outcome = Outcome()
                elif order.turn:
                    outcome = await self._take_turn(order.turn, self._env(order), out, err, reader)
                else:
                    child = self._spawn(order, out, err, held)
                    outcome = Outcome(await self._see_through(child, reader))
            except (Unfit, Failure) as refusal:
                outcome = _problem(getattr(refusal, "message", str(refusal)))
            if not writer.is_closing():
                writer.write(msgspec.msgpack.encode(outcome))

    async def _see_through(self, child: Child, reader: asyncio.StreamReader) -> int | None:
        """Its exit code, or None if it was ended: it was no longer wanted, or its lease ran out."""
        child.on_exit = lambda _: reader.set_exception(ProcessLookupError())
        try:
            await self._while_wanted(reader, lambda _: None)
            return child.exit_code
        finally:
            await child.end_regardless()

    async def _take_turn(
        self, packed: bytes, env: dict[str, str], out: int, err: int, reader: asyncio.StreamReader
    ) -> Outcome:
        from atenea_actors.workflows.far_turn import FarTurn

        turn = FarTurn(self._spawner, packed, env)
        work = asyncio.create_task(turn.run(out))
        work.add_done_callback(lambda _: reader.set_exception(ProcessLookupError()))
        try:
            await self._while_wanted(reader, turn.hear)
        finally:
            work.cancel()
            await regardless(asyncio.wait([work]))
        if work.cancelled():
            return Outcome()
        if error := work.exception():  # The worker's other steps go on.
            os.write(err, "".join(traceback.format_exception(error)).encode()[-4096:])
            return _problem(f"the turn crashed: {error!r}")
        return Outcome(0)

    async def _while_wanted(
        self, reader: asyncio.StreamReader, hear: Callable[[bytes], None]
    ) -> None:
        """Or until the work ends, which sets an error on `reader`."""
        with contextlib.suppress(OSError):
            async with asyncio.timeout(cluster.LEASE_S) as lease:
                while (told := await cluster.read_frame(reader, list[bytes])) is not None:
                    lease.reschedule(self.loop.time() + cluster.LEASE_S)
                    for data in told:
                        hear(data)

    def _env(self, order: Order) -> dict[str, str]:
        if not os.path.isdir(order.root):
            raise Unfit(f"the root {order.root} is not a directory; each worker needs the checkout")
        env = self._environment | order.own_env
        if SENSITIVE_VARIABLE in order.own_env:
            from atenea.cluster.checkout import own_files

            patterns = msgspec.json.decode(env[SENSITIVE_VARIABLE])
            env[SENSITIVE_VARIABLE] = encode_sensitive([*patterns, *own_files(order.root)])
        return env | {name: substitute(value, env) for name, value in order.env.items()}

    def _spawn(self, order: Order, out: int, err: int, held: contextlib.ExitStack) -> Child:
        env = self._env(order)
        for name, data in order.files.items():
            file = held.enter_context(open(os.memfd_create(name), "wb"))  # noqa: SIM115
            file.write(data)
            file.flush()
            env[name] = f"/proc/{os.getpid()}/fd/{file.fileno()}"
        argv = order.argv
        if order.stdin is not None and argv[0] == SELF:
            argv = (sys.executable, "-I", "-m", "atenea", *argv[1:])
        command = Command(argv, os.path.join(order.workdir, substitute(order.cwd, env)), env)
        spawn = partial(
            self._spawner.spawn, command, print, Stopping(signal.SIGTERM, order.grace_s)
        )
        try:
            if order.stdin is None:
                return spawn(stdout=err, stderr=err)
            stdin, feed = os.pipe()
            held.callback(os.close, stdin)
            held.callback(Feed(feed, order.stdin).close)
            return spawn(stdin=stdin, stdout=out, stderr=err)
        except Unfit as unfit:
            raise Unfit(str(unfit).replace(command.cwd, order.cwd)) from None


def _problem(text: str) -> Outcome:
    """The worker takes an outcome in one read."""
    return Outcome(
        problem=text.encode(errors="replace")[:_PROBLEM_MAX_BYTES].decode(errors="ignore")
    )


def _tree(spawner: Spawner) -> Node:
    return Node("outpost", partial(Outpost, spawner))


if __name__ == "__main__":
    sys.exit(keep(partial(run_core, _tree), paths.private_dir("run", "owners"), replace=False))
