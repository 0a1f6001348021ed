"""One service with a little of everything in it, read through the API."""

import contextlib
import json
import os
import signal
import socket

from prometheus_client.parser import text_string_to_metric_families

from atenea.dashboard import access, errands
from dashboard_harness import NODE, Dashboard
from harness import PATIENCE_S, block, gone, process, walk
from mcp_harness import Client, backend
from planning import OK, agent_type, plan, step, task

LIVE = ("snapshot", "overview", "tree", "changes", "metrics", "providers", "catalog")


def test_the_api(atenea, subtests):
    """The checks share one service, which several workers would each have to start."""
    board, run = populate(atenea)
    for check in (
        the_snapshot_is_status,
        a_killed_reader_is_replaced,
        the_overview_names_trouble_and_its_mending,
        a_run_is_as_workflow_show_has_it,
        lists_are_paged,
        bad_questions_are_refused,
        calls_are_counted_by_tool,
        providers_are_ranked_and_costed,
        prometheus_reads_the_metrics,
        no_secret_is_served,
        a_failure_does_not_quote_the_payload,
        a_damaged_receipt_is_left_alone,
        silent_connections_do_not_pile_up,
        waiting_questions_do_not_pile_up,
        only_the_token_opens_it,
        only_its_own_hosts_are_served,
        events_resume_after_a_drop,
    ):
        with subtests.test(check.__name__):
            check(atenea, board, run)
    assert atenea.status()["unread_incidents"] == 0


def populate(atenea):
    board = Dashboard(atenea, page_limit=5)
    (atenea.dir / "vars").write_text("FROM_FILE=canary-file\n")
    (repository := atenea.home / "shop").mkdir()
    (repository / "a.py").write_text("canary-payload\n")
    answer = OK | {"result": {"said": "canary-result"}, "spent": {"usd": 0.25, "priced_by": "test"}}
    (reply := atenea.home / "reply.json").write_text(json.dumps(answer))
    talk = r'printf "\033[31m<b>$A $FROM_FILE</b>\n"; exit 1'
    atenea.start(
        'extends = "builtin"',
        board.table,
        block("repository", id="shop", path=repository),
        process("copy", each=list("abcdefg")),
        process("bad", talk, env={"A": "canary-env"}, env_file="vars", restart_limit=0),
        backend("files", "--api-key", "canary-argument"),
        block("mcp_server", id="far", url=f"{board.url}/x", headers={"A": "Bearer canary-header"}),
        agent_type("worker", command="cat", args=[reply]),
    )
    steps = [
        step("first", 'echo "got $B"', env={"B": "canary-step"}),
        step("second", "exit 3 # --token canary-command", needs=["first"], retries=1),
        step("third", needs=["second"]),
        task("agent", budget_usd=0.5),
    ]
    path = plan(atenea, *steps, top="budget_usd = 1.0")
    running = atenea.spawn("workflow", "run", path, "--json")
    chat = Client(atenea, name="tester")
    for tool in ("echo", "echo", "echo", "fail", "echo"):
        chat.call(f"raw.files.{tool}", text="canary-call")
    assert "a.py" in str(chat.call("code.search", query="canary-payload", repository="shop"))
    atenea.wait("bad", "down")
    return board, json.loads(running.communicate()[0])


def the_snapshot_is_status(atenea, board, run):
    def outline(report):
        keys = ("path", "kind", "state", "pid", "restarts", "hint")
        return [(list(node), [node[key] for key in keys]) for node in walk(report["tree"])]

    status, snapshot = atenea.status(), board.data("snapshot")
    assert (list(snapshot), outline(snapshot)) == (list(status), outline(status))
    assert atenea.node("copy-a", snapshot)["memory_bytes"] > 0


def the_overview_names_trouble_and_its_mending(atenea, board, run):
    overview = board.data("overview")
    assert overview["groups"]["processes"] == {"states": {"ready": 7, "down": 1}, "unwell": 1}
    assert overview["attention"][0]["hint"] == "atenea logs bad; atenea restart bad"
    assert board.data("logs/processes/bad")[0]["line"] == "<b>[hidden] [hidden]</b>"
    assert board.data("tree/processes/bad")["events"][0]["state"] == "down"


def a_run_is_as_workflow_show_has_it(atenea, board, run):
    served = board.data(f"workflows/{run['id']}")
    assert [step.pop("exit_code") for step in served["steps"]] == [0, 3, None, None]
    run["steps"][1]["does"] = run["steps"][1]["does"].replace("canary-command", "[hidden]")
    assert served["steps"] == [
        {key: value for key, value in step.items() if key != "result"} for step in run["steps"]
    ]
    chart = board.data("workflows/last/chart")
    assert (chart["critical_path"], chart["spent_usd"]) == (run["critical_path"], 0.25)
    assert [step.get("waits") for step in chart["steps"]] == [None, ["first"], ["second"], None]
    assert board.data("workflows/last/steps/agent")["priced_by"] == "test"
    assert board.data("logs/workflows/last/first")[0]["line"] == "got [hidden]"
    assert board.data("workflows")[0]["tally"] == run["tally"]


