"""A plan is read before it runs, and grows only by approval."""

import contextlib
import re
import signal
import sqlite3

import pytest

from harness import block
from mcp_harness import Client, said
from planning import (
    OK_LINE,
    REFUSAL,
    TYPES,
    agent_type,
    held,
    plan,
    release,
    started,
    statuses,
    step,
    task,
    trace,
    wait_line,
)


def test_create_runs_nothing_and_launch_runs_what_was_read(atenea):
    path = plan(atenea, step("a"))
    assert "echo a >> trace" in atenea("workflow", "create", path).stdout
    plan(atenea, step("changed"))
    for verb in ("approve", "resume"):
        assert "workflow launch" in atenea("workflow", verb, "last", code=2).stderr
    assert trace(atenea) == []
    (gate,) = atenea.json("workflow", "launch", "last")["gates"]
    assert (gate["decision"], gate["hand"].endswith(" via cli")) == ("approved", True)
    atenea("workflow", "launch", "last", code=2)
    assert trace(atenea) == ["a"]


def test_a_rejected_or_altered_plan_never_launches(atenea):
    path = plan(atenea, step("a"))
    atenea("workflow", "create", path)
    assert atenea.json("workflow", "reject", "last", "--reason", "no")["state"] == "rejected"
    atenea("workflow", "launch", "last", code=2)
    atenea("workflow", "create", path)
    with contextlib.closing(sqlite3.connect(atenea.state / "traces.db")) as db, db:
        db.execute("UPDATE graphs SET json = CAST(replace(json, 'true', 'false') AS BLOB)")
    assert "has changed" in atenea("workflow", "launch", "last", code=5).stderr
    assert trace(atenea) == []


@pytest.mark.parametrize("resident", [True, False])
def test_a_proposal_freezes_the_queue_until_it_is_answered(atenea, resident):
    if resident:
        atenea.start()
    first = held("a", point_id="P00", point_title="First")
    old = step("old", needs=["a"], point_id="P01", point_title="Old")
    running = atenea.spawn("workflow", "run", plan(atenea, first, old, step("end", needs=["old"])))
    started(atenea, "a")
    more = plan(atenea, step("old", "echo new >> trace"), name="more.toml")
    assert (
        "has started"
        in atenea("workflow", "propose", "last", more, "--replaces", "a", code=2).stderr
    )
    assert "echo new" in atenea("workflow", "propose", "last", more, "--replaces", "old").stdout
    assert "answer it first" in atenea("workflow", "propose", "last", more, code=2).stderr
    release(atenea, "a")
    assert any(line.startswith("ok ") for line in running.stdout)
    assert any("P00" in line and "accepted" in line for line in running.stdout)
    assert statuses(atenea.json("workflow", "show", "last")) == {
        "a": "ok",
        "old": "pending",
        "end": "pending",
    }
    atenea("workflow", "approve", "last")
    assert running.wait(30) == 0
    assert trace(atenea) == ["a", "old", "new", "end"]
    assert re.search(r"Progress.*P01.*retired", running.stdout.read(), re.S)
    points = atenea.json("workflow", "show", "last")["plan"]
    assert (points["revision"], points["total"], points["points"][1]["state"]) == (2, 1, "retired")


def test_a_gate_outlives_its_run_and_three_proposals_are_the_most(atenea):
    atenea.start()
    running = atenea.spawn("workflow", "run", plan(atenea, held("a")))
    started(atenea, "a")
    more = plan(atenea, step("b"), name="more.toml")
    for _ in range(2):
        atenea("workflow", "propose", "last", more)
        atenea("workflow", "reject", "last", "--reason", "not yet")
    gate = atenea.json("workflow", "propose", "last", more)["gates"][3]
    running.send_signal(signal.SIGINT)
    assert running.wait(30) == 130
    resumed = atenea.spawn("workflow", "resume", "last", "--redo", "a")
    assert any("gate 3 waits" in line for line in resumed.stdout)
    assert (
        "digest"
        in atenea(
            "workflow",
            "answer",
            "last",
            "--ordinal",
            3,
            "--digest",
            gate["digest"][:12],
            "--decision",
            "approved",
            code=2,
        ).stderr
    )
    answer = [
        "workflow",
        "answer",
        "last",
        "--ordinal",
        3,
        "--digest",
        gate["digest"],
        "--decision",
    ]
    atenea(*answer, "approved")
    atenea(*answer, "approved")
    assert "already approved" in atenea(*answer, "rejected", "--reason", "x", code=2).stderr
    assert (
        "expansions exhausted (3 of 3)"
        in atenea("workflow", "propose", "last", more, code=2).stderr
    )
    release(atenea, "a")
    assert resumed.wait(30) == 0
    assert sorted(trace(atenea)) == ["a", "a", "b"]
    shown = atenea("workflow", "show", "last").stdout
    assert re.search(r"0  launch .* approved.*1  approve .* rejected.*not yet", shown, re.S)
    rejected = atenea.json("workflow", "show", "last")["gates"][1]
    assert rejected["asked_at"] < rejected["answered_at"] and rejected["reason"] == "not yet"
    with contextlib.closing(sqlite3.connect(atenea.state / "traces.db")) as db:
        kept = db.execute("SELECT proposal FROM gates WHERE ordinal = 1").fetchall()
    assert kept == [(more.read_text(),)]


