"""Backends on the one lifecycle."""

import json
import os
import shlex
import signal
import subprocess
import threading
import time

import pytest

from atenea.settings.mcp import PROBE_TIMEOUT_S
from harness import alive, block, eventually, free_port, gone
from mcp_harness import (
    BACKEND,
    CHANGED,
    MODERN,
    Client,
    backend,
    error_code,
    journal,
    received,
    said,
)

SECRET = "hunter2-hunter2"
PORTS = {"web": free_port(), "modern-web": free_port(), "nobody": free_port()}
MIRRORED = {"type": "object", "properties": {"text": {"type": "string", "x-mcp-header": "Text"}}}


def url(name):
    return f"http://127.0.0.1:{PORTS[name]}/mcp"


def settings(home):
    loud = 'head -c 1000000 /dev/zero | tr "\\0" x >&2; echo "\nbad key $SECRET" >&2; exit 3'
    proxy = f"http://me:{SECRET}@127.0.0.1:{PORTS['modern-web']}"
    variables = f"\ufeffexport SECRET='{SECRET}'\r\nHTTP_PROXY={proxy}\r\nhttps_proxy={proxy}\r\n"
    (home / "vars.env").write_text(variables)
    filed = {"env_file": "~/vars.env"}
    proxied = {"headers": {"Authorization": "Bearer ${SECRET}"}, **filed}
    return [
        '[core]\nhealth_probe_every = "100ms"',
        backend("plain", env={"SECRET": SECRET}, cwd=str(home)),
        backend("cold", "--wait-for", str(home / "go")),
        backend("halted", "--wait-for", str(home / "never")),
        backend("sleepy", idle_timeout="300ms"),
        backend("serial", "--serial", stop_grace="100ms"),
        backend("stuck", "--serial", timeout="100ms", stop_grace="100ms"),
        backend("dies", command=["sh", "-c", loud], env={"SECRET": SECRET}),
        backend("late", "--modern", "--serial", "--silent", "--wait-for", str(home / "late")),
        backend("pinned", protocol_mode="modern-pin", restart_limit=0),
        backend("absent", command=["no-such-server"]),
        backend("own", instance="per_chat", cwd="{{project}}"),
        backend("web", url=url("web"), headers={"Authorization": f"Bearer {SECRET}"}),
        backend("modern-web", url=url("modern-web")),
        backend("moved", url=url("modern-web").replace("/mcp", "/moved?/mcp")),
        backend("away", url=url("web").replace("/mcp", f"/moved?{url('modern-web')}")),
        backend("filed", **filed),
        backend("unfiled", env_file="absent.env"),
        backend("proxied", url="http://tools.invalid/mcp", **proxied),
        backend("tunnelled", url="https://tools.invalid/mcp", restart_limit=0, **proxied),
        backend("eager", lifecycle="persistent", protocol_mode="legacy"),
        backend("lazy", working_directory=str(home)),
        backend("greedy", max_memory="1MiB", restart_limit=0),
        backend("tardy", "--wait-for", "/never", ready_timeout="100ms", restart_limit=0),
        backend("shaky", "--exit-at-list-unless", str(home / "shaken")),
        backend("mended", command=[str(home / "mended")], restart_limit=0, revive_after="1s"),
        backend("own-web", url=url("web"), instance="per_chat"),
        backend("unset", env={"KEY": "${NOT_THERE}"}),
        backend("nobody", url=url("nobody") + f"?key={SECRET}"),
        block(
            "desktop_profile",
            name="hasty",
            mcp_mode="atenea_only",
            fallback="none",
            startup_timeout="500ms",
        ),
    ]


@pytest.fixture(scope="module")
def chat(shared):
    return Client(shared)


@pytest.fixture(scope="module")
def project(shared):
    (shared.home / "project/.git").mkdir(parents=True)
    return shared.home / "project"


@pytest.fixture(scope="module")
def web_servers(shared):
    servers = [
        subprocess.Popen(
            [*BACKEND, "--http", str(PORTS[name]), *options],
            env={"JOURNAL": str(shared.home / f"{name}.journal")},
            stdout=subprocess.PIPE,
        )
        for name, options in (("web", []), ("modern-web", ["--modern"]))
    ]
    for server in servers:
        server.stdout.readline()
    yield
    for server in servers:
        with server:
            server.kill()


