"""The `android` runner: on a stand-in adb, and on the real one with no device."""

import base64
import contextlib
import io
import json
import os
import random
import shutil
import sys
from functools import partial

import pytest
from PIL import Image

from atenea.providers.android import views
from atenea_wire.failure import Failure
from capability_harness import calls
from harness import PROGRAMS, alive, eventually, gone
from reach_harness import attaching, shut_in, table

SERIAL = "emulator-5554"
ALLOWED = table("android", allowed_serials=[SERIAL, "R58M", "absent"])
DUMP = """<?xml version='1.0' encoding='UTF-8' standalone='yes' ?><hierarchy rotation="0">
<node bounds="[0,0][100,2560]" enabled="true">
<node text="Send é" resource-id="a:id/send" focused="true" enabled="true" bounds="[10,10][50,30]"/>
<node text="Twin" enabled="true" bounds="[0,40][9,50]"/>
<node text="Twin" enabled="true" bounds="[0,60][9,70]"/>
<node text="Off" enabled="false" bounds="[0,80][9,90]"/>
<node text="Away" enabled="true" bounds="[0,3000][9,3010]"/>
<node text="pw" content-desc="PIN" password="true" enabled="true" bounds="[0,100][9,110]"/>
</node></hierarchy>"""


class Phone:
    def __init__(self, atenea):
        self.atenea = atenea
        (adb := atenea.home / "adb").write_text(
            f"#!{sys.executable} -IS\n{(PROGRAMS / 'adb.py').read_text()}"
        )
        adb.chmod(0o700)
        self.binaries = {"adb_binary": adb, "scrcpy_binary": adb}
        self.show()
        atenea.start(*self.blocks())
        self.chat = atenea.chat()
        self.ok = partial(self.chat.ok, serial=SERIAL)
        self.refused = partial(self.chat.refused, serial=SERIAL)

    def blocks(self, allowed=ALLOWED, **keys):
        return attaching("android"), allowed, table("orchestrator.android", **self.binaries | keys)

    def show(self, colour="red", **state):
        Image.new("RGB", (100, 2560), colour).save(self.atenea.home / "screen.png")
        state = {"link": 1, "dump": DUMP, "window": "Window{1 u0 a/.Main}", **state}
        (self.atenea.home / "phone.json").write_text(json.dumps(state))

    def frame(self, **options):
        return self.ok("android.screenshot", **options)["frame_id"]

    def inputs(self):
        return [words[4:] for words in calls(self.atenea, "adb") if words[3:4] == ["input"]]


def test_a_device_is_read_driven_and_mirrored(tmp_path):
    with shut_in(tmp_path) as atenea:
        phone = Phone(atenea)
        checks = looking, acting, echoes, stale_frames, selectors, mirroring, turns, other_settings
        for check in checks:
            phone.show()
            check(phone)


def looking(phone):
    rows = phone.chat.ok("android.devices")["devices"]
    assert [(row["serial"], row["state"], row["allowed"]) for row in rows] == [
        *((SERIAL, "device", True), ("R58M", "unauthorized", True), ("OTHER", "device", False))
    ]
    for serial, why in {
        "OTHER": "allowed_serials",
        "R58M": "unauthorized",
        "absent": "not att",
    }.items():
        assert why in phone.refused("android.screenshot", serial=serial)
    for verb, more in {"inspect": {}, "mirror": {}, "key": {"frame_id": "0", "key": "up"}}.items():
        assert "allowed_serials" in phone.refused(f"android.{verb}", serial="OTHER", **more)
    assert phone.ok("android.diagnose")["selected_backend"] == "adb"
    assert "png_base64" not in phone.ok("android.screenshot")
    png = (phone.atenea.home / "screen.png").read_bytes()
    assert base64.b64decode(phone.chat.blocks[-1]["data"]) == png
    shot = phone.ok("android.screenshot", resolution="adaptive", legacy_base64=True)
    assert (shot["height"], shot["image_height"], shot["scaled"]) == (2560, 1280, True)
    assert Image.open(io.BytesIO(base64.b64decode(shot["png_base64"]))).size == (50, 1280)

    def texts(**filters):
        return [node.get("text") for node in phone.ok("android.inspect", **filters)["nodes"]]

    assert texts() == [None, "Send é", "Twin", "Twin", "Off", "Away", None]
    assert texts(visible_only=True, text_contains="w") == ["Twin", "Twin"]
    assert texts(region="[0,0][99,45]", resource_id="a:id/send") == ["Send é"]
    assert "invalid_input" in phone.refused("android.inspect", region="top")
    phone.show(dump="ERROR: could not get idle state.")
    assert "idle state" in phone.refused("android.inspect")


