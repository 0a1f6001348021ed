"""`run` steps, from the command line."""

import json
import os
import pty
import re
import signal
import sys

import psutil
import pytest

from harness import ROOT, alive, block, eventually, process, server
from planning import READS, by_id, held, plan, release, started, statuses, step, trace


def test_a_failure_blocks_only_what_needs_it_and_its_output_is_printed(atenea):
    path = plan(
        atenea,
        step("bad", "seq 100; printf 'last \\033[2Jwords\\n' >&2; exit 3"),
        step("next", needs=["bad"]),
        step("sibling"),
        step("tidy", after=["next"]),
    )
    lines = atenea("workflow", "run", path, code=6).stdout.splitlines()
    assert any(re.fullmatch(r"failed +bad +\S+ +exited with status 3", line) for line in lines)
    assert "    > last words" in lines
    assert "    > 1" not in lines
    assert any(re.fullmatch(r"blocked +next +bad failed", line) for line in lines)
    run = atenea.json("workflow", "show", "last")
    assert statuses(run) == {"bad": "failed", "next": "blocked", "sibling": "ok", "tidy": "ok"}
    assert (run["state"], run["task"]) == ("finished", "plan.toml")
    assert by_id(run)["bad"]["result"] == {"exit_code": 3}
    for name in ("bad", f"{run['id']}/bad", f"workflows/{run['id']}/bad"):
        assert atenea("logs", name).stdout.startswith("1\n2\n")
    assert atenea("logs", "last/sibling").stdout == ""


def test_every_key_of_a_step_holds_in_the_callers_shell(atenea):
    atenea.start("[workflow.lanes]\nbuild = 1", env={"WHO": "service"})
    (atenea.home / "sub").mkdir()
    show = 'echo "$WHO $ODD $COPY $(basename "$PWD")"'
    path = plan(
        atenea,
        block(
            "step",
            id="s",
            each=["x", "y"],
            run=show,
            env={"COPY": "{{each}}-${WHO}"},
            cwd="sub",
            lane="build",
        ),
        block("step", id="list", run=["printf", "%s\n", "a b; $WHO"], needs=["s"]),
        step("flaky", "[ -e once ] || { touch once; exit 1; }", retries=1),
    )
    run = atenea.json("workflow", "run", path, env={"WHO": "caller", "ODD": os.fsdecode(b"\xff")})
    assert [(s["id"], s["attempt"]) for s in run["steps"]] == [
        ("s-x", 1),
        ("s-y", 1),
        ("list", 1),
        ("flaky", 2),
    ]
    assert atenea("logs", "s-y", text=False).stdout == b"caller \xff y-caller sub\n"
    assert atenea("logs", "list").stdout == "a b; $WHO\n"
    assert b"caller" not in b"".join(
        file.read_bytes() for file in atenea.state.glob("traces.db*")
    ).replace(b"callers", b"")


def test_what_cannot_start_or_end_fails_by_name_and_leaves_nothing(atenea):
    path = plan(
        atenea,
        block("step", id="missing", run=["no-such-program"]),
        step("nowhere", cwd="absent"),
        step("unset", env={"A": "${NOT_SET}"}),
        step(
            "slow",
            'echo $$ > slow.pid; trap "" TERM; sleep 600',
            timeout="300ms",
            stop_grace="200ms",
        ),
        step("leaves", "setsid sleep 600 & echo $! > leaves.pid"),
        step("checks", "! kill -0 $(cat leaves.pid)", needs=["leaves"]),
        step("strict", "false; true"),
    )
    steps = by_id(atenea.json("workflow", "run", path, code=6))
    causes = {
        "missing": "PATH=",
        "nowhere": "absent",
        "unset": "NOT_SET",
        "slow": "timeout",
        "strict": "status 1",
    }
    for name, cause in causes.items():
        assert steps[name]["status"] == "failed"
        assert cause in steps[name]["reason"]
    assert steps["slow"]["seconds"] >= 0.5
    assert steps["checks"]["status"] == "ok"
    assert not alive(started(atenea, "slow"))


