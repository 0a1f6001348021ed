"""The routes under /api/v1/, paced so that any number of tabs cost the machine little."""

from __future__ import annotations

import asyncio
import contextlib
import time
import zlib

from msgspec import Struct

from atenea import paths
from atenea.dashboard import answers, errands, prometheus
from atenea.dashboard.answers import Query
from atenea.dashboard.secrets import Secrets, shapes
from atenea.store import tokens
from atenea_actors.context import Context
from atenea_actors.dashboard.feed import Feed
from atenea_actors.dashboard.live import Live
from atenea_actors.dashboard.reader import Reader
from atenea_supervision.node import Node
from atenea_wire.failure import Failure, not_found, unavailable

_REST_FACTOR = 20  # A question rests for this many times what its answer cost,
_REST_MAX_S = 0.5  # but a change must still show within a second.
_WAITING_MAX = 128  # A question is kept even when whoever asked has left.
_GROUPS = {"sessions": "chats", "workflows": "workflows"}  # Whose live members a route needs
_TAKES_NAME = {"tree", "catalog", *errands.ROUTES}.difference(errands.LISTS)


class Body(Struct, frozen=True):
    data: bytes
    tag: str
    light: str


class Api:
    """Those who ask the same at once share one answer, which is begun after they asked."""

    def __init__(self, context: Context, node: Node) -> None:
        self._context = context
        self._known: Secrets | None = None
        self.tokens: set[str] = set()
        self.feed = Feed(context.events, self.secrets)
        self._live = Live(context, self.feed)
        self.reader = Reader(context, node)
        self._due: dict[Query, asyncio.Task[Body]] = {}
        self._rests_until_s: dict[Query, float] = {}
        self._tasks: set[asyncio.Task[Body]] = set()

    async def close(self) -> None:
        self.feed.close()
        for task in (tasks := list(self._tasks)):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def secrets(self) -> set[str]:
        settings = self._context.settings
        if not self._known or self._known.settings is not settings:
            self._known = Secrets(settings, self._context.environment)
            if settings.file.mcp.address:
                with contextlib.suppress(OSError):
                    self.tokens.add(tokens.read(paths.state("mcp.token")))
        return self._known.now().union(*map(shapes, self.tokens - {""}))

    async def exposition(self) -> str:
        return prometheus.expose(await self._live.status(), self._live.measured()["rows"])

    async def answer(self, query: Query) -> Body:
        routes = sorted([*self._live.routes, *errands.ROUTES, "events"])
        if query.route not in routes or (query.name and query.route not in _TAKES_NAME):
            raise not_found(f"there is no such route; choose from {', '.join(routes)}")
        if query not in self._due:
            if len(self._tasks) >= _WAITING_MAX:
                raise unavailable(f"{_WAITING_MAX} questions are waiting already; ask again")
            self._due[query] = task = asyncio.create_task(self._after_rest(query))
            self._tasks.add(task)
            task.add_done_callback(self._forget)
        return await asyncio.shield(self._due[query])

    def _forget(self, task: asyncio.Task[Body]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # Those who asked may all have left.

    async def _after_rest(self, query: Query) -> Body:
        await asyncio.sleep(self._rests_until_s.get(query, 0) - time.monotonic())
        del self._due[query]
        began_s = time.thread_time()
        if query.route in errands.ROUTES:
            result = await self.reader.ask(self._errand(query))
            if result.failure:
                raise Failure(result.failure, result.body.decode())
            data, cost_s = result.body, result.cpu_s
        else:
            data = answers.encode(await self._live.routes[query.route](query), self.secrets())
            cost_s = time.thread_time() - began_s
        now_s = time.monotonic()
        self._rests_until_s = {q: at_s for q, at_s in self._rests_until_s.items() if at_s > now_s}
        self._rests_until_s[query] = now_s + min(cost_s * _REST_FACTOR, _REST_MAX_S)
        return Body(data, f'"{len(data):x}-{zlib.crc32(data):x}"', self._live.light())

    def _errand(self, query: Query) -> errands.Errand:
        of_step = query.name.startswith("workflows/") and query.name.count("/") > 1
        if query.route == "logs" and not (of_step or self._context.find(query.name)):
            raise not_found(f'nothing is named "{query.name[:200]}" now')
        file = self._context.settings.file
        return errands.Errand(
            query,
            self.secrets(),
            file.metrics.base,
            file.backup.directory,
            file.orchestrator.receipts_directory,
            self._live.details(_GROUPS[query.route]) if query.route in _GROUPS else {},
        )