def acting(phone):
    frame = phone.frame()
    for text in ("a;id", "$(id)", "it's", "5%s", "é", "a\n", "", "a" * 513):
        assert "invalid_input" in phone.refused("android.type", frame_id=frame, text=text)
    for point in ({"x": 100, "y": 0}, {"x": 1}, {"x": 1, "y": 1, "selector": {"text": "a"}}):
        assert "invalid_input" in phone.refused("android.tap", frame_id=frame, **point)
    phone.ok("android.type", frame_id=frame, text="hi me@a.b")
    assert "spent" in phone.refused("android.key", frame_id=frame, key="back")
    phone.ok("android.swipe", frame_id=phone.frame(), from_x=1, from_y=2, to_x=3, to_y=4)
    phone.show(input_says="java.lang.SecurityException: Injecting input events")
    assert "SecurityException" in phone.refused(
        "android.key", frame_id=phone.frame(), key="recents"
    )
    unfocused = DUMP.replace('focused="true"', "")
    for dump, why in {
        unfocused.replace("password=", 'focused="true" password='): "password field",
        unfocused: "no field has the focus",
        "ERROR: null root node": "null root node",
    }.items():
        phone.show(dump=dump)
        assert why in phone.refused("android.type", frame_id=phone.frame(), text="pin")
    assert phone.inputs() == [
        ["text", "hi%sme@a.b"],
        ["swipe", "1", "2", "3", "4", "300"],
        ["keyevent", "KEYCODE_APP_SWITCH"],
    ]


def echoes(phone):
    for said, status in (("Error: my s3cret", 0), ("cannot type my%ss3cret", 1)):
        phone.show(input_says=said, input_status=status)
        assert "(the text)" in phone.refused(
            "android.type", frame_id=phone.frame(), text="my s3cret"
        )
    stored = (path.read_bytes() for path in phone.atenea.state.rglob("*") if path.is_file())
    assert not any(b"s3cret" in data for data in stored)


def stale_frames(phone):
    first, second, sent = phone.frame(), phone.frame(), phone.inputs()
    assert "another device" in phone.refused("android.tap", serial="R58M", frame_id=first, x=1, y=1)
    phone.show("blue")
    assert "screen has changed" in phone.refused("android.tap", frame_id=first, x=1, y=1)
    phone.show(link=2)
    assert "reconnected" in phone.refused("android.tap", frame_id=second, x=1, y=1)
    assert phone.inputs() == sent


def selectors(phone):
    frames = [phone.frame(semantic=True) for _ in range(6)]
    phone.show("blue", dump=DUMP.replace("[10,10][50,30]", "[20,200][60,220]"))
    phone.ok("android.tap", frame_id=frames.pop(), selector={"text": "Send é"})
    for text, why in {"Twin": "2 controls", "Off": "no visible"}.items():
        assert why in phone.refused("android.tap", frame_id=frames.pop(), selector={"text": text})
    pin = {"selector": {"content_desc": "PIN"}, "text": "1"}
    assert "password field" in phone.refused("android.type", frame_id=frames.pop(), **pin)
    phone.show(window="Window{2 u0 b/.Pay}")
    assert "window or the" in phone.refused("android.type", frame_id=frames.pop(), **pin)
    phone.show(dump=DUMP.replace('rotation="0"', 'rotation="1"'))
    assert "the orientation" in phone.refused("android.type", frame_id=frames.pop(), **pin)
    assert phone.inputs()[-1] == ["tap", "40", "210"]


