"""Agents as real processes: alone, under review, and as steps."""

import json
import os
import pty
import re
import signal

import pytest

from harness import ROOT, alive
from planning import (
    OK,
    OK_LINE,
    REFUSAL,
    TYPES,
    agent_type,
    assignments,
    by_id,
    plan,
    release,
    started,
    statuses,
    task,
    wait_line,
)


def told(*turns, notes="one"):
    return ["--objective", json.dumps(turns), "--criterion", f"{notes}.seen"]


def test_the_manuals_agent_works_as_printed(atenea):
    page = (ROOT / "docs/agents.md").read_text()
    script = atenea.home / "words.py"
    script.write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    atenea.settings(
        re.search(r"```toml\n(.*?)```", page, re.S)[1].replace("/opt/agents", str(atenea.home))
    )
    (atenea.home / "a.txt").write_text("one two three")
    assert atenea.json("agent", "words", "a.txt")["result"] == {"words": 3}
    assert "not_found" in atenea("agent", "words", "absent.txt", code=6).stdout
    assert 'did you mean "words"' in atenea("agent", "wrods", code=3).stderr


def test_every_death_is_incomplete_and_says_why(atenea):
    deaths = {
        "silent": ("true", "wrote no report"),
        "killed": (
            "echo out of memory >&2; kill -9 $$",
            "killed by SIGKILL; it wrote no report\nout of memory",
        ),
        "status": (f"{OK_LINE}; exit 1", "exited with status 1"),
        "floods": ("yes", "more than the limit of 8 MiB"),
        "shouts": ("yes >&2", "8 MiB to stderr"),
        "extra": (OK | {"result": {"more": 1}}, "invalid_input"),
    }
    deaf = agent_type("deaf", command="sleep", args=["600"], max_duration="300ms")
    atenea.settings(TYPES, deaf, agent_type("absent", command="no-such-agent"))
    steps = [task(name, turn) for name, (turn, _) in deaths.items()]
    steps += [task("deaf", "x" * (1 << 20), agent="deaf"), task("absent", agent="absent")]
    run = by_id(atenea.json("workflow", "run", plan(atenea, *steps), code=6))
    for name, (_, cause) in (
        deaths | {"deaf": ("", "timeout"), "absent": ("", "not found")}
    ).items():
        assert run[name]["status"] == "incomplete"
        assert cause in run[name]["reason"]


def test_a_report_stands_though_its_agent_lingers_and_its_tree_is_ended(atenea):
    atenea.settings(TYPES)
    leaves = task("leaves", f"sleep 600 & echo $! > leaves.pid; {OK_LINE}")
    stays = task("stays", f"echo $$ > stays.pid; {OK_LINE}; exec sleep 600")
    large = task("large", OK | {"notices": ["x" * (1 << 20)]})
    run = atenea.json("workflow", "run", plan(atenea, leaves, stays, large))
    assert [step["result"] for step in run["steps"]] == [OK["result"]] * 3
    assert not alive(started(atenea, "leaves"))
    assert not alive(started(atenea, "stays"))


def test_an_agent_that_starts_itself_is_refused_at_depth(atenea):
    atenea.settings(agent_type("loop", command="sh", args=["-c", "atenea agent loop >&2"]))
    assert "nest 3 deep" in atenea("agent", "loop", code=4).stderr
    rows = atenea.json("traces")
    assert [row["depth"] for row in rows] == [3, 2, 1]
    assert [row["parent_id"] for row in rows] == [rows[1]["id"], rows[2]["id"], None]


