"""Who may look and act, with a stand-in for the helper."""

import os
import pty
import sys

import pytest

from atenea_wire.failure import Failure
from capability_harness import calls, settings
from harness import PROGRAMS
from reach_harness import attaching, shut_in, table

ARGS = ["-IS", PROGRAMS / "far_side.py", "list_apps", "inspect", "screenshot", "click", "type"]
HELPER = table(
    "orchestrator.desktop.process", command=sys.executable, args=ARGS, lifecycle="on_demand"
)


def test_the_lists_the_frames_and_the_look_then_act_rule(tmp_path):
    with shut_in(tmp_path) as atenea:
        atenea.start(attaching("desktop"), HELPER)
        chat, other = atenea.chat(), atenea.chat()

        def allow(**keys):
            atenea.settings(attaching("desktop"), HELPER, table("desktop", **keys))
            with atenea.call("reload") as call:
                list(call)

        assert len(chat.ok("desktop.apps")["apps"]) == 3
        assert "an empty list denies all" in chat.refused("desktop.screenshot", application="Gedit")

        allow(applications=["*"], action_applications=[])
        for name in ("keepassxc", "vault"):
            assert "is in `denied`" in chat.refused("desktop.inspect", application=name)
        assert "not_found" in chat.refused("desktop.inspect", application="absent")
        assert chat.ok("desktop.inspect", application="gedit")["truncated"] == "too deep"
        shot = chat.ok("desktop.screenshot", application="Gedit")
        assert chat.blocks[-1] == {"type": "image", "mimeType": "image/png", "data": "cG5n"}
        frame = {"application": "Gedit", "frame_id": shot["frame_id"]}
        click = {**frame, "x": 299, "y": 0}
        assert "`action_applications`" in other.refused("desktop.click", **click)

        allow(applications=["Gedit", "Term"])
        assert "look_then_act" in chat.refused("desktop.click", **click)
        assert "not in `applications`" in chat.refused("desktop.inspect", application="absent")
        assert "frame_id" in other.refused("desktop.click", application="Gedit", x=1, y=1)
        for bad in (
            {"x": 300},
            {"y": -1},
            {"clicks": 9},
            {"frame_id": "0"},
            {"application": "Term"},
        ):
            assert "invalid_input" in other.refused("desktop.click", **click | bad)
        for text in ("", "a\x1b", "a" * 5000):
            assert "invalid_input" in other.refused("desktop.type", **frame, text=text)

        words = ["desktop", "type", "--app=Gedit", f"--set=frame_id={shot['frame_id']}"]
        keyboard, terminal = pty.openpty()
        os.write(keyboard, b"n\ny\n")
        assert "not confirmed" in atenea(*words, "--set=text=no", stdin=terminal, code=5).stderr
        assert {name for name, _ in calls(atenea, "far")}.isdisjoint({"click", "type"})
        assert "s3cret" in atenea(*words, "--set=text=s3cret", stdin=terminal).stderr
        os.close(keyboard), os.close(terminal)
        assert calls(atenea, "far")[-1][1]["text"] == "s3cret"
        receipts = [path.read_text() for path in (atenea.state / "runs").glob("*.json")]
        assert "(redacted)" in "".join(receipts) and "s3cret" not in "".join(receipts)
        failed = next(text for text in receipts if "(redacted)" in text and '"failed"' in text)
        assert "was not kept" in atenea("resume", failed.split('"')[5], code=2).stderr

        allow(applications=["Gedit"], look_then_act=True)
        assert chat.ok("desktop.click", **click)["action_sent"]
        assert "look_then_act is on" in atenea("status").stdout
        allow(applications=["Gedit"], action_applications=["Term"])
        assert "not in `action_applications`" in other.refused("desktop.click", **click)

        atenea.change(attaching("desktop", client_effects=[]))
        assert "client_effects" in atenea("desktop", "apps", code=5).stderr
        assert "DISPLAY is not set" in atenea("ask", "desktop.apps", code=6).stdout


def test_the_overlay_is_refused_once_there_is_a_desktop_to_draw_it_on():
    overlay = table("desktop", visual_feedback=True)
    assert settings(attaching("local"), overlay)
    assert settings(attaching("desktop"), table("desktop", visual_feedback=False))
    with pytest.raises(Failure, match="visual_feedback: the overlay exists only on macOS"):
        settings(attaching("desktop"), overlay)