def test_a_refused_plan_runs_and_records_nothing(atenea):
    path = plan(atenea, step("a"), step("b", needs=["c"]))
    assert 'step "b": needs: unknown step "c"' in atenea("workflow", "run", path, code=2).stderr
    assert "no such file" in atenea("workflow", "run", "absent.toml", code=3).stderr
    assert "no run" in atenea("workflow", "show", "nothing", code=3).stderr
    assert trace(atenea) == []
    assert atenea.json("workflow", "list") == []


@pytest.mark.parametrize("resident", [True, False])
def test_a_step_holds_what_it_uses_and_is_told_its_port(atenea, resident):
    atenea.settings(
        server("db", lifecycle="on_demand", idle_timeout="100ms"),
        process("other", "touch ran; sleep 600"),
    )
    if resident:
        atenea.start()
    ask = "import os, socket; socket.create_connection(('127.0.0.1', os.environ['ATENEA_PORT_DB']))"
    atenea(
        "workflow",
        "run",
        plan(atenea, step("a", f'sleep 0.3; {sys.executable} -ISc "{ask}"', uses=["db"])),
    )
    if resident:
        assert atenea.wait("db", "stopped")["reason"] == "idle"
    else:
        assert not (atenea.dir / "ran").exists()
        assert atenea.leftovers() == []


def test_a_process_that_is_down_fails_the_step_that_uses_it(atenea):
    atenea.settings(
        process("db", "echo no disk; exit 1", "on_demand", ready={"log": "up"}, restart_limit=0)
    )
    run = atenea.json("workflow", "run", plan(atenea, step("a", uses=["db"])), code=6)
    assert "db is down" in run["steps"][0]["reason"]
    assert trace(atenea) == []


def test_status_shows_the_run_and_names_the_commands_for_its_steps(atenea):
    atenea.start(process("p"))
    id = atenea(
        "workflow", "run", plan(atenea, held("a"), step("b", needs=["a"])), "--detach"
    ).stdout.strip()
    pid = started(atenea, "a")
    node = atenea.node(f"workflows/{id}/a")
    assert (node["kind"], node["state"], node["pid"]) == ("step", "running", pid)
    assert "1 pending, 1 running" in atenea("status").stdout
    for verb, name in (("restart", "a"), ("stop", f"workflows/{id}/a"), ("stop", id)):
        assert f"atenea workflow cancel {id}" in atenea(verb, name, code=2).stderr
    atenea("restart", "*")
    assert "is running under pid" in atenea("workflow", "resume", id, code=4).stderr
    release(atenea, "a")
    atenea.until(lambda status: not atenea.node("workflows", status)["children"])
    assert atenea("workflow", "status", id).stdout == f"{id}  finished  2 ok\n"


@pytest.mark.parametrize("resident", [True, False])
def test_ctrl_c_cancels_and_leaves_nothing_running(atenea, resident):
    if resident:
        atenea.start()
    running = atenea.spawn("workflow", "run", plan(atenea, held("a"), step("b", after=["a"])))
    pid = started(atenea, "a")
    os.killpg(running.pid, signal.SIGINT)
    assert running.wait(30) == 130
    assert not alive(pid)
    run = atenea.json("workflow", "show", "last")
    assert (run["state"], statuses(run)) == ("aborted", {"a": "interrupted", "b": "blocked"})
    assert f"resume {run['id']} --redo a" in running.stdout.read()


def test_a_detached_run_needs_no_service_and_is_cancelled_from_elsewhere(atenea):
    id = atenea("workflow", "run", "--detach", plan(atenea, held("a"))).stdout.strip()
    pid = started(atenea, "a")
    assert atenea.json("workflow", "list")[0]["state"] == "running"
    assert atenea.json("workflow", "cancel", id)["state"] == "aborted"
    assert not alive(pid)
    eventually(lambda: not atenea.leftovers())


