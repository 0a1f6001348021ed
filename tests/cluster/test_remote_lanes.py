import os
import signal

import pytest

import outside
from harness import alive, block, gone
from planning import (
    READS,
    TYPES,
    by_id,
    plan,
    release,
    started,
    statuses,
    step,
    task,
    trace,
    wait_line,
)

pytestmark = pytest.mark.slow


def far(id, run="true", **keys):
    """It works in the scratch home, which the workers share."""
    return step(id, run, **{"lane": "far", "cwd": "..", **keys})


def held(id, **keys):
    return far(
        id,
        f"echo $WHO > {id}.who; setsid sleep 600 & echo $! >> {id}-stray.pid; {wait_line(id)}",
        **{"stop_grace": "500ms", **keys},
    )


def who(atenea, id):
    return (atenea.home / f"{id}.who").read_text().strip()


def ended(atenea, id):
    return gone(started(atenea, id), started(atenea, f"{id}-stray"))


def test_steps_and_agents_run_on_workers_as_they_would_here(atenea, cluster):
    cluster.scheduler()
    cluster.worker("plain")
    cluster.worker("strong", "--resources=GPU=1", "--nanny")
    atenea.start(cluster.settings(), TYPES)
    (cluster.root / "only-there.txt").write_text("one\ntwo\n")
    path = plan(
        atenea,
        far(
            "env",
            'echo "$WHO ${SECRET:-unset} $OWN $PWD"; echo err >&2',
            env={"OWN": "${WHO}!"},
            resources={"GPU": 1},
            cwd=".",
        ),
        far("flood", "head -c 50000000 /dev/zero | tr '\\0' x; echo; echo last; exit 3"),
        far("slow", f"trap '' TERM; {wait_line('slow')}", timeout="300ms", stop_grace="200ms"),
        task("agent", lane="far"),
        task("read", agent="filereader", files=["only-there.txt"], lane="far"),
        task("check", agent="reviewer", subject="read", lane="far"),
    )
    done = atenea("workflow", "run", path, env={"SECRET": "mine"}, code=6)
    assert "> last" in done.stdout
    steps = by_id(atenea.json("workflow", "show", "last"))
    assert [s["status"] for s in steps.values()] == ["ok", "failed", "failed", "ok", "ok", "ok"]
    assert atenea("logs", "env").stdout == f"strong unset strong! {cluster.root}\nerr\n"
    assert "timeout" in steps["slow"]["reason"]
    assert not alive(started(atenea, "slow"))
    assert steps["read"]["result"]["lines"] == 2
    assert sum(file.stat().st_size for file in atenea.state.rglob("flood.log*")) <= 40 << 20

    id = atenea(
        "workflow", "run", plan(atenea, held("a"), far("never", resources={"TPU": 1})), "--detach"
    ).stdout.strip()
    started(atenea, "a")
    screen = atenea("status").stdout
    assert f"in far on {who(atenea, 'a')}" in screen
    assert "waits for a worker, TPU = 1" in screen
    assert statuses(atenea.json("workflow", "cancel", id)) == {
        "a": "interrupted",
        "never": "pending",
    }
    assert not alive(started(atenea, "a"))
    assert ended(atenea, "a")
    with open(f"/proc/{atenea.status()['pid']}/maps") as maps:
        assert "tornado" not in maps.read()

    unnamed = block("step", id="long", lane="far", run=["x" * 100_000])
    assert 'command "xxx' in atenea("workflow", "run", plan(atenea, unnamed), code=6).stdout
    assert atenea.json("incidents") == []

    atenea.settings(cluster.settings(root="/absent"))
    atenea("reload")
    assert (
        "the root /absent is not a directory"
        in atenea("workflow", "run", plan(atenea, far("a")), code=6).stdout
    )


@pytest.mark.parametrize("fault", ["killed", "cut off"])
def test_after_a_worker_is_lost_only_a_read_only_step_starts_again(atenea, cluster, fault):
    cluster.scheduler()
    first = cluster.worker("first")
    running = atenea.spawn(
        "workflow", "run", plan(atenea, held("reads", effects=READS), held("writes"))
    )
    old = started(atenea, "reads"), started(atenea, "writes")
    cluster.worker("second")
    if fault == "killed":
        first.kill()
    else:
        first.host.link("down")
    assert ended(atenea, "reads")
    assert ended(atenea, "writes")
    if fault == "cut off":
        first.host.link("up")
    assert started(atenea, "reads", 2) not in old
    release(atenea, "reads", "writes")
    assert running.wait(30) == 6
    steps = by_id(atenea.json("workflow", "show", "last"))
    assert (steps["reads"]["status"], steps["reads"]["attempt"]) == ("ok", 2)
    assert (steps["writes"]["status"], steps["writes"]["reason"]) == (
        "interrupted",
        "contact with worker first was lost",
    )
    assert sorted(trace(atenea)) == ["reads", "reads", "writes"]
    atenea("workflow", "resume", "last", "--redo", "writes")


@pytest.mark.parametrize("lost", [["worker"], ["core"], ["keeper", "core"]], ids=" ".join)
def test_a_lost_step_counts_as_running_for_as_long_as_it_may_be(atenea, cluster, lost):
    cluster.scheduler()
    worker = cluster.worker("only")
    stubborn = far("a", f"trap '' TERM; {wait_line('a')}", stop_grace="3s")
    running = atenea.spawn("workflow", "run", plan(atenea, stubborn))
    pid = started(atenea, "a")
    parts = dict(zip(("keeper", "core"), cluster.outpost(worker), strict=True), worker=worker)
    for signum in (signal.SIGSTOP, signal.SIGKILL):
        for name in lost:
            parts[name].send_signal(signum)
    assert running.wait(30) == 6
    assert not alive(pid)