@pytest.fixture
def repo(atenea):
    (root := atenea.home / "repo").mkdir()
    (root / ".git").mkdir()
    return root


def grant(*effects):
    return f"[orchestrator]\nclient_effects = {list(effects)}\nbudget_usd = 1.0\n"


def test_a_chat_creates_launches_and_reads_a_run(atenea, repo):
    atenea.start(grant("process"), TYPES)
    plan(atenea, task("a"), name="repo/plan.toml")
    chat = Client(atenea, cwd=repo)

    def tool(name, **arguments):
        return chat.call(f"workflow.{name}", **arguments)["result"]["structuredContent"]

    created = tool("create", file="plan.toml")
    assert (created["state"], (repo / "a.seen").exists()) == ("unlaunched", False)
    assert "is pending" in atenea("workflow", "export", "--result", "a", code=3).stderr
    launched = tool("launch", id=created["id"])
    assert (launched["state"], launched["steps"][0]["result"]) == ("finished", {"said": "yes"})
    assert atenea("workflow", "export", "--result", "a").stdout == "yes\n"
    assert " via mcp chat " in launched["gates"][0]["hand"]
    assert [change["status"] for change in tool("status", id=created["id"])["activity"]] == [
        "running",
        "ok",
    ]

    plan(atenea, task("b", f"{wait_line('../b')}; {OK_LINE}"), name="repo/plan.toml")
    created = tool("create", file="plan.toml")
    answer = {
        "id": created["id"],
        "ordinal": 0,
        "digest": created["digest"],
        "decision": "approved",
    }
    assert [tool("answer", **answer)["replayed"] for _ in range(2)] == [False, True]
    started(atenea, "b")
    assert tool("cancel", id=created["id"])["state"] == "aborted"
    release(atenea, "b")
    assert tool("resume", id=created["id"])["state"] == "finished"


def test_a_chat_gains_nothing_through_a_plan(atenea, repo):
    atenea.start(
        grant("process"),
        TYPES,
        agent_type("editor", effects=["read", "write"]),
        block("process", id="db", run="sleep 600", lifecycle="on_demand"),
    )
    chat = Client(atenea, cwd=repo)
    for text, cause in {
        step("a"): "cannot hold `run`",
        task("a", uses=["db"]): "cannot hold `uses`",
        task("a", agent="editor", effects=["write"]): "client_effects",
        task("a", files=["../outside"]): "outside the repository",
        "budget_usd = 2\n" + task("a"): "budget_usd under [orchestrator]",
    }.items():
        plan(atenea, text, name="repo/plan.toml")
        assert cause in said(chat.call("workflow.create", file="plan.toml"))
    outside = plan(atenea, task("a"))
    assert "outside the repository" in said(chat.call("workflow.create", file=str(outside)))

    mine = atenea.json("workflow", "create", plan(atenea, step("a", "echo hunter2")), cwd=repo)[
        "id"
    ]
    for verb in ("launch", "cancel", "resume"):
        assert "may only read it" in said(chat.call(f"workflow.{verb}", id=mine))
    answer = {"id": mine, "ordinal": 0, "digest": "any", "decision": "approved"}
    assert "may only read it" in said(chat.call("workflow.answer", **answer))
    seen = said(chat.call("workflow.status", id=mine))
    assert "unlaunched" in seen
    assert "hunter2" not in seen
    elsewhere = atenea.json("workflow", "create", outside)["id"]
    assert "no run" in said(chat.call("workflow.status", id=elsewhere))


def test_a_revoked_grant_holds_from_the_next_step(atenea, repo):
    types = TYPES + agent_type("editor", effects=["read", "write"])
    atenea.start(grant("write"), types)
    first = task("a", f"{wait_line('../a')}; {OK_LINE}")
    plan(
        atenea,
        first,
        task("b", agent="editor", effects=["write"], needs=["a"]),
        name="repo/plan.toml",
    )
    chat = Client(atenea, cwd=repo)
    id = chat.call("workflow.create", file="plan.toml")["result"]["structuredContent"]["id"]
    call = chat.send("tools/call", {"name": "workflow.launch", "arguments": {"id": id}})
    started(atenea, "a")
    atenea.settings(grant(), types)
    atenea("reload")
    release(atenea, "a")
    assert (
        "permission_denied"
        in chat.answer(call)["result"]["structuredContent"]["steps"][1]["reason"]
    )
    assert not (repo / "b.seen").exists()


def test_a_death_is_never_sent_back_and_its_stderr_reaches_no_chat(atenea, repo):
    atenea.start(TYPES)
    path = plan(
        atenea,
        task("w", "echo hunter$((1+1)) >&2; exit 1"),
        task("r", REFUSAL, agent="judge", subject="w"),
    )
    run = atenea.json("workflow", "run", path, cwd=repo, code=6)
    assert [(step["status"], step["attempt"]) for step in run["steps"]] == [
        ("incomplete", 1),
        ("failed", 1),
    ]
    assert "hunter2" in run["steps"][0]["reason"]
    assert "hunter2" not in said(Client(atenea, cwd=repo).call("workflow.status", id=run["id"]))