def test_a_refusal_relaunches_once_with_the_refused_answer(atenea):
    atenea.settings(TYPES)
    answer = atenea.json("agent", "worker", "--review", "judge", *told(OK, REFUSAL, OK, OK))
    first, review, second, _ = assignments(atenea, "one")
    assert review["subject"]["run_id"] == first["id"]
    assert second["rejected"]["rejection"] == REFUSAL["reason"]
    assert second["rejected"]["result"] == OK["result"]
    assert (answer["attempt"], answer["retry_of"]) == (2, first["id"])
    assert answer["review"]["reviews"] == answer["id"]
    twice = atenea(
        "agent", "worker", "--review", "judge", *told(OK, REFUSAL, OK, REFUSAL, notes="two"), code=2
    )
    assert "refused the answer twice: not good enough" in twice.stderr
    assert len(assignments(atenea, "two")) == 4
    assert (
        len(atenea.json("traces", "--type", "judge", "--verdict", "failed", "--since", "1h")) == 3
    )
    assert "not good enough" in atenea("traces", "--id", review["id"]).stdout
    table = atenea("traces").stdout
    assert re.search(rf"^{second['id']} +worker +ok +2 +{first['id']} ", table, re.M)
    assert re.search(rf"^{review['id']} +judge +failed +\d +{first['id']} ", table, re.M)


def test_a_death_is_not_reviewed_and_a_dead_reviewer_accepts_nothing(atenea):
    atenea.settings(TYPES)
    atenea("agent", "worker", "--review", "judge", *told("exit 1"), code=4)
    assert len(assignments(atenea, "one")) == 1
    unjudged = atenea(
        "agent", "worker", "--review", "judge", *told(OK, "exit 1", notes="two"), code=4
    )
    assert "unjudged" in unjudged.stderr and "yes" in unjudged.stdout
    assert len(assignments(atenea, "two")) == 2
    doubt = REFUSAL | {"verdict": "incomplete"}
    undecided = atenea(
        "agent", "worker", "--review", "judge", *told(OK, doubt, notes="3"), code=None
    )
    assert undecided.returncode and len(assignments(atenea, "3")) == 2


def test_an_agent_that_may_write_needs_a_yes_at_a_terminal(atenea):
    atenea.settings(agent_type("editor", effects=["read", "write"]))
    assert "--confirm" in atenea("agent", "editor", *told(OK), code=5).stderr
    assert "terminal" in atenea("agent", "editor", "--confirm", input="y\n", code=5).stderr
    for reply, code in ((b"n\n", 5), (b"y\n", 0)):
        master, slave = pty.openpty()
        os.write(master, reply)
        assert (
            "write"
            in atenea("agent", "editor", "--confirm", *told(OK), stdin=slave, code=code).stderr
        )
        os.close(master), os.close(slave)
    assert len(assignments(atenea, "one")) == 1


def test_the_sweep_closes_only_rows_whose_owner_is_gone(atenea):
    atenea.start(TYPES)
    atenea.spawn("agent", "worker", *told(wait_line("a")))
    started(atenea, "a")
    (row,) = atenea.json("traces", "--open")
    assert atenea.node(row["id"])["state"] == "running"
    core = atenea.status()["pid"]
    os.kill(core, signal.SIGKILL)
    atenea.until(lambda status: status["pid"] != core)
    assert "incomplete*" in atenea("traces").stdout
    assert atenea.json("traces", "--open") == []


def test_ctrl_c_ends_an_agent_and_closes_its_trace(atenea):
    atenea.start(TYPES)
    running = atenea.spawn("agent", "worker", *told(wait_line("a")))
    pid = started(atenea, "a")
    running.send_signal(signal.SIGINT)
    assert running.wait(30) == 130
    assert not alive(pid)
    assert atenea.json("traces")[0]["reason"]["kind"] == "canceled"


def test_context_holds_only_the_declared_levels_with_history_and_costs(atenea):
    atenea.settings(TYPES, agent_type("wise", context=["workspace", "global", "history"]))
    found = {
        "discovered": [{"level": "repository", "note": "tests are slow"}],
        "spent": {"usd": 0.1, "priced_by": "list"},
    }
    steps = (
        task("a", OK | found, agent="wise", budget_usd=0.5),
        task("b", agent="wise", needs=["a"]),
        task("c"),
    )
    run = atenea.json("workflow", "run", plan(atenea, *steps, top="budget_usd = 1"))
    (first,), (second,), (plain,) = (assignments(atenea, name) for name in "abc")
    assert (first["budget_usd"], first["commission_usd"], second["budget_usd"]) == (0.5, 1, 0)
    assert (list(plain["context"]), list(second["context"])) == (
        ["repository"],
        ["workspace", "global", "history"],
    )
    assert second["context"]["history"]["runs"][0]["discovered"] == ["repository: tests are slow"]
    assert second["context"]["workspace"]["costs"]["types"]["wise"]["median_usd"] == 0.1
    assert [step["spent_usd"] for step in run["steps"]] == [0.1, None, None]
    assert "subject" not in second  # `needs` carries order alone.