def test_first_calls_share_one_start_and_keep_their_order(shared, chat):
    ids = [chat.begin("raw.cold.echo", text=str(number)) for number in range(20)]
    shared.wait("cold", "starting", other_than=None)
    (shared.home / "go").touch()

    assert [said(chat.answer(id)) for id in ids] == [str(number) for number in range(20)]
    sent = journal(shared, "cold", "tools/call")
    assert [call["params"]["arguments"]["text"] for call in sent] == list(map(str, range(20)))
    assert len({message["pid"] for message in journal(shared, "cold")}) == 1


def test_only_a_persistent_backend_starts_before_it_is_needed(shared, chat):
    shared.wait("eager")
    assert journal(shared, "eager")[0]["method"] == "initialize"  # As its protocol_mode says
    assert not journal(shared, "lazy")
    assert said(chat.call("raw.lazy.where")) == str(shared.home)


def test_a_backend_is_held_to_its_ready_timeout_and_its_max_memory(shared, chat):
    assert "ready_timeout" in said(chat.call("raw.tardy.echo"))
    assert "max_memory" in said(chat.call("raw.greedy.wait"))


def test_a_list_that_died_is_asked_of_the_replacement(shared, chat):
    assert said(chat.call("raw.shaky.echo")) == "echo"
    assert len({asked["pid"] for asked in journal(shared, "shaky", "tools/list")}) == 2


def test_a_backend_that_comes_up_later_works_with_no_restart(shared, chat):
    assert error_code(chat.call("raw.mended.echo")) == "backend_unavailable"
    (program := shared.home / "mended").write_text(f"#!/bin/sh\nexec {shlex.join(BACKEND)}")
    program.chmod(0o700)
    eventually(lambda: said(chat.call("raw.mended.echo")) == "echo", within=10)


def test_a_stop_in_mid_start_answers_every_call_and_leaves_nothing(shared, chat):
    ids = [chat.begin("raw.halted.echo") for _ in range(20)]
    pid = shared.wait("halted", "starting", other_than=None)["pid"]
    shared("stop", "halted")

    assert all("stopped by an operator" in said(chat.answer(id)) for id in ids)
    assert not alive(pid)


def test_a_restart_lets_calls_finish_and_holds_those_that_come(shared, chat):
    before = int(said(chat.call("raw.plain.pid")))
    running = chat.begin("raw.plain.sleep", token=1, seconds=0.5)
    chat.hear("notifications/progress")
    restart = shared.spawn("restart", "plain")
    shared.until(
        lambda status: (
            (node := shared.node("plain", status))["state"] != "ready" or node["pid"] != before
        )
    )

    assert int(said(chat.call("raw.plain.pid"))) != before
    assert said(chat.answer(running)) == "sleep"
    assert restart.wait() == 0


def test_a_failed_start_gives_its_status_and_last_output_but_no_secret(shared, chat):
    text = said(chat.call("raw.dies.echo"))

    assert "status 3" in text and "bad key (hidden)" in text
    assert "no-such-server" in said(chat.call("raw.absent.echo"))
    assert "connection refused" in said(chat.call("raw.nobody.echo"))
    assert said(chat.call("raw.plain.stderr", size=1 << 20)) == "stderr"
    assert SECRET not in json.dumps([shared.status(), shared.events()])
    for path in shared.state.rglob("*"):
        if path.is_file():
            assert SECRET.encode() not in path.read_bytes(), path


def test_a_modern_server_that_starts_slowly_is_not_taken_for_a_legacy_one(shared, chat):
    id = chat.begin("raw.late.echo")
    threading.Timer(1.1, (shared.home / "late").touch).start()  # Past the wait for discovery

    assert said(chat.answer(id)) == "echo"
    assert journal(shared, "late", "initialize")
    assert shared.node("late")["details"]["protocol"] == MODERN
    assert "does not speak 2026-07-28" in said(chat.call("raw.pinned.echo"))


def test_a_frozen_backend_is_replaced_and_its_call_fails(shared, chat):
    pid = int(said(chat.call("raw.plain.pid")))
    waiting = chat.begin("raw.plain.wait", token=1)
    chat.hear("notifications/progress")
    os.kill(pid, signal.SIGSTOP)

    assert "missed 3 of 3 health checks" in said(chat.answer(waiting))
    assert int(said(chat.call("raw.plain.pid"))) != pid


def test_a_backend_that_stops_answering_is_replaced(shared, chat):
    pid = shared("start", "stuck") and shared.node("stuck")["pid"]
    answer = chat.call("raw.stuck.wait")

    assert error_code(answer) == "tool_timeout" and "100ms" in said(answer)
    assert gone(pid)
    shared.wait("stuck", other_than=pid)


