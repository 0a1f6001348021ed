"""A kill never loses a finished step, and never repeats a writing one unasked."""

import contextlib
import itertools
import os
import shlex
import signal
import sqlite3
import subprocess
import sys
import time

import pytest

from atenea.store import chores, runs, traces, traces_db
from atenea_wire.failure import Failure
from harness import COMMAND, PROGRAMS, Atenea, alive, eventually
from planning import READS, held, plan, release, started, statuses, step, trace

FAULTY = [sys.executable, PROGRAMS / "faulty_atenea.py"]


def three_steps(atenea):
    return plan(
        atenea,
        step("done"),
        held("reads", needs=["done"], effects=READS),
        held("writes", needs=["done"]),
        step("last", needs=["reads", "writes"]),
    )


@pytest.mark.parametrize("victim", ["core", "keeper", "both", "command", "own tree"])
def test_after_a_kill_one_of_two_resumes_wins_and_the_old_steps_are_dead_first(atenea, victim):
    if victim != "own tree":
        atenea.start('[core]\nshutdown_grace = "100ms"')
        core = atenea.status()["pid"]
    running = atenea.spawn("workflow", "run", three_steps(atenea))
    old = [started(atenea, "reads"), started(atenea, "writes")]
    if victim == "both":
        atenea.service.send_signal(signal.SIGSTOP)
    if victim in ("core", "both"):
        os.kill(core, signal.SIGKILL)
    if victim in ("keeper", "both"):
        atenea.service.kill()
        atenea.service.wait()
    if victim in ("command", "own tree"):
        running.kill()
    assert running.wait(30) != 0

    racers = [atenea.spawn("workflow", "resume", "last") for _ in range(2)]
    started(atenea, "reads", 2)
    assert not any(map(alive, old))
    loser = eventually(lambda: next((r for r in racers if r.poll() is not None), None))
    assert loser.returncode == 4
    assert "is running under pid" in loser.stderr.read()
    release(atenea, "reads", "writes")
    assert sorted(racer.wait(30) for racer in racers) == [4, 6]
    run = atenea.json("workflow", "show", "last")
    assert (run["state"], list(statuses(run).values())) == (
        "unjudged",
        ["ok", "ok", "interrupted", "blocked"],
    )
    assert run["next"] == [f"atenea workflow resume {run['id']} --redo writes"]

    assert (
        "not interrupted" in atenea("workflow", "resume", "last", "--redo", "done", code=2).stderr
    )
    atenea("workflow", "resume", "last", "--redo", "writes")
    assert sorted(trace(atenea)) == ["done", "last", "reads", "reads", "writes", "writes"]


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_kill_at_every_write_loses_and_repeats_nothing(tmp_path, moment):
    for write in itertools.count(1):
        (home := tmp_path / str(write)).mkdir()
        atenea = Atenea(home)
        try:
            path = plan(
                atenea, step("a"), step("b", needs=["a"], effects=READS), step("c", needs=["b"])
            )
            fault = {"KILL": f"{moment} {write}"}
            if (
                atenea.spawn("workflow", "run", path, before=[*FAULTY, "kill"], env=fault).wait(30)
                == 0
            ):
                break
            found = atenea.json("workflow", "list")
            if not found or found[0]["state"] == "unlaunched":
                assert trace(atenea) == []
                continue
            before, ran = statuses(found[0]), trace(atenea)
            assert all(name in ran for name in before if before[name] == "ok")
            atenea("workflow", "resume", "last", code=None)
            again = trace(atenea)[len(ran) :]
            assert not any(before[name] == "ok" or (name != "b" and name in ran) for name in again)
            if "interrupted" in (before["a"], before["c"]):
                atenea("workflow", "resume", "last", "--redo", "*")
            assert atenea.json("workflow", "show", "last")["tally"] == {"ok": 3}
        finally:
            atenea.clean_up()
    assert write > 6


def test_a_shutdown_lets_steps_finish_within_its_grace_and_starts_no_other(atenea):
    atenea.start('[core]\nshutdown_grace = "1s"')
    running = atenea.spawn(
        "workflow", "run", plan(atenea, held("a"), held("b"), step("c", needs=["a"]))
    )
    started(atenea, "a"), started(atenea, "b")
    atenea.service.terminate()
    atenea.wait("workflows", "stopping")
    release(atenea, "a")
    assert (running.wait(30), atenea.service.wait(30)) == (4, 0)
    assert statuses(atenea.json("workflow", "show", "last")) == {
        "a": "ok",
        "b": "interrupted",
        "c": "pending",
    }