def lists_are_paged(atenea, board, run):
    calls = board.pages("calls?limit=4")
    assert [len(page) for page in calls] == [4, 2]
    assert len({call["id"] for page in calls for call in page}) == 6
    names = [row["path"] for page in board.pages("tree/processes?") for row in page["rows"]]
    assert (names[0], len(set(names))) == ("processes/bad", 8)
    assert [row["path"] for row in board.data("tree?q=down")["rows"]] == ["processes/bad"]
    serials = [event["seq"] for page in board.pages("changes?q=copy") for event in page]
    assert serials == [event["seq"] for event in reversed(atenea.events("copy"))]
    assert board.data("workflows?since=2999-01-01T00:00:00+01:00") == []
    assert len(board.data("traces?since=2001-01-01T00:00:00Z")) == 1
    tag = board.fetch("/api/v1/workflows").getheader("ETag")
    assert board.fetch("/api/v1/workflows", {"If-None-Match": tag}).status == 304


def bad_questions_are_refused(atenea, board, run):
    for query in ("limit=0", "limit=6", "limit=x", "since=today", "cursor=x", "verdict=x", "q=%00"):
        assert board.api(f"calls?{query}", 400)["error"]
    (atenea.state / "outside.log").write_text("private\n")
    outside = ("logs/..%2Foutside", "logs/workflows//..%2F..%2Foutside", "logs/workflows/last/..")
    for route in ("x", "tree/x", "workflows/x", "workflows/last/x", "runs/x", "calls/x", *outside):
        assert board.api(route, 404)["error"]
    for method in ("POST", "PUT", "PATCH", "DELETE"):
        assert board.fetch("/api/v1/tree/processes/bad", method=method).status == 405


def calls_are_counted_by_tool(atenea, board, run):
    tools = {row["tool"]: row for row in board.data("tools")}
    assert (tools["raw.files.echo"]["calls"], tools["raw.files.fail"]["errors"]) == (4, 1)
    assert 0 < tools["raw.files.echo"]["p50_ms"] <= tools["raw.files.echo"]["max_ms"]
    (chat,) = board.data("sessions")
    assert (chat["client"], chat["connected"], chat["calls"]) == ("tester", True, 6)
    assert len(board.data(f"sessions/{chat['id']}")["tools"]) == 3
    assert "raw.files.echo" in [tool["name"] for tool in board.data("catalog")["tools"]]
    paged = [
        [tool["name"] for tool in page["tools"]] for page in board.pages("catalog?q=S.E&limit=1")
    ]
    assert paged == [["raw.files.echo"], ["raw.files.exit"]]


def providers_are_ranked_and_costed(atenea, board, run):
    funnels = {each["capability"]: each for each in board.data("providers")["funnels"]}
    chosen = funnels["code.search"]["chosen"]
    (hour,) = board.data("history")
    assert (hour["implementation"], hour["attempts"], hour["failures"]) == (chosen, 1, 0)
    assert [(day["by"], day["usd"]) for day in board.data("spending")] == [("worker", 0.25)]


def prometheus_reads_the_metrics(atenea, board, run):
    families = text_string_to_metric_families(board.fetch("/metrics").text)
    values = {(s.name, s.labels.get("path")): s.value for each in families for s in each.samples}
    assert values["atenea_node_up", "processes/bad"] == 0
    assert values["atenea_node_up", "processes/copy-a"] == 1
    assert values["atenea_node_memory_bytes", "processes/copy-a"] > 0
    assert values["atenea_node_calls_total", "mcp/files"] == 5
    assert values["atenea_provider_attempts_total", None] == 1


def no_secret_is_served(atenea, board, run):
    routes = [*LIVE, *(route for route in errands.ROUTES if route != "logs")]
    routes += [f"{r}/{row['id']}" for r in ("runs", "traces", "workflows") for row in board.data(r)]
    routes += ["tree/processes/bad", "tree/mcp/files", "changes?q=bad", "workflows/last/chart"]
    served = {route: json.dumps(board.api(route)) for route in routes}
    with board.events("?after=0") as frames:
        served["events"] = str(next(f for f in frames if f["data"]["state"] == "down"))
    for route, text in served.items():
        assert "canary" not in text and board.token not in text, route


def a_failure_does_not_quote_the_payload(atenea, board, run):
    asked = {"query": "x", "scope": ["canary-scope"], "repository": "shop"}
    assert "canary-scope" in str(Client(atenea).call("code.search", **asked))
    for route in ("calls", "tools", "sessions", "runs"):
        text = json.dumps(board.data(route))
        assert "not_found" in text and "canary" not in text, route


