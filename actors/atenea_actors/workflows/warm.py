"""The supervised process that shipped agents are forked from. It starts on demand and idles out."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import os
import signal
import socket
import sys
from collections.abc import Callable

import msgspec

from atenea.agents import plan_check
from atenea.agents.shipped import SENSITIVE_VARIABLE, encode_sensitive
from atenea.agents.warm import MESSAGE_MAX_BYTES, Exited, Forked, Order
from atenea.settings.load import Settings
from atenea.store.files import write_atomically
from atenea_actors.context import Context
from atenea_actors.workflows.step import StepNode
from atenea_supervision.child import Child, Drain, Stopping, regardless
from atenea_supervision.lifecycle import Mode, Policy
from atenea_supervision.process import Lease, ProcessActor, ProcessNode
from atenea_supervision.spawner import Command, Unfit

_POLICY = Policy(Mode.ON_DEMAND, restart_delay_s=0, idle_timeout_s=60, revive_after_s=5)
_REPLY = msgspec.json.Decoder(Forked | Exited)
_ANSWER_PATIENCE_S = 30.0


class _ForkedChild(Child):
    """Its parent is the warm process, which passes its exit status on."""

    def _collect(self) -> None:
        pass

    def report_exit(self, code: int) -> None:
        self._exited(code)


class WarmNode(ProcessNode):
    kind = "upkeep"

    def __init__(self, context: Context) -> None:
        super().__init__("warm-agent", context.spawner, policy=_POLICY, actor=WarmProcess)
        self.context = context
        self.channel: _Channel | None = None
        self._one_at_a_time = asyncio.Lock()

    async def fork(
        self,
        owner: StepNode,
        agent: str,
        env: dict[str, str],
        stdin: int,
        stdout: int,
        on_stderr: Callable[[bytes], None],
    ) -> None:
        """Sets `owner.child`, even if the caller is cancelled, so that it is never lost."""
        if agent == "plan-check":
            env = env | {plan_check.TYPES_VARIABLE: self._types_file(owner.origin.settings)}
        with Lease(self) as lease:
            async with self._one_at_a_time:
                await lease.ready()
                assert self.channel is not None
                order = Order(agent, os.fsencode(owner.workdir), env, self.spawner.next_mark())
                await regardless(self.channel.fork(owner, order, stdin, stdout, on_stderr))

    def _types_file(self, settings: Settings) -> str:
        types = plan_check.encode_types(settings)
        name = f"agent-types-{hashlib.sha256(types).hexdigest()[:16]}.json"
        if not os.path.exists(path := os.path.join(self.context.run_directory, name)):
            write_atomically(path, types, sync=False)
        return path


class _Channel:
    """To one spawn of the warm process."""

    def __init__(self, node: WarmNode, ours: socket.socket) -> None:
        self.is_ready = asyncio.Event()
        self._node = node
        self._socket = ours
        self._loop = asyncio.get_running_loop()
        self._children: dict[int, _ForkedChild] = {}
        self._on_reply: Callable[[Forked, list[int]], None] = lambda *_: self.is_ready.set()
        ours.setblocking(False)
        self._loop.add_reader(ours.fileno(), self._read)

    async def fork(
        self,
        owner: StepNode,
        order: Order,
        stdin: int,
        stdout: int,
        on_stderr: Callable[[bytes], None],
    ) -> None:
        problem: asyncio.Future[str] = self._loop.create_future()
        reader, stderr = os.pipe()
        drain = Drain(reader, on_stderr)

        def on_reply(reply: Forked, pidfds: list[int]) -> None:
            if not problem.done():
                if pidfds:
                    orphans, stopping = self._node.spawner.orphans, Stopping(signal.SIGKILL, 1)
                    child = _ForkedChild(reply.pid, pidfds[0], order.mark, orphans, drain, stopping)
                    owner.child = self._children[reply.pid] = child
                problem.set_result(reply.problem or "no descriptor is left")

        self._on_reply = on_reply
        try:
            socket.send_fds(self._socket, [msgspec.json.encode(order)], [stdin, stdout, stderr])
            async with asyncio.timeout(_ANSWER_PATIENCE_S):
                await problem
        except TimeoutError:
            self._node.tell(_STUCK)
        finally:
            os.close(stderr)
            if not owner.child:
                drain.close()
        if not owner.child:
            cause = "it does not answer" if problem.cancelled() else problem.result()
            raise Unfit(f"cannot fork from {self._node.path}: {cause}")

    def close(self) -> None:
        """Nobody is left to tell how its agents end, so they end now."""
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket.fileno())
            self._socket.close()
        self._on_reply(Forked(0, "it has ended"), [])
        while self._children:
            _, child = self._children.popitem()
            child.signal(signal.SIGKILL)
            child.report_exit(-signal.SIGKILL)

    def _read(self) -> None:
        data, pidfds = b"", list[int]()
        with contextlib.suppress(ConnectionError):
            data, pidfds, _, _ = socket.recv_fds(self._socket, MESSAGE_MAX_BYTES, 1)
        for pidfd in pidfds:
            os.set_inheritable(pidfd, False)
        match data and _REPLY.decode(data):
            case Forked() as reply:
                self._on_reply(reply, pidfds)
            case Exited(pid, code) if pid in self._children:
                self._children.pop(pid).report_exit(code)
            case b"":
                self.close()


_STUCK = object()


class WarmProcess(ProcessActor[WarmNode]):
    def on_receive(self, message: object) -> None:
        if message is _STUCK:
            self.fail("it does not answer")
        else:
            super().on_receive(message)

    def spawn(self) -> Child:
        node = self.node
        sensitive = {SENSITIVE_VARIABLE: encode_sensitive(node.context.settings.sensitive)}
        argv = [sys.executable, "-I", "-m", "atenea.agents.warm"]
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            node.channel = _Channel(node, ours)
            command = Command(argv, "/", node.context.environment | sensitive)
            return node.spawner.spawn(command, self.on_output, stdin=theirs.fileno())

    async def until_ready(self) -> None:
        assert self.node.channel is not None
        await self.node.channel.is_ready.wait()
