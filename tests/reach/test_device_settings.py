"""The device settings that few write, and the marks on what a device shows."""

import json
import sys
import time

import pytest
from PIL import Image

from atenea.providers import desktop
from atenea.providers.frames import Frames
from atenea_wire.failure import Failure
from harness import PROGRAMS
from reach_harness import attaching, shut_in, table

SERIAL = "emulator-5554"


@pytest.mark.slow
def test_what_adb_shows_is_untrusted_and_a_slow_call_times_out(tmp_path):
    with shut_in(tmp_path) as atenea:
        adb, phone = atenea.home / "adb", atenea.home / "phone.json"
        adb.write_text(f"#!{sys.executable} -IS\n{(PROGRAMS / 'adb.py').read_text()}")
        adb.chmod(0o700)
        Image.new("RGB", (9, 9)).save(atenea.home / "screen.png")
        dump = '<hierarchy rotation="0"><node text="a" bounds="[0,0][9,9]"/></hierarchy>'
        phone.write_text(json.dumps({"link": 1, "dump": dump, "window": "w", "capture_s": 600}))
        keys = table("orchestrator.android", adb_binary=adb, helper_mode="adb", timeout="3s")
        atenea.start(attaching("android"), table("android", allowed_serials=[SERIAL]), keys)
        chat = atenea.chat()

        seen = chat.ok("android.inspect", serial=SERIAL)
        assert (seen["untrusted"], seen["observation_backend"]) == (True, "adb")
        probed = chat.ok("android.diagnose", serial=SERIAL)
        assert (probed["task_result"], probed["verified"]) == ("not_run", False)
        refusal = chat.refused("android.screenshot", serial=SERIAL)
        assert refusal.startswith("timeout") and "3s" in refusal


@pytest.mark.slow
def test_an_empty_denied_list_is_honoured_and_what_a_window_shows_is_untrusted(tmp_path):
    args = ["-IS", PROGRAMS / "far_side.py", "list_apps", "inspect", "screenshot"]
    helper = table(
        "orchestrator.desktop.process", command=sys.executable, args=args, lifecycle="on_demand"
    )
    with shut_in(tmp_path) as atenea:
        atenea.start(attaching("desktop"), helper, table("desktop", applications=["*"], denied=[]))
        chat = atenea.chat()
        for tool in ("desktop.inspect", "desktop.screenshot"):
            assert chat.ok(tool, application="keepassxc")["untrusted"]


def test_a_desktop_frame_lasts_two_minutes(monkeypatch):
    frames, began_s = Frames(), time.monotonic()
    id = frames.add("frame")
    monkeypatch.setattr(time, "monotonic", lambda: began_s + 119)
    assert frames.get(id, desktop._FRAME_TTL_S) == "frame"
    monkeypatch.setattr(time, "monotonic", lambda: began_s + 121)
    with pytest.raises(Failure, match="expired after 2m"):
        frames.get(id, desktop._FRAME_TTL_S)
