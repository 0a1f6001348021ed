"""Many chats on one backend, in both eras on both sides."""

import json

import pytest

from harness import eventually, gone
from mcp_harness import (
    CHANGED,
    LEGACY,
    MODERN,
    PREFIX,
    Client,
    backend,
    error_code,
    journal,
    received,
    said,
)

ELICITS = {"elicitation": {}}


def settings(home):
    return [
        backend("old", "--noisy"),
        backend("new", "--modern"),
        backend("silent", "--modern", "--silent"),
        backend("strict", "--strict"),
        backend("mute", "--no-ping"),
        backend("surly", "--bad-ping"),
        backend("sour", "--bad-ping"),
        backend("pages", "--pages"),
        backend("loop", "--repeat-cursor"),
    ]


@pytest.fixture(scope="module")
def chats(shared):
    return {
        version: Client(shared, version=version, capabilities=ELICITS)
        for version in (LEGACY, MODERN)
    }


@pytest.fixture(scope="module")
def chat(chats):
    return chats[LEGACY]


@pytest.mark.parametrize("server", ["old", "new"])
@pytest.mark.parametrize("version", [LEGACY, MODERN])
def test_each_era_calls_each_era(shared, chats, version, server):
    meta = {"progressToken": "t", "traceparent": "00-ab"}
    params = {"name": f"raw.{server}.echo", "arguments": {"text": "é\u2028"}, "_meta": meta}
    answer = chats[version].request("tools/call", params)

    assert said(answer) == "é\u2028"
    assert answer["result"].get("resultType") == ("complete" if version == MODERN else None)
    assert chats[version].hear("notifications/progress")["params"]["progressToken"] == "t"
    onward = journal(shared, server, "tools/call")[-1]["params"]["_meta"]
    assert onward["traceparent"] == "00-ab"
    assert (PREFIX + "protocolVersion" in onward) == (server == "new")


def test_handshakes_are_answered_here_and_the_backend_sees_one(shared, chats):
    pids = {said(chat.call("raw.old.pid")) for chat in chats.values()}

    assert len(pids) == 1
    assert len(journal(shared, "old", "initialize")) == 1
    assert chats[LEGACY].welcome["result"]["protocolVersion"] == LEGACY
    assert MODERN in chats[MODERN].welcome["result"]["supportedVersions"]
    assert chats[MODERN].request("tools/list")["result"]["cacheScope"] == "private"
    listed = chats[LEGACY].tools()
    is_raw = [name.startswith("raw.") for name in listed]
    assert is_raw == sorted(is_raw) and not is_raw[0]
    assert listed["raw.old.echo"]["inputSchema"] == {"type": "object"}
    assert len(journal(shared, "old", "tools/list")) == 1


def test_equal_ids_and_tokens_stay_apart_and_a_cancel_takes_only_its_own(shared, chats):
    a, b = chats.values()
    before = len(journal(shared, "old", "tools/call"))
    for chat, id, text in ((a, 1, "a"), (b, 1, "b"), (b, "1", "c"), (a, 0, "d")):
        chat.begin("raw.old.wait", id=id, token=id, text=text)
        progress = chat.hear("notifications/progress")["params"]
        assert (repr(progress["progressToken"]), progress["message"]) == (repr(id), text)
    upstream = journal(shared, "old", "tools/call")[before:]
    assert shared.node("old")["details"]["in_flight"] == 4

    a.notify("notifications/cancelled", requestId=1)
    (cancel,) = received(shared, "old", "notifications/cancelled")
    a.call("raw.old.echo", release=True)

    assert cancel["params"]["requestId"] == upstream[0]["id"]
    assert [said(b.answer(1)), said(b.answer("1")), said(a.answer(0))] == ["b", "c", "d"]
    a.call("raw.old.echo")
    assert a.inbox == b.inbox == []


def test_a_request_of_a_shared_server_is_no_answer_to_the_call_with_its_id(chat):
    assert said(chat.call("raw.old.ask", method="ping")) == "{}"
    assert "-32601" in said(chat.call("raw.old.ask", method="elicitation/create"))


def test_a_modern_server_asks_a_legacy_client(chat):
    id = chat.begin("raw.new.ask", method="elicitation/create")
    question = chat.hear("elicitation/create")
    chat.write({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "accept"}})

    assert json.loads(said(chat.answer(id))) == {"action": "accept"}
    assert "this client lacks" in said(chat.call("raw.new.ask", method="roots/list"))


def test_a_modern_server_asks_a_modern_client(chats):
    params = {"name": "raw.new.ask", "arguments": {"method": "elicitation/create"}}
    first = chats[MODERN].request("tools/call", params)["result"]
    again = {"requestState": first["requestState"], "inputResponses": {"q": {"action": "decline"}}}

    assert first["resultType"] == "input_required"
    assert "decline" in said(chats[MODERN].request("tools/call", params | again))


def test_a_server_that_exits_at_an_unknown_first_request_still_starts(chat):
    assert said(chat.call("raw.strict.echo")) == "echo"