def test_a_backend_that_is_busy_with_a_call_is_left_to_it(shared, chat):
    pid = said(chat.call("raw.serial.pid"))

    assert said(chat.call("raw.serial.sleep", seconds=0.6)) == "sleep"
    assert said(chat.call("raw.serial.pid")) == pid


def test_a_legacy_http_backend_that_forgets_is_greeted_once_more(shared, chat, web_servers):
    assert said(chat.call("raw.web.echo", forget=True)) == "echo"
    ids = [chat.begin("raw.web.echo", text=str(number)) for number in range(5)]

    assert [said(chat.answer(id)) for id in ids] == list("01234")
    greetings = journal(shared, "web", "initialize")
    assert len(greetings) == len(journal(shared, "web", "tools/list")) == 2
    assert greetings[0]["headers"]["Authorization"] == f"Bearer {SECRET}"
    assert shared.node("web")["restarts"] == 0
    shared("stop", "web")
    received(shared, "web", "DELETE", 2)


def test_each_chat_has_a_session_of_its_own_with_a_per_chat_url(shared, chat, web_servers):
    ended, other = len(journal(shared, "web", "DELETE")), Client(shared)
    for client in (chat, other, chat):
        assert said(client.call("raw.own-web.echo")) == "echo"
    calls = journal(shared, "web", "tools/call")[-3:]
    first, second, third = (call["headers"]["Mcp-Session-Id"] for call in calls)
    assert first == third != second
    other.close()
    received(shared, "web", "DELETE", ended + 1)


def test_headers_are_rebuilt_for_a_modern_http_backend(shared, chat, web_servers):
    chat.call("raw.modern-web.echo")
    received(shared, "modern-web", "subscriptions/listen")
    bad = {"type": "object", "properties": {"a": {"type": "object", "x-mcp-header": "A"}}}
    chat.call(
        "raw.modern-web.add",
        tools=[{"name": "m", "inputSchema": MIRRORED}, {"name": "bad", "inputSchema": bad}],
    )
    eventually(lambda: "bad" in shared.node("modern-web")["details"]["withheld"])

    assert said(chat.call("raw.modern-web.m", text="é")) == "é"
    headers = journal(shared, "modern-web", "tools/call")[-1]["headers"]
    assert (headers["Mcp-Name"], headers["Mcp-Param-Text"]) == ("m", "=?base64?w6k=?=")


def test_a_redirect_is_followed_only_to_the_same_server(chat, web_servers):
    assert said(chat.call("raw.moved.echo")) == "echo"
    assert "it redirects (HTTP status 307)" in said(chat.call("raw.away.echo"))


def test_an_env_file_reaches_the_server_and_not_its_log(shared, chat):
    chat.call("raw.filed.stderr")

    assert "(hidden)" in eventually(lambda: shared("logs", "filed").stdout)
    assert "absent.env" in said(chat.call("raw.unfiled.echo"))


def test_a_proxy_carries_calls_and_a_tunnel_shows_it_no_header(shared, chat, web_servers):
    """The backend stands in for the proxy too, so no name is looked up."""
    assert said(chat.call("raw.proxied.echo")) == "echo"
    headers = journal(shared, "modern-web", "tools/call")[-1]["headers"]
    assert (headers["Host"], headers["Authorization"]) == ("tools.invalid", f"Bearer {SECRET}")

    assert "through the proxy: HTTP status 407" in said(chat.call("raw.tunnelled.echo"))
    tunnel = journal(shared, "modern-web", "CONNECT")[0]
    assert tunnel["to"] == "tools.invalid:443" and SECRET not in str(tunnel)
    assert "Proxy-Authorization" in tunnel["headers"]


def test_an_error_with_no_id_fails_the_call_whose_stream_it_is_in(chat, web_servers):
    line = '{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"too deep"}}'

    assert chat.call("raw.modern-web.raw", line=line)["error"]["message"] == "too deep"


def test_a_missing_variable_says_whose_environment_lacks_it(chat):
    assert "the service's environment: ${NOT_THERE}" in said(chat.call("raw.unset.echo"))


