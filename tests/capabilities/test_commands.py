"""Capabilities through the real command, with and without a service, and over MCP."""

import json
import os
import pty
import signal

import pytest

from capability_harness import EXTENDS, HIT, TEXT_ONLY, calls, provider, repository, script
from harness import PATIENCE_S, block, eventually, gone
from mcp_harness import Client, error_code, said

SEARCH = ("ask", "code.search", "--set", "query=needle")
FOUND = {"result": {"matches": [HIT]}}


def step(atenea, *words, **options):
    return atenea.json(*words, **options)["steps"][0]


def test_a_fresh_install_searches_learns_and_explains_without_a_service(atenea):
    root = repository(atenea.home / "api", {"src/a.py": "\x1b[2Jneedle\n", ".env": "needle"})
    shown = atenea(*SEARCH, "--trace", cwd=root / "src").stdout
    assert "    src/a.py:1:5\n      | needle\n" in shown and ".env" not in shown
    assert "dropped claude.search: no attached runner serves it" in shown
    assert "share $0.9000, charged unmeasured" in shown
    task = atenea.json("task", "needle", "--budget", "3", cwd=root)
    assert (task["matches"], task["steps"][0]["share_usd"]) == (1, 3)
    assert task["spent_ms"] > 0 and task["elapsed_ms"] > 0
    assert "measured  quality 100%  3 attempts" in atenea("select", "code.search", cwd=root).stdout
    (row,) = atenea.json("metrics", "--repository", "api")["rows"]
    assert (row["root"], row["attempts"], row["failures"]) == (str(root), 3, 0)
    assert 0 < row["mean_ms"] <= row["max_ms"]
    atenea(*SEARCH, cwd=root, env={"PATH": ""})  # The built-in search, which outlives a reading
    assert 4 << 20 < atenea.json("metrics")["rows"][-1]["peak_rss_bytes"] < 40 << 20


def test_a_repository_that_holds_ateneas_own_directories_does_not_show_them(atenea):
    own = ("[c]/atenea/atenea.toml", "s/atenea/mcp.token", "s/atenea-backups/1/config/atenea.toml")
    files = dict.fromkeys((*own[1:], "s/atenea.atenea-previous/mcp.token", "s/other"), "needle")
    root = repository(
        atenea.home / "dots", files | {own[0]: f'contract = "3.6.0" # needle\n{EXTENDS}'}
    )
    places = {"XDG_CONFIG_HOME": str(root / "[c]"), "XDG_STATE_HOME": str(root / "s")}
    found = step(atenea, *SEARCH, cwd=root, env=places)
    assert [row["path"] for row in found["result"]["matches"]] == ["s/other"]


def test_the_service_answers_refuses_and_shows_what_it_did(atenea):
    root = repository(atenea.home / "api", {"a.py": "needle\n", "b.sql": "needle\n"})
    atenea.start()
    (root / ".atenea").mkdir()
    (root / ".atenea/config.toml").write_text('[security]\nsensitive = ["*.sql"]')
    document = '\ufeff{"query": "needle", "context_lines": 0}'
    found = step(atenea, "ask", "code.search", "--payload", "-", input=document, cwd=root)
    assert [row["path"] for row in found["result"]["matches"]] == ["a.py"]
    for words, code, message in [
        (("ask", "code.serch"), 3, 'did you mean "code.search"'),
        (("ask", "code.search"), 2, 'field "query" is required'),
        ((*SEARCH, "--allow", "root"), 2, '--allow: unknown effect "root"'),
        ((*SEARCH, "--budget", "-1"), 2, "--budget"),
        ((*SEARCH, "--confirm"), 5, "needs a terminal"),
        (("task", "needle", "--confirm"), 5, "needs a terminal"),
        ((*SEARCH, "--prefer", "nobody"), 2, "does not implement"),
        ((*SEARCH, "--set", "scope=\udcff"), 2, "is not UTF-8"),
        ((*SEARCH, "--set", "scope=.."), 6, "outside the repository"),
        (("select", "web.fetch"), 4, 'no attached runner serves it; add "scrapling" to'),
        (("command", "traces", "--verdict", "typo"), 2, "typo"),
        (("command", "metrics", "--capability", "nope"), 3, "declared or measured"),
        (("metrics", "clear"), 2, "either --all"),
        (("metrics", "clear", "--capability", "code.serch"), 3, 'did you mean "code.search"'),
        (("metrics", "--implementation", "nope"), 3, "declared or measured"),
        (("metrics", "flush", "--capability", "code.search"), 2, "takes no filter"),
    ]:
        assert message in atenea(*words, code=code, cwd=root, input="").stderr
    assert len(list((atenea.state / "runs").iterdir())) == 2  # Only those whose step began
    lines = [" ".join(line.split()) for line in atenea("status").stdout.splitlines()]
    assert lines[0].startswith("atenea green")
    serves = "serves code.context, code.search, symbol.overview, symbol.search"
    for line in (serves, "clients read, process", f"health ripgrep alive in {root}"):
        assert line in lines
    for name, rhythm in {"flusher": "30s", "compactor": "1h", "backup": "6h"}.items():
        assert any(name in line and f"every {rhythm}" in line for line in lines)
    assert any(line.startswith("no runner claude.search") for line in lines)
    assert "select names no subject" in atenea("select", "web.fetch", code=4, cwd=root).stdout
    (root / ".mcp.json").write_text('{"mcpServers": {"dart": {"command": "touch ran"}}}')
    before = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    assert atenea.json("intent", cwd=root / ".atenea")["unmatched"] == 1
    assert {path: path.stat().st_mtime_ns for path in root.rglob("*")} == before
    assert "scope confined" in atenea("catalog").stdout
    assert atenea.json("command", "config", cwd=root)["data"]["overlay"].startswith(str(root))


