"""The `android` runner: reading and driving a device over adb."""

from __future__ import annotations

import asyncio
import base64
import hashlib
import re
import struct
from collections import defaultdict
from typing import Any

from msgspec import Struct

from atenea.providers import helpers
from atenea.providers.android import views
from atenea.providers.android.programs import Device, Programs, of_one_device
from atenea.providers.contract import Answer, Host, Provider, Question
from atenea.providers.frames import Frames
from atenea_supervision.spawner import Command
from atenea_wire.failure import Failure, Kind, denied, invalid, not_found, unavailable

_KEYS = {
    **{name: name.upper() for name in ("back", "home", "enter", "tab", "escape")},
    **{name: f"DPAD_{name.upper()}" for name in ("up", "down", "left", "right")},
    "recents": "APP_SWITCH",
    "delete": "DEL",
}
_SAFE_TEXT = re.compile(r"[A-Za-z0-9 .,_@:/+=-]{1,512}")  # None means anything to a shell.
_REFUSAL = re.compile(r"exception|error|denied|denial|not allowed|killed", re.IGNORECASE)
_PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_ADAPTIVE_MAX_PIXELS = 1280
_SAID_MAX_CHARS = 2000
_NO_HELPER = "this version has no on-device helper"
_RETAKE = "take a fresh screenshot"


class _Frame(Struct, frozen=True):
    serial: str
    connection: str
    size: tuple[int, int]
    digest: bytes
    scene: tuple[str, str] | None  # The focused window and the orientation, if it is semantic


def create(host: Host) -> Provider:
    return _Android(host)


