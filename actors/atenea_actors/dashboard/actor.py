"""The dashboard's place in the tree, and the actor that holds its ports."""

from __future__ import annotations

import asyncio
import os
import socket
import ssl
from importlib import import_module
from typing import TYPE_CHECKING

from atenea.dashboard import access
from atenea.dashboard.access import Door
from atenea.settings.dashboard import Address, Dashboard
from atenea.store import tokens
from atenea_actors.context import Context
from atenea_actors.traits import Described
from atenea_supervision.actor import Actor
from atenea_supervision.lifecycle import Phase
from atenea_supervision.node import Node
from atenea_supervision.supervisor import Group
from atenea_wire import messages
from atenea_wire.failure import Failure, invalid

if TYPE_CHECKING:
    from atenea_actors.dashboard.server import Server

_RETRY_S = 1.0
_Opened = tuple[Door, socket.socket, ssl.SSLContext | None]


def group(name: str, context: Context) -> Group:
    """A supervisor of its own, since `control` takes the core down with what keeps crashing."""
    return Group(name, [WebNode("web-server", context)], escalate=False)


class WebNode(Node, Described):
    def __init__(self, name: str, context: Context) -> None:
        super().__init__(name, Web, kind="endpoint")
        self.context = context
        self.table = context.settings.file.dashboard
        self.problems: dict[str, str] = {}  # Of the listeners that are not open, by key

    def describe(self, row: messages.Node) -> None:
        address, lan = self.table.address, self.table.lan_address
        row.listen = address.port
        row.details = {"url": f"http://{address}/", "lan_url": lan and f"https://{lan}/"}
        row.note = ", ".join(filter(None, row.details.values()))
        if self.problems and self.ref:
            row.well, row.retry_in_s = False, _RETRY_S
            row.hint = f"mend `{next(iter(self.problems))}` under [dashboard], or what it names"


class Web(Actor[WebNode]):
    """A listener that cannot open is tried again, and does not hold the other back."""

    def __init__(self, node: WebNode) -> None:
        super().__init__(node)
        self._server: Server | None = None
        self._opened: dict[str, _Opened] = {}
        self._open()  # Now, since a service that answers has its ports.

    def announce(self, phase: Phase) -> None:
        problems = self.node.problems if phase is Phase.READY else {}
        reason = "; ".join(problems.values()) or None
        self.node.publish(Phase.DOWN if "listen" in problems else phase, reason)

    def on_start(self) -> None:
        self.task(self._serve())

    def on_receive(self, message: object) -> None:
        raise TypeError(f"unexpected message {message!r}")

    async def release(self) -> None:
        if self._server:
            await self._server.close()
        for _, listening, _ in self._opened.values():
            listening.close()

    async def _serve(self) -> None:
        # Importing aiohttp takes 0.1 s, during which connections wait in the backlog.
        module = await asyncio.to_thread(import_module, f"{__package__}.server")
        self._server = server = module.Server(self.node.context, self.node, self.node.table)
        self.task(server.api.reader.run())
        served: set[str] = set()
        while True:
            for key in self._opened.keys() - served:
                await server.serve(*self._opened[key])
                served.add(key)
            if not self.node.problems:
                return
            await asyncio.sleep(_RETRY_S)
            self._open()
            self.announce(Phase.READY)

    def _open(self) -> None:
        table = self.node.table
        self.node.problems = {}
        for key, open_door in (("listen", _loopback), ("lan_listen", _lan)):
            if getattr(table, key) and key not in self._opened:
                try:
                    self._opened[key] = open_door(table)
                except Failure as failure:
                    self.node.problems[key] = failure.message
                except OSError as error:
                    self.node.problems[key] = f"cannot use {error.filename}: {error.strerror}"


def _loopback(table: Dashboard) -> _Opened:
    door = Door(table.access or "tailscale", table.address, tokens.keep(access.TOKEN_FILE))
    return door, _listen(door.address), None


def _lan(table: Dashboard) -> _Opened:
    assert table.lan_address is not None
    door = Door("lan", table.lan_address, access.lan_token(table.lan_token_file))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.minimum_version = ssl.TLSVersion.TLSv1_3
    for path in (table.lan_cert_file, table.lan_key_file):
        os.close(os.open(path, os.O_RDONLY))  # OpenSSL would not say which is missing.
    try:
        # With no password given, an encrypted key would be asked for on the terminal.
        tls.load_cert_chain(table.lan_cert_file, table.lan_key_file, password="")
    except OSError:
        raise invalid(
            "lan_cert_file and lan_key_file are not a certificate and its unencrypted key, in PEM"
        ) from None
    return door, _listen(door.address), tls


def _listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if address.ip.version == 6 else socket.AF_INET
    try:
        return socket.create_server((str(address.ip), address.port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise invalid(f"cannot listen on {address}: {cause}") from None