@pytest.mark.parametrize("server", ["pages", "loop"])
def test_pages_become_one_list(chat, server):
    listed = list(chat.tools(f"raw.{server}."))

    assert len(listed) == 13
    assert listed == sorted(listed)


def test_a_server_that_announces_nothing_is_asked_again_once_its_list_expires(chat):
    chat.tools()
    chat.call("raw.silent.add", tools=[{"name": "more", "inputSchema": {"type": "object"}}])

    assert "raw.silent.more" in chat.tools()
    assert chat.hear(CHANGED)


def test_noise_on_stdout_goes_to_the_log(shared, chat):
    chat.call("raw.old.echo")

    assert "Welcome!" in shared("logs", "old").stdout


def test_a_change_is_announced_to_both_eras_and_a_bad_schema_sinks_one_tool(shared, chats):
    old, new = chats[LEGACY], chats[MODERN]
    for chat in (old, new):
        chat.tools()
    listen = new.send("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
    new.hear("notifications/subscriptions/acknowledged")
    received(shared, "new", "subscriptions/listen")
    either = {"name": "either", "inputSchema": {"type": "object", "anyOf": [{}]}}
    array = {"name": "array", "inputSchema": {"type": "array"}}
    old.call("raw.new.add", tools=[either, array])
    eventually(lambda: len(shared.node("new")["details"]["withheld"]) == 2)
    assert old.request("ping") and old.inbox == []

    takes = {"type": "object", "properties": {"n": {"minimum": 1.5, "x-é": None}}, "$id": "a"}
    listing = {"name": "listing", "inputSchema": takes, "outputSchema": {"type": "array"}}
    old.call("raw.new.add", tools=[listing])

    old.hear(CHANGED)
    assert new.hear(CHANGED)["params"]["_meta"][PREFIX + "subscriptionId"] == listen
    assert "raw.new.either" not in old.tools()
    assert "anyOf" in old.call("raw.new.either")["error"]["message"]
    assert "2 withheld (either" in shared("status", "new").stdout
    assert new.tools()["raw.new.listing"] == listing | {"name": "raw.new.listing"}
    assert old.tools()["raw.new.listing"]["outputSchema"]["required"] == ["result"]
    assert old.call("raw.new.listing", structured=[1])["result"]["structuredContent"] == {
        "result": [1]
    }
    failed = old.call("raw.new.listing", text="UNPARSABLE")
    assert error_code(failed) == "backend_unavailable"
    assert "structuredContent" not in failed["result"]  # It would not fit the output schema.
    new.notify("notifications/cancelled", requestId=listen)


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (r'{"content":[{"type":"text","text":"a\ud83d"}]}', "a\ufffd"),
        ('{"content":[{"type":"text","text":"b"}],"structuredContent":{"n":NaN}}', "b"),
        ('{"content":[{"type":"text","text":"cBYTE"}]}', "c\ufffd"),
        ('{"content":[}', "its answer is not valid JSON"),
        ("[1]", "its result is not an object"),
    ],
)
def test_a_strange_result_is_mended_or_fails_its_call(chat, result, expected):
    line = f'{{"jsonrpc":"2.0","id":ID,"result":{result}}}'

    assert expected in said(chat.call("raw.old.raw", line=line))


def test_a_null_for_structured_content_does_not_hide_the_text(chat):
    assert "structuredContent" not in chat.call("raw.old.echo", structured=None)["result"]


def test_a_request_that_its_server_cannot_parse_fails_alone(shared, chat):
    sent = {server: len(journal(shared, server, "tools/call")) for server in ("old", "new")}
    texts = ["UNPARSABLE", "slow", "UNPARSABLE", "slow"]
    ids = {s: [chat.begin(f"raw.{s}.sleep", seconds=1.0, text=t) for t in texts] for s in sent}

    for server in sent:
        failed = f"unavailable: {server}: it could not parse the request; see its log"
        assert [said(chat.answer(id)) for id in ids[server]] == [failed, "slow", failed, "slow"]
        assert len(journal(shared, server, "tools/call")) == sent[server] + 2
        assert "too deep" in (shared.state / f"logs/mcp/{server}.log").read_text()


def test_a_server_that_answers_no_ping_still_fails_only_what_it_cannot_parse(shared, chat):
    assert "could not parse" in said(chat.call("raw.mute.echo", text="UNPARSABLE"))
    innocent = chat.begin("raw.mute.wait")
    dropped, *guilty = (chat.begin("raw.mute.echo", text="UNPARSABLE") for _ in range(3))
    pings = len(received(shared, "mute", "ping", 3))
    chat.notify("notifications/cancelled", requestId=dropped)
    received(shared, "mute", "ping", pings + 2)
    chat.call("raw.mute.echo", release=True)
    assert said(chat.answer(innocent)) == "wait"
    assert all("could not parse" in said(chat.answer(id)) for id in guilty)