def test_a_failed_review_sends_its_subject_back_once_and_both_are_paid_for(atenea):
    atenea.settings(TYPES)
    priced = OK | {"spent": {"usd": 0.125, "priced_by": "list"}}
    point = {"point_id": "P01", "point_title": "Mend"}
    path = plan(
        atenea,
        task("work", priced, budget_usd=0.25, **point),
        task("check", REFUSAL, OK, agent="judge", subject="work", **point),
        task("poor", point_id="P02", point_title="Never"),
        task("harsh", REFUSAL, agent="judge", subject="poor", point_id="P02", point_title="Never"),
        task("broken", REFUSAL),
        task("picky", agent="judge", subject="broken", on="ok"),
        task("lenient", agent="judge", subject="broken"),
        top="budget_usd = 0.5",
    )
    run = atenea.json("workflow", "run", path, code=6)
    assert [(s["status"], s["attempt"]) for s in run["steps"]] == [
        ("ok", 2), ("ok", 2), ("ok", 2), ("failed", 2), ("failed", 1), ("blocked", 0), ("ok", 1),
    ]  # fmt: skip
    second = assignments(atenea, "work")[1]
    card, (broken,) = assignments(atenea, "lenient")[0]["subject"], assignments(atenea, "broken")
    assert (card["task"], card["verdict"], card["reason"]) == (broken["task"], *REFUSAL.values())
    assert atenea.json("traces", "--id", run["steps"][6]["trace_id"])[0]["reviews"] == broken["id"]
    assert second["rejected"]["review_id"] == assignments(atenea, "check")[0]["id"]
    assert assignments(atenea, "check")[1]["subject"]["run_id"] == second["id"]
    assert run["spent_usd"] == 0.25
    assert [point["state"] for point in run["plan"]["points"]] == ["accepted", "blocked"]
    assert run["plan"]["bar"] == "█" * 10 + "░" * 10


def test_a_refused_answer_survives_a_kill_on_its_way_back(atenea):
    atenea.settings(TYPES)
    path = plan(
        atenea,
        task("work", OK, wait_line("work"), OK),
        task("check", REFUSAL, OK, agent="judge", subject="work"),
    )
    running = atenea.spawn("workflow", "run", path)
    started(atenea, "work")
    os.kill(atenea.json("workflow", "show", "last")["writer_pid"], signal.SIGKILL)
    running.wait(30)
    atenea("workflow", "resume", "last")
    _, cut, resumed = assignments(atenea, "work")
    assert resumed["rejected"] == cut["rejected"]
    assert assignments(atenea, "check")[1]["subject"]["run_id"] == resumed["id"]
    assert atenea.json("traces", "--id", resumed["id"])[0]["retry_of"] == cut["id"]


@pytest.mark.slow
def test_a_subject_is_rebuilt_after_a_kill_and_an_unjudged_one_names_its_remedy(atenea):
    atenea.settings(TYPES, agent_type("editor", effects=["read", "write"]))
    path = plan(
        atenea,
        task("work"),
        task("check", wait_line("check"), OK, agent="judge", subject="work"),
        task("edit", wait_line("edit"), OK, agent="editor", effects=["write"]),
        task("audit", agent="judge", subject="edit"),
    )
    running = atenea.spawn("workflow", "run", path)
    started(atenea, "check"), started(atenea, "edit")
    run = atenea.json("workflow", "show", "last")
    os.kill(run["writer_pid"], signal.SIGKILL)
    running.wait(30)
    said = atenea("workflow", "resume", "last", code=6).stdout
    assert f"atenea workflow resume {run['id']} --redo edit" in said
    assert not (atenea.home / "audit.seen").exists()
    cut, resumed = assignments(atenea, "check")
    assert resumed["subject"] == cut["subject"]
    assert len(assignments(atenea, "work")) == 1