def test_without_its_scheduler_remote_steps_wait_and_local_ones_go_on(atenea, cluster):
    atenea.start()
    queued = far("queued", resources={"LATE": 1})
    running = atenea.spawn("workflow", "run", plan(atenea, held("a"), queued, step("here")))
    assert cluster.address in atenea.wait("cluster", "restarting")["reason"]
    assert "waits for upkeep/cluster" in atenea("status").stdout
    assert trace(atenea) == ["here"]
    scheduler = cluster.scheduler()
    cluster.worker("first")
    started(atenea, "a")
    scheduler.kill()
    assert ended(atenea, "a")
    cluster.scheduler()
    cluster.worker("second", "--resources=LATE=1")
    assert running.wait(60) == 6
    assert statuses(atenea.json("workflow", "show", "last")) == {
        "a": "interrupted",
        "queued": "ok",
        "here": "ok",
    }


def test_a_killed_atenea_leaves_nothing_on_a_worker_and_a_resume_waits_for_that(atenea, cluster):
    cluster.scheduler()
    cluster.worker("only")
    stubborn = far("a", f"trap '' TERM; {wait_line('a')}", effects=READS, stop_grace="4s")
    running = atenea.spawn("workflow", "run", plan(atenea, stubborn))
    old = started(atenea, "a")
    os.kill(atenea.json("workflow", "show", "last")["writer_pid"], signal.SIGKILL)
    running.wait(30)
    resumed = atenea.spawn("workflow", "resume", "last")
    started(atenea, "a", 2)
    assert not alive(old)
    release(atenea, "a")
    assert resumed.wait(30) == 0


def test_a_stock_scheduler_serves_and_an_unfit_worker_is_named(atenea, cluster):
    import distributed

    stock = outside.pip(f"distributed=={distributed.__version__}") / "dask"
    cluster.scheduler(dask=stock)
    cluster.worker("bare", "--resources=BARE=1", dask=stock)
    (older := atenea.home / "older/atenea_wire").mkdir(parents=True)
    (older / "version.py").write_text('VERSION = "0.0.1"')
    cluster.worker("old", "--resources=OLD=1", dask=stock, env={"PYTHONPATH": str(older.parent)})
    cluster.worker("fit", "--resources=FIT=1")
    steps = (far(name, resources={name.upper(): 1}) for name in ("bare", "old", "fit"))
    bare, old, fit = atenea.json("workflow", "run", plan(atenea, *steps), code=6)["steps"]
    assert "worker bare lacks Atenea" in bare["reason"]
    assert "worker old has Atenea 0.0.1" in old["reason"]
    assert fit["status"] == "ok"


def test_a_worker_that_cannot_run_steps_fails_them_by_name(atenea, cluster):
    cluster.scheduler()
    cluster.worker("homeless", env={"XDG_STATE_HOME": "/dev/null/state"})
    (only,) = atenea.json("workflow", "run", plan(atenea, far("a")), code=6)["steps"]
    assert only["status"] == "failed"
    assert "worker homeless cannot run steps" in only["reason"]


def test_a_stall_past_the_lease_ends_what_ran_and_strands_nothing(atenea, cluster):
    cluster.scheduler()
    cluster.worker("only")
    atenea.start()
    running = atenea.spawn("workflow", "run", plan(atenea, held("a"), held("b")))
    started(atenea, "a"), started(atenea, "b")
    queued = atenea.spawn("workflow", "run", plan(atenea, far("queued")))
    atenea.until(
        lambda status: "worker" in ((atenea.node("queued", status) or {}).get("reason") or "")
    )
    link = atenea.node("cluster")["pid"]
    os.kill(link, signal.SIGSTOP)
    assert ended(atenea, "a")
    os.kill(link, signal.SIGCONT)
    assert (running.wait(60), queued.wait(60)) == (6, 0)
    assert sorted(trace(atenea)) == ["a", "b", "queued"]


def test_what_waits_on_a_frozen_worker_goes_to_another(atenea, cluster):
    cluster.scheduler()
    frozen = cluster.worker("frozen")
    atenea.start()
    atenea("workflow", "run", plan(atenea, far("first")))
    frozen.send_signal(signal.SIGSTOP)
    names = [f"s{n}" for n in range(6)]
    running = atenea.spawn("workflow", "run", plan(atenea, *map(far, names)))
    atenea.until(lambda status: "worker" in ((atenea.node("s5", status) or {}).get("reason") or ""))
    cluster.worker("other")
    assert running.wait(30) == 0
    assert atenea.node("cluster")["restarts"] == 0
    frozen.send_signal(signal.SIGCONT)
    cluster.started[-1].kill()
    atenea("workflow", "run", plan(atenea, far("last")))
    assert sorted(trace(atenea)) == ["first", "last", *names]


def test_a_step_that_kills_its_outpost_is_tried_three_times_more_than_its_retries(atenea, cluster):
    cluster.scheduler()
    cluster.worker("only")
    steps = far("a", "kill -9 $PPID", effects=READS, retries=1), far("b", needs=["a"])
    run = atenea.json("workflow", "run", plan(atenea, *steps), code=6)
    assert (statuses(run), trace(atenea)) == ({"a": "interrupted", "b": "blocked"}, ["a"] * 5)


def test_hundreds_of_steps_that_begin_at_once_are_all_run(atenea, cluster):
    cluster.scheduler()
    cluster.worker("wide", "--nthreads=600")
    atenea.settings(cluster.settings().replace("far = 8", "far = 600"))
    atenea("workflow", "run", plan(atenea, far("s", each=list(range(600)))))
    assert len(trace(atenea)) == 600
