"""The `desktop` runner: who may look at what, and act on it. Its helper does the rest."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from typing import Any, TypeVar

from msgspec import Struct

from atenea.providers import helpers, replies
from atenea.providers.contract import Answer, FarSide, Host, Provider, Question
from atenea.providers.frames import Frames
from atenea.settings.decode import suggestion
from atenea.settings.reach import Desktop
from atenea.settings.values import Duration
from atenea_wire.failure import denied, invalid, not_found, unavailable

T = TypeVar("T")

_FRAME_TTL_S = 120.0  # A person may have to read and confirm the action.
_ACTING_SHARE = 0.75  # Of the timeout. No input may follow the report that a call has failed.
_TEXT_MAX_CHARS = 4096
_MODIFIERS = ("cmd", "shift", "alt", "ctrl")
_RANGES = {"clicks": (1, 3), "dx": (-100, 100), "dy": (-100, 100)}
_INSPECT_LIMITS = {"max_nodes": 2000, "max_bytes": 256 << 10, "max_depth": 60}
_SESSION_VARIABLES = ("DISPLAY", "XAUTHORITY", "DBUS_SESSION_BUS_ADDRESS")
_CHATS_MAX = 100_000
# The chats that have read a window. Not the runner's, since its restart must not absolve them.
_have_looked: dict[str, None] = {}


class _App(Struct):
    pid: int
    name: str  # The instance of its WM_CLASS
    frontmost: bool
    bundle_id: str = ""  # The class

    @property
    def names(self) -> tuple[str, str]:
        return self.bundle_id, self.name


class _Apps(Struct):
    apps: list[_App]


class _Shot(Struct):
    png_base64: str
    width: int
    height: int
    scale: str | float
    bytes: int
    frame: dict[str, Any] = {}  # Given back with each action, for the helper to check
    covered: bool = False


class _Tree(Struct):
    nodes: list[dict[str, Any]]
    truncated: str | None = None


class _Frame(Struct):
    app: _App
    size: tuple[int, int]
    frame: dict[str, Any]


def create(host: Host) -> Provider:
    return _Desktop(host)


class _Desktop:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._frames = Frames[_Frame]()

    async def answer(self, question: Question) -> Answer:
        verb = question.implementation.capability.removeprefix("desktop.")
        if verb == "apps":
            fields = _App.__struct_fields__
            rows = [
                {key: getattr(app, key) for key in fields} for app in await self._apps(question)
            ]
            return Answer(result={"apps": rows})
        if verb not in ("inspect", "screenshot"):
            return await self._act(verb, question)
        app = await self._readable(question)
        answer = await (self._inspect if verb == "inspect" else self._screenshot)(question, app)
        if question.session:
            _have_looked[question.session] = None
            if len(_have_looked) > _CHATS_MAX:
                del _have_looked[next(iter(_have_looked))]
        return answer

    async def _apps(self, question: Question) -> list[_App]:
        return (await self._call(question, "list_apps", {}, _Apps)).apps

    async def _readable(self, question: Question) -> _App:
        asked, table = question.payload["application"], question.settings.file.desktop
        _admit(table, [asked], acting=False)
        apps = await self._apps(question)
        if not (app := next((app for app in apps if _among([asked], app.names)), None)):
            hint = suggestion(asked, [app.bundle_id for app in apps]) or "; see desktop.apps"
            raise not_found(f"{asked[:100]!r} shows no window{hint}")
        _admit(table, app.names, acting=False)
        return app

    async def _inspect(self, question: Question, app: _App) -> Answer:
        budget_ms = round(question.settings.file.orchestrator.desktop.timeout * 500)
        arguments = {"roles": question.payload.get("roles", []), "budget_ms": budget_ms}
        tree = await self._call(question, "inspect", _of(app) | arguments | _INSPECT_LIMITS, _Tree)
        nodes = [node | {"app": app.name, "bundle_id": app.bundle_id} for node in tree.nodes]
        result = {"nodes": nodes, "count": len(nodes), "untrusted": True}
        cut = {"truncated": tree.truncated} if tree.truncated else {}
        return Answer(result=result | cut, cut=tree.truncated or None)

    async def _screenshot(self, question: Question, app: _App) -> Answer:
        shot = await self._call(question, "screenshot", _of(app), _Shot)
        result = {
            "application": question.payload["application"],
            "bundle_id": app.bundle_id,
            "frame_id": self._frames.add(_Frame(app, (shot.width, shot.height), shot.frame)),
            "width": shot.width,
            "height": shot.height,
            "scale": str(shot.scale),
            "bytes": shot.bytes,
            "untrusted": True,
            "png_base64": shot.png_base64,
        }
        notices = ["what other applications cover of the window is black"] * shot.covered
        return Answer(result=result, notices=notices)

    async def _act(self, verb: str, question: Question) -> Answer:
        arguments, table = dict(question.payload), question.settings.file.desktop
        asked = arguments.pop("application")
        _admit(table, [asked], acting=True)
        if question.session in _have_looked and not table.look_then_act:
            raise denied(
                "this chat has read a window, and so may not act on one; a person can, with "
                "`atenea desktop`, or can write look_then_act = true under [desktop]"
            )
        frame = self._frames.get(arguments.pop("frame_id", ""), _FRAME_TTL_S)
        if not _among([asked], frame.app.names):
            raise invalid("frame_id: the frame is of another application")
        _admit(table, frame.app.names, acting=True)
        _check(verb, arguments, frame.size)
        allowed_s = question.settings.file.orchestrator.desktop.timeout * _ACTING_SHARE
        arguments |= {"frame": frame.frame, "until_s": time.monotonic() + allowed_s}
        await self._call(question, verb, arguments | _of(frame.app), dict)
        result = {"did": verb, "application": asked, "bundle_id": frame.app.bundle_id}
        return Answer(result=result | {"action_sent": True})

    async def _call(
        self, question: Question, tool: str, arguments: dict[str, Any], shape: type[T]
    ) -> T:
        reply = await self._helper(question).call(tool, arguments)
        if reply.get("isError"):
            raise helpers.failure_of(reply, lambda said: unavailable(f"the helper failed: {said}"))
        return replies.shaped(reply, shape, "the desktop helper")

    def _helper(self, question: Question) -> FarSide:
        if question.settings.file.orchestrator.desktop.process:
            return self._host.far_side()
        helpers.require("desktop", "the desktop runner", "Xlib", "jeepney", "PIL")
        source = question.environment if question.environment.get("DISPLAY") else os.environ
        env = {name: source[name] for name in _SESSION_VARIABLES if name in source}
        command = helpers.argv("x11")
        return self._host.helper("x11", command=command, env=env, idle_timeout=Duration(300))


def _of(app: _App) -> dict[str, Any]:
    return {"pid": app.pid, "bundle_id": app.bundle_id, "app": app.name}


def _among(names: Iterable[str], listed: Iterable[str]) -> bool:
    return not set(map(str.casefold, names)).isdisjoint(map(str.casefold, filter(None, listed)))


def _admit(table: Desktop, names: Iterable[str], *, acting: bool) -> None:
    """`names` are all of one application."""
    who = repr(next(iter(names))[:100])
    if _among(names, table.denied):
        raise denied(f"{who} is in `denied` under [desktop]")
    own = acting and table.action_applications is not None
    key = "action_applications" if own else "applications"
    if (listed := getattr(table, key)) != ("*",) and not _among(names, listed):
        empty = "" if listed else ", and an empty list denies all"
        raise denied(f"{who} is not in `{key}` under [desktop]{empty}")


def _check(verb: str, arguments: dict[str, Any], size: tuple[int, int]) -> None:
    for name, value in arguments.items():
        axis = name.rpartition("_")[2]
        bounds = (0, size[axis == "y"] - 1) if axis in ("x", "y") else _RANGES.get(name)
        if bounds and not bounds[0] <= value <= bounds[1]:
            inside = ", which is inside the window" * (name not in _RANGES)
            raise invalid(f"{name}: give from {bounds[0]} to {bounds[1]}{inside}")
    if verb == "scroll" and not (arguments.get("dx") or arguments.get("dy")):
        raise invalid("give dx or dy, in notches of the wheel")
    if verb == "type":
        if not 1 <= len(text := arguments["text"]) <= _TEXT_MAX_CHARS:
            raise invalid(f"text: give from 1 to {_TEXT_MAX_CHARS:,} characters")
        arguments["text"] = text = text.replace("\r\n", "\n")
        if any(c not in "\n\t" and (c < " " or "\x7f" <= c < "\xa0") for c in text):
            raise invalid("text: it holds a control character; press keys with desktop.key")
    if not set(arguments.get("modifiers", ())) <= set(_MODIFIERS):
        raise invalid(f"modifiers: choose from {', '.join(_MODIFIERS)}")
