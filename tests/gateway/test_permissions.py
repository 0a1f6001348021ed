"""Allow lists, grants, profiles, names, receipts, and the commands that report on them."""

import json
import re

import pytest

from harness import alive, block, eventually
from in_process import here, json_here
from mcp_harness import BACKEND, LEGACY, MODERN, Client, backend, error_code, journal, said

LONG = "a_very_long_name_" * 4
ODD = ["a.b", "a_b", "with space", "ünï", LONG + "1", LONG + "2"]
RULED = {
    "name": "sleep",
    "effects": ["write"],
    "timeout": "100ms",
    "rule": [{"when": {"action": "read", "dry": "true"}, "effects": ["read"]}],
}


WIDENED = {
    "name": "echo",
    "effects": ["read"],
    "rule": [{"when": {"action": "delete"}, "effects": ["write"]}],
}


def profile(name, **keys):
    return block(
        "desktop_profile", name=name, **{"mcp_mode": "atenea_only", "fallback": "none", **keys}
    )


def settings(home):
    for name in ("api", "web", "mine/.git", "mine/deep", ".git"):
        (home / name).mkdir(parents=True)
    tools = [{"name": "pid", "effects": ["process"]}, {"name": "fail", "effects": ["write"]}, RULED]
    noted, page = {"JOURNAL": str(home / "pointer.journal")}, "http://127.0.0.1:1/ui"
    return [
        '[orchestrator]\neffects = ["write"]\nclient_effects = ["process"]',
        backend("b", tools=["echo", "pid", "fail", "sleep", "wait", "typo"], tool=tools),
        backend("wider", tools=["echo", "pidd"], tool=[WIDENED]),
        backend("odd", "--tools", ",".join(ODD)),
        backend("agent-device", "--tools", "click,install"),
        block("mcp_server", id="pointer", command=BACKEND, env=noted, dashboard=page),
        block("mcp_server", id="broken", command=["sh", "-c", "echo no licence >&2; exit 9"]),
        block("repository", id="api", path=str(home / "api")),
        block("repository", id="web", path=str(home / "web")),
        profile(
            "few", enabled_tools=["raw.b.*"], disabled_tools=["raw.b.pid"], tool_timeout="100ms"
        ),
    ]


def granting(*effects):
    return {"experimental": {"atenea": {"grant": effects}}}


@pytest.fixture(scope="module")
def chat(shared):
    return Client(shared, name="main")


def test_the_allow_list_holds_at_list_and_at_call(shared, chat):
    assert list(chat.tools("raw.b.")) == [
        f"raw.b.{n}" for n in ("echo", "fail", "pid", "sleep", "wait")
    ]
    assert error_code(chat.call("raw.b.exit")) == "permission_denied"
    assert chat.call("raw.pointer.echo")["error"]["code"] == -32602
    assert not journal(shared, "b", "tools/call")
    assert shared.node("b")["details"]["withheld"] == {"typo": "the server has no such tool"}


def test_a_refusal_names_the_setting_and_so_do_status_and_check(shared, chat):
    remedy = 'add "write" to client_effects'
    refusal = chat.call("raw.b.fail")

    assert chat.welcome["result"]["capabilities"]["experimental"]["atenea"]["grant"] == [
        "read",
        "process",
    ]
    assert remedy in said(refusal) and remedy in refusal["result"]["structuredContent"]["message"]
    assert remedy in here(shared, "status").stdout
    assert (
        f"calls to fail, sleep are refused until you {remedy}"
        in here(shared, "config", "check").stderr
    )
    assert remedy in shared("mcp", "--check").stdout


def test_a_rule_narrows_only_the_calls_that_match(shared, chat):
    assert said(chat.call("raw.b.sleep", seconds=0, action="read", dry=True)) == "sleep"
    assert (
        error_code(chat.call("raw.b.sleep", seconds=9, action="read", dry=True)) == "tool_timeout"
    )
    for arguments in ({"action": "read"}, {"action": "read", "dry": True, "Action": "write"}):
        assert error_code(chat.call("raw.b.sleep", **arguments)) == "permission_denied"