def mirroring(phone):
    pid = phone.ok("android.mirror")["pid"]
    assert phone.ok("android.mirror")["already_running"] and alive(pid)
    fixed = ["-s", SERIAL, "--no-audio", "--window-title", f"Atenea {SERIAL}"]
    eventually(lambda: fixed in calls(phone.atenea, "adb"))
    assert phone.ok("android.unmirror")["did"] == "unmirror" and gone(pid)
    pid = phone.ok("android.mirror")["pid"]
    phone.atenea("restart", "runners/android")
    assert gone(pid)
    pid = phone.ok("android.mirror")["pid"]
    phone.atenea.change(*phone.blocks(allowed=""))
    assert phone.ok("android.unmirror")["did"] == "unmirror" and gone(pid)
    assert "allowed_serials" in phone.refused("android.unmirror")
    phone.atenea.change(*phone.blocks())
    phone.show(scrcpy_error="no display")
    assert "no display" in phone.refused("android.mirror")


def turns(phone):
    """A device's calls wait for each other, and not for another device's."""
    phone.atenea.change(*phone.blocks(table("android", allowed_serials=[SERIAL, "OTHER"])))
    os.mkfifo(pipe := phone.atenea.home / "hold")
    phone.show(held=SERIAL)
    asked = [
        {"name": f"android.{v}", "arguments": {"serial": SERIAL}} for v in ("screenshot", "inspect")
    ]
    held = phone.chat.send("tools/call", asked[0])
    with pipe.open("w"):
        before = len(calls(phone.atenea, "adb"))
        waiting = phone.chat.send("tools/call", asked[1])
        assert phone.ok("android.screenshot", serial="OTHER")["serial"] == "OTHER"
        assert not any("uiautomator" in words for words in calls(phone.atenea, "adb")[before:])
    assert not any(phone.chat.answer(id)["result"]["isError"] for id in (held, waiting))


def other_settings(phone):
    phone.atenea.change(*phone.blocks(frame_ttl="1ms"))
    frame = phone.frame()
    phone.ok("android.diagnose")
    assert "expired" in phone.refused("android.key", frame_id=frame, key="back")
    phone.atenea.change(*phone.blocks(helper_mode="helper", adb_binary="no-such-adb"))
    assert "no on-device helper" in phone.refused("android.screenshot")
    assert "install adb" in phone.chat.refused("android.devices")


@pytest.mark.slow
def test_the_real_adb_finds_no_device_and_its_server_is_supervised(tmp_path):
    assert shutil.which("adb"), "run .ci/packages"
    with shut_in(tmp_path) as atenea:
        atenea.start(attaching("android"), ALLOWED, env={"TMPDIR": str(tmp_path)})
        chat = atenea.chat()
        assert chat.ok("android.devices") == {"devices": []}
        server = atenea.node("runners/android")["pid"]
        assert "is not attached" in chat.refused("android.screenshot", serial=SERIAL)
        assert atenea.node("runners/android")["pid"] == server and alive(server)
        atenea("restart", "runners/android")
        assert gone(server)
        assert chat.ok("android.devices") == {"devices": []}


def test_a_damaged_hierarchy_is_read_or_refused():
    dice, read = random.Random(7), 0
    for _ in range(500):
        dump, at = bytearray(DUMP.encode()), dice.randrange(len(DUMP))
        dump[at : at + dice.randrange(3)] = dice.choice([b"", b"-", b"9" * 5000, dice.randbytes(1)])
        with contextlib.suppress(Failure):
            found = views.parse(bytes(dump)).filtered({"visible_only": True})
            read += all(view.row(SERIAL)["serial"] == SERIAL for view in found)
    assert 100 < read < 500
    with pytest.raises(Failure, match="50,000 tags"):
        views.parse(b"<hierarchy>" + b"<a/>" * 50_000 + b"</hierarchy>")
