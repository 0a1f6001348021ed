"""The X11 helper, on GTK windows under Xvfb, with and without a window manager."""

import base64
import contextlib
import io
import os
import pty
import re
import select
import sys

import pytest
from PIL import Image

from desk_harness import Desk, heard, next_line
from harness import PROGRAMS, eventually
from reach_harness import attaching, shut_in, table

pytestmark = pytest.mark.slow
RED = (255, 0, 0)


@pytest.fixture(scope="module", params=["bare", "openbox"])
def desk(request, tmp_path_factory):
    with shut_in(tmp_path_factory.mktemp("x")) as atenea, contextlib.ExitStack() as stack:
        desk = Desk(atenea, stack)
        if managed := request.param == "openbox":
            next_line(desk.run("openbox", "--startup", "echo started"))
        desk.demo, desk.managed = desk.form("Demo", 100, 100), managed
        session = {name: desk.env[name] for name in ("DISPLAY", "DBUS_SESSION_BUS_ADDRESS")}
        rules = table("desktop", applications=["*"], look_then_act=True)
        atenea.start(attaching("desktop"), rules, env=session)
        desk.chat = atenea.chat()
        yield desk


def look(desk, name="Demo"):
    shot = desk.chat.ok("desktop.screenshot", application=name)
    image = Image.open(io.BytesIO(base64.b64decode(shot["png_base64"])))
    return image, {"application": name, "frame_id": shot["frame_id"]}


def test_it_lists_captures_and_reads_a_window(desk):
    (app,) = desk.chat.ok("desktop.apps")["apps"]
    assert app == {
        "pid": desk.demo.pid,
        "name": "demo-main",
        "bundle_id": "Demo",
        "frontmost": True,
    }
    eventually(lambda: look(desk)[0].getpixel((150, 25)) == RED)
    assert look(desk)[0].size == (300, 200)
    assert desk.chat.blocks[-1]["type"] == "image"
    nodes = desk.chat.ok("desktop.inspect", application="demo")["nodes"]
    assert {"frame", "text", "password text"} <= {node["role"] for node in nodes}
    assert not any("value" in node for node in nodes if node["role"] == "password text")
    (button,) = desk.chat.ok("desktop.inspect", application="Demo", roles=["push button"])["nodes"]
    assert button["title"] == "Send"


def test_the_pointer_arrives_at_the_point_of_the_screenshot(desk):
    chat, (_, frame) = desk.chat, look(desk)
    assert chat.ok("desktop.click", **frame, x=150, y=175)["action_sent"]
    assert heard(desk.demo) == ["clicked"]
    chat.ok("desktop.move", **frame, x=5, y=5)
    chat.ok("desktop.drag", **frame, from_x=10, from_y=20, to_x=200, to_y=30)
    assert [heard(desk.demo), heard(desk.demo)] == [["press", 10, 20], ["release", 200, 30]]
    chat.ok("desktop.scroll", **frame, x=10, y=10, dy=1, dx=-1)
    assert [heard(desk.demo), heard(desk.demo)] == [["scroll", "down"], ["scroll", "left"]]


def test_text_arrives_as_text_and_never_in_a_password_field(desk):
    chat, (_, frame) = desk.chat, look(desk)
    chat.ok("desktop.click", **frame, x=150, y=75)
    for text in ('--help $(id) `a` "b" <C> |%s ñ€ αβγδεζηθικλμνξοπρστυφχψωЖ 日本語', "short"):
        chat.ok("desktop.key", **frame, key="a", modifiers=["ctrl"])
        chat.ok("desktop.type", **frame, text=text + "\n")
        assert heard(desk.demo) == ["entered", text]
    assert "password field" in chat.refused("desktop.type", **frame, text="\ts3cret")
    assert "password field" in chat.refused("desktop.type", **frame, text="s3cret")
    assert "password field" in chat.refused("desktop.key", **frame, key="s")
    assert "a key is" in chat.refused("desktop.key", **frame, key="no such key")
    chat.ok("desktop.click", **frame, x=150, y=175)
    assert heard(desk.demo) == ["clicked"]
    stored = [path.read_bytes() for path in desk.atenea.state.rglob("*") if path.is_file()]
    assert not any(b"s3cret" in data or b"$(id)" in data for data in stored)


def test_no_key_sets_off_the_shortcut_of_another_program(desk):
    chat, (_, frame) = desk.chat, look(desk)
    chat.ok("desktop.click", **frame, x=150, y=75)
    chords = [("f2", ["ctrl", "alt"]), ("backspace", ["alt", "ctrl"]), ("j", ["ctrl"])]
    chords += [("k", []), *[("f4", ["alt"]), ("tab", ["alt"]), ("d", ["cmd"])] * desk.managed]
    other = desk.run(sys.executable, PROGRAMS / "shortcuts.py")
    assert other.stdin.write(b"\n") and heard(other) == 0
    for key, modifiers in chords:
        assert "a shortcut" in chat.refused("desktop.key", **frame, key=key, modifiers=modifiers)
    assert "a shortcut" in chat.refused("desktop.type", **frame, text="ok")
    chat.ok("desktop.key", **frame, key="a", modifiers=["ctrl"])
    chat.ok("desktop.type", **frame, text="jK\n")
    assert heard(desk.demo) == ["entered", "jK"]
    assert other.stdin.write(b"\n") and heard(other) == 0
    other.terminate()


