"""One connected client, whichever transport carries it."""

from __future__ import annotations

import os
from functools import partial

from atenea.gateway import tools
from atenea.gateway.client.catalog import Tool
from atenea.gateway.menu import Menu
from atenea.gateway.terms import Door, Terms, check_asked, held_to, terms_for
from atenea.settings.mcp import McpServer
from atenea_actors.context import Context
from atenea_actors.gateway import dispatch
from atenea_actors.gateway.backend import BackendNode
from atenea_actors.gateway.call import Call
from atenea_actors.gateway.chats import Chats
from atenea_actors.gateway.counter import COLD_PATIENCE_S, counter_of
from atenea_actors.gateway.inputs import Questions, Visit
from atenea_actors.gateway.per_chat import PerChat
from atenea_actors.gateway.raw import Line
from atenea_actors.gateway.replies import SHUTTING_DOWN, Batch, Outlet, Part, Reply
from atenea_actors.gateway.subscriptions import Subscriptions
from atenea_actors.gateway.tally import Tally
from atenea_actors.traits import Described, Guarded
from atenea_supervision import actor
from atenea_supervision.actor import Actor
from atenea_supervision.lifecycle import Phase
from atenea_supervision.node import Node
from atenea_wire import messages
from atenea_wire.failure import Failure, Kind, invalid, unavailable
from atenea_wire.mcp import eras, rpc, serving
from atenea_wire.mcp.lines import Unread
from atenea_wire.mcp.rpc import Message, RpcError
from atenea_wire.mcp.serving import Memento, Params, Peer

_INSTRUCTIONS = (
    "Atenea's own tools work on the repositories that catalog.repositories lists. "
    "A tool named raw.<server>.<tool> belongs to that MCP server, and is passed through."
)
_BATCH_MAX = 256
_CRASHED = Failure(Kind.UNSPECIFIED, "internal error; see `atenea incidents`")
_ROOTS_CHANGED = "notifications/roots/list_changed"


async def open_chat(
    context: Context,
    door: Door,
    outlet: Outlet,
    past: Memento | None = None,
    pid: int | None = None,
) -> Chat | None:
    """None if the service is shutting down. Whoever opens a chat finishes it."""
    group = context.find("chats")
    assert isinstance(group, Chats)
    await group.until(lambda: group.state is Phase.READY or context.root.state is Phase.STOPPING)
    if context.root.state is Phase.STOPPING:
        return None
    name = past.name if past else "http" if door.stateless else None
    in_use = (group, *group.backends.nodes.values())
    while name is None or any(name in other.children for other in in_use):
        name = f"chat-{os.urandom(3).hex()}"
    group.attach(node := ChatNode(name, group, door, outlet, pid))
    actor.start(node)
    if node.chat and past:
        node.chat.resume(past)
    return node.chat


class ChatNode(Node, Described, Guarded):
    kind = "chat"

    def __init__(
        self, name: str, group: Chats, door: Door, outlet: Outlet, pid: int | None
    ) -> None:
        super().__init__(name, Chat, temporary=True)
        self.group = group
        self.door = door
        self.outlet = outlet
        self.bridge_pid = pid
        self.tally = Tally()
        self.terms: Terms | None = None  # Of its latest request
        self.chat: Chat | None = None

    def describe(self, row: messages.Node) -> None:
        terms, door = self.terms, self.door
        peer = terms.peer if terms and not door.stateless else None
        grant = terms.effects if terms and peer else None
        profile = terms.profile.name if terms and terms.profile else door.profile
        row.pid = self.bridge_pid
        row.details = {
            "transport": "stdio" if self.bridge_pid is not None else "http",
            "client": peer and peer.name,
            "protocol": peer and peer.version,
            "grant": grant,
            "profile": profile,
            "project": door.project and os.fsencode(door.project).decode(errors="replace"),
        }
        client = " ".join(peer.name.split()) if peer and peer.name else None
        notes = [
            "every client without a session" if door.stateless else client,
            profile and f"profile {profile}",
            f"holds {'+'.join(grant)}" if grant else None,
            self.tally.show(row),
            door.project and f"in {row.details['project']}",
        ]
        row.note = ", ".join(filter(None, notes))

    def refusal(self, verb: str) -> str:
        return f"{self.path} is a connected client; it ends when that client does"


