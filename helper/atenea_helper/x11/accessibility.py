"""An application's accessibility tree, over AT-SPI's own D-Bus."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Collection, Iterator
from typing import Any

from jeepney import DBusAddress, DBusErrorResponse, message_bus, new_method_call
from jeepney.io.blocking import open_dbus_connection
from jeepney.wrappers import unwrap_msg
from Xlib import X

from atenea_helper.x11.windows import Screen
from atenea_wire.failure import denied, not_found

Node = tuple[str, str]  # A name on the bus, and a path

_ACCESSIBLE = "org.a11y.atspi.Accessible"
_PROPERTIES = "org.freedesktop.DBus.Properties"
_REGISTRY = ("org.a11y.atspi.Registry", "/org/a11y/atspi/accessible/root")
_FOCUSED, _SHOWING = 1 << 12, 1 << 25
_PASSWORD_ROLE = 40
_CALL_TIMEOUT_S = 2.0
_SEARCH_TIMEOUT_S = 5.0
_TEXT_MAX_CHARS = 2000


class Tree:
    def __init__(self, bus: Any, pid: int) -> None:
        self._bus = bus
        self.cut: str | None = None
        self.roots = []
        for name, path in self._ask(_REGISTRY, _ACCESSIBLE, "GetChildren"):
            with contextlib.suppress(DBusErrorResponse):
                if _reply(bus, message_bus.GetConnectionUnixProcessID(name)) == pid:
                    self.roots.append((name, path))

    def walk(
        self, until_s: float, depth_max: int, titles: Collection[str] | None = None
    ) -> Iterator[tuple[Node, int, int]]:
        """What is shown, in reading order, each with its depth and its state.

        `titles` keeps it to those windows.
        """
        waiting = [(root, 0) for root in self.roots]
        while waiting:
            if time.monotonic() > until_s:
                self.cut = "the time ran out before the whole tree was read"
                return
            node, depth = waiting.pop()
            with contextlib.suppress(DBusErrorResponse):  # It has gone meanwhile.
                state = self._ask(node, _ACCESSIBLE, "GetState")[0]
                if not depth or state & (_SHOWING | _FOCUSED):
                    if depth == 1 and titles is not None and self._name(node) not in titles:
                        self.cut = "its process has windows of another WM_CLASS, which are not read"
                        continue
                    yield node, depth, state
                    children = self._ask(node, _ACCESSIBLE, "GetChildren")
                    if depth < depth_max:
                        waiting += ((child, depth + 1) for child in reversed(children))
                    elif children:
                        self.cut = f"what lies deeper than {depth_max} levels was not read"

    def role(self, node: Node) -> str:
        return str(self._ask(node, _ACCESSIBLE, "GetRoleName"))

    def is_password(self, node: Node) -> bool:
        return bool(self._ask(node, _ACCESSIBLE, "GetRole") == _PASSWORD_ROLE)

    def texts(self, node: Node) -> dict[str, str]:
        names = {"title": "Name", "description": "Description"}
        found = {k: self._property(node, _ACCESSIBLE, name) for k, name in names.items()}
        has_text = "org.a11y.atspi.Text" in self._ask(node, _ACCESSIBLE, "GetInterfaces")
        if has_text and not self.is_password(node):
            end = min(
                self._property(node, "org.a11y.atspi.Text", "CharacterCount"), _TEXT_MAX_CHARS
            )
            found["value"] = self._ask(node, "org.a11y.atspi.Text", "GetText", "ii", (0, end))
        return {key: text[:_TEXT_MAX_CHARS] for key, text in found.items() if text}

    def _name(self, node: Node) -> str:
        return str(self._property(node, _ACCESSIBLE, "Name"))

    def _property(self, node: Node, interface: str, name: str) -> Any:
        return self._ask(node, _PROPERTIES, "Get", "ss", (interface, name))[1]

    def _ask(self, node: Node, interface: str, method: str, *arguments: Any) -> Any:
        address = DBusAddress(node[1], node[0], interface)
        return _reply(self._bus, new_method_call(address, method, *arguments))


def _reply(bus: Any, message: Any) -> Any:
    return unwrap_msg(bus.send_and_get_reply(message, timeout=_CALL_TIMEOUT_S))[0]


def _address(screen: Screen) -> str:
    if named := os.environ.get("AT_SPI_BUS_ADDRESS"):
        return named
    if posted := screen.root.get_full_property(screen.atom("AT_SPI_BUS"), X.AnyPropertyType):
        return str(posted.value.decode())
    with open_dbus_connection("SESSION") as session:
        launcher = DBusAddress("/org/a11y/bus", "org.a11y.Bus", "org.a11y.Bus")
        return str(_reply(session, new_method_call(launcher, "GetAddress")))


@contextlib.contextmanager
def tree_of(screen: Screen, pid: int) -> Iterator[Tree]:
    """Raises `not_found` if the application has none, or stops answering."""
    try:
        with open_dbus_connection(_address(screen)) as bus:
            if not (tree := Tree(bus, pid)).roots:
                raise not_found("the application publishes no accessibility tree over AT-SPI")
            yield tree
    except (OSError, KeyError, RuntimeError, ValueError, DBusErrorResponse) as flaw:
        raise not_found(f"the accessibility bus, AT-SPI, gives no answer: {flaw!r}") from None


def inspect(screen: Screen, arguments: dict[str, Any]) -> dict[str, Any]:
    roles = {role.casefold().replace("_", " ") for role in arguments["roles"]}
    rows: list[dict[str, Any]] = []
    until_s, left_chars = time.monotonic() + arguments["budget_ms"] / 1000, arguments["max_bytes"]
    # A tree is a whole process's, and the lists allow an application by its WM_CLASS.
    others = screen.titles(arguments["pid"])
    own = others.pop((arguments["app"], arguments["bundle_id"]), set())
    titles = own.difference([""], *others.values()) if others else None
    with tree_of(screen, arguments["pid"]) as tree:
        for node, depth, _ in tree.walk(until_s, arguments["max_depth"], titles):
            with contextlib.suppress(DBusErrorResponse):
                if (role := tree.role(node)) in roles or not roles:
                    if len(rows) == arguments["max_nodes"] or left_chars < 0:
                        tree.cut = f"it stopped after {len(rows):,} nodes; name some roles"
                        break
                    texts = tree.texts(node)
                    left_chars -= sum(map(len, texts.values()))
                    rows.append({"role": role, "depth": depth, **texts})
    return {"nodes": rows, "count": len(rows), "truncated": tree.cut}


def refuse_password_field(screen: Screen, pid: int) -> None:
    """Raises `permission_denied` if the focus is in one, and `not_found` if that is not known."""
    with tree_of(screen, pid) as tree:
        nodes = tree.walk(time.monotonic() + _SEARCH_TIMEOUT_S, 200)
        focused = [node for node, _, state in nodes if state & _FOCUSED]
        if any(map(tree.is_password, focused)):
            raise denied("the focus is in a password field, and Atenea never types into one")
        if tree.cut or not focused:
            raise not_found(tree.cut or "the application reports no focused field")
