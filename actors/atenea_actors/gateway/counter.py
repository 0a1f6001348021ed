"""What all chats are served from: own tools, shared backends, cached menus and the receipts."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping

from atenea.gateway.menu import Menu, compose
from atenea.gateway.terms import Terms
from atenea.gateway.tools import Tool
from atenea.settings.load import Settings
from atenea.store import incidents
from atenea.store.receipts import Book, Receipt, turned_away
from atenea_actors.gateway import own
from atenea_actors.gateway.backend import BackendNode
from atenea_actors.gateway.chats import Chats
from atenea_supervision.lifecycle import Phase
from atenea_supervision.logs import timestamp
from atenea_supervision.process import Lease
from atenea_wire.mcp import rpc
from atenea_wire.mcp.lines import expect_large_messages
from atenea_wire.mcp.serving import Peer

COLD_PATIENCE_S = 8.0
_RECALLED_PATIENCE_S = 0.25
_REFETCH_PATIENCE_S = 1.0
_MENUS_MAX = 32


def counter_of(chats: Chats) -> Counter:
    chats.counter = chats.counter or Counter(chats)
    return chats.counter


class Counter:
    def __init__(self, chats: Chats) -> None:
        self.context = chats.context
        self.backends = chats.backends
        self.book = Book()
        self.followers: set[Callable[[], None]] = set()  # Each is called when menus may differ.
        self._own: tuple[Settings, dict[str, Tool]] | None = None
        self._menus: dict[object, Menu] = {}
        self._waking: dict[BackendNode, tuple[Lease, float]] = {}
        self._due: set[Callable[[], None]] = set()
        chats.backends.on_change = self.changed
        expect_large_messages()

    @property
    def loaded(self) -> bool:
        return self._own is not None

    async def load(self) -> None:
        """Raises `Failure`, as when no descriptor is left for an import."""
        if not self.loaded:
            try:
                await own.load()
                self.own_tools()
            except Exception as error:
                raise incidents.as_failure("gateway.load", "loading its tools", error) from None

    def own_tools(self) -> dict[str, Tool]:
        if self._own is None or self._own[0] is not self.context.settings:
            self._own = self.context.settings, own.tools(self.context)
            self._menus.clear()
        return self._own[1]

    def record(self, receipt: Receipt) -> None:
        if self.context.settings.file.orchestrator.checkpoints:
            self.book.add(receipt)

    def turn_away(self, chat: str, peer: Peer | None, tool: str, error: rpc.Error) -> None:
        """Record a call that was refused before its tool was looked for."""
        code = "unavailable" if error.code == rpc.INTERNAL_ERROR else "invalid_arguments"
        id, at = self.book.next_id(), timestamp(time.time())
        self.record(
            turned_away(id, at, chat, peer.name if peer else None, tool, code, error.message)
        )

    def menu(self, terms: Terms, nodes: Mapping[str, BackendNode]) -> Menu:
        tools = self.own_tools()
        catalogs = {id: node.catalog for id, node in nodes.items() if node.catalog}
        profile = terms.profile and terms.profile.name
        key = (profile, terms.peer.modern, terms.plain_names, *catalogs.values())
        if key not in self._menus:
            if len(self._menus) >= _MENUS_MAX:
                del self._menus[next(iter(self._menus))]
            self._menus[key] = compose(terms, tools.values(), catalogs)
        return self._menus[key]

    def wake(self, nodes: Iterable[BackendNode]) -> None:
        """Keep those whose tools are not known in use until they are, through any revivals."""
        for node in nodes:
            if (node.catalog is None or node.outdated) and node not in self._waking:
                self._waking[node] = Lease(node), time.monotonic()

    async def gather(
        self, nodes: Iterable[BackendNode], patience_s: float, *, firsthand: bool = False
    ) -> None:
        """Wait for tools. A backend that is slow to start holds up only the first lists."""
        nodes, began_s = list(nodes), time.monotonic()
        for node in nodes:
            node.recall()
            expires_s = node.catalog and node.catalog.expires_s
            if expires_s and expires_s < began_s and node.open_session and not node.outdated:
                node.refetch()
        self.wake(node for node in nodes if not node.open_session)
        await self.load()
        for node in nodes:
            until_s = began_s + min(patience_s, _REFETCH_PATIENCE_S)
            if node in self._waking and not node.open_session:
                recalled = node.catalog and node.catalog.recalled and not firsthand
                cold_s = _RECALLED_PATIENCE_S if recalled else COLD_PATIENCE_S
                until_s = min(began_s + patience_s, self._waking[node][1] + cold_s)
            if not _is_known(node) and (left_s := until_s - time.monotonic()) > 0:
                await node.until(lambda node=node: _is_known(node), left_s)  # type: ignore[misc]

    def changed(self, only_for: Callable[[], None] | None = None) -> None:
        self._let_sleep(lambda node: node.temporary or bool(node.catalog and not node.outdated))
        if not self._due:
            asyncio.get_running_loop().call_soon(self._announce)
        self._due |= {only_for} if only_for else self.followers

    def leave(self, follower: Callable[[], None]) -> None:
        self.followers.discard(follower)
        self._let_sleep(lambda node: not self.followers or node.temporary)

    def _let_sleep(self, unwanted: Callable[[BackendNode], bool]) -> None:
        for node in [node for node in self._waking if unwanted(node)]:
            self._waking.pop(node)[0].release()

    def _announce(self) -> None:
        due, self._due = self._due, set()
        for follower in due & self.followers:
            follower()


def _is_known(node: BackendNode) -> bool:
    """Its tools, or that none will come soon."""
    if node.catalog and not node.outdated:
        return True
    return node.state is Phase.RESTARTING or node.obstacle() is not None