class _Android:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._programs = Programs(host)
        self._frames = Frames[_Frame]()
        self._present: set[str] = set()
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def close(self) -> None:
        await self._programs.close()

    async def answer(self, question: Question) -> Answer:
        verb = question.implementation.capability.removeprefix("android.")
        allowed = question.settings.file.android.allowed_serials
        if verb == "devices":
            found = await self._programs.devices(question)
            rows = [_row(serial, device, serial in allowed) for serial, device in found.items()]
            return Answer(result={"devices": rows})
        serial = question.payload["serial"]
        # A mirror can be closed even after its device has left the list.
        if serial not in allowed and not (verb == "unmirror" and self._programs.mirrors(serial)):
            raise denied(f"{serial[:100]!r} is not in `allowed_serials` under [android]")
        async with self._turns[serial]:
            result = {"serial": serial} | await self._serve(verb, question, serial)
        return Answer(result=result, cut=result.get("truncated"))

    async def _serve(self, verb: str, question: Question, serial: str) -> dict[str, Any]:
        if verb == "unmirror":
            stopped = await self._programs.unmirror(serial)
            return {"did": "unmirror" if stopped else "nothing: it was not mirrored"}
        mode = question.settings.file.orchestrator.android.helper_mode
        if mode == "helper":
            raise denied(f'helper_mode is "helper", and {_NO_HELPER}; write "auto" or "adb"')
        if verb in ("tap", "swipe", "type", "key"):
            await self._act(verb, question, serial)
            return {"did": verb}
        backend = {"helper_mode": mode, "selected_backend": "adb"}
        observed = _declared(question, backend, observation_backend="adb", untrusted=True)
        if verb == "screenshot":
            return await self._screenshot(question, serial) | observed
        views.region_of(question.payload)
        if verb != "inspect" or serial not in self._present:  # It says itself that one has left.
            await self._device(question, serial)
        if verb == "mirror":
            pid, running = await self._programs.mirror(question, serial)
            return {"did": verb, "pid": pid, "already_running": running}
        if verb == "diagnose":
            reason = _NO_HELPER if mode == "auto" else "the settings choose adb"
            return _declared(
                question, backend, reason=reason, task_result="not_run", verified=False
            )
        return await self._inspect(question) | observed

    async def _device(self, question: Question, serial: str) -> Device:
        """One device's absence says nothing about adb, so it is never `unavailable`."""
        self._present.discard(serial)
        if not (device := (await self._programs.devices(question)).get(serial)):
            raise not_found(f"{serial} is not attached; see android.devices")
        if device.state != "device":
            raise not_found(f'{serial} is attached, but its state is "{device.state}"')
        self._present.add(serial)
        return device

    async def _look(self, question: Question, serial: str) -> tuple[Device, bytes]:
        """Both at once, unless adb's server may have to be started first."""
        if serial not in self._present:
            return await self._device(question, serial), await self._capture(question)
        png, device = await asyncio.gather(  # The capture is the slower, and so starts first.
            self._capture(question), self._device(question, serial), return_exceptions=True
        )
        if isinstance(device, BaseException):
            raise device
        if isinstance(png, BaseException):
            raise png
        return device, png

    async def _inspect(self, question: Question) -> dict[str, Any]:
        found = list((await self._hierarchy(question)).filtered(question.payload))
        rows = [view.row(question.payload["serial"]) for view in found[: views.NODES_MAX]]
        result = {"nodes": rows, "count": len(rows)}
        if len(rows) < len(found):
            result["truncated"] = f"the first {len(rows):,} of {len(found):,} nodes; add a filter"
        return result

    async def _screenshot(self, question: Question, serial: str) -> dict[str, Any]:
        payload = question.payload
        if (resolution := payload.get("resolution", "native")) not in ("native", "adaptive"):
            raise invalid("resolution: write native or adaptive")
        device, source = await self._look(question, serial)
        png = source
        size, scene = _size(source), None
        if payload.get("semantic"):
            scene = await self._window(question), (await self._hierarchy(question)).rotation
        if resolution == "adaptive" and max(size) > _ADAPTIVE_MAX_PIXELS:
            png = await self._shrink(source)
        digest = hashlib.sha256(source).digest()
        frame = _Frame(serial, device.connection, size, digest, scene)
        return {
            "frame_id": self._frames.add(frame),
            **dict(zip(("width", "height"), size, strict=True)),
            **dict(zip(("image_width", "image_height"), _size(png), strict=True)),
            **({"window": scene[0], "orientation": scene[1]} if scene else {}),
            "bytes": len(png),
            "source_bytes": len(source),
            "scaled": png is not source,
            "semantic": bool(scene),
            "legacy_base64": payload.get("legacy_base64", False),
            "png_base64": base64.b64encode(png).decode(),
        }

    async def _shrink(self, png: bytes) -> bytes:
        # Native screenshots still work, so it is not `unavailable`.
        helpers.require("android", 'resolution = "adaptive"', "PIL", kind=Kind.INVALID_INPUT)
        argv = [*helpers.argv("shrink"), str(_ADAPTIVE_MAX_PIXELS)]
        ran = await self._host.run(Command(argv, "/", {}), png)
        if ran.code != 0:
            raise unavailable(f"the screenshot could not be scaled\n{ran.err}")
        return ran.out

    async def _act(self, verb: str, question: Question, serial: str) -> None:
        payload, selector = question.payload, question.payload.get("selector")
        words = _input_words(verb, payload)
        ttl_s = question.settings.file.orchestrator.android.frame_ttl
        frame = self._frames.get(payload["frame_id"], ttl_s)
        if frame.serial != serial:
            raise invalid("frame_id: the frame is of another device")
        if selector and not frame.scene:
            raise invalid("selector: it needs the frame of a screenshot with semantic = true")
        for name, value in payload.items():
            axis = name.rpartition("_")[2]
            if axis in ("x", "y") and not 0 <= value < (end := frame.size[axis == "y"]):
                raise invalid(f"{name}: give from 0 to {end - 1}, which is on the screen")
        self._frames.spend(payload["frame_id"])
        device, png = await self._look(question, serial)
        if device.connection != frame.connection:
            raise invalid(f"the device has reconnected since the frame; {_RETAKE}")
        if selector:
            if _size(png) != frame.size:
                raise invalid(f"the screen's size has changed since the frame; {_RETAKE}")
            centre = await self._target(verb, question, frame)
            words += map(str, centre if verb == "tap" else ())
        elif hashlib.sha256(png).digest() != frame.digest:
            raise invalid(f"the screen has changed since the frame; {_RETAKE}, or use a selector")
        elif verb == "type":
            (await self._hierarchy(question)).check_typing()
        await self._send(question, words)

    async def _send(self, question: Question, words: list[str]) -> None:
        try:
            ran = await self._programs.on_device(question, "shell", "input", *words)
            said = f"{ran.out.decode(errors='replace')}\n{ran.err}".strip()
            if _REFUSAL.search(said):  # With status 0, on some vendors' builds
                raise denied(f"the device refused the input\n{said}")
        except Failure as failure:
            said = failure.message
            if words[0] == "text":  # A device may repeat it, as sent or as it read it.
                said = re.sub(re.escape(words[1]).replace("%s", "(?:%s| )"), "(the text)", said)
            raise Failure(failure.kind, said[:_SAID_MAX_CHARS]) from None

    async def _target(self, verb: str, question: Question, frame: _Frame) -> tuple[int, int]:
        hierarchy, screen = await self._hierarchy(question), views.Box(0, 0, *frame.size)
        if (await self._window(question), hierarchy.rotation) != frame.scene:
            raise invalid(f"the window or the orientation has changed since the frame; {_RETAKE}")
        view = hierarchy.only(question.payload["selector"], screen)
        if verb == "type":
            hierarchy.check_typing(view)
        return (view.shown_in(screen) or screen).centre

    async def _capture(self, question: Question) -> bytes:
        out = (await self._programs.on_device(question, "exec-out", "screencap", "-p")).out
        start = out.find(_PNG, 0, 4096)  # A device with several displays warns first.
        if start < 0 or b"IEND" not in out[-64:]:
            raise of_one_device(f"screencap gave no whole PNG: {out[:100]!r}")
        return out[start:]

    async def _hierarchy(self, question: Question) -> views.Hierarchy:
        words = ("exec-out", "uiautomator", "dump", "/dev/tty")
        dump = (await self._programs.on_device(question, *words)).out
        return await asyncio.to_thread(views.parse, dump)

    async def _window(self, question: Question) -> str:
        out = (await self._programs.on_device(question, "shell", "dumpsys", "window")).out
        names = (name.strip() for name in re.findall(rb"mCurrentFocus=(.*)", out))
        if not (name := next((name for name in names if name != b"null"), None)):
            raise not_found("the device has no focused window")
        return str(name.decode(errors="replace"))