def test_another_settings_file_gets_a_tree_of_its_own(atenea):
    atenea.start(process("p"))
    other = atenea.home / "other.toml"
    other.write_text('contract = "3.6.0"\n[workflow.lanes]\nmine = 1')
    path = plan(atenea, step("a", lane="mine"))
    assert (
        'lane "mine"' in atenea("--config", atenea.config, "workflow", "run", path, code=2).stderr
    )
    atenea("--config", other, "workflow", "run", path)
    other.write_text("nonsense")
    assert "not valid TOML" in atenea("--config", other, "workflow", "run", path, code=2).stderr


def test_only_fail_fast_and_failed(atenea):
    path = plan(
        atenea,
        step("base"),
        step("bad", "until [ -e slow.pid ]; do sleep 0.02; done; [ -e mended ]", needs=["base"]),
        held("slow", effects=READS),
        step("late", needs=["slow"]),
        step("tidy", after=["bad", "slow"]),
    )
    run = atenea.json("workflow", "run", path, "--fail-fast", code=6)
    assert run["state"] == "aborted"
    assert list(statuses(run).values()) == ["ok", "failed", "interrupted", "blocked", "ok"]
    release(atenea, "slow")
    assert statuses(atenea.json("workflow", "resume", "last", code=6))["late"] == "ok"
    assert "--failed" in atenea("workflow", "resume", "last", code=2).stderr
    assert "was not running" in atenea("workflow", "cancel", "last").stderr
    (atenea.home / "mended").touch()
    told = atenea("workflow", "resume", "last", "--failed", "--redo", "*").stdout
    assert re.search(r"5 steps in \S+, 3 of them ok already\).* in all\): 5 ok\n", told, re.S)
    assert sorted(trace(atenea)) == ["bad", "bad", "base", "late", "slow", "slow", *["tidy"] * 3]
    assert trace(atenea)[-2:] == ["bad", "tidy"]
    assert statuses(atenea.json("workflow", "run", path, "--only", "bad")) == {
        "base": "ok",
        "bad": "ok",
    }


def test_max_duration_bounds_the_run(atenea):
    path = plan(
        atenea, step("a", "sleep 0.2"), held("b", needs=["a"]), top='max_duration = "500ms"'
    )
    run = atenea.json("workflow", "run", path, code=4)
    assert (run["state"], run["reason"]) == ("aborted", "it passed its max_duration of 500ms")


def test_a_lane_spans_runs_and_a_long_run_does_not_starve_a_short_one(atenea):
    atenea.start("[workflow.lanes]\nrun = 1")
    long = plan(atenea, held("first"), *(step(f"long{n}") for n in range(20)), name="long.toml")
    atenea("workflow", "run", long, "--detach")
    started(atenea, "first")
    short = atenea("workflow", "run", plan(atenea, step("short")), "--detach").stdout.strip()
    assert statuses(atenea.json("workflow", "show", short)) == {"short": "pending"}
    release(atenea, "first")
    atenea.until(lambda status: not atenea.node("workflows", status)["children"])
    order = trace(atenea)
    assert order.index("short") <= 2
    assert [name for name in order if "long" in name] == [f"long{n}" for n in range(20)]
    assert atenea.json("workflow", "show", short)["queued_s"] > 0


def test_a_reload_widens_a_lane_under_a_live_run(atenea):
    atenea.start("[workflow.lanes]\nrun = 1")
    atenea("workflow", "run", plan(atenea, held("a"), held("b")), "--detach")
    started(atenea, "a")
    atenea.settings("[workflow.lanes]\nrun = 2")
    atenea("reload")
    assert alive(started(atenea, "b"))
    release(atenea, "a", "b")


def test_a_plan_that_runs_itself_is_refused_at_depth_and_never_waits_for_its_own_slot(atenea):
    atenea.start("[workflow.lanes]\nrun = 1")
    path = plan(atenea, step("again", "atenea workflow run plan.toml"))
    assert "nest 3 deep" in atenea("workflow", "run", path, code=6).stdout
    assert trace(atenea) == ["again"] * 3