def test_a_crash_of_a_steps_actor_interrupts_that_step_alone(atenea):
    atenea.start(before=[*FAULTY, "crash"])
    running = atenea.spawn("workflow", "run", plan(atenea, held("a"), held("b")), "--json")
    first, second = started(atenea, "a"), started(atenea, "b")
    atenea("signal", "HUP", "a")
    eventually(lambda: not alive(first))
    assert alive(second)
    release(atenea, "b")
    assert running.wait(30) == 6
    assert statuses(atenea.json("workflow", "show", "last")) == {"a": "interrupted", "b": "ok"}
    assert "actor.crash" in atenea("incidents").stdout


def test_a_crash_of_a_runs_actor_ends_its_steps_and_frees_its_slots(atenea):
    atenea.start("[workflow.lanes]\nrun = 1", before=[*FAULTY, "crash"])
    id = atenea(
        "workflow", "run", plan(atenea, held("a", effects=READS)), "--detach"
    ).stdout.strip()
    pid = started(atenea, "a")
    atenea("signal", "HUP", id)
    atenea.until(lambda status: not atenea.node("workflows", status)["children"])
    assert not alive(pid)
    assert atenea.json("workflow", "show", id)["state"] == "orphaned"
    release(atenea, "a")
    atenea("workflow", "resume", id)


def orphan(atenea):
    """A run that was killed in its second step, with a writing one yet to start."""
    path = plan(atenea, step("a"), held("b", needs=["a"], effects=READS), step("c", needs=["b"]))
    running = atenea.spawn("workflow", "run", path)
    started(atenea, "b")
    os.kill(atenea.json("workflow", "show", "last")["writer_pid"], signal.SIGKILL)
    running.wait(30)
    release(atenea, "b")


@pytest.mark.parametrize("cause", ["machine restarted", "restored from a backup"])
def test_when_the_end_of_the_record_may_be_lost_no_writing_step_runs_unasked(atenea, cause):
    orphan(atenea)
    if "backup" in cause:
        runs.mark_restored(str(atenea.state))
    else:
        with (
            open("/proc/sys/kernel/random/boot_id") as boot,
            contextlib.closing(sqlite3.connect(atenea.state / "traces.db")) as db,
            db,
        ):
            db.execute(
                "UPDATE runs SET json = CAST(replace(json, ?, 'earlier') AS BLOB)",
                [boot.read().strip()],
            )
    run = atenea.json("workflow", "resume", "last", code=6)
    assert statuses(run) == {"a": "ok", "b": "ok", "c": "interrupted"}
    assert cause in run["steps"][2]["reason"]
    assert "c" not in trace(atenea)


def test_retention_takes_a_finished_run_with_its_logs_and_spares_one_to_resume(atenea, monkeypatch):
    finished = atenea.json("workflow", "run", plan(atenea, step("x", "echo hello")))["id"]
    atenea("workflow", "run", plan(atenea, step("x", "echo hello; false")), code=6)
    orphan(atenea)
    monkeypatch.setenv("XDG_STATE_HOME", str(atenea.state.parent))
    assert runs.prune(time.time() - 60) == 0
    assert (atenea.state / "logs/workflows" / finished).exists()
    assert runs.prune(time.time()) == 1
    assert not (atenea.state / "logs/workflows" / finished).exists()
    assert [run["state"] for run in atenea.json("workflow", "list")] == ["orphaned", "finished"]
    monkeypatch.setattr(chores, "SPARED_MAX", 1)  # So the disk levels off.
    assert runs.prune(time.time()) == 1
    assert [run["state"] for run in atenea.json("workflow", "list")] == ["orphaned"]
    assert not list((atenea.state / "logs/workflows").iterdir())


def test_a_locked_record_delays_the_run_but_not_the_service(atenea):
    atenea.start()
    running = atenea.spawn("workflow", "run", plan(atenea, held("a"), step("b", needs=["a"])))
    started(atenea, "a")
    with contextlib.closing(sqlite3.connect(atenea.state / "traces.db")) as db:
        db.execute("BEGIN IMMEDIATE")
        release(atenea, "a")
        atenea.until(lambda status: not atenea.node("a", status))
        assert trace(atenea) == ["a"]
    assert running.wait(30) == 0


def test_a_record_of_a_newer_format_is_refused_by_name(atenea):
    path = plan(atenea, step("a"))
    atenea("workflow", "run", path)
    with contextlib.closing(sqlite3.connect(atenea.state / "traces.db")) as db:
        db.execute("PRAGMA user_version = 2")
    for words in (["workflow", "list"], ["workflow", "run", path]):
        assert "traces.db has format 2" in atenea(*words, code=4).stderr
    assert (atenea.state / "traces.db").stat().st_mode & 0o777 == 0o600