def _input_words(verb: str, payload: dict[str, Any]) -> list[str]:
    """For `input`. A tap by selector still lacks its point."""
    if "selector" in payload and not any(payload["selector"].values()):
        raise invalid("selector: give resource_id, text or content_desc")
    if verb == "tap":
        point = [str(payload[name]) for name in ("x", "y") if name in payload]
        if len(point) != (0 if "selector" in payload else 2):
            raise invalid("give either x and y, or a selector")
        return ["tap", *point]
    if verb == "swipe":
        if not 50 <= (duration_ms := payload.get("duration_ms", 300)) <= 5000:
            raise invalid("duration_ms: give from 50 to 5000")
        ends = (payload[name] for name in ("from_x", "from_y", "to_x", "to_y"))
        return ["swipe", *map(str, (*ends, duration_ms))]
    if verb == "type":
        if not _SAFE_TEXT.fullmatch(payload["text"]):
            raise invalid("text: give 1 to 512 ASCII letters, digits, spaces and . , _ @ : / + = -")
        return ["text", payload["text"].replace(" ", "%s")]
    if not (code := _KEYS.get(payload["key"].lower())):
        raise invalid(f"a key is one of {', '.join(_KEYS)}")
    return ["keyevent", f"KEYCODE_{code}"]


def _declared(question: Question, fields: dict[str, Any], **more: Any) -> dict[str, Any]:
    """A catalog that was written out by an earlier version lacks some of these."""
    output = question.settings.catalog.capability(question.implementation.capability).output
    names = {field.name for field in output}
    return {name: value for name, value in (fields | more).items() if name in names}


def _size(png: bytes) -> tuple[int, int]:
    return struct.unpack_from(">II", png, len(_PNG))


def _row(serial: str, device: Device, allowed: bool) -> dict[str, Any]:
    kind = "emulator" if serial.startswith("emulator-") else "physical"
    facts = {k: v for k, v in device.facts.items() if k in ("model", "product", "device")}
    return {"serial": serial, "state": device.state, "allowed": allowed, "kind": kind, **facts}
