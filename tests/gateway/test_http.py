"""Clients over streamable HTTP."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from atenea_actors.gateway.replies import SHUTTING_DOWN
from harness import free_port, gone
from mcp_harness import (
    CHANGED,
    LEGACY,
    MODERN,
    HttpClient,
    backend,
    events,
    journal,
    last_receipt,
    received,
    said,
)

PORT = free_port()


def listen(port):
    return f'[mcp]\nlisten = "127.0.0.1:{port}"'


def settings(home):
    return [
        listen(PORT),
        backend("old"),
        backend("new", "--modern"),
        backend("own", instance="per_chat"),
    ]


def call(client, tool, id=None, token=None, **arguments):
    meta = {"_meta": {"progressToken": token}} if token else {}
    return client.message("tools/call", {"name": tool, "arguments": arguments, **meta}, id)


@pytest.mark.parametrize("server", ["old", "new"])
@pytest.mark.parametrize("version", [LEGACY, MODERN])
def test_each_era_calls_each_era(shared, version, server):
    client = HttpClient(shared, PORT, version)
    progress, answer = events(client.open(call(client, f"raw.{server}.echo", token="t", text="hi")))

    assert (progress["params"]["progressToken"], said(answer)) == ("t", "hi")
    assert ("Mcp-Session-Id" in client.headers) == (version == LEGACY)
    assert f"raw.{server}.echo" in client.tools()


@pytest.mark.parametrize(
    ("version", "headers", "status", "code"),
    [
        (LEGACY, {"Authorization": None}, 401, -32600),
        (LEGACY, {"Authorization": "Bearer wrong"}, 401, -32600),
        (LEGACY, {"Origin": "http://localhost.example"}, 403, -32600),
        (LEGACY, {"Host": "example.invalid"}, 403, -32600),
        (LEGACY, {"Mcp-Session-Id": None}, 400, -32600),
        (LEGACY, {"Mcp-Session-Id": "unknown"}, 404, -32600),
        (LEGACY, {"MCP-Protocol-Version": "1999-01-01"}, 400, -32600),
        (MODERN, {"Mcp-Name": "raw.old.pid"}, 400, -32020),
        (MODERN, {"Mcp-Method": None}, 400, -32020),
        (MODERN, {"MCP-Protocol-Version": None}, 400, -32020),
    ],
)
def test_a_bad_request_never_reaches_a_backend(shared, version, headers, status, code):
    client = HttpClient(shared, PORT, version)
    client.call("raw.old.echo")
    strangers = shared.node("mcp-http")["details"].get("turned_away", 0)
    response = client.open(call(client, "raw.old.exit"), headers=headers)

    error, receipt = json.load(response)["error"], last_receipt(shared)
    assert (response.status, error["code"]) == (status, code)
    if status in (401, 403):  # Or anyone could push the real receipts out.
        assert receipt["tool"] == "raw.old.echo"
        assert shared.node("mcp-http")["details"]["turned_away"] == strangers + 1
    else:
        assert (receipt["tool"], receipt["failure"]) == ("raw.old.exit", error["message"])
    assert "exit" not in [one["params"]["name"] for one in journal(shared, "old", "tools/call")]


@pytest.mark.parametrize("version", [LEGACY, MODERN])
@pytest.mark.parametrize("query", ["grant=read", "profil=claude", "names=flat"])
def test_a_query_that_would_do_nothing_is_refused(shared, version, query):
    client = HttpClient(shared, PORT, version, path=f"/mcp?{query}")

    assert "takes only ?profile" in client.welcome["error"]["message"]


def test_statuses_of_the_modern_era(shared):
    client = HttpClient(shared, PORT, MODERN)

    assert client.open(client.message("prompts/list")).status == 404
    assert client.open(method="GET").status == 405
    assert client.open(b"{").status == 400
    begun = b'{"id":7,"method":"tools/call","params":{"name":"raw.old.big","arguments":{'
    large = client.open(begun, headers={"Content-Length": str(65 << 20)})
    assert (large.status, json.load(large)["id"]) == (413, 7)
    assert last_receipt(shared)["tool"] == "raw.old.big"
    assert "no chats" in said(client.call("raw.own.echo"))
    assert (shared.state / "mcp.token").stat().st_mode & 0o777 == 0o600


def test_a_session_hears_of_changes_and_ends_with_its_own_backend(shared):
    client = HttpClient(shared, PORT, path="/mcp?names=plain")
    stream = client.open(method="GET")
    assert "raw_own_pid" in client.tools()
    pid = int(said(client.call("raw_own_pid")))
    client.call("raw_own_add", tools=[{"name": "more", "inputSchema": {"type": "object"}}])

    assert next(events(stream))["method"] == CHANGED
    assert client.open(method="DELETE").status == 200
    assert gone(pid)
    assert client.open(client.message("ping")).status == 404


def test_a_modern_client_listens_and_its_mirrored_headers_are_checked(shared):
    client = HttpClient(shared, PORT, MODERN)
    client.tools()
    wish = client.message("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
    stream = events(client.open(wish))
    assert next(stream)["method"] == "notifications/subscriptions/acknowledged"
    schema = {"type": "object", "properties": {"text": {"type": "string", "x-mcp-header": "T"}}}
    client.call("raw.old.add", tools=[{"name": "m", "inputSchema": schema}])

    assert next(stream)["method"] == CHANGED
    message = call(client, "raw.old.m", text="é")
    assert client.open(message).status == 400
    assert client.open(message, headers={"Mcp-Param-T": "=?base64?w6k=?="}).status == 200


def test_hanging_up_cancels_only_that_modern_call(shared):
    client = HttpClient(shared, PORT, MODERN)
    left, stays = (client.open(call(client, "raw.new.wait", id=1, token=1)) for _ in range(2))
    left.close()

    (cancel,) = received(shared, "new", "notifications/cancelled")
    assert cancel["params"]["requestId"] == journal(shared, "new", "tools/call")[-2]["id"]
    client.call("raw.new.echo", release=True)
    assert said(list(events(stays))[-1]) == "wait"


def test_a_taken_port_is_shown_and_a_reload_moves_the_listener(atenea):
    taken, other = free_port(), free_port()
    with socket.create_server(("127.0.0.1", taken)):
        atenea.start(listen(taken))
        assert "address already in use" in atenea.wait("mcp-http", "down")["reason"]
        token = (atenea.state / "mcp.token").read_text()
        atenea.settings(listen(other))
        atenea("reload")
        atenea.wait("mcp-http")

    assert "catalog.repositories" in HttpClient(atenea, other).tools()
    assert (atenea.state / "mcp.token").read_text() == token
    stale = HttpClient(atenea, other, MODERN)
    (atenea.state / "mcp.token").unlink()
    atenea("restart", "mcp-http")
    assert stale.open(stale.message("tools/list")).status == 401
    assert "result" in HttpClient(atenea, other).welcome
    assert atenea.shut_down() == 0


def test_calls_that_a_shutdown_refuses_leave_receipts(atenea):
    port = free_port()
    atenea.start(listen(port), backend("b"), backend("cold", "--wait-for", "/never"))
    client = HttpClient(atenea, port)
    running = client.open(call(client, "raw.b.wait", token=1))  # It keeps the service up.
    with ThreadPoolExecutor() as pool:
        unsent = pool.submit(client.open, call(client, "raw.cold.echo"))
        atenea.wait("cold", "starting", other_than=None)
        atenea.service.terminate()
        assert unsent.result().status == 503
    assert client.open(call(client, "raw.b.echo")).status == 503
    newcomer = HttpClient(atenea, port, MODERN, greet=False)
    assert newcomer.open(call(newcomer, "raw.b.pid")).status == 503
    client.open(method="DELETE")
    running.close()
    assert atenea.service.wait(30) == 0
    refused = atenea.json("receipts", "--verdict", "refused")
    assert [one["tool"] for one in refused] == ["raw.b.pid", "raw.b.echo", "raw.cold.echo"]
    assert {(one["error_code"], one["failure"]) for one in refused} == {
        ("unavailable", SHUTTING_DOWN)
    }
    assert len(journal(atenea, "b", "tools/call")) == 1
