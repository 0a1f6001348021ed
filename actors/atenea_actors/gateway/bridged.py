"""The service's end of `atenea mcp`; see `atenea_wire.mcp.stream`."""

from __future__ import annotations

import os

import msgspec

from atenea.gateway.grants import ungranted
from atenea.gateway.terms import Door, check_asked, terms_for
from atenea.gateway.tools import project_of
from atenea_actors.context import Context
from atenea_actors.gateway.chat import Chat, open_chat
from atenea_actors.gateway.counter import COLD_PATIENCE_S
from atenea_actors.gateway.replies import LOSSY_FROM_BYTES, SHUTTING_DOWN, UNREAD_MAX_BYTES, Reply
from atenea_supervision import linux
from atenea_supervision.lifecycle import Phase
from atenea_wire import frames
from atenea_wire.failure import invalid, unavailable
from atenea_wire.hub import Call
from atenea_wire.mcp import eras, stream
from atenea_wire.mcp.messages import Bridge, Offer, Offered
from atenea_wire.mcp.serving import Memento, Peer

_KNOCK_S = 2.0
_NOBODY = Peer(eras.LEGACY[-1], "atenea mcp --check")


async def serve(context: Context, call: Call, request: Bridge) -> int:
    _refuse_backend(context, call.pid)
    link = _Link(call)
    past = msgspec.json.decode(request.memento, type=Memento) if request.memento else None
    chat = await open_chat(context, _door(context, request), link, past, call.pid)
    if chat is None:
        return 0
    try:
        link.chat, call.on_data = chat, link.receive
        chat.remember()
        link.send(stream.OPEN, b"")
        # The exit of a bridge in another pid namespace shows only in a send that fails.
        while not await chat.node.until(lambda: not chat.node.ref, None if call.pid else _KNOCK_S):
            link.tell(b"")
    finally:
        link.is_cut = True  # A bridge that is still there must fail what is now cancelled.
        chat.finish()
    return 0 if chat.node.state is Phase.STOPPED else stream.CRASHED


async def offer(context: Context, call: Call, request: Offer) -> None:
    chat = await open_chat(context, _door(context, request.bridge), _Nowhere(), pid=call.pid)
    if chat is None:
        raise unavailable(SHUTTING_DOWN)
    try:
        terms = chat.terms(_NOBODY)
        nodes = chat.backends(terms)
        await chat.counter.gather(nodes.values(), COLD_PATIENCE_S, firsthand=True)
        menu = chat.menu_now(_NOBODY)
        unanswered = [
            f"{id}: {node.reason or node.state}"
            for id, node in nodes.items()
            if node.catalog is None or node.catalog.recalled
        ]
    finally:
        chat.finish()
    servers = [server for server in terms.settings.servers.values() if server.raw]
    ceiling = terms.settings.file.orchestrator.client_grant
    warnings = [f"{one.id}: {short}" for one in servers if (short := ungranted(one, ceiling))]
    source, tools = terms.settings.source, list(menu.full_names)
    owners = [
        n.split(".")[1] if n.startswith("raw.") else "Atenea" for n in menu.full_names.values()
    ]
    offered = Offered(os.getpid(), source, terms.effects, tools, owners, unanswered, warnings)
    call.send(frames.DATA, msgspec.json.encode(offered))


def _refuse_backend(context: Context, pid: int) -> None:
    """It would be offered its own tools, and offer them again without end."""
    group, mark = context.find("mcp"), linux.mark_of(pid)
    for node in group.walk() if group else ():
        if node.child and node.child.mark == mark:
            raise invalid(f"{node.path} is a backend of this service, so it cannot be its client")


def _door(context: Context, request: Bridge) -> Door:
    settings = context.settings
    if request.config and os.path.realpath(request.config) != os.path.realpath(settings.source):
        raise invalid(
            f"the service runs on the settings {settings.source}, not on {request.config}; "
            "leave out --config and ATENEA_CONFIG, or run `atenea shutdown` first"
        )
    cwd = os.fsdecode(bytes.fromhex(request.cwd)) if request.cwd else None
    door = Door(cwd, cwd and project_of(cwd), request.profile, request.grant, request.plain_names)
    if request.memento is None:
        check_asked(settings, door.grant)
        terms_for(settings, door, _NOBODY)
    return door


class _Nowhere:
    def tell(self, message: bytes) -> None: ...

    def keep(self, memento: bytes) -> None: ...


class _Link:
    chat: Chat

    def __init__(self, call: Call) -> None:
        self.unread_bytes = 0
        self.is_cut = False
        self._call = call
        self._count = 0

    def receive(self, line: bytes) -> None:
        if line == stream.TAKEN:
            self.unread_bytes -= stream.TAKEN_BYTES
        elif self.chat.node.chat:
            self._count += 1
            self.chat.receive(line, _Reply(self, self._count))

    def send(self, head: bytes, message: bytes) -> None:
        if not self.is_cut:
            self.unread_bytes += len(message)
            self._call.send(frames.DATA, b"%b %b" % (head, message))

    def tell(self, message: bytes) -> None:
        if self.unread_bytes < UNREAD_MAX_BYTES:
            self.send(stream.TELL, message)

    def keep(self, memento: bytes) -> None:
        self._call.send(frames.DATA, b"%b %b" % (stream.MEMENTO, memento))


class _Reply(Reply):
    __slots__ = ("_link", "_number")
    outlives_core = True

    def __init__(self, link: _Link, number: int) -> None:
        self._link = link
        self._number = number

    def answer(self, message: bytes) -> None:
        self._link.send(b"%d" % self._number, message)

    def tell(self, message: bytes, *, lossy: bool = False) -> None:
        if not lossy or self._link.unread_bytes < LOSSY_FROM_BYTES:
            self._link.tell(message)

    def defer(self) -> None:
        """The bridge keeps what is still open when the request ends."""

    def has_room(self, size_bytes: int) -> bool:
        return self._link.unread_bytes + size_bytes < UNREAD_MAX_BYTES
