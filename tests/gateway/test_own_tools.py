"""What the gateway gives a tool of Atenea's own, and what a bug in one costs."""

import sys

import pytest

from harness import PROGRAMS, Atenea, block
from mcp_harness import Client, backend, error_code, received, said


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    atenea = Atenea(tmp_path_factory.mktemp("home"))
    for name in ("api", "web", "mine/.git", ".config/atenea/.git"):
        (atenea.home / name).mkdir(parents=True)
    atenea.start(
        backend("b"),
        block("repository", id="api", path="~/api"),
        block("repository", id="web", path="~/web"),
        before=[sys.executable, PROGRAMS / "atenea_with_tools.py"],
    )
    yield atenea
    atenea.clean_up()


@pytest.fixture(scope="module")
def chat(planted):
    return Client(planted, cwd=planted.home / "mine")


def test_the_core_calls_a_backend_that_chats_share(planted, chat):
    answer = chat.answer(chat.begin("planted.onward", token="t", server="b", tool="pid"))

    assert answer["result"]["structuredContent"]["content"][0]["text"] == said(
        chat.call("raw.b.pid")
    )
    assert chat.hear("notifications/progress")["params"] == {"progress": 13, "progressToken": "t"}
    assert (
        error_code(chat.call("planted.onward", server="b", tool="wait", timeout_s=0.05))
        == "timeout"
    )
    assert error_code(chat.call("planted.onward", server="c", tool="pid")) == "not_found"
    assert error_code(chat.call("planted.onward", server="b")) == "invalid_input"


def test_a_cancel_reaches_the_work(planted, chat):
    before = len(received(planted, "b", "tools/call", 0))
    id = chat.begin("planted.onward", server="b", tool="wait")
    upstream = received(planted, "b", "tools/call", before + 1)[-1]["id"]
    cancels = len(received(planted, "b", "notifications/cancelled", 0))
    chat.notify("notifications/cancelled", requestId=id)

    cancel = received(planted, "b", "notifications/cancelled", cancels + 1)[-1]
    assert cancel["params"]["requestId"] == upstream


def test_a_chat_names_a_repository_and_never_a_path(planted, chat):
    def root(client, **arguments):
        return client.call("planted.root", **arguments)["result"]["structuredContent"]

    assert root(chat) == {"root": str(planted.home / "mine")}
    assert root(chat, repository="web") == {"root": str(planted.home / "web")}
    assert root(chat, repository=str(planted.home))["error_code"] == "not_found"
    assert "reaches: api, web)" in root(Client(planted, cwd=planted.dir))["message"]


def test_a_bug_fails_its_call_and_a_crashed_chat_is_taken_up_again(planted, chat):
    assert "internal error" in said(chat.call("planted.bug"))
    waiting = chat.begin("raw.b.wait", token=1)
    chat.hear("notifications/progress")

    assert "internal error" in said(chat.call("planted.crash"))
    assert "internal error" in said(chat.answer(waiting))
    assert chat.request("ping") and said(chat.call("raw.b.echo")) == "echo"
    assert [one["op"] for one in planted.json("incidents")] == ["gateway.tool", "actor.crash"]