def test_a_rule_that_widens_holds_in_whatever_case_its_key_comes(chat):
    assert said(chat.call("raw.wider.echo", action="list")) == "echo"
    for given in ({"action": "delete"}, {"action": "delete", "Action": "x"}, {"ACTION": "delete"}):
        assert error_code(chat.call("raw.wider.echo", **given)) == "permission_denied"


def test_no_tool_outside_the_allow_list_is_suggested(chat):
    assert '"raw.wider.pid"' not in chat.call("raw.wider.pidd")["error"]["message"]


def test_a_clients_name_adds_no_line_to_the_status(shared):
    Client(shared, name="two\nlines")

    assert "two lines" in here(shared, "status", "chats").stdout


def test_the_grant_of_a_handshake_outlasts_another_and_a_change_of_era(shared):
    chat = Client(shared, capabilities=granting())
    for chat.version in (LEGACY, MODERN):
        chat.capabilities = granting("process")
        assert "asked for in `initialize`" in chat.greet()["error"]["message"]
        chat.capabilities = {}
        assert "result" in chat.greet()
        assert error_code(chat.call("raw.b.pid")) == "permission_denied"


def test_a_grant_can_be_narrowed_and_never_widened(shared):
    chat = Client(shared, capabilities=granting("write"))
    assert "client_effects" in chat.welcome["error"]["message"]
    chat.capabilities = granting("wirte")
    assert '"wirte"' in chat.greet()["error"]["message"]
    chat.capabilities = granting()
    assert chat.greet()["result"]["capabilities"]["experimental"]["atenea"]["grant"] == ["read"]
    assert "narrower grant" in said(chat.call("raw.b.pid"))

    chat.version, chat.capabilities = MODERN, granting("write")
    assert chat.call("raw.b.echo")["error"]["code"] == -32602
    capped = Client(shared, "--grant", "read", version=MODERN)
    assert error_code(capped.call("raw.b.pid")) == "permission_denied"
    assert "client_effects" in shared("mcp", "--grant=write", input="", code=2).stderr


def test_a_profile_holds_at_list_and_at_call(shared):
    chat = Client(shared, "--desktop-profile", "few", greet=False)
    chat.greet(_meta={"atenea": {"profile": "shared"}})

    assert list(chat.tools()) == ["raw.b.echo", "raw.b.fail", "raw.b.sleep", "raw.b.wait"]
    for tool, key in (("raw.b.pid", "disabled_tools"), ("catalog.repositories", "enabled_tools")):
        assert error_code(answer := chat.call(tool)) == "profile_denied" and key in said(answer)
    assert chat.call("raw.b.typo")["error"]["code"] == -32602  # As `fallback = "none"` says
    assert 'tool_timeout of profile "few"' in said(chat.call("raw.b.wait"))
    assert '"few"' in shared("mcp", "--desktop-profile", "fwe", input="", code=2).stderr


def test_presets_narrow_the_device_catalog_and_explain_unknown_tools(shared):
    chat = Client(shared, greet=False)
    for name, count in (("claude", 1), ("agent-device-full", 2)):
        chat.greet(_meta={"atenea": {"profile": name}})
        assert len(chat.tools("raw.agent-device.")) == count

    assert error_code(answer := chat.call("raw.b.typo")) == "unknown_tool", answer


@pytest.mark.parametrize(
    ("words", "name", "allowed"),
    [((), "any", r"[\w.-]"), (("--plain-names",), "any", r"[\w-]"), ((), "claude-ai", r"[\w-]")],
)
def test_every_tool_has_a_name_that_its_client_keeps(shared, words, name, allowed):
    listed = list(Client(shared, *words, name=name).tools())
    odd = [tool for tool in listed if tool[4:].startswith("odd")]
    stranger = Client(shared, *words, name=name)  # As after a restart: it has listed nothing.

    assert all(re.fullmatch(allowed + "{1,47}", tool, re.ASCII) for tool in listed)
    assert len({tool.replace(".", "_") for tool in listed}) == len(listed)
    assert sorted(said(stranger.call(tool)) for tool in odd) == sorted(ODD)