def a_damaged_receipt_is_left_alone(atenea, board, run):
    (damaged := atenea.state / f"runs/29990101T000000-{'0' * 32}.json").write_text("{")
    assert board.data("runs?limit=1") and board.data("spending")
    assert "is damaged" in board.api(f"runs/{damaged.stem}", 400)["error"]
    assert damaged.read_text() == "{"


def connected(held, board):
    return held.enter_context(socket.create_connection(("127.0.0.1", board.port), PATIENCE_S))


def silent_connections_do_not_pile_up(atenea, board, run):
    with contextlib.ExitStack() as held:
        oldest = connected(held, board)
        for _ in range(6):
            for _ in range(50):
                connected(held, board)
            assert board.fetch("/healthz").status == 200
        assert oldest.recv(1) == b""


def waiting_questions_do_not_pile_up(atenea, board, run):
    board.data("backups")
    os.kill(reader := atenea.node(NODE)["pid"], signal.SIGSTOP)
    head = f"HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {board.token}\r\n\r\n"
    with contextlib.ExitStack() as held:
        held.callback(os.kill, reader, signal.SIGCONT)
        for number in range(128):
            last = connected(held, board)
            last.sendall(f"GET /api/v1/backups?cursor={number} {head}".encode())
            board.fetch("/healthz")
        assert "waiting already" in board.api("backups", 503)["error"]
        os.kill(reader, signal.SIGCONT)
        assert last.recv(12) == b"HTTP/1.1 200"


def only_the_token_opens_it(atenea, board, run):
    def status(path="/api/v1/overview", **headers):
        return board.fetch(path, headers, token=False).status

    def log_in(token, **headers):
        body = json.dumps({"token": token})
        return board.fetch("/api/v1/auth/login", headers, "POST", body, token=False)

    assert (atenea.state / "dashboard.token").stat().st_mode & 0o777 == 0o600
    assert [status(p) for p in ("/healthz", "/", "/static/app.js", "/x")] == [200, 200, 200, 404]
    assert [status(p) for p in ("/metrics", "/api/v1/events", "/api/v1/x")] == [401] * 3
    assert status(Authorization="Bearer é") == log_in("wrong").status == 401
    assert log_in(board.token, Origin="http://127.0.0.1:1").status == 403
    assert log_in("x" * 5000).status == log_in(1).status == 400
    nested = '{"a":' + "[" * 4000
    assert board.fetch("/api/v1/auth/login", {}, "POST", nested, token=False).status == 400
    assert status("http://localhost") == 404
    cookie = log_in(board.token).getheader("Set-Cookie")
    assert "HttpOnly" in cookie and "SameSite=Strict" in cookie and board.token not in cookie
    assert status(Cookie=cookie.partition(";")[0]) == 200
    for purpose, lasts_s in (("session", -1), ("ticket", 60)):
        signed = access.issue(board.token, purpose, lasts_s)
        assert status(Cookie=f"{access.COOKIE}={signed}") == 401
    traded = board.fetch(f"/tree?q=a&token={board.token}", token=False)
    assert (traded.status, traded.getheader("Location")) == (303, "/tree?q=a")
    assert traded.getheader("Set-Cookie")
    assert not board.fetch("/?token=wrong", token=False).getheader("Set-Cookie")
    with board.events(headers=brief_session(board), token=False) as frames:
        assert list(frames) == []  # It ends with the session.


def brief_session(board):
    return {"Cookie": f"{access.COOKIE}={access.issue(board.token, 'session', 0.5)}"}


def only_its_own_hosts_are_served(atenea, board, run):
    served = {"Host": "box.tail1.ts.net", "Tailscale-User-Login": "a@example.com"}
    assert board.fetch("/api/v1/overview", served).status == 200
    assert board.fetch("/api/v1/overview", served, token=False).status == 401
    assert board.fetch("/healthz", {"Host": "rebound.example"}).status == 403


def events_resume_after_a_drop(atenea, board, run):
    with board.events() as frames:
        os.kill(atenea.node("copy-a")["pid"], signal.SIGKILL)
        first = next(frames)
    atenea.until(lambda status: atenea.node("copy-a", status)["restarts"])
    atenea.wait("copy-a")
    missed = [event for event in atenea.events() if event["seq"] > first["data"]["seq"]]
    with board.events(headers={"Last-Event-ID": first["id"]}) as frames:
        assert missed and [next(frames)["data"] for _ in missed] == missed
    for cursor in ("another-1", "99999999", "x"):
        with board.events(f"?after={cursor}") as frames:
            assert next(frames)["event"] == "reset"


def a_killed_reader_is_replaced(atenea, board, run):
    board.data("backups")
    os.kill(pid := atenea.node(NODE)["pid"], signal.SIGKILL)
    assert gone(pid)
    atenea.status()
    assert board.data("workflows")[0]["id"] == run["id"]
