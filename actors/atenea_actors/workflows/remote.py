"""Steps in a remote lane. They are actors like any other, whose process tree is on a worker."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from atenea.agents import plan_check
from atenea.agents.shipped import SENSITIVE_VARIABLE, encode_sensitive
from atenea.confinement import inside
from atenea.settings.agents import ROLES
from atenea.workflow import placement
from atenea.workflow.board import Ending
from atenea.workflow.record import Status
from atenea_actors.workflows.agent import AgentNode, AgentStep
from atenea_actors.workflows.cluster import ClusterNode, RemoteChild
from atenea_actors.workflows.origin import DEPTH_VARIABLE, PARENT_VARIABLE, Origin
from atenea_actors.workflows.step import NOT_BEGUN, CommandStep, StepActor, StepNode
from atenea_supervision.process import Lease
from atenea_supervision.spawner import Unfit
from atenea_wire import cluster
from atenea_wire.cluster import Order, Submit
from atenea_wire.failure import Kind

if TYPE_CHECKING:
    from atenea_actors.workflows.engine import Engine


def send_away(node: StepNode, engine: Engine) -> None:
    """Make a step that has yet to start a remote one, with its paths as the workers have them."""
    settings, repository = node.origin.settings, node.origin.repository
    remote = settings.file.workflow.remote
    assert remote is not None
    root = remote.root or repository.root

    def there(path: str) -> str:
        below = inside(repository.root, path)
        return path if below is None else os.path.normpath(os.path.join(root, below))

    node.workdir, node.step = there(node.workdir), replace(node.step, cwd=there(node.step.cwd))
    home, node.origin = node.origin, replace(node.origin, repository=replace(repository, root=root))
    link = engine.link_to(remote.connection(settings.directory))
    node.make_actor = partial(_actor_for(node), link, home)


def _actor_for(node: StepNode) -> type[RemoteStep]:
    if not isinstance(node, AgentNode):
        return RemoteCommand
    if node.job.agent.shipped not in ROLES:
        return RemoteAgent
    from atenea_actors.workflows.remote_model import RemoteModel

    return RemoteModel


class RemoteStep(StepActor[Any]):
    least_grace_s = 0.0

    def __init__(self, link: ClusterNode, home: Origin, node: StepNode) -> None:
        super().__init__(node)
        self.home = home  # With the repository as this machine has it
        self._link = link
        self._lease = Lease(link)

    async def place(
        self, argv: tuple[str, ...], on_output: Callable[[str, bytes], None], **more: Any
    ) -> RemoteChild:
        """Return once a worker has taken it. Until then, nothing that is lost matters."""
        node, step = self.node, self.node.step
        own = {DEPTH_VARIABLE: str(node.origin.depth)} | more.pop("own_env", {})
        home = self.home
        root = placement.root_on_workers(home.repository.root, home.settings, home.from_chat)
        order = Order(
            argv, root, node.workdir, step.cwd, step.env, step.stop_grace_s, own_env=own, **more
        )
        encoded, name = msgspec.msgpack.encode(order), f"{node.run_id}/{step.id}"

        def hear(kind: str, data: bytes) -> None:
            try:
                on_output(kind, data)
            except Exception as error:  # This step's crash, and not that of the link for all.
                self.finish(error)

        while True:
            await self._connected()
            assert self._link.channel is not None
            key = f"atenea-{os.urandom(8).hex()}"
            grace_s = max(step.stop_grace_s, self.least_grace_s)
            submit = Submit(key, name, encoded, grace_s, step.resources)
            node.child = child = RemoteChild(self._link.channel, submit, hear)
            node.ending = Ending(Status.INTERRUPTED)  # See `release`.
            wanted = "".join(f", {name} = {n:g}" for name, n in step.resources.items())
            node.waits = f"waits for a worker{wanted}"
            await child.placed.wait()
            if child.worker or child.outcome.problem:
                node.waits, node.worker = None, child.worker
                self.task(self._watch(child))
                return child

    async def release(self) -> None:
        child = self.node.child
        await super().release()
        if child and not child.worker and self.node.ending.status is Status.INTERRUPTED:
            self.node.ending = NOT_BEGUN
        self._lease.release()

    async def _connected(self) -> None:
        link = self._link

        def is_connected() -> bool:
            return link.is_ready and link.channel is not None and link.channel.is_open

        while not is_connected():
            if obstacle := link.obstacle():
                raise Unfit(obstacle)
            self.node.waits = f"waits for {link.path}"
            await link.until(lambda: is_connected() or link.obstacle())

    async def _watch(self, child: RemoteChild) -> None:
        await child.over.wait()
        where = f"worker {child.worker}"
        if problem := child.outcome.problem:
            self.fall_short(Kind.UNAVAILABLE, f"on {where}: {problem}" if child.worker else problem)
        elif child.outcome.code is None:
            self.conclude(Ending(Status.INTERRUPTED, f"contact with {where} was lost", lost=True))


class RemoteCommand(RemoteStep, CommandStep):
    async def perform(self, ports: dict[str, str]) -> None:
        child = await self.place(self.node.step.argv, lambda _, data: self.node.log.write(data))
        self.began()
        child.on_exit = self._exited
        if child.exit_code is not None:
            self._exited(child.exit_code)


class _Delivered:
    """Stands for the pipe of an agent's stdout. All of it arrives before the exit does."""

    def flush(self) -> None:
        pass


class RemoteAgent(RemoteStep, AgentStep):
    async def _spawn(self, work: bytes, ports: dict[str, str]) -> Any:
        node = self.node
        agent, settings = node.job.agent, node.origin.settings
        own = {
            SENSITIVE_VARIABLE: encode_sensitive(settings.sensitive),
            PARENT_VARIABLE: node.job.trace.id,
        }
        checks_plans = agent.shipped == "plan-check"
        await self.place(
            (agent.command, *agent.args),
            lambda kind, data: (self._on_stdout if kind == cluster.OUT else self._on_stderr)(data),
            stdin=work,
            own_env=agent.env | own,
            files={plan_check.TYPES_VARIABLE: plan_check.encode_types(settings)}
            if checks_plans
            else {},
        )
        return _Delivered()
