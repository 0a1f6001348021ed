"""`atenea mcp` through restarts, reloads and the end of its input."""

import json
import os
import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from harness import COMMAND, gone
from mcp_harness import BACKEND, CHANGED, MODERN, Client, backend, journal, last_receipt, said


def test_a_killed_core_fails_the_open_call_and_the_chat_goes_on(atenea):
    atenea.start('[orchestrator]\nclient_effects = ["write"]', backend("b", effects=["write"]))
    chat = Client(atenea)
    narrow = Client(atenea, capabilities={"experimental": {"atenea": {"grant": []}}})
    chat.tools()
    waiting = chat.begin("raw.b.wait", token=1)
    chat.hear("notifications/progress")

    os.kill(atenea.status()["pid"], signal.SIGKILL)

    assert "may or may not have run" in chat.answer(waiting)["error"]["message"]
    assert said(chat.call("raw.b.echo")) == "echo"
    assert "narrower grant" in said(narrow.call("raw.b.echo"))
    assert [call["params"]["name"] for call in journal(atenea, "b", "tools/call")] == [
        "wait",
        "echo",
    ]
    assert [one["tool"] for one in atenea.json("receipts", "--verdict", "open")] == ["raw.b.wait"]
    assert chat.inbox == []


def test_calls_wait_while_the_service_is_restarted(atenea):
    atenea.start(backend("b"))
    old, new = Client(atenea), Client(atenea, version=MODERN)
    old.tools(), new.tools()
    new.send("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
    new.hear("notifications/subscriptions/acknowledged")
    running = old.begin("raw.b.sleep", token=1, seconds=0.5)
    old.hear("notifications/progress")
    atenea.service.terminate()
    atenea.until(lambda status: status["reason"] == "shutting down")
    during = old.begin("raw.b.echo", text="during")
    assert atenea.service.wait() == 0

    between = old.begin("raw.b.echo", text="between")
    old.notify("notifications/cancelled", requestId=old.begin("raw.b.exit"))
    assert old.request("ping")["result"] == {}
    assert not atenea.json("status")["running"]
    assert (last_receipt(atenea)["tool"], last_receipt(atenea)["verdict"]) == (
        "raw.b.exit",
        "canceled",
    )
    atenea.start(backend("b"), backend("added"))

    assert [said(old.answer(id)) for id in (running, during, between)] == [
        "sleep",
        "during",
        "between",
    ]
    assert old.hear(CHANGED) and new.hear(CHANGED)
    assert len(journal(atenea, "b", "tools/call")) == 3


@pytest.mark.slow
@pytest.mark.parametrize("kept", [True, False])
def test_a_call_with_no_service_leaves_a_receipt_unless_they_are_off(atenea, kept):
    atenea.start(f"[orchestrator]\ncheckpoints = {json.dumps(not kept)}", backend("b"))
    chat = Client(atenea)
    atenea.settings(f"[orchestrator]\ncheckpoints = {json.dumps(kept)}", backend("b"))
    atenea("reload")
    atenea.shut_down()

    assert "not running" in chat.call("raw.b.echo")["error"]["message"]
    found = [(one["tool"], one["error_code"], one["client"]) for one in atenea.json("receipts")]
    assert found == [("raw.b.echo", "unavailable", "test")] * kept


def test_a_reload_reaches_connected_chats(atenea):
    writes = backend("w", effects=["write"])
    atenea.start(backend("kept"), backend("changed", env={"A": "1"}), backend("dropped"), writes)
    chat = Client(atenea)
    chat.tools()
    pids = {id: int(said(chat.call(f"raw.{id}.pid"))) for id in ("kept", "changed", "dropped")}
    assert "client_effects" in said(chat.call("raw.w.echo"))

    grant = '[orchestrator]\nclient_effects = ["write"]'
    atenea.settings(
        grant, backend("kept", tools=["pid"]), backend("changed"), backend("new"), writes
    )
    changes = {change["path"]: change["action"] for change in atenea.json("reload")}

    assert {path: action for path, action in changes.items() if path.startswith("mcp/")} == {
        "mcp/kept": "update",
        "mcp/changed": "restart",
        "mcp/dropped": "stop",
        "mcp/new": "add",
    }
    chat.hear(CHANGED)
    listed = chat.tools("raw.")
    assert (
        "raw.new.echo" in listed
        and "raw.kept.echo" not in listed
        and "raw.dropped.pid" not in listed
    )
    assert gone(pids["changed"], pids["dropped"])
    assert int(said(chat.call("raw.kept.pid"))) == pids["kept"]
    assert said(chat.call("raw.w.echo")) == "echo"


def test_bridges_start_one_service_that_inherits_no_secret(atenea):
    atenea.settings(backend("b"), backend("loop", command=[*COMMAND, "mcp"], restart_limit=0))
    chats = [Client(atenea, greet=False, env={"TOKEN": "secret"}) for _ in range(3)]

    assert len({chat.greet() and said(chat.call("raw.b.pid")) for chat in chats}) == 1
    keeper = psutil.Process(atenea.status()["parent_pid"])
    assert (keeper.cwd(), "TOKEN" in keeper.environ()) == ("/", False)
    assert "cannot be its client" in said(chats[0].call("raw.loop.x"))
    assert [chat.close() for chat in chats] == [0, 0, 0]
    assert sum(b"starting it" in chat.process.stderr.read() for chat in chats) == 1

    chat = chats[0]
    hello = chat.message("initialize", {"protocolVersion": "1999-01-01"})
    call = chat.message("tools/call", {"name": "raw.b.sleep", "arguments": {"seconds": 0.1}})
    piped = atenea("mcp", input="\ufeff" + json.dumps(hello) + "\r\n" + json.dumps(call)).stdout
    welcome, answer = map(json.loads, piped.splitlines())
    assert (welcome["result"]["protocolVersion"], said(answer)) == ("2025-11-25", "sleep")
    other = atenea.home / "other.toml"
    assert "runs on the settings" in atenea("--config", other, "mcp", input="", code=2).stderr


def test_a_service_that_cannot_start_says_why(atenea):
    atenea.settings("[[mcp_server]]\nid = 1")

    assert "mcp_server" in atenea("mcp", input="", code=4).stderr
    assert "not running" in atenea("mcp", "--check", code=4).stderr


def test_the_bridge_imports_little():
    code = "import sys, atenea.cli.main, atenea.cli.bridge; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True)

    assert not {"msgspec", "asyncio", "typer"} & set(modules.split())


def test_what_is_revoked_while_a_call_waits_is_revoked_for_it(atenea):
    cold = ("b", "--wait-for", str(atenea.home / "go"))
    writes = [{"name": name, "effects": ["write"]} for name in ("echo", "where")]
    atenea.start('[orchestrator]\nclient_effects = ["write"]', backend(*cold, tool=writes[:1]))
    chat = Client(atenea)
    ids = [chat.begin(f"raw.b.{name}") for name in ("echo", "where", "pid")]
    chat.request("ping")
    atenea.wait("b", "starting")
    atenea.settings(backend(*cold, tools=["echo", "where"], tool=writes))
    atenea("reload")
    (atenea.home / "go").touch()

    for id, cause in zip(ids, ("client_effects", "client_effects", "`tools`"), strict=True):
        assert cause in said(chat.answer(id))
    assert not journal(atenea, "b", "tools/call")


def test_an_installed_unit_is_started_in_place_of_a_detached_service(atenea):
    """`systemctl` is a stand-in."""
    unit = atenea.home / ".config/systemd/user/atenea.service"
    unit.parent.mkdir(parents=True)
    unit.touch()
    stand_in = atenea.home / "systemctl"
    stand_in.write_text("#!/bin/sh\necho no bus >&2; exit 1")
    stand_in.chmod(0o755)
    refusal = atenea("mcp", input="", env={"PATH": str(atenea.home)}, code=4).stderr
    assert "no bus; `atenea run --detach`" in refusal
    stand_in.write_text(
        f'#!/bin/sh\necho "$*" > "$HOME/orders"\n{shlex.join(COMMAND)} run --detach\n'
    )

    assert "result" in Client(atenea, env={"PATH": str(atenea.home)}).welcome
    assert (atenea.home / "orders").read_text() == "--user start atenea.service\n"


@pytest.mark.slow  # It waits out the bridge's patience.
def test_a_unit_that_never_starts_the_service_is_named(atenea):
    unit = atenea.home / ".config/systemd/user/atenea.service"
    unit.parent.mkdir(parents=True)
    unit.touch()
    (atenea.home / "systemctl").symlink_to("/bin/true")
    refusal = atenea("mcp", input="", env={"PATH": str(atenea.home)}, code=4).stderr
    assert "the systemd unit did not start the service; see `atenea service status`" in refusal


def test_a_first_list_holds_the_tools_of_the_last_start_while_the_backend_wakes(atenea):
    go = atenea.home / "go"
    go.touch()
    atenea.start(backend("b", "--wait-for", str(go)), backend("c", command=["sh", "c.sh"]))
    (atenea.dir / "c.sh").write_text(f"exec {shlex.join(BACKEND)}")
    listed = Client(atenea).tools("raw.")
    atenea.shut_down()
    go.unlink()
    (atenea.dir / "c.sh").write_text(f"until [ -e {go} ]; do sleep 0.01; done; exit 1")
    atenea.start()
    chat = Client(atenea)

    assert chat.tools("raw.") == listed
    waiting = chat.begin("raw.b.echo")
    go.touch()
    assert said(chat.answer(waiting)) == "echo"
    assert chat.hear(CHANGED) and not chat.tools("raw.c.")
    assert "no tools came from c" in atenea("mcp", "--check", code=4).stderr


@pytest.mark.slow
def test_with_no_descriptor_to_spare_a_call_fails_and_the_chat_goes_on(atenea):
    atenea.start(backend("b"))
    core = psutil.Process(atenea.status()["pid"])
    chat = Client(atenea)
    limits = core.rlimit(psutil.RLIMIT_NOFILE)
    core.rlimit(psutil.RLIMIT_NOFILE, (3, limits[1]))
    refusal = chat.call("catalog.repositories")
    core.rlimit(psutil.RLIMIT_NOFILE, limits)

    assert said(refusal).startswith("unavailable: ")
    assert "catalog.repositories" in chat.tools()
    assert atenea.status()["unread_incidents"] == 0