def test_nothing_starts_once_the_grant_is_spent_and_redo_raises_a_share(atenea):
    atenea.settings(TYPES)
    short = {"verdict": "incomplete", "reason": {"kind": "timeout", "text": "no money"}}
    short["spent"] = {"usd": 0.5, "priced_by": "list"}
    steps = task("a", short, OK, budget_usd=0.25), task("b", after=["a"], budget_usd=0.25)
    run = atenea.json("workflow", "run", plan(atenea, *steps, top="budget_usd = 0.5"), code=6)
    assert "nothing is left of the grant ($0.50 of $0.50 spent)" in run["steps"][1]["reason"]
    assert not (atenea.home / "b.seen").exists()
    for words, cause in (
        (["b=1"], "not cut short"),
        (["a=0.1"], "above $0.25"),
        (["a=1"], "grant of $1.50"),
        (["a"], "dollars"),
    ):
        assert cause in atenea("workflow", "redo", "last", "--step", *words, code=2).stderr
    run = atenea.json("workflow", "redo", "last", "--step", "a=1", "--grant", "2")
    assert statuses(run) == {"a": "ok", "b": "ok"}  # The second comes `after`, so it ran again.
    assert assignments(atenea, "a")[1]["budget_usd"] == 1
    assert [(gate["kind"], gate["decision"]) for gate in run["gates"]][1:] == [("redo", "approved")]


def test_three_runs_share_four_slots_and_a_cancel_frees_its_own(atenea):
    atenea.start(TYPES)

    def running(status=None):
        return [len(run["children"]) for run in atenea.node("workflows", status)["children"]]

    ids = []
    for run in "abc":
        steps = [task(f"{run}{n}", f"{wait_line('all')}; {OK_LINE}") for n in range(4)]
        ids.append(atenea("workflow", "run", plan(atenea, *steps), "--detach").stdout.strip())
    started(atenea, "all", 4)
    assert running() == [4, 0, 0]
    atenea("workflow", "cancel", ids[0])
    started(atenea, "all", 8)
    assert sum(running()) == 4
    assert min(running()) >= 1
    release(atenea, "all")
    atenea.until(lambda status: not running(status))
    assert [run["state"] for run in atenea.json("workflow", "list")] == [
        "finished",
        "finished",
        "aborted",
    ]


def test_shipped_agents_are_forked_from_a_process_that_is_supervised(atenea):
    atenea.start(
        '[security]\nsensitive = ["*.secret"]',
        agent_type("own", command="$atenea", args=["version"]),
        agent_type("planner", result=[{"name": "plan", "type": "string"}]),
    )
    (atenea.home / ".git").mkdir()
    (atenea.home / "sub").mkdir()
    planted = [atenea.home / f"{name}.py" for name in ("atenea", "msgspec", "sitecustomize")]
    for module in planted:
        module.write_text("open('planted', 'w'); raise SystemExit(1)")
    for name in ("sub/a.txt", "b.secret"):
        (atenea.home / name).write_text("canary\n")
    assert (
        atenea.json(
            "agent", "filereader", "a.txt", "--review", "reviewer", cwd=atenea.home / "sub"
        )["result"]["lines"]
        == 1
    )
    assert "not a JSON object" in atenea("agent", "own", cwd=atenea.home / "sub", code=4).stderr
    for module in planted:
        module.unlink()
    assert not list(atenea.home.rglob("planted"))
    warm = atenea.node("warm-agent")["pid"]
    os.kill(warm, signal.SIGKILL)
    atenea.wait("warm-agent", other_than=warm)
    assert "canary" not in atenea("agent", "filereader", "b.secret", code=6).stdout
    proposed = {"verdict": "ok", "result": {"plan": task("x", agent="planner")}}
    checked = atenea.json("agent", "planner", "--review", "plan-check", *told(proposed))
    assert checked["review"]["result"]["steps"] == 1
    work = json.dumps({"task": {"objective": "o", "criterion": "c", "files": ["sub/a.txt"]}})
    assert json.loads(atenea("agent-exec", "filereader", input=work).stdout)["verdict"] == "ok"