def test_a_server_that_answers_everything_with_no_id_fails_every_call(chat):
    tools = ["raw.strict.echo", "raw.silent.echo"]  # One of each era
    ids = [chat.begin(tool, text="SPOIL") for tool in tools * 3]

    assert all("errors that name no request" in said(chat.answer(id)) for id in ids)
    assert all(said(chat.call(tool, text="RECOVER")) == "RECOVER" for tool in tools)


def test_a_server_that_complains_of_every_ping_fails_only_what_it_cannot_parse(shared, chat):
    innocent, guilty = chat.begin("raw.surly.wait"), chat.begin("raw.surly.echo", text="UNPARSABLE")
    log = shared.state / "logs/mcp/surly.log"
    eventually(lambda: log.exists() and log.read_text().count("too deep") >= 4)
    late = chat.begin("raw.surly.wait")  # It makes as many calls as there were pings.
    eventually(lambda: log.read_text().count("too deep") >= 8)
    chat.call("raw.surly.echo", release=True)

    assert said(chat.answer(innocent)) == said(chat.answer(late)) == "wait"
    assert error_code(chat.answer(guilty)) == "backend_unavailable"


def test_cancelling_what_such_a_server_cannot_parse_fails_no_other_call(shared, chat):
    innocent, guilty = chat.begin("raw.sour.wait"), chat.begin("raw.sour.echo", text="UNPARSABLE")
    log = shared.state / "logs/mcp/sour.log"
    eventually(lambda: log.exists() and log.read_text().count("too deep") >= 4)
    chat.notify("notifications/cancelled", requestId=guilty)
    eventually(lambda: log.read_text().count("too deep") >= 6)  # It is asked about the other again.
    chat.call("raw.sour.echo", release=True)

    assert said(chat.answer(innocent)) == "wait"


def test_an_error_of_the_backend_is_relayed(chat):
    line = '{"jsonrpc":"2.0","id":ID,"error":{"code":-1,"message":"no","data":[1]}}'

    assert chat.call("raw.old.raw", line=line)["error"] == {
        "code": -1,
        "message": "no",
        "data": [1],
    }


@pytest.mark.parametrize(
    ("line", "id", "code"),
    [
        (b"not json", None, -32700),
        (b'{"jsonrpc":"2.0","id":5,"method":', 5, -32700),
        (b"[]", None, -32600),
        (b'{"jsonrpc":"2.0","id":null,"method":"ping"}', None, -32600),
        (b'{"id":6,"method":"ping"}', 6, -32600),
        (b'{"jsonrpc":"2.0","id":7,"method":"prompts/list"}', 7, -32601),
        (b'{"jsonrpc":"2.0","id":8,"method":"tools/list","params":{"cursor":"x"}}', 8, -32602),
        (b'{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{"name":"raw.no.x"}}', 9, -32602),
        (b'{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{"name":"none"}}', 9, -32602),
        (b'{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{"name":1}}', 9, -32602),
        (b'{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{"arguments":[]}}', 9, -32602),
    ],
)
def test_a_bad_message_is_refused_and_the_chat_goes_on(chat, line, id, code):
    chat.write(b"\r\n" + line + b"\r\n")

    assert chat.answer(id)["error"]["code"] == code
    assert chat.request("ping")["result"] == {}


def test_a_modern_request_must_say_who_it_is(chats):
    chat = chats[MODERN]
    future = chat.request("tools/list", {"_meta": {PREFIX + "protocolVersion": "2099-01-01"}})
    chat.write({"jsonrpc": "2.0", "id": 1, "method": "tools/list"})

    assert (future["error"]["code"], future["error"]["data"]["requested"]) == (-32022, "2099-01-01")
    assert chat.answer(1)["error"]["code"] == -32602
    assert chat.request("ping")["error"]["code"] == -32601


def test_an_old_client_gets_batches_and_content_that_it_knows(shared):
    chat = Client(shared, version="2025-03-26")
    link = '{"type":"resource_link","name":"n","uri":"file:///a"}'
    raw = {"line": f'{{"jsonrpc":"2.0","id":ID,"result":{{"content":[{link}]}}}}'}
    call = chat.message("tools/call", {"name": "raw/old/raw", "input": raw})
    chat.write([call, chat.message("ping"), {"jsonrpc": "2.0", "method": "notifications/x"}])

    pong, answer = chat.take(lambda message: isinstance(message, list))
    assert (pong["result"], said(answer)) == ({}, "[resource_link: n file:///a]")
    assert chat.close() == 0


def test_an_exit_fails_every_open_call_with_its_status_and_none_is_replayed(shared, chats):
    a, b = chats.values()
    pid = int(said(a.call("raw.pages.pid")))
    waiting = b.begin("raw.pages.wait", token=1)
    b.hear("notifications/progress")

    for answer in (a.call("raw.pages.exit"), b.answer(waiting)):
        assert error_code(answer) == "backend_unavailable"
        assert "status 7" in said(answer) and "last words" in said(answer)
    assert gone(pid)
    assert int(said(a.call("raw.pages.pid"))) != pid
    calls = [message["params"]["name"] for message in journal(shared, "pages", "tools/call")]
    assert calls == ["pid", "wait", "exit", "pid"]