def test_a_search_that_finds_more_than_can_be_held_is_cut_and_says_so(atenea):
    lines = ("needle" + "x" * 900 + "\n") * 8000
    root = repository(atenea.home / "api", {f"{name}.log": lines for name in "abcde"})
    found = step(atenea, *SEARCH, "--set=context_lines=0", cwd=root)
    assert (len(found["result"]["matches"]), found["truncated"]) == (10_000, True)
    assert "narrow it" in found["discoveries"][0]["note"]


def test_an_effect_needs_a_grant_and_confirm_asks_at_a_terminal(atenea):
    root = repository(atenea.home / "api")
    atenea.start(EXTENDS, "[orchestrator]\neffects = []")
    refused = atenea.json(*SEARCH, code=6, cwd=root)
    assert refused["steps"][0]["failure"] == (
        "permission_denied: code.search causes process, which the commission does not cover"
    )
    assert refused["run"] in atenea("resume", "--list").stdout
    resumed = step(atenea, "resume", refused["run"], "--allow", "process", "--budget", "3")
    assert (resumed["verdict"], resumed["share_usd"]) == ("ok", 3)
    ours, theirs = pty.openpty()
    asking = ("--allow=process", "--budget=0", "--confirm")
    for reply, code in ((b"n\n", 5), (b"y\n", 0)):
        os.write(ours, reply)
        done = atenea(*SEARCH, *asking, code=code, cwd=root, stdin=theirs)
        assert "causes: read, process\nmay spend: $0.00" in done.stderr
    assert len(list((atenea.state / "runs").iterdir())) == 2
    os.close(ours), os.close(theirs)


def test_restart_ends_one_runners_calls_replaces_its_process_and_clears_its_marks(atenea):
    root = repository(atenea.home / "api")
    atenea.start(
        EXTENDS,
        "[orchestrator]\nrunners = []",
        provider("one", {"t": "code.search"}),
        provider("two", {"t": "code.context"}),
    )
    script(atenea, "one", t={})
    script(atenea, "two", t={})
    stuck = atenea.spawn(*SEARCH, cwd=root)
    other = atenea.spawn("ask", "code.context", "--set", "task=t", "--json", cwd=root)
    (first,), (bystander,) = calls(atenea, "one", 1), calls(atenea, "two", 1)
    assert first == {"query": "needle", "root": str(root), "pid": first["pid"]}
    atenea("restart", "one")
    assert "runner one was stopped" in stuck.communicate(timeout=PATIENCE_S)[1]
    assert (stuck.returncode, gone(first["pid"]), other.poll()) == (6, True, None)
    assert atenea.node("mcp/two")["pid"] == bystander["pid"]
    other.send_signal(signal.SIGINT)
    assert json.loads(other.communicate(timeout=PATIENCE_S)[0])["verdict"] == "canceled"
    assert (other.returncode, atenea.status()["orchestrator"]["attempts"]) == (130, 0)

    script(atenea, "one", t={"exit": True})
    assert step(atenea, *SEARCH, code=6, cwd=root)["failure_kind"] == "unavailable"
    status = atenea.status()
    assert status["light"] == "amber" and "one.t is down" in atenea.node("runners/one")["reason"]
    script(atenea, "one", t=FOUND)
    atenea("start", "runners/one")
    assert atenea.status()["orchestrator"]["health"] == []
    assert step(atenea, *SEARCH, cwd=root)["result"] == FOUND["result"]
    atenea("stop", "runners/one")
    assert "its runner is stopped" in atenea("select", "code.search", code=4, cwd=root).stderr
    atenea.settings(EXTENDS)
    atenea("reload")
    assert step(atenea, *SEARCH, cwd=root)["implementation"] == "ripgrep"
    atenea.until(lambda status: len(atenea.node("runners", status)["children"]) == 1)