def test_a_chat_reaches_declared_repositories_and_its_own(shared, chat):
    def ids(client):
        found = client.call("catalog.repositories")["result"]["structuredContent"]["repositories"]
        return [repository["id"] for repository in found]

    assert ids(Client(shared, cwd=shared.home / "mine/deep")) == ["api", "web", "mine"]
    assert ids(chat) == ["api", "web"]  # It stands in the home directory, which is a git root.
    assert error_code(chat.call("catalog.repositories", path="/")) == "invalid_input"
    assert chat.tools()["catalog.repositories"]["annotations"] == {"readOnlyHint": True}


def test_every_call_leaves_a_receipt_without_its_arguments(shared):
    chat = Client(shared, name="audited\x1b[2J")
    for tool in ("raw.b.pid", "raw.b.fail", "raw.b.exit", "nothing"):
        chat.call(tool, text="private")
    chat.notify("notifications/cancelled", requestId=chat.begin("raw.b.wait"))
    chat.call("catalog.repositories")

    found = json_here(shared, "receipts", "--chat", "audited\x1b[2J", "--since", "1h")
    assert [(one["tool"], one["verdict"], one["effects"]) for one in reversed(found)] == [
        ("raw.b.pid", "ok", ["process"]),
        ("raw.b.fail", "refused", ["write"]),
        ("raw.b.exit", "refused", ["read"]),
        ("nothing", "refused", ["read"]),
        ("raw.b.wait", "canceled", ["read"]),
        ("catalog.repositories", "ok", ["read"]),
    ]
    assert "private" not in json.dumps(found)
    assert (found[0]["kind"], found[-1]["kind"]) == ("own", "raw")
    assert not list(shared.state.glob("metrics.duckdb.spool/*.jsonl"))
    table = here(
        shared, "receipts", "--server", "b", "--verdict", "refused", "--tool", "*.f*", "-n", "1"
    ).stdout
    assert len(table.splitlines()) == 2 and "raw.b.fail" in table and "\x1b" not in table
    details = shared.node(found[0]["chat"])["details"]
    assert (details["calls"], details["errors"], details["in_flight"]) == (6, 3, 0)
    assert "--since" in here(shared, "receipts", "--since", "lately", code=2).stderr


def test_detect_asks_what_runs_and_starts_the_rest_once(shared, chat):
    chat.call("raw.b.echo")
    found = shared.json("detect")
    servers = {server["id"]: server for server in found["servers"]}

    assert found["answered_by"]["by"] == "service"
    assert len(journal(shared, "b", "initialize")) == 1
    (probed,) = {message["pid"] for message in journal(shared, "pointer")}
    assert not alive(probed)
    assert (servers["pointer"]["name"], servers["b"]["version"]) == ("fixture", "1.0")
    assert servers["broken"]["reason"] == "exited with status 9\nno licence"
    assert servers["pointer"]["dashboard"] == "http://127.0.0.1:1/ui"
    assert shared.node("broken")["state"] == "down"
    assert "dashboard http://127.0.0.1:1/ui" in here(shared, "status", "mcp/").stdout


def test_without_a_service_detect_and_status_still_answer(atenea):
    mute = block("mcp_server", id="mute", command=["sleep", "600"], timeout="200ms")
    atenea.settings(backend("b", "--strict", effects=["device"]), mute)
    text = atenea("detect").stdout

    assert "1 of 2 servers answered the command" in text
    assert "sleep 600: no answer within 200ms" in text
    assert 'add "device" to client_effects' in atenea("status").stdout


def test_servers_that_are_not_raw_are_probed_on_a_rhythm(atenea):
    atenea.start(
        '[core]\nhealth_probe_every = "100ms"', block("mcp_server", id="p", command=BACKEND)
    )
    eventually(lambda: atenea.node("p")["state"] == "ready")

    assert (
        json.loads((atenea.state / "mcp-health.json").read_text())["servers"]["p"]["state"] == "ok"
    )
