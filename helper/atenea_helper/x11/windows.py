"""The windows on an X display: whose each is, where it lies, and what covers it."""

from __future__ import annotations

import contextlib
import os
import select
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from PIL import Image
from Xlib import X, display, error
from Xlib.ext import res
from Xlib.protocol import event

from atenea_wire.failure import Failure, invalid, not_found, unavailable

_PATIENCE_S = 1.0
_REPAINT_S = 0.15


class Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    def meets(self, other: Box) -> bool:
        across = self.left < other.right and other.left < self.right
        return across and self.top < other.bottom and other.top < self.bottom


class Window(NamedTuple):
    top: Any  # The child of the root, which is the window manager's frame if there is one
    own: Any
    names: tuple[str, str]  # The instance and the class
    popup: bool


class Screen:
    def __init__(self) -> None:
        if not os.environ.get("DISPLAY"):
            raise unavailable("DISPLAY is not set; start the service inside your X session")
        try:
            self.display = display.Display()
        except (error.DisplayError, error.XauthError, OSError, OverflowError) as flaw:
            raise unavailable(f"the X display cannot be opened: {flaw}") from None
        self.root = self.display.screen().root
        self.atom: Callable[[str], int] = self.display.get_atom

    def windows(self) -> list[Window]:
        """Those that are shown, from the front to the back."""
        found = []
        for top in reversed(self.root.query_tree().children):
            with contextlib.suppress(error.BadWindow):
                attributes = top.get_attributes()
                if attributes.map_state == X.IsViewable and attributes.win_class == X.InputOutput:
                    own = self._client(top, 3) or top
                    names = own.get_wm_class() or ("", "")
                    found.append(Window(top, own, names, bool(attributes.override_redirect)))
        return found

    def _client(self, window: Any, depth: int) -> Any:
        if window.get_property(self.atom("WM_STATE"), X.AnyPropertyType, 0, 1):
            return window
        children = reversed(window.query_tree().children) if depth else ()
        shown = (each for each in children if each.get_attributes().map_state == X.IsViewable)
        return next(filter(None, (self._client(each, depth - 1) for each in shown)), None)

    def front(self, names: tuple[str, str]) -> Window:
        if found := next((w for w in self.windows() if w.names == names and not w.popup), None):
            return found
        raise not_found(f"{names[1]} shows no window")

    def framed(self, frame: object, names: tuple[str, str]) -> Window:
        """The window of a screenshot, if all is as it was."""
        for window in self.windows():
            if window.names == names and self.frame(window) == frame:
                return window
        raise _stale()

    def frame(self, window: Window) -> dict[str, Any]:
        box, screen = list(self.box(window.own)), list(self.box(self.root))
        name = self.display.get_display_name()
        return {"display": name, "window": window.own.id, "box": box, "screen": screen}

    def box(self, window: Any, *, border: bool = False) -> Box:
        size, at = window.get_geometry(), self.root.translate_coords(window, 0, 0)
        edge = size.border_width * border
        return Box(at.x - edge, at.y - edge, at.x + size.width + edge, at.y + size.height + edge)

    def pid(self, window: Window) -> int:
        if self.display.has_extension(res.extname):
            asked = [{"client": window.own.id, "mask": res.LocalClientPIDMask}]
            for found in self.display.res_query_client_ids(asked).ids:
                return int(found.value[0])
        claimed = window.own.get_full_property(self.atom("_NET_WM_PID"), X.AnyPropertyType)
        return int(claimed.value[0]) if claimed else 0

    def titles(self, pid: int) -> dict[tuple[str, str], set[str]]:
        """Of a process's windows, the minimised ones too, by their WM_CLASS."""
        managed = self.root.get_full_property(self.atom("_NET_CLIENT_LIST"), X.AnyPropertyType)
        ids = {
            *(managed.value if managed else ()),
            *(w.own.id for w in self.windows() if not w.popup),
        }
        found: dict[tuple[str, str], set[str]] = {}
        for id in ids:
            with contextlib.suppress(error.BadWindow):
                own = self.display.create_resource_object("window", id)
                window = Window(own, own, own.get_wm_class() or ("", ""), popup=False)
                if any(window.names) and self.pid(window) == pid:
                    title = own.get_full_property(self.atom("_NET_WM_NAME"), X.AnyPropertyType)
                    text = bytes(title.value).decode(errors="replace") if title else ""
                    found.setdefault(window.names, set()).add(text)
        return found

    def is_kin(self, window: Window, other: Window) -> bool:
        """Whether `other` is the same application's. A menu may have no WM_CLASS."""
        if any(other.names):
            return other.names[1] == window.names[1] and (
                other.popup or other.names == window.names
            )
        return self._same_client(window, other)

    def _same_client(self, window: Window, other: Window) -> bool:
        mask = ~self.display.display.info.resource_id_mask
        return bool(other.own.id & mask == window.own.id & mask)

    def covers(self, window: Window) -> list[Box]:
        """The windows of others that lie over it."""
        area, boxes = self.box(window.own), list[Box]()
        for other in self.windows():
            if other.own.id == window.own.id:
                return [box for box in boxes if box.meets(area)]
            if not self.is_kin(window, other):
                boxes.append(self.box(other.top, border=True))
        raise _stale()

    def owns(self, window: Window, target: Any) -> bool:
        """Whether `target`, a window at any depth, is in one of this application's."""
        lineage = {each.id for each in self.lineage(target)}
        return any(w.own.id in lineage and self.is_kin(window, w) for w in self.windows())

    def lineage(self, target: Any) -> Iterator[Any]:
        """It, and the windows that hold it, short of the root."""
        while target and not isinstance(target, int) and target != self.root:
            yield target
            target = target.query_tree().parent

    def at_pointer(self) -> Any:
        window = self.root
        while child := window.query_pointer().child:
            window = child
        return window

    def has_focus(self, window: Window) -> bool:
        return self.owns(window, self.display.get_input_focus().focus)

    def keyboard_is_seized(self, window: Window) -> bool:
        """A grab, as by a screen lock or a password prompt, outranks the focus.

        X does not say whose it is, so it counts as the application's only while it shows a menu.
        """
        unshown = self.root.create_window(0, 0, 1, 1, 0, 0, X.InputOnly)  # So no grab succeeds
        status = unshown.grab_keyboard(False, X.GrabModeAsync, X.GrabModeAsync, X.CurrentTime)
        unshown.destroy()
        if status != X.AlreadyGrabbed:
            return False
        return not any(w.popup and self._same_client(window, w) for w in self.windows()[:1])

    def activate(self, window: Window, until: Callable[[], bool]) -> None:
        """Bring it to the front, with the keyboard."""
        wanted = self.root.get_attributes().all_event_masks & X.SubstructureRedirectMask
        window.own.configure(stack_mode=X.Above)
        if wanted and self.root.get_property(self.atom("_NET_SUPPORTED"), X.AnyPropertyType, 0, 1):
            mask = X.SubstructureRedirectMask | X.SubstructureNotifyMask
            self.root.send_event(self._message(window, "_NET_ACTIVE_WINDOW", 2), event_mask=mask)
        else:
            window.own.set_input_focus(X.RevertToPointerRoot, X.CurrentTime)
        give_up_s = time.monotonic() + _PATIENCE_S
        while not until() and time.monotonic() < give_up_s:
            time.sleep(0.01)  # A window manager sends no answer to the request.
        self.settle(window)

    def settle(self, window: Window) -> bool:
        """Wait until the application has read all that was sent to it. False if it is too busy."""
        ping = self.atom("_NET_WM_PING")
        if ping not in window.own.get_wm_protocols():
            time.sleep(_REPAINT_S)
            return True
        self.root.change_attributes(event_mask=X.SubstructureNotifyMask)
        stamp = int.from_bytes(os.urandom(3))
        window.own.send_event(self._message(window, "WM_PROTOCOLS", ping, stamp, window.own.id))
        give_up_s, answered = time.monotonic() + 2 * _PATIENCE_S, True
        while answered and not any(
            each.type == X.ClientMessage and list(each.data[1][:2]) == [ping, stamp]
            for each in self.events()
        ):
            left_s = give_up_s - time.monotonic()
            answered = left_s > 0 and bool(select.select([self.display], [], [], left_s)[0])
        self.root.change_attributes(event_mask=0)
        return answered

    def events(self) -> list[Any]:
        self.display.flush()
        return [self.display.next_event() for _ in range(self.display.pending_events())]

    def _message(self, window: Window, kind: str, *words: int) -> Any:
        data = (32, [*words, 0, 0, 0, 0][:5])
        return event.ClientMessage(window=window.own, client_type=self.atom(kind), data=data)

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """No other client can move a window or the focus between a check and what it permits."""
        self.display.grab_server()
        try:
            yield
        finally:
            self.display.ungrab_server()
            self.display.sync()

    def capture(self, window: Window) -> tuple[Image.Image, dict[str, Any], bool]:
        """Its pixels and its frame, and whether a part is black for being covered."""
        if self.covers(window):
            self.activate(window, lambda: not self.covers(window))
            time.sleep(_REPAINT_S)  # Until it repaints, it shows what covered it.
        if self.display.screen().root_depth != 24:
            raise unavailable("only an X screen with a depth of 24 bits can be captured")
        with self.frozen():
            covers, frame = self.covers(window), self.frame(window)
            area, screen = Box(*frame["box"]), Box(*frame["screen"])
            if not area.meets(screen):
                raise not_found(f"the window of {window.names[1]} is off the screen")
            x, y = max(area.left, 0), max(area.top, 0)
            size = min(area.right, screen.right) - x, min(area.bottom, screen.bottom) - y
            try:
                pixels = self.root.get_image(x, y, *size, X.ZPixmap, 0xFFFFFFFF).data
            except error.BadMatch:
                raise unavailable("this X server gives no screenshots; is it Xwayland?") from None
        image = Image.new("RGB", (area.right - area.left, area.bottom - area.top))
        image.paste(
            Image.frombytes("RGB", size, pixels, "raw", "BGRX"), (x - area.left, y - area.top)
        )
        for left, top, right, bottom in covers:
            image.paste(0, (left - area.left, top - area.top, right - area.left, bottom - area.top))
        return image, frame, bool(covers)


def _stale() -> Failure:
    return invalid("the window has moved, changed size or closed; take a fresh screenshot")
