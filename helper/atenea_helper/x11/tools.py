"""The tools of the X11 helper. The allow-lists are the runner's business."""

from __future__ import annotations

import base64
import io
import math
import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from Xlib import X, error
from Xlib.ext import xtest

from atenea.providers import serving
from atenea_helper.x11 import accessibility, keyboard
from atenea_helper.x11.windows import Box, Screen, Window
from atenea_wire.failure import Failure, Kind, denied, not_found, unavailable

Arguments = dict[str, Any]
_DRAG_STEPS = 10


def list_apps(screen: Screen, _: Arguments) -> object:
    fronts: dict[tuple[str, str], Window] = {}
    for window in screen.windows():
        if window.names[1] and not window.popup:
            fronts.setdefault(window.names, window)
    rows = [
        {"pid": screen.pid(window), "name": name, "bundle_id": id, "frontmost": not position}
        for position, ((name, id), window) in enumerate(fronts.items())
    ]
    return {"apps": rows}


def screenshot(screen: Screen, arguments: Arguments) -> object:
    image, frame, covered = screen.capture(screen.front(_names(arguments)))
    image.save(png := io.BytesIO(), "PNG", compress_level=2)
    result = {"width": image.width, "height": image.height, "scale": "1", "bytes": png.tell()}
    text = base64.b64encode(png.getbuffer()).decode()
    return result | {"png_base64": text, "frame": frame, "covered": covered}


def point(verb: str, screen: Screen, arguments: Arguments) -> object:
    window = _target(screen, arguments)
    prefixes = ("from_", "to_") if verb == "drag" else ("",)
    left, top, *_ = arguments["frame"]["box"]
    points = [(left + arguments[f"{p}x"], top + arguments[f"{p}y"]) for p in prefixes]

    def is_clear() -> bool:
        dots = [Box(x, y, x + 1, y + 1) for x, y in points]
        return not any(dot.meets(cover) for cover in screen.covers(window) for dot in dots)

    if not is_clear():
        screen.activate(window, is_clear)
    send = partial(xtest.fake_input, screen.display)
    with screen.frozen():
        _target(screen, arguments)
        for x, y in reversed(points):
            send(X.MotionNotify, x=x, y=y)
            at = screen.root.query_pointer()
            if (at.root_x, at.root_y) != (x, y) or not screen.owns(window, screen.at_pointer()):
                raise denied("the point is off the screen, or under another application's window")
        if verb == "drag":
            (x, y), (to_x, to_y) = points
            send(X.ButtonPress, 1)
            for step in range(1, _DRAG_STEPS + 1):
                across, down = ((end * step) // _DRAG_STEPS for end in (to_x - x, to_y - y))
                send(X.MotionNotify, x=x + across, y=y + down)
            send(X.ButtonRelease, 1)
        buttons = [1] * arguments.get("clicks", 1) * (verb == "click")
        for axis, (back, forth) in (("dy", (4, 5)), ("dx", (6, 7))):
            buttons += [back] * -arguments.get(axis, 0) + [forth] * arguments.get(axis, 0)
        for button in buttons:
            send(X.ButtonPress, button)
            send(X.ButtonRelease, button)
    return {}


def type_text(screen: Screen, arguments: Arguments) -> object:
    window, text, typed = _focused(screen, arguments), arguments["text"], 0

    def on_sent(keys: int) -> None:
        nonlocal typed
        if (typed := typed + keys) < len(text):
            _await_reading(screen, window, arguments)

    try:
        _await_reading(screen, window, arguments)
        # A tab or a new line may move the focus, so it is judged again after each.
        for piece in re.findall(r"[^\t\n]*[\t\n]|[^\t\n]+", text):
            accessibility.refuse_password_field(screen, arguments["pid"])
            _check_time(arguments)
            keyboard.press(screen, window, list(map(keyboard.keysym_of, piece)), on_sent=on_sent)
    except Failure as failure:
        said = f"{failure.message}; {typed:,} characters were typed"
        if failure.kind is Kind.NOT_FOUND:
            raise denied(f"cannot tell whether the focus is in a password field: {said}") from None
        raise Failure(failure.kind, said) from None
    return {"typed": typed}


def press_key(screen: Screen, arguments: Arguments) -> object:
    keysym, window = keyboard.keysym_of(arguments["key"]), _focused(screen, arguments)
    if keysym not in keyboard.LEAVING:
        try:
            _await_reading(screen, window, arguments)
            accessibility.refuse_password_field(screen, arguments["pid"])
        except Failure as failure:
            if failure.kind is not Kind.NOT_FOUND:
                raise
    _check_time(arguments)
    keyboard.press(screen, window, [keysym], arguments.get("modifiers", ()))
    return {"pressed": True}


def _await_reading(screen: Screen, window: Window, arguments: Arguments) -> None:
    """Until then, a key that is still on its way could move the focus."""
    _check_time(arguments)
    while not screen.settle(window):
        _check_time(arguments)


def _check_time(arguments: Arguments) -> None:
    """`until_s` is on the monotonic clock, which all processes share."""
    if time.monotonic() > arguments.get("until_s", math.inf):
        raise Failure(Kind.TIMEOUT, "the time ran out (see orchestrator.desktop.timeout)")


def _names(arguments: Arguments) -> tuple[str, str]:
    return arguments["app"], arguments["bundle_id"]


def _target(screen: Screen, arguments: Arguments) -> Window:
    _check_time(arguments)
    if not screen.display.has_extension(xtest.extname):
        raise unavailable("this X server has no XTEST extension, so no input can be sent")
    return screen.framed(arguments["frame"], _names(arguments))


def _focused(screen: Screen, arguments: Arguments) -> Window:
    if not screen.has_focus(window := _target(screen, arguments)):
        screen.activate(window, lambda: screen.has_focus(window))
    return window


class _Session:
    """Opens the display at the first call, and again after it is lost."""

    _screen: Screen | None = None

    def run(self, tool: Callable[[Screen, Arguments], object], arguments: Arguments) -> object:
        try:
            self._screen = self._screen or Screen()
            self._screen.events()
            return tool(self._screen, arguments)
        except error.ConnectionClosedError:
            self._screen = None
            raise unavailable("the X server closed the connection") from None
        except (error.BadWindow, error.BadDrawable):
            raise not_found("a window closed during the call; take a fresh screenshot") from None


def main() -> None:
    tools: dict[str, Callable[[Screen, Arguments], object]] = {
        "list_apps": list_apps,
        "inspect": accessibility.inspect,
        "screenshot": screenshot,
        "type": type_text,
        "key": press_key,
        **{verb: partial(point, verb) for verb in ("click", "move", "drag", "scroll")},
    }
    session = _Session()
    serving.serve("atenea-x11", {name: partial(session.run, tool) for name, tool in tools.items()})
