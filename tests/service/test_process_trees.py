"""No orphans, no duplicates, and no signal to a process that is not ours."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from harness import alive, eventually, gone, process, walk

NOTE = "echo $$ >> pids"
SLEEPER = f"{NOTE}; exec sleep 600"
STUBBORN = f'trap "" TERM; {SLEEPER}'
UNMARKED = f"{sys.executable} -IS -c 'import resource as r, os, time; r.setrlimit(10, (-1, -1)); "
UNMARKED += 'os.setsid(); print(os.getpid(), file=open("pids", "a"), flush=True); time.sleep(600)\''
ESCAPES = {
    "background": f"sh -c '{SLEEPER}' &",
    "setsid": f"setsid sh -c '{SLEEPER}' &",
    "double fork": f"(setsid sh -c '{SLEEPER}' &) &",
    "empty environment": f"(env -i setsid /bin/sh -c '{SLEEPER}' >/dev/null 2>&1 &) &",
}
FAMILY = "\n".join([*ESCAPES.values(), SLEEPER])


def test_a_stop_ends_every_descendant_however_it_hides(atenea):
    neighbour = "(setsid sh -c 'echo $$ >> theirs; exec sleep 600' &); exec sleep 600"
    atenea.start(process("a", f"{UNMARKED} &\n{FAMILY}"), process("b", neighbour))
    pids, (theirs,) = atenea.pids("pids", len(ESCAPES) + 2), atenea.pids("theirs", 1)
    atenea("stop", "a")
    assert not any(map(alive, pids))
    assert alive(theirs)


def test_survivors_of_the_leader_get_the_signal_and_then_kill_at_the_grace(atenea):
    polite = f"trap 'echo told > heard; exit' TERM; {NOTE}; while :; do sleep 0.05; done"
    (atenea.dir / "polite.sh").write_text(polite)
    atenea.start(process("a", f"sh -c '{STUBBORN}' & sh polite.sh & wait", stop_grace="1s"))
    pids = atenea.pids("pids", 2)
    began = time.monotonic()
    atenea("stop", "a")
    assert time.monotonic() - began >= 1
    assert not any(map(alive, pids))
    assert (atenea.dir / "heard").read_text() == "told\n"


def test_the_leader_alone_is_signalled_first_with_its_own_signal(atenea):
    run = "sleep 600 & trap 'kill -0 $! && echo child alive > seen; exit' INT; echo up; wait"
    atenea.start(process("a", run, stop_signal="INT", ready={"log": "up"}, stop_grace="300ms"))
    atenea.wait("a")
    atenea("stop", "a")
    assert (atenea.dir / "seen").read_text() == "child alive\n"


def test_the_rest_of_a_crashed_leaders_tree_is_gone_before_its_replacement_starts(atenea):
    check = 'for p in $(cat pids); do grep -qv ") Z" /proc/$p/stat && echo $p >> twice; done'
    run = f"touch pids; {check}; setsid sh -c '{STUBBORN}' & exec sleep 600"
    atenea.start(process("a", run, stop_grace="300ms"))
    atenea.pids("pids", 1)
    os.kill(atenea.wait("a")["pid"], signal.SIGKILL)
    atenea.pids("pids", 2)
    assert not (atenea.dir / "twice").exists()


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_service_leaves_nothing_behind(atenea, signum):
    service = atenea.start(process("a", FAMILY))
    pids = atenea.pids("pids", len(ESCAPES) + 1)
    os.killpg(service.pid, signum)  # As a terminal does; the group is the one that we started.
    assert service.wait(30) == 0
    assert not any(map(alive, pids))
    assert not list(atenea.state.glob("run/owners/*.journal"))


def test_a_second_ctrl_c_does_not_wait_out_the_grace(atenea):
    service = atenea.start(process("a", STUBBORN, stop_grace="10m"))
    (pid,) = atenea.pids("pids", 1)
    service.send_signal(signal.SIGINT)
    atenea.wait("a", "stopping")
    while not gone(service.pid, within=0.2):
        service.send_signal(signal.SIGINT)
    assert service.wait() == 130
    assert not alive(pid)


def test_a_killed_core_is_replaced_once_its_processes_are_gone(atenea):
    atenea.start(process("a", FAMILY), process("held"), process("pinned", lifecycle="on_demand"))
    old = atenea.pids("pids", len(ESCAPES) + 1)
    atenea("stop", "held")
    atenea("start", "pinned")
    core = atenea.status()["pid"]
    atenea.config.write_text("not even toml")
    os.kill(core, signal.SIGKILL)
    status = atenea.json("status")
    assert status["running"] and status["pid"] != core
    assert not any(map(alive, old))
    atenea.wait("a")
    atenea.wait("pinned")
    assert atenea.node("held")["state"] == "stopped"
    assert "not valid TOML" in status["settings_error"]
    assert "killed by SIGKILL" in atenea("incidents").stdout


def test_the_core_stops_cleanly_when_the_parent_is_killed(atenea):
    service = atenea.start(process("a", FAMILY))
    pids = [*atenea.pids("pids", len(ESCAPES) + 1), atenea.status()["pid"]]
    service.kill()
    assert gone(*pids)


def test_a_new_service_waits_for_the_core_of_a_killed_parent(atenea):
    service = atenea.start(process("a", STUBBORN, stop_grace="1s"))
    (old,) = atenea.pids("pids", 1)
    service.kill()
    service.wait()
    atenea.start()
    atenea.pids("pids", 2)
    assert not alive(old)


def test_after_both_are_killed_the_next_start_ends_only_what_was_left(atenea):
    service = atenea.start(process("a", FAMILY))
    old, core = atenea.pids("pids", len(ESCAPES) + 1), atenea.status()["pid"]
    service.send_signal(signal.SIGSTOP)
    os.kill(core, signal.SIGKILL)
    service.kill()
    service.wait()
    assert all(map(alive, old))
    with subprocess.Popen(["sleep", "600"], cwd=atenea.dir) as lookalike:
        try:
            atenea.start()
            assert not any(map(alive, old))
            assert lookalike.poll() is None
        finally:
            lookalike.kill()
    assert "did not stop cleanly" in atenea("incidents").stdout


def test_a_job_of_the_shell_that_became_the_service_is_left_alone(atenea):
    atenea.settings(process("a"))
    shell = ["sh", "-c", f'sleep 600 & echo $! > {atenea.dir}/job; exec "$@"', "sh"]
    atenea.start(before=shell)
    (job,) = atenea.pids("job", 1)
    atenea.shut_down()
    assert alive(job)
    os.kill(job, signal.SIGKILL)


def test_exit_statuses_are_not_lost_and_orphans_are_reaped(atenea):
    run = "for i in 1 2 3 4 5; do (true &); done; exit 7"
    service = atenea.start(process("a", run, restart_limit=5, restart_delay="0s"))
    assert atenea.wait("a", "down")["reason"] == "exited with status 7"
    eventually(lambda: len(psutil.Process(service.pid).children(recursive=True)) == 1)


def test_a_child_that_asks_to_die_with_its_parent_outlives_other_actors(atenea):
    code = (
        "import ctypes, time; ctypes.CDLL(None).prctl(1, 9); print(1, flush=True); time.sleep(600)"
    )
    child = process("a", command=sys.executable, args=["-c", code], ready={"log": "1"})
    atenea.start(child, process("b"))
    pid = atenea.wait("a")["pid"]
    atenea("restart", "b", "settings-watcher")
    assert atenea.node("a")["pid"] == pid
    assert alive(pid)


def test_a_child_inherits_no_descriptor_and_no_ignored_signal(atenea):
    atenea.settings(process("a", command="sleep", args=["600"]))
    atenea.start(before=["sh", "-c", 'trap "" INT HUP QUIT; exec "$@" 7</dev/null', "sh"])
    pid = atenea.wait("a")["pid"]
    eventually(lambda: sorted(os.listdir(f"/proc/{pid}/fd")) == ["0", "1", "2"])
    with open(f"/proc/{pid}/status") as file:
        fields = dict(line.split(":\t", 1) for line in file)
    standard_signals = (1 << 31) - 1
    assert int(fields["SigIgn"], 16) & standard_signals == int(fields["SigBlk"], 16) == 0


def test_a_thousand_processes_start_from_the_usual_descriptor_limit(atenea):
    atenea.settings(process("c", command="sleep", args=["600"], each=list(range(1000))))
    atenea.start(before=["prlimit", "--nofile=1024:"])
    atenea.until(
        lambda status: all(n["state"] == "ready" for n in walk(atenea.node("processes", status)))
    )
    atenea("status", "--check")
    screen = atenea("status").stdout
    assert "c-0 … c-999: 1,000 ready" in screen
    assert len(screen.splitlines()) < 24
    pids = [node["pid"] for node in atenea.node("processes")["children"]]
    assert atenea.shut_down() == 0
    assert len(set(pids)) == 1000
    assert gone(*pids, within=0)


@pytest.mark.parametrize("others", [1, pytest.param(1000, marks=pytest.mark.slow)])
def test_a_stop_ends_a_descendant_that_has_dropped_its_mark(atenea, others):
    """Among many, the leaders that have children are found in another way."""
    unmarked = "prlimit --locks=unlimited: sh -c 'echo $$ > pids; exec sleep 600' & wait"
    plain = process("a", "exec sleep 600", each=[str(n) for n in range(others)])
    atenea.start(plain, process("z", unmarked))
    (pid,) = atenea.pids("pids", 1)
    atenea("stop", "*")
    assert not alive(pid)