def test_a_record_that_is_moved_away_is_missed_and_its_log_is_not_replayed(atenea):
    atenea.start()
    path = plan(atenea, step("a"))
    atenea("workflow", "run", path)
    (atenea.state / "traces.db").unlink()
    assert "removed or replaced" in atenea("workflow", "run", path, code=4).stderr
    assert (atenea.state / "traces.db-wal").stat().st_size
    with contextlib.closing(traces_db.connect(str(atenea.state / "traces.db"))) as db:
        assert runs.newest(db, 0) == []


def test_a_copy_is_only_read_and_damage_names_its_remedy(tmp_path):
    copy = tmp_path / "100% a?copy#.db"
    traces_db.connect(str(copy)).close()
    before = copy.read_bytes()
    with traces_db.opened(str(copy)) as db:
        assert traces.find(db, agent="\udcff") == []
        assert traces.get(db, "\udcff") is None
        assert list(tmp_path.iterdir()) == [copy]
    assert copy.read_bytes() == before
    copy.write_bytes(before[:4096] + b"?" * (len(before) - 4096))
    with pytest.raises(Failure, match="restore a backup"), traces_db.opened(str(copy)) as db:
        runs.newest(db, 0)


@pytest.mark.slow
def test_on_a_full_disk_a_run_waits_and_the_record_can_be_read(atenea):
    own_mounts = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*own_mounts, "true"], check=False).returncode:
        pytest.skip("this machine allows no mount namespace")
    path = plan(atenea, held("a"), step("b", needs=["a"]))
    script = f"""
        atenea() {{ {shlex.join(COMMAND)} "$@"; }}
        fill() {{ cat /dev/zero > $XDG_STATE_HOME/fill || true; }}
        mkdir $XDG_STATE_HOME; mount -t tmpfs -o size=2m small $XDG_STATE_HOME
        atenea run --detach; trap 'touch a.go; atenea shutdown' EXIT
        atenea workflow run {path} --detach
        until [ -e a.pid ]; do sleep 0.02; done
        fill; touch a.go
        until atenea status | grep "cannot be written.*full"; do sleep 0.02; done
        grep -c b trace && exit 1
        rm $XDG_STATE_HOME/fill
        until atenea workflow status | grep finished; do sleep 0.02; done
        atenea shutdown; atenea workflow list; fill; atenea workflow status
    """
    done = subprocess.run(
        [*own_mounts, "sh", "-ec", script],
        env=atenea.env | {"XDG_STATE_HOME": str(atenea.home / "small")},
        cwd=atenea.home,
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )
    assert (done.returncode, done.stdout.count("finished  2 ok")) == (0, 2), done


def test_a_success_is_kept_while_its_leftovers_end_and_clean_up_waits_for_a_redo(atenea):
    stubborn = "(trap '' TERM; touch set; sleep 600) & until [ -e set ]; do sleep 0.01; done"
    path = plan(
        atenea, step("a", stubborn, stop_grace="1500ms"), held("w"), step("tidy", after=["w"])
    )
    running = atenea.spawn("workflow", "run", path)
    started(atenea, "w")
    run = eventually(
        lambda: (r := atenea.json("workflow", "show", "last"))["tally"].get("ok") and r
    )
    os.kill(run["writer_pid"], signal.SIGKILL)
    running.wait(30)
    assert f"resume {run['id']}" in running.stderr.read()
    release(atenea, "w")
    resumed = statuses(atenea.json("workflow", "resume", "last", code=6))
    assert resumed == {"a": "ok", "w": "interrupted", "tidy": "blocked"}
    atenea("workflow", "resume", "last", "--redo", "w")
    assert trace(atenea)[2:] == ["w", "tidy"]


@pytest.mark.slow
def test_a_gate_that_waits_outlives_a_kill_and_a_resume_finds_it(atenea):
    running = atenea.spawn("workflow", "run", plan(atenea, held("a", effects=READS)))
    started(atenea, "a")
    asked = atenea.json("workflow", "propose", "last", plan(atenea, step("b")))
    os.kill(asked["writer_pid"], signal.SIGKILL)
    running.wait(30)
    release(atenea, "a")
    resumed = atenea.spawn("workflow", "resume", "last")
    assert any("gate 1 waits" in line for line in resumed.stdout)
    assert atenea.json("workflow", "show", "last")["gates"] == asked["gates"]
    assert trace(atenea) == ["a"]
    atenea("workflow", "approve", "last")
    assert resumed.wait(30) == 0
    assert sorted(trace(atenea)) == ["a", "a", "b"]


def test_a_step_in_doubt_can_still_be_replaced(atenea):
    orphan(atenea)
    atenea("workflow", "propose", "last", plan(atenea, step("new")), "--replaces", "c")
    runs.mark_restored(str(atenea.state))
    assert list(statuses(atenea.json("workflow", "approve", "last"))) == ["a", "b", "new"]
