"""A step in a remote lane whose agent calls a model. The worker's outpost drives the turn."""

from __future__ import annotations

import asyncio
import contextlib
from functools import partial

import msgspec

from atenea.commission import typed
from atenea.models import files
from atenea.models.toolbox import RESULT_MAX_CHARACTERS
from atenea.store import commissions
from atenea_actors.workflows import far_turn
from atenea_actors.workflows.asking import Brief, use_capability
from atenea_actors.workflows.far_turn import Done, Progress, Receipted, Use, Used
from atenea_actors.workflows.model_step import ModelStep
from atenea_actors.workflows.origin import PARENT_VARIABLE
from atenea_actors.workflows.remote import RemoteStep
from atenea_wire import cluster
from atenea_wire.agent import Reason, Report
from atenea_wire.failure import Failure, Kind
from atenea_wire.mcp.lines import TOO_LARGE, Splitter

_LINE = msgspec.json.Decoder(far_turn.Line)
_TOO_LARGE = Done(failure=Reason(Kind.UNAVAILABLE, f"what the turn said is {TOO_LARGE}"))


class RemoteModel(RemoteStep, ModelStep):
    least_grace_s = 3.0  # A turn that is cut asks for its bill, and then ends its program.

    async def ask(self, brief: Brief, ports: dict[str, str]) -> Report:
        node, job = self.node, self.node.job
        self._splitter = Splitter()
        self._done: asyncio.Future[Done] = self.loop.create_future()
        settings = files.hiding_more(self.home.settings, self.home.repository.root)
        await self.place(
            (),
            partial(self._hear, brief),
            turn=far_turn.pack(brief, settings, node.origin.repository),
            own_env=job.agent.env | {PARENT_VARIABLE: job.trace.id},
        )
        self.began()
        done = await asyncio.shield(self._done)
        if failure := done.failure:
            where = f"on worker {node.worker}: " * (failure.kind is Kind.UNAVAILABLE)
            raise Failure(failure.kind, where + failure.text)
        assert done.said is not None
        return done.said

    def _hear(self, brief: Brief, kind: str, data: bytes) -> None:
        """Also while the step is being stopped, which is when its bill comes."""
        if kind == cluster.ERR:
            self.node.log.write(data)
            return
        for written in self._splitter.feed(data):
            match line := _LINE.decode(written) if isinstance(written, bytes) else _TOO_LARGE:
                case Progress(so_far):
                    self.note(so_far)
                case Receipted(receipt):
                    if directory := self.home.settings.file.orchestrator.receipts_directory:
                        with contextlib.suppress(OSError):  # It costs the receipt, not the answer.
                            commissions.write(directory, typed.redacted(receipt), sync=False)
                case Use():
                    self.task(self._serve(brief, line))
                case Done() if not self._done.done():
                    self._done.set_result(line)

    async def _serve(self, brief: Brief, use: Use) -> None:
        node, home = self.node, self.home
        answer: str | Reason
        try:
            text = await use_capability(
                node.context, home.repository, home.environment, brief, use.capability, use.payload
            )
            answer = text[: RESULT_MAX_CHARACTERS + 1].encode(errors="replace").decode()
        except Failure as failure:
            answer = Reason(failure.kind, failure.message.encode(errors="replace").decode())
        node.child.tell(msgspec.json.encode(Used(use.id, answer)))