def test_each_chat_has_its_own_until_it_is_killed(shared, chat, project):
    one, other = Client(shared, cwd=project), Client(shared, cwd=project)
    pids = [int(said(client.call("raw.own.pid"))) for client in (one, other)]
    assert pids[0] != pids[1]
    assert said(one.call("raw.own.where")) == str(project)
    assert (
        said(one.call("raw.plain.where"))
        == shared.node("plain")["details"]["cwd"]
        == str(shared.home)
    )
    assert "inside a git repository" in said(chat.call("raw.own.where"))
    one.begin("raw.plain.wait", token=1)
    one.hear("notifications/progress")

    one.process.kill()

    assert gone(pids[0]) and alive(pids[1])
    received(shared, "plain", "notifications/cancelled")
    shared("restart", "own")
    assert int(said(other.call("raw.own.pid"))) not in pids
    shared("stop", "own")
    assert "stopped by an operator" in said(other.call("raw.own.pid"))
    shared("start", "own")
    assert other.close() == 0
    shared.until(lambda status: not shared.node("own", status)["children"])


def test_a_chats_own_legacy_backend_asks_a_legacy_client(shared, project):
    chat = Client(shared, cwd=project, capabilities={"roots": {}})
    id = chat.begin("raw.own.ask", method="roots/list")
    chat.write({"jsonrpc": "2.0", "id": chat.hear("roots/list")["id"], "result": {"roots": []}})

    assert said(chat.answer(id)) == '{"roots": []}'
    assert journal(shared, "own", "initialize")[-1]["params"]["capabilities"] == {"roots": {}}
    assert "-32601" in said(chat.call("raw.own.ask", method="elicitation/create"))
    chat.close()


def test_a_question_is_withdrawn_when_its_backend_cancels_it_or_exits(shared, project):
    chat = Client(shared, cwd=project, capabilities={"roots": {}})
    answer = '\n{"jsonrpc":"2.0","id":ID,"result":{}}'
    for id in (0, 1):
        line = json.dumps({"jsonrpc": "2.0", "id": id, "method": "roots/list"})
        chat.call("raw.own.raw", line=line + answer)
    first, second = (chat.hear("roots/list")["id"] for _ in range(2))
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 0}}
    chat.call("raw.own.raw", line=json.dumps(cancel) + answer)

    assert chat.hear("notifications/cancelled")["params"]["requestId"] == first
    assert chat.request("ping") and chat.inbox == []
    chat.call("raw.own.exit")
    assert chat.hear("notifications/cancelled")["params"]["requestId"] == second
    chat.close()


def test_a_chats_own_legacy_backend_asks_a_modern_client(shared, project):
    chat = Client(shared, cwd=project, version=MODERN, capabilities={"elicitation": {}})
    params = {"name": "raw.own.ask", "arguments": {"method": "elicitation/create"}}
    first = chat.request("tools/call", params)["result"]
    (key,) = first["inputRequests"]
    again = params | {
        "requestState": first["requestState"],
        "inputResponses": {key: {"action": "accept"}},
    }

    assert chat.request("tools/call", again | {"arguments": {}})["error"]["code"] == -32602
    assert said(chat.request("tools/call", again)) == '{"action": "accept"}'
    assert chat.request("tools/call", again)["error"]["code"] == -32602
    chat.close()


def test_a_late_backend_is_announced_and_a_sleeping_one_stays_listed(shared):
    chat = Client(shared, "--desktop-profile", "hasty")
    start = shared.spawn("start", "halted")
    chat.call("raw.sleepy.echo")
    began_s, listed = time.monotonic(), chat.tools()
    assert time.monotonic() - began_s < 7.5  # Without its startup_timeout it waits 8 s.
    assert "raw.sleepy.echo" in listed and "raw.halted.echo" not in listed

    (shared.home / "never").touch()

    chat.hear(CHANGED)
    assert start.wait() == 0
    eventually(lambda: chat.tools("raw.halted."))
    assert said(chat.call("raw.sleepy.sleep", seconds=0.5)) == "sleep"
    assert shared.wait("sleepy", "stopped", other_than=-1)["reason"] == "idle"
    assert "raw.sleepy.echo" in chat.tools()
    assert shared.node("sleepy")["state"] == "stopped"


@pytest.mark.slow
def test_a_list_waits_eight_seconds_and_a_call_outlasts_the_timeout_of_a_probe(atenea):
    atenea.start(backend("b"), backend("cold", "--wait-for", "/never"))
    chat = Client(atenea)
    long, began_s = chat.begin("raw.b.sleep", seconds=PROBE_TIMEOUT_S + 0.5), time.monotonic()
    listed = chat.tools("raw.")
    assert 7.5 < time.monotonic() - began_s < 10
    assert "raw.b.echo" in listed and "raw.cold.echo" not in listed
    assert said(chat.answer(long)) == "sleep"