def test_a_search_that_overruns_is_killed_and_one_cut_by_a_kill_is_resumed(atenea):
    root = repository(atenea.home / "api")
    (fake := atenea.home / "bin/rg").parent.mkdir()
    fake.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && exit\necho $$ >> ~/.config/atenea/pids; exec sleep 600'
    )
    fake.chmod(0o755)
    stuck = {"PATH": f"{fake.parent}:/usr/bin:/bin"}
    atenea.start(EXTENDS)
    asking = atenea.spawn(*SEARCH, cwd=root, env=stuck)
    (pid,) = atenea.pids("pids", 1)
    (run,) = atenea.json("resume", "--list")
    assert "is running now" in atenea("resume", run["id"], code=4).stderr
    os.kill(atenea.status()["pid"], signal.SIGKILL)
    assert (asking.wait(PATIENCE_S), gone(pid)) == (4, True)
    assert step(atenea, "resume", run["id"])["result"]["matches"][0]["path"] == "src/a.py"
    atenea.settings(EXTENDS, '[orchestrator.local]\ntimeout = "300ms"')
    atenea("reload")
    assert step(atenea, *SEARCH, code=6, cwd=root, env=stuck)["failure_kind"] == "timeout"
    assert gone(*atenea.pids("pids", 1), within=0)


def test_a_provider_without_code_is_checked_replaced_cached_and_asked_for_its_index(atenea):
    root = repository(atenea.home / "api")
    tools = {"t": "code.search", "c": "code.context", "s": "graph.status"}
    graph = provider("g", tools, constraints={"requires_index": True})
    atenea.start(EXTENDS, block("repository", id="api", path=root), graph, TEXT_ONLY)
    counts = dict.fromkeys(("snapshot_id", "symbols", "edges", "files", "repositories"), 1)
    snapshot = {"status": "ready", "snapshot_built_at": "", "unresolved": 0, **counts}
    answers = {"s": {"result": {"snapshot": [snapshot]}}, "c": {"result": {"symbols": []}}}
    script(atenea, "g", t={"result": {"matches": [{"path": "a"}]}}, **answers)
    chat = Client(atenea)
    assert "needs an index" in said(chat.call("code.context", task="t"))
    written = atenea.config.read_text()
    assert atenea.json("detect", "--repo", "api")["indexes"] == [
        {"repository": "api", "provider": "g", "ready": True}
    ]
    assert atenea.config.read_text() == written
    tried = step(atenea, *SEARCH, "--prefer", "g")["attempts"]
    assert [each["implementation"] for each in tried] == ["g.t", "ripgrep"]
    assert 'field "matches[0].line" is required' in tried[0]["failure"]
    script(atenea, "g", t={"error": "no disk"}, **answers)
    usage = chat.call("code.search", query="needle", _atenea_prefer="g")["result"]["content"]
    assert "raw.g.t reported an error" in usage[1]["text"] and '"fallback":true' in usage[2]["text"]
    for expected in (4, 4):
        assert chat.call("code.context", task="t")["result"]["structuredContent"] == {"symbols": []}
        assert len(calls(atenea, "g")) == expected
    (root / "untracked").touch()
    chat.call("code.context", task="t")
    assert len(calls(atenea, "g")) == 5


