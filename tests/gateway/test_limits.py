"""Large, slow and flooding peers, none of which may harm another."""

import threading

import pytest

from atenea_wire.mcp.stream import WINDOW_LINES
from harness import eventually
from mcp_harness import Client, backend, journal, last_receipt, received, said

LIMIT = 64 << 20


def settings(home):
    return [
        backend("b"),
        backend("wild", stop_grace="100ms"),
        backend("slow"),
        backend("stuck"),
        backend("heavy"),
        backend("asker", "--modern"),
    ]


@pytest.fixture(scope="module")
def chat(shared):
    return Client(shared)


def test_a_large_answer_arrives_whole_and_one_above_the_limit_fails_alone(chat):
    pid = said(chat.call("raw.b.pid"))

    assert said(chat.call("raw.b.big", size=5_000_000)) == "x" * 5_000_000
    assert "limit of 64 MiB" in said(chat.call("raw.b.big", size=LIMIT))
    assert said(chat.call("raw.b.pid")) == pid


def test_a_request_above_the_limit_fails_alone(shared, chat):
    assert "limit of 64 MiB" in chat.call("raw.b.echo", text="x" * LIMIT)["error"]["message"]
    receipt = last_receipt(shared)
    assert (receipt["tool"], receipt["verdict"], receipt["client"]) == (
        "raw.b.echo",
        "refused",
        "test",
    )
    assert said(chat.call("raw.b.echo", text="y" * 3_000_000)) == "y" * 3_000_000


def test_a_line_that_never_ends_fails_its_call(shared, chat):
    assert "limit of 64 MiB" in said(chat.call("raw.wild.big", endless=True))
    assert said(chat.call("raw.b.echo")) == "echo"
    shared("restart", "wild")


def test_a_flooding_backend_delays_no_other(shared, chat):
    flood = chat.begin("raw.wild.flood", token=1)
    chat.hear("notifications/progress")

    assert all(said(chat.call("raw.b.echo")) == "echo" for _ in range(100))
    shared("stop", "wild")
    assert "stopped during the call" in said(chat.answer(flood))


def test_a_flooding_client_gets_a_share_of_a_backend_and_every_answer(shared, chat):
    flooder, ids = Client(shared), []
    writer = threading.Thread(
        target=lambda: ids.extend(flooder.begin("raw.slow.wait") for _ in range(3000))
    )
    writer.start()
    received(shared, "slow", "tools/call", 128)

    assert said(chat.call("raw.slow.echo")) == "echo"
    assert len(journal(shared, "slow", "tools/call")) == 129
    chat.call("raw.slow.echo", release=True)
    writer.join()
    assert all(said(flooder.answer(id)) == "wait" for id in ids)


def test_a_bridge_whose_window_is_full_still_reads_cancellations(shared):
    flooder = Client(shared)
    first, *_ = [flooder.begin("raw.stuck.wait") for _ in range(WINDOW_LINES)]
    eventually(lambda: shared.node("stuck")["details"]["in_flight"] == WINDOW_LINES)
    flooder.notify("notifications/cancelled", requestId=first)

    received(shared, "stuck", "notifications/cancelled")
    flooder.process.kill()


@pytest.mark.slow
def test_a_bridge_that_holds_too_many_bytes_refuses_more_and_reads_on(shared):
    flooder = Client(shared)
    first, *_, last = [flooder.begin("raw.heavy.wait", text="x" * (45 << 20)) for _ in range(4)]
    flooder.notify("notifications/cancelled", requestId=first)

    assert "128 MiB of requests open" in flooder.answer(last)["error"]["message"]
    received(shared, "heavy", "notifications/cancelled")
    flooder.process.kill()


@pytest.mark.slow
def test_a_clients_answer_above_the_limit_fails_the_call_that_asked(shared):
    chat = Client(shared, capabilities={"elicitation": {}})
    call = chat.begin("raw.asker.ask", method="elicitation/create")
    question = chat.hear("elicitation/create")
    chat.write({"jsonrpc": "2.0", "id": question["id"], "result": {"content": "x" * LIMIT}})

    assert "limit of 64 MiB" in said(chat.answer(call))


def test_a_client_that_stops_reading_costs_a_bounded_amount(shared, chat):
    deaf = Client(shared, name="deaf")
    ids = [deaf.begin("raw.b.big", size=10 << 20) for _ in range(14)]
    eventually(lambda: "14 calls, 2 errors, 0 in flight" in str(shared.status()))

    assert said(chat.call("raw.b.echo")) == "echo"
    texts = [said(deaf.answer(id)) for id in ids]
    assert sum("too many answers unread" in text for text in texts if len(text) < 200) == 2
    assert len(said(deaf.call("raw.b.big", size=10 << 20))) == 10 << 20