def test_a_flood_of_output_keeps_memory_flat_and_the_log_capped(atenea):
    atenea.start('[logs]\nmax_size = "1MiB"\nkeep = 1')
    atenea("workflow", "run", plan(atenea, step("warm", "seq 100000")))
    core = psutil.Process(atenea.status()["pid"])
    before = core.memory_info().rss
    atenea("workflow", "run", plan(atenea, step("flood", "head -c 500000000 /dev/zero")))
    assert core.memory_info().rss - before < 10 << 20
    assert sum(file.stat().st_size for file in atenea.state.rglob("flood.log*")) <= 2 << 20


def test_a_terminal_gets_a_live_view_of_the_lanes(atenea):
    master, slave = pty.openpty()
    running = atenea.spawn(
        "workflow", "run", plan(atenea, held("a"), step("b", needs=["a"])), stdout=slave
    )
    os.close(slave)
    seen = b""
    while not re.search(rb"run\S* +1/\d+ +a \d", seen):
        seen += os.read(master, 4096)
    release(atenea, "a")
    while b"finished" not in seen:
        seen += os.read(master, 4096)
    assert running.wait(30) == 0
    assert b"\x1b[2F\x1b[J" in seen
    os.close(master)


def test_show_names_the_critical_path_and_export_draws_the_graph(atenea):
    path = plan(
        atenea,
        step("quick"),
        step("slow", "sleep 0.3", env={"TOKEN": "hunter2"}),
        step("end", needs=["quick"], after=["slow"]),
        top='task = "a | <b>"',
    )
    run = atenea.json("workflow", "run", path)
    assert run["critical_path"] == ["slow", "end"]
    shown = atenea("workflow", "show", run["id"]).stdout
    assert "slow → end" in shown
    assert "queued" in shown
    graph = atenea("workflow", "export", "last", "--format", "mermaid").stdout
    assert 's2["end<br/>ok"]' in graph
    assert "s0 --> s2" in graph
    assert "s1 -. after .-> s2" in graph
    page = atenea("workflow", "export", "last").stdout
    assert page.startswith("# a \\| \\<b\\>\n")
    assert "hunter2" not in shown + page + json.dumps(run)
    later = atenea.json("workflow", "status", "last", "--activity-after", "4")
    assert [(a["step"], a["status"]) for a in later["activity"]] == [
        ("end", "running"),
        ("end", "ok"),
    ]


def test_the_review_example_runs_on_the_built_in_settings(atenea):
    run = atenea.json("workflow", "run", "examples/review-plan.toml", cwd=ROOT)
    assert by_id(run)["read"]["result"]["bytes"] == (ROOT / "README.md").stat().st_size
    assert run["plan"]["points"][0]["evidence"] == [step["trace_id"] for step in run["steps"]]
    assert run["plan"]["percent"] == 100
    shown = atenea("workflow", "show", "last").stdout
    assert "unmeasured" in shown and "[x]" in shown


def test_fail_fast_sees_a_whole_clean_up_through(atenea):
    down = step("down", "[ -e once ] || { touch once; exit 1; }", after=["bad"], retries=1)
    path = plan(atenea, step("bad", "false"), down, step("rm", needs=["down"]))
    atenea("workflow", "run", path, "--fail-fast", code=6)
    assert trace(atenea) == ["bad", "down", "down", "rm"]


def test_max_duration_interrupts_a_step_that_began_with_the_run(atenea):
    path = plan(atenea, held("a", retries=2), top='max_duration = "300ms"')
    assert statuses(atenea.json("workflow", "run", path, code=4)) == {"a": "interrupted"}


def test_a_timeout_bounds_the_wait_for_a_process_and_no_variable_is_recorded(atenea):
    atenea.settings(process("db", lifecycle="on_demand", ready={"log": "never"}))
    path = plan(atenea, step("a", uses=["db"], timeout="200ms"), step("b", cwd="x/${TOKEN}"))
    waited, lost = atenea.json("workflow", "run", path, env={"TOKEN": "hunter2"}, code=6)["steps"]
    assert waited["reason"].endswith("it waits for db")
    assert "x/${TOKEN}" in lost["reason"]