class Chat(Actor[ChatNode]):
    """Its transport calls `receive` directly: a call is too brief to wait in an inbox."""

    def __init__(self, node: ChatNode) -> None:
        super().__init__(node)
        node.chat = self
        self.context = node.group.context
        self.counter = counter_of(node.group)
        self.door = node.door
        self.greeter: Peer | None = None
        self.calls: set[Call] = set()
        self.by_id: dict[rpc.Id, Call] = {}
        self.full_names: dict[str, str] = {}  # Of the last menu
        self.questions = Questions(node.outlet)
        self.subscriptions = Subscriptions(self)
        self._lines: dict[str, Line] = {}
        self._visits: dict[BackendNode, PerChat] = {}
        self._waiting: dict[Reply, rpc.Id] = {}  # For a list
        self._receipts = self.context.settings.file.orchestrator.checkpoints
        self.counter.followers.add(self._review)

    def receive(self, line: bytes, reply: Reply) -> None:
        try:
            message = rpc.decode(line)
        except RpcError as flaw:
            batches = self.greeter and self.greeter.version == eras.WITH_BATCHES
            if batches and line.lstrip().startswith(b"[") and not isinstance(reply, Part):
                self._receive_batch(line, reply)
            else:
                self._turn_away(Unread(line, line).tool, flaw.error)
                reply.refuse(flaw.id, flaw.error)
        else:
            self.take(message, reply)

    def take(self, message: Message, reply: Reply) -> None:
        id = message.id if isinstance(message.id, int | str) else None
        try:
            if message.method is None and (message.result or message.error):
                self.questions.hear(message)
                reply.answer(b"")
            elif message.method is None or message.jsonrpc != "2.0" or message.id is None:
                raise RpcError(rpc.INVALID_REQUEST, "not a JSON-RPC 2.0 request")
            elif id is None:
                self._notified(message)
                reply.answer(b"")
            elif self.closing:
                if not reply.outlives_core:
                    error = rpc.Error(rpc.INTERNAL_ERROR, SHUTTING_DOWN)
                    self._turn_away(serving.tool_called(message), error)
                reply.defer()
            else:
                self._serve(id, message.method, rpc.read(message.params, Params), reply)
        except (RpcError, Failure) as refusal:
            error = _as_error(refusal)
            self._turn_away(serving.tool_called(message), error)
            reply.refuse(id, error)
        except Exception as bug:
            reply.refuse(id, _as_error(_CRASHED))
            self.finish(bug)

    def finish(self, error: BaseException | None = None) -> None:
        self.closing = True
        if error is not None:  # The client is still there, and waits.
            for reply, id in self._waiting.items():
                reply.refuse(id, _as_error(_CRASHED))
            self._waiting.clear()
            for call in list(self.calls):
                call.give_up(_CRASHED)
        super().finish(error)

    def terms(self, peer: Peer) -> Terms:
        """On the settings of this moment. Raises `Failure`."""
        terms, settings = self.node.terms, self.context.settings
        if terms is None or terms.settings is not settings or terms.peer != peer:
            if peer.modern:
                check_asked(settings, peer.grant, self.door)
            self.node.terms = terms = terms_for(settings, self.door, peer)
        return terms

    def as_seen_by_tools(self, terms: Terms) -> tools.Chat:
        ceiling, door = terms.settings.file.orchestrator.client_grant, self.door
        name = self.node.name
        return tools.Chat(name, terms.peer.name, terms.grant, ceiling, door.cwd, door.project)

    def line_to(self, server: McpServer, peer: Peer) -> Line:
        """Raises `Failure` for a backend that this chat cannot have."""
        place, line = self.counter.backends.node_for(server), self._lines.get(server.id)
        if line and (line.node is place or self._visits.get(line.node) is place):
            return line
        if isinstance(place, BackendNode):
            self._lines[server.id] = line = Line(self, place)
            return line
        if self.door.stateless:
            raise invalid(
                f"{server.id} is per_chat, and {eras.MODERN} over HTTP has no chats; "
                "connect through `atenea mcp`"
            )
        if server.needs_project and self.door.project is None:
            raise invalid(f"{server.id} needs a client that was started inside a git repository")
        if place.halted:
            raise unavailable(f"{server.id} was stopped by an operator")
        visit = Visit(self, peer)
        node = place.admit(self.node.name, visit)
        node.on_catalog = partial(self.counter.changed, self._review)
        self._visits[node] = place
        self._lines[server.id] = visit.line = line = Line(self, node)
        return line

    def raw_tool(self, name: str) -> Tool | None:
        """As its backend listed it, if this chat has been to that backend."""
        id, _, tool = self.full_names.get(name, name).removeprefix("raw.").partition(".")
        catalog = self._lines[id].node.catalog if id in self._lines else None
        return catalog.tools.get(tool) if catalog else None

    def backends(self, terms: Terms) -> dict[str, BackendNode]:
        """Those that this chat can have, by id."""
        found = {}
        for server in terms.settings.servers.values():
            try:
                if server.raw:
                    found[server.id] = self.line_to(server, terms.peer).node
            except Failure:
                continue
        return found

    async def menu(self, peer: Peer) -> Menu:
        """Once cold backends have had their time. Raises `Failure`."""
        terms, patience_s = self.terms(peer), COLD_PATIENCE_S
        if terms.profile:
            patience_s = min(patience_s, terms.profile.startup_timeout * 0.8)
        await self.counter.gather(self.backends(terms).values(), patience_s)
        return self.menu_now(peer)

    def menu_now(self, peer: Peer) -> Menu:
        terms = self.terms(peer)
        menu = self.counter.menu(terms, self.backends(terms))
        self.full_names = menu.full_names
        return menu

    def remember(self) -> None:
        listed, listening = self.subscriptions.kept()
        memento = Memento(self.node.name, self.greeter, listed, listening, self._receipts)
        self.node.outlet.keep(rpc.encode(memento))

    def resume(self, past: Memento) -> None:
        self.greeter = past.greeter
        self.subscriptions.resume(past.listed, past.subscriptions)

    async def wind_down(self) -> None:
        for reply in self._waiting:
            reply.defer()
        self._waiting.clear()
        for call in list(self.calls):
            call.defer_if_unsent()
        await self.node.until(
            lambda: not self.calls, self.context.settings.file.core.shutdown_grace
        )
        for call in list(self.calls):
            call.give_up(unavailable("the service stopped during the call"))

    async def release(self) -> None:
        self.node.chat = None
        for call in list(self.calls):
            call.cancel("its chat ended")
        self.subscriptions.close()
        for node, place in self._visits.items():
            place.dismiss(node)
        self.counter.leave(self._review)

    def _review(self) -> None:
        if self._receipts != self.context.settings.file.orchestrator.checkpoints:
            self._receipts = not self._receipts
            self.remember()
        self.subscriptions.review()

    def _turn_away(self, tool: str | None, error: rpc.Error) -> None:
        if tool is not None:
            self.counter.turn_away(self.node.name, self.greeter, tool, error)

    def _serve(self, id: rpc.Id, method: str, params: Params, reply: Reply) -> None:
        if method == "initialize" and not self.door.stateless:
            peer = held_to(self.greeter, serving.greeted(params), self.context.settings)
            check_asked(self.context.settings, peer.grant, self.door)
            welcome = serving.welcome(peer, self.terms(peer).effects, _INSTRUCTIONS)
            self.greeter = peer
            self.remember()
            reply.answer(rpc.result(id, welcome))
            return
        if method == "ping" and eras.PROTOCOL_VERSION not in (params.meta or ()):
            reply.answer(rpc.result(id, rpc.EMPTY))
            return
        peer = serving.introduced(params, None if method == "server/discover" else self.greeter)
        peer = held_to(self.greeter, peer, self.context.settings)
        terms = self.terms(peer)
        if method == "tools/call":
            dispatch.begin(self, terms, id, params, reply)
        elif method == "tools/list":
            if params.cursor is not None:
                raise RpcError(rpc.INVALID_PARAMS, "the list has one page, and so no cursor")
            self._waiting[reply] = id
            self.task(self._list(id, peer, reply))
        elif method == "server/discover":
            reply.answer(rpc.result(id, serving.welcome(peer, terms.effects, _INSTRUCTIONS)))
        elif method == "subscriptions/listen" and peer.modern:
            self.subscriptions.listen(id, peer, params, reply)
        else:
            raise RpcError(rpc.METHOD_NOT_FOUND, f"{method[:100]} is not offered")

    async def _list(self, id: rpc.Id, peer: Peer, reply: Reply) -> None:
        try:
            menu = await self.menu(peer)
            if not reply.has_room(len(menu.tools)):
                raise unavailable("this client has left too many answers unread")
            if reply in self._waiting:
                self.subscriptions.listed(peer, menu)
                reply.answer(rpc.result(id, eras.cacheable({"tools": menu.tools}, peer.version)))
        except Failure as failure:
            reply.refuse(id, _as_error(failure))
        self._waiting.pop(reply, None)

    def _notified(self, message: Message) -> None:
        if message.method == "notifications/cancelled":
            id = rpc.peek((rpc.peek(message.params, rpc.Fields) or {}).get("requestId"), rpc.Id)
            if self.door.stateless:
                return  # The id could be any client's. These cancel by hanging up.
            if call := self.by_id.get(id):
                call.cancel("its client cancelled it")
            else:
                self.subscriptions.drop(id)
        elif message.method == _ROOTS_CHANGED:
            for node in self._visits:
                if (session := node.open_session) and not session.modern:
                    session.post(rpc.notification(_ROOTS_CHANGED), _ROOTS_CHANGED)

    def _receive_batch(self, line: bytes, reply: Reply) -> None:
        try:
            items = rpc.split_batch(line)
            if not 0 < len(items) <= _BATCH_MAX:
                raise RpcError(rpc.INVALID_REQUEST, f"a batch holds 1 to {_BATCH_MAX} messages")
        except RpcError as flaw:
            self._turn_away(Unread(line, line).tool, flaw.error)
            reply.refuse(None, flaw.error)
            return
        batch = Batch(reply, len(items))
        for item in items:
            self.receive(item, Part(batch, item))


def _as_error(refusal: RpcError | Failure) -> rpc.Error:
    if isinstance(refusal, RpcError):
        return refusal.error
    code = rpc.INVALID_PARAMS if refusal.kind is Kind.INVALID_INPUT else rpc.INTERNAL_ERROR
    return rpc.Error(code, refusal.message)