def test_a_chat_searches_its_own_repository_and_no_other(atenea):
    roots = [repository(atenea.home / name, {f"{name}.py": "needle\n" * 3}) for name in "ab"]
    limit = "[orchestrator.local]\nmatch_limit = 2\n"
    atenea.start(EXTENDS, limit)
    first, second = (Client(atenea, cwd=root) for root in roots)
    assert set(first.tools("code.")) == {"code.search", "code.context"}
    for chat, name in ((first, "a.py"), (second, "b.py")):
        result = chat.call("code.search", query="needle", scope=["."])["result"]
        assert {row["path"] for row in result["structuredContent"]["matches"]} == {name}
    _, cut, usage = (each["text"] for each in result["content"])
    assert "cut at match_limit" in cut and json.loads(usage)["atenea_usage"]["truncated"]
    for arguments, code in [
        ({"repository": str(roots[1])}, "not_found"),
        ({"scope": ["../b"]}, "permission_denied"),
        ({"regx": True}, "invalid_input"),
    ]:
        assert error_code(first.call("code.search", query="needle", **arguments)) == code
    assert error_code(Client(atenea).call("code.search", query="needle")) == "invalid_input"
    reader = Client(atenea, "--grant", "read", cwd=roots[0])
    assert error_code(reader.call("code.search", query="needle")) == "permission_denied"
    assert error_code(reader.call("atenea.command", name="detect")) == "permission_denied"

    def report(name, **more):
        return first.call("atenea.command", name=name, **more)["result"]["structuredContent"]

    for entry in report("help")["data"]:
        assert report(entry["name"])["markdown"].startswith(f"## Atenea {entry['name']}\n")
    assert {row["root"] for row in report("metrics")["data"]["rows"]} == {str(roots[0])}
    for root in roots:  # Another repository's newer traces do not use up the limit.
        atenea("agent", "filereader", f"{root.name}.py", cwd=root)
    (trace,) = report("traces", limit=1)["data"]
    assert "a.py" in json.dumps(trace) and "b.py" not in json.dumps(trace)
    atenea.settings(EXTENDS, '[orchestrator]\nclient_denied_capabilities = ["code.search"]')
    atenea("reload")
    eventually(lambda: not first.tools("code.search"))
    assert "client_denied_capabilities" in said(first.call("code.search", query="needle"))


def test_a_shutdown_lets_a_search_finish_and_stores_its_measurement(atenea):
    root = repository(atenea.home / "api")
    (fake := atenea.home / "bin/rg").parent.mkdir()
    fake.write_text('#!/bin/sh\n[ "$1" = --version ] && exit\nread go < ~/gate; exit 1')
    fake.chmod(0o755)
    os.mkfifo(atenea.home / "gate")
    atenea.start()
    asking = atenea.spawn(*SEARCH, cwd=root, env={"PATH": str(fake.parent)})
    with (atenea.home / "gate").open("w"):
        atenea.service.terminate()
        atenea.until(lambda status: atenea.node("runners/local", status)["state"] == "stopping")
    assert (asking.wait(PATIENCE_S), atenea.service.wait(PATIENCE_S)) == (0, 0)
    assert sorted(os.listdir(atenea.state / "metrics.duckdb.spool")) == ["lock", "summary.json"]
    assert atenea.json("status")["orchestrator"]["attempts"] == 1


@pytest.mark.slow
def test_status_names_drift_and_a_failed_probe_is_kept_until_probes_are_off(atenea):
    shipped = '[[capability]]\nid = "code.search"\nversion = "1.0.0"\nsummary = "s"\n'
    broken = block("mcp_server", id="broken", command=["false"])
    atenea.start('[core]\nhealth_probe_every = "100ms"', shipped, broken)
    assert "lacks 3 shipped implementations: ripgrep" in atenea("status").stdout
    eventually((kept := atenea.state / "mcp-health.json").exists)
    assert json.loads(kept.read_text())["servers"]["broken"]["state"] == "failed"
    assert "health-probe" in atenea("status").stdout
    atenea.settings('[core]\nhealth_probe_every = "0s"', shipped, broken)
    atenea("reload")
    assert "health-probe" not in atenea("status").stdout
    assert "0 of 1 server" in atenea("detect").stdout