def test_a_person_confirms_each_action_of_the_command(desk):
    atenea, saved = desk.atenea, desk.atenea.home / "shot.png"
    printed = atenea("desktop", "screenshot", "--app", "Demo", "--out", saved).stdout
    assert Image.open(saved).size == (300, 200)
    words = ["desktop", "click", "--app=Demo", "--set=x=9", "--set=y=175", "--set"]
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n")
    atenea(*words, printed.splitlines()[-1], stdin=terminal)
    os.close(keyboard), os.close(terminal)
    assert heard(desk.demo) == ["clicked"]


def test_a_window_that_lay_on_top_gets_no_click_and_is_not_captured(desk):
    _, frame = look(desk)
    vault = desk.form("KeePassXC", 100, 225)
    assert "`denied`" in desk.chat.refused("desktop.screenshot", application="keepassxc-main")
    desk.chat.ok("desktop.click", **frame, x=150, y=175)
    assert heard(desk.demo) == ["clicked"]
    assert not select.select([vault.stdout], [], [], 0)[0]
    desk.form("Bitwarden", 100, 225)
    assert look(desk)[0].getpixel((5, 140)) != RED


def test_a_frame_ends_when_its_window_moves_but_outlasts_the_helper(desk):
    _, frame = look(desk)
    helper = desk.atenea.node("runners/desktop-x11")
    desk.atenea("restart", "runners/desktop-x11")
    assert desk.atenea.node("runners/desktop-x11")["pid"] != helper["pid"]
    desk.chat.ok("desktop.move", **frame, x=1, y=1)
    desk.demo.stdin.write(b"[600, 100]\n")
    eventually(lambda: "has moved" in str(desk.chat.call("desktop.move", **frame, x=1, y=1)))


def test_nothing_is_typed_where_a_password_field_could_not_be_told(desk):
    desk.form("Mute", 800, 500, NO_AT_BRIDGE=1)
    assert "cannot tell" in desk.chat.refused("desktop.type", **look(desk, "Mute")[1], text="a")
    assert "no accessibility tree" in desk.chat.refused("desktop.inspect", application="Mute")


def test_a_window_of_another_class_in_the_same_process_is_not_read(desk):
    suite = desk.form("Suite", 450, 500)
    suite.stdin.write(b'"Enpass"\n')
    assert heard(suite) == ["shown"]
    titles = {n.get("title") for n in desk.chat.ok("desktop.inspect", application="Suite")["nodes"]}
    assert "Send" in titles
    assert not titles & {"Enpass", "inside Enpass"}


def test_no_key_is_sent_while_another_application_has_seized_the_keyboard(desk):
    prompt = desk.form("pinentry", 950, 100)
    plain = desk.form("Plain", 100, 500)
    _, frame = look(desk, "Plain")
    desk.chat.ok("desktop.click", **frame, x=150, y=75)
    desk.chat.ok("desktop.type", **frame, text="a\n")
    assert heard(plain) == ["entered", "a"]
    prompt.stdin.write(b'"grab"\n')
    assert heard(prompt) == ["success"]
    assert "seized the keyboard" in desk.chat.refused("desktop.key", **frame, key="x")
    assert "permission_denied" in desk.chat.refused("desktop.type", **frame, text="x")
    prompt.terminate()
    prompt.wait()


def test_typing_stops_before_its_timeout_and_says_how_far_it_got(desk):
    form, rules = desk.form("Slow", 800, 250), desk.atenea.config.read_text()
    try:
        desk.atenea.change(rules.partition("\n")[2], table("orchestrator.desktop", timeout="3s"))
        _, frame = look(desk, "Slow")
        desk.chat.ok("desktop.click", **frame, x=150, y=75)
        refusal = desk.chat.refused("desktop.type", **frame, text="\n" * 4096)
    finally:
        desk.atenea.change(rules.partition("\n")[2])
    typed = re.fullmatch(r"timeout: .*; ([\d,]+) characters were typed", refusal)[1]
    desk.chat.ok("desktop.click", **look(desk, "Slow")[1], x=150, y=175)
    assert len(list(iter(lambda: heard(form), ["clicked"]))) == int(typed.replace(",", ""))
    form.terminate()
    form.wait()


def test_an_applications_own_menu_takes_keys(desk):
    menus = desk.form("Menus", 450, 250)
    _, frame = look(desk, "Menus")
    desk.chat.ok("desktop.click", **frame, x=150, y=75)
    desk.chat.ok("desktop.key", **frame, key="f10", modifiers=["shift"])
    assert heard(menus) == ["menu"]
    desk.chat.ok("desktop.key", **frame, key="escape")
    desk.chat.ok("desktop.type", **frame, text="a\n")
    assert heard(menus) == ["entered", "a"]
